//! The resources of each fleet, and of each part of the mesh.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use portico_ir::{Key, Kind, Name, Resource};

use super::Peer;
use crate::wire::Hash;

#[derive(Default)]
pub(super) struct Scopes {
    pub by_name: HashMap<Name, Scope>,
    /// By Gateway: the scope of the shared fleet that serves it. Any other Gateway has a scope of its own name.
    pub fleets: HashMap<Name, Name>,
}

#[derive(Default)]
pub(super) struct Scope {
    pub resources: BTreeMap<Key, (Hash, Resource)>,
    /// Each proxy keeps its own version of these, unless we have one.
    pub held: BTreeSet<Key>,
    pub peers: HashMap<StreamKey, Peer>,
}

/// A pod has at most one stream of each kind.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct StreamKey {
    pub pod: Name,
    pub kind: StreamKind,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum StreamKind {
    Config,
    /// It only reports, because the pod's config comes from another replica.
    Witness,
}

impl Scopes {
    pub fn name_for<'a>(&'a self, gateway: &'a Name) -> &'a Name {
        self.fleets.get(gateway).unwrap_or(gateway)
    }

    pub fn of(&self, gateway: &Name) -> Option<&Scope> {
        self.by_name.get(self.name_for(gateway))
    }

    pub fn make_for(&mut self, gateway: &Name) -> &mut Scope {
        let name = self.name_for(gateway).clone();
        self.by_name.entry(name).or_default()
    }

    pub fn gateways_in(&self, scope: &Name) -> Vec<Name> {
        let members = self.fleets.iter().filter(|(_, fleet)| *fleet == scope);
        members.map(|(gateway, _)| gateway).chain([scope]).cloned().collect()
    }

    /// Forgets the scope of this name, or of this Gateway, if nothing is left in it.
    pub fn tidy(&mut self, gateway: &Name) {
        let is_empty = |scope: &Scope| scope.resources.is_empty() && scope.held.is_empty() && scope.peers.is_empty();
        for name in [self.name_for(gateway).clone(), gateway.clone()] {
            if self.by_name.get(&name).is_some_and(is_empty) {
                self.by_name.remove(&name);
            }
        }
    }
}

impl Scope {
    pub fn is_bypassed(&self) -> bool {
        self.peers.values().any(|peer| peer.is_bypassed)
    }

    /// The pod's streams, with the one for config first.
    pub fn peers_of(&self, pod: &Name) -> impl Iterator<Item = &Peer> {
        [StreamKind::Config, StreamKind::Witness]
            .into_iter()
            .filter_map(|kind| self.peers.get(&StreamKey { pod: pod.clone(), kind }))
    }

    pub fn has_routes(&self) -> bool {
        self.resources.keys().any(|key| key.kind == Kind::Route)
    }

    pub fn keys_of(&self, gateway: &Name) -> Vec<Key> {
        let following = self.resources.range(marker(gateway)..).map(|(key, _)| key);
        following.take_while(|key| key.gateway == *gateway).cloned().collect()
    }
}

/// The first of a Gateway's keys, which says that we know it.
pub(super) fn marker(gateway: &Name) -> Key {
    Key {
        gateway: gateway.clone(),
        kind: Kind::Gateway,
        name: Name::default(),
    }
}
