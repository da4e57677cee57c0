//! The conditions that a change moves.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::World;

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
    object: String,
    place: String,
    kind: String,
}

/// Messages are not compared, since they name places in lists. Nor is a healthy object's coming or going a change.
pub(super) fn changes(old: &World, new: &World) -> Vec<ConditionChange> {
    let before = states(old);
    let after = states(new);
    let subjects: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let mut changes = Vec::new();
    for subject in subjects {
        let old = before.get(subject);
        let new = after.get(subject);
        let differs = match (old, new) {
            (Some(old), Some(new)) => old.status != new.status || old.reason != new.reason,
            (Some(only), None) | (None, Some(only)) => only.is_problem,
            (None, None) => false,
        };
        if differs {
            changes.push(ConditionChange {
                object: subject.object.clone(),
                place: subject.place.clone(),
                kind: subject.kind.clone(),
                old: old.cloned(),
                new: new.cloned(),
            });
        }
    }
    changes
}

/// Where a route names one parent twice, the worse state stands for both.
fn states(world: &World) -> BTreeMap<Subject, State> {
    let mut states = BTreeMap::<Subject, State>::new();
    for (key, status) in &world.statuses {
        for (place, condition) in status.conditions() {
            let subject = Subject {
                object: key.to_string(),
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
