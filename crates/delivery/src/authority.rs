//! The CAs by which a proxy knows the controller.
//!
//! A successor is made a year before a CA expires, and takes over a month before. Proxies trust both in between, so
//! they have all that time to learn of it.

use std::{
    io,
    sync::Arc,
    time::{Duration, SystemTime},
};

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair, KeyUsagePurpose};
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, pem::PemObject},
    version::TLS13,
};
use tokio_rustls::TlsConnector;

const SERVER_NAME: &str = "controller.portico.dev";
const DAY: Duration = Duration::from_secs(24 * 3600);
const LIFETIME: Duration = DAY.saturating_mul(3 * 365);
const SUCCESSOR_LEAD: Duration = DAY.saturating_mul(365);
const HANDOVER_LEAD: Duration = DAY.saturating_mul(30);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot make a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error("cannot use the certificate: {0}")]
    Tls(#[from] rustls::Error),
    #[error("there is no CA")]
    Empty,
}

/// A CA's certificate and key, in PEM.
#[derive(Clone, PartialEq)]
pub struct Authority {
    pub certificate: String,
    pub key: String,
}

impl Authority {
    fn generate(now: SystemTime) -> Result<Self, Error> {
        let key = KeyPair::generate()?;
        let mut params = CertificateParams::default();
        params.distinguished_name.push(
            DnType::CommonName,
            format!("Portico config CA {:08x}", fastrand::u32(..)),
        );
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        (params.not_before, params.not_after) = ((now - DAY).into(), (now + LIFETIME).into());
        Ok(Self {
            certificate: params.self_signed(&key)?.pem(),
            key: key.serialize_pem(),
        })
    }

    /// `None` if it is unusable.
    fn expiry(&self) -> Option<SystemTime> {
        let der = CertificateDer::from_pem_slice(self.certificate.as_bytes()).ok()?;
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).ok()?;
        let key = KeyPair::from_pem(&self.key).ok()?;
        let is_pair = *certificate.public_key().subject_public_key.data == *key.public_key_raw();
        is_pair.then(|| certificate.validity().not_after.to_datetime().into())
    }
}

/// What should be stored now, the older first. An expired CA stays until the next is made, since each change to the
/// set replaces the proxies.
pub fn renew(stored: &[Authority], now: SystemTime) -> Result<Vec<Authority>, Error> {
    let mut usable: Vec<_> = stored
        .iter()
        .filter(|authority| authority.expiry().is_some())
        .cloned()
        .collect();
    if usable.last().and_then(Authority::expiry) < Some(now + SUCCESSOR_LEAD) {
        usable = usable.pop().into_iter().chain([Authority::generate(now)?]).collect();
    }
    Ok(usable)
}

pub fn roots(authorities: &[Authority]) -> String {
    authorities.iter().map(|authority| &*authority.certificate).collect()
}

/// Issues a certificate that is never stored. The API server knows the webhook by the name of its `service`.
pub fn server_config(authorities: &[Authority], service: &str, now: SystemTime) -> Result<Arc<ServerConfig>, Error> {
    let signer = authorities
        .iter()
        .find(|authority| authority.expiry() > Some(now + HANDOVER_LEAD))
        .ok_or(Error::Empty)?;
    let issuer = Issuer::from_ca_cert_pem(&signer.certificate, KeyPair::from_pem(&signer.key)?)?;
    let key = KeyPair::generate()?;
    let mut params = CertificateParams::new([SERVER_NAME, service].map(String::from))?;
    (params.not_before, params.not_after) = ((now - DAY).into(), (now + HANDOVER_LEAD).into());
    let chain = vec![params.signed_by(&key, &issuer)?.into()];
    let config = ServerConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&TLS13])?
        .with_no_client_auth();
    Ok(config
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?
        .into())
}

pub(crate) fn server_name() -> io::Result<ServerName<'static>> {
    SERVER_NAME.try_into().map_err(io::Error::other)
}

pub(crate) fn connector(roots: &str) -> Result<TlsConnector, rustls::Error> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(CertificateDer::pem_slice_iter(roots.as_bytes()).flatten());
    if store.is_empty() {
        return Err(rustls::Error::General("no CA certificate was given".into()));
    }
    let config = ClientConfig::builder_with_provider(default_provider().into()).with_protocol_versions(&[&TLS13])?;
    Ok(Arc::new(config.with_root_certificates(store).with_no_client_auth()).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signer_is_trusted_for_months_before_it_signs() {
        let start = SystemTime::now();
        let mut stored = renew(&[], start).unwrap();
        let mut first_stored = vec![(stored[0].clone(), start - LIFETIME)];
        let mut changes = 0;
        for now in (0..10 * 365).step_by(10).map(|day| start + DAY * day) {
            let next = renew(&stored, now).unwrap();
            if next != stored {
                changes += 1;
                first_stored.push((next[1].clone(), now));
            }
            stored = next;
            let signer = stored
                .iter()
                .find(|authority| authority.expiry() > Some(now + HANDOVER_LEAD))
                .unwrap();
            let (_, since) = first_stored.iter().find(|(known, _)| known == signer).unwrap();
            assert!(now.duration_since(*since).unwrap() > 300 * DAY);
        }
        assert_eq!(changes, 4);
    }

    #[test]
    fn a_damaged_authority_is_replaced() {
        let now = SystemTime::now();
        let [one, other] = [(); 2].map(|()| Authority::generate(now).unwrap());
        let renewed = renew(
            &[Authority {
                key: other.key,
                ..one.clone()
            }],
            now,
        )
        .unwrap();
        assert!(renewed.len() == 1 && renewed[0].certificate != one.certificate);
        assert!(server_config(&renewed, "portico.test.svc", now).is_ok());
    }
}
