//! Active health checks. One thread probes, each time on a new connection, and every thread gets its verdicts.
//!
//! An endpoint starts out healthy, since Kubernetes has found it ready.

use std::{net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

use foldhash::HashMap;
use futures::StreamExt;
use http::{Method, header::HOST};
use portico_ir::{BackendProtocol, HealthCheck, Probe};
use tokio::{
    sync::watch,
    task::{JoinHandle, spawn_local},
    time::{Instant, sleep_until, timeout},
};

use super::{Exchange, Lease, endpoint::Endpoint, exchange::Terms, unary};
use crate::{
    http::RequestBody,
    snapshot::{Backend, Id},
    worker::Worker,
};

const PARALLEL_PROBES: usize = 32;
const GRPC_SERVING: i32 = 1;

/// The failing endpoints of each backend that has any, sorted.
pub(crate) type Verdicts = imbl::HashMap<Id, Arc<[SocketAddr]>>;

pub(crate) struct Prober {
    verdicts: Arc<watch::Sender<Verdicts>>,
    /// With the check that each task runs.
    tasks: HashMap<Id, (HealthCheck, JoinHandle<()>)>,
}

impl Prober {
    pub fn new(verdicts: Arc<watch::Sender<Verdicts>>) -> Self {
        Self {
            verdicts,
            tasks: HashMap::default(),
        }
    }

    pub fn follow(&mut self, worker: &Rc<Worker>) {
        let snapshot = worker.snapshot();
        let wanted = |id: Id| snapshot.backend(id)?.settings().health_check.as_ref();
        for (id, (_, task)) in self.tasks.extract_if(|id, (check, _)| wanted(*id) != Some(check)) {
            task.abort();
            self.verdicts
                .send_if_modified(|verdicts| verdicts.remove(&id).is_some());
        }
        for (id, check) in snapshot.checked_backends().filter_map(|id| Some((id, wanted(id)?))) {
            let start = || {
                (
                    check.clone(),
                    spawn_local(watch_backend(worker.clone(), id, check.clone(), self.verdicts.clone())),
                )
            };
            self.tasks.entry(id).or_insert_with(start);
        }
    }
}

async fn watch_backend(worker: Rc<Worker>, id: Id, check: HealthCheck, verdicts: Arc<watch::Sender<Verdicts>>) {
    // Whether each is healthy, and how many results in a row have said otherwise.
    let mut states = HashMap::<SocketAddr, (bool, u32)>::default();
    while let Some(backend) = worker
        .snapshot()
        .backend(id)
        .cloned()
        .map(|backend| backend.speaking(protocol(&check, &backend)))
    {
        let next = Instant::now() + Duration::from_millis(check.interval_ms);
        let mut addresses = worker.upstreams.all_addresses(&backend).await.to_vec();
        // Every sidecar has every producer's backends, and calls few of them.
        if worker.snapshot().is_sidecar && !worker.upstreams.has_used(&addresses) {
            addresses.clear();
        }
        let run = async |address| {
            (
                address,
                timeout(
                    Duration::from_millis(check.timeout_ms),
                    probe(&worker, &backend, &check, address),
                )
                .await
                    == Ok(Some(true)),
            )
        };
        let results: Vec<_> = futures::stream::iter(addresses)
            .map(run)
            .buffered(PARALLEL_PROBES)
            .collect()
            .await;
        let advance = |&(address, passed): &(SocketAddr, bool)| {
            let (is_healthy, streak) = states.get(&address).copied().unwrap_or((true, 0));
            let streak = if passed == is_healthy { 0 } else { streak + 1 };
            let flips = streak
                >= if is_healthy {
                    check.unhealthy_threshold
                } else {
                    check.healthy_threshold
                };
            (address, if flips { (passed, 0) } else { (is_healthy, streak) })
        };
        states = results.iter().map(advance).collect();
        let failing: Arc<[_]> = results
            .iter()
            .map(|(address, _)| *address)
            .filter(|address| !states[address].0)
            .collect();
        verdicts.send_if_modified(|verdicts| {
            let earlier = if failing.is_empty() {
                verdicts.remove(&id)
            } else {
                verdicts.insert(id, failing.clone())
            };
            let has_changed = earlier.unwrap_or_default() != failing;
            if has_changed {
                tracing::info!(?failing, of = results.len(), "health checks changed their verdict");
            }
            has_changed
        });
        drop(backend);
        sleep_until(next).await;
    }
}

fn protocol(check: &HealthCheck, backend: &Backend) -> BackendProtocol {
    if matches!(check.probe, Probe::Grpc { .. }) {
        BackendProtocol::Http2
    } else {
        backend.protocol
    }
}

async fn probe(worker: &Worker, backend: &Backend, check: &HealthCheck, address: SocketAddr) -> Option<bool> {
    let connect_timeout = Duration::from_millis(check.timeout_ms);
    let send = async |head, body| {
        let (lease, terms) = (
            Lease::new(Endpoint::new(address).into(), None),
            Terms {
                deadline: None,
                connect_timeout,
                may_reuse: false,
            },
        );
        Exchange::start(worker, backend, lease, (&head, RequestBody::fixed(body)), terms)
            .await
            .ok()
    };
    Some(match &check.probe {
        Probe::Tcp => super::connect(worker, address, None, connect_timeout).await.is_ok(),
        Probe::Http { path, host, statuses } => {
            let headers = host
                .iter()
                .filter_map(|host| Some((HOST, host.parse().ok()?)))
                .collect();
            let status = send(
                unary::head(Method::GET, path.parse().ok()?, headers),
                Default::default(),
            )
            .await?
            .status()
            .as_u16();
            if statuses.is_empty() {
                (200..400).contains(&status)
            } else {
                statuses.contains(&status)
            }
        }
        // Both messages have a single field, as prost's wrapper types do.
        Probe::Grpc { service } => {
            let (head, message) = unary::grpc_request("/grpc.health.v1.Health/Check", &service.to_string());
            unary::grpc_reply::<i32>(send(head, message).await?).await == Ok(GRPC_SERVING)
        }
    })
}
