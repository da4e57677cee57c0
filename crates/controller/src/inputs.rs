//! Watches the kinds that the translator reads. A custom kind is watched for as long as its CRD is installed.

use std::{collections::HashSet, pin::pin};

use futures::StreamExt;
use kube::runtime::watcher::Config;
use portico_api::{EXPERIMENTAL_GROUP, GROUP, Kind, NamespacedName, Object, PORTICO_GROUP};
use portico_reconcile::watch::{Change, Watcher, resource_of};
use portico_translate::Release;
use serde_json::Value;
use tokio::{
    sync::{Mutex, mpsc::Sender},
    task::JoinSet,
};

use crate::{pipeline::Event, status::Stored};

/// Returns the number of sources that will each report [`Event::Listed`] once.
pub(crate) fn start(watcher: &Watcher, events: &Sender<Event>, tasks: &mut JoinSet<()>) -> usize {
    let kinds = Kind::ALL
        .into_iter()
        .filter(|kind| kind.is_translated() && !matches!(kind, Kind::Secret | Kind::ConfigMap));
    kinds
        .map(|kind| tasks.spawn(follow_kind(watcher.clone(), kind, events.clone())))
        .count()
}

async fn follow_kind(watcher: Watcher, kind: Kind, events: Sender<Event>) {
    let (events, known) = (&events, HashSet::new());
    let source = &Mutex::new(Source {
        watcher: &watcher,
        kind,
        events,
        known,
        has_listed: false,
    });
    let watch = |version| async move { source.lock().await.watch(version).await };
    if ![GROUP, EXPERIMENTAL_GROUP, PORTICO_GROUP].contains(&kind.group()) {
        return watch(Some(kind.versions()[0])).await;
    }
    let choose = |served: &[&str]| kind.versions().iter().copied().find(|known| served.contains(known));
    let on_crd = |crd: Option<Value>| async move {
        if kind.group() == GROUP {
            let _ = events.send(Event::Crd(kind, crd.as_ref().map(release))).await;
        }
    };
    watcher
        .while_served(kind.group(), kind.plural(), choose, on_crd, watch)
        .await;
}

fn release(crd: &Value) -> Release {
    let annotation = |name| {
        crd["metadata"]["annotations"][format!("{GROUP}/{name}")]
            .as_str()
            .unwrap_or_default()
    };
    Release {
        version: annotation("bundle-version").into(),
        is_experimental: annotation("channel") == "experimental",
    }
}

struct Source<'a> {
    watcher: &'a Watcher,
    kind: Kind,
    events: &'a Sender<Event>,
    known: HashSet<NamespacedName>,
    has_listed: bool,
}

impl Source<'_> {
    /// Never returns. With no version, the kind has no objects.
    async fn watch(&mut self, version: Option<&'static str>) {
        let (kind, resource) = (self.kind, resource_of(self.kind, version.unwrap_or_default()));
        tracing::debug!(%kind, version = version.unwrap_or("not installed"), "watching");
        let mut changes = pin!(
            self.watcher
                .changes_if(version.map(|_| &resource), Config::default(), &mut self.known)
        );
        while let Some(change) = changes.next().await {
            let is_listed = matches!(change, Change::Listed);
            let event = match change {
                Change::Listed if self.has_listed => continue,
                Change::Listed => Event::Listed,
                Change::Object(name, json) => {
                    let key = name.of_kind(kind);
                    let decoded = json.as_ref().map(|json| Object::decode(kind, json)).transpose();
                    let object = decoded
                        .inspect_err(|cause| tracing::warn!(object = %key, cause, "ignored, as it cannot be read"));
                    let stored = json
                        .as_ref()
                        .zip(version)
                        .filter(|_| kind.has_status())
                        .map(|(json, version)| Stored::new(version, json));
                    Event::Object {
                        key,
                        object: object.ok().flatten().map(Box::new),
                        stored,
                    }
                }
            };
            let _ = self.events.send(event).await;
            self.has_listed |= is_listed;
        }
    }
}
