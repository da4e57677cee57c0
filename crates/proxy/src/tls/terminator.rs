//! What a listener needs to terminate TLS: certificates to choose from, and rules for clients' certificates.

use std::sync::Arc;

use portico_ir::{self as ir, SubjectAltName};
use rustls::{
    DistinguishedName, ServerConfig,
    pki_types::{CertificateDer, UnixTime},
    server::{
        ClientHello, NoServerSessionStorage, ProducesTickets, ResolvesServerCertUsingSni, WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::{CertifiedKey, SingleCertAndKey},
    version::{TLS12, TLS13},
};

use super::{PROVIDER, certified_key, certifies, general, root_store, standard_signatures, subject_alt_names};
use crate::snapshot::{Id, Snapshot};

pub(crate) struct Certificate {
    key: Arc<CertifiedKey>,
    names: Vec<SubjectAltName>,
}

impl Certificate {
    pub fn new(name: &str, spec: &ir::Certificate) -> Result<Self, rustls::Error> {
        let leaf = &spec.chain.first().ok_or(rustls::Error::NoCertificatesPresented)?.0;
        if x509_parser::parse_x509_certificate(leaf).is_ok_and(|(_, leaf)| !leaf.validity().is_valid()) {
            tracing::warn!(secret = name, "serving a certificate that is expired or not yet valid");
        }
        Ok(Self {
            key: certified_key(spec)?,
            names: subject_alt_names(leaf),
        })
    }
}

pub(crate) struct Terminator {
    certificates: Vec<Id>,
    /// The Gateway, if it is its hosts that have the certificates.
    by_host: Option<Id>,
    config: Arc<ServerConfig>,
    pub validation: Option<Arc<Validation>>,
}

impl Terminator {
    /// Certificates are looked up for each handshake, so that rotating one touches no listener.
    pub fn config(&self, snapshot: &Snapshot, hello: &ClientHello) -> Option<Arc<ServerConfig>> {
        let fit = |certificate: &&Certificate| {
            let is_named = |name: &SubjectAltName| matches!((name, hello.server_name()), (SubjectAltName::Dns(name), Some(host)) if certifies(name, host));
            (
                certificate.key.key.choose_scheme(hello.signature_schemes()).is_some(),
                certificate.names.iter().any(is_named),
            )
        };
        let mut candidates = self
            .certificates
            .iter()
            .rev()
            .filter_map(|id| snapshot.certificate(*id));
        let chosen = match self.by_host {
            Some(gateway) => snapshot.certificate(snapshot.host(gateway, hello.server_name()?)?.certificate?),
            None if self.certificates.len() == 1 => candidates.next(),
            None => candidates.max_by_key(fit),
        }?;
        let mut config = ServerConfig::clone(&self.config);
        config.cert_resolver = Arc::new(SingleCertAndKey::from(chosen.key.clone()));
        Some(config.into())
    }
}

/// Holds the session ticket keys, which outlive every snapshot.
pub(crate) struct Terminators {
    ticketer: Arc<dyn ProducesTickets>,
}

impl Terminators {
    pub fn new() -> Result<Self, rustls::Error> {
        Ok(Self {
            ticketer: rustls::crypto::aws_lc_rs::Ticketer::new()?,
        })
    }

    pub fn build(&self, gateway: &str, listener: &ir::Listener) -> Result<Terminator, rustls::Error> {
        let validation = listener
            .client_validation
            .as_ref()
            .map(Validation::new)
            .transpose()?
            .map(Arc::new);
        let versions = if listener.settings.requires_tls13 {
            &[&TLS13][..]
        } else {
            &[&TLS13, &TLS12]
        };
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(match &validation {
                Some(validation) => validation.clone(),
                None => WebPkiClientVerifier::no_client_auth(),
            })
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        // Without ticket keys, no session can be resumed past the validation.
        if validation.is_none() {
            (config.ticketer, config.send_tls13_tickets) = (self.ticketer.clone(), 1);
        }
        if listener.protocol == ir::Protocol::Https {
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        }
        let certificates = listener.certificates.iter().map(|name| Id::of(gateway, name)).collect();
        let by_host = listener.settings.has_certificates_by_host.then(|| Id::of(gateway, ""));
        Ok(Terminator {
            certificates,
            by_host,
            config: config.into(),
            validation,
        })
    }
}

#[derive(Debug)]
pub(crate) struct Validation {
    /// Equal for equal rules.
    pub id: Id,
    pub insecure_fallback: bool,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Validation {
    fn new(spec: &ir::ClientValidation) -> Result<Self, rustls::Error> {
        let verifier = WebPkiClientVerifier::builder_with_provider(root_store(&spec.roots), PROVIDER.clone());
        let id = Id::digest(&serde_json::to_vec(spec).map_err(general)?);
        Ok(Self {
            id,
            insecure_fallback: spec.insecure_fallback,
            verifier: verifier.build().map_err(general)?,
        })
    }

    pub fn trusts(&self, chain: &[CertificateDer]) -> bool {
        chain
            .split_first()
            .is_some_and(|(leaf, rest)| self.verifier.verify_client_cert(leaf, rest, UnixTime::now()).is_ok())
    }
}

impl ClientCertVerifier for Validation {
    fn client_auth_mandatory(&self) -> bool {
        !self.insecure_fallback
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.verifier.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        if self.insecure_fallback {
            Ok(ClientCertVerified::assertion())
        } else {
            self.verifier.verify_client_cert(leaf, rest, now)
        }
    }

    standard_signatures!();
}
