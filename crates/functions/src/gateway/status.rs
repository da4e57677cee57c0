//! A FunctionGateway's status, which repeats what its Gateway says of our listeners.

use portico_api::{
    function::{
        NamespacedRef,
        gateway::{FunctionGatewayStatus, ReadyReason},
    },
    status::{ConditionType, stored},
};
use portico_reconcile::{
    Stored,
    conditions::{READY, WantedCondition},
};
use serde::Serialize;
use serde_json::json;

use super::resolved::has_listener;
use crate::{
    kinds::{FunctionGateway, Gateway},
    pod_spec::Fields,
};

pub(super) struct Obstacle {
    pub reason: ReadyReason,
    message: String,
}

impl Obstacle {
    pub fn new(reason: ReadyReason, message: String) -> Self {
        Self { reason, message }
    }

    pub fn waiting() -> Self {
        Self::new(ReadyReason::Pending, "waiting for the Gateway".into())
    }
}

pub(super) fn of(
    object: &Stored<FunctionGateway>,
    held: Option<NamespacedRef>,
    gateway: Option<&Stored<Gateway>>,
    obstacle: Option<Obstacle>,
) -> FunctionGatewayStatus {
    let mut reported = gateway.map(|gateway| gateway.status.clone()).unwrap_or_default();
    let is_ours = |name: &str| object.spec.as_ref().is_ok_and(|spec| has_listener(spec, name));
    reported.listeners.retain(|listener| is_ours(&listener.name));

    let generation = gateway.map_or(0, |gateway| gateway.meta.generation());
    let obstacle = obstacle.or_else(|| why_unprogrammed(&reported, generation));
    let (reason, message) = match &obstacle {
        Some(obstacle) => (obstacle.reason, &*obstacle.message),
        None => (ReadyReason::Ready, "The Gateway is ready for functions"),
    };
    let condition = WantedCondition {
        kind: READY,
        holds: obstacle.is_none(),
        reason: reason.as_str(),
        message,
    };
    let mut conditions = reported.conditions;
    for repeated in &mut conditions.0 {
        repeated.observed_generation = object.meta.generation;
    }
    conditions
        .0
        .insert(0, condition.on(&object.meta, &object.status.conditions));
    FunctionGatewayStatus {
        addresses: reported.addresses.iter().map(fields).collect(),
        conditions,
        listeners: reported.listeners.iter().map(fields).collect(),
        gateway: held,
    }
}

fn why_unprogrammed(gateway: &stored::Status, generation: i64) -> Option<Obstacle> {
    let of_listeners = gateway.listeners.iter().map(|listener| &listener.conditions);
    for conditions in [&gateway.conditions].into_iter().chain(of_listeners) {
        match conditions.current(ConditionType::Programmed, generation) {
            Some(programmed) if programmed.is_true() => {}
            Some(programmed) => return Some(Obstacle::new(ReadyReason::Pending, programmed.message.clone())),
            None => return Some(Obstacle::waiting()),
        }
    }
    None
}

fn fields(entry: &impl Serialize) -> Fields {
    json!(entry).as_object().cloned().unwrap_or_default()
}
