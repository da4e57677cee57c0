//! A route's backends, and why one has no endpoint.

use std::collections::BTreeMap;

use portico_api::{Kind, NamespacedName, Object, ObjectKey, core::EndpointSlice, reference::Reference};
use portico_ir as ir;

use super::{Node, proxies::Proxies};
use crate::{World, world::endpoints};

pub(super) struct Backends<'a> {
    world: &'a World,
    proxies: &'a Proxies<'a>,
    /// By the Service or XBackend that they are for.
    slices: BTreeMap<ObjectKey, Vec<&'a EndpointSlice>>,
}

impl<'a> Backends<'a> {
    pub fn new(world: &'a World, proxies: &'a Proxies<'a>) -> Self {
        let mut slices = BTreeMap::<_, Vec<&EndpointSlice>>::new();
        for key in world.keys_of(Kind::EndpointSlice) {
            let Some(Object::EndpointSlice(slice)) = world.object(key) else {
                continue;
            };
            for (kind, name) in [(Kind::Service, &slice.service), (Kind::XBackend, &slice.backend)] {
                if let Some(name) = name {
                    let owner = NamespacedName::new(key.name.namespace.clone(), name.clone());
                    slices.entry(owner.of_kind(kind)).or_default().push(slice);
                }
            }
        }
        Self { world, proxies, slices }
    }

    pub fn target(reference: &Reference, route: &ObjectKey) -> ObjectKey {
        let kind = if reference.is(Kind::XBackend) {
            Kind::XBackend
        } else {
            Kind::Service
        };
        reference.target(&route.name.namespace).of_kind(kind)
    }

    pub fn node(&self, route: &ir::Key, target: &ObjectKey, port: u16) -> Node {
        let mut node = Node {
            kind: target.kind.name(),
            name: match target.kind {
                Kind::Service => format!("{}:{port}", target.name),
                _ => target.name.to_string(),
            },
            ..Node::default()
        };
        let Some(backend) = self.find(route, target, port) else {
            return node;
        };
        let addresses = &backend.endpoints.addresses;
        if !backend.endpoints.names.is_empty() {
            node.detail = format!("at {}", endpoints(backend).join(", "));
            return node;
        }
        node.ready_endpoints = Some(addresses.len());
        let scales = backend.settings.as_ref().is_some_and(|own| own.scaling.is_some());
        if !addresses.is_empty() {
            node.detail = format!("{} ready", addresses.len());
            node.problems = self.proxies.endpoint_failures(addresses);
        } else if scales {
            node.detail = "asleep".into();
        } else {
            node.problems.push("no endpoint is ready".into());
            node.warnings.push(self.why_empty(target, port));
        }
        node
    }

    fn find(&self, route: &ir::Key, target: &ObjectKey, port: u16) -> Option<&ir::Backend> {
        let prefix = portico_translate::backend_name_prefix(target, port);
        let start = route.sibling(ir::Kind::Backend, &prefix.as_str().into());
        let config = self.world.configs.get(&route.gateway)?;
        match config.resources.range(start..).next()? {
            (key, ir::Resource::Backend(backend)) if key.name.starts_with(&prefix) => Some(backend),
            _ => None,
        }
    }

    fn why_empty(&self, target: &ObjectKey, port: u16) -> String {
        let slices = self.slices.get(target).map_or(&[][..], Vec::as_slice);
        if slices.is_empty() {
            return format!("no EndpointSlice belongs to this {}", target.kind);
        }
        if slices.iter().all(|slice| slice.endpoints.is_empty()) {
            return "its selector matches no running pod".into();
        }
        let port_name = match self.world.object(target) {
            Some(Object::Service(service)) => service.ports.iter().find(|own| own.port == port).map(|own| &own.name),
            _ => None,
        };
        let mut with_port = 0;
        for slice in slices {
            if port_name.is_none_or(|wanted| slice.ports.iter().any(|(name, _)| name == wanted)) {
                with_port += slice.endpoints.len();
            }
        }
        match with_port {
            0 => {
                format!("none of its pods has a container port with the name that the targetPort of port {port} gives")
            }
            1 => "its one pod is not ready".into(),
            count => format!("none of its {count} pods is ready"),
        }
    }
}
