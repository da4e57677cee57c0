//! Who a client has proved to be. Every method of authentication gives claims, and the claim `sub` is the subject.

use std::rc::Rc;

use http::{HeaderName, HeaderValue};
use portico_ir::{InField, InvalidSetting, Name};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Identity {
    /// In the order in which they were verified, which is that of their ranks.
    proofs: Vec<(Rank, Rc<Value>)>,
    /// The credentials that have been taken out of the request.
    withheld: Vec<(HeaderName, HeaderValue)>,
}

/// A policy's standing among those of a request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rank {
    /// The least specific has the lowest.
    pub place: u16,
    /// A digest of its name.
    pub namespace: u64,
}

impl Identity {
    pub(crate) fn add_claims(&mut self, rank: Rank, claims: Rc<Value>) {
        self.proofs.push((rank, claims));
    }

    /// For a method that knows no more than a name.
    pub(crate) fn add_subject(&mut self, rank: Rank, subject: &str) {
        self.add_claims(rank, Rc::new(json!({"sub": subject})));
    }

    /// In the order in which a policy of this rank prefers them: its own, the nearest above it, and then those below.
    /// So a route cannot put an identity of its choosing before a Gateway that has found one itself.
    fn proofs_for(&self, rank: Rank) -> impl Iterator<Item = &(Rank, Rc<Value>)> {
        let end_of_own = self.proofs.partition_point(|(own, _)| own.place <= rank.place);
        let (above, below) = self.proofs.split_at(end_of_own);
        above.iter().rev().chain(below)
    }

    pub(crate) fn claims_for(&self, rank: Rank) -> Option<&Value> {
        self.proofs_for(rank).next().map(|(_, claims)| &**claims)
    }

    /// The same, but with none that a more specific policy of another namespace has vouched for.
    pub(crate) fn trusted_claims_for(&self, rank: Rank) -> Option<&Value> {
        let is_trusted = |own: &Rank| own.place <= rank.place || own.namespace == rank.namespace;
        let (_, claims) = self.proofs_for(rank).find(|(own, _)| is_trusted(own))?;
        Some(claims)
    }

    pub(crate) fn claim_for(&self, rank: Rank, name: &str) -> Option<String> {
        self.proofs_for(rank).find_map(|(_, claims)| claim_text(claims, name))
    }

    /// For the Gateway's log: from the least specific policy that has verified it.
    pub fn claim(&self, name: &str) -> Option<String> {
        self.claim_for(Rank::default(), name)
    }

    pub(crate) fn withhold(&mut self, name: &HeaderName, value: HeaderValue) {
        self.withheld.push((name.clone(), value));
    }

    pub(crate) fn withheld(&self, name: &HeaderName) -> Option<&HeaderValue> {
        self.withheld
            .iter()
            .find(|(own, _)| own == name)
            .map(|(_, value)| value)
    }
}

/// A list of texts is joined with commas, and anything else that is not a text is JSON. Dots lead into nested claims.
fn claim_text(claims: &Value, name: &str) -> Option<String> {
    let value = match claims.get(name) {
        Some(value) => value,
        None => name.split('.').try_fold(claims, |outer, part| outer.get(part))?,
    };
    Some(match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    })
}

/// `claimsToHeaders`.
pub(crate) struct ClaimHeaders(Vec<(Name, HeaderName)>);

impl ClaimHeaders {
    pub fn new(pairs: &[(Name, Name)], field: &'static str) -> Result<Self, InvalidSetting> {
        let mut all = Vec::new();
        for (claim, header) in pairs {
            all.push((claim.clone(), header.parse::<HeaderName>().in_field(field)?));
        }
        Ok(Self(all))
    }

    pub fn names(&self) -> impl Iterator<Item = HeaderName> {
        self.0.iter().map(|(_, header)| header.clone())
    }

    /// In UTF-8. A claim with a line break or another control character is left out.
    pub fn values(&self, claims: &Value) -> Vec<(HeaderName, HeaderValue)> {
        let mut headers = Vec::new();
        for (claim, header) in &self.0 {
            if let Some(text) = claim_text(claims, claim)
                && let Ok(value) = HeaderValue::from_bytes(text.as_bytes())
            {
                headers.push((header.clone(), value));
            }
        }
        headers
    }
}
