//! The objects of one kind that a reconciler knows of. Its own writes show at once, without waiting for the watch.

mod write;

use std::{
    collections::{BTreeMap, HashSet},
    pin::pin,
    sync::{Arc, Mutex},
};

use futures::StreamExt;
use kube::{Client, api::ApiResource, runtime::watcher::Config};
use portico_api::NamespacedName;
use serde_json::Value;
use tokio::sync::watch;

pub use self::write::Failure;
use crate::{
    json::{controller, name_of, text},
    lock,
    watch::{Change, Watcher},
};

pub struct Objects {
    client: Client,
    resource: ApiResource,
    entries: Mutex<BTreeMap<NamespacedName, Entry>>,
    /// Whether the kind is installed, once it has been listed. It is sent again with each change.
    state: watch::Sender<Option<bool>>,
}

struct Entry {
    object: Arc<Value>,
    /// The digest of what we last applied, and the fingerprint that the object had then.
    applied: Option<(u128, u128)>,
}

fn version(object: &Value) -> u64 {
    text(&object["metadata"]["resourceVersion"]).parse().unwrap_or(u64::MAX)
}

impl Objects {
    pub fn new(client: &Client, resource: ApiResource) -> Self {
        Self {
            client: client.clone(),
            resource,
            entries: Mutex::default(),
            state: watch::Sender::new(None),
        }
    }

    /// Never returns. `on_change` gets each object as it was and as it is. `labels` is a selector, or empty.
    pub async fn follow(&self, watcher: &Watcher, labels: &str, on_change: impl Fn(&Value)) {
        let on_change = &on_change;
        let follow = |version: Option<&'static str>| async move {
            let mut known: HashSet<_> = lock(&self.entries).keys().cloned().collect();
            let config = if labels.is_empty() {
                Config::default()
            } else {
                Config::default().labels(labels)
            };
            let mut changes = pin!(watcher.changes_if(version.map(|_| &self.resource), config, &mut known));
            while let Some(change) = changes.next().await {
                match change {
                    Change::Listed => drop(self.state.send_replace(Some(version.is_some()))),
                    Change::Object(name, object) => {
                        let (old, new) = (self.get(&name), self.record(name, object));
                        old.iter().chain(&new).for_each(|object| on_change(object));
                    }
                }
            }
        };
        let served = |served: &[&str]| served.contains(&&*self.resource.version).then_some("");
        match self.resource.group.as_str() {
            "" | "apps" | "batch" => follow(Some("")).await,
            group => {
                watcher
                    .while_served(group, &self.resource.plural, served, |_| async {}, follow)
                    .await
            }
        }
    }

    fn record(&self, name: NamespacedName, object: Option<Value>) -> Option<Arc<Value>> {
        let mut entries = lock(&self.entries);
        let recorded = match (object.map(Arc::new), entries.remove(&name)) {
            (None, _) => None,
            (Some(new), Some(known)) if version(&new) < version(&known.object) => Some(known),
            (Some(object), known) => Some(Entry {
                object,
                applied: known.and_then(|known| known.applied),
            }),
        };
        let object = recorded.map(|entry| entries.entry(name).or_insert(entry).object.clone());
        drop(entries);
        self.state.send_modify(|_| {});
        object
    }

    pub async fn listed(&self) {
        let _ = self.state.subscribe().wait_for(Option::is_some).await;
    }

    pub fn is_installed(&self) -> bool {
        *self.state.borrow() == Some(true)
    }

    pub fn get(&self, name: &NamespacedName) -> Option<Arc<Value>> {
        lock(&self.entries).get(name).map(|entry| entry.object.clone())
    }

    pub fn all(&self) -> Vec<Arc<Value>> {
        lock(&self.entries).values().map(|entry| entry.object.clone()).collect()
    }

    /// Those of the owner's namespace that it controls.
    pub fn children(&self, owner: &Value) -> Vec<Arc<Value>> {
        self.select(&name_of(owner).namespace, |object| {
            controller(object)["uid"] == owner["metadata"]["uid"]
        })
    }

    pub fn select(&self, namespace: &str, holds: impl Fn(&Value) -> bool) -> Vec<Arc<Value>> {
        let entries = lock(&self.entries);
        let local = entries
            .range(NamespacedName::new(namespace, "")..)
            .take_while(|(name, _)| *name.namespace == *namespace);
        let local = local.map(|(_, entry)| &entry.object);
        local.filter(|object| holds(object)).cloned().collect()
    }

    pub async fn until(&self, name: &NamespacedName, holds: impl Fn(&Value) -> bool) {
        let mut changes = self.state.subscribe();
        while !self.get(name).is_some_and(|object| holds(&object)) && changes.changed().await.is_ok() {}
    }
}
