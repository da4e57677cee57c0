//! The one thread that translates. It takes all the events that are waiting, and publishes what changed.
//!
//! Nothing is published from a partial view: not before every watch has listed, nor while a newly referenced Secret
//! is still being read.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use portico_api::{Kind, NamespacedName, Object, ObjectKey};
use portico_delivery::Store;
use portico_translate::{Bundle, Release, Settings, Translator};
use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};
use tokio::sync::mpsc::Receiver;

use crate::{
    authority::Tls,
    mesh::Members,
    provision::Provisioner,
    referenced::Referenced,
    status::{Stored, Writer},
};

pub(crate) enum Event {
    Object {
        key: ObjectKey,
        object: Option<Box<Object>>,
        stored: Option<Stored>,
    },
    /// The outer `None` says that it could not be read, and that waiting for it is over.
    Referenced {
        key: ObjectKey,
        object: Option<Option<Box<Object>>>,
    },
    Crd(Kind, Option<Release>),
    /// Something changed about this Gateway's proxies.
    Observed(NamespacedName),
    Listed,
}

pub(crate) struct Outputs {
    pub store: Arc<Store>,
    pub writer: Arc<Writer>,
    pub provisioner: Arc<Provisioner>,
    pub referenced: Arc<Referenced>,
    pub members: Arc<Members>,
    pub tenants: Option<Arc<portico_tenants::Tenants>>,
    pub scaler: Arc<crate::scaler::Scaler>,
    pub tls: Tls,
}

pub(crate) struct Pipeline {
    translator: Translator,
    inbox: Receiver<Event>,
    outputs: Outputs,
    bundle: Bundle,
    unlisted: usize,
    unread: HashSet<ObjectKey>,
    /// Held back, so that the writer gets an object and its translation together.
    stored: HashMap<ObjectKey, Option<Stored>>,
    observed: HashSet<NamespacedName>,
    task_runs: Counter,
    rows: Gauge,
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
        Self {
            translator: Translator::new(settings),
            inbox,
            outputs,
            bundle: Bundle::new(),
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
        let (mut events, mut on_ready) = (Vec::new(), Some(on_ready));
        while self.inbox.recv_many(&mut events, usize::MAX).await > 0 {
            events.drain(..).for_each(|event| self.take(event));
            if self.unlisted == 0 && self.has_read_all() {
                self.publish();
                on_ready.take().into_iter().for_each(|on_ready| on_ready());
            }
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
                self.unread.remove(&key);
                if let Some(object) = object.filter(|_| self.outputs.referenced.is_wanted(&key)) {
                    self.translator.set(key, object.map(|object| *object));
                }
            }
            Event::Crd(kind, release) => {
                match release {
                    Some(release) => self.bundle.insert(kind, release),
                    None => self.bundle.remove(&kind),
                };
                self.translator.set_bundle(self.bundle.clone());
            }
            Event::Observed(gateway) => drop(self.observed.insert(gateway)),
            Event::Listed => self.unlisted -= 1,
        }
    }

    fn has_read_all(&mut self) -> bool {
        let changes = self.translator.take_wanted();
        self.outputs.referenced.want(&changes);
        for (key, is_wanted) in changes {
            if is_wanted {
                self.unread.insert(key);
            } else {
                self.unread.remove(&key);
                self.translator.set(key, None);
            }
        }
        self.unread.is_empty()
    }

    fn publish(&mut self) {
        let Outputs {
            store,
            writer,
            provisioner,
            ..
        } = &self.outputs;
        let mut output = self.translator.take_output();
        let listeners = output
            .resources
            .keys()
            .filter(|key| matches!(key.kind, portico_ir::Kind::Listener | portico_ir::Kind::Host));
        let changed_listeners = listeners.cloned().collect();
        store.publish(output.resources);
        self.outputs.members.open();
        self.outputs.scaler.set_rules(output.scalers);
        if let Some(tenants) = &self.outputs.tenants {
            tenants.set_plans(output.tenants);
        }
        // Not those that were merely observed: a refusal whose text varies would then be tried again without pause.
        let edited = self
            .stored
            .keys()
            .filter(|key| key.kind == Kind::Gateway)
            .map(|key| key.name.clone());
        self.observed.extend(output.workloads.keys().cloned());
        provisioner.set_workloads(output.workloads, edited);
        let mut ready = Vec::new();
        for gateway in self.observed.drain() {
            let (observation, pods) = provisioner.observe(&gateway).unzip();
            self.translator.observe(gateway.clone(), observation);
            ready.push((gateway, pods.unwrap_or_default()));
        }
        // An observation changes status and nothing else.
        output.statuses.extend(self.translator.take_output().statuses);
        writer.update(
            std::mem::take(&mut self.stored),
            output.statuses,
            ready,
            changed_listeners,
        );
        self.rows.set(self.translator.rows() as i64);
        self.task_runs.inc_by(self.translator.runs() - self.task_runs.get());
    }
}
