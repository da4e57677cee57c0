//! The controller's end of the stream.

use std::{
    net::SocketAddr,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures::future::BoxFuture;
use portico_ir::{Der, Locality, Name, SCHEMA_VERSION, SpiffeId};
use portico_net::side_port::{self, Place};
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use rustls::ServerConfig;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, watch},
    time::{Instant, interval, timeout},
};
use tokio_rustls::TlsAcceptor;

use crate::{
    Error, HEARTBEAT, Store, dismiss,
    mesh_ca::Issuer,
    or_stalled,
    store::{Session, StreamKind},
    wire::{Change, FromController, FromProxy, MAX_FRAME, MAX_SIDECAR_FRAME, Revision, Wire, tailor},
};

const HANDSHAKES: side_port::Limits = side_port::Limits {
    connections: 256,
    grace: Duration::from_secs(1),
    silence: Duration::from_secs(10),
};
/// A stream ends after about this long, so that the proxy has to prove itself again.
const MAX_AGE: Duration = Duration::from_secs(3600);

const PARALLEL_DISMISSALS: usize = 8;
const DISMISSAL_TIMEOUT: Duration = Duration::from_secs(5);

/// What a verified token says. Nothing that a proxy asks for widens it.
#[derive(Default)]
pub struct Identity {
    /// Its fleet, or its parts of the mesh. There is at least one.
    pub scopes: Vec<Name>,
    /// Further ones, for a sidecar that knows of mutual TLS.
    pub mutual_tls_scopes: Vec<Name>,
    /// What its certificate may say. With none, it gets no certificate.
    pub workload: Option<SpiffeId>,
    pub pod: Name,
    pub locality: Locality,
    /// A sidecar's scopes may well be empty, whereas a Gateway with no resources is one that we do not know.
    pub is_sidecar: bool,
}

pub enum Refusal {
    Because(String),
    /// The token is for a sidecar, if for anything.
    MeshIsOff,
}

/// Turns a token into an identity, or says why not.
pub type Authenticator = Box<dyn Fn(String) -> BoxFuture<'static, Result<Identity, Refusal>> + Send + Sync>;

/// What a proxy has said of itself.
struct Greeting {
    is_witness: bool,
    revision: Revision,
    public_key: Option<Der>,
}

pub struct Server {
    store: Arc<Store>,
    /// `None` while the mesh is off.
    issuer: watch::Receiver<Option<Arc<Issuer>>>,
    authenticate: Authenticator,
    tls: watch::Receiver<Option<Arc<ServerConfig>>>,
    leader: watch::Receiver<Option<SocketAddr>>,
    dismissals: Semaphore,
    streams: Gauge,
    stalls: Counter,
    refusals: Counter,
}

impl Server {
    /// `leader` is the leader's address while that is another replica.
    pub fn new(
        store: Arc<Store>,
        authenticate: Authenticator,
        tls: watch::Receiver<Option<Arc<ServerConfig>>>,
        issuer: watch::Receiver<Option<Arc<Issuer>>>,
        leader: watch::Receiver<Option<SocketAddr>>,
        registry: &mut Registry,
    ) -> Self {
        let server = Self {
            store,
            issuer,
            authenticate,
            tls,
            leader,
            dismissals: Semaphore::new(PARALLEL_DISMISSALS),
            streams: Gauge::default(),
            stalls: Counter::default(),
            refusals: Counter::default(),
        };
        registry.register(
            "streams",
            "Proxies that get their config from this replica",
            server.streams.clone(),
        );
        registry.register(
            "stream_stalls",
            "Streams that were ended for silence",
            server.stalls.clone(),
        );
        registry.register("stream_refusals", "Streams that were refused", server.refusals.clone());
        server
    }

    pub async fn serve(self, listener: TcpListener) {
        let server = Arc::new(self);
        side_port::serve(listener, HANDSHAKES, move |stream, peer, place| {
            server.clone().serve_stream(stream, peer, place)
        })
        .await;
    }

    async fn serve_stream(self: Arc<Self>, stream: TcpStream, peer: SocketAddr, handshake: Place) {
        let (counter, error) = match self.stream(stream, handshake).await {
            Err(error @ Error::Stalled) => (&self.stalls, error),
            Err(error @ Error::Refused(_)) => (&self.refusals, error),
            outcome => return tracing::debug!(%peer, ?outcome, "a config stream ended"),
        };
        counter.inc();
        tracing::warn!(%peer, %error, "ended a config stream");
    }

    async fn stream(&self, stream: TcpStream, handshake: Place) -> Result<(), Error> {
        stream.set_nodelay(true)?;
        let tls = self.tls.borrow().clone().ok_or(Error::Closed)?;
        let mut wire = Wire::new(or_stalled(TlsAcceptor::from(tls).accept(stream)).await?);
        let FromProxy::Hello {
            version,
            token,
            is_witness,
            revision,
            public_key,
            is_bypassed,
        } = wire.receive().await?
        else {
            return Err(Error::Unexpected);
        };
        let identity = match version {
            SCHEMA_VERSION => or_stalled(async { Ok::<_, Error>((self.authenticate)(token).await) }).await?,
            _ => Err(Refusal::Because(format!(
                "the proxy speaks version {version}, and the controller version {SCHEMA_VERSION}"
            ))),
        };
        let mut identity = match identity {
            Ok(identity) => identity,
            Err(Refusal::Because(cause)) => {
                wire.send(&FromController::Refused(cause.clone())).await?;
                return Err(Error::Refused(cause));
            }
            Err(Refusal::MeshIsOff) => return self.dismiss(&mut wire, revision).await,
        };
        if revision >= Revision::MUTUAL_TLS {
            identity.scopes.append(&mut identity.mutual_tls_scopes);
        }
        drop(handshake);
        wire.trust(if identity.is_sidecar {
            MAX_SIDECAR_FRAME
        } else {
            MAX_FRAME
        });
        wire.send(&FromController::WELCOME).await?;
        self.streams.inc_by((!is_witness).into());
        let greeting = Greeting {
            is_witness,
            revision,
            public_key,
        };
        let kind = if is_witness {
            StreamKind::Witness
        } else {
            StreamKind::Config
        };
        let session = self.store.join(identity, kind);
        if is_bypassed && session.identity.is_sidecar {
            session.note_bypass();
        }
        let outcome = self.converse(&mut wire, &session, &greeting).await;
        self.streams.dec_by((!is_witness).into());
        outcome
    }

    /// It is not logged, since a leftover sidecar comes back every two seconds.
    async fn dismiss(&self, wire: &mut Wire, revision: Revision) -> Result<(), Error> {
        self.refusals.inc();
        if let Ok(_permit) = self.dismissals.try_acquire() {
            let cleared = timeout(DISMISSAL_TIMEOUT, dismiss::clear(wire, revision)).await;
            cleared.map_err(|_| Error::Stalled)??;
        }
        wire.send(&FromController::Refused("the mesh is not enabled".into()))
            .await
    }

    /// Each stream brings a new certificate, so it ends well before that does.
    fn max_age(&self) -> Duration {
        let issuer = self.issuer.borrow();
        issuer
            .as_ref()
            .map_or(MAX_AGE, |issuer| MAX_AGE.min(issuer.lifetime / 4))
    }

    fn certificate(&self, identity: &Identity, greeting: &Greeting) -> Option<FromController> {
        let issuer = self.issuer.borrow().clone()?;
        match issuer.issue(
            greeting.public_key.as_ref()?,
            identity.workload.as_ref()?,
            SystemTime::now(),
        ) {
            Ok(chain) => Some(FromController::Certificate {
                chain,
                roots: issuer.roots(),
            }),
            Err(error) => {
                tracing::warn!(pod = &*identity.pod, %error, "cannot give a proxy its certificate");
                None
            }
        }
    }

    /// One transaction is under way at a time. What changes meanwhile goes into the next.
    async fn converse(&self, wire: &mut Wire, session: &Session<'_>, greeting: &Greeting) -> Result<(), Error> {
        let mut issuer = self.issuer.clone();
        issuer.mark_unchanged();
        let mut needs_certificate = true;
        let mut leader = self.leader.clone();
        let mut heartbeats = interval(HEARTBEAT);
        let expiry = Instant::now() + self.max_age().mul_f64(0.75 + fastrand::f64() / 4.0);
        let mut awaits_report = true;
        let mut has_committed = false;
        let mut scaling = self.store.scaling_changes();
        let mut directed = Vec::new();
        while Instant::now() < expiry {
            let mut is_due = false;
            tokio::select! {
                frame = wire.receive() => match frame? {
                    FromProxy::Have(report) => session.have(report).ok_or(Error::Unexpected)?,
                    FromProxy::Failing(keys) => session.failing(keys).ok_or(Error::Closed)?,
                    FromProxy::Done => {
                        session.done().ok_or(Error::Closed)?;
                        awaits_report = false;
                    }
                    FromProxy::Heartbeat => {}
                    FromProxy::Demand(report) => session.demand(report).ok_or(Error::Closed)?,
                    FromProxy::Hello { .. } => return Err(Error::Unexpected),
                },
                () = session.wake.notified() => session.have(Vec::new()).ok_or(Error::Closed)?,
                _ = heartbeats.tick() => is_due = true,
                Ok(()) = scaling.changed() => {
                    if let Some(directives) = session.directives().filter(|directives| *directives != directed) {
                        wire.send(&FromController::Directives(directives.clone())).await?;
                        directed = directives;
                    }
                }
                Ok(()) = leader.changed() => is_due = true,
                Ok(()) = issuer.changed() => needs_certificate = true,
            }
            if is_due {
                let leader = *leader.borrow();
                wire.send(&FromController::Heartbeat { leader }).await?;
            }
            if greeting.is_witness || awaits_report {
                continue;
            }
            if std::mem::take(&mut needs_certificate)
                && let Some(certificate) = self.certificate(&session.identity, greeting)
            {
                wire.queue(&certificate).await?;
                has_committed = false;
            }
            // The first transaction goes out even if it is empty: it tells the proxy that it is up to date.
            if let Some(changes) = session
                .outstanding()
                .ok_or(Error::Closed)?
                .filter(|changes| !changes.is_empty() || !has_committed)
            {
                for (key, value) in changes {
                    let change = match value {
                        None => Change { key, value: None },
                        Some((hash, resource)) => Change::new(
                            key,
                            hash,
                            &tailor(resource, &session.identity.locality, greeting.revision),
                        )?,
                    };
                    wire.queue(&FromController::Change(change)).await?;
                }
                wire.send(&FromController::Commit).await?;
                awaits_report = true;
                has_committed = true;
            }
        }
        Ok(())
    }
}
