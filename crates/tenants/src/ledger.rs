//! A tenant's ACME account and orders, in one Secret of the controller's own namespace.
//!
//! They hold URLs that the controller calls, and the counts that cap it, so the tenant must not be able to edit them.
//! Each entry of the Secret is JSON: `account`, `placed`, and `certificate.NAME` for each Secret that we make.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api,
    api::{DeleteParams, DynamicObject, Patch, PatchParams},
};
use portico_api::{Name, NamespacedName};
use portico_reconcile::{
    FIELD_MANAGER, Failure,
    backoff::{self, bounded},
    lock,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::Term;

const ENTRY: &str = "certificate.";
/// The Secret's type. A later format gets another.
const FORMAT: &str = "portico.dev/acme-ledger-v1";
/// So that one tenant's hostnames hold up no other's.
const PARALLEL_ORDERS: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Entry {
    /// The directory that the Secret's certificate came from.
    pub issuer: Option<String>,
    /// A digest of what is being asked for. The rest is void when that changes.
    pub request: String,
    pub order: Option<Order>,
    pub failures: u32,
    /// In seconds since 1970.
    pub next_attempt: i64,
    pub error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    pub url: String,
    /// The certificate's, in PEM.
    pub key: String,
}

pub(crate) struct Ledger {
    api: Api<DynamicObject>,
    name: String,
    entries: Mutex<BTreeMap<String, Value>>,
    /// The Secrets whose orders are being worked on.
    busy: Mutex<BTreeSet<Name>>,
    /// Held while the account or the count of orders is read and written.
    pub turn: tokio::sync::Mutex<()>,
}

/// Marks a Secret as busy for as long as it lives.
pub(crate) struct Work<'a>(&'a Ledger, Name);

impl Drop for Work<'_> {
    fn drop(&mut self) {
        lock(&self.0.busy).remove(&self.1);
    }
}

fn parse(secret: &Secret) -> BTreeMap<String, Value> {
    let mut entries = BTreeMap::new();
    for (key, bytes) in secret.data.iter().flatten() {
        if let Ok(value) = serde_json::from_slice(&bytes.0) {
            entries.insert(key.clone(), value);
        }
    }
    entries
}

impl Term<'_> {
    pub(crate) async fn ledger(&self, uid: &Name) -> Result<Arc<Ledger>, Failure> {
        if let Some(known) = lock(&self.ledgers).get(uid) {
            return Ok(known.clone());
        }
        let name = NamespacedName::new(self.shared.namespace.clone(), format!("acme-{uid}"));
        let stored = self.secrets.fetch(&name).await?;
        let entries = stored.map(|secret| parse(&secret)).unwrap_or_default();
        let ledger = Ledger {
            api: self.secrets.api(&name.namespace),
            name: name.name.to_string(),
            entries: entries.into(),
            busy: Mutex::default(),
            turn: Default::default(),
        };
        Ok(lock(&self.ledgers).entry(uid.clone()).or_insert(ledger.into()).clone())
    }
}

impl Ledger {
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Option<T> {
        T::deserialize(lock(&self.entries).get(key)?).ok()
    }

    /// It is known here only once it is stored.
    pub async fn set(&self, key: &str, value: Option<Value>) -> Result<(), Failure> {
        if lock(&self.entries).is_empty() {
            let empty = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.name}, "type": FORMAT});
            bounded(
                self.api
                    .patch(&self.name, &PatchParams::apply(FIELD_MANAGER), &Patch::Apply(empty)),
            )
            .await?;
        }
        let patch =
            Patch::Merge(json!({"data": {key: value.as_ref().map(|value| BASE64_STANDARD.encode(value.to_string()))}}));
        if let Err(error) = bounded(self.api.patch(&self.name, &PatchParams::default(), &patch)).await {
            // Someone has deleted it, which is the way to start afresh.
            if backoff::code(&error) == Some(404) {
                lock(&self.entries).clear();
            }
            return Err(error.into());
        }
        match value {
            Some(value) => lock(&self.entries).insert(key.into(), value),
            None => lock(&self.entries).remove(key),
        };
        Ok(())
    }

    pub fn entry(&self, secret: &str) -> Entry {
        self.get(&format!("{ENTRY}{secret}")).unwrap_or_default()
    }

    pub async fn set_entry(&self, secret: &str, entry: Option<&Entry>) -> Result<(), Failure> {
        self.set(&format!("{ENTRY}{secret}"), entry.map(|entry| json!(entry)))
            .await
    }

    pub fn begin(&self, secret: &Name) -> Option<Work<'_>> {
        let mut busy = lock(&self.busy);
        (busy.len() < PARALLEL_ORDERS && busy.insert(secret.clone())).then(|| Work(self, secret.clone()))
    }

    pub fn idle_secrets(&self) -> Vec<Name> {
        let entries = lock(&self.entries);
        let busy = lock(&self.busy);
        entries
            .keys()
            .filter_map(|key| key.strip_prefix(ENTRY))
            .filter(|name| !busy.contains(*name))
            .map(Name::from)
            .collect()
    }

    /// Its entries stay in memory, so that an order which is still under way does not store it again.
    pub async fn close(&self) -> Result<(), Failure> {
        match bounded(self.api.delete(&self.name, &DeleteParams::default())).await {
            Err(error) if backoff::code(&error) != Some(404) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ledger_of_each_release_opens_whole() {
        for release in portico_testkit::surface::releases() {
            let secret: Secret =
                serde_json::from_slice(&std::fs::read(release.join("acme-ledger.json")).unwrap()).unwrap();
            let entries = parse(&secret);
            let entry = &entries[&format!("{ENTRY}edge-tls")];
            assert_eq!(json!(Entry::deserialize(entry).unwrap()), *entry);
            assert_eq!(secret.type_.as_deref(), Some(FORMAT));
            assert!(<(String, instant_acme::AccountCredentials)>::deserialize(&entries["account"]).is_ok());
            assert_eq!(Vec::<i64>::deserialize(&entries["placed"]).unwrap().len(), 1);
        }
    }
}
