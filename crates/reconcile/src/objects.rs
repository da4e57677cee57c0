//! The objects of one kind that a reconciler knows of. Its own writes show at once, without waiting for the watch.

mod cache;
mod failure;
mod write;

use std::{
    collections::HashSet,
    pin::pin,
    sync::{Arc, Mutex},
};

use futures::{FutureExt, StreamExt, future::LocalBoxFuture};
use kube::{Client, api::ApiResource, runtime::watcher::Config};
use portico_api::{Kind, NamespacedName};
use tokio::sync::watch;

use self::cache::Cache;
pub use self::{failure::Failure, write::Wanted};
use crate::{
    Body, Meta, Stored, lock,
    watch::{Change, Watcher, resource_of},
};

pub struct Objects<T> {
    client: Client,
    resource: ApiResource,
    cache: Mutex<Cache<T>>,
    /// It is sent again with each change of an object.
    state: watch::Sender<State>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It is not followed, or its first list is under way.
    Unlisted,
    Listed,
    NotInstalled,
}

/// Lets a reconciler start the watches of different kinds in one loop.
pub trait Followed {
    /// Never returns. `on_change` gets each object as it was and as it is. `labels` is a selector, or empty.
    fn follow<'a>(
        &'a self,
        watcher: &'a Watcher,
        labels: &'a str,
        on_change: &'a dyn Fn(&Meta),
    ) -> LocalBoxFuture<'a, ()>;

    fn listed(&self) -> LocalBoxFuture<'_, ()>;
}

impl<T: Body> Followed for Objects<T> {
    fn follow<'a>(
        &'a self,
        watcher: &'a Watcher,
        labels: &'a str,
        on_change: &'a dyn Fn(&Meta),
    ) -> LocalBoxFuture<'a, ()> {
        let ApiResource {
            group, version, plural, ..
        } = &self.resource;
        let is_built_in = !group.contains('.') || group == "discovery.k8s.io";
        if is_built_in {
            return self.watch(watcher, labels, on_change, State::Listed).boxed_local();
        }
        let choose = |served: &[&str]| served.contains(&version.as_str()).then_some("");
        let watch = move |chosen: Option<&'static str>| {
            let state = chosen.map_or(State::NotInstalled, |_| State::Listed);
            self.watch(watcher, labels, on_change, state)
        };
        watcher
            .while_served(group, plural, choose, |_| async {}, watch)
            .boxed_local()
    }

    fn listed(&self) -> LocalBoxFuture<'_, ()> {
        let mut state = self.state.subscribe();
        async move { drop(state.wait_for(|state| *state != State::Unlisted).await) }.boxed_local()
    }
}

impl<T: Body> Objects<T> {
    pub fn new(client: &Client, resource: ApiResource) -> Self {
        Self {
            client: client.clone(),
            resource,
            cache: Mutex::default(),
            state: watch::Sender::new(State::Unlisted),
        }
    }

    pub fn of_kind(client: &Client, kind: Kind) -> Self {
        Self::new(client, resource_of(kind, kind.versions()[0]))
    }

    async fn watch(&self, watcher: &Watcher, labels: &str, on_change: &dyn Fn(&Meta), once_listed: State) {
        let mut known: HashSet<_> = self.all().iter().map(|object| object.meta.key()).collect();
        let mut config = Config::default();
        if !labels.is_empty() {
            config = config.labels(labels);
        }
        let resource = (once_listed == State::Listed).then_some(&self.resource);
        let mut changes = pin!(watcher.changes_if(resource, config, &mut known));
        while let Some(change) = changes.next().await {
            let Change::Object(name, object) = change else {
                self.state.send_replace(once_listed);
                continue;
            };
            let old = self.get(&name);
            match object {
                Some(object) => drop(lock(&self.cache).record_seen(Stored::decode(&object))),
                None => lock(&self.cache).record_gone(&name),
            }
            self.state.send_modify(|_| {});
            for object in old.iter().chain(&self.get(&name)) {
                on_change(&object.meta);
            }
        }
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    pub fn is_installed(&self) -> bool {
        *self.state.borrow() == State::Listed
    }

    pub fn get(&self, name: &NamespacedName) -> Option<Arc<Stored<T>>> {
        lock(&self.cache).get(name).cloned()
    }

    /// The object of this name, if the object with this uid controls it.
    pub fn get_controlled(&self, name: &NamespacedName, owner: &str) -> Option<Arc<Stored<T>>> {
        self.get(name).filter(|object| object.meta.is_controlled_by(owner))
    }

    pub fn all(&self) -> Vec<Arc<Stored<T>>> {
        lock(&self.cache).from("").cloned().collect()
    }

    /// Those of the owner's namespace that it controls.
    pub fn children(&self, owner: &Meta) -> Vec<Arc<Stored<T>>> {
        self.select(owner.namespace(), |object| object.meta.is_controlled_by(owner.uid()))
    }

    pub fn select(&self, namespace: &str, holds: impl Fn(&Stored<T>) -> bool) -> Vec<Arc<Stored<T>>> {
        let cache = lock(&self.cache);
        let local = cache
            .from(namespace)
            .take_while(|object| object.meta.namespace() == namespace);
        local.filter(|object| holds(object)).cloned().collect()
    }

    pub async fn until(&self, name: &NamespacedName, holds: impl Fn(&Stored<T>) -> bool) {
        let mut changes = self.state.subscribe();
        while !self.get(name).is_some_and(|object| holds(&object)) && changes.changed().await.is_ok() {}
    }
}
