//! The tokens that one thread has verified. A client sends the same one for minutes, and checking its signature costs
//! more than the rest of its request.

use std::{
    cell::RefCell,
    hash::BuildHasher,
    rc::{Rc, Weak},
    time::{Duration, SystemTime},
};

use foldhash::{HashMap, quality::RandomState};
use portico_ir::jwks::Key;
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
pub(super) struct Verdict {
    /// Its place among the filter's providers.
    pub provider: usize,
    /// If the provider's keys are fetched, the verdict holds only while these are the latest.
    pub fetched_keys: Option<Weak<[Key]>>,
    pub key_id: Option<String>,
    pub claims: Rc<Value>,
}

#[derive(Default)]
pub(crate) struct VerifiedTokens(RefCell<Tokens>);

#[derive(Default)]
struct Tokens {
    hasher: RandomState,
    /// By the hash of filter and token. A guess is thus never compared with a real token, byte by byte, to be timed.
    entries: HashMap<u64, Entry>,
    bytes: usize,
}

struct Entry {
    filter: Id,
    token: Box<str>,
    verdict: Rc<Verdict>,
    until: SystemTime,
    charge: Charge,
}

impl VerifiedTokens {
    /// `filter` stands for all of a filter's settings, so another filter's verdict is never found.
    pub(super) fn get(&self, filter: Id, token: &str, now: SystemTime) -> Option<Rc<Verdict>> {
        let tokens = self.0.borrow();
        let entry = tokens.entries.get(&tokens.hasher.hash_one((filter, token)))?;
        let holds = entry.filter == filter && *entry.token == *token && now < entry.until;
        holds.then(|| entry.verdict.clone())
    }

    pub(super) fn insert(&self, filter: Id, token: &str, verdict: &Rc<Verdict>, now: SystemTime) {
        if budget::memory_pressure() > Pressure::Low {
            return;
        }
        let tokens = &mut *self.0.borrow_mut();
        let bytes = ENTRY_BYTES + token.len() + footprint(&verdict.claims);
        if bytes > MOST_BYTES / 8 {
            return;
        }
        while tokens.bytes + bytes > MOST_BYTES {
            // Chance needs no bookkeeping, and keeps some use when there are more clients than room.
            tokens.retain(|_| fastrand::u8(..4) > 0);
        }
        let entry = Entry {
            filter,
            token: token.into(),
            verdict: verdict.clone(),
            until: expiry(&verdict.claims, now),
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
        self.0.take();
    }
}

impl Tokens {
    fn retain(&mut self, mut is_kept: impl FnMut(&Entry) -> bool) {
        self.entries.retain(|_, entry| is_kept(entry));
        self.bytes = self.entries.values().map(|entry| entry.charge.bytes()).sum();
    }
}

/// About how much memory it takes beyond its own place. The parser has limited its depth.
fn footprint(value: &Value) -> usize {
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

/// It has no leeway. Within that, the token is verified anew each time.
fn expiry(claims: &Value, now: SystemTime) -> SystemTime {
    let latest = now + LONGEST_KEPT;
    let Some(claim) = claims.get("exp") else {
        return latest;
    };
    let seconds = claim.as_f64().unwrap_or(0.0) as u64;
    match SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)) {
        Some(expiry) => expiry.min(latest),
        None => latest,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const FILTER: Id = Id([1, 1]);

    fn at(seconds: u64) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
    }

    fn verdict(claims: Value) -> Rc<Verdict> {
        Rc::new(Verdict {
            provider: 0,
            fetched_keys: None,
            key_id: None,
            claims: claims.into(),
        })
    }

    #[test]
    fn a_verdict_ends_when_its_token_expires() {
        for (claims, end) in [
            (json!({"exp": 1060}), 1060),
            (json!({"exp": 1060.9}), 1060),
            (json!({"exp": u64::MAX}), 1300),
            (json!({}), 1300),
        ] {
            let tokens = VerifiedTokens::default();
            tokens.insert(FILTER, "a", &verdict(claims), at(1000));
            assert!(tokens.get(FILTER, "a", at(end - 1)).is_some());
            assert!(tokens.get(FILTER, "a", at(end)).is_none());
        }
    }

    #[test]
    fn a_verdict_is_for_one_token_and_one_filter() {
        let tokens = VerifiedTokens::default();
        tokens.insert(FILTER, "a", &verdict(json!({})), at(0));
        assert!(tokens.get(FILTER, "b", at(0)).is_none());
        assert!(tokens.get(Id([1, 2]), "a", at(0)).is_none());
    }

    #[test]
    fn claims_count_for_the_memory_that_they_take() {
        let tokens = VerifiedTokens::default();
        let nested = verdict(json!({"roles": vec![json!({"a": 0}); 100]}));
        for number in 0..1000 {
            tokens.insert(FILTER, &number.to_string(), &nested, at(0));
        }
        assert!(tokens.0.borrow().entries.len() <= MOST_BYTES / (100 * NODE_BYTES));
    }

    #[test]
    fn many_tokens_stay_within_the_bound() {
        let tokens = VerifiedTokens::default();
        for number in 0..10_000 {
            let token = format!("{number:01000}");
            tokens.insert(FILTER, &token, &verdict(json!({})), at(0));
            assert!(tokens.get(FILTER, &token, at(0)).is_some());
        }
        let kept = tokens.0.borrow().entries.len() * (ENTRY_BYTES + 1000);
        assert!((MOST_BYTES / 2..=MOST_BYTES).contains(&kept), "{kept}");
    }
}
