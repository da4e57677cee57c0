//! All that is stored for one Secret.

use std::collections::{BTreeMap, BTreeSet};

use portico_api::{
    Name,
    acme::{Progress, Setback, SetbackKind},
};
use serde::{Deserialize, Serialize};

use crate::{HOUR, MINUTE, now};

/// Five failures in the first hour is what a public CA allows for one name.
const REFUSAL_PAUSES: [i64; 6] = [5, 30, 3 * MINUTE, 20 * MINUTE, HOUR, 6 * HOUR];
/// For a failure that uses nothing up at the CA.
const OUTAGE_PAUSES: [i64; 5] = [5, 15, 30, MINUTE, 5 * MINUTE];

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    /// A digest of the issuer, the credentials and the annotation for a retry. A change ends the pauses.
    pub settings: String,
    pub progress: Progress,
    /// Failures in a row, by name. Those of the whole order have the empty name.
    pub refusals: BTreeMap<Name, u32>,
    pub outages: BTreeMap<Name, u32>,
    pub order: Option<Order>,
    /// Those that are in DNS, or may be.
    pub records: Vec<TxtRecord>,
    /// The URLs of the authorizations that its namespace has earned, by name.
    pub proofs: BTreeMap<Name, String>,
    pub certified: Option<Certified>,
    /// Those of its names that it has asked for ever since. No other namespace gets them.
    pub held: BTreeSet<Name>,
    /// A digest of its entry in a ledger of the first format, as that was taken over.
    pub earlier: Option<String>,
    /// Since when nobody asks for it.
    pub withdrawn: Option<i64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Order {
    pub directory: String,
    pub url: String,
    /// The certificate's, in PEM.
    pub key: String,
    pub placed: i64,
    /// The URLs of its authorizations.
    pub authorizations: BTreeSet<String>,
    /// The credentials of a tenant's own account, for an order that an earlier release placed.
    pub account: Option<serde_json::Value>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TxtRecord {
    pub name: String,
    pub value: String,
    /// `None` until the provider has confirmed it.
    pub added: Option<i64>,
    /// Whether a private zone may hide it from us.
    pub is_shadowed: bool,
}

/// The last certificate that we got. Unlike the Secret, this cannot be forged by a requester.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Certified {
    pub directory: String,
    pub names: BTreeSet<Name>,
    pub stored: i64,
    /// The id of the certificate that the Secret had before.
    pub replaced: Option<String>,
    /// Whether the CA had asked for it ahead of the usual time.
    pub was_early: bool,
}

fn pause(counts: &mut BTreeMap<Name, u32>, name: &str, pauses: &[i64]) -> i64 {
    let count = counts.entry(name.into()).or_default();
    let pause = pauses[(*count as usize).min(pauses.len() - 1)];
    *count = count.saturating_add(1);
    pause
}

impl Entry {
    pub fn has_certified(&self, name: &str) -> bool {
        self.certified
            .as_ref()
            .is_some_and(|certified| certified.names.contains(name))
    }

    /// Counts the refusal. The empty name stands for the whole order.
    pub fn after_refusal(&mut self, name: &str, cause: String) -> Setback {
        let pause = pause(&mut self.refusals, name, &REFUSAL_PAUSES);
        SetbackKind::OrderFailed.because(cause).until(now() + pause)
    }

    pub fn after_outage(&mut self, name: &str, cause: String) -> Setback {
        let pause = pause(&mut self.outages, name, &OUTAGE_PAUSES);
        SetbackKind::Unavailable.because(cause).until(now() + pause)
    }

    /// Those that the CA or a provider has set stay.
    pub fn end_pauses(&mut self) {
        let stays = |setback: &Setback| setback.kind == SetbackKind::RateLimited;
        if let Some(setback) = &self.progress.setback
            && !stays(setback)
        {
            self.progress.setback = None;
        }
        self.progress.names.retain(|_, setback| stays(setback));
        self.outages.clear();
    }

    /// Forgets what is known of the other names.
    pub fn keep_names(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.progress.names.retain(|name, _| is_kept(name));
        self.refusals.retain(|name, _| name.is_empty() || is_kept(name));
        self.outages.retain(|name, _| name.is_empty() || is_kept(name));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_refused_at_most_five_times_in_an_hour() {
        let mut entry = Entry::default();
        let mut elapsed = 0;
        let mut attempts = 0;
        while elapsed < HOUR {
            elapsed += entry.after_refusal("a.test", String::new()).next_try.unwrap() - now();
            attempts += 1;
        }
        assert_eq!(attempts, 5);
    }

    #[test]
    fn a_retry_ends_every_pause_but_the_cas() {
        let mut entry = Entry::default();
        let refusal = entry.after_refusal("a.test", "no".into());
        let limit = SetbackKind::RateLimited.because("later").until(now() + HOUR);
        entry.progress.names.insert("a.test".into(), refusal);
        entry.progress.setback = Some(limit.clone());
        entry.end_pauses();
        assert!(entry.progress.names.is_empty());
        assert_eq!(entry.progress.setback, Some(limit));
    }
}
