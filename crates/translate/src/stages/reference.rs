//! References across namespaces, and the ReferenceGrants that permit them.

use portico_api::{
    Kind, Name, Object, ObjectKey,
    reference::Reference,
    status::{Problem, Reason},
};

use super::Link;
use crate::engine::Cx;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct GrantKey {
    from: (Kind, Name),
    to: (Kind, Name),
    name: Option<Name>,
}

pub(super) fn index_grant(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let Object::ReferenceGrant(grant) = cx.object(key)? else {
        return None;
    };
    for (from, to) in grant
        .from
        .iter()
        .flat_map(|from| grant.to.iter().map(move |to| (from, to)))
    {
        if let (Some(from_kind), Some(to_kind)) = (Kind::find(&from.group, &from.kind), Kind::find(&to.group, &to.kind))
        {
            let grant = GrantKey {
                from: (from_kind, from.namespace.clone()),
                to: (to_kind, key.name.namespace.clone()),
                name: to.name.clone(),
            };
            cx.link(Link::Grant(grant.into(), key.name.name.clone()));
        }
    }
    Some(())
}

/// Callers look the target up only after this, so a refusal does not tell whether it exists.
pub(super) fn permitted(cx: &Cx, from: &ObjectKey, reference: &Reference, kind: Kind) -> Result<ObjectKey, Problem> {
    let home = &from.name.namespace;
    let target = reference.target(home).of_kind(kind);
    let namespace = &target.name.namespace;
    let is_granted = |name| {
        let key = GrantKey {
            from: (from.kind, home.clone()),
            to: (kind, namespace.clone()),
            name,
        };
        cx.first(&cx.db.grants, &key.into()).is_some()
    };
    if namespace == home || is_granted(None) || is_granted(Some(reference.name.clone())) {
        return Ok(target);
    }
    let from = from.kind;
    Err(Reason::RefNotPermitted.because(format!(
        "no ReferenceGrant lets a {from} in namespace {home} refer to {target}"
    )))
}
