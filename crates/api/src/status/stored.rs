//! Status as the API server has it, whoever wrote it.

use std::fmt;

use serde::{Deserialize, Serialize};

use serde_json::{Map, Value};

use super::{ConditionType, Reason};
use crate::{CONTROLLER_NAME, reference::ParentReference};

/// The fields of any kind that the translator reports on.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    pub conditions: Conditions,
    pub listeners: Vec<Listener>,
    pub addresses: Vec<Address>,
    pub parents: Vec<Parent>,
    pub ancestors: Vec<Parent>,
}

impl Status {
    /// A route's entries that Portico's Gateways wrote.
    pub fn own_parents(&self) -> impl Iterator<Item = &Parent> {
        self.parents
            .iter()
            .filter(|parent| parent.controller_name == CONTROLLER_NAME)
    }

    /// Those of its listeners, parents and ancestors.
    pub fn nested_conditions(&self) -> impl Iterator<Item = &Condition> {
        let of_listeners = self.listeners.iter().map(|listener| &listener.conditions);
        let of_parents = self
            .parents
            .iter()
            .chain(&self.ancestors)
            .map(|parent| &parent.conditions);
        of_listeners.chain(of_parents).flat_map(|conditions| &conditions.0)
    }

    pub fn listener(&self, name: &str) -> Option<&Listener> {
        self.listeners.iter().find(|listener| listener.name == name)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Listener {
    pub name: String,
    pub conditions: Conditions,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Address {
    pub value: String,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

/// One controller's entry for a route's parent, or for a policy's ancestor.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Parent {
    #[serde(rename = "parentRef", alias = "ancestorRef")]
    pub reference: ParentReference,
    pub controller_name: String,
    pub conditions: Conditions,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Conditions(#[serde(deserialize_with = "null_as_empty")] pub Vec<Condition>);

/// A new CRD has `conditions: null`.
fn null_as_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<Condition>, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: Truth,
    pub reason: String,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    pub last_transition_time: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Truth {
    True,
    False,
    #[default]
    #[serde(other)]
    Unknown,
}

impl From<bool> for Truth {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl fmt::Display for Truth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::True => "True",
            Self::False => "False",
            Self::Unknown => "Unknown",
        })
    }
}

impl Conditions {
    pub fn find(&self, kind: ConditionType) -> Option<&Condition> {
        self.named(kind.as_str())
    }

    /// For a type that the translator does not write.
    pub fn named(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    /// The condition, if it is about this generation.
    pub fn current(&self, kind: ConditionType, generation: i64) -> Option<&Condition> {
        self.find(kind)
            .filter(|condition| condition.observed_generation == Some(generation))
    }

    pub fn holds(&self, kind: ConditionType, generation: i64) -> bool {
        self.current(kind, generation).is_some_and(Condition::is_true)
    }

    pub fn problems(&self) -> impl Iterator<Item = &Condition> {
        self.0.iter().filter(|condition| condition.is_problem())
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == Truth::True
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.reason == reason.as_str()
    }

    pub fn is_problem(&self) -> bool {
        match ConditionType::parse(&self.kind) {
            Some(kind) => kind.is_problem_if(self.is_true()),
            None => !self.is_true(),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={} {}: {}", self.kind, self.status, self.reason, self.message)
    }
}
