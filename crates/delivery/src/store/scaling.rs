//! What the proxies say of the workloads that scale, and what the leader tells them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Mutex,
};

use portico_ir::{Demand, Directive, Key, Name, Resource};
use tokio::sync::{Notify, watch};

use super::{Scopes, Session, Store, lock};

/// Its lock is taken after that of the scopes.
#[derive(Default)]
pub(super) struct Scaling {
    state: Mutex<State>,
    /// Sent whenever the directives may have changed.
    changes: watch::Sender<()>,
    news: Notify,
}

#[derive(Default)]
struct State {
    is_directing: bool,
    workloads: HashMap<Name, Workload>,
    /// Those for which there has been demand, since the scaler last asked.
    wanted: BTreeSet<Name>,
    /// How many pods each scope has. It is emptied when one comes or goes.
    pods: HashMap<Name, u32>,
    /// The proxies that each Gateway's Service sends traffic to, whether or not they have a stream.
    ready: HashMap<Name, Vec<Name>>,
}

#[derive(Default)]
struct Workload {
    backends: BTreeSet<Key>,
    is_parked: bool,
}

impl Workload {
    fn scopes<'a>(&'a self, all: &'a Scopes) -> BTreeSet<&'a Name> {
        self.backends.iter().map(|key| all.name_for(&key.gateway)).collect()
    }
}

/// One workload, over all the proxies that can reach it.
#[derive(Debug, Default)]
pub struct Load {
    pub requests: u32,
    pub has_endpoints: bool,
    /// Whether every proxy has said that it holds new requests.
    pub is_parked: bool,
    /// Whether every proxy has the endpoints that we have.
    pub is_delivered: bool,
    /// Whether some ready proxy has no stream to us, so that its requests are unknown.
    pub is_incomplete: bool,
}

impl Scaling {
    pub fn record(&self, key: &Key, old: Option<&Resource>, new: Option<&Resource>) {
        let old = old.and_then(Resource::scaling).map(|scaling| &scaling.workload);
        let new = new.and_then(Resource::scaling).map(|scaling| &scaling.workload);
        if old == new {
            return;
        }
        let mut state = lock(&self.state);
        if let Some(old) = old
            && let Some(workload) = state.workloads.get_mut(old)
        {
            workload.backends.remove(key);
            if workload.backends.is_empty() {
                state.workloads.remove(old);
                state.wanted.remove(old);
            }
        }
        if let Some(new) = new {
            state
                .workloads
                .entry(new.clone())
                .or_default()
                .backends
                .insert(key.clone());
        }
        self.changes.send_replace(());
    }

    pub fn peers_changed(&self) {
        let mut state = lock(&self.state);
        state.pods.clear();
        self.changes.send_if_modified(|()| !state.workloads.is_empty());
    }
}

impl Store {
    pub(crate) fn scaling_changes(&self) -> watch::Receiver<()> {
        let mut changes = self.scaling.changes.subscribe();
        changes.mark_changed();
        changes
    }

    pub fn set_ready(&self, gateway: Name, pods: Vec<Name>) {
        let ready = &mut lock(&self.scaling.state).ready;
        if pods.is_empty() {
            ready.remove(&gateway);
        } else {
            ready.insert(gateway, pods);
        }
    }

    pub fn ready(&self, gateway: &Name) -> Vec<Name> {
        lock(&self.scaling.state)
            .ready
            .get(gateway)
            .cloned()
            .unwrap_or_default()
    }

    /// Only the leader directs.
    pub fn set_directing(&self, is_directing: bool) {
        let mut state = lock(&self.scaling.state);
        state.is_directing = is_directing;
        for workload in state.workloads.values_mut() {
            workload.is_parked = false;
        }
        self.scaling.changes.send_replace(());
    }

    pub fn set_parked(&self, workload: &str, is_parked: bool) {
        if let Some(workload) = lock(&self.scaling.state).workloads.get_mut(workload) {
            workload.is_parked = is_parked;
        }
        self.scaling.changes.send_replace(());
    }

    /// Waits for workloads that some proxy has reported requests for.
    pub async fn next_wanted(&self) -> BTreeSet<Name> {
        self.scaling.news.notified().await;
        std::mem::take(&mut lock(&self.scaling.state).wanted)
    }

    pub fn load(&self, name: &str) -> Load {
        let scopes = lock(&self.scopes);
        let state = lock(&self.scaling.state);
        let mut load = Load {
            is_parked: true,
            is_delivered: true,
            ..Load::default()
        };
        // By pod, since one can have two streams and two scopes.
        let mut requests = HashMap::new();
        for key in state
            .workloads
            .get(name)
            .into_iter()
            .flat_map(|workload| &workload.backends)
        {
            let Some(scope) = scopes.of(&key.gateway) else {
                continue;
            };
            if let Some((_, Resource::Backend(backend))) = scope.resources.get(key) {
                load.has_endpoints |= !backend.endpoints.addresses.is_empty();
            }
            for (stream, peer) in &scope.peers {
                let demand = peer.demand.get(name);
                if let Some(demand) = demand {
                    requests.insert(&stream.pod, demand.requests);
                }
                load.is_parked &= demand.is_some_and(|demand| demand.is_parked);
                load.is_delivered &= !peer.lacks(key);
            }
            for pod in state.ready.get(&key.gateway).into_iter().flatten() {
                load.is_incomplete |= scope.peers_of(pod).next().is_none();
            }
        }
        load.is_parked &= !load.is_incomplete;
        load.requests = requests.into_values().fold(0, u32::saturating_add);
        load
    }
}

impl Session<'_> {
    /// A proxy is believed only about the workloads that it can reach.
    pub fn demand(&self, report: Vec<Demand>) -> Option<()> {
        let scaling = &self.store.scaling;
        self.each(|view| {
            let mut state = lock(&scaling.state);
            view.peer.demand.clear();
            for demand in &report {
                let Some(workload) = state.workloads.get(&demand.workload) else {
                    continue;
                };
                if !workload.backends.iter().any(|key| view.resources.contains_key(key)) {
                    continue;
                }
                view.peer.demand.insert(demand.workload.clone(), demand.clone());
                if demand.requests > 0 {
                    state.wanted.insert(demand.workload.clone());
                    scaling.news.notify_one();
                }
            }
        })
    }

    /// `None` while this replica does not lead.
    pub fn directives(&self) -> Option<Vec<Directive>> {
        let scopes = lock(&self.store.scopes);
        let mut state = lock(&self.store.scaling.state);
        let state = &mut *state;
        if !state.is_directing {
            return None;
        }
        let mut directives = Vec::new();
        for (name, workload) in &state.workloads {
            let reaching = workload.scopes(&scopes);
            if !self.identity.scopes.iter().any(|own| reaching.contains(own)) {
                continue;
            }
            let mut proxies = 0;
            for scope in reaching {
                proxies += *state.pods.entry(scope.clone()).or_insert_with(|| {
                    let peers = scopes
                        .by_name
                        .get(scope)
                        .into_iter()
                        .flat_map(|scope| scope.peers.keys());
                    let pods: HashSet<_> = peers.map(|stream| &stream.pod).collect();
                    pods.len() as u32
                });
            }
            directives.push(Directive {
                workload: name.clone(),
                proxies,
                is_parked: workload.is_parked,
            });
        }
        directives.sort_by(|a, b| a.workload.cmp(&b.workload));
        Some(directives)
    }
}
