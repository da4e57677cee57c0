//! How a broker is reached: its servers, the credentials and TLS. Secrets are read anew for each connection.

use std::fs;

use anyhow::{Context, Result, anyhow, bail, ensure};
use http::Uri;
use portico_api::{function::trigger::Broker, tenant::LocalRef};
use portico_ir as ir;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio::net::lookup_host;

use super::Subscriber;

pub struct Server {
    /// In lower case. An IPv6 address has its brackets.
    pub host: String,
    pub port: u16,
    pub uses_tls: bool,
}

impl Server {
    pub(super) fn address(&self) -> String {
        format!("{}:{}", self.host, self.port)
    }
}

/// Those that the trigger names. The error begins with the field's name.
pub fn servers(broker: &Broker) -> Result<Vec<Server>, String> {
    let (field, written, usual_port) = match broker {
        Broker::Nats(nats) => ("url", std::slice::from_ref(&nats.url), 4222),
        Broker::Redis(redis) => ("url", std::slice::from_ref(&redis.url), 6379),
        Broker::Kafka(kafka) => ("brokers", &kafka.brokers[..], 9092),
    };
    let mut servers = Vec::new();
    for text in written {
        let uri = text.parse::<Uri>().unwrap_or_default();
        let Some(authority) = uri.authority() else {
            return Err(format!("{field}: it has no host"));
        };
        if authority.as_str().contains('@') {
            return Err(format!(
                "{field}: put the password in the Secret that credentials names"
            ));
        }
        if authority.port_u16().is_none() && authority.as_str() != authority.host() {
            return Err(format!("{field}: the port must be a number below 65536"));
        }
        servers.push(Server {
            host: authority.host().to_ascii_lowercase(),
            port: authority.port_u16().unwrap_or(usual_port),
            uses_tls: matches!(uri.scheme_str(), Some("tls" | "rediss")) || broker.subscription().tls.is_some(),
        });
    }
    Ok(servers)
}

pub(super) struct Identity {
    pub certificate: String,
    pub key: String,
}

impl Subscriber {
    /// Those that have an address now. There is at least one.
    pub(super) async fn resolve_servers(&self) -> Result<Vec<Server>> {
        let mut usable = Vec::new();
        let mut failure = anyhow!("the trigger names no server");
        for server in servers(&self.broker).map_err(anyhow::Error::msg)? {
            match lookup_host(server.address()).await {
                Ok(mut addresses) => {
                    let is_refused = !self.allows_local_addresses && addresses.any(|found| ir::is_local(found.ip()));
                    ensure!(!is_refused, "{} is a loopback or link-local address", server.host);
                    usable.push(server);
                }
                Err(error) => failure = anyhow!("cannot resolve {}: {error}", server.host),
            }
        }
        if usable.is_empty() { Err(failure) } else { Ok(usable) }
    }

    /// Without the line break that `echo` leaves.
    pub(super) fn credential(&self, entry: &str) -> Option<String> {
        let text = self.entry(self.subscription().credentials.as_ref()?, entry).ok()?;
        Some(text.trim_end_matches(['\r', '\n']).into())
    }

    /// `None` if the trigger has no credentials.
    pub(super) fn password(&self) -> Result<Option<String>> {
        match (&self.subscription().credentials, self.credential("password")) {
            (Some(secret), None) => Err(missing(secret, "password")),
            (_, password) => Ok(password),
        }
    }

    /// `None` stands for the system's.
    pub(super) fn authorities(&self) -> Result<Option<String>> {
        let secret = self
            .subscription()
            .tls
            .as_ref()
            .and_then(|tls| tls.ca_secret_ref.as_ref());
        secret.map(|secret| self.entry(secret, "ca.crt")).transpose()
    }

    pub(super) fn identity(&self) -> Result<Option<Identity>> {
        let tls = self.subscription().tls.as_ref();
        let Some(secret) = tls.and_then(|tls| tls.client_certificate_ref.as_ref()) else {
            return Ok(None);
        };
        Ok(Some(Identity {
            certificate: self.entry(secret, "tls.crt")?,
            key: self.entry(secret, "tls.key")?,
        }))
    }

    pub(super) fn tls_config(&self) -> Result<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match self.authorities()? {
            Some(pem) => certificates(&pem).context("tls.caSecretRef")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let builder = ClientConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots);
        let Some(identity) = self.identity()? else {
            return Ok(builder.with_no_client_auth());
        };
        let chain = certificates(&identity.certificate).context("tls.clientCertificateRef")?;
        let Ok(key) = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()) else {
            bail!("tls.clientCertificateRef: tls.key has no private key in PEM");
        };
        builder
            .with_client_auth_cert(chain, key)
            .context("tls.clientCertificateRef")
    }

    fn entry(&self, secret: &LocalRef, entry: &str) -> Result<String> {
        let text = fs::read_to_string(self.secrets.join(&*secret.name).join(entry));
        let text = text.map_err(|_| missing(secret, entry))?;
        Ok(text.trim_start_matches('\u{feff}').into())
    }
}

fn missing(secret: &LocalRef, entry: &str) -> anyhow::Error {
    anyhow!("Secret {} does not exist, or has no entry {entry}", secret.name)
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect();
    ensure!(!all.is_empty(), "it has no certificate in PEM");
    Ok(all)
}
