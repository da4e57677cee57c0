//! An object's status, whatever its kind.

use portico_api::{
    ObjectKey,
    function::trigger::{TriggerState, TriggerStatus},
    status::{
        ConditionType,
        stored::{self, Conditions},
    },
};
use serde::Deserialize;

use super::Node;
use crate::{Finding, World};

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Reported {
    #[serde(flatten)]
    pub common: stored::Status,
    /// A Function's.
    route: Option<stored::Status>,
    build: Option<Stage>,
    serving: Option<Stage>,
    triggers: Vec<TriggerStatus>,
    /// A TenantGateway's.
    certificates: Vec<TenantCertificate>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stage {
    state: StageState,
    message: String,
}

#[derive(Default, PartialEq, Deserialize)]
enum StageState {
    Failed,
    Timeout,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TenantCertificate {
    name: String,
    last_error: Option<String>,
}

impl Reported {
    /// In a cluster it is what the controller wrote, since only that knows of the proxies.
    pub fn of(world: &World, key: &ObjectKey) -> Self {
        let stored = world.items.get(key).and_then(|item| item.status.as_deref());
        let decoded = match (stored, world.status(key)) {
            (Some(stored), _) => Self::deserialize(stored),
            (None, Some(translated)) => Self::deserialize(translated.to_json()),
            (None, None) => return Self::default(),
        };
        decoded.unwrap_or_default()
    }

    /// For a kind that has no place of its own in the tree.
    pub fn describe(&self, node: &mut Node) {
        for entry in self.common.ancestors.iter().chain(&self.common.parents) {
            describe(&entry.conditions, node);
        }
        describe(&self.common.conditions, node);
        if let Some(route) = &self.route {
            describe(&route.conditions, node);
        }
        for (name, stage) in [("build", &self.build), ("serving", &self.serving)] {
            if let Some(stage) = stage
                && stage.state != StageState::Other
            {
                let fix = "`portico logs` prints the whole output. Correct the source or the spec, and apply it again.";
                node.problems
                    .push(Finding::of_message(&format!("{name}: {}", stage.message), fix));
            }
        }
        for trigger in &self.triggers {
            describe_trigger(trigger, node);
        }
        for certificate in &self.certificates {
            if let Some(error) = &certificate.last_error {
                let problem = format!("certificate {} could not be issued: {error}", certificate.name);
                let fix = "Check that the name resolves to the Gateway's address. The order is tried again by itself.";
                node.problems.push(Finding::new(problem, fix));
            }
        }
        node.problems.dedup();
        node.warnings.dedup();
    }
}

fn describe_trigger(trigger: &TriggerStatus, node: &mut Node) {
    let name = &trigger.name;
    let cause = trigger.last_error.as_deref().unwrap_or_default();
    let finding = |cause: String, fix: &str| Finding::new(cause, fix).in_field("spec.serving.triggers");
    match trigger.state {
        TriggerState::Ready if trigger.backlog > Some(0) && !cause.is_empty() => {
            let time = trigger.last_error_time.as_deref().unwrap_or_default();
            let warning = format!("trigger {name} has events waiting, and its last error was at {time}: {cause}");
            node.warnings.push(finding(
                warning,
                "See with `portico logs` why the function fails its events.",
            ));
        }
        TriggerState::Starting | TriggerState::Ready => {}
        TriggerState::Disconnected => {
            let problem = format!("trigger {name} is disconnected: {cause}");
            node.problems.push(finding(
                problem,
                "Start the broker, or correct its address. It is tried again by itself.",
            ));
        }
        TriggerState::Refused => {
            let problem = format!("trigger {name} is refused: {cause}");
            node.problems
                .push(finding(problem, "Correct the trigger or its credentials."));
        }
        TriggerState::Unknown => {
            let warning = format!("trigger {name}: its consumer does not answer");
            node.warnings.push(finding(
                warning,
                "See with `kubectl describe pod` whether the consumer's pod runs.",
            ));
        }
    }
    if let Some(id) = &trigger.last_dropped {
        let warning = format!("trigger {name} has dropped events, and the last was {id}");
        node.warnings.push(finding(
            warning,
            "Give the trigger a dead-letter destination, so that failed events are kept.",
        ));
    }
}

pub(super) fn describe(conditions: &Conditions, node: &mut Node) {
    node.problems.extend(conditions.problems().map(Finding::of_condition));
    for kind in [ConditionType::Overridden, ConditionType::Warning] {
        node.warnings.extend(conditions.find(kind).map(Finding::of_condition));
    }
}
