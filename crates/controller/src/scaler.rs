//! Scales Deployments by the demand that proxies report.
//!
//! Before a last pod goes, every proxy confirms that it has no request for it and holds any new one. So no request can
//! meet a pod that is stopping, whatever that pod does on SIGTERM.

mod decision;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use k8s_openapi::api::{apps::v1::Deployment, autoscaling::v1::Scale};
use kube::{
    Api,
    api::{Patch, PatchParams},
};
use portico_api::NamespacedName;
use portico_delivery::{Load, Store};
use portico_reconcile::{
    Next, Queue,
    backoff::{self, bounded},
    events::{Event, Recorder},
    lock,
    watch::is_object_name,
};
use portico_translate::Scaler as Rules;
use serde_json::json;
use tokio::time::{Instant, sleep};

use self::decision::History;

const PARALLEL_DEPLOYMENTS: usize = 256;
const TICK: Duration = Duration::from_secs(1);
/// How often a Deployment at rest is looked at, in case someone else has scaled it.
const RESTING: Duration = Duration::from_secs(30);
/// Time for the proxies to find a new leader.
const GATHERING: Duration = Duration::from_secs(4);
const CONFIRMATION: Duration = Duration::from_secs(3);
const CONFIRMATION_POLL: Duration = Duration::from_millis(5);

pub(crate) struct Scaler {
    recorder: Recorder,
    store: Arc<Store>,
    rules: Mutex<BTreeMap<NamespacedName, Rules>>,
    queue: Queue<NamespacedName>,
}

/// What a replica knows for as long as it leads.
struct Term {
    began: Instant,
    workloads: Mutex<HashMap<NamespacedName, Workload>>,
    /// When a proxy last asked for each Deployment, until the queue gets to it.
    requested: Mutex<HashMap<NamespacedName, Instant>>,
}

struct Workload {
    replicas: Option<Replicas>,
    history: History,
    /// The failure that the last Event told of.
    failure: Option<String>,
}

/// As last read or written.
#[derive(Clone, Copy)]
struct Replicas {
    count: u32,
    known_at: Instant,
}

impl Replicas {
    fn of(scale: Scale) -> Self {
        let count = scale.spec.and_then(|spec| spec.replicas).unwrap_or(0);
        Self {
            count: count.unsigned_abs(),
            known_at: Instant::now(),
        }
    }

    /// Deployments are not watched, so a count is read again when the endpoints speak against it.
    fn is_credible(&self, load: &Load) -> bool {
        let age = self.known_at.elapsed();
        let is_contradicted = match self.count {
            0 => load.has_endpoints,
            _ => !load.has_endpoints && load.requests > 0,
        };
        let is_old = self.count > 0 && age >= 10 * RESTING;
        let is_doubtful = is_contradicted && age > 2 * TICK;
        !is_old && !is_doubtful
    }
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
        let term = Term {
            began: Instant::now(),
            workloads: Mutex::default(),
            requested: Mutex::default(),
        };
        for name in lock(&self.rules).keys() {
            self.queue.mark(name.clone());
        }
        let work = self.queue.run(PARALLEL_DEPLOYMENTS, |name| self.reconcile(&term, name));
        tokio::join!(self.direct(), self.listen(&term), work);
    }

    async fn direct(&self) {
        // A count of only some of the proxies would give each too large a share.
        sleep(GATHERING).await;
        self.store.set_directing(true);
        let _directing = Directing(&self.store);
        std::future::pending().await
    }

    async fn listen(&self, term: &Term) {
        loop {
            for workload in &self.store.next_wanted().await {
                if let Some(name) = NamespacedName::parse(workload) {
                    lock(&term.requested).insert(name.clone(), Instant::now());
                    self.queue.mark(name);
                }
            }
        }
    }

    async fn reconcile(&self, term: &Term, name: NamespacedName) -> Next {
        let known = lock(&term.workloads).remove(&name);
        let requested = lock(&term.requested).remove(&name);
        let Some(rules) = lock(&self.rules).get(&name).cloned() else {
            return Next::Done;
        };
        let mut workload = known.unwrap_or_else(|| Workload {
            replicas: None,
            history: History::new(Instant::now().max(term.began + GATHERING)),
            failure: None,
        });
        if let Some(at) = requested {
            workload.history.note_request(at);
        }

        let next = match self.adjust(&name, &rules, &mut workload).await {
            Ok(next) => {
                workload.failure = None;
                next
            }
            Err(error) => {
                let note = format!("cannot scale Deployment {name}: {}", backoff::describe(&error));
                if workload.failure.as_ref() != Some(&note) {
                    self.report_failure(&rules, &note).await;
                    workload.failure = Some(note);
                }
                Next::Retry
            }
        };
        lock(&term.workloads).insert(name, workload);
        next
    }

    async fn report_failure(&self, rules: &Rules, note: &str) {
        let (policy, uid) = &rules.policy;
        let event = Event {
            is_warning: true,
            reason: "ScalingFailed",
            action: "Scale",
            note,
        };
        self.recorder.record(policy, uid, event).await;
    }

    async fn adjust(&self, name: &NamespacedName, rules: &Rules, workload: &mut Workload) -> kube::Result<Next> {
        let load = self.store.load(&name.to_string());
        // A proxy that cannot report may well have requests.
        if load.requests > 0 || load.is_incomplete {
            workload.history.note_request(Instant::now());
        }
        let before = match workload.replicas.take() {
            Some(known) if known.is_credible(&load) => known,
            _ => self.read_replicas(name).await?,
        };
        let wanted = workload
            .history
            .decide(rules, before.count, load.requests, Instant::now());
        let after = if wanted == before.count {
            before
        } else if wanted == 0 {
            self.stop(name).await?.unwrap_or(before)
        } else {
            self.set_replicas(name, wanted).await?
        };
        workload.replicas = Some(after);
        let is_at_rest = before.count == 0 && wanted == 0;
        Ok(Next::After(if is_at_rest { RESTING } else { TICK }))
    }

    /// `None` if a request came first, or a proxy did not answer.
    async fn stop(&self, name: &NamespacedName) -> kube::Result<Option<Replicas>> {
        let workload = name.to_string();
        self.store.set_parked(&workload, true);
        let load = self
            .wait_for_load(&workload, |load| load.is_parked || load.requests > 0)
            .await;
        let mut outcome = Ok(None);
        if load.is_parked && load.requests == 0 {
            outcome = self.set_replicas(name, 0).await.map(Some);
            // Even after an error, since the write may have happened all the same.
            self.wait_for_load(&workload, |load| !load.has_endpoints && load.is_delivered)
                .await;
        }
        self.store.set_parked(&workload, false);
        outcome
    }

    /// Returns the load as it is when `holds`, or when the time is up.
    async fn wait_for_load(&self, workload: &str, holds: fn(&Load) -> bool) -> Load {
        let deadline = Instant::now() + CONFIRMATION;
        loop {
            let load = self.store.load(workload);
            if holds(&load) || Instant::now() >= deadline {
                return load;
            }
            sleep(CONFIRMATION_POLL).await;
        }
    }

    fn deployments(&self, name: &NamespacedName) -> Api<Deployment> {
        Api::namespaced(self.recorder.client.clone(), &name.namespace)
    }

    async fn read_replicas(&self, name: &NamespacedName) -> kube::Result<Replicas> {
        let scale = bounded(self.deployments(name).get_scale(&name.name)).await?;
        Ok(Replicas::of(scale))
    }

    async fn set_replicas(&self, name: &NamespacedName, replicas: u32) -> kube::Result<Replicas> {
        tracing::info!(deployment = %name, replicas, "scaling");
        let params = PatchParams {
            field_manager: Some("portico-scaler".into()),
            ..PatchParams::default()
        };
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let scale = bounded(self.deployments(name).patch_scale(&name.name, &params, &patch)).await?;
        Ok(Replicas::of(scale))
    }
}
