//! Which listeners a route attaches to, and under which hostnames. All route kinds take this one path.

use portico_api::{
    INTERNAL_PORT, Kind, Name, NamespacedName, ObjectKey, Resource,
    gateway::{DefaultScope, FromNamespaces},
    reference::ParentReference,
    route::RouteSpec,
    status::{Problem, Reason},
};
use portico_ir::{self as ir, hostname};

use super::{
    Link, Seniority, ingress, mesh,
    parent::{Attachable, Section},
    tenants::{self, Verdict},
};
use crate::engine::Cx;

/// The API's limit on `status.parents`.
const MAX_PARENTS: usize = 32;

/// One entry for each parent that is ours, and one for each that is a tenant's.
pub(crate) type Attachments = Box<[Attachment]>;

#[derive(PartialEq)]
pub(crate) struct Attachment {
    pub reference: ParentReference,
    pub parent: ObjectKey,
    pub gateway: NamespacedName,
    pub listeners: Result<Box<[Attached]>, Problem>,
    pub standing: ir::Standing,
    /// It only carries the tenant's verdict, and has no listeners.
    pub is_tenants: bool,
}

#[derive(PartialEq)]
pub(crate) struct Attached {
    pub section: Name,
    pub port: u16,
    pub ir: ir::Attachment,
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Attachments> {
    let route = cx.route(key)?;
    let mut ours = Vec::new();
    let mut of_tenants = Vec::new();
    for reference in parent_references(cx, key, &route.spec) {
        if Kind::Service.is(&reference.group, &reference.kind) {
            if cx.settings.mesh && route.meta.deletion_timestamp.is_none() {
                ours.push(mesh::attach(cx, key, reference));
            }
            continue;
        }
        let Some(kind @ (Kind::Gateway | Kind::ListenerSet)) = Kind::find(&reference.group, &reference.kind) else {
            continue;
        };
        let parent = reference.target(&key.name.namespace).of_kind(kind);
        let verdict = match kind {
            Kind::Gateway => tenants::judge(cx, key, route, &reference, &parent.name),
            _ => None,
        };
        if let Some(verdict) = &verdict
            && verdict.is_reported
        {
            of_tenants.push(tenant_entry(&reference, &parent, verdict));
        }
        if let Some(attachment) = attach(cx, key, route, reference, parent, verdict) {
            ours.push(attachment);
        }
    }
    let attachments: Attachments = ours.into_iter().chain(of_tenants).take(MAX_PARENTS).collect();
    if attachments.is_empty() {
        return None;
    }
    Some(attachments)
}

/// The route's own, and then the default Gateways that it asks for and does not name.
fn parent_references(cx: &Cx, key: &ObjectKey, spec: &RouteSpec) -> Vec<ParentReference> {
    let mut references = spec.parent_refs.to_vec();
    if spec.use_default_gateways != DefaultScope::All {
        return references;
    }
    for gateway in cx.members(&cx.db.default_gateways, &()).iter() {
        let names_it = |own: &ParentReference| {
            Kind::Gateway.is(&own.group, &own.kind) && own.target(&key.name.namespace) == *gateway
        };
        if !spec.parent_refs.iter().any(names_it) {
            references.push(ParentReference::to_gateway(gateway));
        }
    }
    references
}

fn tenant_entry(reference: &ParentReference, parent: &ObjectKey, verdict: &Verdict) -> Attachment {
    let listeners = match &verdict.problem {
        Some(problem) => Err(problem.clone()),
        None => Ok(Box::default()),
    };
    Attachment {
        reference: reference.clone(),
        parent: parent.clone(),
        gateway: parent.name.clone(),
        listeners,
        standing: ir::Standing::Open,
        is_tenants: true,
    }
}

/// `None` if the parent is not ours.
fn attach(
    cx: &Cx,
    key: &ObjectKey,
    route: &Resource<RouteSpec>,
    reference: ParentReference,
    parent: ObjectKey,
    verdict: Option<Verdict>,
) -> Option<Attachment> {
    let attachable = cx.get(&cx.db.attachables, &parent)?;
    let listeners = select(cx, key, &route.spec, &reference, &parent, attachable, verdict.as_ref());
    let standing = match verdict {
        Some(verdict) => verdict.standing,
        // A ListenerSet that someone lets into a tenant's Gateway is no way around the owners.
        None if parent.kind == Kind::ListenerSet && tenants::of_gateway(cx, &attachable.gateway).is_some() => {
            ir::Standing::Owner(key.name.namespace.clone())
        }
        None => ir::Standing::Open,
    };
    for attached in listeners.iter().flatten() {
        claim_hostnames(cx, key, route, &attachable.gateway, &attached.ir);
    }
    Some(Attachment {
        reference,
        parent,
        gateway: attachable.gateway.clone(),
        listeners,
        standing,
        is_tenants: false,
    })
}

/// Narrows the listeners step by step. The step that leaves none gives the reason.
fn select(
    cx: &Cx,
    key: &ObjectKey,
    spec: &RouteSpec,
    reference: &ParentReference,
    parent: &ObjectKey,
    attachable: &Attachable,
    verdict: Option<&Verdict>,
) -> Result<Box<[Attached]>, Problem> {
    if attachable.is_refused {
        return Err(Reason::NoMatchingParent.because(format!("{parent} is not accepted by its Gateway")));
    }
    let mut sections: Vec<&Section> = attachable.sections.iter().collect();
    sections.retain(|section| {
        reference.section_name.as_ref().is_none_or(|name| *name == section.name)
            && reference.port.is_none_or(|port| port == section.port)
    });
    if sections.is_empty() {
        return Err(no_such_listener(reference, parent, attachable));
    }
    sections.retain(|section| section.kinds.contains(&key.kind));
    if sections.is_empty() {
        return Err(Reason::NotAllowedByListeners.because(format!("no selected listener takes a {}", key.kind)));
    }
    let namespace = &key.name.namespace;
    // In files, whoever asks for Ingresses to be served has let them in.
    let is_invited = key.name.is_lowered() && !cx.in_cluster();
    sections.retain(|section| {
        is_invited
            || cx.admits(
                &section.namespaces,
                FromNamespaces::Same,
                &parent.name.namespace,
                namespace,
            )
    });
    if sections.is_empty() {
        return Err(Reason::NotAllowedByListeners
            .because(format!("no selected listener allows routes from namespace {namespace}")));
    }
    let mut own = if spec.hostnames.is_empty() {
        vec![Name::default()]
    } else {
        spec.hostnames.to_vec()
    };
    if let Some(verdict) = verdict {
        own.retain(|hostname| !verdict.refused.contains(hostname));
        if own.is_empty()
            && let Some(problem) = &verdict.problem
        {
            return Err(problem.clone());
        }
        let is_challenge = verdict.standing == ir::Standing::Challenge;
        sections.retain(|section| {
            if section.port == 80 {
                verdict.may_use_port_80
            } else {
                !is_challenge
            }
        });
    }
    let mut attached = Vec::new();
    for section in sections {
        // Every namespace may attach to that port, and each has only its own `NAME.NAMESPACE.svc` names there.
        let is_own =
            |name: &&Name| section.port != INTERNAL_PORT || name.split('.').skip(1).take(2).eq([&**namespace, "svc"]);
        let hostnames: Vec<_> = own
            .iter()
            .filter(|name| hostname::intersect(name, &section.hostname))
            .filter(is_own)
            .cloned()
            .collect();
        if hostnames.is_empty() {
            continue;
        }
        attached.push(Attached {
            section: section.name.clone(),
            port: section.port,
            ir: ir::Attachment {
                listener: section.full_name.clone(),
                hostnames,
            },
        });
    }
    if parent.kind == Kind::Gateway && !key.name.is_lowered() {
        ingress::lend_listeners(cx, attachable, &mut attached);
    }
    if attached.is_empty() {
        return Err(
            Reason::NoMatchingListenerHostname.because("no selected listener has a hostname in common with the route")
        );
    }
    Ok(attached.into())
}

fn no_such_listener(reference: &ParentReference, parent: &ObjectKey, attachable: &Attachable) -> Problem {
    const MOST_NAMED: usize = 8;
    let mut message = format!("{parent} has no listener");
    if let Some(name) = &reference.section_name {
        message += &format!(" named {name}");
    }
    if let Some(port) = reference.port {
        message += &format!(" on port {port}");
    }
    let mut listeners = Vec::new();
    for section in attachable.sections.iter().take(MOST_NAMED) {
        listeners.push(format!("{} on port {}", section.name, section.port));
    }
    if attachable.sections.len() > MOST_NAMED {
        listeners.push("and more".into());
    }
    if !listeners.is_empty() {
        message += &format!(". It has {}", listeners.join(", "));
    }
    Reason::NoMatchingParent.because(message)
}

/// An HTTPRoute and a GRPCRoute may not name the same host on one listener. This finds them by hostname.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct HostKey {
    gateway: NamespacedName,
    listener: Name,
    kind: Kind,
    /// An index key.
    hostname: Name,
    /// Whether the members have a hostname below this one, rather than this one.
    below: bool,
}

fn host_key(gateway: &NamespacedName, listener: &Name, kind: Kind, hostname: &str, below: bool) -> Box<HostKey> {
    Box::new(HostKey {
        gateway: gateway.clone(),
        listener: listener.clone(),
        kind,
        hostname: hostname.into(),
        below,
    })
}

fn named(attachment: &ir::Attachment) -> impl Iterator<Item = &str> {
    attachment
        .hostnames
        .iter()
        .filter(|name| !name.is_empty())
        .map(|name| hostname::index_key(name))
}

fn claim_hostnames(
    cx: &Cx,
    key: &ObjectKey,
    route: &Resource<RouteSpec>,
    gateway: &NamespacedName,
    attachment: &ir::Attachment,
) {
    let at = |kind, hostname: &str, below| host_key(gateway, &attachment.listener, kind, hostname, below);
    // HTTPRoutes pay for the index only on a listener that has a GRPCRoute.
    let is_contested = || cx.first(&cx.db.route_hosts, &at(Kind::GrpcRoute, "", true)).is_some();
    if route.spec.hostnames.is_empty() {
        return;
    }
    match key.kind {
        Kind::GrpcRoute => {}
        Kind::HttpRoute if is_contested() => {}
        _ => return,
    }
    for name in named(attachment) {
        for (depth, candidate) in hostname::candidates(name).enumerate() {
            let seniority = (route.meta.creation_timestamp.clone(), key.name.clone());
            cx.link(Link::RouteHost(at(key.kind, candidate, depth > 0), seniority));
        }
    }
}

/// The conflict, if an older route of the other kind has one of the attachment's hostnames.
pub(super) fn kind_conflict(
    cx: &Cx,
    key: &ObjectKey,
    created: &Name,
    gateway: &NamespacedName,
    attachment: &ir::Attachment,
) -> Option<Problem> {
    let other = match key.kind {
        Kind::HttpRoute => Kind::GrpcRoute,
        Kind::GrpcRoute => Kind::HttpRoute,
        _ => return None,
    };
    let first = |name: &str, below| {
        cx.first(
            &cx.db.route_hosts,
            &host_key(gateway, &attachment.listener, other, name, below),
        )
    };
    if named(attachment).next().is_none() || first("", true).is_none() {
        return None;
    }
    let own: Seniority = (created.clone(), key.name.clone());
    let rivals = named(attachment).flat_map(|name| {
        hostname::candidates(name)
            .map(|above| first(above, false))
            .chain([first(name, true)])
    });
    let (_, rival) = rivals
        .flatten()
        .filter(|rival| (*rival, other) < (&own, key.kind))
        .min()?;
    Some(Reason::HostnameConflict.because(format!(
        "the older {other} {rival} has one of these hostnames on listener {}",
        attachment.listener
    )))
}
