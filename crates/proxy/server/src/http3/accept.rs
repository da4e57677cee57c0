//! Stage 1 for QUIC: decides which clients get a connection, and sees each through its handshake.

use std::{cell::Cell, future::poll_fn, io, pin::pin, rc::Rc, task::Poll};

use portico_http::Error;
use portico_ir::{Port, Transport};
use portico_net::{
    budget::{self, Account, Pressure},
    limits,
    quic::{self, Ending, Endpoint, Incoming, Route, Settings},
    tls::{ClientOffer, Handshake},
    until,
    warnings::{Subject, Warning},
};
use socket2::Socket;
use tokio::{sync::oneshot, time::Instant};

use crate::{
    accept::{Acceptor, config_for_quic},
    connection::{Connection, TlsSession},
    drain::DrainState,
};

/// Past so many handshakes with addresses that may be forged, clients must first prove theirs.
const UNPROVEN_HANDSHAKES: usize = 32;

struct QuicAcceptor {
    acceptor: Acceptor,
    /// The UDP port.
    port: Port,
    unproven: Rc<Cell<usize>>,
}

/// Counts a handshake for as long as it lives.
struct Unproven(Rc<Cell<usize>>);

impl Unproven {
    fn new(count: &Rc<Cell<usize>>) -> Self {
        count.update(|count| count + 1);
        Self(count.clone())
    }
}

impl Drop for Unproven {
    fn drop(&mut self) {
        self.0.update(|count| count - 1);
    }
}

/// Serves a port until `stop` is dropped. Its connections end with it.
pub(crate) async fn serve_port(
    acceptor: Acceptor,
    port: Port,
    socket: Socket,
    route: Route,
    stop: oneshot::Receiver<()>,
) -> io::Result<()> {
    let mut endpoint = Endpoint::new(socket, route)?;
    let own = Rc::new(QuicAcceptor {
        acceptor,
        port,
        unproven: Rc::default(),
    });
    tokio::select! {
        error = poll_fn(|cx| endpoint.poll(cx, &|incoming| own.consider(incoming))) => Err(error),
        _ = stop => Ok(()),
    }
}

impl QuicAcceptor {
    fn consider(self: &Rc<Self>, incoming: Incoming<'_>) {
        let Acceptor { pipeline, drain, .. } = &self.acceptor;
        let snapshot = pipeline.snapshot.get();
        // The listeners are those of the TCP port.
        let port = Port {
            transport: Transport::Tcp,
            ..self.port
        };
        if drain.state() == DrainState::Closing || budget::memory_pressure() >= Pressure::Full {
            return incoming.refuse();
        }
        let Some(open_port) = snapshot.ports.get(&port) else {
            return incoming.refuse();
        };
        let settings = open_port.settings.clone();
        // QUIC has no PROXY header, so every client would count as the balancer.
        if settings.proxy_protocol.contains(incoming.peer().ip()) {
            return self.refuse(incoming);
        }
        let is_short = settings.connection_limit.is_some() || budget::memory_pressure() > Pressure::Low;
        if !incoming.is_validated() && (is_short || self.unproven.get() >= UNPROVEN_HANDSHAKES) {
            return incoming.retry();
        }
        let mut permit = None;
        if let Some(limit) = &settings.connection_limit {
            let Ok(acquired) = limit.clone().try_acquire_owned() else {
                return self.refuse(incoming);
            };
            permit = Some(acquired);
        }
        let unproven = if incoming.is_validated() {
            None
        } else {
            Some(Unproven::new(&self.unproven))
        };
        let connection = Connection::new(port, incoming.peer(), settings);
        let shared_snapshot = snapshot.to_shared();
        let Some(quic) = incoming.accept(Settings {
            idle_timeout: connection.settings.idle_timeout.max(limits::CLIENT_IDLE) + limits::HEADER_TIMEOUT,
            choose_tls: move |offer: &ClientOffer| config_for_quic(&shared_snapshot, port, offer),
        }) else {
            return pipeline.telemetry.counters.handshakes_failed.increment();
        };
        let registration = drain.register();
        let own = self.clone();
        tokio::task::spawn_local(async move {
            registration.subscribe().await;
            let account = Account::for_connection();
            let _current = {
                let serving = pin!(own.serve(connection, quic, unproven));
                account.run(serving).await
            };
            drop(permit);
        });
    }

    fn refuse(&self, incoming: Incoming<'_>) {
        self.acceptor
            .pipeline
            .telemetry
            .counters
            .connections_refused
            .increment();
        incoming.refuse();
    }

    async fn serve(&self, mut connection: Connection, mut quic: quic::Connection, unproven: Option<Unproven>) {
        let Acceptor { pipeline, drain, .. } = &self.acceptor;
        match self.handshake(&connection, &mut quic).await {
            Some(handshake) => {
                drop(unproven);
                connection.tls = Some(Box::new(TlsSession::new(handshake)));
                super::serve(connection, &mut quic, pipeline.clone(), drain).await;
            }
            None => pipeline.telemetry.counters.handshakes_failed.increment(),
        }
        quic.finish().await;
    }

    async fn handshake(&self, connection: &Connection, quic: &mut quic::Connection) -> Option<Handshake> {
        let shaking = poll_fn(|cx| {
            quic.advance(cx);
            match quic.handshake() {
                Some(handshake) => Poll::Ready(Ok(handshake)),
                None => quic.poll_send(cx).map(Err),
            }
        });
        match until(Some(Instant::now() + connection.settings.header_timeout), pin!(shaking)).await? {
            Ok(handshake) => return Some(handshake),
            Err(Ending::Refused(cause)) => {
                let warning = Warning {
                    subject: Subject::Port(self.port.number),
                    reason: Error::InvalidHandshake.reason(),
                    text: "refused the handshake of a QUIC client",
                };
                warning.report(Some(&format_args!("{}: {cause}", connection.peer)));
                self.acceptor
                    .pipeline
                    .record_failure(connection, Error::InvalidHandshake, None);
            }
            Err(Ending::Closed | Ending::Invalid) => {}
        }
        None
    }
}
