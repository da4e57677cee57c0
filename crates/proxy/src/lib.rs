//! The proxy: listeners, TLS, matching, filters, pools and byte streams.
//!
//! Each traffic thread has a runtime, sockets and pools of its own, and reads an immutable snapshot of the config.
//! Nothing on the request path takes a lock or changes task.

mod accept;
mod alarm;
mod capture;
mod clock;
mod error;
mod framing;
#[doc(hidden)]
pub mod fuzz;
mod gate;
mod http;
pub mod inspect;
pub mod limits;
mod metrics;
mod observe;
mod proxy_protocol;
pub mod redirect;
mod relay;
mod snapshot;
mod socket;
mod splice;
mod tls;
mod udp;
mod upstream;
mod worker;

use std::{
    collections::{BTreeMap, BTreeSet},
    io,
    net::IpAddr,
    num::NonZeroUsize,
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use portico_ir::{self as ir, Port};
use prometheus_client::registry::Registry;

pub use crate::{gate::Gates, observe::Pipe};
use crate::{
    snapshot::{Builder, Snapshot},
    worker::{Command, Handle, Phase},
};

/// A TCP connection, with or without TLS.
type Stream = tokio_util::either::Either<tokio::net::TcpStream, Box<tokio_rustls::TlsStream<tokio::net::TcpStream>>>;

pub struct Options {
    /// `None` is every address, of IPv6 too if the host has it.
    pub bind: Option<IpAddr>,
    pub threads: NonZeroUsize,
    /// Makes it a sidecar: the port to which its pod's connections to Services are redirected.
    pub capture: Option<u16>,
}

pub struct Proxy {
    bind: Option<IpAddr>,
    builder: Builder,
    published: Arc<Snapshot>,
    bound: BTreeSet<Port>,
    workers: Vec<Handle>,
}

impl Proxy {
    pub fn start(options: &Options, registry: &mut Registry) -> io::Result<Self> {
        socket::raise_file_limit();
        let verdicts = Arc::default();
        let workers = (0..options.threads.get())
            .map(|index| Handle::spawn((index, options.threads.get()), Arc::clone(&verdicts)))
            .collect::<io::Result<Vec<_>>>()?;
        registry.register_collector(Box::new(metrics::Totals(
            workers.iter().map(Handle::counters).collect(),
        )));
        let builder = Builder::new(options.capture).map_err(io::Error::other)?;
        registry.register_collector(Box::new(builder.route_counters.clone()));
        Ok(Self {
            bind: options.bind,
            builder,
            published: Arc::default(),
            bound: BTreeSet::new(),
            workers,
        })
    }

    /// Returns once every thread serves the new config. A port that could not be opened is tried again by the next call.
    pub async fn apply(&mut self, transaction: ir::Transaction) -> BTreeMap<Port, io::Error> {
        let touched: Vec<_> = transaction
            .iter()
            .filter_map(|(_, resource)| Some(resource.as_ref()?.scaling()?.workload.clone()))
            .collect();
        let snapshot = Arc::new(self.builder.apply(transaction));
        self.bound.retain(|port| snapshot.family(*port).is_some());
        let mut opened: Vec<Vec<_>> = self.workers.iter().map(|_| Vec::new()).collect();
        let mut failures = BTreeMap::new();
        for port in snapshot
            .ports()
            .filter(|port| !self.bound.contains(port))
            .collect::<Vec<_>>()
        {
            match socket::bind(self.bind, port, self.workers.len()) {
                Ok(sockets) => {
                    self.bound.insert(port);
                    opened
                        .iter_mut()
                        .zip(sockets)
                        .for_each(|(opened, socket)| opened.push((port, socket)));
                }
                Err(error) => drop(failures.insert(port, error)),
            }
        }
        let commands = opened
            .into_iter()
            .map(|opened| Command::Serve(snapshot.clone(), opened));
        futures::future::join_all(
            self.workers
                .iter()
                .zip(commands)
                .map(|(worker, command)| worker.run(command)),
        )
        .await;
        self.builder.gates.release(&touched);
        // The old snapshot was held until now, so that this thread is the one to free it.
        self.published = snapshot;
        failures
    }

    /// The ports that the config has listeners on.
    pub fn ports(&self) -> impl Iterator<Item = Port> {
        self.published.ports()
    }

    /// Of several Gateways, the first to set a field decides it.
    pub fn process_settings(&self) -> ir::Gateway {
        self.builder
            .gateways()
            .cloned()
            .fold(ir::Gateway::default(), |first, next| ir::Gateway {
                drain_delay_ms: first.drain_delay_ms.or(next.drain_delay_ms),
                drain_timeout_ms: first.drain_timeout_ms.or(next.drain_timeout_ms),
                log_level: first.log_level.or(next.log_level),
                access_log: first.access_log.or(next.access_log),
                tracing: first.tracing.or(next.tracing),
            })
    }

    pub fn gates(&self) -> Arc<Gates> {
        self.builder.gates.clone()
    }

    pub fn resources(&self) -> &Resources {
        self.builder.resources()
    }

    /// Keeps accepting, but asks each client to reconnect after its current request.
    pub async fn begin_drain(&self) {
        self.enter(Phase::Draining).await;
    }

    /// Stops accepting, and waits for the work in progress. Returns whether it ended in time.
    /// Config can still be applied meanwhile.
    pub fn stop(&self, timeout: Duration) -> impl Future<Output = bool> + use<> {
        tokio::time::timeout(timeout, self.enter(Phase::Closing)).map(|outcome| {
            observe::flush();
            outcome.is_ok()
        })
    }

    fn enter(&self, phase: Phase) -> impl Future + use<> {
        let enter = move |worker: Handle| async move { worker.run(Command::Enter(phase)).await };
        futures::future::join_all(self.workers.iter().cloned().map(enter))
    }
}

/// The resources of a proxy at one moment. Cloning it is cheap.
pub type Resources = imbl::OrdMap<ir::Key, ir::Resource>;
