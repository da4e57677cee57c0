//! A hash map that is cheap to clone. An edit copies one shard, and only if an older snapshot has it too.
//!
//! A persistent trie would copy less, but takes more cache misses for each lookup, and more memory.

use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use foldhash::{HashMap, fast::RandomState};

const SHARDS: usize = 128;

pub struct ShardedMap<K, V> {
    hasher: RandomState,
    shards: Arc<[Arc<HashMap<K, V>>; SHARDS]>,
}

impl<K, V> Clone for ShardedMap<K, V> {
    fn clone(&self) -> Self {
        Self {
            hasher: self.hasher.clone(),
            shards: self.shards.clone(),
        }
    }
}

impl<K, V> Default for ShardedMap<K, V> {
    fn default() -> Self {
        let empty = Arc::<HashMap<K, V>>::default();
        let shards = std::array::from_fn(|_| empty.clone());
        Self {
            hasher: RandomState::default(),
            shards: Arc::new(shards),
        }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> ShardedMap<K, V> {
    fn shard_index(&self, key: &K) -> usize {
        self.hasher.hash_one(key) as usize % SHARDS
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.shards[self.shard_index(key)].get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.shards.iter().flat_map(|shard| shard.keys())
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.shards.iter().flat_map(|shard| shard.values())
    }

    /// The part that has `key`, or would.
    pub fn shard_mut(&mut self, key: &K) -> &mut HashMap<K, V> {
        let index = self.shard_index(key);
        Arc::make_mut(&mut Arc::make_mut(&mut self.shards)[index])
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.shard_mut(&key).insert(key, value);
    }

    pub fn remove(&mut self, key: &K) {
        // Asking for the shard would copy it.
        if self.get(key).is_some() {
            self.shard_mut(key).remove(key);
        }
    }
}
