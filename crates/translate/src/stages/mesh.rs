//! The mesh: routes whose parent is a Service (GAMMA), and in its two modules, mutual TLS and inbound policy.
//!
//! To the later stages the mesh is a few more Gateways, called scopes: one for all producer routes, and one for each
//! namespace's consumer routes. Each routed port of a Service is a listener there. One more scope has every pod's identity,
//! and each pod has its own for what it lets in. A sidecar runs four of them.

mod inbound;
mod peers;

use std::sync::Arc;

use portico_api::{
    CONTROLLER_NAME, Kind, Name, NamespacedName, Object, ObjectKey,
    core::{PortProtocol, ServicePort, ServiceType},
    reference::ParentReference,
    status::{Condition, Detail, Problem, Reason},
};
use portico_ir as ir;

pub(crate) use self::peers::Resident;
pub(super) use self::{
    inbound::{emit_pod, gap_in_enforcement},
    peers::{emit_service, identity_at, index_pod, note_slice},
};
use super::{
    Link,
    attachment::{Attached, Attachment},
    destination::{AppProtocol, app_protocol, service_port},
};
use crate::{engine::Cx, features};

/// No Gateway can have this name.
const SCOPE: &str = "(mesh)";

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct FrontendKey {
    scope: NamespacedName,
    service: NamespacedName,
    port: u16,
}

/// What the sidecars of a namespace run: the producers' routes, and the namespace's own.
pub fn mesh_scopes(namespace: &str) -> [NamespacedName; 2] {
    ["", namespace].map(|namespace| NamespacedName::new(namespace, SCOPE))
}

/// Who is at which address.
pub fn peers_scope() -> NamespacedName {
    NamespacedName::new("", "(mesh) peers")
}

pub fn pod_scope(pod: &NamespacedName) -> NamespacedName {
    NamespacedName::new(pod.namespace.clone(), format!("{SCOPE} pod {}", pod.name))
}

pub fn is_mesh_scope(gateway: &NamespacedName) -> bool {
    gateway.name.starts_with(SCOPE)
}

/// Stands for a Gateway or for the mesh in a policy's status.
pub(super) fn ancestor(gateway: &NamespacedName) -> ParentReference {
    if !is_mesh_scope(gateway) {
        return ParentReference::to_gateway(gateway);
    }
    ParentReference {
        group: Kind::XMesh.group().into(),
        kind: Kind::XMesh.name().into(),
        name: "portico".into(),
        ..ParentReference::default()
    }
}

/// Every pod of the mesh can read a sidecar's config, so it must not have the key that a Gateway uses.
pub(super) fn rekey(session: &mut ir::Session) {
    session.key = ir::Private::new(&ir::digest(session.key.expose()).to_be_bytes());
}

fn listener_name(service: &NamespacedName, port: u16) -> Name {
    format!("{service}:{port}").into()
}

pub(super) fn attach(cx: &Cx, route: &ObjectKey, reference: ParentReference) -> Attachment {
    let home = &route.name.namespace;
    let parent = reference.target(home).of_kind(Kind::Service);
    let [producers, consumers] = mesh_scopes(home);
    let gateway = if parent.name.namespace == *home {
        producers
    } else {
        consumers
    };
    Attachment {
        listeners: select_ports(cx, route.kind, &reference, &parent),
        reference,
        parent,
        gateway,
        standing: ir::Standing::Open,
        is_tenants: false,
    }
}

fn select_ports(
    cx: &Cx,
    kind: Kind,
    reference: &ParentReference,
    parent: &ObjectKey,
) -> Result<Box<[Attached]>, Problem> {
    let unsupported = |message: String| Err(Reason::UnsupportedValue.because(message));
    if !matches!(kind, Kind::HttpRoute | Kind::GrpcRoute) {
        return unsupported(format!("a {kind} cannot have a Service as its parent"));
    }
    let service = cx
        .service(&parent.name)
        .ok_or_else(|| Reason::NoMatchingParent.because(format!("{parent} does not exist")))?;
    if service.is_headless() || service.kind == ServiceType::ExternalName {
        return unsupported(format!("{parent} has no cluster IP"));
    }
    let is_named = |port: &&ServicePort| {
        port.protocol == PortProtocol::Tcp
            && reference.section_name.as_ref().is_none_or(|name| *name == port.name)
            && reference.port.is_none_or(|number| number == port.port)
    };
    let mut ports: Vec<_> = service.ports.iter().filter(is_named).collect();
    if ports.is_empty() {
        return Err(
            Reason::NoMatchingParent.because(format!("{parent} has no TCP port with that sectionName and port"))
        );
    }
    ports.retain(|port| !matches!(app_protocol(port), AppProtocol::Tls | AppProtocol::Other));
    if ports.is_empty() {
        return unsupported(format!(
            "by its appProtocol, no selected port of {parent} carries cleartext HTTP"
        ));
    }
    let attach = |port: &ServicePort| Attached {
        section: port.name.clone(),
        port: port.port,
        ir: ir::Attachment {
            listener: listener_name(&parent.name, port.port),
            hostnames: vec![Name::default()],
        },
    };
    Ok(ports.into_iter().map(attach).collect())
}

fn frontend_key(attachment: &Attachment, attached: &Attached) -> Arc<FrontendKey> {
    FrontendKey {
        scope: attachment.gateway.clone(),
        service: attachment.parent.name.clone(),
        port: attached.port,
    }
    .into()
}

/// A GRPCRoute outranks every HTTPRoute on its port.
pub(super) fn kind_conflict(
    cx: &Cx,
    route: &ObjectKey,
    attachment: &Attachment,
    attached: &Attached,
) -> Option<Problem> {
    let key = (route.kind == Kind::HttpRoute).then(|| frontend_key(attachment, attached))?;
    let rival = cx.first(&cx.db.grpc_frontends, &key)?;
    Some(Reason::Conflicted.because(format!(
        "GRPCRoute {rival} has port {} of {}",
        key.port, attachment.parent
    )))
}

/// From now on the port's traffic follows routes.
pub(super) fn take_over(cx: &Cx, route: &ObjectKey, attachment: &Attachment, attached: &Attached) {
    let key = frontend_key(attachment, attached);
    if route.kind == Kind::GrpcRoute {
        cx.link(Link::GrpcFrontend(key.clone(), route.name.clone()));
    }
    cx.link(Link::FrontendRoute(key, route.clone()));
}

pub(super) fn emit_frontend(
    cx: &Cx,
    FrontendKey {
        scope,
        service: name,
        port,
    }: &FrontendKey,
) -> Option<()> {
    let service = cx.service(name)?;
    let frontend = ir::Frontend {
        addresses: service.cluster_ips().collect(),
        is_consumers: !scope.namespace.is_empty(),
        is_known_http: app_protocol(&service_port(service, *port, ir::BackendProtocol::Http1)?) != AppProtocol::Unset,
    };
    let listener = ir::Listener {
        port: *port,
        hostname: Name::default(),
        protocol: ir::Protocol::Http,
        certificates: Vec::new(),
        client_validation: None,
        settings: ir::ListenerSettings::default(),
        frontend: Some(frontend),
    };
    cx.emit_resource(
        scope,
        ir::Kind::Listener,
        listener_name(name, *port),
        ir::Resource::Listener(listener.into()),
    );
    Some(())
}

pub(super) fn report(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let Object::GatewayClass(mesh) = cx.object(key)? else {
        return None;
    };
    if &*mesh.spec.controller_name != CONTROLLER_NAME {
        return None;
    }
    let problem = match &mesh.spec.parameters_ref {
        _ if !cx.settings.mesh => Some(Reason::Pending.because("Portico's mesh is not enabled")),
        Some(_) => Some(Reason::InvalidParameters.because("parametersRef: the mesh takes no parameters")),
        None => None,
    };
    let supported_features = if cx.settings.mesh {
        features::MESH.into()
    } else {
        Vec::new()
    };
    let conditions = vec![Condition::accepted(problem.as_ref())];
    cx.emit_status(
        key,
        mesh.meta.generation,
        Detail::GatewayClass {
            conditions,
            supported_features,
        },
    );
    Some(())
}
