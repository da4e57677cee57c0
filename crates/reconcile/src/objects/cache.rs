//! The latest that is known of each object, from a watch and from the replies to our writes. The two can come in any order.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use portico_api::NamespacedName;

use crate::{Meta, Stored};

/// Far more deletions than a watch delivers while one write is under way.
const REMEMBERED_DELETIONS: usize = 1024;

pub(super) struct Cache<T> {
    entries: BTreeMap<NamespacedName, Entry<T>>,
    /// Their uids, the oldest first.
    deleted: VecDeque<String>,
}

struct Entry<T> {
    object: Arc<Stored<T>>,
    applied: Option<Applied>,
}

#[derive(Clone, Copy, PartialEq)]
struct Applied {
    /// Of what we sent.
    digest: u128,
    /// What the object had then.
    fingerprint: u128,
}

impl<T> Default for Cache<T> {
    fn default() -> Self {
        Self {
            entries: BTreeMap::new(),
            deleted: VecDeque::new(),
        }
    }
}

fn version(meta: &Meta) -> u64 {
    let version = meta.resource_version.as_ref();
    version.and_then(|version| version.parse().ok()).unwrap_or(u64::MAX)
}

impl<T> Cache<T> {
    pub fn get(&self, name: &NamespacedName) -> Option<&Arc<Stored<T>>> {
        self.entries.get(name).map(|entry| &entry.object)
    }

    /// In the order of their names, from the first of this namespace.
    pub fn from(&self, namespace: &str) -> impl Iterator<Item = &Arc<Stored<T>>> {
        let entries = self.entries.range(NamespacedName::new(namespace, "")..);
        entries.map(|(_, entry)| &entry.object)
    }

    /// Returns the newer of this version and the known one.
    pub fn record_seen(&mut self, object: Stored<T>) -> Arc<Stored<T>> {
        let object = Arc::new(object);
        let entry = self.entries.entry(object.meta.key()).or_insert_with(|| Entry {
            object: object.clone(),
            applied: None,
        });
        if version(&object.meta) >= version(&entry.object.meta) {
            entry.object = object;
        }
        entry.object.clone()
    }

    /// A reply that comes after the watch's news of a deletion must not bring the object back.
    pub fn record_written(&mut self, object: Stored<T>) -> Arc<Stored<T>> {
        if self.deleted.iter().any(|uid| uid == object.meta.uid()) {
            return Arc::new(object);
        }
        self.record_seen(object)
    }

    pub fn record_gone(&mut self, name: &NamespacedName) {
        let Some(entry) = self.entries.remove(name) else {
            return;
        };
        if self.deleted.len() == REMEMBERED_DELETIONS {
            self.deleted.pop_front();
        }
        self.deleted.push_back(entry.object.meta.uid().into());
    }

    pub fn record_applied(&mut self, name: &NamespacedName, digest: u128, fingerprint: u128) {
        if let Some(entry) = self.entries.get_mut(name) {
            entry.applied = Some(Applied { digest, fingerprint });
        }
    }

    /// The object, if we last applied this to it and nobody has changed it since.
    pub fn unchanged(&self, name: &NamespacedName, digest: u128) -> Option<Arc<Stored<T>>> {
        let entry = self.entries.get(name)?;
        let fingerprint = entry.object.fingerprint;
        (entry.applied == Some(Applied { digest, fingerprint })).then(|| entry.object.clone())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Opaque;

    fn object(uid: &str, version: &str) -> Stored<Opaque> {
        Stored::decode(&json!({"metadata": {"namespace": "ns", "name": "a", "uid": uid, "resourceVersion": version}}))
    }

    #[test]
    fn a_late_reply_neither_undoes_a_change_nor_revives_a_deleted_object() {
        let name = NamespacedName::new("ns", "a");
        let mut cache = Cache::default();
        cache.record_seen(object("first", "7"));
        assert_eq!(version(&cache.record_written(object("first", "5")).meta), 7);

        cache.record_gone(&name);
        cache.record_written(object("first", "8"));
        assert!(cache.get(&name).is_none());

        cache.record_written(object("second", "9"));
        assert_eq!(cache.get(&name).unwrap().meta.uid(), "second");
    }
}
