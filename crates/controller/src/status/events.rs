//! Kubernetes Events for what a status write brought: each new problem, and a Gateway that became programmed.

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1::Event},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use portico_api::{
    CONTROLLER_NAME, Kind,
    status::{Condition, ConditionType, Reason},
};
use serde_json::{Value, json};

use super::board::Write;
use crate::backoff::{self, bounded};

const MAX_NOTE: usize = 1000;
const MAX_EVENTS: usize = 4;

/// kube's recorder is not used, because it folds Events of one reason together and keeps only the first message.
pub(super) async fn announce(client: &Client, pod_name: &str, Write { key, stored, before, wanted, .. }: &Write) {
    let reference = ObjectReference {
        api_version: Some(key.kind.api_version(stored.version)),
        kind: Some(key.kind.name().into()),
        namespace: key.kind.is_namespaced().then(|| key.name.namespace.to_string()),
        name: Some(key.name.name.to_string()),
        uid: Some(stored.uid.to_string()),
        ..ObjectReference::default()
    };
    let is_news = |(place, condition): &(String, &Condition)| {
        let is_programmed = key.kind == Kind::Gateway && place.is_empty() && condition.reason == Reason::Programmed;
        // Waiting is a part of every start.
        let is_routine = condition.kind == ConditionType::Live
            || matches!(condition.reason, Reason::Pending | Reason::AddressNotAssigned | Reason::ParentNotProgrammed);
        (is_programmed || (condition.is_problem() && !is_routine)) && !was_reported(before, condition, place.is_empty())
    };
    let news: Vec<_> = wanted.iter().flat_map(|wanted| wanted.conditions()).filter(is_news).take(MAX_EVENTS).collect();
    for (place, condition) in news {
        let mut note =
            if place.is_empty() { condition.message.to_string() } else { format!("{place}: {}", condition.message) };
        note.truncate(note.floor_char_boundary(MAX_NOTE));
        let is_warning = condition.is_problem() || condition.message != portico_api::status::PROGRAMMED;
        let name = format!("{:.200}-{:016x}", key.name.name.replace('.', "-"), fastrand::u64(..));
        let event = Event {
            metadata: ObjectMeta { name: Some(name), ..ObjectMeta::default() },
            event_time: Some(MicroTime(jiff::Timestamp::now())),
            type_: Some(if is_warning { "Warning" } else { "Normal" }.into()),
            reason: Some(format!("{:?}", condition.reason)),
            action: Some(format!("Set{:?}", condition.kind)),
            note: Some(note),
            regarding: Some(reference.clone()),
            reporting_controller: Some(CONTROLLER_NAME.into()),
            reporting_instance: Some(pod_name.into()),
            ..Event::default()
        };
        let api = Api::namespaced(client.clone(), reference.namespace.as_deref().unwrap_or("default"));
        if let Err(error) = bounded(api.create(&PostParams::default(), &event)).await {
            tracing::debug!(object = %key, error = backoff::describe(&error), "cannot record an Event");
        }
    }
}

fn was_reported(status: &Value, condition: &Condition, is_own: bool) -> bool {
    let nested =
        ["listeners", "parents", "ancestors"].into_iter().filter_map(|field| status[field].as_array()).flatten();
    let owners: Vec<_> = if is_own { vec![status] } else { nested.collect() };
    let mut conditions = owners.into_iter().filter_map(|owner| owner["conditions"].as_array()).flatten();
    conditions.any(|old| old["type"] == json!(condition.kind) && old["message"] == *condition.message)
}
