//! Scales Deployments by the demand that proxies report.
//!
//! Before a last pod goes, every proxy confirms that it has no request for it and holds any new one. So no request can
//! meet a pod that is stopping, whatever that pod does on SIGTERM.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use kube::api::{Patch, PatchParams};
use portico_api::NamespacedName;
use portico_delivery::{Load, Store};
use portico_reconcile::{
    Next, Queue,
    backoff::{self, bounded},
    events::{Event, Recorder},
    lock,
    watch::{api, is_object_name, resource},
};
use portico_translate::Scaler as Rules;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

const PARALLEL_DEPLOYMENTS: usize = 256;
const TICK: Duration = Duration::from_secs(1);
/// How often a Deployment at rest is looked at, in case someone else has scaled it.
const RESTING: Duration = Duration::from_secs(30);
/// How long demand must stay lower before pods go, unless the idle timeout is shorter.
const STABILITY: Duration = Duration::from_secs(60);
/// Time for the proxies to find a new leader.
const GATHERING: Duration = Duration::from_secs(4);
const CONFIRMATION: Duration = Duration::from_secs(3);

pub(crate) struct Scaler {
    recorder: Recorder,
    store: Arc<Store>,
    rules: Mutex<BTreeMap<NamespacedName, Rules>>,
    queue: Queue<NamespacedName>,
}

#[derive(Clone)]
struct State {
    /// As last read or written, and when.
    replicas: Option<(u32, Instant)>,
    last_request: Instant,
    /// Since when fewer replicas would do, and the most that were needed in that time.
    surplus: Option<(Instant, u32)>,
    failure: Option<String>,
}

struct Directing<'a>(&'a Store);

impl Drop for Directing<'_> {
    fn drop(&mut self) {
        self.0.set_directing(false);
    }
}

impl Scaler {
    pub fn new(recorder: Recorder, store: Arc<Store>) -> Self {
        Self {
            recorder,
            store,
            rules: Mutex::default(),
            queue: Queue::default(),
        }
    }

    pub fn set_rules(&self, changes: BTreeMap<NamespacedName, Option<Rules>>) {
        for (name, rules) in changes {
            if let Some(rules) = rules.filter(|_| is_object_name(&name.name)) {
                lock(&self.rules).insert(name.clone(), rules);
                self.queue.mark(name);
            } else {
                lock(&self.rules).remove(&name);
                self.queue.forget(&name);
            }
        }
    }

    pub async fn lead(self: Arc<Self>) {
        let (states, began) = (&Mutex::new(HashMap::<NamespacedName, State>::new()), Instant::now());
        let requested = &Mutex::new(HashMap::new());
        lock(&self.rules).keys().for_each(|name| self.queue.mark(name.clone()));
        let direct = async {
            // A count of only some of the proxies would give each too large a share.
            sleep(GATHERING).await;
            self.store.set_directing(true);
            let _directing = Directing(&self.store);
            std::future::pending::<()>().await
        };
        let listen = async {
            loop {
                for (namespace, name) in self
                    .store
                    .next_wanted()
                    .await
                    .iter()
                    .filter_map(|name| name.split_once('/'))
                {
                    lock(requested).insert(NamespacedName::new(namespace, name), Instant::now());
                    self.queue.mark(NamespacedName::new(namespace, name));
                }
            }
        };
        let scaler = &*self;
        let work = |name: NamespacedName| async move {
            let (state, requested) = (lock(states).remove(&name), lock(requested).remove(&name));
            let Some(rules) = lock(&scaler.rules).get(&name).cloned() else {
                return Next::Done;
            };
            let fresh = || State {
                replicas: None,
                last_request: Instant::now().max(began + GATHERING),
                surplus: None,
                failure: None,
            };
            let mut state = state.unwrap_or_else(fresh);
            state.last_request = requested.map_or(state.last_request, |at| at.max(state.last_request));
            let outcome = scaler.adjust(&name, &rules, &mut state).await;
            let failure = outcome
                .as_ref()
                .err()
                .map(|error| format!("cannot scale Deployment {name}: {}", backoff::describe(error)));
            if let Some(note) = failure
                .as_ref()
                .filter(|failure| state.failure.as_ref() != Some(failure))
            {
                let event = Event {
                    is_warning: true,
                    reason: "ScalingFailed",
                    action: "Scale",
                    note,
                };
                scaler.recorder.record(&rules.policy.0, &rules.policy.1, event).await;
            }
            lock(states).insert(name, State { failure, ..state });
            outcome.unwrap_or(Next::Retry)
        };
        tokio::join!(direct, listen, self.queue.run(PARALLEL_DEPLOYMENTS, work));
    }

    async fn adjust(&self, name: &NamespacedName, rules: &Rules, state: &mut State) -> kube::Result<Next> {
        let load = self.store.load(&name.to_string());
        // A proxy that cannot report may well have requests.
        if load.requests > 0 || load.is_incomplete {
            state.last_request = state.last_request.max(Instant::now());
        }
        let replicas = match state
            .replicas
            .take()
            .filter(|(count, at)| is_credible(*count, at.elapsed(), &load))
        {
            Some(known) => known,
            None => (self.scale(name, None).await?, Instant::now()),
        };
        let wanted = decide(rules, replicas.0, load.requests, state, Instant::now());
        state.replicas = Some(match wanted {
            _ if wanted == replicas.0 => replicas,
            0 => (self.stop(name).await?.unwrap_or(replicas.0), Instant::now()),
            _ => (self.scale(name, Some(wanted)).await?, Instant::now()),
        });
        Ok(Next::After(if replicas.0 == 0 && wanted == 0 { RESTING } else { TICK }))
    }

    /// `None` if a request came first, or a proxy did not answer.
    async fn stop(&self, name: &NamespacedName) -> kube::Result<Option<u32>> {
        let workload = &name.to_string();
        let until = async |holds: fn(&Load) -> bool| {
            let poll = async {
                while !holds(&self.store.load(workload)) {
                    sleep(Duration::from_millis(5)).await;
                }
            };
            let _ = timeout(CONFIRMATION, poll).await;
        };
        self.store.set_parked(workload, true);
        until(|load| load.is_parked || load.requests > 0).await;
        let outcome = match self.store.load(workload) {
            Load {
                is_parked: true,
                requests: 0,
                ..
            } => self.scale(name, Some(0)).await.map(Some),
            _ => Ok(None),
        };
        // After an error, the write may have happened all the same.
        if !matches!(outcome, Ok(None)) {
            until(|load| !load.has_endpoints && load.is_delivered).await;
        }
        self.store.set_parked(workload, false);
        outcome
    }

    /// Reads the number of replicas, or sets it.
    async fn scale(&self, name: &NamespacedName, replicas: Option<u32>) -> kube::Result<u32> {
        let api = api(
            &self.recorder.client,
            &resource("apps", "v1", "Deployment", "deployments"),
            &name.namespace,
        );
        let params = PatchParams {
            field_manager: Some("portico-scaler".into()),
            ..PatchParams::default()
        };
        let scale = match replicas {
            Some(replicas) => {
                tracing::info!(deployment = %name, replicas, "scaling");
                bounded(api.patch_scale(
                    &name.name,
                    &params,
                    &Patch::Merge(json!({"spec": {"replicas": replicas}})),
                ))
                .await
            }
            None => bounded(api.get_scale(&name.name)).await,
        };
        Ok(scale?.spec.and_then(|spec| spec.replicas).unwrap_or(0).unsigned_abs())
    }
}

/// Deployments are not watched, so a count is read again when the endpoints speak against it.
fn is_credible(replicas: u32, age: Duration, load: &Load) -> bool {
    let is_contradicted = if replicas == 0 {
        load.has_endpoints
    } else {
        !load.has_endpoints && load.requests > 0
    };
    (replicas == 0 || age < 10 * RESTING) && !(is_contradicted && age > 2 * TICK)
}

/// Up at once, and down only after a while.
fn decide(rules: &Rules, replicas: u32, requests: u32, state: &mut State, now: Instant) -> u32 {
    let is_idle =
        requests == 0 && (replicas == 0 || now.saturating_duration_since(state.last_request) >= rules.idle_timeout);
    let needed = requests
        .div_ceil(rules.target_concurrency)
        .max((!is_idle).into())
        .max(rules.min_replicas)
        .min(rules.max_replicas);
    if needed >= replicas || is_idle || replicas > rules.max_replicas {
        state.surplus = None;
        return if needed >= replicas || is_idle {
            needed
        } else {
            rules.max_replicas
        };
    }
    let (since, most) = state.surplus.get_or_insert((now, needed));
    *most = needed.max(*most);
    if now - *since < STABILITY.min(rules.idle_timeout) {
        replicas
    } else {
        state.surplus.take().map_or(replicas, |(_, most)| most)
    }
}

#[cfg(test)]
mod tests {
    use portico_api::Kind;

    use super::*;

    #[test]
    fn it_grows_at_once_and_shrinks_after_a_while() {
        let policy = (NamespacedName::default().of_kind(Kind::BackendPolicy), "".into());
        let rules = Rules {
            policy,
            min_replicas: 0,
            max_replicas: 6,
            target_concurrency: 10,
            idle_timeout: Duration::from_secs(100),
        };
        let (start, mut replicas) = (Instant::now(), 0);
        let mut state = State {
            replicas: None,
            last_request: start,
            surplus: None,
            failure: None,
        };
        for (second, requests, expected) in [
            (0, 0, 0),
            (1, 1, 1),
            (2, 500, 6),
            (3, 5, 6),
            (30, 25, 6),
            (63, 5, 3),
            (64, 0, 3),
            (124, 0, 1),
            (162, 0, 1),
            (163, 0, 0),
        ] {
            let now = start + Duration::from_secs(second);
            state.last_request = if requests > 0 { now } else { state.last_request };
            replicas = decide(&rules, replicas, requests, &mut state, now);
            assert_eq!(replicas, expected, "at {second} s");
        }
    }
}
