//! Where a reference, an address or a URL leads, and whether its owner may go there.

use std::{fmt, net::IpAddr};

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey, Quoted,
    core::{PortProtocol, Service, ServicePort, ServiceType},
    reference::Reference,
    status::{Problem, Reason},
};
use portico_ir::{self as ir, BackendProtocol};

use super::{policies, reference::permitted, xbackend};
use crate::engine::Cx;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Place {
    Service(NamespacedName),
    XBackend(NamespacedName),
    Address(IpAddr),
    Host(Name),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Service(name) => name.fmt(f),
            Place::XBackend(name) => write!(f, "XBackend/{name}"),
            Place::Address(address) => address.fmt(f),
            Place::Host(host) => host.fmt(f),
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target {
    pub place: Place,
    pub port: u16,
    pub protocol: BackendProtocol,
    /// Asks for TLS with the system's CAs, unless a BackendTLSPolicy says more.
    pub server_name: Option<Name>,
    pub variant: Option<Box<Variant>>,
}

/// What sets a backend apart from that of everyone else who goes to the same place.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Variant {
    /// This BackendPolicy comes before those that target the Service.
    Policy(NamespacedName),
    /// Its TLS accepts any certificate.
    Unverified,
}

/// A backend, as a route or a policy asks for it.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    pub reference: &'a Reference,
    /// What is spoken, unless the backend says otherwise.
    pub protocol: BackendProtocol,
    /// A BackendPolicy for this reference alone.
    pub policy: Option<&'a NamespacedName>,
}

impl<'a> Wanted<'a> {
    pub fn new(reference: &'a Reference, protocol: BackendProtocol) -> Self {
        Self {
            reference,
            protocol,
            policy: None,
        }
    }
}

impl Target {
    pub fn name(&self) -> Name {
        let mut name = format!("{}:{} {}", self.place, self.port, self.protocol.name());
        if let Some(server_name) = &self.server_name {
            name += &format!(" as {server_name}");
        }
        match self.variant.as_deref() {
            Some(Variant::Policy(policy)) => name += &format!(" with {policy}"),
            Some(Variant::Unverified) => name += " unverified",
            None => {}
        }
        name.into()
    }

    pub fn own_policy(&self) -> Option<ObjectKey> {
        match self.variant.as_deref()? {
            Variant::Policy(policy) => Some(policy.of_kind(Kind::BackendPolicy)),
            Variant::Unverified => None,
        }
    }
}

pub(super) fn outside_hosts(cx: &Cx) -> ir::OutsideHosts {
    if !cx.in_cluster() {
        ir::OutsideHosts::AnyAndLocal
    } else if cx.settings.allow_external_addresses {
        ir::OutsideHosts::Any
    } else {
        ir::OutsideHosts::Listed(cx.settings.allowed_external_hosts.clone())
    }
}

pub(super) fn check_outside(cx: &Cx, host: &str) -> Result<(), String> {
    outside_hosts(cx).check(&host.to_ascii_lowercase())
}

pub(super) fn cluster_domain<'a>(cx: &Cx<'a>) -> &'a str {
    match &*cx.settings.cluster_domain {
        "" => "cluster.local",
        domain => domain,
    }
}

fn find_service<'a>(cx: &Cx<'a>, key: &ObjectKey) -> Result<&'a Service, Problem> {
    let Some(service) = cx.service(&key.name) else {
        return Err(Reason::BackendNotFound.because(format!("{key} does not exist")));
    };
    if service.kind == ServiceType::ExternalName && check_outside(cx, &service.external_name).is_err() {
        let name = ir::bare_host(&service.external_name);
        let message =
            format!("{key} is an ExternalName for {name}, which the chart's allowedExternalHosts does not list");
        return Err(Reason::UnsupportedValue.because(message));
    }
    Ok(service)
}

#[derive(PartialEq)]
pub(super) enum AppProtocol {
    Unset,
    Http1,
    Http2,
    Tls,
    Other,
}

pub(super) fn app_protocol(port: &ServicePort) -> AppProtocol {
    match port.app_protocol.as_deref().map(str::to_ascii_lowercase).as_deref() {
        None => AppProtocol::Unset,
        Some("http" | "grpc-web" | "kubernetes.io/ws") => AppProtocol::Http1,
        Some("kubernetes.io/h2c" | "h2c" | "http2" | "grpc") => AppProtocol::Http2,
        Some("https" | "kubernetes.io/wss") => AppProtocol::Tls,
        Some(_) => AppProtocol::Other,
    }
}

/// Whether the policy that a backendRef names has the proxy speak TLS.
fn check_own_policy(cx: &Cx, from: &ObjectKey, wanted: Wanted<'_>, in_mesh: bool) -> Result<bool, Problem> {
    let Some(key) = wanted.policy.map(|policy| policy.of_kind(Kind::BackendPolicy)) else {
        return Ok(false);
    };
    let Some(Object::BackendPolicy(policy)) = cx.object(&key) else {
        return Err(Reason::BackendNotFound.because(format!("{key} does not exist")));
    };
    let is_at_home = wanted.reference.target(&from.name.namespace).namespace == from.name.namespace;
    let cause = if !policy.spec.target_refs.is_empty() {
        "it has targetRefs, so no filter can name it"
    } else if in_mesh || !wanted.reference.is(Kind::Service) {
        "a filter can name it only for a Service, and not in the mesh"
    } else if !is_at_home && !from.name.is_lowered() {
        // It could undo what the Service's owner has asked for, such as verified TLS.
        "a filter can name it only for a Service of its own namespace"
    } else {
        return Ok(policy.spec.tls.is_some());
    };
    Err(Reason::UnsupportedValue.because(format!("{key}: {cause}")))
}

pub(super) fn resolve(cx: &Cx, from: &ObjectKey, wanted: Wanted<'_>, in_mesh: bool) -> Result<Target, Problem> {
    let Wanted {
        reference, protocol, ..
    } = wanted;
    let has_own_tls = check_own_policy(cx, from, wanted, in_mesh)?;
    if reference.kind.is_some() && reference.is(Kind::XBackend) {
        return xbackend::resolve(cx, from, reference, protocol, in_mesh);
    }
    if !reference.is(Kind::Service) {
        let kind = reference.qualified_kind(Kind::Service);
        return Err(Reason::InvalidKind.because(format!("{kind} is not a Service or an XBackend")));
    }
    // A sidecar connects from the client's own pod, so it reaches nothing that the client could not.
    let key = if in_mesh {
        reference.target(&from.name.namespace).of_kind(Kind::Service)
    } else {
        permitted(cx, from, reference, Kind::Service)?
    };
    let service = find_service(cx, &key)?;
    let Some(number) = reference.port else {
        return Err(Reason::UnsupportedValue.because("port is required"));
    };
    let Some(port) = service_port(service, number, protocol) else {
        let transport = if protocol == BackendProtocol::Udp { "UDP" } else { "TCP" };
        return Err(Reason::BackendNotFound.because(format!("{key} has no {transport} port {number}")));
    };
    let protocol = match app_protocol(&port) {
        _ if !protocol.is_http() => protocol,
        AppProtocol::Http2 => BackendProtocol::Http2,
        AppProtocol::Http1 if protocol == BackendProtocol::SameHttp => BackendProtocol::Http1,
        AppProtocol::Tls if !has_own_tls && !policies::gives_tls(cx, &key, &port.name) => {
            let name = port.app_protocol.unwrap_or_default();
            let message = format!("port {number} of {key} has appProtocol {name}, which needs a BackendTLSPolicy");
            return Err(Reason::UnsupportedProtocol.because(message));
        }
        _ => protocol,
    };
    Ok(Target {
        place: Place::Service(key.name),
        port: number,
        protocol,
        server_name: None,
        variant: wanted.policy.map(|policy| Variant::Policy(policy.clone()).into()),
    })
}

/// Why an XBackend that resolves is of no use. It is named all the same, so that it has its status reported.
pub(super) fn fault(cx: &Cx, target: &Target) -> Option<Problem> {
    let Place::XBackend(name) = &target.place else {
        return None;
    };
    let key = name.of_kind(Kind::XBackend);
    let problem = cx.get(&cx.db.faults, &key)?;
    Some(Reason::UnsupportedValue.because(format!("{key} is invalid: {}", problem.message)))
}

pub(super) fn service_port(service: &Service, number: u16, protocol: BackendProtocol) -> Option<ServicePort> {
    let transport = if protocol == BackendProtocol::Udp {
        PortProtocol::Udp
    } else {
        PortProtocol::Tcp
    };
    let is_it = |port: &&ServicePort| port.port == number && port.protocol == transport;
    match service.ports.iter().find(is_it) {
        Some(listed) => Some(listed.clone()),
        // It need not list its ports.
        None if service.kind == ServiceType::ExternalName => Some(ServicePort::default()),
        None => None,
    }
}

/// An address that a policy gives. What a name stands for is told by its form alone, so that no one can learn from
/// the answer which Services exist.
pub(super) fn resolve_address(cx: &Cx, policy: &ObjectKey, address: &str, port: Option<u16>) -> Result<Place, String> {
    let address = &address.to_ascii_lowercase();
    if let Ok(literal) = address.trim_matches(['[', ']']).parse() {
        if cx.in_cluster() && ir::is_local(literal) {
            return Err(format!("{address} is a loopback or link-local address"));
        }
        return outside(cx, address, Place::Address(literal));
    }
    if rustls::pki_types::DnsName::try_from(address.as_str()).is_err() {
        return Err(format!("{} is not an IP address or a DNS name", Quoted(address)));
    }
    if ir::is_listed_host(&cx.settings.allowed_external_hosts, address) {
        // The final dot keeps the pod's search domains from turning it into the name of a Service.
        return Ok(Place::Host(format!("{}.", ir::bare_host(address)).into()));
    }
    let host = Place::Host(address.as_str().into());
    let ir::Destination::Service {
        name,
        namespace,
        is_certain,
    } = ir::Destination::of(address, cluster_domain(cx))
    else {
        return outside(cx, address, host);
    };
    let reference = Reference {
        name: name.into(),
        namespace: namespace.map(Name::from),
        ..Reference::default()
    };
    // In files, a short name may as well be a host's.
    if !cx.in_cluster() && !is_certain && cx.service(&reference.target(&policy.name.namespace)).is_none() {
        return Ok(host);
    }
    let describe = |problem: Problem| {
        if cx.in_cluster() && !is_certain && reference.namespace.is_some() {
            let advice = "is an outside host, add it to the chart's allowedExternalHosts";
            return format!("{}. If {address} {advice}", problem.message);
        }
        if cx.in_cluster() && policy.name.is_lowered() && problem.reason == Reason::RefNotPermitted {
            return format!(
                "{}. Add one, or add {address} to the chart's allowedExternalHosts",
                problem.message
            );
        }
        problem.message
    };
    let key = permitted(cx, policy, &reference, Kind::Service).map_err(describe)?;
    let service = find_service(cx, &key).map_err(describe)?;
    if let Some(port) = port
        && service.kind != ServiceType::ExternalName
        && !service.ports.iter().any(|listed| listed.port == port)
    {
        return Err(format!("{key} has no port {port}"));
    }
    Ok(Place::Service(key.name))
}

fn outside(cx: &Cx, address: &str, place: Place) -> Result<Place, String> {
    check_outside(cx, address)?;
    Ok(place)
}

/// A URL's two schemes, each with its port.
pub(super) struct Schemes {
    pub plain: (&'static str, u16),
    pub tls: (&'static str, u16),
    pub protocol: BackendProtocol,
}

pub(super) const HTTP: Schemes = Schemes {
    plain: ("http", 80),
    tls: ("https", 443),
    protocol: BackendProtocol::Http1,
};

/// The error never quotes the URL, which could hold a password.
pub(super) fn resolve_url(
    cx: &Cx,
    policy: &ObjectKey,
    url: &str,
    schemes: &Schemes,
) -> Result<(Target, ir::policy::Url), String> {
    let invalid = || format!("not a {} or {} URL", schemes.plain.0, schemes.tls.0);
    let uri: http::Uri = url.parse().map_err(|_| invalid())?;
    let has_tls = uri.scheme_str() == Some(schemes.tls.0);
    let (scheme, usual_port) = if has_tls { schemes.tls } else { schemes.plain };
    let authority = match uri.authority() {
        Some(authority) if uri.scheme_str() == Some(scheme) => authority,
        _ => return Err(invalid()),
    };
    if authority.as_str().contains('@') {
        return Err("a URL may not hold credentials".into());
    }
    let host = authority.host();
    let port = if authority.as_str() == host {
        usual_port
    } else {
        authority.port_u16().ok_or_else(invalid)?
    };
    let target = Target {
        place: resolve_address(cx, policy, host, Some(port))?,
        port,
        protocol: schemes.protocol,
        server_name: has_tls.then(|| host.trim_matches(['[', ']', '.']).into()),
        variant: None,
    };
    let path = match uri.query() {
        Some(query) => format!("{}?{query}", uri.path()),
        None => uri.path().into(),
    };
    let url = ir::policy::Url {
        backend: target.name(),
        authority: authority.as_str().into(),
        path: path.into(),
    };
    Ok((target, url))
}
