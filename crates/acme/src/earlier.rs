//! Takes over from the ledgers of the first format, in which each tenant had an account of its own.
//!
//! Such a ledger stays, and its entries are kept current, so that a rollback orders nothing again either. Each entry is
//! JSON: `account`, `placed`, and `certificate.NAME` for each Secret.

use std::{collections::BTreeSet, sync::Arc};

use portico_api::{
    Kind, Name,
    acme::{Issuer, Request, SetbackKind},
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    Records, WEEK,
    budget::Charge,
    hex_digest,
    ledger::{self, Certified, CheckRecord, Entry, INSTALLATION},
    now,
    stop::Stop,
    term::Term,
};

pub fn earlier_ledger_name(tenant_uid: &str) -> String {
    format!("acme-{tenant_uid}")
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct EarlierEntry {
    /// The directory that the Secret's certificate came from.
    issuer: Option<String>,
    request: String,
    order: Option<EarlierOrder>,
    failures: u32,
    next_attempt: i64,
    error: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct EarlierOrder {
    url: String,
    key: String,
}

/// With the directory.
type EarlierAccount = (String, Value);

fn read<T: DeserializeOwned>(records: &Records, key: &str) -> Option<T> {
    serde_json::from_slice(records.get(key)?).ok()
}

fn entry_key(request: &Request) -> String {
    format!("certificate.{}", request.secret.name)
}

fn digest(json: &[u8]) -> String {
    hex_digest(&String::from_utf8_lossy(json))
}

/// `names` are those of the Secret's certificate.
fn convert(earlier: EarlierEntry, account: Option<EarlierAccount>, names: BTreeSet<Name>, entry: &mut Entry) {
    if let Some(directory) = earlier.issuer {
        entry.held = names.clone();
        entry.certified = Some(Certified {
            directory,
            names,
            stored: 0,
            replaced: None,
            was_early: false,
        });
    }
    if let Some((order, (directory, credentials))) = earlier.order.zip(account) {
        entry.order = Some(ledger::Order {
            directory,
            url: order.url,
            key: order.key,
            placed: now(),
            authorizations: BTreeSet::new(),
            account: Some(credentials),
        });
    }
    if let Some(cause) = earlier.error {
        entry.refusals.insert(Name::default(), earlier.failures);
        entry.progress.setback = Some(SetbackKind::OrderFailed.because(cause).until(earlier.next_attempt));
    }
}

impl Term<'_> {
    /// It is empty for all but the tenants of an earlier release.
    async fn earlier_ledger(&self, request: &Request, issuer: &Issuer) -> Result<Arc<Records>, Stop> {
        if request.owner.kind != Kind::TenantGateway {
            return Ok(Arc::default());
        }
        let uid = &request.owner_uid;
        if let Some(known) = self.earlier.borrow().get(uid) {
            return Ok(known.clone());
        }
        let records = self.site.load_earlier(&earlier_ledger_name(uid)).await;
        let records = Arc::new(records.map_err(Stop::Unavailable)?);
        // There is no end to new tenants, so only those with a ledger are remembered.
        if !records.is_empty() {
            self.take_over_tenant(request, issuer, &records).await?;
            self.earlier.borrow_mut().insert(uid.clone(), records.clone());
        }
        Ok(records)
    }

    async fn take_over_tenant(&self, request: &Request, issuer: &Issuer, records: &Records) -> Result<(), Stop> {
        let ledger::Ledger {
            accounts, namespaces, ..
        } = &self.ledger;
        // The first tenant's account becomes the issuer's, so that an upgrade registers none.
        if let Some((directory, credentials)) = read::<EarlierAccount>(records, "account")
            && directory == issuer.directory
            && accounts.get(&request.issuer).directory != directory
        {
            let account = ledger::Account {
                directory,
                email: issuer.email.clone(),
                credentials,
            };
            accounts
                .update(self.site, &request.issuer, |stored| *stored = account)
                .await?;
        }
        let namespace = &*request.secret.namespace;
        let placed: Vec<i64> = read(records, "placed").unwrap_or_default();
        namespaces.edit(namespace, |record| {
            record.placed_earlier.insert(request.owner_uid.clone(), placed);
        });
        let mut entries = records.keys().filter_map(|key| read::<EarlierEntry>(records, key));
        let has_worked = entries.any(|entry| entry.issuer.is_some() || entry.order.is_some());
        for key in [namespace, INSTALLATION] {
            namespaces.edit(key, |record| {
                if has_worked && record.check == CheckRecord::Untried {
                    record.check = CheckRecord::Doubted;
                }
            });
            namespaces.save(self.site, key).await?;
        }
        Ok(())
    }

    /// It does so again after a rollback, if the earlier release has written meanwhile.
    pub(crate) async fn take_over(&self, request: &Request, issuer: &Issuer, entry: &mut Entry) -> Result<(), Stop> {
        let records = self.earlier_ledger(request, issuer).await?;
        let key = entry_key(request);
        let Some(earlier) = read::<EarlierEntry>(&records, &key) else {
            return Ok(());
        };
        let digest = records.get(&key).map(|json| digest(json));
        if entry.earlier == digest {
            return Ok(());
        }
        let mut names = BTreeSet::new();
        if let Ok(issued) = &request.current {
            let wanted = request.names.iter().map(|wanted| wanted.name.clone());
            names.extend(wanted.filter(|name| issued.covers(name)));
            if now() - issued.not_before < WEEK && earlier.issuer.as_ref() == Some(&issuer.directory) {
                let charge = Charge {
                    time: issued.not_before.min(now()),
                    namespace: request.secret.namespace.clone(),
                    id: issued.id.clone(),
                };
                self.record_charge(issuer, &names, charge).await?;
            }
        }
        convert(earlier, read(&records, "account"), names, entry);
        entry.earlier = digest;
        Ok(())
    }

    /// Tells the earlier ledger of a new certificate.
    pub(crate) async fn hand_back(&self, request: &Request, issuer: &Issuer, entry: &mut Entry) -> Result<(), Stop> {
        let records = self.earlier_ledger(request, issuer).await?;
        if records.is_empty() {
            return Ok(());
        }
        let key = entry_key(request);
        let current = EarlierEntry {
            issuer: Some(issuer.directory.clone()),
            ..EarlierEntry::default()
        };
        let json = serde_json::to_vec(&current).unwrap_or_default();
        let name = earlier_ledger_name(&request.owner_uid);
        let saved = self.site.save_earlier(&name, &key, json.clone()).await;
        saved.map_err(Stop::Unavailable)?;
        entry.earlier = Some(digest(&json));
        if let Some(known) = self.earlier.borrow_mut().get_mut(&request.owner_uid) {
            Arc::make_mut(known).insert(key, json);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_ledger_of_the_first_release_is_taken_over_whole() {
        let stored = portico_testkit::surface::fixtures("acme-ledger.json").remove(0);
        let secret: Value = serde_json::from_slice(&stored).unwrap();
        let mut records = Records::new();
        for (key, text) in secret["data"].as_object().unwrap() {
            records.insert(key.clone(), BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap());
        }
        let earlier: EarlierEntry = read(&records, "certificate.edge-tls").unwrap();
        assert_eq!(Some(json!(earlier)), read(&records, "certificate.edge-tls"));
        assert_eq!(read(&records, "placed"), Some(vec![1_798_000_000]));

        let mut entry = Entry::default();
        convert(earlier, read(&records, "account"), ["a.test".into()].into(), &mut entry);
        let order = entry.order.as_ref().unwrap();
        assert_eq!((&*order.url, &*order.key), ("https://ca.test/order/1", "not a key"));
        assert!(instant_acme::AccountCredentials::deserialize(order.account.as_ref().unwrap()).is_ok());
        assert!(entry.has_certified("a.test"));
        assert_eq!(entry.certified.unwrap().directory, "https://ca.test/dir");
        let pause = SetbackKind::OrderFailed.because("refused").until(1_798_000_030);
        assert_eq!((entry.progress.setback, entry.refusals[""]), (Some(pause), 2));
    }
}
