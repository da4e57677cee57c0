//! The listeners of a Gateway or ListenerSet, each judged without looking at any other parent.

use std::sync::Arc;

use portico_api::{
    GROUP, Kind, Name, NamespacedName, Object, ObjectKey, Resource,
    gateway::{self as api, FromNamespaces, GatewaySpec, Namespaces, Protocol, TlsMode, ValidationMode},
    status::{Problem, Reason},
    tenant::CERTIFICATES_BY_HOSTNAME,
};
use portico_ir as ir;

use super::{
    Link, Seniority,
    certificate::{resolve_key_pair, resolve_roots},
};
use crate::{Mode, engine::Cx};

#[derive(PartialEq)]
pub(crate) struct Parent {
    pub gateway: NamespacedName,
    pub generation: i64,
    /// Why a ListenerSet is not let in. It then has no listeners.
    pub refusal: Option<Problem>,
    pub listeners: Vec<Listener>,
}

#[derive(PartialEq)]
pub(crate) struct Listener {
    pub section: Section,
    /// What the proxy would run, and its claim on the port. `None` when the listener is invalid in itself.
    pub candidate: Option<(Arc<ir::Listener>, Arc<Claim>)>,
    pub secrets: Vec<NamespacedName>,
    pub unaccepted: Option<Problem>,
    pub unresolved: Option<Problem>,
}

/// What a route needs to know of a parent.
#[derive(PartialEq)]
pub(crate) struct Attachable {
    pub gateway: NamespacedName,
    pub is_refused: bool,
    pub sections: Vec<Section>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Section {
    pub name: Name,
    /// Unique within the Gateway.
    pub full_name: Name,
    pub port: u16,
    pub hostname: Name,
    pub protocol: Option<ir::Protocol>,
    pub kinds: Vec<Kind>,
    pub namespaces: Namespaces,
}

/// The Gateway is empty when all Gateways share their ports.
pub(crate) type PortKey = (Option<NamespacedName>, ir::Port);

/// The least claim wins: a Gateway's own listeners, and then its oldest ListenerSet's.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Claim {
    gateway: Seniority,
    listener_set: Option<Seniority>,
    listener: Name,
    pub family: ir::Family,
    pub port: PortKey,
}

impl Claim {
    pub fn gateway(&self) -> &NamespacedName {
        &self.gateway.1
    }

    pub fn is_sibling_of(&self, other: &Self) -> bool {
        (&self.gateway, &self.listener_set) == (&other.gateway, &other.listener_set)
    }

    pub fn owner(&self) -> String {
        let (kind, (_, name)) = self
            .listener_set
            .as_ref()
            .map_or((Kind::Gateway, &self.gateway), |set| (Kind::ListenerSet, set));
        format!("listener {} of {kind} {name}", self.listener)
    }
}

impl Parent {
    pub fn attachable(&self) -> Attachable {
        let sections = self.listeners.iter().map(|listener| listener.section.clone()).collect();
        Attachable {
            gateway: self.gateway.clone(),
            is_refused: self.refusal.is_some(),
            sections,
        }
    }
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Parent> {
    let (name, meta, specs, set) = match cx.object(key)? {
        Object::Gateway(gateway) => (key.name.clone(), &gateway.meta, &gateway.spec.listeners, None),
        Object::ListenerSet(set) if Kind::Gateway.is(&set.spec.parent_ref.group, &set.spec.parent_ref.kind) => (
            set.spec.parent_ref.target(&key.name.namespace),
            &set.meta,
            &set.spec.listeners,
            Some(set),
        ),
        _ => return None,
    };
    cx.get(&cx.db.gateways, &name)?;
    let gateway = cx.gateway(&name)?;
    let refusal = set.and_then(|set| {
        let allowed = &gateway.spec.allowed_listeners.namespaces;
        if !cx.admits(allowed, FromNamespaces::None, &name.namespace, &key.name.namespace) {
            let message = format!(
                "allowedListeners of Gateway {name} does not take in namespace {}",
                key.name.namespace
            );
            return Some(Reason::NotAllowed.because(message));
        }
        set.undecodable.as_ref().map(|cause| Reason::Invalid.because(cause))
    });
    let listener_set = set.map(|_| (meta.creation_timestamp.clone(), key.name.clone()));
    let owner = Owner {
        key,
        gateway_name: &name,
        gateway,
        listener_set,
    };
    let specs = if refusal.is_some() { &[] } else { specs.as_slice() };
    let listeners: Vec<_> = specs.iter().map(|spec| owner.listener(cx, spec)).collect();
    for (listener, claim) in listeners.iter().flat_map(|listener| &listener.candidate) {
        cx.link(Link::PortClaim(claim.port.clone(), claim.clone()));
        cx.link(Link::HostClaim(
            (claim.port.clone(), claim.family, listener.hostname.clone()),
            claim.clone(),
        ));
    }
    Some(Parent {
        gateway: name,
        generation: meta.generation,
        refusal,
        listeners,
    })
}

struct Owner<'a> {
    key: &'a ObjectKey,
    gateway_name: &'a NamespacedName,
    gateway: &'a Resource<GatewaySpec>,
    listener_set: Option<Seniority>,
}

impl Owner<'_> {
    fn listener(&self, cx: &Cx, spec: &api::Listener) -> Listener {
        let protocol = protocol(spec);
        let (kinds, bad_kinds) = route_kinds(spec, protocol.as_ref().ok().copied());
        let section = Section {
            name: spec.name.clone(),
            full_name: if self.listener_set.is_some() {
                format!("{}/{}", self.key.name, spec.name).into()
            } else {
                spec.name.clone()
            },
            port: spec.port,
            hostname: spec.hostname.clone().unwrap_or_default(),
            protocol: protocol.as_ref().ok().copied(),
            kinds,
            namespaces: spec.allowed_routes.namespaces.clone(),
        };
        let mut listener = Listener {
            section,
            candidate: None,
            secrets: Vec::new(),
            unaccepted: None,
            unresolved: bad_kinds,
        };
        match protocol.and_then(|protocol| usable(cx, spec, protocol)) {
            Err(problem) => listener.unaccepted = Some(problem),
            Ok(protocol) => {
                let client_validation = self.secure(cx, spec, protocol, &mut listener);
                let certificates = listener
                    .secrets
                    .iter()
                    .map(|secret| secret.to_string().into())
                    .collect();
                let hostname = listener.section.hostname.clone();
                let candidate = ir::Listener {
                    port: spec.port,
                    hostname,
                    protocol,
                    certificates,
                    client_validation,
                    settings: ir::ListenerSettings {
                        has_certificates_by_host: self.is_by_hostname(cx, spec) && listener.unaccepted.is_none(),
                        ..Default::default()
                    },
                    frontend: None,
                };
                listener.candidate = Some((candidate.into(), self.claim(cx, spec, protocol).into()));
            }
        }
        listener
    }

    fn is_by_hostname(&self, cx: &Cx, spec: &api::Listener) -> bool {
        spec.tls.options.contains_key(CERTIFICATES_BY_HOSTNAME)
            && self.listener_set.is_none()
            && super::tenants::of_gateway(cx, self.gateway_name).is_some()
    }

    /// Any failure leaves the listener without certificates, so that it refuses every handshake.
    fn secure(
        &self,
        cx: &Cx,
        spec: &api::Listener,
        protocol: ir::Protocol,
        listener: &mut Listener,
    ) -> Option<ir::ClientValidation> {
        if !protocol.terminates_tls() {
            return None;
        }
        let mut problems = Vec::new();
        for (at, reference) in spec.tls.certificate_refs.iter().enumerate() {
            match resolve_key_pair(cx, self.key, reference, Reason::InvalidCertificateRef) {
                Ok((secret, _)) => listener.secrets.push(secret),
                Err(problem) => problems.push(problem.at(format_args!("tls.certificateRefs[{at}]"))),
            }
        }
        if spec.tls.certificate_refs.is_empty() && !self.is_by_hostname(cx, spec) {
            problems.push(Reason::InvalidCertificateRef.because("tls.certificateRefs names no Secret"));
        }
        let validation = self
            .gateway
            .spec
            .tls
            .frontend
            .validation(spec.port)
            .filter(|_| protocol == ir::Protocol::Https);
        let validation = validation.map(|validation| {
            let (gateway, references) = (
                self.gateway_name.of_kind(Kind::Gateway),
                &validation.ca_certificate_refs,
            );
            let (roots, problem) =
                resolve_roots(cx, (&gateway, self.key), references, Reason::InvalidCACertificateKind);
            problems.extend(problem.map(|problem| problem.at("the Gateway's tls.frontend")));
            if roots.is_empty() {
                listener.unaccepted =
                    Some(Reason::NoValidCACertificate.because("no CA for client certificates is usable"));
                listener.secrets.clear();
            }
            ir::ClientValidation {
                roots,
                insecure_fallback: validation.mode == ValidationMode::AllowInsecureFallback,
            }
        });
        listener.unresolved = Problem::join(problems.into_iter().chain(listener.unresolved.take()));
        validation
    }

    fn claim(&self, cx: &Cx, spec: &api::Listener, protocol: ir::Protocol) -> Claim {
        let is_shared = matches!(cx.settings.mode, Mode::Files { shared_ports: true, .. });
        Claim {
            gateway: (self.gateway.meta.creation_timestamp.clone(), self.gateway_name.clone()),
            listener_set: self.listener_set.clone(),
            listener: spec.name.clone(),
            family: protocol.family(),
            port: (
                (!is_shared).then(|| self.gateway_name.clone()),
                protocol.port(spec.port),
            ),
        }
    }
}

fn protocol(spec: &api::Listener) -> Result<ir::Protocol, Problem> {
    Ok(match (&spec.protocol, &spec.tls.mode) {
        (Protocol::Http, _) => ir::Protocol::Http,
        (Protocol::Tcp, _) => ir::Protocol::Tcp,
        (Protocol::Udp, _) => ir::Protocol::Udp,
        (Protocol::Https, TlsMode::Terminate) => ir::Protocol::Https,
        (Protocol::Tls, TlsMode::Terminate) => ir::Protocol::TlsTerminate,
        (Protocol::Tls, TlsMode::Passthrough) => ir::Protocol::TlsPassthrough,
        (Protocol::Https | Protocol::Tls, _) => {
            return Err(Reason::UnsupportedValue.because("tls.mode does not fit the protocol"));
        }
        (Protocol::Unknown(name), _) => {
            return Err(
                Reason::UnsupportedProtocol.because(format!("protocol {name} is not HTTP, HTTPS, TLS, TCP or UDP"))
            );
        }
    })
}

fn usable(cx: &Cx, spec: &api::Listener, protocol: ir::Protocol) -> Result<ir::Protocol, Problem> {
    if cx.settings.reserved_port == Some(spec.port) && protocol != ir::Protocol::Udp {
        return Err(Reason::PortUnavailable.because(format!("port {} is the proxy's admin port", spec.port)));
    }
    let namespaces = &spec.allowed_routes.namespaces;
    let mistake = match (&namespaces.from, &namespaces.selector) {
        (Some(FromNamespaces::Selector), Some(selector)) => selector.mistake(),
        (Some(FromNamespaces::Selector), None) => Some("required when from is Selector".into()),
        _ => None,
    };
    mistake.map_or(Ok(protocol), |cause| {
        Err(Reason::UnsupportedValue
            .because(cause)
            .at("allowedRoutes.namespaces.selector"))
    })
}

fn route_kinds(spec: &api::Listener, protocol: Option<ir::Protocol>) -> (Vec<Kind>, Option<Problem>) {
    let possible: &[Kind] = match protocol {
        Some(ir::Protocol::Http | ir::Protocol::Https) => &[Kind::HttpRoute, Kind::GrpcRoute],
        Some(ir::Protocol::TlsTerminate | ir::Protocol::TlsPassthrough) => &[Kind::TlsRoute],
        Some(ir::Protocol::Tcp) => &[Kind::TcpRoute],
        Some(ir::Protocol::Udp) => &[Kind::UdpRoute],
        None => return (Vec::new(), None),
    };
    let asked = &spec.allowed_routes.kinds;
    let names =
        |kind: &Kind, asked: &api::RouteGroupKind| kind.is(asked.group.as_deref().unwrap_or(GROUP), &asked.kind);
    let kinds = possible
        .iter()
        .copied()
        .filter(|kind| asked.is_empty() || asked.iter().any(|asked| names(kind, asked)));
    let problem = asked
        .iter()
        .find(|asked| !possible.iter().any(|kind| names(kind, asked)))
        .map(|asked| {
            Reason::InvalidRouteKinds.because(format!(
                "allowedRoutes.kinds: {} cannot attach to this protocol",
                asked.kind
            ))
        });
    (kinds.collect(), problem)
}
