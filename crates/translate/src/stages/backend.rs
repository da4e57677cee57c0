//! Backends: a reference to a Service's port, and the endpoints and TLS settings behind it.
//!
//! A route only names its backends, so a change of endpoints wakes no route.

use std::{net::SocketAddr, sync::Arc};

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey,
    core::{Endpoint, IpFamily, PortProtocol, Service, ServicePort, ServiceType},
    reference::Reference,
    status::{Problem, Reason},
};
use portico_ir::{self as ir, BackendProtocol};

use super::{Link, reference::permitted, tls_policy};
use crate::engine::Cx;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BackendKey {
    pub gateway: NamespacedName,
    pub target: Target,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Target {
    service: NamespacedName,
    port: u16,
    protocol: BackendProtocol,
}

impl Target {
    pub fn name(&self) -> Name {
        format!("{}:{} {:?}", self.service, self.port, self.protocol).into()
    }
}

/// `protocol` is what the route speaks, unless the port's `appProtocol` says otherwise.
pub(super) fn resolve(
    cx: &Cx,
    route: &ObjectKey,
    reference: &Reference,
    protocol: BackendProtocol,
) -> Result<Target, Problem> {
    if !reference.is(Kind::Service) {
        return Err(
            Reason::InvalidKind.because(format!("{} is not a Service", reference.qualified_kind(Kind::Service)))
        );
    }
    let key = permitted(cx, route, reference, Kind::Service)?;
    let service =
        cx.service(&key.name).ok_or_else(|| Reason::BackendNotFound.because(format!("{key} does not exist")))?;
    let number = reference.port.ok_or_else(|| Reason::UnsupportedValue.because("port is required"))?;
    if service.kind == ServiceType::ExternalName && cx.in_cluster() && !cx.settings.allow_external_names {
        let message = format!("{key} is of type ExternalName, which the administrator has not allowed");
        return Err(Reason::UnsupportedValue.because(message));
    }
    let port = service_port(service, number, protocol).ok_or_else(|| {
        let transport = if protocol == BackendProtocol::Udp { "UDP" } else { "TCP" };
        Reason::BackendNotFound.because(format!("{key} has no {transport} port {number}"))
    })?;
    let is_http = matches!(protocol, BackendProtocol::Http1 | BackendProtocol::Http2);
    let protocol = match port.app_protocol.as_deref().filter(|_| is_http).map(str::to_ascii_lowercase).as_deref() {
        Some("kubernetes.io/h2c" | "h2c" | "http2" | "grpc") => BackendProtocol::Http2,
        Some(name @ ("https" | "kubernetes.io/wss")) if tls_policy::governing(cx, &key.name, &port.name).is_none() => {
            let message = format!("port {number} of {key} has appProtocol {name}, which needs a BackendTLSPolicy");
            return Err(Reason::UnsupportedProtocol.because(message));
        }
        _ => protocol,
    };
    Ok(Target { service: key.name, port: number, protocol })
}

fn service_port(service: &Service, number: u16, protocol: BackendProtocol) -> Option<ServicePort> {
    let transport = if protocol == BackendProtocol::Udp { PortProtocol::Udp } else { PortProtocol::Tcp };
    let listed = service.ports.iter().find(|port| port.port == number && port.protocol == transport).cloned();
    // An ExternalName Service need not list its ports.
    listed.or_else(|| (service.kind == ServiceType::ExternalName).then(ServicePort::default))
}

pub(super) fn index_slice(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let Object::EndpointSlice(slice) = cx.object(key)? else { return None };
    let service = NamespacedName::new(key.name.namespace.clone(), slice.service.clone()?);
    cx.link(Link::Slice(service, key.name.name.clone()));
    Some(())
}

/// Emits nothing when the backend's TLS settings are broken, which makes its requests fail.
pub(super) fn run(cx: &Cx, key: &Arc<BackendKey>) -> Option<()> {
    let Target { service: name, port: number, protocol } = &key.target;
    let service = cx.service(name)?;
    let port = service_port(service, *number, *protocol)?;
    let mut tls = None;
    if !matches!(protocol, BackendProtocol::Tcp | BackendProtocol::Udp)
        && !cx.members(&cx.db.policy_targets, name).is_empty()
    {
        cx.link(Link::ServiceUser(name.clone(), key.clone()));
        if let Some(policy) = tls_policy::governing(cx, name, &port.name) {
            let settings = cx.get(&cx.db.tls_policies, policy)?.settings.clone();
            let client_certificate = cx.get(&cx.db.gateways, &key.gateway)?.client_certificate.clone();
            tls = Some(Arc::new(ir::BackendTls { client_certificate: client_certificate.ok()?, ..settings.ok()? }));
        }
    }
    let endpoints = match service.kind {
        ServiceType::ExternalName => {
            ir::Endpoints::Dns { host: service.external_name.clone(), port: *number, allow_local: !cx.in_cluster() }
        }
        _ => ir::Endpoints::Addresses(addresses(cx, name, service, &port.name)),
    };
    let backend = ir::Backend { protocol: *protocol, tls, endpoints };
    cx.emit_resource(&key.gateway, ir::Kind::Backend, key.target.name(), ir::Resource::Backend(backend.into()));
    Some(())
}

fn addresses(cx: &Cx, name: &NamespacedName, service: &Service, port_name: &Name) -> Vec<SocketAddr> {
    let mut all: Vec<(&Endpoint, u16)> = Vec::new();
    for slice in cx.members(&cx.db.slices, name) {
        let key = NamespacedName::new(name.namespace.clone(), slice.clone()).of_kind(Kind::EndpointSlice);
        if let Some(Object::EndpointSlice(slice)) = cx.object(&key)
            && let Some((_, port)) = slice.ports.iter().find(|(name, _)| name == port_name)
        {
            all.extend(slice.endpoints.iter().map(|endpoint| (endpoint, *port)));
        }
    }
    all.retain(|(endpoint, _)| {
        (endpoint.ready || endpoint.serving) && !(cx.in_cluster() && ir::is_local(endpoint.address))
    });
    // A dual-stack pod is listed twice. Terminating endpoints are a last resort.
    let is_primary = |endpoint: &Endpoint| {
        service.ip_families.first().is_none_or(|family| endpoint.address.is_ipv6() == (*family == IpFamily::V6))
    };
    let rank = |endpoint: &Endpoint| (endpoint.ready, is_primary(endpoint));
    let best = all.iter().map(|(endpoint, _)| rank(endpoint)).max();
    let usable = all.into_iter().filter(|(endpoint, _)| Some(rank(endpoint)) == best);
    let mut addresses: Vec<_> = usable.map(|(endpoint, port)| SocketAddr::new(endpoint.address, port)).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses
}
