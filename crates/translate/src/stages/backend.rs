//! The endpoints and settings behind a backend.
//!
//! A route only names its backends, so a change of endpoints wakes no route.

use std::{net::SocketAddr, sync::Arc};

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey,
    core::{Endpoint, IpFamily, Service, ServiceType},
};
use portico_ir::{self as ir, BackendProtocol};

use super::{
    Link,
    destination::{Place, Target, service_port},
    mesh::{self, is_mesh_scope},
    policies::{self, Compiled},
};
use crate::engine::Cx;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct BackendKey {
    pub gateway: NamespacedName,
    pub target: Target,
}

pub(super) fn index_slice(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let Object::EndpointSlice(slice) = cx.object(key)? else {
        return None;
    };
    let service = NamespacedName::new(key.name.namespace.clone(), slice.service.clone()?);
    cx.link(Link::Slice(service, key.name.name.clone()));
    Some(())
}

/// Emits nothing when one of the backend's policies is broken, which makes its requests fail.
pub(super) fn run(cx: &Cx, key: &Arc<BackendKey>) -> Option<()> {
    let Target {
        place,
        port,
        protocol,
        server_name,
    } = &key.target;
    let public = |name: &Name| ir::BackendTls {
        server_name: name.clone(),
        roots: ir::Roots::System,
        subject_alt_names: Vec::new(),
        client_certificate: None,
    };
    let (mut tls, mut settings) = (server_name.as_ref().map(public), None);
    let mut sources = vec![(place, *port)];
    if let Place::Service(name) = place {
        let (service, port_name) = (
            name.of_kind(Kind::Service),
            service_port(cx.service(name)?, *port, *protocol)?.name,
        );
        if !cx.members(&cx.db.policy_targets, &service).is_empty() {
            cx.link(Link::ServiceUser(name.clone(), key.clone()));
        }
        let is_opaque = matches!(protocol, BackendProtocol::Tcp | BackendProtocol::Udp);
        for kind in [Kind::BackendTlsPolicy, Kind::BackendPolicy]
            .into_iter()
            .skip(is_opaque.into())
        {
            let Some(policy) = policies::governing(cx, kind, &service, &port_name, Some(&key.gateway)) else {
                continue;
            };
            match cx.get(&cx.db.policies, &policy)?.compiled.as_ref().ok()? {
                Compiled::Tls(own) => {
                    let client_certificate = match is_mesh_scope(&key.gateway) {
                        true => None,
                        false => cx.get(&cx.db.gateways, &key.gateway)?.client_certificate.clone().ok()?,
                    };
                    tls = Some(ir::BackendTls {
                        client_certificate,
                        ..own.clone()
                    });
                }
                Compiled::Backend(own, endpoints) => {
                    let settings = settings.insert(own.clone());
                    if is_mesh_scope(&key.gateway) {
                        Arc::make_mut(settings).session.iter_mut().for_each(mesh::rekey);
                    }
                    if let Some(endpoints) = endpoints {
                        sources = endpoints
                            .iter()
                            .map(|(place, own)| (place, own.unwrap_or(*port)))
                            .collect();
                    }
                }
                _ => {}
            }
        }
    }
    let mut endpoints = ir::Endpoints {
        allow_local: !cx.in_cluster(),
        ..ir::Endpoints::default()
    };
    // Where requests can be held, waiting for a new pod is better than using one that is stopping.
    let only_ready = settings.as_ref().is_some_and(|settings| settings.scaling.is_some());
    sources
        .into_iter()
        .for_each(|source| _ = add_endpoints(cx, source, *protocol, only_ready, &mut endpoints));
    endpoints.addresses.sort_unstable();
    endpoints.addresses.dedup();
    let backend = ir::Backend {
        protocol: *protocol,
        tls: tls.map(Arc::new),
        endpoints,
        settings,
    };
    cx.emit_resource(
        &key.gateway,
        ir::Kind::Backend,
        key.target.name(),
        ir::Resource::Backend(backend.into()),
    );
    Some(())
}

fn add_endpoints(
    cx: &Cx,
    (place, port): (&Place, u16),
    protocol: BackendProtocol,
    only_ready: bool,
    endpoints: &mut ir::Endpoints,
) -> Option<()> {
    match place {
        Place::Address(address) => endpoints.addresses.push(SocketAddr::new(*address, port)),
        Place::Host(host) => endpoints.names.push((host.clone(), port)),
        Place::Service(name) => match cx.service(name)? {
            service if service.kind == ServiceType::ExternalName => {
                endpoints.names.push((service.external_name.clone(), port))
            }
            service => endpoints.addresses.extend(addresses(
                cx,
                name,
                service,
                &service_port(service, port, protocol)?.name,
                only_ready,
            )),
        },
    }
    Some(())
}

fn addresses(cx: &Cx, name: &NamespacedName, service: &Service, port_name: &Name, only_ready: bool) -> Vec<SocketAddr> {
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
        (endpoint.ready || (endpoint.serving && !only_ready)) && !(cx.in_cluster() && ir::is_local(endpoint.address))
    });
    // A dual-stack pod is listed twice. Terminating endpoints are a last resort.
    let is_primary = |endpoint: &Endpoint| {
        service
            .ip_families
            .first()
            .is_none_or(|family| endpoint.address.is_ipv6() == (*family == IpFamily::V6))
    };
    let rank = |endpoint: &Endpoint| (endpoint.ready, is_primary(endpoint));
    let best = all.iter().map(|(endpoint, _)| rank(endpoint)).max();
    let usable = all.into_iter().filter(|(endpoint, _)| Some(rank(endpoint)) == best);
    usable
        .map(|(endpoint, port)| SocketAddr::new(endpoint.address, port))
        .collect()
}
