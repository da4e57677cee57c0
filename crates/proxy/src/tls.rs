//! TLS towards clients and backends.

mod accept;
mod connector;
mod terminator;

use std::sync::{Arc, LazyLock};

use portico_ir::{self as ir, hostname::certifies};
use rustls::{
    RootCertStore,
    crypto::{CryptoProvider, aws_lc_rs},
    pki_types::{CertificateDer, PrivateKeyDer},
    sign::CertifiedKey,
};
use x509_parser::extensions::GeneralName;

pub(crate) use self::{
    accept::{Opened, Session, accept},
    connector::Connector,
    terminator::{Certificate, Terminator, Terminators},
};

static PROVIDER: LazyLock<Arc<CryptoProvider>> = LazyLock::new(|| aws_lc_rs::default_provider().into());

/// The translator has matched key and certificate already, and unlike rustls it takes version 1 certificates.
fn certified_key(spec: &ir::Certificate) -> Result<Arc<CertifiedKey>, rustls::Error> {
    let key = PrivateKeyDer::try_from(spec.key.expose()).map_err(general)?;
    let chain = spec.chain.iter().map(|der| der.0.to_vec().into()).collect();
    Ok(CertifiedKey::new(chain, aws_lc_rs::sign::any_supported_type(&key)?).into())
}

fn root_store(roots: &[ir::Der]) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(roots.iter().map(|der| CertificateDer::from(&*der.0)));
    store.into()
}

fn subject_alt_names(der: &[u8]) -> Vec<ir::SubjectAltName> {
    let Ok((_, certificate)) = x509_parser::parse_x509_certificate(der) else {
        return Vec::new();
    };
    let extension = certificate.subject_alternative_name().ok().flatten();
    let names = extension
        .iter()
        .flat_map(|extension| &extension.value.general_names)
        .filter_map(|name| match name {
            GeneralName::DNSName(name) => Some(ir::SubjectAltName::Dns(name.to_ascii_lowercase().into())),
            GeneralName::URI(uri) => Some(ir::SubjectAltName::Uri((*uri).into())),
            _ => None,
        });
    names.collect()
}

fn general(error: impl ToString) -> rustls::Error {
    rustls::Error::General(error.to_string())
}

/// The signature checks that a verifier of ours leaves as rustls has them.
macro_rules! standard_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            rustls::crypto::verify_tls12_signature(
                message,
                certificate,
                signature,
                &PROVIDER.signature_verification_algorithms,
            )
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signature: &rustls::DigitallySignedStruct,
        ) -> Result<rustls::client::danger::HandshakeSignatureValid, rustls::Error> {
            rustls::crypto::verify_tls13_signature(
                message,
                certificate,
                signature,
                &PROVIDER.signature_verification_algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<rustls::SignatureScheme> {
            PROVIDER.signature_verification_algorithms.supported_schemes()
        }
    };
}
use standard_signatures;
