//! One stream's place in the store.

use std::{collections::BTreeMap, sync::Arc};

use portico_ir::{Key, Kind, Name, Resource};
use tokio::sync::Notify;

use super::{Peer, Scope, Store, lock};
use crate::{Identity, wire::Hash};

/// How much a proxy may report of keys that we do not have.
const MAX_STRAY_BYTES: usize = 32 << 20;

/// Its methods give `None` once the stream must end.
pub(crate) struct Session<'a> {
    pub(super) store: &'a Store,
    pub(super) identity: Identity,
    pub(super) key: (Name, bool),
    pub wake: Arc<Notify>,
}

type Outstanding = Vec<(Key, Option<(Hash, Resource)>)>;

impl Session<'_> {
    /// Visits each of the stream's scopes, with its position, under one lock.
    pub(super) fn each(&self, mut work: impl FnMut(usize, &BTreeMap<Key, (Hash, Resource)>, &mut Peer)) -> Option<()> {
        let mut scopes = lock(&self.store.scopes);
        for (at, name) in self.identity.scopes.iter().enumerate() {
            let Scope { resources, peers } = scopes.get_mut(name)?;
            work(
                at,
                resources,
                peers
                    .get_mut(&self.key)
                    .filter(|peer| Arc::ptr_eq(&peer.wake, &self.wake))?,
            );
        }
        Some(())
    }

    pub fn have(&self, report: Vec<(Key, Option<Hash>)>) -> Option<()> {
        // What belongs to none of its scopes counts with the first, which will have it removed.
        let home = |key: &Key| {
            self.identity
                .scopes
                .iter()
                .position(|name| *name == key.gateway)
                .unwrap_or_default()
        };
        let mut is_bounded = true;
        self.each(|at, resources, peer| {
            for (key, theirs) in report.iter().filter(|(key, _)| home(key) == at) {
                let ours = resources.get(key).map(|ours| ours.0);
                if ours.is_none() && theirs.is_some() {
                    peer.stray_bytes += key.gateway.len() + key.name.len() + 100;
                }
                peer.note(key, *theirs, ours);
            }
            is_bounded &= peer.stray_bytes <= MAX_STRAY_BYTES;
        })?;
        is_bounded.then_some(())
    }

    pub fn failing(&self, mut keys: Vec<Key>) -> Option<()> {
        keys.sort_unstable();
        self.each(|_, resources, peer| {
            peer.failing = keys.iter().filter(|key| resources.contains_key(key)).cloned().collect();
        })?;
        self.store.reports.send_replace(());
        Some(())
    }

    pub fn done(&self) -> Option<()> {
        let mut is_late = false;
        self.each(|_, _, peer| {
            is_late |= !std::mem::replace(&mut peer.has_reported, true) && !peer.differs.is_empty()
        })?;
        let (mut arrivals, gateway) = (lock(&self.store.arrivals), self.identity.scopes.first()?);
        // Sidecars come and go too often to have every route looked at for each.
        if is_late && !self.identity.is_sidecar && !arrivals.contains(gateway) {
            arrivals.push(gateway.clone());
        }
        self.store.reports.send_replace(());
        Some(())
    }

    /// The inner `None` is for a Gateway that we do not know: its proxy is told nothing, rather than to serve nothing.
    pub fn outstanding(&self) -> Option<Option<Outstanding>> {
        let marker = Key {
            gateway: self.identity.scopes.first()?.clone(),
            kind: Kind::Gateway,
            name: Name::default(),
        };
        let (mut changes, mut is_known) = (Vec::new(), self.identity.is_sidecar);
        self.each(|_, resources, peer| {
            is_known |= resources.contains_key(&marker);
            changes.extend(
                peer.differs
                    .keys()
                    .map(|key| (key.clone(), resources.get(key).cloned())),
            );
        })?;
        Some(is_known.then_some(changes))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let mut scopes = lock(&self.store.scopes);
        for name in &self.identity.scopes {
            let Some(scope) = scopes.get_mut(name) else { continue };
            if scope
                .peers
                .get(&self.key)
                .is_some_and(|peer| Arc::ptr_eq(&peer.wake, &self.wake))
            {
                scope.peers.remove(&self.key);
            }
            if scope.resources.is_empty() && scope.peers.is_empty() {
                scopes.remove(name);
            }
        }
        self.store.scaling.peers_changed();
        // A route may have been waiting for this very sidecar.
        self.store.reports.send_replace(());
    }
}
