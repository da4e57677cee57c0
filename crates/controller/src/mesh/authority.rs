//! Keeps the mesh's CAs in a Secret. Any replica may change them; the API server picks the winner.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, ResourceExt};
use portico_api::core::secret_text;
use portico_delivery::mesh_ca::{self, Ca, Issuer, MOST_CAS, StoredCa, Wish};
use portico_reconcile::backoff::{self, bounded};
use tokio::{sync::watch, time::sleep};

use super::MeshOptions;
use crate::{Options, authority::write_secret};

const LONGEST_POLL: Duration = Duration::from_secs(10);
/// On our Secret, with any value, it asks for a new CA. It is removed when that is stored.
const ROTATE: &str = "portico.dev/rotate";

/// `None` until the first attempt to read the Secret has ended.
pub(crate) type Issuing = watch::Receiver<Option<Arc<Issuer>>>;

pub(super) struct Keeper {
    api: Api<Secret>,
    secret: String,
    /// The administrator's Secret.
    given: Option<String>,
    lifetime: Duration,
    issuer: watch::Sender<Option<Arc<Issuer>>>,
    /// What was last logged about the administrator's.
    complaint: Option<String>,
}

impl Keeper {
    pub fn new(client: &Client, options: &Options, mesh: &MeshOptions) -> (Self, Issuing) {
        let (issuer, issuing) = watch::channel(None);
        let keeper = Self {
            api: Api::namespaced(client.clone(), &options.namespace),
            secret: format!("{}-mesh-ca", options.name),
            given: mesh.ca_secret.clone(),
            lifetime: mesh.certificate_lifetime,
            issuer,
            complaint: None,
        };
        (keeper, issuing)
    }

    fn poll(&self) -> Duration {
        LONGEST_POLL.min(self.lifetime / 10)
    }

    pub async fn run(mut self) {
        let mut failures = 0;
        loop {
            match self.refresh().await {
                Ok(()) => {
                    failures = 0;
                    sleep(self.poll()).await;
                }
                Err(error) => {
                    tracing::warn!(secret = self.secret, error, "cannot load the mesh's CA");
                    // Gateways wait for the first attempt, and must get their config whatever has come of it.
                    if self.issuer.borrow().is_none() {
                        self.publish(Vec::new());
                    }
                    failures += 1;
                    sleep(backoff::delay(failures, self.poll())).await;
                }
            }
        }
    }

    async fn read(&self, name: &str) -> Result<Option<Secret>, String> {
        bounded(self.api.get_opt(name))
            .await
            .map_err(|error| backoff::describe(&error))
    }

    async fn refresh(&mut self) -> Result<(), String> {
        // The Secret keeps whole seconds.
        let now = Timestamp::from_second(Timestamp::now().as_second())
            .unwrap_or_default()
            .into();
        let mut secret = self.read(&self.secret).await?.unwrap_or_default();
        let asks_to_rotate = secret.annotations_mut().remove(ROTATE).is_some();
        let wish = match self.given.clone() {
            Some(name) => self.wish_for_given(&name, now).await?,
            None if asks_to_rotate => Wish::NewOwn,
            None => Wish::Own,
        };
        let stored = decode(&secret);
        let cas =
            mesh_ca::advance(&stored, wish, self.lifetime + self.poll(), now).map_err(|error| error.to_string())?;
        if cas != stored || asks_to_rotate {
            if let Err(error) = self.store(secret, &cas).await {
                self.publish(stored);
                return Err(backoff::describe(&error));
            }
            tracing::info!(secret = self.secret, trusted = cas.len(), "changed the mesh's CAs");
        }
        self.publish(cas);
        Ok(())
    }

    fn publish(&self, cas: Vec<StoredCa>) {
        let issuer = Some(Arc::new(Issuer {
            cas,
            lifetime: self.lifetime,
        }));
        if *self.issuer.borrow() != issuer {
            self.issuer.send_replace(issuer);
        }
    }

    /// A CA of our own never stands in for the administrator's.
    async fn wish_for_given(&mut self, name: &str, now: SystemTime) -> Result<Wish, String> {
        let given = match self.read(name).await? {
            Some(secret) => given_ca(&secret, now),
            None => Err("it does not exist".into()),
        };
        let complaint = given.as_ref().err().cloned();
        if complaint.is_some() && complaint != self.complaint {
            tracing::error!(secret = name, error = complaint, "cannot use the CA of mesh.caSecret");
        }
        self.complaint = complaint;
        Ok(given.map_or(Wish::AsItIs, Wish::Given))
    }

    async fn store(&self, mut secret: Secret, cas: &[StoredCa]) -> kube::Result<Secret> {
        secret.data = Some(encode(cas));
        write_secret(&self.api, &self.secret, secret).await
    }
}

fn entry(secret: &Secret, key: &str) -> Option<String> {
    Some(String::from_utf8_lossy(secret_text(&secret.data.as_ref()?.get(key)?.0)).into())
}

fn given_ca(secret: &Secret, now: SystemTime) -> Result<Ca, String> {
    let required = |key| entry(secret, key).ok_or(format!("it has no entry {key}"));
    let chain = required("tls.crt")?;
    let ca = Ca {
        key: required("tls.key")?,
        roots: entry(secret, "ca.crt")
            .filter(|roots| !roots.is_empty())
            .unwrap_or(chain.clone()),
        chain,
    };
    ca.check(now).map_err(|error| error.to_string())?;
    Ok(ca)
}

fn encode(cas: &[StoredCa]) -> BTreeMap<String, ByteString> {
    let mut data = BTreeMap::new();
    for (index, stored) in cas.iter().enumerate() {
        let signs_from = Timestamp::try_from(stored.signs_from).unwrap_or_default().to_string();
        let entries = [
            ("crt", &*stored.ca.chain),
            ("key", &stored.ca.key),
            ("roots", &stored.ca.roots),
            ("source", if stored.is_given { "given" } else { "own" }),
            ("signs-from", &signs_from),
        ];
        for (suffix, text) in entries {
            data.insert(format!("ca-{index}.{suffix}"), ByteString(text.into()));
        }
    }
    data
}

fn decode(secret: &Secret) -> Vec<StoredCa> {
    let decode_one = |index: usize| {
        let part = |suffix: &str| {
            let bytes = secret.data.as_ref()?.get(&format!("ca-{index}.{suffix}"))?;
            String::from_utf8(bytes.0.clone()).ok()
        };
        Some(StoredCa {
            ca: Ca {
                chain: part("crt")?,
                key: part("key")?,
                roots: part("roots")?,
            },
            is_given: part("source")? == "given",
            signs_from: part("signs-from")?.parse::<Timestamp>().ok()?.into(),
        })
    };
    (0..MOST_CAS).filter_map(decode_one).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cas_of_each_release_are_kept_whole() {
        for fixture in portico_testkit::surface::fixtures("mesh-ca.json") {
            let secret: Secret = serde_json::from_slice(&fixture).unwrap();
            let stored = decode(&secret);
            assert!(Some(encode(&stored)) == secret.data);
            let then = stored[0].signs_from;
            let next = mesh_ca::advance(&stored, Wish::Own, Duration::from_secs(60), then);
            assert!(next.unwrap() == stored);
        }
    }
}
