//! UDPRoute. Each client address gets a session: a socket of its own towards one endpoint.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    rc::{Rc, Weak},
    sync::Arc,
};

use foldhash::HashMap;
use portico_ir::Port;
use tokio::{
    io::Interest,
    net::UdpSocket,
    sync::{Notify, oneshot},
    time::{Instant, timeout_at},
};

use crate::{
    error::Error,
    limits,
    snapshot::Snapshot,
    upstream::{self, Lease},
    worker::Worker,
};

const MAX_DATAGRAM: usize = 65_535;

struct Listener {
    socket: UdpSocket,
    /// Shared by all sessions, since no datagram is held across a wait.
    replies: RefCell<Vec<u8>>,
    sessions: RefCell<Sessions>,
}

#[derive(Default)]
struct Sessions {
    by_client: HashMap<SocketAddr, Rc<Session>>,
    by_age: BTreeMap<u64, SocketAddr>,
    opened: u64,
}

struct Session {
    number: u64,
    socket: UdpSocket,
    lease: Lease,
    /// The snapshot in which the endpoint was last seen to belong to the route.
    checked: Cell<u64>,
    last_used: Cell<Instant>,
    ended: Notify,
}

impl Sessions {
    fn end(&mut self, number: u64) {
        if let Some(session) = self
            .by_age
            .remove(&number)
            .and_then(|client| self.by_client.remove(&client))
        {
            session.ended.notify_one();
        }
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        self.by_client.values().for_each(|session| session.ended.notify_one());
    }
}

pub(crate) async fn serve(
    worker: Rc<Worker>,
    port: Port,
    socket: std::net::UdpSocket,
    mut stop: oneshot::Receiver<()>,
) -> io::Result<()> {
    let replies = RefCell::new(vec![0; MAX_DATAGRAM]);
    let listener = Rc::new(Listener {
        socket: UdpSocket::from_std(socket)?,
        replies,
        sessions: RefCell::default(),
    });
    let mut datagram = vec![0; MAX_DATAGRAM];
    loop {
        let (length, client) = tokio::select! {
            Ok(received) = listener.socket.recv_from(&mut datagram) => received,
            _ = &mut stop => return Ok(()),
        };
        match session(&worker, &listener, port, client).await {
            Ok(session) => {
                session.last_used.set(Instant::now());
                // A datagram that does not fit the socket's buffer is dropped, as the network would drop it.
                let _ = socket2::SockRef::from(&session.socket).send(&datagram[..length]);
            }
            Err(error) => worker.report(error, client.ip().to_canonical()),
        }
    }
}

async fn session(
    worker: &Worker,
    listener: &Rc<Listener>,
    port: Port,
    client: SocketAddr,
) -> Result<Rc<Session>, Error> {
    let snapshot = worker.snapshot();
    let known = listener.sessions.borrow().by_client.get(&client).cloned();
    if let Some(session) = known {
        if session.checked.replace(snapshot.version) == snapshot.version
            || still_serves(worker, &snapshot, (port, client), &session).await
        {
            return Ok(session);
        }
        listener.sessions.borrow_mut().end(session.number);
    }
    let backend = snapshot.choose_backend(snapshot.admit_stream(port, "", client.ip())?.1)?;
    let hash = upstream::hash(backend, None, Some(client.ip()));
    let lease = worker
        .upstreams
        .pick(backend, &worker.upstreams.addresses(backend).await, &[], hash)
        .ok_or(Error::NoEndpoints)?;
    let socket = connect(lease.address()).map_err(|_| Error::ConnectFailed)?;
    let mut sessions = listener.sessions.borrow_mut();
    if let Some(oldest) = sessions
        .by_age
        .keys()
        .next()
        .copied()
        .filter(|_| sessions.by_age.len() >= limits::UDP_SESSIONS)
    {
        sessions.end(oldest);
    }
    sessions.opened += 1;
    let (number, checked, last_used) = (sessions.opened, snapshot.version.into(), Instant::now().into());
    let session = Rc::new(Session {
        number,
        socket,
        lease,
        checked,
        last_used,
        ended: Notify::new(),
    });
    sessions.by_age.insert(number, client);
    sessions.by_client.insert(client, session.clone());
    tokio::task::spawn_local(relay_replies(Rc::downgrade(listener), session.clone(), client));
    Ok(session)
}

async fn still_serves(
    worker: &Worker,
    snapshot: &Arc<Snapshot>,
    (port, client): (Port, SocketAddr),
    session: &Session,
) -> bool {
    let backends = snapshot
        .admit_stream(port, "", client.ip())
        .into_iter()
        .flat_map(|(_, rule)| &rule.backends);
    for backend in backends.filter_map(|weighted| snapshot.backend(weighted.backend?)) {
        if worker
            .upstreams
            .addresses(backend)
            .await
            .binary_search(&session.lease.address())
            .is_ok()
        {
            return true;
        }
    }
    false
}

fn connect(endpoint: SocketAddr) -> io::Result<UdpSocket> {
    let any: IpAddr = if endpoint.is_ipv4() {
        Ipv4Addr::UNSPECIFIED.into()
    } else {
        Ipv6Addr::UNSPECIFIED.into()
    };
    let socket = std::net::UdpSocket::bind((any, 0))?;
    socket.connect(endpoint)?;
    socket.set_nonblocking(true)?;
    UdpSocket::from_std(socket)
}

async fn relay_replies(listener: Weak<Listener>, session: Rc<Session>, client: SocketAddr) {
    loop {
        let expiry = session.last_used.get() + limits::UDP_IDLE;
        let event = tokio::select! {
            event = timeout_at(expiry, session.socket.ready(Interest::READABLE | Interest::ERROR)) => event,
            () = session.ended.notified() => return,
        };
        let Some(listener) = listener.upgrade() else { return };
        let goes_on = match event {
            Err(_) => session.last_used.get() + limits::UDP_IDLE > expiry,
            Ok(Ok(ready)) if !ready.is_error() => {
                let mut reply = listener.replies.borrow_mut();
                if let Ok(length) = session.socket.try_recv(&mut reply) {
                    session.last_used.set(Instant::now());
                    session.lease.succeeded();
                    let _ = listener.socket.try_send_to(&reply[..length], client);
                }
                true
            }
            // The endpoint's port is closed. The client's next datagram goes to another.
            Ok(_) => {
                session.lease.failed();
                false
            }
        };
        if !goes_on {
            return listener.sessions.borrow_mut().end(session.number);
        }
        tokio::task::coop::consume_budget().await;
    }
}
