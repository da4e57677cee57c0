//! Kubernetes Events for what a status write brought: each new problem, and a Gateway that became programmed.
//!
//! An Ingress has no conditions, so all of its notes are Events.

use portico_api::{
    Kind,
    status::{Condition, ConditionType, Reason, stored},
};
use portico_reconcile::events::{Event, Recorder};

use super::board::Write;

const MAX_EVENTS: usize = 4;

/// The gravest come first.
pub(super) async fn announce_notes(recorder: &Recorder, write: &Write) {
    for note in write.notes.iter().take(2 * MAX_EVENTS) {
        let event = Event {
            is_warning: true,
            reason: note.level.as_str(),
            action: "Serve",
            note: &note.to_string(),
        };
        recorder.record(&write.key, &write.stored.uid, event).await;
    }
}

pub(super) async fn announce(recorder: &Recorder, write: &Write) {
    let Some(wanted) = &write.wanted else {
        return;
    };
    let mut news = wanted.conditions();
    news.retain(|(place, condition)| is_news(write, condition, place.is_empty()));
    news.truncate(MAX_EVENTS);
    for (place, condition) in news {
        let note = if place.is_empty() {
            condition.message.to_string()
        } else {
            format!("{place}: {}", condition.message)
        };
        let event = Event {
            // A Gateway can be programmed, and yet unable to start more proxies.
            is_warning: *condition != Condition::programmed(None),
            reason: condition.reason.as_str(),
            action: &format!("Set{}", condition.kind.short_name()),
            note: &note,
        };
        recorder.record(&write.key, &write.stored.uid, event).await;
    }
}

fn is_news(write: &Write, condition: &Condition, is_own: bool) -> bool {
    let is_programmed = write.key.kind == Kind::Gateway && is_own && condition.reason == Reason::Programmed;
    // Waiting is a part of every start.
    let is_routine = condition.kind == ConditionType::Live
        || matches!(
            condition.reason,
            Reason::Pending | Reason::AddressNotAssigned | Reason::NotAssigned | Reason::ParentNotProgrammed
        );
    if !is_programmed && (is_routine || !condition.is_problem()) {
        return false;
    }
    let is_same = |old: &stored::Condition| old.kind == condition.kind.as_str() && old.message == condition.message;
    if is_own {
        !write.before.conditions.0.iter().any(is_same)
    } else {
        !write.before.nested_conditions().any(is_same)
    }
}
