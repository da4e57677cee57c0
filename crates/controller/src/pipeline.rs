//! The one thread that translates. It takes all the events that are waiting, and publishes what changed.
//!
//! Nothing is published before every watch has listed. A newly referenced Secret is given a moment to be read, so that
//! a change normally takes effect whole. After that, only what needs the Secret is held back.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use portico_api::{
    Kind, NamespacedName, Object, ObjectKey, Unread,
    acme::{Answer, Progress},
    fleet::Fleet,
};
use portico_delivery::{Publication, Store};
use portico_translate::{Bundle, Release, Settings, Translator, gateway_name};
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use tokio::{
    sync::mpsc::{Receiver, Sender},
    time::{Instant, timeout_at},
};

use crate::{
    authority::Tls,
    certificates::Certificates,
    mesh::Members,
    provision::Provisioner,
    referenced::Referenced,
    selections::Selections,
    status::{Stored, Writer},
};

const READ_GRACE: Duration = Duration::from_millis(250);
/// At the start all Secrets are new. The wait goes on while reads succeed this often, up to a limit.
const STARTING_READ_GRACE: Duration = Duration::from_secs(3);
const LONGEST_START: Duration = Duration::from_secs(60);

pub(crate) enum Event {
    Object {
        key: ObjectKey,
        object: Option<Box<Object>>,
        stored: Option<Box<Stored>>,
    },
    Referenced {
        key: ObjectKey,
        object: Option<Box<Object>>,
    },
    Crd(Kind, Option<Release>),
    /// Whether the cluster serves ClusterTrustBundles.
    TrustBundles(bool),
    /// Something changed about this Gateway's proxies.
    Observed(NamespacedName),
    /// These two are by Secret.
    Answers(NamespacedName, Vec<Answer>),
    Progress(NamespacedName, Box<Progress>),
    Listed,
}

/// Never returns. It has a Gateway looked at again when one of its proxies loses or gains a listener.
pub(crate) async fn follow_trouble(store: Arc<Store>, events: Sender<Event>) {
    loop {
        for gateway in store.next_troubled().await {
            if let Some(name) = NamespacedName::parse(&gateway) {
                let _ = events.send(Event::Observed(name)).await;
            }
        }
    }
}

pub(crate) struct Outputs {
    pub store: Arc<Store>,
    pub writer: Arc<Writer>,
    pub provisioner: Arc<Provisioner>,
    pub referenced: Arc<Referenced>,
    pub selections: Arc<Selections>,
    pub members: Arc<Members>,
    pub tenants: Option<Arc<portico_tenants::Tenants>>,
    pub certificates: Option<Arc<Certificates>>,
    pub scaler: Arc<crate::scaler::Scaler>,
    pub tls: Tls,
}

pub(crate) struct Pipeline {
    translator: Translator,
    inbox: Receiver<Event>,
    outputs: Outputs,
    bundle: Bundle,
    unlisted: usize,
    /// Those that have never been read.
    unread: HashSet<ObjectKey>,
    /// ingress-nginx's ConfigMap, until it has been read. Nothing is published before, since every Ingress would close.
    nginx_config: Option<ObjectKey>,
    /// Set while publishing waits for some of them.
    wait: Option<Wait>,
    has_published: bool,
    /// Held back, so that the writer gets an object and its translation together.
    stored: HashMap<ObjectKey, Option<Box<Stored>>>,
    observed: HashSet<NamespacedName>,
    task_runs: Counter,
    rows: Gauge,
}

struct Wait {
    keys: HashSet<ObjectKey>,
    began: Instant,
    last_read: Instant,
}

impl Pipeline {
    pub fn new(
        settings: Settings,
        inbox: Receiver<Event>,
        sources: usize,
        outputs: Outputs,
        registry: &mut Registry,
    ) -> Self {
        let task_runs = Counter::default();
        registry.register(
            "translator_runs",
            "Rows that the translator has computed",
            task_runs.clone(),
        );
        let rows = Gauge::default();
        registry.register("translator_rows", "Rows that the translator holds", rows.clone());
        let nginx = settings
            .ingress
            .as_ref()
            .map(|options| &options.nginx)
            .filter(|nginx| nginx.is_in_use());
        Self {
            nginx_config: nginx.map(|nginx| nginx.config_map_name().of_kind(Kind::ConfigMap)),
            translator: Translator::new(settings),
            inbox,
            outputs,
            bundle: Bundle::default(),
            wait: None,
            has_published: false,
            unlisted: sources,
            unread: HashSet::new(),
            stored: HashMap::new(),
            observed: HashSet::new(),
            task_runs,
            rows,
        }
    }

    pub async fn run(&mut self, on_ready: impl FnOnce()) {
        let _ = self.outputs.tls.wait_for(Option::is_some).await;
        let mut events = Vec::new();
        let mut on_ready = Some(on_ready);
        loop {
            let deadline = self.deadline().filter(|_| self.nginx_config.is_none());
            let receiving = self.inbox.recv_many(&mut events, usize::MAX);
            let is_closed = match deadline {
                Some(deadline) => timeout_at(deadline, receiving).await == Ok(0),
                None => receiving.await == 0,
            };
            if is_closed {
                return;
            }
            for event in events.drain(..) {
                self.take(event);
            }
            if self.unlisted > 0 {
                continue;
            }
            self.follow_references();
            if self.nginx_config.is_none() && self.deadline().is_none_or(|deadline| deadline <= Instant::now()) {
                self.publish();
                if let Some(on_ready) = on_ready.take() {
                    on_ready();
                }
            }
        }
    }

    /// Until when publishing waits for reads, if it does.
    fn deadline(&self) -> Option<Instant> {
        let wait = self.wait.as_ref().filter(|wait| !wait.keys.is_empty())?;
        if self.has_published {
            return Some(wait.began + READ_GRACE);
        }
        Some((wait.last_read + STARTING_READ_GRACE).min(wait.began + LONGEST_START))
    }

    fn stop_waiting_for(&mut self, key: &ObjectKey) {
        self.unread.remove(key);
        if let Some(wait) = &mut self.wait
            && wait.keys.remove(key)
        {
            wait.last_read = Instant::now();
        }
    }

    fn take(&mut self, event: Event) {
        match event {
            Event::Object { key, object, stored } => {
                if key.kind == Kind::Namespace {
                    self.outputs.members.record(&key.name.name, object.as_deref());
                }
                if key.kind.has_status() {
                    self.stored.insert(key.clone(), stored);
                }
                self.translator.set(key, object.map(|object| *object));
            }
            Event::Referenced { key, object } => {
                let has_failed = matches!(object.as_deref(), Some(Object::Unread(_)));
                let may_pass = matches!(
                    object.as_deref(),
                    Some(Object::Unread(Unread::Pending | Unread::Failing(_)))
                );
                if self.nginx_config.as_ref() == Some(&key) && !may_pass {
                    self.nginx_config = None;
                }
                // What was read earlier is better than nothing.
                if !self.outputs.referenced.is_wanted(&key) || (has_failed && !self.unread.contains(&key)) {
                    return;
                }
                if !has_failed {
                    self.stop_waiting_for(&key);
                }
                self.translator.replace(key, object.map(Arc::from));
            }
            Event::Crd(kind, release) => {
                match release {
                    Some(release) => self.bundle.crds.insert(kind, release),
                    None => self.bundle.crds.remove(&kind),
                };
                self.translator.set_bundle(self.bundle.clone());
            }
            Event::TrustBundles(are_served) => {
                self.bundle.has_trust_bundles = are_served;
                self.translator.set_bundle(self.bundle.clone());
            }
            Event::Observed(gateway) => drop(self.observed.insert(gateway)),
            Event::Answers(secret, answers) => self.translator.set_answers(secret, answers),
            Event::Progress(secret, progress) => self.translator.set_progress(secret, *progress),
            Event::Listed => self.unlisted -= 1,
        }
    }

    fn follow_references(&mut self) {
        let changes = self.translator.take_wanted();
        self.outputs.referenced.want(&changes);
        for (key, is_wanted) in changes {
            if !is_wanted {
                self.stop_waiting_for(&key);
                self.translator.replace(key, None);
                continue;
            }
            let wait = self.wait.get_or_insert_with(|| Wait {
                keys: HashSet::new(),
                began: Instant::now(),
                last_read: Instant::now(),
            });
            wait.keys.insert(key.clone());
            self.unread.insert(key.clone());
            self.translator
                .replace(key, Some(Arc::new(Object::Unread(Unread::Pending))));
        }
    }

    fn publish(&mut self) {
        self.wait = None;
        self.has_published = true;
        let mut output = self.translator.take_output();
        let mut requests = mem::take(&mut output.certificates);
        let Outputs {
            store,
            writer,
            provisioner,
            ..
        } = &self.outputs;
        let listeners = output
            .resources
            .keys()
            .filter(|key| matches!(key.kind, portico_ir::Kind::Listener | portico_ir::Kind::Host));
        let changed_listeners = listeners.cloned().collect();
        let mut fleets = BTreeMap::new();
        for (gateway, fleet) in &output.memberships {
            fleets.insert(gateway_name(gateway), fleet.as_ref().map(Fleet::scope));
        }
        store.publish(Publication {
            resources: output.resources,
            held: output.held,
            fleets,
        });
        self.outputs.selections.set(output.selections);
        self.outputs.members.open();
        self.outputs.scaler.set_rules(output.scalers);
        if let Some(tenants) = &self.outputs.tenants {
            tenants.set_plans(output.tenants);
        }
        // Not those that were merely observed: a refusal whose text varies would then be tried again without pause.
        let edited = self.stored.keys();
        self.observed
            .extend(provisioner.set_workloads(output.workloads, output.memberships, edited));
        let mut ready = Vec::new();
        for gateway in self.observed.drain() {
            let failing = store.failing_listeners(&gateway_name(&gateway));
            let (observation, pods) = provisioner.observe(&gateway, &failing).unzip();
            self.translator.observe(gateway.clone(), observation);
            let pods = pods.unwrap_or_default();
            store.set_ready(gateway_name(&gateway), pods.clone());
            ready.push((gateway, pods));
        }
        // An observation changes status, whether a Gateway can answer challenges, and whether it advertises HTTP/3.
        let observed = self.translator.take_output();
        if !observed.resources.is_empty() {
            store.publish(Publication {
                resources: observed.resources,
                held: observed.held,
                fleets: BTreeMap::new(),
            });
        }
        output.statuses.extend(observed.statuses);
        requests.extend(observed.certificates);
        if let Some(certificates) = &self.outputs.certificates {
            certificates.set_requests(requests);
        }
        for (key, status) in output.statuses.iter().filter(|(key, _)| key.kind == Kind::ConfigMap) {
            for note in status
                .iter()
                .filter_map(|status| status.ingress())
                .flat_map(|status| &status.notes)
            {
                tracing::warn!(object = %key, note = note.to_string(), "not all of ingress-nginx's settings apply");
            }
        }
        writer.update(mem::take(&mut self.stored), output.statuses, ready, changed_listeners);
        self.rows.set(self.translator.rows() as i64);
        self.task_runs.inc_by(self.translator.runs() - self.task_runs.get());
    }
}
