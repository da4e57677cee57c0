//! Watches the kinds that the translator reads, each for as long as the cluster serves it.

use std::{collections::HashSet, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    api::{ListParams, ObjectMeta},
    runtime::watcher::Config,
};
use portico_api::{GROUP, Kind, NamespacedName, Object, ObjectKey, PORTICO_GROUP, pod::SIDECAR_LABEL};
use portico_reconcile::{
    Meta,
    backoff::{self, bounded},
    watch::{Change, LONGEST_RETRY, Watcher, api, resource_of},
};
use portico_translate::Release;
use serde_json::Value;
use tokio::{
    sync::{Mutex, mpsc::Sender},
    task::JoinSet,
    time::sleep,
};

use crate::{Options, pipeline::Event, status::Stored};

/// Nothing announces that an API server has begun to serve one of its own kinds.
const DISCOVERY: Duration = Duration::from_secs(60);

/// Returns the number of sources that will each report [`Event::Listed`] once.
pub(crate) fn start(watcher: &Watcher, options: &Options, events: &Sender<Event>, tasks: &mut JoinSet<()>) -> usize {
    let mut sources = 0;
    for kind in Kind::ALL.into_iter().chain(options.mesh.as_ref().map(|_| Kind::Pod)) {
        let is_asked_for = options.ingress.is_some() || !kind.is_ingress();
        if kind.is_translated() && is_asked_for && !matches!(kind, Kind::Secret | Kind::ConfigMap) {
            tasks.spawn(follow_kind(watcher.clone(), kind, events.clone()));
            sources += 1;
        }
    }
    sources
}

async fn follow_kind(watcher: Watcher, kind: Kind, events: Sender<Event>) {
    let mut source = Source {
        watcher: &watcher,
        kind,
        events: &events,
        known: HashSet::new(),
        has_listed: false,
    };
    if kind.is_custom() {
        source.watch_while_defined().await;
    } else if kind == Kind::ClusterTrustBundle {
        source.watch_while_discovered().await;
    } else {
        source.watch(Some(kind.versions()[0])).await;
    }
}

pub(crate) fn release(crd: &ObjectMeta) -> Release {
    let annotation = |name| {
        let value = crd
            .annotations
            .as_ref()
            .and_then(|all| all.get(&format!("{GROUP}/{name}")));
        value.map_or("", String::as_str)
    };
    Release {
        version: annotation("bundle-version").into(),
        is_experimental: annotation("channel") == "experimental",
    }
}

/// The first of the kind's versions that we may list.
async fn discover(watcher: &Watcher, kind: Kind) -> Option<&'static str> {
    for version in kind.versions() {
        let api = api(&watcher.client, &resource_of(kind, version), "");
        for failures in 1.. {
            let Err(error) = bounded(api.list_metadata(&ListParams::default().limit(1))).await else {
                return Some(version);
            };
            if matches!(backoff::code(&error), Some(403 | 404)) {
                break;
            }
            sleep(backoff::delay(failures, LONGEST_RETRY)).await;
        }
    }
    None
}

struct Source<'a> {
    watcher: &'a Watcher,
    kind: Kind,
    events: &'a Sender<Event>,
    known: HashSet<NamespacedName>,
    has_listed: bool,
}

impl Source<'_> {
    async fn watch_while_defined(self) {
        let Self {
            watcher, kind, events, ..
        } = self;
        let source = &Mutex::new(self);
        let choose = |served: &[&str]| kind.versions().iter().copied().find(|known| served.contains(known));
        let on_crd = |crd: Option<Value>| async move {
            if kind.group() != PORTICO_GROUP {
                let release = crd.map(|crd| release(&Meta::of(&crd)));
                let _ = events.send(Event::Crd(kind, release)).await;
            }
        };
        let watch = |version| async move { source.lock().await.watch(version).await };
        watcher
            .while_served(kind.group(), kind.plural(), choose, on_crd, watch)
            .await;
    }

    async fn watch_while_discovered(&mut self) {
        let Self { watcher, kind, .. } = *self;
        let mut version = discover(watcher, kind).await;
        loop {
            let _ = self.events.send(Event::TrustBundles(version.is_some())).await;
            let changed = async {
                loop {
                    sleep(DISCOVERY).await;
                    let found = discover(watcher, kind).await;
                    if found != version {
                        return found;
                    }
                }
            };
            version = tokio::select! {
                () = self.watch(version) => return,
                found = changed => found,
            };
        }
    }

    /// Never returns. With no version, the kind has no objects.
    async fn watch(&mut self, version: Option<&'static str>) {
        let kind = self.kind;
        let resource = version.map(|version| resource_of(kind, version));
        tracing::debug!(%kind, version = version.unwrap_or("not installed"), "watching");
        let mut config = Config::default();
        if kind == Kind::Pod {
            config = config.labels(SIDECAR_LABEL);
        }
        let mut changes = pin!(self.watcher.changes_if(resource.as_ref(), config, &mut self.known));
        while let Some(change) = changes.next().await {
            match change {
                Change::Listed if self.has_listed => {}
                Change::Listed => {
                    let _ = self.events.send(Event::Listed).await;
                    self.has_listed = true;
                }
                Change::Object(name, json) => {
                    let event = object_event(name.of_kind(kind), json, version.unwrap_or_default());
                    let _ = self.events.send(event).await;
                }
            }
        }
    }
}

fn object_event(key: ObjectKey, json: Option<Value>, version: &'static str) -> Event {
    let mut object = None;
    let mut stored = None;
    if let Some(json) = &json {
        match Object::decode(key.kind, json) {
            Ok(decoded) => object = Some(Box::new(decoded)),
            Err(cause) => tracing::warn!(object = %key, cause, "ignored, as it cannot be read"),
        }
        if key.kind.has_status() {
            stored = Some(Box::new(Stored::new(version, json)));
        }
    }
    Event::Object { key, object, stored }
}
