//! Finds the most specific hostname pattern for a host.

use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use foldhash::quality::RandomState;
use portico_ir::{Name, hostname};
use portico_net::ShardedMap;

/// Values by hostname pattern, within a scope such as a port.
pub struct HostTable<S, T> {
    hasher: RandomState,
    lengths: Lengths,
    /// By the hash of scope and hostname, so that a lookup need not build a key.
    entries: ShardedMap<u64, Arc<HostEntry<S, T>>>,
}

struct HostEntry<S, T> {
    scope: S,
    pattern: Name,
    value: T,
}

impl<S, T> Default for HostTable<S, T> {
    fn default() -> Self {
        Self {
            hasher: RandomState::default(),
            lengths: Lengths::default(),
            entries: ShardedMap::default(),
        }
    }
}

impl<S, T> Clone for HostTable<S, T> {
    fn clone(&self) -> Self {
        Self {
            hasher: self.hasher.clone(),
            lengths: self.lengths,
            entries: self.entries.clone(),
        }
    }
}

impl<S: Copy + Eq + Hash, T> HostTable<S, T> {
    fn slot(&self, scope: S, index_key: &str) -> u64 {
        self.hasher.hash_one((scope, index_key))
    }

    pub fn insert(&mut self, scope: S, pattern: &Name, value: T) {
        let slot = self.slot(scope, hostname::index_key(pattern));
        self.lengths.add(pattern);
        self.entries.insert(
            slot,
            Arc::new(HostEntry {
                scope,
                pattern: pattern.clone(),
                value,
            }),
        );
    }

    pub fn remove(&mut self, scope: S, pattern: &str) {
        self.entries.remove(&self.slot(scope, hostname::index_key(pattern)));
    }

    pub fn find(&self, scope: S, host: &str) -> Option<&T> {
        // Often no listener has a hostname, and then the host need not be taken apart.
        let host = if self.lengths.fits_only_any(host) { "" } else { host };
        for candidate in self.lengths.candidates(host) {
            if let Some(entry) = self.entries.get(&self.slot(scope, candidate))
                && entry.scope == scope
                && hostname::index_key(&entry.pattern) == candidate
            {
                return Some(&entry.value);
            }
        }
        None
    }

    /// All the values whose pattern covers the host, the most specific first.
    pub fn find_all(&self, scope: S, host: &str) -> impl Iterator<Item = &T> {
        hostname::candidates(host).filter_map(move |candidate| {
            let entry = self.entries.get(&self.slot(scope, candidate))?;
            let is_it = entry.scope == scope && hostname::index_key(&entry.pattern) == candidate;
            is_it.then_some(&entry.value)
        })
    }
}

/// Spares a host the lookups for those of its suffixes that no pattern is as long as.
///
/// It never forgets, and long hostnames share bits. Either costs a lookup at worst.
#[derive(Clone, Copy, Default)]
pub(crate) struct Lengths(u64);

impl Lengths {
    fn bit(index_key: &str) -> u64 {
        1 << (index_key.len() % 64)
    }

    pub fn add(&mut self, pattern: &str) {
        self.0 |= Self::bit(hostname::index_key(pattern));
    }

    /// Whether only the pattern for any host can cover this one.
    fn fits_only_any(self, host: &str) -> bool {
        self.0 == Self::bit("") && host.len() < 64
    }

    /// Those of [`hostname::candidates`] that may have been added.
    pub fn candidates(self, host: &str) -> impl Iterator<Item = &str> {
        hostname::candidates(host).filter(move |key| self.0 & Self::bit(key) != 0)
    }
}
