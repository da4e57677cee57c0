//! For each object, the status that it has and the one that it should have. The latest value wins.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use portico_api::{
    Name, NamespacedName, ObjectKey,
    ingress::Note,
    status::{Condition, Detail, ParentStatus, Reason, Status, stored},
};
use portico_delivery::Store;
use portico_reconcile::backoff;
use portico_translate::{gateway_name, is_mesh_scope, route_key};
use serde::Deserialize;
use serde_json::Value;
use tokio::time::Instant;

use super::{Stored, live, merge};

/// How long a write waits for lagging proxies, so that an edit costs one write rather than two.
const GRACE: Duration = Duration::from_secs(1);

/// How long a new leader is given to find out for itself whether provisioning is refused.
const SETTLING: Duration = Duration::from_secs(10);

pub(super) struct Write {
    pub key: ObjectKey,
    pub stored: Box<Stored>,
    pub before: stored::Status,
    /// The fields to patch. `None` if there are only notes to announce.
    pub status: Option<Value>,
    /// Those of an Ingress that no Event has told of yet.
    pub notes: Vec<Note>,
    pub wanted: Option<Status>,
}

#[derive(Default)]
struct Entry {
    stored: Option<Box<Stored>>,
    wanted: Option<Arc<Status>>,
    is_dirty: bool,
    is_writing: bool,
    failures: u32,
    due: Option<Instant>,
}

/// A route that some proxy has not acknowledged.
struct Lag {
    since: Instant,
    conditions: Vec<Condition>,
}

pub(super) struct Board {
    store: Arc<Store>,
    entries: HashMap<ObjectKey, Entry>,
    queue: VecDeque<ObjectKey>,
    timers: BTreeSet<(Instant, ObjectKey)>,
    ready: HashMap<Name, Vec<Name>>,
    /// By Gateway and listener. A route that is attached to none stands under the empty name.
    routes: BTreeMap<(Name, Name), BTreeSet<ObjectKey>>,
    lagging: HashMap<ObjectKey, Lag>,
    /// By Ingress, for those that have notes.
    announced: HashMap<ObjectKey, Arc<Status>>,
    settled_at: Instant,
}

fn parents(status: Option<&Status>) -> impl Iterator<Item = &ParentStatus> {
    let all = match status.map(|status| &status.detail) {
        Some(Detail::Route { parents }) => &parents[..],
        _ => &[],
    };
    all.iter().filter(|parent| !parent.is_tenants)
}

fn places(status: Option<&Status>) -> impl Iterator<Item = (Name, Name)> {
    parents(status).flat_map(|parent| {
        let listeners = parent
            .listeners
            .iter()
            .cloned()
            .chain(parent.listeners.is_empty().then(Name::default));
        listeners.map(|listener| (gateway_name(&parent.gateway), listener))
    })
}

fn is_about_refusal(before: &stored::Status, wanted: Option<&Status>) -> bool {
    let mut stored = before.conditions.0.iter().chain(before.nested_conditions());
    let mut wanted = wanted.into_iter().flat_map(Status::conditions);
    stored.any(|condition| condition.has_reason(Reason::NoResources))
        || wanted.any(|(_, condition)| condition.reason == Reason::NoResources)
}

impl Board {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            entries: HashMap::new(),
            queue: VecDeque::new(),
            timers: BTreeSet::new(),
            ready: HashMap::new(),
            routes: BTreeMap::new(),
            lagging: HashMap::new(),
            announced: HashMap::new(),
            settled_at: Instant::now(),
        }
    }

    pub fn set_stored(&mut self, key: ObjectKey, stored: Option<Box<Stored>>) {
        self.entries.entry(key.clone()).or_default().stored = stored;
        self.mark(&key);
    }

    pub fn set_wanted(&mut self, key: ObjectKey, wanted: Option<Arc<Status>>) {
        let entry = self.entries.entry(key.clone()).or_default();
        for place in places(entry.wanted.as_deref()) {
            let routes = self.routes.entry(place.clone()).or_default();
            routes.remove(&key);
            if routes.is_empty() {
                self.routes.remove(&place);
            }
        }
        for place in places(wanted.as_deref()) {
            self.routes.entry(place).or_default().insert(key.clone());
        }
        entry.wanted = wanted;
        self.mark(&key);
    }

    pub fn set_ready(&mut self, gateway: &NamespacedName, pods: Vec<Name>) {
        let gateway = gateway_name(gateway);
        if self.ready.get(&gateway).map_or(&[][..], Vec::as_slice) != pods {
            if pods.is_empty() {
                self.ready.remove(&gateway)
            } else {
                self.ready.insert(gateway.clone(), pods)
            };
            self.mark_routes(&gateway, None);
        }
    }

    /// Those on one listener, or on any.
    pub fn mark_routes(&mut self, gateway: &Name, listener: Option<&Name>) {
        let following = self
            .routes
            .range((gateway.clone(), listener.cloned().unwrap_or_default())..);
        let own =
            following.take_while(|(place, _)| place.0 == *gateway && listener.is_none_or(|name| place.1 == *name));
        let keys: Vec<_> = own.flat_map(|(_, routes)| routes).cloned().collect();
        for key in keys {
            self.mark(&key);
        }
    }

    fn mark(&mut self, key: &ObjectKey) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        if entry.stored.is_none() && entry.wanted.is_none() {
            self.entries.remove(key);
            self.lagging.remove(key);
            self.announced.remove(key);
            // A follower never empties its queue.
            if self.queue.len() > 2 * self.entries.len() + 1024 {
                let mut seen = HashSet::new();
                self.queue
                    .retain(|key| self.entries.contains_key(key) && seen.insert(key.clone()));
            }
        } else if !std::mem::replace(&mut entry.is_dirty, true) && !entry.is_writing {
            self.queue.push_back(key.clone());
        }
    }

    /// The writes of an earlier term were abandoned, so everything is looked at again.
    pub fn begin_term(&mut self) {
        for entry in self.entries.values_mut() {
            entry.is_dirty = true;
            entry.is_writing = false;
        }
        self.queue = self.entries.keys().cloned().collect();
        self.lagging.clear();
        self.settled_at = Instant::now() + SETTLING;
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    fn schedule(&mut self, key: &ObjectKey, due: Instant) {
        if let Some(entry) = self.entries.get_mut(key) {
            if let Some(old) = entry.due.replace(due) {
                self.timers.remove(&(old, key.clone()));
            }
            self.timers.insert((due, key.clone()));
        }
    }

    pub fn recheck_lagging(&mut self) {
        for gateway in self.store.take_arrivals() {
            self.mark_routes(&gateway, None);
        }
        let mut moved = Vec::new();
        for (key, lag) in &self.lagging {
            let wanted = self.entries.get(key).and_then(|entry| entry.wanted.as_deref());
            if self.liveness(key, wanted, |_| false) != lag.conditions {
                moved.push(key.clone());
            }
        }
        for key in moved {
            self.mark(&key);
        }
    }

    fn liveness(
        &self,
        key: &ObjectKey,
        wanted: Option<&Status>,
        was_live: impl Fn(&ParentStatus) -> bool,
    ) -> Vec<Condition> {
        let judge = |parent: &ParentStatus| {
            let route = route_key(&parent.gateway, key);
            // No Service lists the sidecars, so those count that have a stream.
            let sidecars = is_mesh_scope(&parent.gateway).then(|| self.store.connected(&route.gateway));
            let pods = sidecars
                .as_ref()
                .or(self.ready.get(&route.gateway))
                .map_or(&[][..], Vec::as_slice);
            live::condition(
                parent,
                pods,
                self.store.progress(&route, &parent.listeners, pods),
                was_live(parent),
            )
        };
        parents(wanted).map(judge).collect()
    }

    /// Looks at one object. `None` when none is waiting.
    pub fn next(&mut self) -> Option<Option<Write>> {
        while self.next_due().is_some_and(|due| due <= Instant::now()) {
            if let Some((_, key)) = self.timers.pop_first() {
                self.mark(&key);
            }
        }
        let key = self.queue.pop_front()?;
        Some(self.plan(key))
    }

    fn plan(&mut self, key: ObjectKey) -> Option<Write> {
        let entry = self.entries.get_mut(&key).filter(|entry| !entry.is_writing)?;
        entry.is_dirty = false;
        let stored = entry.stored.clone()?;
        let mut wanted = entry.wanted.as_deref().cloned();
        let written = stored.status()?;
        let before = stored::Status::deserialize(&written).unwrap_or_default();
        if Instant::now() < self.settled_at && is_about_refusal(&before, wanted.as_ref()) {
            self.schedule(&key, self.settled_at);
            return None;
        }
        let generation = wanted.as_ref().map_or(0, |wanted| wanted.generation);
        let conditions = self.liveness(&key, wanted.as_ref(), |parent| {
            live::is_stored_true(&before, parent, generation)
        });
        let lag = self.lagging.remove(&key);
        if conditions
            .iter()
            .any(|condition| matches!(condition.reason, Reason::ProxiesLagging | Reason::Bypassed))
        {
            let since = lag.map_or_else(Instant::now, |lag| lag.since);
            self.lagging.insert(
                key.clone(),
                Lag {
                    since,
                    conditions: conditions.clone(),
                },
            );
            if since.elapsed() < GRACE {
                self.schedule(&key, since + GRACE);
                return None;
            }
        }
        if let Some(Detail::Route { parents }) = wanted.as_mut().map(|wanted| &mut wanted.detail) {
            let own = parents.iter_mut().filter(|parent| !parent.is_tenants);
            for (parent, live) in own.zip(conditions) {
                parent.conditions.push(live);
            }
        }
        let now = portico_reconcile::json::stamp(jiff::Timestamp::now());
        let fields = match &wanted {
            Some(wanted) => wanted.to_json(),
            None => merge::withdrawn(key.kind, &before, stored.has_our_programmed)?,
        };
        let status = merge::patch(key.kind, &written, fields, &now);
        let notes = self.take_new_notes(&key);
        if status.is_none() && notes.is_empty() {
            return None;
        }
        self.entries.get_mut(&key)?.is_writing = true;
        Some(Write {
            key,
            stored,
            before,
            status,
            notes,
            wanted,
        })
    }

    /// An Ingress's status cannot hold them, so a new leader announces them all once more.
    fn take_new_notes(&mut self, key: &ObjectKey) -> Vec<Note> {
        let earlier = self.announced.remove(key);
        let earlier = earlier
            .as_deref()
            .and_then(Status::ingress)
            .map_or(&[][..], |status| &status.notes);
        let Some(wanted) = self.entries.get(key).and_then(|entry| entry.wanted.as_ref()) else {
            return Vec::new();
        };
        let notes = wanted.ingress().map_or(&[][..], |status| &status.notes);
        if !notes.is_empty() {
            self.announced.insert(key.clone(), wanted.clone());
        }
        notes.iter().filter(|note| !earlier.contains(note)).cloned().collect()
    }

    pub fn written(&mut self, write: &Write, now_stored: Stored) {
        let Some(entry) = self.entries.get_mut(&write.key) else {
            return;
        };
        entry.failures = 0;
        if entry
            .stored
            .as_ref()
            .is_some_and(|stored| stored.resource_version == write.stored.resource_version)
        {
            entry.stored = Some(Box::new(now_stored));
        }
        self.finish(&write.key);
    }

    pub fn failed(&mut self, key: &ObjectKey) {
        let Some(entry) = self.entries.get_mut(key) else { return };
        entry.failures += 1;
        let due = Instant::now() + backoff::delay(entry.failures, Duration::from_secs(15));
        self.schedule(key, due);
        self.finish(key);
    }

    pub fn finish(&mut self, key: &ObjectKey) {
        if let Some(entry) = self.entries.get_mut(key) {
            entry.is_writing = false;
            self.queue.extend(entry.is_dirty.then(|| key.clone()));
        }
    }
}
