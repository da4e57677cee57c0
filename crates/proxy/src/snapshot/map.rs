//! A hash map that is cheap to clone. An edit copies one shard, and only if an older snapshot has it too.
//!
//! A persistent trie would copy less, but takes more cache misses for each lookup, and more memory.

use std::{
    hash::{BuildHasher, Hash},
    sync::Arc,
};

use foldhash::{HashMap, fast::RandomState};

const SHARDS: usize = 128;

#[derive(Clone)]
pub(super) struct Map<K, V> {
    hasher: RandomState,
    shards: Arc<[Arc<HashMap<K, V>>; SHARDS]>,
}

impl<K, V> Default for Map<K, V> {
    fn default() -> Self {
        let empty = Arc::<HashMap<K, V>>::default();
        Self {
            hasher: RandomState::default(),
            shards: std::array::from_fn(|_| empty.clone()).into(),
        }
    }
}

impl<K: Clone + Eq + Hash, V: Clone> Map<K, V> {
    fn place(&self, key: &K) -> usize {
        self.hasher.hash_one(key) as usize % SHARDS
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.shards[self.place(key)].get(key)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.shards.iter().flat_map(|shard| shard.keys())
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.shards.iter().flat_map(|shard| shard.values())
    }

    /// The part that has `key`, or would.
    pub fn shard_mut(&mut self, key: &K) -> &mut HashMap<K, V> {
        let place = self.place(key);
        Arc::make_mut(&mut Arc::make_mut(&mut self.shards)[place])
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.shard_mut(&key).insert(key, value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.get(key)?;
        self.shard_mut(key).remove(key)
    }
}
