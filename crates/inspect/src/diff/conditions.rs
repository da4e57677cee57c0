//! The conditions that a change moves.

use std::collections::{BTreeMap, BTreeSet};

use portico_api::{ObjectKey, status::ConditionType};
use serde::Serialize;

use crate::{World, world::as_written};

#[derive(Serialize)]
pub struct ConditionChange {
    pub object: String,
    /// The listener or parent. It is empty for the object's own.
    pub place: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub old: Option<State>,
    pub new: Option<State>,
}

#[derive(Clone, Serialize)]
pub struct State {
    pub status: bool,
    pub reason: String,
    pub message: String,
    #[serde(skip)]
    is_problem: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Subject {
    /// Its name decides the order.
    name: String,
    object: ObjectKey,
    place: String,
    kind: String,
}

/// Messages are not compared, since they name places in lists. Nor is a healthy object's coming or going a change.
pub(super) fn changes(old: &World, new: &World) -> Vec<ConditionChange> {
    let before = states(old);
    let after = states(new);
    let subjects: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let mut changes = Vec::new();
    // A migrated object has another name than the one that its Ingress was lowered to, and the same troubles.
    let lowered_before = troubles(&before, true);
    let written_after = troubles(&after, false);
    // A route repeats the fault of its policy, and an Ingress does not. The policy's own condition is compared.
    let mut has_faulty_policy = BTreeSet::new();
    for (subject, state) in &before {
        if state.is_problem && subject.object.name.is_lowered() && subject.object.kind.is_policy() {
            has_faulty_policy.insert(&subject.object.name.namespace);
        }
    }
    let repeats_a_fault = |subject: &Subject| {
        let is_repeated = [ConditionType::ResolvedRefs, ConditionType::PoliciesValid]
            .iter()
            .any(|kind| kind.to_string() == subject.kind);
        is_repeated && subject.object.kind.is_route() && has_faulty_policy.contains(&subject.object.name.namespace)
    };
    for subject in subjects {
        let old = before.get(subject);
        let new = after.get(subject);
        let differs = match (old, new) {
            (Some(old), Some(new)) => old.status != new.status || old.reason != new.reason,
            (Some(_), None) | (None, Some(_)) if repeats_a_fault(subject) => false,
            (Some(gone), None)
                if subject.object.name.is_lowered() && written_after.contains(&trouble(subject, gone)) =>
            {
                false
            }
            (None, Some(new))
                if !subject.object.name.is_lowered() && lowered_before.contains(&trouble(subject, new)) =>
            {
                false
            }
            (Some(only), None) | (None, Some(only)) => only.is_problem,
            (None, None) => false,
        };
        if differs {
            changes.push(ConditionChange {
                object: as_written(&subject.object).to_string(),
                place: subject.place.clone(),
                kind: subject.kind.clone(),
                old: old.cloned(),
                new: new.cloned(),
            });
        }
    }
    changes
}

/// A condition, with no more of its object than the kind and the namespace.
fn trouble<'a>(subject: &'a Subject, state: &'a State) -> [&'a str; 4] {
    [
        subject.object.kind.name(),
        &subject.object.name.namespace,
        &subject.kind,
        &state.reason,
    ]
}

fn troubles(states: &BTreeMap<Subject, State>, of_lowered: bool) -> BTreeSet<[&str; 4]> {
    let own = states
        .iter()
        .filter(|(subject, state)| state.is_problem && subject.object.name.is_lowered() == of_lowered);
    own.map(|(subject, state)| trouble(subject, state)).collect()
}

/// Where a route names one parent twice, the worse state stands for both.
fn states(world: &World) -> BTreeMap<Subject, State> {
    let mut states = BTreeMap::<Subject, State>::new();
    for (key, status) in &world.statuses {
        for (place, condition) in status.conditions() {
            let subject = Subject {
                name: key.to_string(),
                object: key.clone(),
                place,
                kind: condition.kind.to_string(),
            };
            let state = State {
                status: condition.status,
                reason: condition.reason.to_string(),
                message: condition.message.to_string(),
                is_problem: condition.is_problem(),
            };
            let is_worst = states
                .get(&subject)
                .is_none_or(|other| (state.is_problem, &state.reason) >= (other.is_problem, &other.reason));
            if is_worst {
                states.insert(subject, state);
            }
        }
    }
    states
}
