//! The proxy as its process sees it: it takes changes of config, and starts and stops the traffic threads.

use std::{collections::BTreeMap, io, net::IpAddr, num::NonZeroUsize, sync::Arc, time::Duration};

use futures::future::join_all;
use portico_ir::{self as ir, Name, Port};
use portico_net::{
    budget::{self, Budget},
    quic, socket,
    succession::{self, Share},
    tls::TicketKeys,
};
use portico_telemetry::{BudgetMetrics, PeerMetrics, RouteMetrics, Tap, ThreadIndex, Totals};
use portico_upstream::{Activator, Probing};
use prometheus_client::registry::Registry;
use socket2::Socket;
use tokio::sync::watch;

use crate::{
    health::Health,
    snapshot::{Resources, Sidecar, Snapshot, SnapshotBuilder},
    worker::{Command, Common, NewSocket, WorkerHandle},
};

/// For threads to drop their work, which takes that long only if one is stuck.
const CUT_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Options {
    /// `None` is every address, of IPv6 too if the host has it.
    pub bind: Option<IpAddr>,
    pub threads: NonZeroUsize,
    pub sidecar: Option<Sidecar>,
    pub host_network: Option<HostNetwork>,
}

/// For a proxy whose ports are its node's.
#[derive(Clone)]
pub struct HostNetwork {
    /// The name that it has in common with the proxies that may share its ports.
    pub fleet: String,
    /// A port that is for the cluster alone. It stays closed, even if the config was made for a pod's network.
    pub internal_port: u16,
}

pub struct Proxy {
    bind: Option<IpAddr>,
    builder: SnapshotBuilder,
    published: Arc<Snapshot>,
    host_network: Option<HostNetwork>,
    /// A port has a share on the host's network.
    bound: BTreeMap<Port, Option<Share>>,
    workers: Vec<WorkerHandle>,
    budget: Arc<Budget>,
    /// For when no GatewayPolicy sets one.
    default_memory_limit: usize,
    tap: Tap,
}

impl Proxy {
    pub fn start(options: &Options, registry: &mut Registry) -> io::Result<Self> {
        Self::start_with(options, registry, WorkerHandle::on_new_thread)
    }

    /// Serves in a task of the caller's local runtime, and so by that runtime's clock, which a test can set.
    pub fn start_here(bind: IpAddr, registry: &mut Registry) -> io::Result<Self> {
        let options = Options {
            bind: Some(bind),
            threads: NonZeroUsize::MIN,
            sidecar: None,
            host_network: None,
        };
        Self::start_with(&options, registry, |thread, common| {
            Ok(WorkerHandle::on_this_thread(thread, common))
        })
    }

    fn start_with(
        options: &Options,
        registry: &mut Registry,
        start_worker: impl Fn(ThreadIndex, Common) -> io::Result<WorkerHandle>,
    ) -> io::Result<Self> {
        let probing = if options.sidecar.is_some() {
            Probing::RecentlyUsed
        } else {
            Probing::All
        };
        let count = options.threads.get();
        let default_memory_limit = budget::default_memory_limit();
        let budget = Arc::new(Budget::new(default_memory_limit, budget::file_limit(count), count));
        let common = Common {
            budget: budget.clone(),
            probing,
            failing: watch::Sender::default(),
            tap: Tap::new(count),
        };
        let mut workers = Vec::new();
        for index in 0..count {
            workers.push(start_worker(ThreadIndex { index, count }, common.clone())?);
        }
        let ticket_keys = TicketKeys::new().map_err(io::Error::other)?;
        let builder = SnapshotBuilder::new(options.sidecar.clone(), ticket_keys);
        let counters: Vec<_> = workers.iter().map(|worker| worker.counters.clone()).collect();
        registry.register_collector(Box::new(PeerMetrics(counters.clone())));
        registry.register_collector(Box::new(Totals(counters)));
        registry.register_collector(Box::new(BudgetMetrics(budget.clone())));
        registry.register_collector(Box::new(builder.route_metrics.clone()));
        Ok(Self {
            bind: options.bind,
            builder,
            published: Arc::default(),
            host_network: options.host_network.clone(),
            bound: BTreeMap::new(),
            workers,
            budget,
            default_memory_limit,
            tap: common.tap,
        })
    }

    /// Returns once every thread serves the new config, with the ports that could not be opened. The next call tries
    /// those again.
    pub async fn apply(&mut self, transaction: ir::Transaction) -> BTreeMap<Port, io::Error> {
        let changed_workloads = scaled_workloads(&transaction);
        let mut snapshot = self.builder.apply(transaction);
        self.budget
            .set_memory_limit(match self.process_settings().memory_bytes {
                Some(bytes) => bytes as usize,
                None => self.default_memory_limit,
            });

        self.close_ports_that_change_use(&snapshot).await;
        self.bound.retain(|port, _| snapshot.ports.contains_key(port));
        let mut sockets_by_worker: Vec<Vec<_>> = self.workers.iter().map(|_| Vec::new()).collect();
        let mut failures = BTreeMap::new();
        for &port in snapshot.ports.keys() {
            if self.bound.contains_key(&port) {
                continue;
            }
            match self.open(port) {
                Ok((sockets, share)) => {
                    self.bound.insert(port, share);
                    let mut routes = snapshot
                        .is_for_quic(port)
                        .then(|| quic::Route::all(sockets.len()).into_iter());
                    for (of_worker, socket) in sockets_by_worker.iter_mut().zip(sockets) {
                        let route = routes.as_mut().and_then(Iterator::next);
                        of_worker.push(NewSocket { port, socket, route });
                    }
                }
                Err(error) => {
                    failures.insert(port, error);
                }
            }
        }

        snapshot.unopened = failures.keys().copied().collect();
        let snapshot = Arc::new(snapshot);
        let mut swaps = Vec::new();
        for (worker, new_sockets) in self.workers.iter().zip(sockets_by_worker) {
            swaps.push(worker.clone().run(Command::Serve {
                snapshot: snapshot.clone(),
                new_sockets,
            }));
        }
        join_all(swaps).await;
        self.builder.activator().release(&changed_workloads);
        // The old snapshot was held until now, so that this thread is the one to free it.
        self.published = snapshot;
        failures
    }

    /// A UDP port that passes between a UDPRoute and QUIC gets new sockets, and the old ones must go first.
    async fn close_ports_that_change_use(&mut self, next: &Snapshot) {
        let changes_use =
            |port: &Port| next.ports.contains_key(port) && next.is_for_quic(*port) != self.published.is_for_quic(*port);
        if !self.bound.keys().any(changes_use) {
            return;
        }
        let mut without = Snapshot::clone(&self.published);
        without.ports.retain(|port, _| !changes_use(port));
        self.bound.retain(|port, _| without.ports.contains_key(port));
        let snapshot = Arc::new(without);
        for worker in &self.workers {
            let command = Command::Serve {
                snapshot: snapshot.clone(),
                new_sockets: Vec::new(),
            };
            worker.clone().run(command).await;
        }
    }

    fn open(&self, port: Port) -> io::Result<(Vec<Socket>, Option<Share>)> {
        let count = self.workers.len();
        let Some(host) = &self.host_network else {
            return Ok((socket::bind(self.bind, port, count)?, None));
        };
        if port.number == host.internal_port {
            return Err(io::Error::other(
                "it is for the cluster alone, and this is the host's network",
            ));
        }
        let (sockets, share) = succession::bind(&host.fleet, self.bind, port, count)?;
        Ok((sockets, Some(share)))
    }

    /// Leaves new clients to the fleet's next proxy, if it is of a fleet. It comes just before [`Self::stop`].
    pub async fn hand_over(&mut self) {
        if self.host_network.is_none() {
            return;
        }
        for share in self.bound.values_mut().flatten() {
            share.take_no_more();
        }
        tokio::time::sleep(succession::TIME_FOR_HANDSHAKES).await;
    }

    /// The ports that the config has listeners on.
    pub fn ports(&self) -> impl Iterator<Item = Port> {
        self.published.ports.keys().copied()
    }

    /// Of several Gateways, the first to set a field decides it.
    pub fn process_settings(&self) -> ir::Gateway {
        let mut settings = ir::Gateway::default();
        for next in self.builder.gateways().cloned() {
            settings = ir::Gateway {
                drain_delay_ms: settings.drain_delay_ms.or(next.drain_delay_ms),
                drain_timeout_ms: settings.drain_timeout_ms.or(next.drain_timeout_ms),
                memory_bytes: settings.memory_bytes.or(next.memory_bytes),
                log_level: settings.log_level.or(next.log_level),
                access_log: settings.access_log.or(next.access_log),
                access_log_fields: settings.access_log_fields.or(next.access_log_fields),
                tracing: settings.tracing.or(next.tracing),
                is_shared_fleet: settings.is_shared_fleet || next.is_shared_fleet,
                tail_tickets: Vec::new(),
            };
        }
        settings
    }

    /// What a sidecar's pod lets in, once that is known.
    pub fn inbound(&self) -> Option<&ir::mesh::Inbound> {
        Some(&self.published.mesh.inbound.as_ref()?.spec)
    }

    pub fn has_credentials(&self) -> bool {
        self.published.mesh.credentials.is_some()
    }

    pub fn health(&self) -> Health {
        Health(self.workers.iter().map(|worker| worker.pulse.clone()).collect())
    }

    pub fn tap(&self) -> Tap {
        self.tap.clone()
    }

    pub fn route_metrics(&self) -> RouteMetrics {
        self.builder.route_metrics.clone()
    }

    pub fn activator(&self) -> Arc<Activator> {
        self.builder.activator().clone()
    }

    pub fn resources(&self) -> &Resources {
        self.builder.resources()
    }

    /// Keeps accepting, but asks each client to reconnect after its current request.
    pub async fn begin_drain(&self) {
        join_all(self.workers.iter().map(|worker| worker.clone().run(Command::Drain))).await;
    }

    /// Stops accepting, and waits for the work in progress. Returns whether it ended in time.
    ///
    /// Config can still be applied meanwhile.
    pub fn stop(&self, timeout: Duration) -> impl Future<Output = bool> + use<> {
        let closing = join_all(self.workers.iter().map(|worker| worker.clone().run(Command::Close)));
        async move { tokio::time::timeout(timeout, closing).await.is_ok() }
    }

    /// Cuts the work that [`Self::stop`] has left, and logs it. Nothing happens until this is awaited.
    pub fn cut(&self) -> impl Future<Output = ()> + use<> {
        let cutting = join_all(self.workers.iter().map(|worker| worker.clone().run(Command::Cut)));
        async move {
            let _ = tokio::time::timeout(CUT_TIMEOUT, cutting).await;
        }
    }
}

/// The workloads whose endpoints the transaction may change.
fn scaled_workloads(transaction: &ir::Transaction) -> Vec<Name> {
    let mut workloads = Vec::new();
    for (_, resource) in transaction {
        if let Some(scaling) = resource.as_ref().and_then(ir::Resource::scaling) {
            workloads.push(scaling.workload.clone());
        }
    }
    workloads
}
