//! One stream's place in the store.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use portico_ir::{Key, Kind, Name, Resource};
use tokio::sync::Notify;

use super::{
    Peer, Store, lock,
    scopes::{StreamKey, marker},
};
use crate::{Identity, wire::Hash};

/// How much is kept of a proxy's keys that we do not have. Any further ones are removed through its next stream.
const MAX_STRAY_BYTES: usize = 32 << 20;
/// Any pod can pass for a sidecar.
const MAX_SIDECAR_STRAY_BYTES: usize = 512 << 10;
/// Beside its names.
const KEY_BYTES: usize = 100;

/// Its methods give `None` once the stream must end.
pub(crate) struct Session<'a> {
    pub(super) store: &'a Store,
    pub identity: Identity,
    pub(super) key: StreamKey,
    pub wake: Arc<Notify>,
}

/// One of a stream's scopes.
pub(super) struct View<'a> {
    pub name: &'a Name,
    pub resources: &'a BTreeMap<Key, (Hash, Resource)>,
    held: &'a BTreeSet<Key>,
    pub peer: &'a mut Peer,
}

type Outstanding = Vec<(Key, Option<(Hash, Resource)>)>;

impl Session<'_> {
    /// Visits each of the stream's scopes, under one lock.
    pub(super) fn each(&self, mut work: impl FnMut(View<'_>)) -> Option<()> {
        let mut scopes = lock(&self.store.scopes);
        for name in &self.identity.scopes {
            let scope = scopes.by_name.get_mut(name)?;
            let peer = scope.peers.get_mut(&self.key)?;
            if !self.owns(peer) {
                return None;
            }
            work(View {
                name,
                resources: &scope.resources,
                held: &scope.held,
                peer,
            });
        }
        Some(())
    }

    /// The pod's next stream takes the place of this one.
    fn owns(&self, peer: &Peer) -> bool {
        Arc::ptr_eq(&peer.wake, &self.wake)
    }

    fn max_stray_bytes(&self) -> usize {
        if self.identity.is_sidecar {
            MAX_SIDECAR_STRAY_BYTES
        } else {
            MAX_STRAY_BYTES
        }
    }

    /// A key that is named after none of its scopes counts with the first. That is a shared fleet's, or has it removed.
    fn home(&self, key: &Key) -> Option<&Name> {
        let scopes = &self.identity.scopes;
        scopes.iter().find(|name| **name == key.gateway).or(scopes.first())
    }

    pub fn have(&self, report: Vec<(Key, Option<Hash>)>) -> Option<()> {
        self.each(|view| {
            for (key, theirs) in report.iter().filter(|(key, _)| self.home(key) == Some(view.name)) {
                let ours = view.resources.get(key).map(|(hash, _)| *hash);
                if ours.is_none() && theirs.is_some() {
                    view.peer.stray_bytes += KEY_BYTES + key.gateway.len() + key.name.len();
                    if view.peer.stray_bytes > self.max_stray_bytes() {
                        continue;
                    }
                }
                view.peer.note(key, *theirs, ours);
            }
        })
    }

    pub fn failing(&self, mut keys: Vec<Key>) -> Option<()> {
        keys.sort_unstable();
        keys.dedup();
        self.each(|view| {
            let known = keys.iter().filter(|key| view.resources.contains_key(key));
            let failing: Vec<_> = known.cloned().collect();
            if failing != view.peer.failing && !self.identity.is_sidecar {
                self.store.note_trouble(&view.peer.failing);
                self.store.note_trouble(&failing);
            }
            view.peer.failing = failing;
        })?;
        self.store.reports.send_replace(());
        Some(())
    }

    /// The first such sidecar has its scopes' routes looked at again.
    pub fn note_bypass(&self) {
        let mut scopes = lock(&self.store.scopes);
        for name in &self.identity.scopes {
            let Some(scope) = scopes.by_name.get_mut(name) else {
                continue;
            };
            let mut arrivals = lock(&self.store.arrivals);
            if !scope.is_bypassed() && !arrivals.contains(name) && scope.has_routes() {
                arrivals.push(name.clone());
            }
            if let Some(peer) = scope.peers.get_mut(&self.key) {
                peer.is_bypassed = true;
            }
        }
    }

    pub fn done(&self) -> Option<()> {
        let mut is_late = false;
        let mut needs_next_stream = false;
        self.each(|View { peer, .. }| {
            is_late |= !peer.has_reported && !peer.differs.is_empty();
            needs_next_stream |= peer.has_reported && peer.stray_bytes > self.max_stray_bytes();
            peer.has_reported = true;
        })?;
        if needs_next_stream {
            return None;
        }
        let gateway = self.identity.scopes.first()?;
        let mut arrivals = lock(&self.store.arrivals);
        // Sidecars come and go too often to have every route looked at for each.
        if is_late && !self.identity.is_sidecar && !arrivals.contains(gateway) {
            arrivals.push(gateway.clone());
        }
        self.store.reports.send_replace(());
        Some(())
    }

    /// The inner `None` is for a Gateway that we do not know: its proxy is told nothing, rather than to serve nothing.
    pub fn outstanding(&self) -> Option<Option<Outstanding>> {
        let marker = marker(self.identity.scopes.first()?);
        let mut changes = Vec::new();
        let mut is_known = self.identity.is_sidecar;
        self.each(|view| {
            is_known |= view.resources.contains_key(&marker);
            // We cannot tell which certificates a proxy's own version of a listener has.
            let held_listeners = view.held.iter().filter(|key| key.kind == Kind::Listener);
            let keep_certificates: BTreeSet<_> = held_listeners.map(|key| &key.gateway).collect();
            for key in view.peer.differs.keys() {
                let ours = view.resources.get(key);
                let is_kept = view.held.contains(key)
                    || (key.kind == Kind::Certificate && keep_certificates.contains(&key.gateway));
                if ours.is_some() || !is_kept {
                    changes.push((key.clone(), ours.cloned()));
                }
            }
        })?;
        Some(is_known.then_some(changes))
    }
}

impl Drop for Session<'_> {
    fn drop(&mut self) {
        let mut scopes = lock(&self.store.scopes);
        for name in &self.identity.scopes {
            let Some(scope) = scopes.by_name.get_mut(name) else {
                continue;
            };
            if let Some(peer) = scope.peers.get(&self.key)
                && self.owns(peer)
            {
                if !peer.failing.is_empty() && !self.identity.is_sidecar {
                    self.store.note_trouble(&peer.failing);
                }
                scope.peers.remove(&self.key);
            }
            scopes.tidy(name);
        }
        self.store.scaling.peers_changed();
        // A route may have been waiting for this very sidecar.
        self.store.reports.send_replace(());
    }
}

#[cfg(test)]
mod tests {
    use portico_ir::{Demand, Host};

    use super::*;
    use crate::{Publication, store::StreamKind};

    fn publish(store: &Store, resources: BTreeMap<Key, Option<Resource>>, held: BTreeMap<Key, bool>) {
        store.publish(Publication {
            resources,
            held,
            ..Publication::default()
        });
    }

    fn key(kind: Kind, name: &str) -> Key {
        Key {
            gateway: "edge".into(),
            kind,
            name: name.into(),
        }
    }

    fn join<'a>(store: &'a Store, pod: &str, is_sidecar: bool) -> Session<'a> {
        let marker = (key(Kind::Gateway, ""), Some(Resource::Gateway(Arc::default())));
        publish(store, [marker].into(), BTreeMap::new());
        let identity = Identity {
            scopes: vec!["edge".into()],
            pod: pod.into(),
            is_sidecar,
            ..Identity::default()
        };
        store.join(identity, StreamKind::Config)
    }

    fn removals(session: &Session) -> Vec<Name> {
        let changes = session.outstanding().unwrap().unwrap().into_iter();
        changes
            .filter(|(_, new)| new.is_none())
            .map(|(key, _)| key.name)
            .collect()
    }

    #[test]
    fn a_proxy_keeps_what_is_held_although_this_replica_never_had_it() {
        let store = Store::default();
        let session = join(&store, "proxy", false);
        let listener = key(Kind::Listener, "https");
        publish(&store, BTreeMap::new(), [(listener.clone(), true)].into());
        let running = [
            listener.clone(),
            key(Kind::Certificate, "tls"),
            key(Kind::Route, "gone"),
        ];
        session.have(running.map(|key| (key, Some(1))).into()).unwrap();
        assert_eq!(removals(&session), ["gone".into()]);

        publish(&store, BTreeMap::new(), [(listener, false)].into());
        assert_eq!(removals(&session), ["tls", "https", "gone"].map(Name::from));
    }

    #[test]
    fn a_new_proxy_gets_the_version_from_before_the_hold() {
        let store = Store::default();
        let host = key(Kind::Host, "shop.test");
        let resource = Resource::Host(Arc::new(Host {
            owner: "shop".into(),
            certificate: None,
        }));
        publish(&store, [(host.clone(), Some(resource))].into(), BTreeMap::new());
        publish(&store, [(host.clone(), None)].into(), [(host.clone(), true)].into());
        let changes = join(&store, "proxy", false).outstanding().unwrap().unwrap();
        assert!(changes.iter().any(|(key, new)| *key == host && new.is_some()));
    }

    #[test]
    fn a_gateway_that_changes_fleets_takes_its_resources_along_and_empties_no_proxy() {
        let store = Store::default();
        let own = join(&store, "own", false);
        let identity = Identity {
            scopes: vec!["fleet".into()],
            pod: "shared".into(),
            ..Identity::default()
        };
        let shared = store.join(identity, StreamKind::Config);
        let move_to = |fleet: Option<&str>, is_known: bool| {
            store.publish(Publication {
                resources: [(
                    marker(&"fleet".into()),
                    is_known.then(|| Resource::Gateway(Arc::default())),
                )]
                .into(),
                fleets: [("edge".into(), fleet.map(Name::from))].into(),
                ..Publication::default()
            });
        };

        move_to(Some("fleet"), true);
        assert!(own.outstanding().unwrap().is_none());
        let changes = shared.outstanding().unwrap().unwrap();
        assert_eq!(changes.len(), 2);
        shared
            .have(
                changes
                    .into_iter()
                    .map(|(key, new)| (key, Some(new.unwrap().0)))
                    .collect(),
            )
            .unwrap();

        move_to(None, true);
        assert_eq!(removals(&shared), [Name::default()]);
        assert_eq!(own.outstanding().unwrap().unwrap().len(), 1);
        move_to(None, false);
        assert!(shared.outstanding().unwrap().is_none());
    }

    #[test]
    fn a_sidecar_can_leave_only_a_little_behind() {
        let store = Store::default();
        let session = join(&store, "sidecar", true);
        let strays = (0..50_000).map(|index| (key(Kind::Route, &index.to_string()), Some(1)));
        session.have(strays.collect()).unwrap();
        session.done().unwrap();
        assert!((1000..6000).contains(&removals(&session).len()));
        assert_eq!(session.done(), None, "the rest need another stream");
    }

    #[test]
    fn a_ready_proxy_with_no_stream_has_confirmed_nothing() {
        let store = Store::default();
        let session = join(&store, "near", false);
        let backend = serde_json::json!({"Backend": {"protocol": "Http1", "endpoints": {}, "settings":
            {"scaling": {"workload": "web", "max_pending": 1, "start_timeout_ms": 1}}}});
        let backend = (key(Kind::Backend, "web"), serde_json::from_value(backend).ok());
        publish(&store, [backend].into(), BTreeMap::new());
        let parked = Demand {
            workload: "web".into(),
            requests: 0,
            is_parked: true,
        };
        session.demand(vec![parked]).unwrap();
        store.set_ready("edge".into(), vec!["near".into()]);
        assert!(store.load("web").is_parked);
        store.set_ready("edge".into(), vec!["near".into(), "cut-off".into()]);
        assert!(!store.load("web").is_parked);
    }
}
