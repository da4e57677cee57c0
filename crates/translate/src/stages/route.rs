//! Emits a route's IR and its status together, so that the two cannot disagree.

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use portico_api::{
    NamespacedName, ObjectKey,
    status::{Condition, ConditionType, Detail, ParentStatus, Problem},
};
use portico_ir as ir;

use super::{
    Link,
    attachment::{Attached, Attachment, kind_conflict},
    backend::BackendKey,
    mesh::{self, is_mesh_scope},
    rules::{self, Compiled},
};
use crate::engine::{Cx, Emission};

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let attachments = cx.get(&cx.db.attachments, key)?;
    let route = cx.route(key)?;
    let created = &route.meta.creation_timestamp;
    let variants = [OnceCell::new(), OnceCell::new()];
    let compiled_for = |gateway| {
        let in_mesh = is_mesh_scope(gateway);
        variants[usize::from(in_mesh)].get_or_init(|| rules::compile(cx, key, route, in_mesh))
    };
    let mut served = BTreeMap::<&NamespacedName, (&ir::Standing, Vec<&Attached>)>::new();
    let mut parents = Vec::with_capacity(attachments.len());
    for attachment @ Attachment {
        reference,
        parent,
        gateway,
        listeners,
        standing,
        is_tenants,
    } in attachments
    {
        let mut report = |listeners, conditions| {
            parents.push(ParentStatus {
                reference: reference.clone(),
                gateway: gateway.clone(),
                listeners,
                is_tenants: *is_tenants,
                conditions,
            });
        };
        if *is_tenants {
            report(Box::default(), vec![Condition::accepted(listeners.as_ref().err())]);
            continue;
        }
        let (compiled, in_mesh) = (compiled_for(gateway), is_mesh_scope(gateway));
        let mut refusal = listeners.as_ref().err().cloned();
        let mut attached = Vec::new();
        for listener in listeners.iter().flatten() {
            let conflict = match in_mesh {
                true => mesh::kind_conflict(cx, key, attachment, listener),
                false => kind_conflict(cx, key, created, gateway, &listener.ir),
            };
            match conflict {
                Some(conflict) => refusal = refusal.or(Some(conflict)),
                None => attached.push(listener),
            }
        }
        for listener in attached.iter().filter(|_| compiled.has_valid_rule) {
            if in_mesh {
                mesh::take_over(cx, key, attachment, listener);
            } else {
                cx.link(Link::AttachedRoute(
                    (parent.clone(), listener.section.clone()),
                    key.clone(),
                ));
            }
        }
        let conditions = conditions(refusal.filter(|_| attached.is_empty()).as_ref(), compiled);
        let listeners = attached.iter().map(|listener| listener.ir.listener.clone()).collect();
        report(listeners, conditions);
        // A route with no valid rule is still served: its requests must fail, not fall to a broader route.
        served
            .entry(gateway)
            .or_insert((standing, Vec::new()))
            .1
            .extend(attached);
    }
    for (gateway, (standing, mut attached)) in served.into_iter().filter(|(_, (_, attached))| !attached.is_empty()) {
        let compiled = compiled_for(gateway);
        attached.sort_by_key(|listener| &listener.ir.listener);
        attached.dedup_by_key(|listener| listener.ir.listener.clone());
        for target in &compiled.backends {
            let backend = BackendKey {
                gateway: gateway.clone(),
                target: target.clone(),
            };
            cx.link(Link::BackendUser(Arc::new(backend), key.clone()));
        }
        for policy in &compiled.policies {
            cx.link(Link::PolicyUser((gateway.clone(), policy.clone()).into(), key.clone()));
        }
        let attachments = attached.into_iter().map(|listener| listener.ir.clone()).collect();
        let resource = ir::Route {
            created: created.clone(),
            attachments,
            rules: compiled.rules.clone(),
            standing: standing.clone(),
        };
        cx.emit(Emission::Resource(
            crate::route_key(gateway, key),
            ir::Resource::Route(resource.into()),
        ));
    }
    cx.emit_status(key, route.meta.generation, Detail::Route { parents });
    Some(())
}

fn conditions(refusal: Option<&Problem>, compiled: &Compiled) -> Vec<Condition> {
    let all_invalid = compiled.invalid.as_ref().filter(|_| !compiled.has_valid_rule);
    let accepted = Condition::accepted(refusal.or(all_invalid));
    let partial = compiled.invalid.as_ref().filter(|_| accepted.status).map(|problem| {
        let problem = problem.reason.because(format!("Dropped Rule: {}", problem.message));
        Condition::new(ConditionType::PartiallyInvalid, true, &problem)
    });
    [accepted, Condition::resolved_refs(compiled.unresolved.as_ref())]
        .into_iter()
        .chain(partial)
        .collect()
}
