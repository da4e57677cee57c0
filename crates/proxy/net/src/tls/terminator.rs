//! A listener's TLS settings, apart from its certificates.

use std::sync::Arc;

use portico_ir as ir;
use rustls::{
    ServerConfig,
    server::{NoServerSessionStorage, ProducesTickets, ResolvesServerCertUsingSni, WebPkiClientVerifier},
    sign::SingleCertAndKey,
    version::{TLS12, TLS13},
};

use super::{Certificate, ClientValidation, PROVIDER};

/// The keys for session tickets, which outlive every snapshot.
pub struct TicketKeys(Option<Arc<dyn ProducesTickets>>);

impl TicketKeys {
    /// For a config that is only inspected. A process's first random key takes tens of milliseconds to seed.
    pub const NONE: Self = Self(None);

    pub fn new() -> Result<Self, rustls::Error> {
        let ticketer = rustls::crypto::aws_lc_rs::Ticketer::new()?;
        Ok(Self(Some(ticketer)))
    }
}

pub struct Terminator {
    config: ServerConfig,
    pub client_validation: Option<Arc<ClientValidation>>,
}

impl Terminator {
    pub fn new(listener: &ir::Listener, ticket_keys: &TicketKeys) -> Result<Self, rustls::Error> {
        let client_validation = match &listener.client_validation {
            Some(spec) => Some(Arc::new(ClientValidation::new(spec)?)),
            None => None,
        };
        let versions: &[_] = if listener.settings.requires_tls13 {
            &[&TLS13]
        } else {
            &[&TLS13, &TLS12]
        };
        let mut config = ServerConfig::builder_with_provider(PROVIDER.clone())
            .with_protocol_versions(versions)?
            .with_client_cert_verifier(match &client_validation {
                Some(validation) => validation.clone(),
                None => WebPkiClientVerifier::no_client_auth(),
            })
            .with_cert_resolver(Arc::new(ResolvesServerCertUsingSni::new()));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        // Without ticket keys, no session can be resumed past the validation.
        if client_validation.is_none()
            && let Some(ticketer) = &ticket_keys.0
        {
            config.ticketer = ticketer.clone();
            config.send_tls13_tickets = 1;
        }
        if listener.protocol == ir::Protocol::Https {
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        }
        Ok(Self {
            config,
            client_validation,
        })
    }

    /// The certificate is given for each handshake, so that rotating one touches no listener.
    pub fn config_with(&self, certificate: &Certificate) -> Arc<ServerConfig> {
        let mut config = self.config.clone();
        config.cert_resolver = Arc::new(SingleCertAndKey::from(certificate.key.clone()));
        Arc::new(config)
    }
}
