//! Settles conflicts between parents, and emits the listeners that won.

use portico_api::{Kind, ObjectKey, status::Problem};
use portico_ir as ir;

use super::{
    Link,
    parent::{Listener, conflict},
};
use crate::engine::Cx;

/// One entry for each listener of the parent.
pub(crate) type Conflicts = Vec<Option<Problem>>;

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Conflicts> {
    let parent = cx.get(&cx.db.parents, key)?;
    let conflicts: Conflicts = parent.listeners.iter().map(|listener| find_conflict(cx, listener)).collect();
    for (listener, _) in parent.listeners.iter().zip(&conflicts).filter(|(_, conflict)| conflict.is_none()) {
        let Some((candidate, claim)) = &listener.candidate else { continue };
        let resource = ir::Resource::Listener(candidate.clone());
        cx.emit_resource(&parent.gateway, ir::Kind::Listener, listener.section.full_name.clone(), resource);
        cx.link(Link::GatewayPort(parent.gateway.clone(), (claim.port.1, key.clone())));
        for secret in &listener.secrets {
            cx.link(Link::CertificateUser((parent.gateway.clone(), secret.clone()).into(), key.clone()));
        }
        if key.kind == Kind::ListenerSet && can_serve(listener) {
            cx.link(Link::ListenerSet(parent.gateway.clone(), key.name.clone()));
        }
    }
    Some(conflicts)
}

/// Whether the listener would carry traffic, conflicts aside.
pub(super) fn can_serve(listener: &Listener) -> bool {
    let has_keys = |candidate: &ir::Listener| !candidate.protocol.terminates_tls() || !listener.secrets.is_empty();
    !listener.section.kinds.is_empty() && listener.candidate.as_ref().is_some_and(|(candidate, _)| has_keys(candidate))
}

fn find_conflict(cx: &Cx, listener: &Listener) -> Option<Problem> {
    if listener.conflict.is_some() {
        return listener.conflict.clone();
    }
    let (candidate, claim) = listener.candidate.as_ref()?;
    let port_owner = cx.first(&cx.db.port_claims, &claim.port).filter(|owner| owner.family != claim.family);
    let host = (claim.port.clone(), claim.family, candidate.hostname.clone());
    let rival = port_owner.or_else(|| cx.first(&cx.db.host_claims, &host).filter(|owner| *owner != claim))?;
    Some(conflict(claim, rival))
}
