//! What must outlive the process: accounts, orders in flight, pauses, and the counts that keep within the CA's limits.
//!
//! It holds URLs that the client calls and counts that cap it, so no requester may be able to edit it. Each record is
//! JSON of its own, named by its table and a digest of its key.

mod entry;
mod table;

use std::collections::BTreeMap;

use portico_api::{Name, NamespacedName, acme::Progress};
use serde::{Deserialize, Serialize};

pub(crate) use self::entry::{Certified, Entry, Order, TxtRecord};
use self::table::Table;
use crate::{Records, budget::Charge};

/// Its key among the namespaces.
pub(crate) const INSTALLATION: &str = "";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub directory: String,
    pub email: String,
    /// As instant-acme writes them.
    pub credentials: serde_json::Value,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Namespace {
    /// The times of its orders.
    pub placed: Vec<i64>,
    /// The same from the ledgers of the first format, by tenant.
    pub placed_earlier: BTreeMap<Name, Vec<i64>>,
    pub check: CheckRecord,
}

/// What is known of the check that comes before the CA's.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum CheckRecord {
    #[default]
    Untried,
    /// Certificates came without it, and it has never passed. It may be blind here.
    Doubted,
    Passed,
}

pub(crate) struct Ledger {
    /// By issuer.
    pub accounts: Table<Account>,
    /// By `NAMESPACE/SECRET`.
    pub certificates: Table<Entry>,
    /// By directory and registered domain, with a space between.
    pub domains: Table<Vec<Charge>>,
    pub namespaces: Table<Namespace>,
}

impl Ledger {
    pub fn new(records: &Records) -> Self {
        Self {
            accounts: Table::new("account", records),
            certificates: Table::new("certificate", records),
            domains: Table::new("domain", records),
            namespaces: Table::new("namespace", records),
        }
    }

    pub fn each_certificate(&self, mut visit: impl FnMut(NamespacedName, &Entry)) {
        self.certificates.each(|key, entry| {
            if let Some((namespace, name)) = key.split_once('/') {
                visit(NamespacedName::new(namespace, name), entry);
            }
        });
    }
}

/// By Secret, for the tools.
pub fn progress_in(records: &Records) -> BTreeMap<NamespacedName, Progress> {
    let mut all = BTreeMap::new();
    Ledger::new(records).each_certificate(|secret, entry| {
        all.insert(secret, entry.progress.clone());
    });
    all
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use portico_testkit::surface::{fixtures, shape};
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn no_field_is_lost_from_a_releases_ledger() {
        for fixture in fixtures("acme-ledger-v2.json") {
            let secrets: Value = serde_json::from_slice(&fixture).unwrap();
            let mut records = Records::new();
            for secret in secrets["items"].as_array().unwrap() {
                let name = secret["metadata"]["name"].as_str().unwrap().trim_start_matches("acme-");
                let text = secret["data"]["record.json"].as_str().unwrap();
                records.insert(name.into(), BASE64_STANDARD.decode(text).unwrap());
            }
            assert!(!records.is_empty());
            let ledger = Ledger::new(&records);
            for (name, bytes) in &records {
                let record: Value = serde_json::from_slice(bytes).unwrap();
                let key = record["key"].as_str().unwrap();
                let kept = match name.split_once('-').unwrap().0 {
                    "account" => json!(ledger.accounts.get(key)),
                    "certificate" => json!(ledger.certificates.get(key)),
                    "domain" => json!(ledger.domains.get(key)),
                    _ => json!(ledger.namespaces.get(key)),
                };
                assert!(shape("", &record["value"]).is_subset(&shape("", &kept)), "{name}");
            }
        }
    }
}
