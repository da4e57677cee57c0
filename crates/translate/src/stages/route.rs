//! Emits a route's IR and its status together, so that the two cannot disagree.

use std::{cell::OnceCell, collections::BTreeMap};

use portico_api::{
    Name, NamespacedName, ObjectKey, Resource,
    route::RouteSpec,
    status::{Condition, ConditionType, Detail, ParentStatus, Problem},
};
use portico_ir as ir;

use super::{
    Link,
    attachment::{self, Attached, Attachment},
    backend,
    listeners::Fault,
    mesh::{self, is_mesh_scope},
    policies,
    rules::{self, Compiled},
};
use crate::engine::{Cx, Emission};

struct Route<'a> {
    cx: &'a Cx<'a>,
    key: &'a ObjectKey,
    resource: &'a Resource<RouteSpec>,
    for_gateways: OnceCell<Compiled>,
    for_mesh: OnceCell<Compiled>,
}

/// The route on one Gateway, through all the parents that lead there.
struct Served<'a> {
    standing: &'a ir::Standing,
    /// By listener.
    attachments: BTreeMap<&'a Name, &'a ir::Attachment>,
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let attachments = cx.get(&cx.db.attachments, key)?;
    let route = Route {
        cx,
        key,
        resource: cx.route(key)?,
        for_gateways: OnceCell::new(),
        for_mesh: OnceCell::new(),
    };
    let mut served = BTreeMap::new();
    let mut parents = Vec::with_capacity(attachments.len());
    for attachment in attachments {
        let mut status = ParentStatus {
            reference: attachment.reference.clone(),
            gateway: attachment.gateway.clone(),
            listeners: Box::default(),
            is_tenants: attachment.is_tenants,
            conditions: Vec::new(),
        };
        if attachment.is_tenants {
            status.conditions = vec![Condition::accepted(attachment.listeners.as_ref().err())];
            parents.push(status);
            continue;
        }
        let attached = route.attach(attachment);
        status.conditions = route.conditions(attachment, attached.as_deref());
        // A route with no valid rule is still served: its requests must fail, not fall to a broader route.
        if let Ok(attached) = attached {
            status.listeners = attached.iter().map(|listener| listener.ir.listener.clone()).collect();
            let on_gateway = served.entry(&attachment.gateway).or_insert(Served {
                standing: &attachment.standing,
                attachments: BTreeMap::new(),
            });
            for Attached { ir, .. } in attached {
                on_gateway.attachments.entry(&ir.listener).or_insert(ir);
            }
        }
        parents.push(status);
    }
    for (gateway, served) in served {
        route.emit(gateway, served);
    }
    cx.emit_status(key, route.resource.meta.generation, Detail::Route { parents });
    Some(())
}

impl Route<'_> {
    fn compiled(&self, gateway: &NamespacedName) -> &Compiled {
        let in_mesh = is_mesh_scope(gateway);
        let compiled = if in_mesh { &self.for_mesh } else { &self.for_gateways };
        compiled.get_or_init(|| rules::compile(self.cx, self.key, self.resource, in_mesh))
    }

    /// The listeners on which no route of the other kind outranks it. There is at least one.
    fn attach<'a>(&self, attachment: &'a Attachment) -> Result<Vec<&'a Attached>, Problem> {
        let Self { cx, key, .. } = *self;
        let gateway = &attachment.gateway;
        let created = &self.resource.meta.creation_timestamp;
        let mut attached = Vec::new();
        let mut first_conflict = None;
        for listener in attachment.listeners.as_ref().map_err(Problem::clone)? {
            let conflict = if is_mesh_scope(gateway) {
                mesh::kind_conflict(cx, key, attachment, listener)
            } else {
                attachment::kind_conflict(cx, key, created, gateway, &listener.ir)
            };
            if conflict.is_some() {
                first_conflict = first_conflict.or(conflict);
                continue;
            }
            attached.push(listener);
            if !self.compiled(gateway).has_valid_rule {
                continue;
            }
            if is_mesh_scope(gateway) {
                mesh::take_over(cx, key, attachment, listener);
            } else {
                let place = (attachment.parent.clone(), listener.section.clone());
                cx.link(Link::AttachedRoute(place, key.clone()));
            }
        }
        match first_conflict {
            Some(conflict) if attached.is_empty() => Err(conflict),
            _ => Ok(attached),
        }
    }

    fn conditions(&self, attachment: &Attachment, attached: Result<&[&Attached], &Problem>) -> Vec<Condition> {
        let compiled = self.compiled(&attachment.gateway);
        let refusal = match attached {
            Err(problem) => Some(problem),
            Ok(_) if compiled.has_valid_rule => None,
            Ok(_) => compiled.invalid.as_ref(),
        };
        let mut conditions = vec![
            Condition::accepted(refusal),
            Condition::resolved_refs(compiled.unresolved.as_ref()),
        ];
        if refusal.is_none()
            && let Some(problem) = &compiled.invalid
        {
            let dropped = problem.reason.because(format!("Dropped Rule: {}", problem.message));
            conditions.push(Condition::new(ConditionType::PartiallyInvalid, true, &dropped));
        }
        if let Ok(attached) = attached {
            conditions.extend(policies::failure(self.policy_faults(attachment, attached)));
        }
        conditions
    }

    /// Why its requests fail although the route itself is sound.
    fn policy_faults(&self, attachment: &Attachment, attached: &[&Attached]) -> Vec<String> {
        let cx = self.cx;
        let home = &self.key.name.namespace;
        let compiled = self.compiled(&attachment.gateway);
        let mut causes = Vec::new();
        for (listener, fault) in cx.get(&cx.db.listener_faults, &attachment.parent).into_iter().flatten() {
            let is_reported = matches!(fault, Fault::Policy(fault) if self.has_own_note(fault));
            if attached.iter().any(|own| own.section == *listener) && !is_reported {
                causes.push(match fault {
                    Fault::Policy(fault) => fault.describe(home),
                    Fault::Closed => format!("listener {listener} is closed, and its status says why"),
                });
            }
        }
        for policy in &compiled.policies {
            if let Some(fault) = policies::Fault::of(cx, policy).filter(|fault| !self.has_own_note(fault)) {
                causes.push(fault.describe(home));
            }
        }
        for target in &compiled.backends {
            for fault in backend::faults(cx, &attachment.gateway, target) {
                if !self.has_own_note(&fault) {
                    causes.push(fault.describe(home));
                }
            }
        }
        causes
    }

    /// A policy that is lowered from the same Ingress tells that Ingress itself.
    fn has_own_note(&self, fault: &policies::Fault) -> bool {
        fault
            .object
            .name
            .ingress()
            .is_some_and(|owner| Some(owner) == self.key.name.ingress())
    }

    fn emit(&self, gateway: &NamespacedName, served: Served<'_>) {
        let Self { cx, key, .. } = *self;
        let compiled = self.compiled(gateway);
        for target in compiled.backends.iter().chain(&compiled.mirrors) {
            backend::require(cx, gateway, target, key);
        }
        for policy in &compiled.policies {
            cx.link(Link::PolicyUser(
                (gateway.clone(), policy.name.clone()).into(),
                key.clone(),
            ));
        }
        let route = ir::Route {
            created: self.resource.meta.creation_timestamp.clone(),
            attachments: served.attachments.into_values().cloned().collect::<Box<[_]>>().into(),
            rules: compiled.rules.clone(),
            standing: served.standing.clone(),
        };
        cx.emit(Emission::Resource(
            crate::route_key(gateway, key),
            ir::Resource::Route(route.into()),
        ));
    }
}
