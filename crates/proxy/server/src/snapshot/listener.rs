//! A listener, compiled.

use http::HeaderName;
use portico_filters::{ListenerFilter, PolicyRef};
use portico_ir as ir;
use portico_net::{Id, tls};

pub(crate) struct Listener {
    pub key: ir::Key,
    pub id: Id,
    pub gateway: Id,
    pub protocol: ir::Protocol,
    /// Without one, a terminating listener refuses every handshake.
    pub terminator: Option<Box<tls::Terminator>>,
    pub certificates: Certificates,
    /// `settings` has its name as text.
    pub client_header: Option<HeaderName>,
    pub filters: Box<[ListenerFilter]>,
    pub policies: Box<[PolicyRef]>,
    pub settings: ir::ListenerSettings,
    /// Whether a captured connection must be looked at before it is taken for HTTP.
    pub needs_sniffing: bool,
}

pub(crate) enum Certificates {
    Listed(Box<[Id]>),
    /// Each of a tenant's hostnames has its own.
    ByHost,
}

impl Listener {
    /// Those that are attached to it, and those that its filters name.
    pub(super) fn policy_ids(&self) -> impl Iterator<Item = Id> {
        let of_filters = self.filters.iter().filter_map(|filter| match filter {
            ListenerFilter::Policy(policy) => Some(policy),
            ListenerFilter::Own(_) => None,
        });
        of_filters.chain(&self.policies).map(|policy| policy.id)
    }

    pub(super) fn new(key: &ir::Key, spec: &ir::Listener, ticket_keys: &tls::TicketKeys) -> Self {
        let mut terminator = None;
        if spec.has_certificates() {
            match tls::Terminator::new(spec, ticket_keys) {
                Ok(made) => terminator = Some(Box::new(made)),
                Err(error) => tracing::error!(resource = %key, %error, "unusable, so it refuses handshakes"),
            }
        }
        let certificates = if spec.settings.has_certificates_by_host {
            Certificates::ByHost
        } else {
            Certificates::Listed(
                spec.certificates
                    .iter()
                    .map(|name| Id::of(&key.gateway, name))
                    .collect(),
            )
        };
        let mut settings = spec.settings.clone();
        let filters = ListenerFilter::all(&key.gateway, &settings.filters).unwrap_or_else(|error| {
            tracing::error!(resource = %key, %error, "a filter is unusable, so the listener answers 500");
            settings.is_broken = true;
            Box::default()
        });
        Self {
            key: key.clone(),
            client_header: settings.port.client_header.as_ref().and_then(|name| name.parse().ok()),
            filters,
            id: Id::of(&key.gateway, &key.name),
            gateway: Id::of(&key.gateway, ""),
            protocol: spec.protocol,
            terminator,
            certificates,
            policies: PolicyRef::all(&key.gateway, &spec.settings.policies),
            settings,
            needs_sniffing: spec.frontend.as_ref().is_some_and(|frontend| !frontend.is_known_http),
        }
    }
}
