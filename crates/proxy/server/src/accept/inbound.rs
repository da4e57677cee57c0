//! The connections that come to a sidecar's pod: who is calling, whether they may, and in which protocol.

use std::{fmt::Display, io, net::SocketAddr, rc::Rc, time::Duration};

use portico_filters::Verdict;
use portico_http::Error;
use portico_ir::{
    SpiffeId,
    mesh::{PortProtocol, TlsMode},
};
use portico_net::{
    Stream, capture,
    tls::{Hello, NotHello, explain_mesh_failure, mesh::Answer},
    warnings::{Subject, Warning},
};
use portico_upstream::{Attempts, Delivery};
use tokio::{
    net::TcpStream,
    time::{self, sleep},
};

use super::{
    Acceptor, disguise,
    far_end::{FarEnd, HEAD_START, Place},
    opened::Opened,
    revocation::Permission,
};
use crate::{
    connection::{Connection, Visit},
    layer4::passthrough::Passthrough,
    sniff::Sniffer,
};

const TLS_HANDSHAKE_RECORD: u8 = 0x16;
/// For a pod of the mesh, whose handshake is sure to come, and must not be overtaken by the application's greeting.
const PEERS_HEAD_START: Duration = Duration::from_millis(500);
/// How long a caller that is refused has to begin a request, so that it can be told why.
const TIME_TO_ASK: Duration = Duration::from_secs(1);

pub(super) async fn open(acceptor: &Acceptor, mut connection: Connection, socket: TcpStream) -> Option<Opened> {
    let Some(destination) = capture::inbound_destination(&socket) else {
        acceptor.layer4.telemetry.counters.connections_refused.increment();
        return None;
    };
    if destination.port() == connection.port.number {
        return Some(Opened::Probe(Stream::plain(socket), destination.ip()));
    }
    connection.destination = Some(destination);
    connection.port.number = destination.port();
    let delivery = Rc::new(Delivery::new(connection.peer.ip()));
    let mut call = InboundCall {
        acceptor,
        connection,
        destination,
        application: FarEnd::new(&acceptor.layer4.upstreams, Place::Application(destination, &delivery)),
    };
    let (client, source) = call.identify(socket).await?;
    let visit = Visit::new(source, destination, delivery.clone(), &acceptor.layer4.telemetry);
    call.connection.visit = Some(Box::new(visit));
    call.admit(client).await
}

struct InboundCall<'a> {
    acceptor: &'a Acceptor,
    connection: Connection,
    destination: SocketAddr,
    application: FarEnd<'a>,
}

impl InboundCall<'_> {
    fn judge(&self, source: Option<&SpiffeId>) -> Verdict {
        let snapshot = self.acceptor.layer4.snapshot.get();
        snapshot.judge_caller(self.destination.port(), self.connection.peer.ip(), source)
    }

    fn protocol(&self) -> PortProtocol {
        let snapshot = self.acceptor.layer4.snapshot.get();
        let inbound = snapshot.mesh.inbound.as_ref();
        inbound.map_or(PortProtocol::Opaque, |inbound| {
            inbound.protocol(self.destination.port())
        })
    }

    fn warn(&self, error: Error, text: &'static str, cause: &dyn Display) {
        let warning = Warning {
            subject: Subject::Caller(self.connection.peer.ip(), self.destination.port()),
            reason: error.reason(),
            text,
        };
        warning.report(Some(&format_args!("{}: {cause}", warning.subject)));
    }

    /// Ends the mesh's TLS, if the caller begins it. Any other bytes are kept for the application.
    async fn identify(&mut self, socket: TcpStream) -> Option<(Sniffer, Option<SpiffeId>)> {
        let timeout = self.connection.settings.header_timeout;
        let may_speak_first = self.judge(None) == Verdict::Admitted && self.protocol() != PortProtocol::Http;
        let is_peer = self
            .acceptor
            .layer4
            .snapshot
            .get()
            .mesh
            .is_peer(self.connection.peer.ip());
        let head_start = if is_peer { PEERS_HEAD_START } else { HEAD_START };
        let mut first = [0];
        tokio::select! {
            biased;
            peeked = socket.peek(&mut first) => {
                // A balancer's health check only connects.
                if peeked.is_err() || (peeked.is_ok_and(|count| count == 0) && !may_speak_first) {
                    return None;
                }
            }
            () = self.application.until_it_speaks(head_start, Duration::ZERO), if may_speak_first => {}
            () = sleep(timeout), if !may_speak_first => {}
        }
        if first != [TLS_HANDSHAKE_RECORD] {
            return Some((Sniffer::new(Stream::plain(socket)), None));
        }
        let plain = match time::timeout(timeout, Hello::read(socket)).await.ok()? {
            Ok(hello) if hello.is_for_mesh() => {
                let (stream, source) = time::timeout(timeout, self.shake_hands(hello)).await.ok()??;
                return Some((Sniffer::new(stream), Some(source)));
            }
            Ok(hello) => hello.pass_through(),
            Err(NotHello { client, .. }) => client,
        };
        Some((Sniffer::resume(plain), None))
    }

    async fn shake_hands(&self, hello: Hello) -> Option<(Stream, SpiffeId)> {
        let credentials = self.acceptor.layer4.snapshot.get().mesh.credentials.clone();
        let outcome = match credentials {
            Some(credentials) => credentials.accept(hello).await,
            None => Err(io::Error::other("this sidecar has no certificate")),
        };
        if let Err(cause) = &outcome {
            self.warn(Error::InvalidHandshake, explain_mesh_failure(cause), cause);
            self.acceptor.layer4.telemetry.counters.handshakes_failed.increment();
            self.acceptor
                .pipeline
                .record_failure(&self.connection, Error::InvalidHandshake, None);
        }
        outcome.ok()
    }

    async fn admit(mut self, mut client: Sniffer) -> Option<Opened> {
        let source = self.connection.source().cloned();
        let verdict = self.judge(source.as_ref());
        if verdict == Verdict::Refused(Error::PlainConnection) {
            return Some(self.refuse(client, Error::PlainConnection));
        }
        match &source {
            None => self.audit_plain_connection(),
            Some(_) => {
                let answer = self.answer(verdict).await;
                answer.send(&mut client.stream).await.ok()?;
                if answer == Answer::NotListening {
                    return Some(self.fail(client, Error::ConnectFailed));
                }
            }
        }

        let is_http = self.is_http(&mut client, verdict).await;
        // The rules may have changed while the caller was silent.
        let verdict = self.judge(source.as_ref());
        let permission = Permission {
            port: self.destination.port(),
            address: self.connection.peer.ip(),
            source,
            is_http,
            verdict,
        };
        let opened = match verdict {
            Verdict::Refused(error) if !is_http || error == Error::PlainConnection => {
                return Some(self.refuse(client, error));
            }
            Verdict::NeedsRequest if !is_http => return Some(self.refuse(client, Error::Denied)),
            _ if is_http => self.open_http(client).await?,
            _ => self.open_relay(client).await,
        };
        Some(Opened::Inbound(Box::new(opened), permission))
    }

    async fn answer(&mut self, verdict: Verdict) -> Answer {
        match verdict {
            Verdict::Refused(_) | Verdict::NeedsRequest if self.protocol() == PortProtocol::Opaque => Answer::Denied,
            // Its requests will be told why.
            Verdict::Refused(_) => Answer::Ready,
            Verdict::Admitted | Verdict::NeedsRequest => {
                if self.application.connect().await {
                    Answer::Ready
                } else {
                    Answer::NotListening
                }
            }
        }
    }

    async fn is_http(&mut self, client: &mut Sniffer, verdict: Verdict) -> bool {
        match self.protocol() {
            PortProtocol::Http => return true,
            PortProtocol::Opaque => return false,
            PortProtocol::Undeclared => {}
        }
        let timeout = match verdict {
            Verdict::Refused(_) => TIME_TO_ASK,
            Verdict::Admitted | Verdict::NeedsRequest => self.connection.settings.header_timeout,
        };
        if client.unread().is_empty() {
            let may_speak_first = verdict == Verdict::Admitted;
            tokio::select! {
                biased;
                _ = client.read_more() => {}
                () = self.application.until_it_speaks(Duration::ZERO, Duration::ZERO), if may_speak_first => return false,
                () = sleep(timeout), if !may_speak_first => return false,
            }
        }
        client.is_http().await || disguise::is_lenient_request_line(client.unread()) == Some(true)
    }

    async fn open_http(self, client: Sniffer) -> Option<Opened> {
        if let Some(visit) = &self.connection.visit
            && let Some((stream, since)) = self.application.into_unused()
        {
            visit.delivery.keep(stream, since);
        }
        Opened::cleartext_http(self.connection, client).await
    }

    async fn open_relay(self, client: Sniffer) -> Opened {
        let caller = self.connection.peer.ip();
        let port = self.destination.port();
        let mut screen = None;
        if self.protocol() == PortProtocol::Undeclared && disguise::is_lenient_request_line(client.unread()).is_none() {
            screen = Some(disguise::screen(client.unread(), caller, port));
        }
        self.audit_relay();
        Opened::Passthrough(Box::new(Passthrough {
            server: self.application.into_peer().await,
            connection: self.connection,
            client: client.into_peer(),
            attempts: Attempts::default(),
            screen,
        }))
    }

    fn audit_plain_connection(&self) {
        let snapshot = self.acceptor.layer4.snapshot.get();
        let mode = snapshot
            .mesh
            .inbound
            .as_ref()
            .map(|own| own.mode(self.destination.port()));
        if mode == Some(TlsMode::Audit) {
            let text = "audit: a connection would be refused if the namespace were strict";
            self.warn(Error::PlainConnection, text, &"it has no mutual TLS");
            self.acceptor
                .layer4
                .telemetry
                .counters
                .filters
                .audited_refusals
                .increment();
        }
    }

    /// Requests are audited one by one, as they pass the filters.
    fn audit_relay(&self) {
        let snapshot = self.acceptor.layer4.snapshot.get();
        if let Some(inbound) = &snapshot.mesh.inbound {
            let chain = snapshot.chain(Some(inbound.listener(self.destination.port())), None, None);
            chain.audit_caller(
                self.connection.peer.ip(),
                self.connection.source(),
                &self.acceptor.pipeline.filters,
            );
        }
    }

    fn refuse(self, client: Sniffer, error: Error) -> Opened {
        let text = match error {
            Error::PlainConnection => "a connection without mutual TLS was refused, because the namespace is strict",
            Error::InvalidPolicy => "a connection was refused, because the port's policy cannot be used",
            _ => "a connection was refused by the policy of its Service",
        };
        let source = self.connection.source().map_or("it has no identity", SpiffeId::as_str);
        self.warn(error, text, &source);
        self.fail(client, error)
    }

    fn fail(self, client: Sniffer, error: Error) -> Opened {
        Opened::Passthrough(Box::new(Passthrough {
            connection: self.connection,
            client: client.into_peer(),
            server: Err(error),
            attempts: Attempts::default(),
            screen: None,
        }))
    }
}
