//! Keyed storage. It cannot be scanned, and tasks can read it only through a [`Cx`](super::Cx).

use std::{
    hash::{BuildHasher, Hash},
    num::NonZeroU64,
};

use foldhash::{HashMap, quality::RandomState};

/// The hash of a key in a table. A collision wakes a task for nothing, and does no other harm.
pub(crate) type Dependency = NonZeroU64;

#[derive(Clone, Copy, Default)]
pub(crate) struct Changed {
    value: Option<Dependency>,
    first: Option<Dependency>,
    /// An index key got its first member, or lost its last.
    pub is_first_or_last: bool,
}

impl Changed {
    pub fn is_any(self) -> bool {
        self.value.is_some()
    }

    pub fn dependencies(self) -> impl Iterator<Item = Dependency> {
        self.value.into_iter().chain(self.first)
    }
}

#[derive(Clone, Copy, Hash)]
pub(super) enum Aspect {
    Value,
    First,
}

pub(crate) struct Table<K, V> {
    rows: HashMap<K, V>,
    /// Seeded per table, which keeps equal keys of different tables apart.
    hasher: RandomState,
}

/// Sorted members by key.
pub(crate) type Index<K, V> = Table<K, Vec<V>>;

impl<K, V> Default for Table<K, V> {
    fn default() -> Self {
        Self {
            rows: HashMap::default(),
            hasher: RandomState::default(),
        }
    }
}

impl<K: Hash + Eq, V> Table<K, V> {
    pub(super) fn dependency(&self, key: &K, aspect: Aspect) -> Dependency {
        NonZeroU64::MIN | self.hasher.hash_one((key, aspect))
    }

    /// For the tools, and never for a task.
    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.rows.iter()
    }

    /// For the translator's inputs. A task must read through its context, or it would not be woken.
    pub fn peek(&self, key: &K) -> Option<&V> {
        self.rows.get(key)
    }

    pub fn contains(&self, key: &K) -> bool {
        self.rows.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub fn set(&mut self, key: K, value: Option<V>) -> Changed
    where
        V: PartialEq,
    {
        if self.rows.get(&key) == value.as_ref() {
            return Changed::default();
        }
        let changed = Changed {
            value: Some(self.dependency(&key, Aspect::Value)),
            ..Changed::default()
        };
        match value {
            Some(value) => self.rows.insert(key, value),
            None => self.rows.remove(&key),
        };
        changed
    }
}

impl<K: Clone + Hash + Eq, V: Clone + Ord> Index<K, V> {
    /// A member that two tasks link is held twice.
    pub fn link(&mut self, key: &K, member: &V, present: bool) -> Changed {
        let members = self.rows.entry(key.clone()).or_insert_with(|| Vec::with_capacity(1));
        let at = members.partition_point(|earlier| earlier < member);
        if present {
            members.insert(at, member.clone());
        } else if members.get(at) == Some(member) {
            members.remove(at);
        }
        let is_first_or_last = members.len() == usize::from(present);
        if members.is_empty() {
            self.rows.remove(key);
        }
        let first = (at == 0).then(|| self.dependency(key, Aspect::First));
        Changed {
            value: Some(self.dependency(key, Aspect::Value)),
            first,
            is_first_or_last,
        }
    }
}
