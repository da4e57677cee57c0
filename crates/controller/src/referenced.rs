//! Secrets and ConfigMaps, which are never listed. A watch of metadata from now on says which changed, and only those
//! that something refers to are read. The others cost nothing, and their contents never reach us.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt};
use kube::api::{ListParams, WatchEvent, WatchParams};
use portico_api::{Kind, Object, ObjectKey, Unread};
use portico_reconcile::{
    Next, Queue,
    backoff::{self, bounded},
    lock,
    watch::{LONGEST_RETRY, Watcher, api, is_object_name, name_of, resource_of, to_json},
};
use tokio::{
    sync::mpsc::Sender,
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::pipeline::Event;

const KINDS: [Kind; 2] = [Kind::Secret, Kind::ConfigMap];
const PARALLEL_READS: usize = 16;
/// An API server that has just started may refuse for a moment. After so many refusals in a row, it means it.
const REFUSALS: u32 = 5;
const WATCH_SECONDS: u32 = 280;
const WATCH_TIMEOUT: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 15);

#[derive(Default)]
pub(crate) struct Referenced {
    /// With the refusals in a row.
    wanted: Mutex<BTreeMap<ObjectKey, u32>>,
    /// It has one read of an object under way at a time, so that an old answer cannot overtake a new one.
    stale: Queue<ObjectKey>,
}

pub(crate) fn start(watcher: &Watcher, events: &Sender<Event>, tasks: &mut JoinSet<()>) -> Arc<Referenced> {
    let referenced = Arc::<Referenced>::default();
    for kind in KINDS {
        tasks.spawn(referenced.clone().notice_changes(watcher.clone(), kind));
    }
    tasks.spawn(referenced.clone().read_stale(watcher.clone(), events.clone()));
    referenced
}

impl Referenced {
    /// Each object that becomes wanted is answered with an [`Event::Referenced`].
    pub fn want(&self, changes: &BTreeMap<ObjectKey, bool>) {
        let mut wanted = lock(&self.wanted);
        for (key, is_wanted) in changes {
            if *is_wanted {
                wanted.insert(key.clone(), 0);
                self.stale.mark(key.clone());
            } else {
                wanted.remove(key);
                self.stale.forget(key);
            }
        }
    }

    pub fn is_wanted(&self, key: &ObjectKey) -> bool {
        lock(&self.wanted).contains_key(key)
    }

    async fn notice_changes(self: Arc<Self>, watcher: Watcher, kind: Kind) {
        let mut version = None;
        let mut failures = 0;
        loop {
            if let Ok(Err(error)) = timeout(WATCH_TIMEOUT, self.watch(&watcher, kind, &mut version)).await {
                tracing::warn!(%kind, error = backoff::describe(&error), "a watch failed");
                watcher.errors.inc();
                failures += 1;
                // Unless the server was merely away, the version is of no more use.
                if backoff::code(&error).is_some() && version.is_some() {
                    version = None;
                    watcher.relists.inc();
                }
            } else {
                failures = 0;
            }
            sleep(backoff::delay(failures, LONGEST_RETRY)).await;
        }
    }

    async fn watch(&self, watcher: &Watcher, kind: Kind, version: &mut Option<String>) -> kube::Result<()> {
        let api = api(&watcher.client, &resource_of(kind, "v1"), "");
        let version = match version {
            Some(version) => version,
            None => {
                let list = bounded(api.list_metadata(&ListParams::default().limit(1))).await?;
                for key in lock(&self.wanted).keys().filter(|key| key.kind == kind) {
                    self.stale.mark(key.clone());
                }
                version.insert(list.metadata.resource_version.unwrap_or_default())
            }
        };
        let parameters = WatchParams::default().timeout(WATCH_SECONDS);
        let mut events = api.watch_metadata(&parameters, version).await?.boxed();
        while let Some(event) = events.try_next().await? {
            *version = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) | WatchEvent::Deleted(object) => {
                    let key = name_of(&object.metadata).of_kind(kind);
                    if self.is_wanted(&key) {
                        self.stale.mark(key);
                    }
                    object.metadata.resource_version.unwrap_or_default()
                }
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            };
        }
        Ok(())
    }

    async fn read_stale(self: Arc<Self>, watcher: Watcher, events: Sender<Event>) {
        let refresh = |key| self.refresh(&watcher, &events, key);
        self.stale.run(PARALLEL_READS, refresh).await;
    }

    async fn refresh(&self, watcher: &Watcher, events: &Sender<Event>, key: ObjectKey) -> Next {
        if !self.is_wanted(&key) {
            return Next::Done;
        }
        let outcome = read(watcher, &key).await;
        let is_refused = matches!(outcome.as_ref().map_err(backoff::code), Err(Some(400 | 403)));
        let refusals = match lock(&self.wanted).get_mut(&key) {
            Some(refusals) => {
                *refusals = if is_refused { *refusals + 1 } else { 0 };
                *refusals
            }
            None => return Next::Done,
        };
        let (object, next) = match outcome {
            Ok(object) => (object, Next::Done),
            Err(error) => {
                let cause = backoff::describe(&error);
                tracing::warn!(object = %key, error = cause, "cannot be read");
                let unread = if refusals < REFUSALS {
                    Unread::Failing(cause)
                } else {
                    Unread::Refused(cause)
                };
                (Some(Object::Unread(unread)), Next::Retry)
            }
        };
        let object = object.map(Box::new);
        let _ = events.send(Event::Referenced { key, object }).await;
        next
    }
}

async fn read(watcher: &Watcher, key: &ObjectKey) -> kube::Result<Option<Object>> {
    if !is_object_name(&key.name.name) || !is_object_name(&key.name.namespace) {
        return Ok(None);
    }
    let api = api(&watcher.client, &resource_of(key.kind, "v1"), &key.name.namespace);
    let found = bounded(api.get_opt(&key.name.name)).await?;
    Ok(found.and_then(|found| Object::decode(key.kind, &to_json(found)).ok()))
}
