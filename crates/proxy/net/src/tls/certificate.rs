//! Certificates and keys, in the form that rustls takes.

use std::sync::Arc;

use portico_ir::{self as ir, SubjectAltName, hostname};
use rustls::{
    RootCertStore,
    crypto::aws_lc_rs,
    pki_types::{CertificateDer, PrivateKeyDer},
    server::ClientHello,
    sign::CertifiedKey,
};
use x509_parser::extensions::GeneralName;

use super::general;

/// A certificate that a listener serves.
pub struct Certificate {
    pub(super) key: Arc<CertifiedKey>,
    names: Vec<SubjectAltName>,
}

/// How well a certificate suits a client. The greater is the better.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Fit {
    has_usable_algorithm: bool,
    has_server_name: bool,
}

impl Certificate {
    pub fn new(secret: &str, spec: &ir::Certificate) -> Result<Self, rustls::Error> {
        let leaf = &spec.chain.first().ok_or(rustls::Error::NoCertificatesPresented)?.0;
        if let Ok((_, parsed)) = x509_parser::parse_x509_certificate(leaf)
            && !parsed.validity().is_valid()
        {
            tracing::warn!(secret, "serving a certificate that is expired or not yet valid");
        }
        Ok(Self {
            key: certified_key(spec)?,
            names: subject_alt_names(leaf),
        })
    }

    /// No client trusts it. It serves those that do not look, such as a balancer that ends TLS itself.
    pub fn self_signed() -> Result<Self, rustls::Error> {
        let mut parameters = rcgen::CertificateParams::new(["portico.invalid".into()]).map_err(general)?;
        let name = "Portico has no certificate for this host";
        parameters.distinguished_name.push(rcgen::DnType::CommonName, name);
        let key = rcgen::KeyPair::generate().map_err(general)?;
        let certificate = parameters.self_signed(&key).map_err(general)?;
        let spec = ir::Certificate {
            chain: vec![ir::Der(certificate.der().to_vec().into())],
            key: ir::Private::new(&key.serialize_der()),
        };
        Self::new("", &spec)
    }

    pub(super) fn fit(&self, hello: &ClientHello) -> Fit {
        Fit {
            has_usable_algorithm: self.key.key.choose_scheme(hello.signature_schemes()).is_some(),
            has_server_name: hello.server_name().is_some_and(|host| self.certifies(host)),
        }
    }

    pub fn certifies(&self, host: &str) -> bool {
        self.names.iter().any(|name| match name {
            SubjectAltName::Dns(name) => hostname::certifies(name, host),
            SubjectAltName::Uri(_) => false,
        })
    }
}

/// The translator has matched key and certificate already, and unlike rustls it takes version 1 certificates.
pub(super) fn certified_key(spec: &ir::Certificate) -> Result<Arc<CertifiedKey>, rustls::Error> {
    let key = PrivateKeyDer::try_from(spec.key.expose()).map_err(general)?;
    let chain = spec.chain.iter().map(|der| der.0.to_vec().into()).collect();
    Ok(Arc::new(CertifiedKey::new(
        chain,
        aws_lc_rs::sign::any_supported_type(&key)?,
    )))
}

pub(super) fn root_store(roots: &[ir::Der]) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().map(|der| CertificateDer::from(&*der.0)));
    Arc::new(store)
}

pub(super) fn subject_alt_names(der: &[u8]) -> Vec<SubjectAltName> {
    let mut names = Vec::new();
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) else {
        return names;
    };
    let Ok(Some(extension)) = certificate.subject_alternative_name() else {
        return names;
    };
    for name in &extension.value.general_names {
        match name {
            GeneralName::DNSName(name) => names.push(SubjectAltName::Dns(name.to_ascii_lowercase().into())),
            GeneralName::URI(uri) => names.push(SubjectAltName::Uri((*uri).into())),
            _ => {}
        }
    }
    names
}
