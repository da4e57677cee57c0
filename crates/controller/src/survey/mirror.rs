//! Keeps a survey up to date, for the console.

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use kube::{Client, runtime::watcher::Config};
use portico_api::{
    Kind, NamespacedName, Object, ObjectKey, Unread,
    acme::Progress,
    pod::SIDECAR_LABEL,
    running::{Controller, ProxyPod},
};
use portico_reconcile::{
    backoff, lock,
    watch::{Change, Watcher, resource_of},
};
use portico_translate::{Bundle, Settings, Translator};
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio::{sync::mpsc, task::JoinSet, time::timeout};

use super::{Installation, Survey, proxies, read_bundle};
use crate::{
    admin_port::{Question, describe_failure},
    certificates,
    pipeline::Event,
    referenced::{self, Referenced},
};

const QUEUE: usize = 1024;
const PING_TIMEOUT: Duration = Duration::from_secs(3);
/// They say which pods are proxies.
const FLEET_KINDS: [Kind; 4] = [
    Kind::Gateway,
    Kind::GatewayClass,
    Kind::GatewayParameters,
    Kind::Namespace,
];

/// One object's news.
pub struct Mirrored {
    pub key: ObjectKey,
    /// `None` if it is gone.
    pub object: Option<Arc<Object>>,
    /// A Secret or a ConfigMap has none.
    pub json: Option<Value>,
}

/// The cluster's objects, as they change.
pub struct Mirror {
    listed: mpsc::Receiver<(ObjectKey, Option<Value>)>,
    read: mpsc::Receiver<Event>,
    referenced: Arc<Referenced>,
    /// It only tells which Secrets and ConfigMaps are in use.
    translator: Translator,
    fleet_objects: Arc<Mutex<BTreeMap<ObjectKey, Value>>>,
    _watches: JoinSet<()>,
}

/// Asks what no watch tells.
pub struct Prober {
    client: Client,
    fleet_objects: Arc<Mutex<BTreeMap<ObjectKey, Value>>>,
    watcher: Watcher,
    secrets_watcher: Watcher,
}

/// How often the watches have failed so far.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct WatchFailures {
    pub of_objects: u64,
    pub of_secrets: u64,
}

impl Survey {
    /// Also returns the objects as they are now.
    pub fn follow(self) -> (Vec<Mirrored>, Mirror, Prober) {
        let [watcher, secrets_watcher] = [(); 2].map(|()| Watcher::new(self.client.clone(), &mut Registry::default()));
        let mut watches = JoinSet::new();
        let (sender, listed) = mpsc::channel(QUEUE);
        for (kind, version) in self.versions {
            let keys = self.objects.keys().filter(|key| key.kind == kind);
            let known = keys.map(|key| key.name.clone()).collect();
            watches.spawn(watch_kind(watcher.clone(), kind, version, known, sender.clone()));
        }
        let (sender, read) = mpsc::channel(QUEUE);
        let mut mirror = Mirror {
            listed,
            read,
            referenced: referenced::start(&secrets_watcher, &sender, &mut watches),
            translator: Translator::new(self.settings),
            fleet_objects: Arc::default(),
            _watches: watches,
        };
        let mut first = Vec::new();
        for (key, json) in self.objects {
            first.push(mirror.take_listed(key, Some(json)));
        }
        mirror.follow_references(&mut first);
        let prober = Prober {
            client: self.client,
            fleet_objects: mirror.fleet_objects.clone(),
            watcher,
            secrets_watcher,
        };
        (first, mirror, prober)
    }
}

async fn watch_kind(
    watcher: Watcher,
    kind: Kind,
    version: &'static str,
    mut known: HashSet<NamespacedName>,
    sender: mpsc::Sender<(ObjectKey, Option<Value>)>,
) {
    let resource = resource_of(kind, version);
    let mut config = Config::default();
    if kind == Kind::Pod {
        config = config.labels(SIDECAR_LABEL);
    }
    let mut changes = pin!(watcher.changes(&resource, "", config, &mut known));
    while let Some(change) = changes.next().await {
        if let Change::Object(name, json) = change {
            let _ = sender.send((name.of_kind(kind), json)).await;
        }
    }
}

impl Mirror {
    pub async fn changes(&mut self) -> Vec<Mirrored> {
        let mut changes = Vec::new();
        let mut listed = Vec::new();
        tokio::select! {
            1.. = self.listed.recv_many(&mut listed, QUEUE) => {}
            Some(event) = self.read.recv() => changes.extend(self.take_read(event)),
            else => std::future::pending().await,
        }
        for (key, json) in listed {
            changes.push(self.take_listed(key, json));
        }
        self.follow_references(&mut changes);
        changes
    }

    fn take_listed(&mut self, key: ObjectKey, json: Option<Value>) -> Mirrored {
        if FLEET_KINDS.contains(&key.kind) {
            let mut objects = lock(&self.fleet_objects);
            match &json {
                Some(json) => objects.insert(key.clone(), json.clone()),
                None => objects.remove(&key),
            };
        }
        let decoded = json.as_ref().and_then(|json| Object::decode(key.kind, json).ok());
        let object = decoded.map(Arc::new);
        self.translator.share(key.clone(), object.clone());
        Mirrored { key, object, json }
    }

    fn take_read(&mut self, event: Event) -> Option<Mirrored> {
        match event {
            Event::Referenced { key, object } if self.referenced.is_wanted(&key) => {
                Some(self.set_referenced(key, object.map(Arc::from)))
            }
            _ => None,
        }
    }

    fn set_referenced(&mut self, key: ObjectKey, object: Option<Arc<Object>>) -> Mirrored {
        self.translator.share(key.clone(), object.clone());
        Mirrored {
            key,
            object,
            json: None,
        }
    }

    fn follow_references(&mut self, changes: &mut Vec<Mirrored>) {
        let wanted = self.translator.take_wanted();
        self.referenced.want(&wanted);
        for (key, is_wanted) in wanted {
            let object = is_wanted.then(|| Arc::new(Object::Unread(Unread::Pending)));
            changes.push(self.set_referenced(key, object));
        }
        // Nobody reads it, and it would pile up.
        self.translator.take_output();
    }
}

impl Prober {
    /// A watch does not notice that its connection has died.
    pub async fn ping(&self) -> Result<WatchFailures, String> {
        match timeout(PING_TIMEOUT, self.client.apiserver_version()).await {
            Ok(Ok(_)) => Ok(WatchFailures {
                of_objects: self.watcher.errors.get(),
                of_secrets: self.secrets_watcher.errors.get(),
            }),
            Ok(Err(error)) if backoff::code(&error).is_some() => Err(backoff::describe(&error)),
            Ok(Err(error)) => Err(describe_failure(&error)),
            Err(_) => Err("it did not answer in time".into()),
        }
    }

    pub async fn ask_proxies(&self, warnings: &mut Vec<String>) -> (Controller, Vec<ProxyPod>) {
        let objects = lock(&self.fleet_objects).clone();
        let proxies = proxies::ask_all(&self.client, &objects, Question::TroublesAndTraffic, warnings).await;
        let controller = Installation::find(&self.client).await.controller();
        if controller == Controller::Unknown {
            warnings.push("cannot list Deployments, so it is not known whether a controller is running".into());
        }
        (controller, proxies)
    }

    /// The controller's settings and the CRDs as they are now. Each is `None` if it cannot be read.
    pub async fn installed(&self) -> (Option<Settings>, Option<Bundle>) {
        let settings = match Installation::find(&self.client).await {
            Installation::Unreadable => None,
            found => Some(found.settings()),
        };
        (settings, read_bundle(&self.client).await)
    }

    /// How each certificate that an Ingress asks for fares. The other kinds have that in their status.
    pub async fn progress(&self, settings: &Settings) -> Option<BTreeMap<NamespacedName, Progress>> {
        let options = settings.acme.as_ref().filter(|_| settings.ingress.is_some())?;
        let records = certificates::Ledger::new(&self.client, &options.namespace).load().await;
        Some(portico_acme::progress_in(&records.ok()?))
    }
}
