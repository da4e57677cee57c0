//! Each Gateway's resources, and how each connected proxy differs from them.

mod needs;
mod scaling;
mod scopes;
mod session;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use portico_ir::{Key, Kind, Name, Resource};
use tokio::sync::{Notify, watch};

pub use self::scaling::Load;
use self::scopes::{Scope, Scopes, StreamKey};
pub(crate) use self::{scopes::StreamKind, session::Session};
use crate::{
    Identity,
    wire::{Hash, hash},
};

pub struct Store {
    scopes: Mutex<Scopes>,
    reports: watch::Sender<()>,
    arrivals: Mutex<Vec<Name>>,
    /// The Gateways for which what [`Store::failing_listeners`] gives may have changed.
    troubled: Mutex<BTreeSet<Name>>,
    trouble: Notify,
    scaling: scaling::Scaling,
}

/// What takes effect together.
#[derive(Default)]
pub struct Publication {
    pub resources: BTreeMap<Key, Option<Resource>>,
    /// A resource that is held stays as it is, even if `resources` removes it, until the hold ends.
    pub held: BTreeMap<Key, bool>,
    /// By Gateway: the scope of its shared fleet.
    pub fleets: BTreeMap<Name, Option<Name>>,
}

struct Peer {
    /// What the proxy has under each key where we have something else. This is all the backlog that there is.
    differs: BTreeMap<Key, Option<Hash>>,
    failing: Vec<Key>,
    has_reported: bool,
    /// Its pod's calls to Services go around the routes.
    is_bypassed: bool,
    /// Of the keys that it has reported and we do not have.
    stray_bytes: usize,
    /// By workload.
    demand: HashMap<Name, portico_ir::Demand>,
    wake: Arc<Notify>,
}

impl Peer {
    fn lacks(&self, key: &Key) -> bool {
        self.differs.contains_key(key) || self.failing.binary_search(key).is_ok()
    }

    fn note(&mut self, key: &Key, theirs: Option<Hash>, ours: Option<Hash>) {
        if theirs == ours {
            self.differs.remove(key)
        } else {
            self.differs.insert(key.clone(), theirs)
        };
    }
}

/// How far a route has got among some proxies.
#[derive(Debug, Default, PartialEq)]
pub struct Progress {
    /// They have another version of the route.
    pub behind: Vec<Name>,
    /// They have not reported, or still lack something that the route needs.
    pub unconfirmed: Vec<Name>,
    /// Whether the calls of some sidecar's pod go around it.
    pub is_bypassed: bool,
}

impl Default for Store {
    fn default() -> Self {
        Self {
            scopes: Mutex::default(),
            reports: watch::Sender::new(()),
            arrivals: Mutex::default(),
            troubled: Mutex::default(),
            trouble: Notify::new(),
            scaling: Default::default(),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Store {
    pub fn publish(&self, publication: Publication) {
        let Publication {
            resources: mut changes,
            held,
            fleets,
        } = publication;
        for key in held.keys() {
            changes.entry(key.clone()).or_insert(None);
        }
        // Hashing is done before the lock is taken.
        let mut hashed = Vec::with_capacity(changes.len());
        for (key, new) in changes {
            hashed.push((key, new.map(|new| (hash(&new), new))));
        }
        let mut scopes = lock(&self.scopes);
        for (gateway, fleet) in fleets {
            self.move_gateway(&mut scopes, &gateway, fleet);
        }
        for (key, new) in hashed {
            let scope = scopes.make_for(&key.gateway);
            if new.is_none() && held.get(&key) == Some(&true) {
                scope.held.insert(key);
                continue;
            }
            scope.held.remove(&key);
            self.replace(scope, &key, new);
            scopes.tidy(&key.gateway);
        }
    }

    fn move_gateway(&self, scopes: &mut Scopes, gateway: &Name, fleet: Option<Name>) {
        let old = scopes.make_for(gateway);
        let held: Vec<_> = old.held.extract_if(.., |key| key.gateway == *gateway).collect();
        let mut resources = Vec::new();
        for key in old.keys_of(gateway) {
            resources.push((key.clone(), old.resources.get(&key).cloned()));
            self.replace(old, &key, None);
        }
        scopes.tidy(gateway);
        match fleet {
            Some(fleet) => scopes.fleets.insert(gateway.clone(), fleet),
            None => scopes.fleets.remove(gateway),
        };
        let new = scopes.make_for(gateway);
        new.held.extend(held);
        for (key, resource) in resources {
            self.replace(new, &key, resource);
        }
        scopes.tidy(gateway);
    }

    fn replace(&self, scope: &mut Scope, key: &Key, new: Option<(Hash, Resource)>) {
        let new_hash = new.as_ref().map(|(hash, _)| *hash);
        let old = match new {
            Some(new) => scope.resources.insert(key.clone(), new),
            None => scope.resources.remove(key),
        };
        let (old_hash, old) = old.unzip();
        let new = scope.resources.get(key).map(|(_, resource)| resource);
        self.scaling.record(key, old.as_ref(), new);
        for peer in scope.peers.values_mut() {
            let theirs = peer.differs.get(key).copied().unwrap_or(old_hash);
            peer.note(key, theirs, new_hash);
            peer.wake.notify_one();
        }
    }

    /// Changes whenever a proxy reports.
    pub fn reports(&self) -> watch::Receiver<()> {
        self.reports.subscribe()
    }

    /// The Gateways that a proxy with outdated resources has connected for, since this was last asked.
    pub fn take_arrivals(&self) -> Vec<Name> {
        let arrivals = std::mem::take(&mut *lock(&self.arrivals));
        let scopes = lock(&self.scopes);
        arrivals.iter().flat_map(|scope| scopes.gateways_in(scope)).collect()
    }

    /// `None` if none of these listeners serves the route.
    pub fn progress(&self, route: &Key, listeners: &[Name], pods: &[Name]) -> Option<Progress> {
        let scopes = lock(&self.scopes);
        let scope = scopes.of(&route.gateway)?;
        let (_, Resource::Route(spec)) = scope.resources.get(route)? else {
            return None;
        };
        let needs = scope.needs(route, spec, listeners)?;
        let mut progress = Progress {
            is_bypassed: scope.is_bypassed(),
            ..Progress::default()
        };
        for pod in pods {
            match scope.peers_of(pod).find(|peer| peer.has_reported) {
                Some(peer) if peer.lacks(route) => progress.behind.push(pod.clone()),
                Some(peer) if !needs.iter().any(|key| peer.lacks(key)) => {}
                _ => progress.unconfirmed.push(pod.clone()),
            }
        }
        Some(progress)
    }

    /// The listeners that each of a Gateway's pods has and cannot serve. A pod with none is left out.
    pub fn failing_listeners(&self, gateway: &Name) -> BTreeMap<Name, BTreeSet<Name>> {
        let scopes = lock(&self.scopes);
        let mut by_pod = BTreeMap::<Name, BTreeSet<Name>>::new();
        for (stream, peer) in scopes.of(gateway).into_iter().flat_map(|scope| &scope.peers) {
            for key in peer
                .failing
                .iter()
                .filter(|key| key.kind == Kind::Listener && key.gateway == *gateway)
            {
                by_pod.entry(stream.pod.clone()).or_default().insert(key.name.clone());
            }
        }
        by_pod
    }

    /// Waits for Gateways whose failing listeners may have changed.
    pub async fn next_troubled(&self) -> BTreeSet<Name> {
        self.trouble.notified().await;
        std::mem::take(&mut lock(&self.troubled))
    }

    fn note_trouble(&self, failing: &[Key]) {
        lock(&self.troubled).extend(failing.iter().map(|key| key.gateway.clone()));
        self.trouble.notify_one();
    }

    /// Has each proxy that has this scope connect again.
    pub fn end_streams(&self, scope: &Name) {
        if let Some(scope) = lock(&self.scopes).by_name.get_mut(scope) {
            for (_, peer) in scope.peers.drain() {
                peer.wake.notify_one();
            }
        }
    }

    /// The pods that have a stream for this scope.
    pub fn connected(&self, gateway: &Name) -> Vec<Name> {
        let scopes = lock(&self.scopes);
        let peers = scopes.of(gateway).into_iter().flat_map(|scope| &scope.peers);
        let pods: BTreeSet<_> = peers
            .filter(|(_, peer)| peer.has_reported)
            .map(|(stream, _)| stream.pod.clone())
            .collect();
        pods.into_iter().collect()
    }

    /// A pod's new stream takes the place of its old one.
    pub(crate) fn join(&self, identity: Identity, kind: StreamKind) -> Session<'_> {
        let mut scopes = lock(&self.scopes);
        let key = StreamKey {
            pod: identity.pod.clone(),
            kind,
        };
        let wake = Arc::<Notify>::default();
        for name in &identity.scopes {
            let scope = scopes.by_name.entry(name.clone()).or_default();
            let differs = scope.resources.keys().map(|key| (key.clone(), None)).collect();
            let peer = Peer {
                differs,
                failing: Vec::new(),
                has_reported: false,
                is_bypassed: false,
                stray_bytes: 0,
                demand: HashMap::new(),
                wake: wake.clone(),
            };
            if let Some(replaced) = scope.peers.insert(key.clone(), peer) {
                replaced.wake.notify_one();
            }
        }
        self.scaling.peers_changed();
        Session {
            store: self,
            identity,
            key,
            wake,
        }
    }
}
