//! From Gateways through listeners and routes to backends, with each problem beside its cause.

mod backends;
mod draw;
mod mesh;
mod node;
mod proxies;
mod reported;
mod routes;
mod shadows;

use std::collections::BTreeMap;

use jiff::Timestamp;
use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey, PORTICO_GROUP,
    gateway::Listener,
    running::{Controller, ProxyPod},
    status::Detail,
};
use portico_manifest::near_match;
use portico_translate::{gateway_name, route_key};

pub(crate) use self::reported::Reported;
use self::{backends::Backends, node::Owner, proxies::Proxies, shadows::Shadows};
pub use self::{
    draw::{mermaid, text},
    node::{Node, keep_namespace, keep_problems},
};
use crate::{
    Finding, World,
    certificates::{self, Age, InUse},
    parents,
};

/// Files have nothing running.
#[derive(Default, PartialEq)]
pub struct Running {
    pub controller: Controller,
    pub proxies: Vec<ProxyPod>,
}

/// Routes by their parent and the listener's name in the IR. Those that attached to none have no listener.
type Routes = BTreeMap<(ObjectKey, Option<Name>), Vec<Node>>;

struct Builder<'a> {
    world: &'a World,
    proxies: &'a Proxies<'a>,
    /// Each is taken out when its parent is drawn.
    routes: Routes,
    /// By Gateway and listener.
    certificates: BTreeMap<(Name, Name), Vec<InUse<'a>>>,
    now: Timestamp,
}

/// A missing controller comes first, then Gateways, then Services that have routes, the mesh's namespaces, and all else that has a problem.
pub fn tree(world: &World, running: &Running, now: Timestamp) -> Vec<Node> {
    let proxies = Proxies::new(&running.proxies);
    let mut builder = Builder {
        world,
        proxies: &proxies,
        routes: attached_routes(world, &Backends::new(world, &proxies)),
        certificates: BTreeMap::new(),
        now,
    };
    for certificate in certificates::in_use(world.configs.values().flat_map(|config| &config.resources)) {
        let listener = (certificate.listener.gateway.clone(), certificate.listener.name.clone());
        builder.certificates.entry(listener).or_default().push(certificate);
    }

    let mut roots = Vec::new();
    if let Some(problem) = running.controller.problem() {
        roots.push(Node {
            kind: "Controller",
            name: "portico".into(),
            problems: vec![Finding::new(
                problem,
                "Install the chart, or see with `kubectl describe` why the controller's pods are not ready.",
            )],
            owner: Owner::Everyone,
            ..Node::default()
        });
    }
    roots.extend(builder.gateways());
    roots.extend(mesh_services(builder.routes));
    roots.extend(mesh::namespaces(world));
    roots.extend(proxies.troubled(None));
    roots.extend(ingress_notes(world));
    roots.extend(other_objects(world));
    roots.extend(unclaimed_routes(world));
    roots
}

fn attached_routes(world: &World, backends: &Backends) -> Routes {
    let shadows = Shadows::new(world);
    let mut attached = Routes::new();
    for (key, status) in &world.statuses {
        let Detail::Route { parents } = &status.detail else {
            continue;
        };
        for parent in parents.iter().filter(|parent| !parent.is_tenants) {
            let kind = Kind::find(&parent.reference.group, &parent.reference.kind).unwrap_or(Kind::Gateway);
            let target = parent.reference.target(&key.name.namespace).of_kind(kind);
            let mut listeners: Vec<_> = parent.listeners.iter().cloned().map(Some).collect();
            if listeners.is_empty() {
                listeners.push(None);
            }
            for listener in listeners {
                let mut node = routes::node(world, backends, key, parent);
                if let Some(listener) = &listener
                    && !key.name.is_lowered()
                {
                    node.warnings
                        .extend(shadows.find(&route_key(&parent.gateway, key), listener));
                }
                attached.entry((target.clone(), listener)).or_default().push(node);
            }
        }
    }
    attached
}

impl Builder<'_> {
    fn gateways(&mut self) -> Vec<Node> {
        let world = self.world;
        let mut sets = BTreeMap::<_, Vec<_>>::new();
        for key in world.keys_of(Kind::ListenerSet) {
            if let Some(Object::ListenerSet(set)) = world.object(key)
                && world.status(key).is_some()
            {
                let gateway = set.spec.parent_ref.target(&key.name.namespace);
                let node = self.parent(key, &gateway, &set.spec.listeners);
                sets.entry(gateway).or_default().push(node);
            }
        }
        let mut nodes = Vec::new();
        for key in world.keys_of(Kind::Gateway) {
            let Some(Object::Gateway(gateway)) = world.object(key) else {
                continue;
            };
            let is_ours = world.status(key).is_some();
            if !is_ours && !self.proxies.serve(&key.name) {
                nodes.extend(without_class(world, key, &gateway.spec.gateway_class_name));
                continue;
            }
            let mut node = self.parent(key, &key.name, &gateway.spec.listeners);
            if !is_ours {
                node.problems.push(wrong_class(format!(
                    "GatewayClass {} does not exist or is not Portico's, and Portico's proxies still serve their last config",
                    gateway.spec.gateway_class_name
                )));
            }
            node.children.extend(sets.remove(&key.name).unwrap_or_default());
            node.children.extend(self.proxies.troubled(Some(&key.name)));
            nodes.push(node);
        }
        nodes
    }

    /// A Gateway or a ListenerSet.
    fn parent(&mut self, key: &ObjectKey, gateway: &NamespacedName, listeners: &[Listener]) -> Node {
        // An Ingress's notes say what is wrong with its listener.
        let status = if key.name.is_lowered() {
            Default::default()
        } else {
            Reported::of(self.world, key).common
        };
        let mut node = Node::of(key);
        let addresses: Vec<_> = status.addresses.iter().map(|address| &*address.value).collect();
        node.detail = addresses.join(", ");
        reported::describe(&status.conditions, &mut node);

        let mut ports = Vec::new();
        for listener in listeners {
            let mut child = self.listener(key, gateway, listener);
            if let Some(own) = status.listeners.iter().find(|own| own.name == *listener.name) {
                reported::describe(&own.conditions, &mut child);
            }
            // A connection fails before it has a listener, so the port's first one stands for it.
            if !ports.contains(&listener.port) {
                ports.push(listener.port);
                child
                    .warnings
                    .extend(self.proxies.port_failures(gateway, listener.port));
            }
            node.children.push(child);
        }
        let unattached = self.routes.remove(&(key.clone(), None));
        node.children.extend(unattached.unwrap_or_default());
        node
    }

    fn listener(&mut self, owner: &ObjectKey, gateway: &NamespacedName, listener: &Listener) -> Node {
        let name_in_ir: Name = match owner.kind {
            Kind::Gateway => listener.name.clone(),
            _ => format!("{}/{}", owner.name, listener.name).into(),
        };
        let hostname = listener.hostname.as_deref().unwrap_or("*");
        let routes = self.routes.remove(&(owner.clone(), Some(name_in_ir.clone())));
        let mut node = Node {
            kind: "Listener",
            name: listener.name.to_string(),
            detail: format!("{} {hostname}:{}", listener.protocol.as_str(), listener.port),
            children: routes.unwrap_or_default(),
            ..Node::default()
        };
        let certificates = self.certificates.get(&(gateway_name(gateway), name_in_ir));
        for certificate in certificates.into_iter().flatten() {
            let findings = match certificate.age(self.now) {
                Age::Expired | Age::NotYetValid => &mut node.problems,
                Age::Good | Age::Expiring => &mut node.warnings,
            };
            if let Some(complaint) = certificate.complaint(self.now) {
                let fix = "Put a certificate in the Secret that is valid now, or have an issuer renew it.";
                findings.push(Finding::new(complaint, fix).in_field("tls.certificateRefs"));
            }
        }
        node
    }
}

/// A Gateway of another implementation's class is not ours to show, but one whose class does not exist is nobody's.
fn without_class(world: &World, gateway: &ObjectKey, class: &Name) -> Option<Node> {
    let classes = || world.keys_of(Kind::GatewayClass).map(|key| &*key.name.name);
    if classes().any(|name| *name == **class) {
        return None;
    }
    let mut problem = format!("GatewayClass {class} does not exist");
    if let Some(similar) = near_match(class, classes()) {
        problem += &format!("; did you mean {similar}?");
    }
    let mut node = Node::of(gateway);
    node.problems.push(wrong_class(problem));
    Some(node)
}

fn wrong_class(problem: String) -> Finding {
    Finding::new(problem, "Name a GatewayClass of Portico's, or create this one.").in_field("spec.gatewayClassName")
}

/// The routes that no Gateway took are those of the mesh.
fn mesh_services(routes: Routes) -> Vec<Node> {
    let mut nodes = Vec::new();
    for ((service, listener), children) in routes {
        let mut node = Node::of(&service);
        if let Some((_, port)) = listener.as_ref().and_then(|name| name.rsplit_once(':')) {
            node.detail = format!("port {port}");
        }
        node.children = children;
        nodes.push(node);
    }
    nodes
}

fn ingress_notes(world: &World) -> Vec<Node> {
    let mut nodes = Vec::new();
    for (key, status) in world.ingress_statuses().filter(|(_, status)| !status.notes.is_empty()) {
        let mut node = Node::of(key);
        if key.kind == Kind::Ingress {
            node.detail = status.verdict().to_string();
        }
        for note in &status.notes {
            let findings = if note.level.is_problem() {
                &mut node.problems
            } else {
                &mut node.warnings
            };
            findings.push(Finding::of_note(note));
        }
        nodes.push(node);
    }
    nodes
}

fn other_objects(world: &World) -> Vec<Node> {
    let mut nodes = Vec::new();
    for key in world.items.keys() {
        let has_own_place = key.kind.is_route()
            || key.name.is_lowered()
            || matches!(key.kind, Kind::Gateway | Kind::ListenerSet | Kind::Ingress);
        let is_ours = world.status(key).is_some() || key.kind.group() == PORTICO_GROUP;
        if has_own_place || !is_ours {
            continue;
        }
        let mut node = Node::of(key);
        Reported::of(world, key).describe(&mut node);
        if node.has_findings() {
            nodes.push(node);
        }
    }
    nodes
}

fn unclaimed_routes(world: &World) -> Vec<Node> {
    let mut nodes = Vec::new();
    for (key, _) in world.routes() {
        if world.status(key).is_none() && !key.name.is_lowered() && Reported::of(world, key).common.parents.is_empty() {
            let mut node = Node::of(key);
            let problem = Finding::new(parents::why_unclaimed(world, key), parents::FIX);
            node.problems.push(problem.in_field("spec.parentRefs"));
            nodes.push(node);
        }
    }
    nodes
}
