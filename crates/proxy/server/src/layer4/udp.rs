//! UDPRoute. Each client address gets a session: a socket of its own towards one endpoint.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    net::SocketAddr,
    rc::{Rc, Weak},
};

use foldhash::HashMap;
use portico_http::Error;
use portico_ir::Port;
use portico_net::{
    budget::{self, OpenFile, Pressure},
    limits, socket,
};
use portico_upstream::{Lease, Picker};
use socket2::SockRef;
use tokio::{
    io::Interest,
    net::UdpSocket,
    sync::{Notify, oneshot},
    time::{Instant, timeout_at},
};

use super::{Layer4, choose_backend, route};
use crate::snapshot::Snapshot;

const MAX_DATAGRAM: usize = 65_535;
/// So many sessions are allowed even while files are short.
const FEW_SESSIONS: usize = 64;

/// One port on one thread.
struct UdpServer {
    layer4: Rc<Layer4>,
    port: Port,
    socket: UdpSocket,
    /// All sessions share it, since no datagram is held across a wait.
    reply_buffer: RefCell<Vec<u8>>,
    sessions: RefCell<Sessions>,
}

#[derive(Default)]
struct Sessions {
    by_client: HashMap<SocketAddr, Rc<Session>>,
    /// By their numbers, so the oldest is the first.
    by_age: BTreeMap<u64, SocketAddr>,
    opened: u64,
}

struct Session {
    number: u64,
    client: SocketAddr,
    socket: UdpSocket,
    _file: OpenFile,
    lease: Lease,
    /// That of the snapshot in which the endpoint was last seen to belong to the route.
    checked_version: Cell<u64>,
    last_used: Cell<Instant>,
    ended: Notify,
}

pub(crate) async fn serve(
    layer4: Rc<Layer4>,
    port: Port,
    socket: std::net::UdpSocket,
    mut stop: oneshot::Receiver<()>,
) -> io::Result<()> {
    let server = Rc::new(UdpServer {
        layer4,
        port,
        socket: UdpSocket::from_std(socket)?,
        reply_buffer: RefCell::new(vec![0; MAX_DATAGRAM]),
        sessions: RefCell::default(),
    });
    let mut datagram = vec![0; MAX_DATAGRAM];
    loop {
        let received = tokio::select! {
            received = server.socket.recv_from(&mut datagram) => received,
            _ = &mut stop => return Ok(()),
        };
        match received {
            Ok((length, client)) => server.forward(&datagram[..length], client).await,
            // It concerns one datagram, and not the socket.
            Err(error) => tracing::debug!(%port, %error, "cannot receive a datagram"),
        }
    }
}

impl UdpServer {
    async fn forward(self: &Rc<Self>, datagram: &[u8], client: SocketAddr) {
        match self.session(client).await {
            Ok(session) => {
                session.last_used.set(Instant::now());
                // A datagram that does not fit the socket's buffer is dropped, as the network would drop it.
                let _ = SockRef::from(&session.socket).send(datagram);
            }
            Err(error) => self.layer4.telemetry.count_error(error, client.ip().to_canonical()),
        }
    }

    async fn session(self: &Rc<Self>, client: SocketAddr) -> Result<Rc<Session>, Error> {
        let snapshot = self.layer4.snapshot.get();
        let known = self.sessions.borrow().by_client.get(&client).cloned();
        if let Some(session) = known {
            if session.checked_version.get() == snapshot.version || self.is_still_routed(&snapshot, &session).await {
                session.checked_version.set(snapshot.version);
                return Ok(session);
            }
            self.sessions.borrow_mut().end(session.number);
        }

        let rule = route(&snapshot, self.port, "", client.ip())?.rule;
        let lease = Picker::pick_now(&self.layer4.upstreams, choose_backend(&snapshot, rule)?, client.ip()).await?;
        let mut sessions = self.sessions.borrow_mut();
        let session = Rc::new(Session {
            number: sessions.opened,
            client,
            socket: socket::connect_udp(lease.address()).map_err(|_| Error::ConnectFailed)?,
            _file: OpenFile::count(),
            lease,
            checked_version: Cell::new(snapshot.version),
            last_used: Cell::new(Instant::now()),
            ended: Notify::new(),
        });
        sessions.add(session.clone());
        tokio::task::spawn_local(relay_replies(Rc::downgrade(self), session.clone()));
        Ok(session)
    }

    async fn is_still_routed(&self, snapshot: &Snapshot, session: &Session) -> bool {
        let Ok(route) = route(snapshot, self.port, "", session.client.ip()) else {
            return false;
        };
        for backend_ref in &route.rule.backend_refs {
            if let Some(backend) = snapshot.backend(backend_ref)
                && self
                    .layer4
                    .upstreams
                    .has_endpoint(backend, session.lease.address())
                    .await
            {
                return true;
            }
        }
        false
    }

    fn relay_reply(&self, session: &Session) {
        let mut reply = self.reply_buffer.borrow_mut();
        if let Ok(length) = session.socket.try_recv(&mut reply) {
            session.last_used.set(Instant::now());
            session.lease.succeeded();
            let _ = self.socket.try_send_to(&reply[..length], session.client);
        }
    }
}

async fn relay_replies(server: Weak<UdpServer>, session: Rc<Session>) {
    loop {
        let last_used = session.last_used.get();
        let readiness = session.socket.ready(Interest::READABLE | Interest::ERROR);
        let event = tokio::select! {
            event = timeout_at(last_used + limits::UDP_IDLE, readiness) => event,
            () = session.ended.notified() => return,
        };
        let Some(server) = server.upgrade() else {
            return;
        };
        match event {
            Ok(Ok(ready)) if !ready.is_error() => server.relay_reply(&session),
            // The endpoint's port is closed. The client's next datagram goes to another.
            Ok(_) => {
                session.lease.failed();
                return server.sessions.borrow_mut().end(session.number);
            }
            Err(_) if session.last_used.get() > last_used => {}
            Err(_) => return server.sessions.borrow_mut().end(session.number),
        }
        drop(server);
        tokio::task::coop::consume_budget().await;
    }
}

impl Sessions {
    /// The oldest gives way if there are too many.
    fn add(&mut self, session: Rc<Session>) {
        let most = match budget::file_pressure() {
            Pressure::Low => limits::UDP_SESSIONS,
            _ => FEW_SESSIONS,
        };
        if self.by_age.len() >= most
            && let Some(&oldest) = self.by_age.keys().next()
        {
            self.end(oldest);
        }
        self.opened += 1;
        self.by_age.insert(session.number, session.client);
        self.by_client.insert(session.client, session);
    }

    fn end(&mut self, number: u64) {
        let Some(client) = self.by_age.remove(&number) else {
            return;
        };
        if let Some(session) = self.by_client.remove(&client) {
            session.ended.notify_one();
        }
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        for session in self.by_client.values() {
            session.ended.notify_one();
        }
    }
}
