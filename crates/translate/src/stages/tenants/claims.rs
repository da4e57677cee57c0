//! Routes claim hostnames, and each hostname goes to one namespace.

use portico_api::{
    Kind, Name, NamespacedName, ObjectKey, Resource,
    reference::ParentReference,
    route::RouteSpec,
    status::{Problem, Reason},
    tenant::CertMode,
};
use portico_ir::{self as ir, BackendProtocol, hostname};

use super::{
    HostKey, Tenant, apex_of, certificate_name, is_at_or_below, is_trusted, of_gateway,
    spec::{is_hostname, passthrough},
    tag,
};
use crate::{
    engine::Cx,
    stages::{Link, Seniority, destination},
};

/// The least comes first: a trusted namespace's, and then the oldest route's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Claim {
    is_untrusted: bool,
    seniority: Seniority,
    purpose: Purpose,
}

impl Claim {
    fn namespace(&self) -> &Name {
        let (_, route) = &self.seniority;
        &route.namespace
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    Http,
    Https,
    Passthrough,
}

#[derive(PartialEq)]
pub(crate) struct Host {
    pub(super) owner: Name,
    /// The last in order of all that the owner's routes ask for.
    pub(super) purpose: Purpose,
}

pub(in crate::stages) fn settle(cx: &Cx, key: &HostKey) -> Option<Host> {
    let (name, hostname) = &**key;
    let tenant = of_gateway(cx, name)?;
    let claims = cx.members(&cx.db.hostname_claims, key);
    let first = claims.first()?;
    let recorded = cx.first(&cx.db.recorded_owners, key);
    // The owner on record keeps the hostname against all that are trusted no more than it is.
    let is_recorded = |claim: &Claim| claim.is_untrusted == first.is_untrusted && Some(claim.namespace()) == recorded;
    let winner = claims.iter().find(|claim| is_recorded(claim)).unwrap_or(first);
    let owner = winner.namespace().clone();
    let purpose = claims
        .iter()
        .filter(|claim| *claim.namespace() == owner)
        .map(|claim| claim.purpose)
        .max()?;
    cx.link(Link::TenantHostname(name.clone(), hostname.clone()));
    if tenant.is_our_class {
        let secret = NamespacedName::new(name.namespace.clone(), certificate_name(name, hostname));
        let has_own = tenant.spec.cert_mode == CertMode::Http01 && purpose == Purpose::Https;
        // The plan asks for it too, but there is no plan while the spec has a mistake.
        if has_own {
            cx.link(Link::Wanted(
                secret.of_kind(Kind::Secret),
                name.of_kind(Kind::TenantGateway),
            ));
        }
        let is_issued = has_own && cx.get(&cx.db.key_pairs, &secret).is_some_and(Result::is_ok);
        if is_issued {
            cx.link(Link::CertificateUser(
                (name.clone(), secret.clone()).into(),
                name.of_kind(Kind::TenantGateway),
            ));
        }
        let certificate = if is_issued {
            Some(secret.to_string().into())
        } else {
            None
        };
        let host = ir::Host {
            owner: owner.clone(),
            certificate,
        };
        if has_own && cx.is_awaited(&secret.of_kind(Kind::Secret)) {
            cx.hold(name, ir::Kind::Host, hostname.clone());
        } else {
            cx.emit_resource(name, ir::Kind::Host, hostname.clone(), ir::Resource::Host(host.into()));
        }
    }
    Some(Host { owner, purpose })
}

/// A route, with one of its references to a tenant's Gateway.
pub(super) struct Claimant<'a> {
    pub cx: &'a Cx<'a>,
    pub key: &'a ObjectKey,
    pub route: &'a Resource<RouteSpec>,
    pub reference: &'a ParentReference,
    pub gateway: &'a NamespacedName,
    pub tenant: &'a Tenant,
}

impl Claimant<'_> {
    /// Whether the route is in the tenant's own namespace.
    pub fn is_home(&self) -> bool {
        self.key.name.namespace == self.gateway.namespace
    }

    fn selects(&self, port: u16, is_named: impl Fn(&str) -> bool) -> bool {
        self.reference.port.is_none_or(|asked| asked == port)
            && self.reference.section_name.as_deref().is_none_or(is_named)
    }

    /// A route that could not attach stays out of the contest, so that it displaces none that can.
    pub fn claim(&self, hostname: &Name) -> Result<(), Problem> {
        let no_listener = |cause: &str| Err(Reason::NoMatchingListenerHostname.because(cause));
        if !is_hostname(hostname) {
            return no_listener("no certificate can have this name");
        }
        if self.key.kind == Kind::TlsRoute {
            return self.claim_passthrough(hostname);
        }
        let is_apex = *hostname == self.tenant.spec.apex;
        let is_wildcard_listener = |prefix: &str, name: &str| match name.strip_prefix(prefix) {
            Some(rest) if is_apex => rest == "-apex",
            Some(rest) => rest.is_empty() || rest.starts_with("-child-"),
            None => false,
        };
        let asks_for_80 = self.reference.section_name.is_some() || self.reference.port.is_some();
        let http_listener = self.tenant.http_listener(hostname);
        let purpose = match self.tenant.spec.cert_mode {
            CertMode::Edge if self.selects(80, |name| is_wildcard_listener("edge", name)) => Purpose::Http,
            CertMode::Edge => return no_listener("the sectionName or port is not that of its listener"),
            _ if asks_for_80 && self.selects(80, |name| name == http_listener) => Purpose::Http,
            CertMode::Http01 if hostname.starts_with('*') => return no_listener("HTTP-01 cannot issue a wildcard"),
            CertMode::Http01 if self.selects(443, |name| name == format!("https-{}", tag(hostname))) => Purpose::Https,
            CertMode::Dns01 if !self.is_certified(hostname) => {
                return no_listener("a wildcard certificate covers only one label below an apex");
            }
            CertMode::Dns01 | CertMode::ExistingSecret
                if self.selects(443, |name| is_wildcard_listener("https", name)) =>
            {
                Purpose::Https
            }
            _ => return no_listener("the sectionName or port is not that of its listener"),
        };
        self.contest(hostname, purpose)
    }

    fn is_certified(&self, hostname: &str) -> bool {
        let covers = |apex: &str| hostname == apex || hostname::certifies(&format!("*.{apex}"), hostname);
        let apex = &self.tenant.spec.apex;
        if covers(apex) {
            return true;
        }
        let home = &self.gateway.namespace;
        for member in self.cx.members(&self.cx.db.labelled, home).iter() {
            if member != home
                && let Some(child) = apex_of(self.cx, member)
                && is_at_or_below(&child, apex)
                && covers(&child)
            {
                return true;
            }
        }
        false
    }

    fn claim_passthrough(&self, hostname: &Name) -> Result<(), Problem> {
        let has_backend = || {
            let backends = self.route.spec.rules.iter().flat_map(|rule| &rule.backend_refs);
            backends
                .map(|to| destination::Wanted::new(&to.backend, BackendProtocol::Stream))
                .any(|wanted| destination::resolve(self.cx, self.key, wanted, false).is_ok())
        };
        let mut outcomes = Vec::new();
        for listener in passthrough(&self.tenant.spec) {
            let own = listener.hostname.unwrap_or_default();
            if !hostname::intersect(&own, hostname) || !self.selects(listener.port, |name| name == &*listener.name) {
                continue;
            }
            let outcome = if listener.is_shared && has_backend() {
                self.contest(&own, Purpose::Passthrough)
            } else if listener.is_shared || self.is_home() {
                // It takes the hostname from nobody, and its own status says what is missing.
                Ok(())
            } else {
                Err(Reason::NotAllowedByListeners.because("that port is for the tenant's own namespace"))
            };
            outcomes.push(outcome);
        }
        if outcomes.iter().any(Result::is_ok) {
            return Ok(());
        }
        match outcomes.pop() {
            Some(refusal) => refusal,
            None => Err(Reason::NoMatchingListenerHostname.because("no selected passthrough listener has it")),
        }
    }

    fn contest(&self, hostname: &Name, purpose: Purpose) -> Result<(), Problem> {
        let cx = self.cx;
        let namespace = &self.key.name.namespace;
        let key: HostKey = (self.gateway.clone(), hostname.clone()).into();
        let seniority = (self.route.meta.creation_timestamp.clone(), self.key.name.clone());
        let claim = Claim {
            is_untrusted: !is_trusted(cx, namespace),
            seniority,
            purpose,
        };
        cx.link(Link::HostnameClaim(key.clone(), claim.into()));
        let conflict = |cause: String| Err(Reason::HostnameConflict.because(cause));
        match cx.get(&cx.db.hosts, &key) {
            Some(host) if host.owner != *namespace => conflict(format!("namespace {} has it", host.owner)),
            Some(host) if purpose == Purpose::Https && host.purpose == Purpose::Passthrough => {
                conflict("a TLSRoute passes it through".into())
            }
            _ if cx.first(&cx.db.crowded_out, &key).is_some() => {
                Err(Reason::NoMatchingListenerHostname.because("the TenantGateway has no room for this hostname"))
            }
            _ => Ok(()),
        }
    }
}
