//! Keeps the config stream's CAs in a Secret. Any replica may create or renew them; the API server picks the winner.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, Client, api::PostParams};
use portico_delivery::authority::{self, Authority};
use tokio::{sync::watch, task::JoinSet, time::sleep};

use crate::{
    Options,
    backoff::{self, bounded},
};

const POLL: Duration = Duration::from_secs(10);
const REISSUE: Duration = Duration::from_secs(24 * 3600);
/// The Secret's keys are these, with `.crt` and `.key`.
const SLOTS: [&str; 2] = ["ca-0", "ca-1"];

pub(crate) type Tls = watch::Receiver<Option<Arc<rustls::ServerConfig>>>;
/// The CAs that proxies are to trust, in PEM. Empty until they are known.
pub(crate) type Roots = watch::Receiver<String>;

pub(crate) fn start(client: &Client, options: &Options, tasks: &mut JoinSet<()>) -> (Tls, Roots) {
    let (api, name) = (
        Api::namespaced(client.clone(), &options.namespace),
        format!("{}-ca", options.name),
    );
    let ((tls, tls_receiver), (roots, roots_receiver)) = (watch::channel(None), watch::channel(String::new()));
    let service = options.service.split(':').next().unwrap_or_default().to_owned();
    tasks.spawn(async move {
        let (mut issued, mut failures) = (SystemTime::UNIX_EPOCH, 0);
        loop {
            let refresh = async {
                let authorities = load(&api, &name).await?;
                let (now, pem) = (SystemTime::now(), authority::roots(&authorities));
                if *roots.borrow() != pem || now > issued + REISSUE {
                    tls.send_replace(Some(
                        authority::server_config(&authorities, &service, now).map_err(|error| error.to_string())?,
                    ));
                    roots.send_replace(pem);
                    issued = now;
                }
                Ok::<_, String>(())
            };
            failures = refresh
                .await
                .inspect_err(|error| tracing::warn!(secret = name, error, "cannot load the CA"))
                .map_or(failures + 1, |()| 0);
            sleep(if failures == 0 {
                POLL
            } else {
                backoff::delay(failures, POLL)
            })
            .await;
        }
    });
    (tls_receiver, roots_receiver)
}

async fn load(api: &Api<Secret>, name: &str) -> Result<Vec<Authority>, String> {
    let describe = |error| backoff::describe(&error);
    let mut secret = bounded(api.get_opt(name)).await.map_err(describe)?.unwrap_or_default();
    let stored = stored(&secret);
    let wanted = authority::renew(&stored, SystemTime::now()).map_err(|error| error.to_string())?;
    if wanted != stored {
        let entries = SLOTS
            .iter()
            .zip(&wanted)
            .flat_map(|(slot, Authority { certificate, key })| {
                [("crt", certificate), ("key", key)]
                    .map(|(part, pem)| (format!("{slot}.{part}"), ByteString(pem.clone().into())))
            });
        secret.data = Some(BTreeMap::from_iter(entries));
        secret.metadata.name = Some(name.into());
        match secret.metadata.resource_version {
            Some(_) => bounded(api.replace(name, &PostParams::default(), &secret)).await,
            None => bounded(api.create(&PostParams::default(), &secret)).await,
        }
        .map_err(describe)?;
        tracing::info!(secret = name, "stored a new CA");
    }
    Ok(wanted)
}

fn stored(secret: &Secret) -> Vec<Authority> {
    let text = |key: String| String::from_utf8(secret.data.as_ref()?.get(&key)?.0.clone()).ok();
    let slot = |slot| {
        Some(Authority {
            certificate: text(format!("{slot}.crt"))?,
            key: text(format!("{slot}.key"))?,
        })
    };
    SLOTS.into_iter().filter_map(slot).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ca_of_each_release_is_kept_and_signs() {
        for release in portico_testkit::surface::releases() {
            let secret: Secret = serde_json::from_slice(&std::fs::read(release.join("ca.json")).unwrap()).unwrap();
            let (stored, then) = (stored(&secret), secret.metadata.creation_timestamp.unwrap().0.into());
            assert!(authority::renew(&stored, then).unwrap() == stored);
            authority::server_config(&stored, "portico.portico-system.svc", then).unwrap();
        }
    }
}
