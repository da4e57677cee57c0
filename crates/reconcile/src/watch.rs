//! Watches of raw objects. Decoding comes later, so that no object can stall a watch.

use std::{
    collections::{HashSet, VecDeque},
    pin::pin,
    time::Duration,
};

use futures::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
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

    /// Never ends. `known` holds the names seen, from which a later list's deletions follow. A deleted name stays in it
    /// until the next change is asked for, so a reader that is cancelled meanwhile hears of it again from its next watch.
    pub fn changes<'a>(
        &'a self,
        resource: &'a ApiResource,
        namespace: &str,
        config: Config,
        known: &'a mut HashSet<NamespacedName>,
    ) -> impl Stream<Item = Change> + use<'a> {
        let events = watcher::watcher(api(&self.client, resource, namespace), config.page_size(PAGE));
        let events = self.count_and_pause(&resource.kind, events);
        Listing::changes(events.boxed(), known)
    }

    /// Across all namespaces. With no resource, all that was known is gone.
    pub fn changes_if<'a>(
        &'a self,
        resource: Option<&'a ApiResource>,
        config: Config,
        known: &'a mut HashSet<NamespacedName>,
    ) -> impl Stream<Item = Change> + use<'a> {
        match resource {
            Some(resource) => self.changes(resource, "", config, known).left_stream(),
            None => {
                let empty_list = stream::iter([Event::Init, Event::InitDone]).chain(stream::pending());
                Listing::changes(empty_list.boxed(), known).right_stream()
            }
        }
    }

    /// Counts the failures and the new lists, and waits after each failure.
    fn count_and_pause<'a>(
        &'a self,
        kind: &'a str,
        events: impl Stream<Item = watcher::Result<Event<DynamicObject>>> + Send + 'a,
    ) -> impl Stream<Item = Event<DynamicObject>> + Send + 'a {
        let mut failures = 0;
        let mut has_listed = false;
        events.filter_map(move |event| {
            let mut pause = None;
            match &event {
                Err(error) => {
                    tracing::warn!(kind, %error, "a watch failed");
                    self.errors.inc();
                    failures += 1;
                    pause = Some(backoff::delay(failures, LONGEST_RETRY));
                }
                Ok(Event::Init) => {
                    if has_listed {
                        self.relists.inc();
                    }
                    has_listed = false;
                }
                Ok(Event::InitDone) => {
                    has_listed = true;
                    failures = 0;
                }
                Ok(_) => failures = 0,
            }
            async move {
                if let Some(pause) = pause {
                    tokio::time::sleep(pause).await;
                }
                event.ok()
            }
        })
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

/// Turns a watch's events into changes.
struct Listing<'a> {
    events: BoxStream<'a, Event<DynamicObject>>,
    known: &'a mut HashSet<NamespacedName>,
    /// The known names that the list under way has not had so far.
    unlisted: HashSet<NamespacedName>,
    /// What remains to be said of the last list.
    pending: VecDeque<Change>,
    /// The deletion that the reader is dealing with.
    last_gone: Option<NamespacedName>,
}

impl<'a> Listing<'a> {
    fn changes(
        events: BoxStream<'a, Event<DynamicObject>>,
        known: &'a mut HashSet<NamespacedName>,
    ) -> impl Stream<Item = Change> + use<'a> {
        let listing = Self {
            events,
            known,
            unlisted: HashSet::new(),
            pending: VecDeque::new(),
            last_gone: None,
        };
        stream::unfold(listing, |mut listing| async move {
            if let Some(name) = listing.last_gone.take() {
                listing.known.remove(&name);
            }
            let change = listing.next().await?;
            if let Change::Object(name, None) = &change {
                listing.last_gone = Some(name.clone());
            }
            Some((change, listing))
        })
    }

    async fn next(&mut self) -> Option<Change> {
        while self.pending.is_empty() {
            match self.events.next().await? {
                Event::Init => self.unlisted = self.known.clone(),
                Event::InitApply(object) => {
                    let name = name_of(&object.metadata);
                    self.unlisted.remove(&name);
                    return Some(self.seen(name, object));
                }
                Event::InitDone => {
                    for gone in std::mem::take(&mut self.unlisted) {
                        self.pending.push_back(Change::Object(gone, None));
                    }
                    self.pending.push_back(Change::Listed);
                }
                Event::Apply(object) => return Some(self.seen(name_of(&object.metadata), object)),
                Event::Delete(object) => return Some(Change::Object(name_of(&object.metadata), None)),
            }
        }
        self.pending.pop_front()
    }

    fn seen(&mut self, name: NamespacedName, object: DynamicObject) -> Change {
        self.known.insert(name.clone());
        Change::Object(name, Some(to_json(object)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(name: &str) -> DynamicObject {
        DynamicObject::new(name, &resource_of(Kind::Service, "v1"))
    }

    /// The deletions among the first `count` changes.
    async fn deletions(
        events: Vec<Event<DynamicObject>>,
        known: &mut HashSet<NamespacedName>,
        count: usize,
    ) -> Vec<String> {
        let mut changes = pin!(Listing::changes(stream::iter(events).boxed(), known).take(count));
        let mut names = Vec::new();
        while let Some(change) = changes.next().await {
            if let Change::Object(name, None) = change {
                names.push(name.name.to_string());
            }
        }
        names.sort();
        names
    }

    fn list_of_a() -> Vec<Event<DynamicObject>> {
        vec![Event::Init, Event::InitApply(object("a")), Event::InitDone]
    }

    #[tokio::test]
    async fn a_deletion_whose_reader_was_cancelled_comes_again_and_then_no_more() {
        let mut known = HashSet::new();
        let events = vec![Event::Apply(object("b")), Event::Delete(object("b"))];
        assert_eq!(deletions(events, &mut known, 2).await, ["b"]);
        assert_eq!(deletions(list_of_a(), &mut known, usize::MAX).await, ["b"]);
        assert!(deletions(list_of_a(), &mut known, usize::MAX).await.is_empty());
    }

    #[tokio::test]
    async fn a_lists_deletions_outlive_a_watch_that_ends_among_them() {
        let mut known = HashSet::from(["a", "b", "c"].map(|name| NamespacedName::new("", name)));
        assert_eq!(deletions(list_of_a(), &mut known, 2).await.len(), 1);
        assert_eq!(deletions(list_of_a(), &mut known, usize::MAX).await, ["b", "c"]);
        assert_eq!(known, HashSet::from([NamespacedName::new("", "a")]));
    }
}
