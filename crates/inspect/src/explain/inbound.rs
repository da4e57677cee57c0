//! What the sidecar of the pod that is called says to a request.

use std::sync::Arc;

use portico_api::{
    Kind, NamespacedName, Object,
    core::{Namespace, Service, TargetPort},
    pod::{MESH_LABEL, Pod},
};
use portico_ir::{Resource, SpiffeId};
use portico_server::inspect::{Outcome, Probe};
use portico_translate::{Mode, gateway_name, pod_scope};
use serde::Serialize;

use crate::{Item, World, steps::Step, world::Config};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    /// With its namespace and port.
    pub service: String,
    /// The caller's identity. With none, the call is in plain text.
    pub source: Option<SpiffeId>,
    pub steps: Vec<Step>,
    pub is_allowed: bool,
    /// Of the sidecar's own answer. A connection that is refused as a whole has none.
    pub status: Option<u16>,
    pub reason: Option<&'static str>,
}

/// The Service that a pod's resolver would find for this host. The short forms count only if there is a caller.
pub(super) fn service_named(world: &World, host: &str, caller: &str) -> Option<NamespacedName> {
    let labels: Vec<_> = host.split('.').collect();
    let short = match labels[..] {
        [name, namespace, "svc", ..] | [_, name, namespace, "svc", ..] => {
            return Some(NamespacedName::new(namespace, name));
        }
        _ if caller.is_empty() => return None,
        [name] => NamespacedName::new(caller.split('/').next()?, name),
        [name, namespace] => NamespacedName::new(namespace, name),
        _ => return None,
    };
    world.object(&short.of_kind(Kind::Service)).map(|_| short)
}

/// What may be a slip in the question.
pub(super) fn doubts(world: &World, name: &NamespacedName, port: u16, caller: &str) -> Vec<String> {
    let mut doubts = Vec::new();
    match world.object(&name.of_kind(Kind::Service)) {
        Some(Object::Service(service)) if service.ports.iter().any(|own| own.port == port) => {}
        Some(_) => doubts.push(format!("Service {name} has no port {port}")),
        None => doubts.push(format!("Service {name} does not exist")),
    }
    if !caller.is_empty() && identity(world, caller) == Ok(None) {
        doubts.push(format!(
            "{caller} has no identity, because its namespace is not enrolled or does not exist"
        ));
    }
    doubts
}

/// `caller` is a namespace, with or without a service account. An empty one is outside the mesh.
pub(super) fn identity(world: &World, caller: &str) -> Result<Option<SpiffeId>, String> {
    if caller.is_empty() {
        return Ok(None);
    }
    let (namespace, account) = caller.split_once('/').unwrap_or((caller, "default"));
    if !portico_ir::is_spiffe_name(namespace) || !portico_ir::is_spiffe_name(account) {
        return Err("write --from as NAMESPACE or NAMESPACE/SERVICEACCOUNT, such as shop/web".into());
    }
    let is_outside =
        world.settings.mode == Mode::Cluster && !world.namespace(namespace).is_some_and(Namespace::is_enrolled);
    Ok((!is_outside).then(|| SpiffeId::new(world.settings.trust_domain(), namespace, account)))
}

/// `None` if no sidecar would get the call. The probe has the Service's port.
pub(super) fn verdict(
    world: &World,
    name: &NamespacedName,
    probe: &Probe,
    source: Option<&SpiffeId>,
) -> Option<Verdict> {
    let Object::Service(service) = world.object(&name.of_kind(Kind::Service))? else {
        return None;
    };
    let port = service.ports.iter().find(|own| own.port == probe.port.number)?;
    let stand_in;
    let (pod, config) = match pod_behind(world, name, service) {
        Some(found) => found,
        None => {
            stand_in = with_stand_in(world, name, service)?;
            pod_behind(&stand_in, name, service)?
        }
    };
    let mut probe = probe.clone();
    probe.port.number = port.target_in(pod)?;
    let branch = config.inspector().preview_inbound(&probe, source);
    let (status, reason) = match &branch.outcome {
        Outcome::Forwarded(_) => (None, None),
        Outcome::Answered { status, .. } => (Some(status.as_u16()), None),
        Outcome::Failed(error, status) => (Some(status.as_u16()), Some(error.reason())),
        Outcome::Reset(error) => (None, Some(error.reason())),
    };
    Some(Verdict {
        service: format!("{name}:{}", port.port),
        source: source.cloned(),
        steps: branch.steps.iter().map(Step::from).collect(),
        is_allowed: matches!(branch.outcome, Outcome::Forwarded(_)),
        status,
        reason,
    })
}

fn pod_behind<'a>(world: &'a World, name: &NamespacedName, service: &Service) -> Option<(&'a Pod, &'a Config)> {
    for key in world
        .keys_of(Kind::Pod)
        .filter(|key| key.name.namespace == name.namespace)
    {
        let is_peer = |resource: &Resource| matches!(resource, Resource::Inbound(inbound) if inbound.is_peer);
        if let Some(Object::Pod(pod)) = world.object(key)
            && service.selects(pod)
            && let Some(config) = world.sidecars.get(&gateway_name(&pod_scope(&key.name)))
            && config.resources.values().any(is_peer)
        {
            return Some((pod, config));
        }
    }
    None
}

/// Files have no pods, so one is made up, if they give a sign that the Service is in the mesh.
fn with_stand_in(world: &World, name: &NamespacedName, service: &Service) -> Option<World> {
    let mut namespace = world.namespace(&name.namespace).cloned().unwrap_or_default();
    let is_in_mesh = namespace.is_enrolled() || world.service_policies().contains_key(name);
    if world.settings.mode == Mode::Cluster || !is_in_mesh {
        return None;
    }
    namespace.labels.insert(MESH_LABEL.into(), "enabled".into());
    let mut named_ports = Vec::new();
    for port in &service.ports {
        if let Some(TargetPort::Name(name)) = &port.target_port {
            named_ports.push((name.clone(), port.port));
        }
    }
    let pod = Pod {
        labels: service.selector.clone(),
        has_sidecar: true,
        named_ports: named_ports.into(),
        ..Pod::default()
    };
    let mut items = world.items.clone();
    items.retain(|key, _| !world.manifests.contains_key(key));
    let namespace_key = NamespacedName::new("", name.namespace.clone()).of_kind(Kind::Namespace);
    for (key, object) in [
        (namespace_key, Object::Namespace(namespace)),
        (name.of_kind(Kind::Pod), Object::Pod(pod.into())),
    ] {
        let object = Arc::new(object);
        items.insert(key, Item { object, status: None });
    }
    Some(World::new(world.settings.clone(), None, items))
}
