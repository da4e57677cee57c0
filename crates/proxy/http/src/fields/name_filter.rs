//! Tells that a message lacks a field without looking at its fields. Most lookups are for one that is absent.

/// It has a bit for each name that a message has had. Names share bits, and none is ever cleared.
#[derive(Clone, Copy)]
pub(super) struct NameFilter {
    seen: u64,
    seen_again: u64,
    /// Those that came, and were not added by the proxy.
    received: u64,
}

/// All the spellings that CGI takes for one name have the same.
fn bit(name: &[u8]) -> u64 {
    let initial = match name.first() {
        Some(byte) if byte.is_ascii_alphabetic() => byte.to_ascii_lowercase(),
        _ => 0,
    };
    1 << ((name.len() + 11 * usize::from(initial)) % 64)
}

impl NameFilter {
    pub const EMPTY: Self = Self {
        seen: 0,
        seen_again: 0,
        received: 0,
    };

    pub fn add(&mut self, name: &[u8]) {
        let bit = bit(name);
        self.seen_again |= self.seen & bit;
        self.seen |= bit;
    }

    /// Notes that all the names so far have come from the peer.
    pub fn end_received(&mut self) {
        self.received = self.seen;
    }

    pub fn may_have_received(self, name: &[u8]) -> bool {
        self.received & bit(name) != 0
    }

    pub fn may_have(self, name: &[u8]) -> bool {
        self.seen & bit(name) != 0
    }

    pub fn may_have_several(self, name: &[u8]) -> bool {
        self.seen_again & bit(name) != 0
    }
}
