//! The namespaces of the mesh, and how each of their Services is reached.

use std::collections::{BTreeMap, BTreeSet};

use portico_api::{
    Kind, Name, NamespacedName, Object, Quoted,
    core::{Endpoint, Namespace},
    pod::{MESH_LABEL, TLS_LABEL},
};
use portico_ir::mesh::TlsMode;
use portico_translate::Mode;

use super::node::{Node, Owner};
use crate::{Finding, World};

/// Files have no pods, so nothing can be said of them.
pub(super) fn namespaces(world: &World) -> Vec<Node> {
    if world.settings.mode != Mode::Cluster {
        return Vec::new();
    }
    let mut nodes = BTreeMap::<&Name, Node>::new();
    for key in world.keys_of(Kind::Namespace) {
        if let Some(Object::Namespace(namespace)) = world.object(key)
            && (namespace.is_enrolled() || namespace.labels.contains_key(TLS_LABEL))
        {
            let mut node = Node::of(key);
            node.owner = Owner::Namespace(key.name.name.clone());
            describe(world, namespace, &mut node);
            nodes.insert(&key.name.name, node);
        }
    }
    for (service, endpoints) in endpoints_by_service(world) {
        // A Gateway's own Service is for clients outside the mesh.
        let is_a_gateways =
            matches!(world.object(&service.of_kind(Kind::Service)), Some(Object::Service(own)) if own.is_a_gateways());
        if !is_a_gateways && let Some(parent) = nodes.get_mut(&service.namespace) {
            let mut node = Node::of(&service.of_kind(Kind::Service));
            node.detail = encryption(world, &endpoints);
            parent.children.push(node);
        }
    }
    for key in world.keys_of(Kind::Pod) {
        if let Some(Object::Pod(pod)) = world.object(key)
            && let Some(parent) = nodes.get_mut(&key.name.namespace).filter(|_| !pod.mistakes.is_empty())
        {
            let mut node = Node::of(key);
            for mistake in &pod.mistakes {
                let problem = Finding::new(mistake, "Correct the annotation in the pod's template.");
                node.problems.push(problem.in_field("metadata.annotations"));
            }
            parent.children.push(node);
        }
    }
    nodes.into_values().collect()
}

fn describe(world: &World, namespace: &Namespace, node: &mut Node) {
    node.detail = match namespace.tls_mode() {
        TlsMode::Permissive => "in the mesh, and lets plain connections in".into(),
        TlsMode::Audit => "in the mesh, and reports plain connections".into(),
        TlsMode::Strict => "in the mesh, and refuses plain connections".into(),
    };
    if !world.settings.mesh {
        node.detail.clear();
        let problem = "its labels do nothing, because the mesh is not enabled";
        node.problems.push(wrong_label(
            problem,
            "Set the chart's mesh.enabled, or remove the labels.",
        ));
    } else if !namespace.is_enrolled() {
        node.detail.clear();
        let problem = format!("{TLS_LABEL} does nothing without the label portico.dev/mesh=enabled");
        node.problems
            .push(wrong_label(&problem, "Add that label, and restart the pods."));
    }
    for label in namespace.labels.keys() {
        if label.starts_with(MESH_LABEL) && label != MESH_LABEL && label != TLS_LABEL {
            let warning = format!("the label {} means nothing; did you mean {TLS_LABEL}?", Quoted(label));
            node.warnings
                .push(wrong_label(&warning, "Correct the label's name, or remove it."));
        }
    }
    if let Some(value) = namespace.labels.get(TLS_LABEL)
        && namespace.tls_mode() == TlsMode::Strict
        && value != "strict"
    {
        let warning = format!(
            "{TLS_LABEL}: {} is not strict, audit or permissive, so it counts as strict",
            Quoted(value)
        );
        node.warnings
            .push(wrong_label(&warning, "Use one of those three values."));
    }
}

fn wrong_label(cause: &str, fix: &str) -> Finding {
    Finding::new(cause, fix).in_field("metadata.labels")
}

fn endpoints_by_service(world: &World) -> BTreeMap<NamespacedName, Vec<&Endpoint>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for key in world.keys_of(Kind::EndpointSlice) {
        if let Some(Object::EndpointSlice(slice)) = world.object(key)
            && let Some(service) = &slice.service
        {
            let name = NamespacedName::new(key.name.namespace.clone(), service.clone());
            all.entry(name).or_default().extend(&slice.endpoints);
        }
    }
    all
}

fn encryption(world: &World, endpoints: &[&Endpoint]) -> String {
    // A dual-stack pod is listed twice.
    let name = |endpoint: &Endpoint| {
        endpoint
            .pod
            .as_ref()
            .map_or(endpoint.address.to_string(), Name::to_string)
    };
    let mut all = BTreeSet::new();
    let mut encrypted = BTreeSet::new();
    for endpoint in endpoints {
        all.insert(name(endpoint));
        if world.peers.contains(&endpoint.address) {
            encrypted.insert(name(endpoint));
        }
    }
    match encrypted.len() {
        _ if all.is_empty() => "no endpoints".into(),
        0 => "plain text".into(),
        count if count == all.len() => "mutual TLS".into(),
        count => format!(
            "mutual TLS to {count} of {} endpoints, and plain text to the rest",
            all.len()
        ),
    }
}
