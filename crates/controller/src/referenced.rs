//! Secrets and ConfigMaps, which are never listed. A watch of metadata from now on says which changed, and only those
//! that something refers to are read. The others cost nothing, and their contents never reach us.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, stream::FuturesUnordered};
use kube::api::{ListParams, WatchEvent, WatchParams};
use portico_api::{Kind, Object, ObjectKey};
use tokio::{
    sync::{Notify, mpsc::Sender},
    task::JoinSet,
    time::{sleep, timeout},
};

use crate::{
    backoff::{self, bounded},
    lock,
    pipeline::Event,
    watch::{LONGEST_RETRY, Watcher, api, is_object_name, name_of, resource_of, to_json},
};

const KINDS: [Kind; 2] = [Kind::Secret, Kind::ConfigMap];
const PARALLEL_READS: usize = 16;
/// After this many refusals an object counts as missing, so that it holds up nothing else. Reading it goes on.
const REFUSALS: u32 = 5;
/// The same for internal errors, which may pass. These take a few minutes.
const SERVER_ERRORS: u32 = 15;
const WATCH_SECONDS: u32 = 280;

#[derive(Default)]
pub(crate) struct Referenced {
    state: Mutex<State>,
    wake: Notify,
}

#[derive(Default)]
struct State {
    wanted: BTreeSet<ObjectKey>,
    stale: BTreeSet<ObjectKey>,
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
        let state = &mut *lock(&self.state);
        for (key, is_wanted) in changes {
            for set in [&mut state.wanted, &mut state.stale] {
                if *is_wanted {
                    set.insert(key.clone())
                } else {
                    set.remove(key)
                };
            }
            self.wake.notify_one();
        }
    }

    pub fn is_wanted(&self, key: &ObjectKey) -> bool {
        lock(&self.state).wanted.contains(key)
    }

    fn mark_stale(&self, keys: impl FnOnce(&BTreeSet<ObjectKey>) -> Vec<ObjectKey>) {
        let state = &mut *lock(&self.state);
        state.stale.extend(keys(&state.wanted));
        if !state.stale.is_empty() {
            self.wake.notify_one();
        }
    }

    async fn notice_changes(self: Arc<Self>, watcher: Watcher, kind: Kind) {
        let (mut version, mut failures) = (None, 0);
        loop {
            match timeout(
                Duration::from_secs(u64::from(WATCH_SECONDS) + 15),
                self.watch(&watcher, kind, &mut version),
            )
            .await
            {
                Ok(Err(error)) => {
                    tracing::warn!(%kind, error = backoff::describe(&error), "a watch failed");
                    watcher.errors.inc();
                    failures += 1;
                    // Unless the server was merely away, the version is of no more use.
                    watcher
                        .relists
                        .inc_by(version.take_if(|_| backoff::code(&error).is_some()).is_some().into());
                }
                _ => failures = 0,
            }
            sleep(backoff::delay(failures, LONGEST_RETRY)).await;
        }
    }

    async fn watch(&self, watcher: &Watcher, kind: Kind, version: &mut Option<String>) -> kube::Result<()> {
        let api = api(&watcher.client, &resource_of(kind, "v1"), "");
        let version = match version {
            Some(version) => version,
            None => {
                let now = bounded(api.list_metadata(&ListParams::default().limit(1)))
                    .await?
                    .metadata
                    .resource_version;
                self.mark_stale(|wanted| wanted.iter().filter(|key| key.kind == kind).cloned().collect());
                version.insert(now.unwrap_or_default())
            }
        };
        let mut events = api
            .watch_metadata(&WatchParams::default().timeout(WATCH_SECONDS), version)
            .await?
            .boxed();
        while let Some(event) = events.try_next().await? {
            *version = match event {
                WatchEvent::Added(object) | WatchEvent::Modified(object) | WatchEvent::Deleted(object) => {
                    let key = name_of(&object.metadata).of_kind(kind);
                    self.mark_stale(|wanted| wanted.get(&key).into_iter().cloned().collect());
                    object.metadata.resource_version.unwrap_or_default()
                }
                WatchEvent::Bookmark(bookmark) => bookmark.metadata.resource_version,
                WatchEvent::Error(status) => return Err(kube::Error::Api(status)),
            };
        }
        Ok(())
    }

    /// One read of an object is under way at a time, so that an old answer cannot overtake a new one.
    async fn read_stale(self: Arc<Self>, watcher: Watcher, events: Sender<Event>) {
        let (mut reads, mut pauses) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut busy, mut refusals) = (BTreeSet::new(), HashMap::<ObjectKey, u32>::new());
        loop {
            let room = PARALLEL_READS - reads.len();
            let next: Vec<_> = lock(&self.state)
                .stale
                .extract_if(.., |key| !busy.contains(key))
                .take(room)
                .collect();
            for key in next {
                busy.insert(key.clone());
                reads.push(read(&watcher, key));
            }
            let (key, outcome) = tokio::select! {
                Some(read) = reads.next() => read,
                Some(key) = pauses.next() => {
                    busy.remove(&key);
                    self.mark_stale(|wanted| wanted.get(&key).into_iter().cloned().collect());
                    refusals.retain(|key, _| self.is_wanted(key));
                    continue;
                }
                () = self.wake.notified() => continue,
            };
            match outcome {
                Ok(object) => {
                    busy.remove(&key);
                    refusals.remove(&key);
                    let _ = events
                        .send(Event::Referenced {
                            key,
                            object: Some(object.map(Box::new)),
                        })
                        .await;
                }
                Err(error) => {
                    tracing::warn!(object = %key, error = backoff::describe(&error), "cannot be read");
                    let count = refusals.entry(key.clone()).or_default();
                    let patience = match backoff::code(&error) {
                        Some(400 | 403) => Some(REFUSALS),
                        Some(500) => Some(SERVER_ERRORS),
                        _ => None,
                    };
                    *count += u32::from(patience.is_some());
                    let pause = backoff::delay(*count + 1, Duration::from_secs(30));
                    if patience.is_some_and(|patience| *count >= patience) {
                        let _ = events
                            .send(Event::Referenced {
                                key: key.clone(),
                                object: None,
                            })
                            .await;
                    }
                    pauses.push(async move {
                        sleep(pause).await;
                        key
                    });
                }
            }
        }
    }
}

async fn read(watcher: &Watcher, key: ObjectKey) -> (ObjectKey, kube::Result<Option<Object>>) {
    if !is_object_name(&key.name.name) || !is_object_name(&key.name.namespace) {
        return (key, Ok(None));
    }
    let found =
        bounded(api(&watcher.client, &resource_of(key.kind, "v1"), &key.name.namespace).get_opt(&key.name.name)).await;
    let object = found.map(|found| Object::decode(key.kind, &to_json(found?)).ok());
    (key, object)
}
