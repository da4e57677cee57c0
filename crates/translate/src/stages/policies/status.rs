//! A policy's status. Its ancestors are the Gateways that it affects; a target that has none stands in for them.

use portico_api::{
    Kind, Name, NamespacedName, ObjectKey,
    policy::TargetRef,
    reference::ParentReference,
    status::{Condition, Detail, ParentStatus, Problem, Reason},
};

use super::{
    common,
    gateway::{needs_http, port_conflict},
    oldest, refusal_in_mesh, target_key,
};
use crate::{
    engine::Cx,
    stages::mesh::{ancestor, is_mesh_scope},
};

/// The API's limit on `status.ancestors`.
const MAX_ANCESTORS: usize = 16;

pub(crate) fn report(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let (policy, row) = (common(key, cx.object(key)?)?, cx.get(&cx.db.policies, key)?);
    let is_ours = key.kind != Kind::BackendTlsPolicy;
    let mut verdicts = Vec::<(ParentReference, Option<Problem>)>::new();
    let mut add = |ancestor, problem: Option<Problem>| match verdicts.iter_mut().find(|(known, _)| *known == ancestor) {
        Some((_, earlier)) => *earlier = earlier.take().or(problem),
        None => verdicts.push((ancestor, problem)),
    };
    let misplaced = |gateway: &NamespacedName| is_mesh_scope(gateway).then(|| refusal_in_mesh(cx, key)).flatten();
    for reference in policy.targets {
        let (target, section) = (target_key(key, reference), reference.section_name.as_ref());
        let (mut gateways, missing) = match &target {
            Some(target) => locate(cx, target, section),
            None => (
                Vec::new(),
                Some(Reason::Invalid.because(format!("a {} cannot have a {} as its target", key.kind, reference.kind))),
            ),
        };
        let missing = missing.or_else(|| misfit(cx, key, target.as_ref()?, section?));
        gateways.retain(|gateway| policy.gateways.is_empty() || policy.gateways.contains(gateway));
        let problem = |gateway| {
            let target = target.as_ref();
            let winner = target
                .and_then(|target| oldest(cx, key.kind, target, section, gateway))
                .filter(|winner| winner != key);
            let winner = winner.or_else(|| port_conflict(cx, key, target?, section?));
            missing
                .clone()
                .or(winner.map(|winner| Reason::Conflicted.because(format!("the older {winner} has the same target"))))
        };
        gateways
            .iter()
            .for_each(|gateway| add(ancestor(gateway), problem(Some(gateway)).or_else(|| misplaced(gateway))));
        // Another controller may be the one to report on a BackendTLSPolicy.
        if gateways.is_empty() && is_ours {
            add(as_ancestor(key, reference), problem(policy.gateways.first()));
        }
    }
    if key.kind == Kind::FilterPolicy {
        cx.members(&cx.db.policy_gateways, &key.name)
            .iter()
            .for_each(|gateway| add(ancestor(gateway), misplaced(gateway)));
    }
    // Its own mistakes show even while nothing uses it.
    if verdicts.is_empty() && is_ours {
        let own = TargetRef {
            group: key.kind.group().into(),
            kind: key.kind.name().into(),
            name: key.name.name.clone(),
            section_name: None,
        };
        verdicts.push((as_ancestor(key, &own), None));
    }
    if row.compiled.is_ok() && verdicts.iter().all(|(_, problem)| problem.is_none()) {
        super::scaling::take_charge(cx, key);
    }
    let status = |(reference, problem): (ParentReference, Option<Problem>)| {
        let accepted = Condition::accepted(problem.as_ref().or(row.compiled.as_ref().err()));
        let resolved =
            (!is_ours || row.unresolved.is_some()).then(|| Condition::resolved_refs(row.unresolved.as_ref()));
        ParentStatus {
            gateway: reference.target(&key.name.namespace),
            reference,
            listeners: Box::default(),
            is_tenants: false,
            conditions: [accepted].into_iter().chain(resolved).collect(),
        }
    };
    let ancestors: Vec<_> = verdicts.into_iter().take(MAX_ANCESTORS).map(status).collect();
    (!ancestors.is_empty()).then(|| cx.emit_status(key, policy.meta.generation, Detail::Policy { ancestors }))
}

fn misfit(cx: &Cx, policy: &ObjectKey, parent: &ObjectKey, listener: &Name) -> Option<Problem> {
    let section = cx
        .get(&cx.db.attachables, parent)?
        .sections
        .iter()
        .find(|section| section.name == *listener)?;
    let message = format!("only ipAccess can apply to listener {listener}, which is not HTTP or HTTPS");
    (needs_http(cx, parent, section)? == *policy).then(|| Reason::Invalid.because(message))
}

fn as_ancestor(policy: &ObjectKey, target: &TargetRef) -> ParentReference {
    let (group, kind, name) = (target.group.clone(), target.kind.clone(), target.name.clone());
    ParentReference {
        group,
        kind,
        name,
        namespace: Some(policy.name.namespace.clone()),
        section_name: target.section_name.clone(),
        port: None,
    }
}

/// The Gateways whose traffic reaches a target, and why the target is not there, if it is not.
fn locate(cx: &Cx, target: &ObjectKey, section: Option<&Name>) -> (Vec<NamespacedName>, Option<Problem>) {
    let (mut gateways, sections): (Vec<_>, Option<Vec<_>>) = match target.kind {
        Kind::Service => {
            let users = cx
                .members(&cx.db.service_users, &target.name)
                .iter()
                .map(|user| user.gateway.clone());
            (
                users.collect(),
                cx.service(&target.name)
                    .map(|service| service.ports.iter().map(|port| &port.name).collect()),
            )
        }
        Kind::Gateway | Kind::ListenerSet => {
            let parent = cx.get(&cx.db.attachables, target);
            (
                parent.iter().map(|parent| parent.gateway.clone()).collect(),
                parent.map(|parent| parent.sections.iter().map(|s| &s.name).collect()),
            )
        }
        _ => {
            let attachments = cx.get(&cx.db.attachments, target);
            let rules = attachments
                .and(cx.route(target))
                .map(|route| route.spec.rules.iter().flat_map(|rule| &rule.name).collect());
            (
                attachments
                    .into_iter()
                    .flatten()
                    .filter(|attachment| !attachment.is_tenants)
                    .map(|attachment| attachment.gateway.clone())
                    .collect(),
                rules,
            )
        }
    };
    gateways.dedup();
    let missing = match (sections, section) {
        (None, _) => Some(format!("{target} does not exist, or is not served by Portico")),
        (Some(sections), Some(name)) if !sections.contains(&name) => {
            Some(format!("{target} has no listener, rule or port named {name}"))
        }
        _ => None,
    };
    (gateways, missing.map(|message| Reason::TargetNotFound.because(message)))
}
