//! Keeps the config stream's CAs in a Secret. Any replica may create or renew them; the API server picks the winner.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, api::PostParams};
use portico_delivery::authority::{self, Authority};
use portico_reconcile::backoff::{self, bounded};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use crate::Options;

const POLL: Duration = Duration::from_secs(10);
const REISSUE: Duration = Duration::from_secs(24 * 3600);
/// The Secret's keys are these, with `.crt` and `.key`.
const SLOTS: [&str; 2] = ["ca-0", "ca-1"];

pub(crate) type Tls = watch::Receiver<Option<Arc<rustls::ServerConfig>>>;
/// The CAs that proxies are to trust, in PEM. Empty until they are known.
pub(crate) type Roots = watch::Receiver<String>;

pub(crate) fn start(client: &Client, options: &Options, tasks: &mut JoinSet<()>) -> (Tls, Roots) {
    let (tls, tls_receiver) = watch::channel(None);
    let (roots, roots_receiver) = watch::channel(String::new());
    let keeper = Keeper {
        api: Api::namespaced(client.clone(), &options.namespace),
        secret: format!("{}-ca", options.name),
        service: options.service.split(':').next().unwrap_or_default().to_owned(),
        tls,
        roots,
        issued: SystemTime::UNIX_EPOCH,
    };
    tasks.spawn(keeper.run());
    (tls_receiver, roots_receiver)
}

struct Keeper {
    api: Api<Secret>,
    secret: String,
    /// The name in the controller's own certificate.
    service: String,
    tls: watch::Sender<Option<Arc<rustls::ServerConfig>>>,
    roots: watch::Sender<String>,
    /// When the controller's own certificate was issued.
    issued: SystemTime,
}

impl Keeper {
    async fn run(mut self) {
        let mut failures = 0;
        loop {
            match self.refresh().await {
                Ok(()) => {
                    failures = 0;
                    sleep(POLL).await;
                }
                Err(error) => {
                    tracing::warn!(secret = self.secret, error, "cannot load the CA");
                    failures += 1;
                    sleep(backoff::delay(failures, POLL)).await;
                }
            }
        }
    }

    async fn refresh(&mut self) -> Result<(), String> {
        let authorities = self.load().await?;
        let now = SystemTime::now();
        let pem = authority::roots(&authorities);
        if *self.roots.borrow() != pem || now > self.issued + REISSUE {
            let config =
                authority::server_config(&authorities, &self.service, now).map_err(|error| error.to_string())?;
            self.tls.send_replace(Some(config));
            self.roots.send_replace(pem);
            self.issued = now;
        }
        Ok(())
    }

    async fn load(&self) -> Result<Vec<Authority>, String> {
        let describe = |error| backoff::describe(&error);
        let found = bounded(self.api.get_opt(&self.secret)).await.map_err(describe)?;
        let secret = found.unwrap_or_default();
        let stored = stored(&secret);
        let wanted = authority::renew(&stored, SystemTime::now()).map_err(|error| error.to_string())?;
        if wanted != stored {
            self.store(secret, &wanted).await.map_err(describe)?;
            tracing::info!(secret = self.secret, "stored a new CA");
        }
        Ok(wanted)
    }

    async fn store(&self, mut secret: Secret, authorities: &[Authority]) -> kube::Result<Secret> {
        let mut data = BTreeMap::new();
        for (slot, authority) in SLOTS.iter().zip(authorities) {
            data.insert(format!("{slot}.crt"), ByteString(authority.certificate.clone().into()));
            data.insert(format!("{slot}.key"), ByteString(authority.key.clone().into()));
        }
        secret.data = Some(data);
        write_secret(&self.api, &self.secret, secret).await
    }
}

/// Replaces a Secret that was read, or creates a new one. Either fails if another replica wrote first.
pub(crate) async fn write_secret(api: &Api<Secret>, name: &str, mut secret: Secret) -> kube::Result<Secret> {
    secret.metadata.name = Some(name.to_owned());
    match secret.metadata.resource_version {
        Some(_) => bounded(api.replace(name, &PostParams::default(), &secret)).await,
        None => bounded(api.create(&PostParams::default(), &secret)).await,
    }
}

fn stored(secret: &Secret) -> Vec<Authority> {
    let text = |key: String| String::from_utf8(secret.data.as_ref()?.get(&key)?.0.clone()).ok();
    let mut authorities = Vec::new();
    for slot in SLOTS {
        if let Some(certificate) = text(format!("{slot}.crt"))
            && let Some(key) = text(format!("{slot}.key"))
        {
            authorities.push(Authority { certificate, key });
        }
    }
    authorities
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ca_of_each_release_is_kept_and_signs() {
        for release in portico_testkit::surface::releases() {
            let secret: Secret = serde_json::from_slice(&std::fs::read(release.join("ca.json")).unwrap()).unwrap();
            let stored = stored(&secret);
            let then = secret.metadata.creation_timestamp.unwrap().0.into();
            assert!(authority::renew(&stored, then).unwrap() == stored);
            authority::server_config(&stored, "portico.portico-system.svc", then).unwrap();
        }
    }
}
