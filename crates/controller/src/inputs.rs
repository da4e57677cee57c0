//! Watches the kinds that the translator reads. A custom kind is watched for as long as its CRD is installed.

use std::{collections::HashSet, pin::pin};

use futures::StreamExt;
use kube::runtime::watcher::Config;
use portico_api::{EXPERIMENTAL_GROUP, GROUP, Kind, NamespacedName, Object, PORTICO_GROUP};
use portico_translate::Release;
use serde_json::Value;
use tokio::{
    sync::{mpsc::Sender, watch},
    task::JoinSet,
};

use crate::{
    pipeline::Event,
    status::Stored,
    watch::{Change, Watcher, resource, resource_of},
};

/// Returns the number of sources that will each report [`Event::Listed`] once.
pub(crate) fn start(watcher: &Watcher, events: &Sender<Event>, tasks: &mut JoinSet<()>) -> usize {
    let kinds = Kind::ALL.into_iter().filter(|kind| !matches!(kind, Kind::Secret | Kind::ConfigMap));
    kinds.map(|kind| tasks.spawn(follow_kind(watcher.clone(), kind, events.clone()))).count()
}

async fn follow_kind(watcher: Watcher, kind: Kind, events: Sender<Event>) {
    let mut source = Source { watcher: &watcher, kind, events: &events, known: HashSet::new(), has_listed: false };
    if ![GROUP, EXPERIMENTAL_GROUP, PORTICO_GROUP].contains(&kind.group()) {
        return source.watch(Some(kind.versions()[0])).await;
    }
    let (sender, mut version) = watch::channel(None);
    let crds = resource("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
    let name = NamespacedName::new("", format!("{}.{}", kind.plural(), kind.group()));
    let follow_crd = watcher.follow(&crds, &name, |crd| {
        let (served, events, sender) = (crd.as_ref().and_then(|crd| served_version(kind, crd)), &events, &sender);
        async move {
            if kind.group() == GROUP {
                let _ = events.send(Event::Crd(kind, served.and(crd.as_ref()).map(release))).await;
            }
            sender.send_if_modified(|known| known.replace(served) != Some(served));
        }
    });
    let follow_objects = async {
        let _ = version.changed().await;
        loop {
            let served = version.borrow_and_update().flatten();
            tracing::info!(%kind, version = served.unwrap_or("not installed"), "watching");
            tokio::select! {
                () = source.watch(served) => {}
                _ = version.changed() => {}
            }
        }
    };
    tokio::select! {
        () = follow_crd => {}
        () = follow_objects => {}
    }
}

fn served_version(kind: Kind, crd: &Value) -> Option<&'static str> {
    let conditions = crd["status"]["conditions"].as_array()?;
    conditions.iter().find(|condition| condition["type"] == "Established" && condition["status"] == "True")?;
    let served = crd["spec"]["versions"].as_array()?;
    kind.versions()
        .iter()
        .copied()
        .find(|known| served.iter().any(|version| version["name"] == *known && version["served"] == true))
}

fn release(crd: &Value) -> Release {
    let annotation = |name| crd["metadata"]["annotations"][format!("{GROUP}/{name}")].as_str().unwrap_or_default();
    Release { version: annotation("bundle-version").into(), is_experimental: annotation("channel") == "experimental" }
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
        let mut changes = pin!(match version {
            Some(_) => self.watcher.changes(&resource, "", Config::default(), &mut self.known).left_stream(),
            None => {
                let gone = self.known.drain().map(|name| Change::Object(name, None));
                futures::stream::iter(gone.chain([Change::Listed])).chain(futures::stream::pending()).right_stream()
            }
        });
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
                    Event::Object { key, object: object.ok().flatten().map(Box::new), stored }
                }
            };
            let _ = self.events.send(event).await;
            self.has_listed |= is_listed;
        }
    }
}
