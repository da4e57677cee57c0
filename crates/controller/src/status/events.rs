//! Kubernetes Events for what a status write brought: each new problem, and a Gateway that became programmed.

use portico_api::{
    Kind,
    status::{Condition, ConditionType, Reason},
};
use portico_reconcile::events::{Event, Recorder};
use serde_json::Value;

use super::board::Write;

const MAX_EVENTS: usize = 4;

pub(super) async fn announce(
    recorder: &Recorder,
    Write {
        key,
        stored,
        before,
        wanted,
        ..
    }: &Write,
) {
    let is_news = |(place, condition): &(String, &Condition)| {
        let is_programmed = key.kind == Kind::Gateway && place.is_empty() && condition.reason == Reason::Programmed;
        // Waiting is a part of every start.
        let is_routine = condition.kind == ConditionType::Live
            || matches!(
                condition.reason,
                Reason::Pending | Reason::AddressNotAssigned | Reason::NotAssigned | Reason::ParentNotProgrammed
            );
        (is_programmed || (condition.is_problem() && !is_routine)) && !was_reported(before, condition, place.is_empty())
    };
    let news: Vec<_> = wanted
        .iter()
        .flat_map(|wanted| wanted.conditions())
        .filter(is_news)
        .take(MAX_EVENTS)
        .collect();
    for (place, condition) in news {
        let note = if place.is_empty() {
            condition.message.to_string()
        } else {
            format!("{place}: {}", condition.message)
        };
        let is_warning = condition.is_problem() || condition.message != portico_api::status::PROGRAMMED;
        let action = format!("Set{}", condition.kind.short_name());
        recorder
            .record(
                key,
                &stored.uid,
                Event {
                    is_warning,
                    reason: condition.reason.as_str(),
                    action: &action,
                    note: &note,
                },
            )
            .await;
    }
}

fn was_reported(status: &Value, condition: &Condition, is_own: bool) -> bool {
    let nested = ["listeners", "parents", "ancestors"]
        .into_iter()
        .filter_map(|field| status[field].as_array())
        .flatten();
    let owners: Vec<_> = if is_own { vec![status] } else { nested.collect() };
    let mut conditions = owners
        .into_iter()
        .filter_map(|owner| owner["conditions"].as_array())
        .flatten();
    conditions.any(|old| old["type"] == condition.kind.as_str() && old["message"] == *condition.message)
}
