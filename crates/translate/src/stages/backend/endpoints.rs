//! The addresses and names behind a backend.

use std::net::SocketAddr;

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey,
    backend::slice_label,
    core::{Endpoint, EndpointSlice, IpFamily, ServiceType},
};
use portico_ir::{self as ir, BackendProtocol};

use crate::{
    engine::Cx,
    stages::{
        Link,
        destination::{Place, service_port},
    },
};

pub(in crate::stages) fn index_slice(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let Object::EndpointSlice(slice) = cx.object(key)? else {
        return None;
    };
    for (kind, label) in [(Kind::Service, &slice.service), (Kind::XBackend, &slice.backend)] {
        if let Some(name) = label {
            let owner = NamespacedName::new(key.name.namespace.clone(), name.clone()).of_kind(kind);
            cx.link(Link::Slice(owner, key.name.name.clone()));
        }
    }
    Some(())
}

pub(super) struct Finder<'a> {
    cx: &'a Cx<'a>,
    protocol: BackendProtocol,
    /// Otherwise terminating endpoints are a last resort.
    pub only_ready: bool,
    found: ir::Endpoints,
}

impl<'a> Finder<'a> {
    pub fn new(cx: &'a Cx<'a>, protocol: BackendProtocol) -> Self {
        Self {
            cx,
            protocol,
            only_ready: false,
            found: ir::Endpoints {
                allow_local: !cx.in_cluster(),
                ..ir::Endpoints::default()
            },
        }
    }

    pub fn add(&mut self, place: &Place, port: u16) {
        match place {
            Place::Address(address) => self.found.addresses.push(SocketAddr::new(*address, port)),
            Place::Host(host) => self.found.names.push((host.clone(), port)),
            Place::Service(name) => self.add_service(name, port),
            Place::XBackend(name) => {
                let label = NamespacedName::new(name.namespace.clone(), slice_label(&name.name));
                let mut listed = Vec::new();
                for slice in self.slices(&label.of_kind(Kind::XBackend)) {
                    listed.extend(slice.endpoints.iter().map(|endpoint| (endpoint, port)));
                }
                self.add_best(listed, None);
            }
        }
    }

    pub fn finish(mut self) -> ir::Endpoints {
        self.found.addresses.sort_unstable();
        self.found.addresses.dedup();
        self.found
    }

    fn add_service(&mut self, name: &NamespacedName, number: u16) {
        let Some(service) = self.cx.service(name) else {
            return;
        };
        if service.kind == ServiceType::ExternalName {
            return self.found.names.push((service.external_name.clone(), number));
        }
        let Some(port) = service_port(service, number, self.protocol) else {
            return;
        };
        let mut listed = Vec::new();
        for slice in self.slices(&name.of_kind(Kind::Service)) {
            if let Some(number) = port_number(slice, &port.name) {
                listed.extend(slice.endpoints.iter().map(|endpoint| (endpoint, number)));
            }
        }
        self.add_best(listed, service.ip_families.first());
    }

    fn slices(&self, owner: &ObjectKey) -> Vec<&'a EndpointSlice> {
        let mut slices = Vec::new();
        for name in self.cx.members(&self.cx.db.slices, owner) {
            let key = NamespacedName::new(owner.name.namespace.clone(), name.clone()).of_kind(Kind::EndpointSlice);
            if let Some(Object::EndpointSlice(slice)) = self.cx.object(&key) {
                slices.push(slice);
            }
        }
        slices
    }

    /// Ready endpoints come before terminating ones. A dual-stack pod is listed twice, so the primary family comes first.
    fn add_best(&mut self, mut listed: Vec<(&Endpoint, u16)>, primary: Option<&IpFamily>) {
        listed.retain(|(endpoint, _)| {
            let is_usable = endpoint.ready || (endpoint.serving && !self.only_ready);
            is_usable && (self.found.allow_local || !ir::is_local(endpoint.address))
        });
        let rank = |endpoint: &Endpoint| {
            let is_primary = primary.is_none_or(|family| endpoint.address.is_ipv6() == (*family == IpFamily::V6));
            (endpoint.ready, is_primary)
        };
        let best = listed.iter().map(|(endpoint, _)| rank(endpoint)).max();
        for (endpoint, port) in listed {
            if Some(rank(endpoint)) == best {
                self.found.addresses.push(SocketAddr::new(endpoint.address, port));
            }
        }
    }
}

fn port_number(slice: &EndpointSlice, name: &Name) -> Option<u16> {
    let (_, number) = slice.ports.iter().find(|(listed, _)| listed == name)?;
    Some(*number)
}
