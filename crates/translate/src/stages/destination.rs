//! Where a reference, an address or a URL leads, and whether its owner may go there.

use std::{fmt, net::IpAddr};

use portico_api::{
    Kind, Name, NamespacedName, ObjectKey,
    core::{PortProtocol, Service, ServicePort, ServiceType},
    reference::Reference,
    status::{Problem, Reason},
};
use portico_ir::{self as ir, BackendProtocol};

use super::{policies, reference::permitted};
use crate::engine::Cx;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Place {
    Service(NamespacedName),
    Address(IpAddr),
    Host(Name),
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Place::Service(name) => name.fmt(f),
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
}

impl Target {
    pub fn name(&self) -> Name {
        let tls = self
            .server_name
            .as_ref()
            .map(|name| format!(" as {name}"))
            .unwrap_or_default();
        format!("{}:{} {:?}{tls}", self.place, self.port, self.protocol).into()
    }
}

fn may_go_outside(cx: &Cx) -> bool {
    !cx.in_cluster() || cx.settings.allow_external_addresses
}

fn find_service<'a>(cx: &Cx<'a>, key: ObjectKey) -> Result<(ObjectKey, &'a Service), Problem> {
    let service = cx
        .service(&key.name)
        .ok_or_else(|| Reason::BackendNotFound.because(format!("{key} does not exist")))?;
    if service.kind == ServiceType::ExternalName && !may_go_outside(cx) {
        let message = format!("{key} is of type ExternalName, which the administrator has not allowed");
        return Err(Reason::UnsupportedValue.because(message));
    }
    Ok((key, service))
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

/// `protocol` is what the route speaks, unless the port's `appProtocol` says otherwise.
pub(super) fn resolve(
    cx: &Cx,
    route: &ObjectKey,
    reference: &Reference,
    protocol: BackendProtocol,
    in_mesh: bool,
) -> Result<Target, Problem> {
    if !reference.is(Kind::Service) {
        return Err(
            Reason::InvalidKind.because(format!("{} is not a Service", reference.qualified_kind(Kind::Service)))
        );
    }
    // A sidecar connects from the client's own pod, so it reaches nothing that the client could not.
    let key = match in_mesh {
        true => reference.target(&route.name.namespace).of_kind(Kind::Service),
        false => permitted(cx, route, reference, Kind::Service)?,
    };
    let (key, service) = find_service(cx, key)?;
    let number = reference
        .port
        .ok_or_else(|| Reason::UnsupportedValue.because("port is required"))?;
    let port = service_port(service, number, protocol).ok_or_else(|| {
        let transport = if protocol == BackendProtocol::Udp { "UDP" } else { "TCP" };
        Reason::BackendNotFound.because(format!("{key} has no {transport} port {number}"))
    })?;
    let is_http = matches!(
        protocol,
        BackendProtocol::Http1 | BackendProtocol::Http2 | BackendProtocol::SameHttp
    );
    let has_tls = || policies::governing(cx, Kind::BackendTlsPolicy, &key, &port.name, None).is_some();
    let protocol = match app_protocol(&port) {
        _ if !is_http => protocol,
        AppProtocol::Http2 => BackendProtocol::Http2,
        AppProtocol::Http1 if protocol == BackendProtocol::SameHttp => BackendProtocol::Http1,
        AppProtocol::Tls if !has_tls() => {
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
    })
}

pub(super) fn service_port(service: &Service, number: u16, protocol: BackendProtocol) -> Option<ServicePort> {
    let transport = if protocol == BackendProtocol::Udp {
        PortProtocol::Udp
    } else {
        PortProtocol::Tcp
    };
    let listed = service
        .ports
        .iter()
        .find(|port| port.port == number && port.protocol == transport)
        .cloned();
    // An ExternalName Service need not list its ports.
    listed.or_else(|| (service.kind == ServiceType::ExternalName).then(ServicePort::default))
}

/// An address that a policy gives. What a name stands for is told by its form alone, so that no one can learn from
/// the answer which Services exist.
pub(super) fn resolve_address(cx: &Cx, policy: &ObjectKey, address: &str, port: Option<u16>) -> Result<Place, String> {
    let address = &address.to_ascii_lowercase();
    let outside = |place| match may_go_outside(cx) {
        true => Ok(place),
        false => Err(format!(
            "{address} is not a Service, and the administrator has not allowed other addresses"
        )),
    };
    if let Ok(literal) = address.trim_matches(['[', ']']).parse() {
        let is_refused = cx.in_cluster() && ir::is_local(literal);
        return if is_refused {
            Err(format!("{address} is a loopback or link-local address"))
        } else {
            outside(Place::Address(literal))
        };
    }
    rustls::pki_types::DnsName::try_from(address.as_str())
        .map_err(|_| format!("{address:?} is not an IP address or a DNS name"))?;
    let domain = Some(&*cx.settings.cluster_domain)
        .filter(|domain| !domain.is_empty())
        .unwrap_or("cluster.local");
    let short = address
        .trim_end_matches('.')
        .strip_suffix(&format!(".svc.{domain}"))
        .or(address.strip_suffix(".svc"));
    let (name, namespace) = match short.unwrap_or(address).split('.').collect::<Vec<_>>()[..] {
        [name] => (name, None),
        [name, namespace] if !namespace.is_empty() => (name, Some(namespace.into())),
        _ => return outside(Place::Host(address.as_str().into())),
    };
    let reference = Reference {
        name: name.into(),
        namespace,
        ..Reference::default()
    };
    if !cx.in_cluster() && short.is_none() && cx.service(&reference.target(&policy.name.namespace)).is_none() {
        return Ok(Place::Host(address.as_str().into()));
    }
    let found = permitted(cx, policy, &reference, Kind::Service).and_then(|key| find_service(cx, key));
    let (key, service) = found.map_err(|problem| problem.message)?;
    match port.filter(|port| {
        service.kind != ServiceType::ExternalName && !service.ports.iter().any(|listed| listed.port == *port)
    }) {
        Some(port) => Err(format!("{key} has no port {port}")),
        None => Ok(Place::Service(key.name)),
    }
}

/// `schemes` are the one without TLS and the one with, each with its port. The error never quotes the URL, which could
/// hold a password.
pub(super) fn resolve_url(
    cx: &Cx,
    policy: &ObjectKey,
    url: &str,
    schemes: [(&str, u16); 2],
    protocol: BackendProtocol,
) -> Result<(Target, ir::policy::Url), String> {
    let invalid = || format!("not a {} or {} URL", schemes[0].0, schemes[1].0);
    let uri: http::Uri = url.parse().map_err(|_| invalid())?;
    let (scheme, authority) = (
        schemes.iter().position(|(name, _)| uri.scheme_str() == Some(name)),
        uri.authority(),
    );
    let (scheme, authority) = scheme.zip(authority).ok_or_else(invalid)?;
    if authority.as_str().contains('@') {
        return Err("a URL may not hold credentials".into());
    }
    let (host, has_port) = (authority.host(), authority.as_str() != authority.host());
    let port = if has_port {
        authority.port_u16().ok_or_else(invalid)?
    } else {
        schemes[scheme].1
    };
    let server_name = (scheme == 1).then(|| host.trim_matches(['[', ']', '.']).into());
    let target = Target {
        place: resolve_address(cx, policy, host, Some(port))?,
        port,
        protocol,
        server_name,
    };
    let path = format!(
        "{}{}",
        uri.path(),
        uri.query().map(|query| format!("?{query}")).unwrap_or_default()
    )
    .into();
    let url = ir::policy::Url {
        backend: target.name(),
        authority: authority.as_str().into(),
        path,
    };
    Ok((target, url))
}
