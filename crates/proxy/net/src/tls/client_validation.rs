//! A listener's rules for clients' certificates.

use std::sync::Arc;

use portico_ir as ir;
use rustls::{
    DistinguishedName,
    pki_types::{CertificateDer, UnixTime},
    server::{
        WebPkiClientVerifier,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
};

use super::{PROVIDER, certificate::root_store, general, standard_signatures};
use crate::Id;

#[derive(Debug)]
pub struct ClientValidation {
    /// Equal for equal rules.
    pub id: Id,
    /// Lets in clients that have no valid certificate.
    pub insecure_fallback: bool,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl ClientValidation {
    pub fn new(spec: &ir::ClientValidation) -> Result<Self, rustls::Error> {
        let builder = WebPkiClientVerifier::builder_with_provider(root_store(&spec.roots), PROVIDER.clone());
        Ok(Self {
            id: Id::of_settings(spec),
            insecure_fallback: spec.insecure_fallback,
            verifier: builder.build().map_err(general)?,
        })
    }

    pub fn trusts(&self, chain: &[CertificateDer]) -> bool {
        let Some((leaf, intermediates)) = chain.split_first() else {
            return false;
        };
        self.verifier
            .verify_client_cert(leaf, intermediates, UnixTime::now())
            .is_ok()
    }
}

impl ClientCertVerifier for ClientValidation {
    fn client_auth_mandatory(&self) -> bool {
        !self.insecure_fallback
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.verifier.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        if self.insecure_fallback {
            return Ok(ClientCertVerified::assertion());
        }
        self.verifier.verify_client_cert(leaf, intermediates, now)
    }

    standard_signatures!();
}
