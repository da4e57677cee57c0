//! The status of Functions, Builders and Servings. It is also all that the reconcilers remember.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Runtime, trigger::TriggerStatus};
use crate::status::stored::Conditions;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum State {
    #[default]
    Created,
    Skipped,
    Building,
    Succeeded,
    Canceled,
    Starting,
    Running,
    Failed,
    Timeout,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            State::Created => "Created",
            State::Skipped => "Skipped",
            State::Building => "Building",
            State::Succeeded => "Succeeded",
            State::Canceled => "Canceled",
            State::Starting => "Starting",
            State::Running => "Running",
            State::Failed => "Failed",
            State::Timeout => "Timeout",
        }
    }
    /// For a build. A Serving that has failed can still come to run.
    pub fn is_final(self) -> bool {
        matches!(
            self,
            State::Succeeded | State::Failed | State::Timeout | State::Canceled
        )
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Progress {
    pub state: State,
    pub reason: Option<String>,
    pub message: Option<String>,
}

impl Progress {
    pub fn of(state: State) -> Self {
        Self {
            state,
            reason: None,
            message: None,
        }
    }

    pub fn because(state: State, reason: &str, message: impl Into<String>) -> Self {
        Self {
            state,
            reason: Some(reason.into()),
            message: Some(message.into()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct FunctionStatus {
    pub observed_generation: i64,
    pub build: Option<Stage>,
    pub serving: Option<Stage>,
    /// From the last build that succeeded.
    pub revision: Option<Revision>,
    pub sources: Vec<Source>,
    pub route: Option<RouteStatus>,
    /// Only those that every ready proxy answers.
    pub addresses: Vec<Address>,
    /// The timers and queues of the Serving that has the traffic.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub triggers: Vec<TriggerStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Stage {
    #[serde(flatten)]
    pub progress: Progress,
    /// The current Builder or Serving.
    pub resource_ref: Option<String>,
    /// Of the part of the spec that it was made for.
    pub resource_hash: Option<String>,
    /// For serving, the one that has the traffic.
    pub last_successful_resource_ref: Option<String>,
    /// That one's Service.
    pub service: Option<String>,
    pub build_duration: Option<String>,
    /// The Serving that had the traffic before, until its requests are done.
    pub draining_resource_ref: Option<String>,
    /// When the proxies stopped sending it new ones.
    pub draining_since: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Revision {
    pub image_digest: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Source {
    pub name: String,
    pub git: Commit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Commit {
    pub commit_sha: Option<String>,
    pub commit_author: Option<String>,
    pub branch_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct RouteStatus {
    pub hosts: Vec<String>,
    pub paths: Vec<PathStatus>,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PathStatus {
    #[serde(rename = "type")]
    pub kind: String,
    pub value: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Address {
    /// Internal or External.
    #[serde(rename = "type")]
    pub kind: String,
    pub value: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct BuilderStatus {
    pub phase: String,
    #[serde(flatten)]
    pub progress: Progress,
    pub build_duration: Option<String>,
    pub resource_ref: BTreeMap<String, String>,
    /// The one that was found from the source, if the spec names none.
    pub runtime: Option<Runtime>,
    pub output: Option<Output>,
    pub sources: Vec<Source>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Output {
    pub digest: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ServingStatus {
    pub phase: String,
    #[serde(flatten)]
    pub progress: Progress,
    pub resource_ref: BTreeMap<String, String>,
    /// The name of its Service.
    pub url: Option<String>,
    /// When its first pod was ready.
    pub running_since: Option<String>,
}
