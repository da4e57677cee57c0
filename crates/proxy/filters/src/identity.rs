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

/// A policy's place among those of a request. The least specific has the lowest.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct Rank(pub u16);

impl Identity {
    pub(crate) fn add_claims(&mut self, rank: Rank, claims: Rc<Value>) {
        self.proofs.push((rank, claims));
    }

    /// For a method that knows no more than a name.
    pub(crate) fn add_subject(&mut self, rank: Rank, subject: &str) {
        self.add_claims(rank, Rc::new(json!({"sub": subject})));
    }

    /// Those that a policy of this rank judges by: its own, or else the nearest from above, or else the first from
    /// below. So a route cannot put an identity of its choosing before a Gateway that has found one itself.
    pub(crate) fn claims_for(&self, rank: Rank) -> Option<&Value> {
        let nearest = self.proofs.iter().rfind(|(own, _)| *own <= rank);
        nearest.or(self.proofs.first()).map(|(_, claims)| &**claims)
    }

    /// From the most specific policy that has verified it.
    pub fn claim(&self, name: &str) -> Option<String> {
        self.proofs
            .iter()
            .rev()
            .find_map(|(_, claims)| claim_text(claims, name))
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
