//! A route's backends, and why one has no endpoint.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use portico_api::{Kind, NamespacedName, Object, ObjectKey, core::EndpointSlice, reference::Reference};
use portico_ir as ir;

use super::{Node, proxies::Proxies};
use crate::{Finding, World, world::endpoints};

pub(super) struct Backends<'a> {
    world: &'a World,
    proxies: &'a Proxies<'a>,
    /// By the Service or XBackend that they are for.
    slices: BTreeMap<ObjectKey, Vec<&'a EndpointSlice>>,
    /// Thousands of routes may share one backend with hundreds of endpoints.
    endpoints: RefCell<BTreeMap<&'a ir::Key, Arc<[String]>>>,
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
        Self {
            world,
            proxies,
            slices,
            endpoints: RefCell::default(),
        }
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
            object: Some(target.clone()),
            ..Node::default()
        };
        let Some((key, backend)) = self.find(route, target, port) else {
            return node;
        };
        let addresses = &backend.endpoints.addresses;
        let mut known = self.endpoints.borrow_mut();
        node.endpoints = known.entry(key).or_insert_with(|| endpoints(backend).into()).clone();
        if !backend.endpoints.names.is_empty() {
            node.detail = format!("at {}", node.endpoints.join(", "));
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
            let mut remark = self.why_empty(target, port);
            let mut problem = Finding::new("no endpoint is ready", &remark.fix);
            problem.cause = format!("no endpoint is ready: {remark}");
            problem.field.clone_from(&remark.field);
            remark.is_repeat = true;
            node.problems.push(problem);
            node.warnings.push(remark);
        }
        node
    }

    fn find(&self, route: &ir::Key, target: &ObjectKey, port: u16) -> Option<(&'a ir::Key, &'a ir::Backend)> {
        let prefix = portico_translate::backend_name_prefix(target, port);
        let start = route.sibling(ir::Kind::Backend, &prefix.as_str().into());
        let config = self.world.configs.get(&route.gateway)?;
        match config.resources.range(start..).next()? {
            (key, ir::Resource::Backend(backend)) if key.name.starts_with(&prefix) => Some((key, backend)),
            _ => None,
        }
    }

    fn why_empty(&self, target: &ObjectKey, port: u16) -> Finding {
        const CHECK_PODS: &str =
            "See with `kubectl describe pod` whether the pods start, and pass their readiness probes.";
        let slices = self.slices.get(target).map_or(&[][..], Vec::as_slice);
        if slices.is_empty() {
            let cause = format!("no EndpointSlice belongs to this {}", target.kind);
            let fix = "Give it a selector, or create an EndpointSlice whose label names it.";
            return Finding::new(cause, fix).in_field("spec.selector");
        }
        if slices.iter().all(|slice| slice.endpoints.is_empty()) {
            let fix = "Start the pods, or correct the selector so that it matches their labels.";
            return Finding::new("its selector matches no running pod", fix).in_field("spec.selector");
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
                let cause = format!(
                    "none of its pods has a container port with the name that the targetPort of port {port} gives"
                );
                Finding::new(cause, "Spell targetPort as the container spells its port's name.").in_field("spec.ports")
            }
            1 => Finding::new("its one pod is not ready", CHECK_PODS),
            count => Finding::new(format!("none of its {count} pods is ready"), CHECK_PODS),
        }
    }
}
