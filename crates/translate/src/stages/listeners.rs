//! Settles conflicts between listeners, and emits the listeners that won.

use std::sync::Arc;

use portico_api::{
    Kind, ObjectKey,
    status::{Problem, Reason},
};
use portico_ir as ir;

use super::{
    Link,
    parent::{Claim, Listener, Parent},
    policies, tenants,
};
use crate::engine::Cx;

/// One entry for each listener of the parent.
pub(crate) type Conflicts = Vec<Option<Problem>>;

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Conflicts> {
    let parent = cx.get(&cx.db.parents, key)?;
    let conflicts: Conflicts = parent
        .listeners
        .iter()
        .map(|listener| find_conflict(cx, parent, listener))
        .collect();
    for (listener, _) in parent
        .listeners
        .iter()
        .zip(&conflicts)
        .filter(|(_, conflict)| conflict.is_none())
    {
        let Some((candidate, claim)) = &listener.candidate else {
            continue;
        };
        let port_owner = cx.first(&cx.db.port_claims, &claim.port).unwrap_or(claim).gateway();
        let settings =
            policies::listener_settings(cx, key, &parent.gateway, &listener.section, (port_owner, claim.port.1));
        // A port of its own is for the tenant's namespace alone, whoever has the hostname on the web.
        let is_contested = matches!(candidate.port, 80 | 443) || key.kind == Kind::ListenerSet;
        let settings = ir::ListenerSettings {
            default_owner: tenants::of_gateway(cx, &parent.gateway)
                .filter(|_| is_contested)
                .map(|_| parent.gateway.namespace.clone()),
            has_certificates_by_host: candidate.settings.has_certificates_by_host,
            ..settings
        };
        let resource = ir::Resource::Listener(
            ir::Listener {
                settings,
                ..(**candidate).clone()
            }
            .into(),
        );
        cx.emit_resource(
            &parent.gateway,
            ir::Kind::Listener,
            listener.section.full_name.clone(),
            resource,
        );
        cx.link(Link::GatewayPort(parent.gateway.clone(), (claim.port.1, key.clone())));
        for secret in &listener.secrets {
            cx.link(Link::CertificateUser(
                (parent.gateway.clone(), secret.clone()).into(),
                key.clone(),
            ));
        }
        if key.kind == Kind::ListenerSet && can_serve(listener) {
            cx.link(Link::ListenerSet(parent.gateway.clone(), key.name.clone()));
        }
    }
    Some(conflicts)
}

/// Whether the listener would carry traffic, conflicts aside.
pub(super) fn can_serve(listener: &Listener) -> bool {
    let has_keys = |candidate: &ir::Listener| !candidate.protocol.terminates_tls() || candidate.has_certificates();
    !listener.section.kinds.is_empty()
        && listener
            .candidate
            .as_ref()
            .is_some_and(|(candidate, _)| has_keys(candidate))
}

/// Between parents the senior one wins. Listeners of one parent have no order, so they all lose.
fn find_conflict(cx: &Cx, parent: &Parent, listener: &Listener) -> Option<Problem> {
    let (own, claim) = listener.candidate.as_ref()?;
    let owner = cx.first(&cx.db.port_claims, &claim.port)?;
    // A sibling of another protocol is no rival if it has lost the port to a senior parent anyway.
    let clashes = |(other, rival): &&(Arc<ir::Listener>, Arc<Claim>)| {
        let is_indistinct = if rival.family == claim.family {
            other.hostname == own.hostname
        } else {
            owner.is_sibling_of(claim)
        };
        rival != claim && rival.port == claim.port && is_indistinct
    };
    let sibling = parent
        .listeners
        .iter()
        .flat_map(|listener| &listener.candidate)
        .find(clashes)
        .map(|(_, rival)| rival);
    let host = (claim.port.clone(), claim.family, own.hostname.clone());
    let host_owner = cx.first(&cx.db.host_claims, &host).filter(|first| *first != claim);
    let rival = Some(owner)
        .filter(|owner| owner.family != claim.family)
        .or(sibling)
        .or(host_owner)?;
    let (port, name) = (claim.port.1, rival.owner());
    Some(if rival.family == claim.family && claim.family != ir::Family::Opaque {
        Reason::HostnameConflict.because(format!("{name} has the same hostname on port {port}"))
    } else {
        Reason::ProtocolConflict.because(format!("port {port} cannot be shared with {name}"))
    })
}
