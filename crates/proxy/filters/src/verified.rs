//! The tokens or the sessions that one thread has verified. A client sends the same one for minutes, and verifying it
//! costs more than the rest of its request.

use std::{
    cell::RefCell,
    hash::BuildHasher,
    rc::Rc,
    time::{Duration, SystemTime},
};

use foldhash::{HashMap, quality::RandomState};
use portico_net::{
    Id,
    budget::{self, Charge, Pressure},
};
use serde_json::Value;

const MOST_BYTES: usize = 8 << 20;
/// What an entry takes beside its token and its claims.
const ENTRY_BYTES: usize = 256;
/// A node of a JSON object, which has room for 11 members and holds at least 5 unless it is the only one.
const NODE_BYTES: usize = 640;
/// Even a token that never expires is forgotten after this long.
const LONGEST_KEPT: Duration = Duration::from_secs(300);

/// What verifying a token has found.
pub(crate) trait Verdict {
    /// About how much memory it takes.
    fn footprint(&self) -> usize;

    /// Since 1970. After that, the token is verified anew each time.
    fn expiry(&self) -> Option<Duration>;
}

pub(crate) struct Verified<V>(RefCell<Tokens<V>>);

struct Tokens<V> {
    hasher: RandomState,
    /// By the hash of filter and token. A guess is thus never compared with a real token, byte by byte, to be timed.
    entries: HashMap<u64, Entry<V>>,
    bytes: usize,
}

struct Entry<V> {
    filter: Id,
    token: Box<[u8]>,
    verdict: Rc<V>,
    until: SystemTime,
    charge: Charge,
}

impl<V> Default for Verified<V> {
    fn default() -> Self {
        Self(RefCell::new(Tokens {
            hasher: RandomState::default(),
            entries: HashMap::default(),
            bytes: 0,
        }))
    }
}

impl<V: Verdict> Verified<V> {
    /// `filter` stands for all of a filter's settings, so another filter's verdict is never found.
    pub fn get(&self, filter: Id, token: &[u8], now: SystemTime) -> Option<Rc<V>> {
        let tokens = self.0.borrow();
        let entry = tokens.entries.get(&tokens.hasher.hash_one((filter, token)))?;
        let holds = entry.filter == filter && *entry.token == *token && now < entry.until;
        holds.then(|| entry.verdict.clone())
    }

    pub fn insert(&self, filter: Id, token: &[u8], verdict: &Rc<V>, now: SystemTime) {
        if budget::memory_pressure() > Pressure::Low {
            return;
        }
        let tokens = &mut *self.0.borrow_mut();
        let bytes = ENTRY_BYTES + token.len() + verdict.footprint();
        if bytes > MOST_BYTES / 8 {
            return;
        }
        while tokens.bytes + bytes > MOST_BYTES {
            // Chance needs no bookkeeping, and keeps some use when there are more clients than room.
            tokens.retain(|_| fastrand::u8(..4) > 0);
        }
        let latest = now + LONGEST_KEPT;
        let expiry = verdict
            .expiry()
            .and_then(|time| SystemTime::UNIX_EPOCH.checked_add(time));
        let entry = Entry {
            filter,
            token: token.into(),
            verdict: verdict.clone(),
            until: expiry.map_or(latest, |expiry| expiry.min(latest)),
            charge: Charge::unowned(bytes),
        };
        tokens.bytes += bytes;
        if let Some(replaced) = tokens.entries.insert(tokens.hasher.hash_one((filter, token)), entry) {
            tokens.bytes -= replaced.charge.bytes();
        }
    }

    pub fn sweep(&self) {
        let now = SystemTime::now();
        self.0.borrow_mut().retain(|entry| now < entry.until);
    }

    pub fn clear(&self) {
        self.0.swap(&Self::default().0);
    }
}

impl<V> Tokens<V> {
    fn retain(&mut self, mut is_kept: impl FnMut(&Entry<V>) -> bool) {
        self.entries.retain(|_, entry| is_kept(entry));
        self.bytes = self.entries.values().map(|entry| entry.charge.bytes()).sum();
    }
}

/// About how much memory it takes beyond its own place. The parser has limited its depth.
pub(crate) fn footprint(value: &Value) -> usize {
    match value {
        Value::Null | Value::Bool(_) | Value::Number(_) => 0,
        Value::String(text) => text.capacity(),
        Value::Array(items) => items.capacity() * size_of::<Value>() + items.iter().map(footprint).sum::<usize>(),
        Value::Object(members) => {
            let contents = members.iter().map(|(name, value)| name.len() + footprint(value));
            members.len().div_ceil(5) * NODE_BYTES + contents.sum::<usize>()
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FILTER: Id = Id([1, 1]);

    impl Verdict for Value {
        fn footprint(&self) -> usize {
            footprint(self)
        }

        fn expiry(&self) -> Option<Duration> {
            self["exp"].as_u64().map(Duration::from_secs)
        }
    }

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    #[test]
    fn a_verdict_ends_when_its_token_expires() {
        for (claims, end) in [
            (json!({"exp": 1060}), 1060),
            (json!({"exp": u64::MAX}), 1300),
            (json!({}), 1300),
        ] {
            let tokens = Verified::default();
            tokens.insert(FILTER, b"a", &Rc::new(claims), at(1000));
            assert!(tokens.get(FILTER, b"a", at(end - 1)).is_some());
            assert!(tokens.get(FILTER, b"a", at(end)).is_none());
        }
    }

    #[test]
    fn a_verdict_is_for_one_token_and_one_filter() {
        let tokens = Verified::default();
        tokens.insert(FILTER, b"a", &Rc::new(json!({})), at(0));
        assert!(tokens.get(FILTER, b"b", at(0)).is_none());
        assert!(tokens.get(Id([1, 2]), b"a", at(0)).is_none());
    }

    #[test]
    fn claims_count_for_the_memory_that_they_take() {
        let tokens = Verified::default();
        let nested = Rc::new(json!({"roles": vec![json!({"a": 0}); 100]}));
        for number in 0..1000 {
            tokens.insert(FILTER, number.to_string().as_bytes(), &nested, at(0));
        }
        assert!(tokens.0.borrow().entries.len() <= MOST_BYTES / (100 * NODE_BYTES));
    }

    #[test]
    fn many_tokens_stay_within_the_bound() {
        let tokens = Verified::default();
        for number in 0..10_000 {
            let token = format!("{number:01000}");
            tokens.insert(FILTER, token.as_bytes(), &Rc::new(json!({})), at(0));
            assert!(tokens.get(FILTER, token.as_bytes(), at(0)).is_some());
        }
        let kept = tokens.0.borrow().entries.len() * (ENTRY_BYTES + 1000);
        assert!((MOST_BYTES / 2..=MOST_BYTES).contains(&kept), "{kept}");
    }
}
