//! Watches of raw objects. Decoding comes later, so that no object can stall a watch.

use std::{collections::HashSet, pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject},
    runtime::watcher::{self, Config, Event},
};
use portico_api::{Kind, NamespacedName};
use prometheus_client::{metrics::counter::Counter, registry::Registry};
use serde_json::Value;

use crate::{
    FIELD_MANAGER, backoff,
    served::{self, Served},
};

pub const LONGEST_RETRY: Duration = Duration::from_secs(3);

/// A page of each kind is in memory at once while a controller starts, as JSON trees. That is its peak.
const PAGE: u32 = 100;

pub enum Change {
    /// `None` for an object that is gone.
    Object(NamespacedName, Option<Value>),
    /// Every object has been seen.
    Listed,
}

pub fn resource(group: &str, version: &str, kind: &str, plural: &str) -> ApiResource {
    let api_version = if group.is_empty() {
        version.into()
    } else {
        format!("{group}/{version}")
    };
    ApiResource {
        group: group.into(),
        version: version.into(),
        api_version,
        kind: kind.into(),
        plural: plural.into(),
    }
}

pub fn resource_of(kind: Kind, version: &str) -> ApiResource {
    resource(kind.group(), version, kind.name(), kind.plural())
}

/// The namespace is empty for a cluster-scoped kind, or for all namespaces.
pub fn api(client: &Client, resource: &ApiResource, namespace: &str) -> Api<DynamicObject> {
    match namespace {
        "" => Api::all_with(client.clone(), resource),
        _ => Api::namespaced_with(client.clone(), namespace, resource),
    }
}

/// Whether a name from a reference can stand in a URL. No object has any other.
pub fn is_object_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name
            .bytes()
            .all(|b| b.is_ascii_alphanumeric() || matches!(b, b'-' | b'.'))
}

pub fn name_of(metadata: &kube::api::ObjectMeta) -> NamespacedName {
    NamespacedName::new(
        portico_ir::names::share(metadata.namespace.as_deref().unwrap_or_default()),
        metadata.name.as_deref().unwrap_or_default(),
    )
}

/// Of the records of who wrote which field, only ours about the status are kept. The others are large.
pub fn to_json(object: DynamicObject) -> Value {
    let DynamicObject {
        mut metadata, mut data, ..
    } = object;
    let mut records = metadata.managed_fields.take().unwrap_or_default();
    records.retain(|record| {
        record.manager.as_deref() == Some(FIELD_MANAGER) && record.subresource.as_deref() == Some("status")
    });
    if !records.is_empty() {
        metadata.managed_fields = Some(records);
    }
    if let Value::Object(fields) = &mut data {
        fields.insert("metadata".into(), serde_json::to_value(metadata).unwrap_or_default());
    }
    data
}

#[derive(Clone)]
pub struct Watcher {
    pub client: Client,
    pub errors: Counter,
    pub relists: Counter,
}

impl Watcher {
    pub fn new(client: Client, registry: &mut Registry) -> Self {
        let watcher = Self {
            client,
            errors: Counter::default(),
            relists: Counter::default(),
        };
        registry.register(
            "watch_errors",
            "Watches that failed and were started again",
            watcher.errors.clone(),
        );
        registry.register(
            "watch_relists",
            "Watches whose version expired, and that listed again",
            watcher.relists.clone(),
        );
        watcher
    }

    /// Never ends. `known` holds the names seen, from which a later list's deletions follow.
    pub fn changes<'a>(
        &'a self,
        resource: &'a ApiResource,
        namespace: &str,
        config: Config,
        known: &'a mut HashSet<NamespacedName>,
    ) -> impl futures::Stream<Item = Change> + use<'a> {
        let mut listing = Listing {
            known,
            listed: HashSet::new(),
            has_listed: false,
            failures: 0,
        };
        let events = watcher::watcher(api(&self.client, resource, namespace), config.page_size(PAGE));
        events
            .map(move |event| listing.step(self, &resource.kind, event))
            .then(async |Step { changes, pause }| {
                if let Some(pause) = pause {
                    tokio::time::sleep(pause).await;
                }
                futures::stream::iter(changes)
            })
            .flatten()
    }

    /// Across all namespaces. With no resource, all that was known is gone.
    pub fn changes_if<'a>(
        &'a self,
        resource: Option<&'a ApiResource>,
        config: Config,
        known: &'a mut HashSet<NamespacedName>,
    ) -> impl futures::Stream<Item = Change> + use<'a> {
        match resource {
            Some(resource) => self.changes(resource, "", config, known).left_stream(),
            None => {
                let gone = known.drain().map(|name| Change::Object(name, None));
                futures::stream::iter(gone.chain([Change::Listed]))
                    .chain(futures::stream::pending())
                    .right_stream()
            }
        }
    }

    /// Follows a CRD, and starts `work` afresh when its schema changes, or `choose` picks another of its served
    /// versions, or none. `on_crd` gets the CRD first, if a version was picked.
    pub async fn while_served<Seen: Future<Output = ()>, Work: Future<Output = ()>>(
        &self,
        group: &str,
        plural: &str,
        choose: impl Fn(&[&str]) -> Option<&'static str>,
        on_crd: impl Fn(Option<Value>) -> Seen,
        work: impl Fn(Option<&'static str>) -> Work,
    ) {
        let (sender, mut served) = tokio::sync::watch::channel(None);
        let crds = resource(
            "apiextensions.k8s.io",
            "v1",
            "CustomResourceDefinition",
            "customresourcedefinitions",
        );
        let name = NamespacedName::new("", format!("{plural}.{group}"));
        let follow_crd = self.follow(&crds, &name, |crd| {
            let latest = crd.as_ref().and_then(|crd| Served::of(crd, &choose));
            let seen = on_crd(if latest.is_some() { crd } else { None });
            let sender = &sender;
            async move {
                seen.await;
                if *sender.borrow() != Some(latest) {
                    sender.send_replace(Some(latest));
                }
            }
        });
        let follow_objects = async {
            let _ = served.changed().await;
            loop {
                let version = served::take_version(&mut served);
                tokio::select! {
                    () = work(version) => {}
                    () = served::until_outdated(&mut served, version) => {}
                }
            }
        };
        tokio::select! {
            () = follow_crd => {}
            () = follow_objects => {}
        }
    }

    /// Calls `on_change` with the one object of this name: first after listing, and then whenever it changes.
    pub async fn follow<F: Future<Output = ()>>(
        &self,
        resource: &ApiResource,
        name: &NamespacedName,
        mut on_change: impl FnMut(Option<Value>) -> F,
    ) {
        let mut known = HashSet::new();
        let config = Config::default().fields(&format!("metadata.name={}", name.name));
        let mut changes = pin!(self.changes(resource, &name.namespace, config, &mut known));
        let mut has_reported = false;
        while let Some(change) = changes.next().await {
            match change {
                Change::Object(_, object) => on_change(object).await,
                Change::Listed if !has_reported => on_change(None).await,
                Change::Listed => {}
            }
            has_reported = true;
        }
    }
}

struct Listing<'a> {
    known: &'a mut HashSet<NamespacedName>,
    listed: HashSet<NamespacedName>,
    has_listed: bool,
    failures: u32,
}

#[derive(Default)]
struct Step {
    changes: Vec<Change>,
    /// How long to wait before going on.
    pause: Option<Duration>,
}

impl Listing<'_> {
    fn step(&mut self, watcher: &Watcher, kind: &str, event: watcher::Result<Event<DynamicObject>>) -> Step {
        let changes = match event {
            Err(error) => {
                tracing::warn!(kind, %error, "a watch failed");
                watcher.errors.inc();
                self.failures += 1;
                return Step {
                    changes: Vec::new(),
                    pause: Some(backoff::delay(self.failures, LONGEST_RETRY)),
                };
            }
            Ok(Event::Init) => {
                if self.has_listed {
                    watcher.relists.inc();
                }
                self.has_listed = false;
                self.listed.clear();
                return Step::default();
            }
            Ok(Event::InitApply(object) | Event::Apply(object)) => {
                let name = name_of(&object.metadata);
                self.known.insert(name.clone());
                if !self.has_listed {
                    self.listed.insert(name.clone());
                }
                vec![Change::Object(name, Some(to_json(object)))]
            }
            Ok(Event::Delete(object)) => {
                let name = name_of(&object.metadata);
                self.known.remove(&name);
                vec![Change::Object(name, None)]
            }
            Ok(Event::InitDone) => {
                self.has_listed = true;
                let listed = std::mem::take(&mut self.listed);
                let mut changes = Vec::new();
                for gone in self.known.extract_if(|name| !listed.contains(name)) {
                    changes.push(Change::Object(gone, None));
                }
                changes.push(Change::Listed);
                changes
            }
        };
        self.failures = 0;
        Step { changes, pause: None }
    }
}
