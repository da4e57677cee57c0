//! Spares a host the lookups for those of its suffixes that no hostname is as long as.

use portico_ir::hostname;

/// It never forgets, and long hostnames share bits. Either costs a lookup at worst.
#[derive(Clone, Copy, Default)]
pub(super) struct Lengths(u64);

impl Lengths {
    fn bit(key: &str) -> u64 {
        1 << (key.len() % 64)
    }

    pub fn add(&mut self, pattern: &str) {
        self.0 |= Self::bit(hostname::index_key(pattern));
    }

    /// Those of [`hostname::candidates`] that may have been added.
    pub fn candidates(self, host: &str) -> impl Iterator<Item = &str> {
        hostname::candidates(host).filter(move |key| self.0 & Self::bit(key) != 0)
    }
}
