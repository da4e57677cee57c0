//! What the proxies say of the workloads that scale, and what the leader tells them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Mutex,
};

use portico_ir::{Demand, Directive, Key, Name, Resource};
use tokio::sync::{Notify, watch};

use super::{Session, Store, lock};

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
}

#[derive(Default)]
struct Workload {
    backends: BTreeSet<Key>,
    is_parked: bool,
}

impl Workload {
    fn scopes(&self) -> BTreeSet<&Name> {
        self.backends.iter().map(|key| &key.gateway).collect()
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
}

impl Scaling {
    pub fn record(&self, key: &Key, old: Option<&Resource>, new: Option<&Resource>) {
        let [old, new] =
            [old, new].map(|resource| resource.and_then(Resource::scaling).map(|scaling| &scaling.workload));
        if old == new {
            return;
        }
        let State { workloads, wanted, .. } = &mut *lock(&self.state);
        if let Some(old) = old.filter(|old| {
            workloads
                .get_mut(*old)
                .is_some_and(|own| own.backends.remove(key) && own.backends.is_empty())
        }) {
            workloads.remove(old);
            wanted.remove(old);
        }
        new.map(|new| workloads.entry(new.clone()).or_default().backends.insert(key.clone()));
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

    /// Only the leader directs.
    pub fn set_directing(&self, is_directing: bool) {
        let mut state = lock(&self.scaling.state);
        state.is_directing = is_directing;
        state
            .workloads
            .values_mut()
            .for_each(|workload| workload.is_parked = false);
        self.scaling.changes.send_replace(());
    }

    pub fn set_parked(&self, workload: &str, is_parked: bool) {
        lock(&self.scaling.state)
            .workloads
            .get_mut(workload)
            .into_iter()
            .for_each(|workload| workload.is_parked = is_parked);
        self.scaling.changes.send_replace(());
    }

    /// Waits for workloads that some proxy has reported requests for.
    pub async fn next_wanted(&self) -> BTreeSet<Name> {
        self.scaling.news.notified().await;
        std::mem::take(&mut lock(&self.scaling.state).wanted)
    }

    pub fn load(&self, name: &str) -> Load {
        let (scopes, state) = (lock(&self.scopes), lock(&self.scaling.state));
        let (mut load, mut requests) = (
            Load {
                is_parked: true,
                is_delivered: true,
                ..Load::default()
            },
            HashMap::new(),
        );
        let backends = state
            .workloads
            .get(name)
            .into_iter()
            .flat_map(|workload| &workload.backends);
        for (key, scope) in backends.filter_map(|key| Some((key, scopes.get(&key.gateway)?))) {
            load.has_endpoints |= matches!(scope.resources.get(key), Some((_, Resource::Backend(backend))) if !backend.endpoints.addresses.is_empty());
            for ((pod, _), peer) in &scope.peers {
                let demand = peer.demand.get(name);
                requests.extend(demand.map(|demand| (pod, demand.requests)));
                load.is_parked &= demand.is_some_and(|demand| demand.is_parked);
                load.is_delivered &= !peer.lacks(key);
            }
        }
        Load {
            requests: requests.into_values().fold(0, u32::saturating_add),
            ..load
        }
    }
}

impl Session<'_> {
    /// A proxy is believed only about the workloads that it can reach.
    pub fn demand(&self, report: Vec<Demand>) -> Option<()> {
        let scaling = &self.store.scaling;
        self.each(|at, _, peer| {
            let State { workloads, wanted, .. } = &mut *lock(&scaling.state);
            let reaches = |workload: &Workload| {
                workload
                    .backends
                    .iter()
                    .any(|key| key.gateway == self.identity.scopes[at])
            };
            let believed = report
                .iter()
                .filter(|demand| workloads.get(&demand.workload).is_some_and(reaches));
            peer.demand = believed
                .map(|demand| (demand.workload.clone(), demand.clone()))
                .collect();
            for demand in peer.demand.values().filter(|demand| demand.requests > 0) {
                wanted.insert(demand.workload.clone());
                scaling.news.notify_one();
            }
        })
    }

    /// `None` while this replica does not lead.
    pub fn directives(&self) -> Option<Vec<Directive>> {
        let (scopes, mut state) = (lock(&self.store.scopes), lock(&self.store.scaling.state));
        let State {
            is_directing: true,
            workloads,
            pods,
            ..
        } = &mut *state
        else {
            return None;
        };
        let mut count = |scope: &Name| {
            let peers = scopes.get(scope).into_iter().flat_map(|scope| scope.peers.keys());
            *pods
                .entry(scope.clone())
                .or_insert_with(|| peers.map(|(pod, _)| pod).collect::<HashSet<_>>().len() as u32)
        };
        let own = workloads.iter().filter(|(_, workload)| {
            workload
                .backends
                .iter()
                .any(|key| self.identity.scopes.contains(&key.gateway))
        });
        let directive = |(name, workload): (&Name, &Workload)| Directive {
            workload: name.clone(),
            proxies: workload.scopes().into_iter().map(&mut count).sum(),
            is_parked: workload.is_parked,
        };
        let mut directives: Vec<_> = own.map(directive).collect();
        directives.sort_by(|a, b| a.workload.cmp(&b.workload));
        Some(directives)
    }
}
