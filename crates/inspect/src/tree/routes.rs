//! A route under one of its parents.

use std::collections::BTreeMap;

use portico_api::{
    Kind, ObjectKey,
    reference::Reference,
    route::Rule,
    status::{ConditionType, ParentStatus, Status, stored::Condition},
};
use portico_translate::route_key;

use super::{Node, backends::Backends, reported::Reported};
use crate::{Finding, World, parents, world::as_written};

pub(super) fn node(world: &World, backends: &Backends, key: &ObjectKey, parent: &ParentStatus) -> Node {
    let mut node = Node::of(key);
    if let Some(route) = world.route(key) {
        node.detail = route.hostnames.join(", ");
    }
    let mut entries = Reported::of(world, key).common.parents;
    entries.retain(|entry| entry.reference == parent.reference);
    if entries.is_empty() {
        let fix = "Wait a moment. If it stays so, check that a controller is running.";
        node.problems.push(Finding::new("it has no status yet", fix));
    }
    let mut problems = Vec::new();
    for entry in &entries {
        problems.extend(entry.conditions.problems().cloned());
    }

    let route = route_key(&parent.gateway, key);
    let mut children = BTreeMap::new();
    for (index, rule) in world.rules(key).iter().enumerate() {
        for (field, reference) in references(rule) {
            let target = Backends::target(reference, key);
            let port = reference.port.unwrap_or_default();
            let child = children
                .entry((target.clone(), port))
                .or_insert_with(|| backends.node(&route, &target, port));
            move_cause(&mut problems, key, &format!("spec.rules[{index}].{field}"), child);
        }
    }
    node.children = children.into_values().collect();
    // An Ingress has its notes once, beside the Gateways.
    if let Some(ingress) = key.name.ingress() {
        if let Some(status) = world.status(&ingress.of_kind(Kind::Ingress)).and_then(Status::ingress) {
            node.detail = format!("{} ({})", node.detail, status.verdict()).trim_start().into();
        }
        return node;
    }
    let is_refused = parent.listeners.is_empty();
    for condition in &problems {
        let mut problem = Finding::of_condition(condition);
        problem.is_repeat = is_refused && ConditionType::parse(&condition.kind) == Some(ConditionType::Live);
        node.problems.push(problem);
    }
    for missing in parents::missing(world, key) {
        let mut warning = format!("spec.parentRefs[{}]: {} does not exist", missing.index, missing.parent);
        if let Some(suggestion) = missing.suggestion() {
            warning += &format!("; {suggestion}");
        }
        node.warnings.push(Finding::of_message(&warning, parents::FIX));
    }
    node
}

/// Each with the start of the path under which a problem of it is reported.
fn references(rule: &Rule) -> Vec<(String, &Reference)> {
    let mut all = Vec::new();
    for (index, backend) in rule.backend_refs.iter().enumerate() {
        all.push((format!("backendRefs[{index}]: "), &backend.backend));
    }
    for (index, filter) in rule.filters.iter().enumerate() {
        if let Some(auth) = &filter.external_auth {
            all.push((format!("filters[{index}]"), &auth.backend_ref));
        } else if let Some(mirror) = &filter.request_mirror {
            all.push((format!("filters[{index}]"), &mirror.backend_ref));
        }
    }
    all
}

/// Takes the part about one field out of the route's `ResolvedRefs`, to show it beside the backend.
fn move_cause(problems: &mut Vec<Condition>, route: &ObjectKey, field: &str, backend: &mut Node) {
    problems.retain_mut(|condition| {
        if ConditionType::parse(&condition.kind) != Some(ConditionType::ResolvedRefs) {
            return true;
        }
        let mut others = Vec::new();
        for part in condition.message.split("; ") {
            if part.starts_with(field) {
                let mut problem = Finding::of_reason(&condition.reason, part);
                problem.object = Some(as_written(route));
                // An Ingress has this among its own notes, in its own terms.
                problem.is_repeat = route.name.is_lowered();
                backend.problems.push(problem);
            } else {
                others.push(part);
            }
        }
        condition.message = others.join("; ");
        !condition.message.is_empty()
    });
}
