//! The status that Portico wants an object to have. It holds no times: the writer adds those.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{CONTROLLER_NAME, GROUP, Kind, Name, NamespacedName, TENANT_CONTROLLER_NAME, reference::ParentReference};

/// Well below the API's limit of 32,768, because one object can carry hundreds of conditions.
const MAX_MESSAGE: usize = 2048;
/// How the message of `Programmed=True` begins. It marks a status as ours.
pub const PROGRAMMED: &str = "Portico is ready for traffic";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConditionType {
    Accepted,
    Programmed,
    ResolvedRefs,
    Conflicted,
    PartiallyInvalid,
    SupportedVersion,
    InsecureFrontendValidationMode,
    OverlappingTLSConfig,
    #[serde(rename = "portico.dev/Live")]
    Live,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Reason {
    Accepted,
    AddressNotAssigned,
    AddressNotUsable,
    BackendNotFound,
    ConfigurationChanged,
    Conflicted,
    HostnameConflict,
    Invalid,
    InvalidCACertificateKind,
    InvalidCACertificateRef,
    InvalidCertificateRef,
    InvalidClientCertificateRef,
    InvalidKind,
    InvalidParameters,
    InvalidRouteKinds,
    ListenersNotResolved,
    ListenersNotValid,
    Live,
    NoConflicts,
    NoMatchingListenerHostname,
    NoMatchingParent,
    NoReadyProxy,
    NoResources,
    NoValidCACertificate,
    NotAccepted,
    NotAllowed,
    NotAllowedByListeners,
    OverlappingHostnames,
    ParentNotAccepted,
    ParentNotProgrammed,
    Pending,
    PortUnavailable,
    Programmed,
    ProtocolConflict,
    ProxiesLagging,
    RefNotPermitted,
    ResolvedRefs,
    SupportedVersion,
    TargetNotFound,
    UnsupportedAddress,
    UnsupportedProtocol,
    UnsupportedValue,
    UnsupportedVersion,
}

/// A user's mistake, on its way to becoming a condition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: Reason,
    pub message: String,
}

impl Reason {
    pub fn because(self, message: impl Into<String>) -> Problem {
        Problem {
            reason: self,
            message: message.into(),
        }
    }
}

impl Problem {
    /// Says which field the problem is in.
    pub fn at(self, field: impl std::fmt::Display) -> Problem {
        self.reason.because(format!("{field}: {}", self.message))
    }

    /// One problem with the first one's reason and all the messages.
    pub fn join(problems: impl IntoIterator<Item = Problem>) -> Option<Problem> {
        problems
            .into_iter()
            .reduce(|all, next| all.reason.because(format!("{}; {}", all.message, next.message)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub kind: ConditionType,
    pub status: bool,
    pub reason: Reason,
    pub message: Cow<'static, str>,
}

impl Condition {
    pub fn new(kind: ConditionType, status: bool, problem: &Problem) -> Self {
        let message = match problem.message.floor_char_boundary(MAX_MESSAGE) {
            end if end < problem.message.len() => format!("{}...", &problem.message[..end]),
            _ => problem.message.clone(),
        };
        Self {
            kind,
            status,
            reason: problem.reason,
            message: message.into(),
        }
    }

    pub fn accepted(problem: Option<&Problem>) -> Self {
        Self::unless(
            problem,
            ConditionType::Accepted,
            Reason::Accepted,
            "Accepted by Portico",
        )
    }

    pub fn programmed(problem: Option<&Problem>) -> Self {
        Self::unless(problem, ConditionType::Programmed, Reason::Programmed, PROGRAMMED)
    }

    pub fn resolved_refs(problem: Option<&Problem>) -> Self {
        Self::unless(
            problem,
            ConditionType::ResolvedRefs,
            Reason::ResolvedRefs,
            "All references are resolved",
        )
    }

    /// True, unless there is a problem.
    pub fn unless(problem: Option<&Problem>, kind: ConditionType, reason: Reason, message: &'static str) -> Self {
        problem.map_or(
            Self {
                kind,
                status: true,
                reason,
                message: message.into(),
            },
            |p| Self::new(kind, false, p),
        )
    }

    /// Whether the object's owner has something to fix.
    pub fn is_problem(&self) -> bool {
        match self.kind {
            ConditionType::Conflicted | ConditionType::PartiallyInvalid => self.status,
            ConditionType::InsecureFrontendValidationMode | ConditionType::OverlappingTLSConfig => false,
            _ => !self.status,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Status {
    /// The generation that was translated.
    pub generation: i64,
    pub detail: Detail,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Detail {
    GatewayClass {
        conditions: Vec<Condition>,
        supported_features: Vec<&'static str>,
    },
    Gateway {
        conditions: Vec<Condition>,
        listeners: Vec<ListenerStatus>,
        addresses: Vec<String>,
        listener_sets: usize,
    },
    ListenerSet {
        conditions: Vec<Condition>,
        listeners: Vec<ListenerStatus>,
    },
    Route {
        parents: Vec<ParentStatus>,
    },
    Policy {
        ancestors: Vec<ParentStatus>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct ListenerStatus {
    pub name: Name,
    pub supported_kinds: Vec<Kind>,
    pub attached_routes: usize,
    pub conditions: Vec<Condition>,
}

/// Our entry for one parent of a route, or one ancestor of a policy.
#[derive(Clone, Debug, PartialEq)]
pub struct ParentStatus {
    pub reference: ParentReference,
    /// The parent itself, the Gateway that a ListenerSet belongs to, or a scope of the mesh.
    pub gateway: NamespacedName,
    /// Those that a route attached to through this parent, by their names in the IR.
    pub listeners: Box<[Name]>,
    /// Whether the entry is a TenantGateway's verdict on the route's hostnames, rather than the Gateway's.
    pub is_tenants: bool,
    pub conditions: Vec<Condition>,
}

impl Status {
    /// Every condition, with the listener or parent that it is about. The place is empty for the object's own.
    pub fn conditions(&self) -> Vec<(String, &Condition)> {
        let (own, listeners, parents): (&[Condition], &[ListenerStatus], &[ParentStatus]) = match &self.detail {
            Detail::GatewayClass { conditions, .. } => (conditions, &[], &[]),
            Detail::Gateway {
                conditions, listeners, ..
            }
            | Detail::ListenerSet { conditions, listeners } => (conditions, listeners, &[]),
            Detail::Route { parents } | Detail::Policy { ancestors: parents } => (&[], &[], parents),
        };
        let mut all: Vec<_> = own.iter().map(|condition| (String::new(), condition)).collect();
        for listener in listeners {
            all.extend(
                listener
                    .conditions
                    .iter()
                    .map(|condition| (format!("listener {}", listener.name), condition)),
            );
        }
        for ParentStatus {
            reference, conditions, ..
        } in parents
        {
            let section = reference
                .section_name
                .as_ref()
                .map(|name| format!("#{name}"))
                .unwrap_or_default();
            all.extend(
                conditions
                    .iter()
                    .map(|condition| (format!("parent {}{section}", reference.name), condition)),
            );
        }
        all
    }

    /// The `status` field, without `lastTransitionTime`.
    pub fn to_json(&self) -> Value {
        let conditions = |conditions: &[Condition]| -> Value {
            let to_json = |c: &Condition| {
                let status = if c.status { "True" } else { "False" };
                json!({"type": c.kind, "status": status, "reason": c.reason, "message": c.message,
                       "observedGeneration": self.generation})
            };
            conditions.iter().map(to_json).collect()
        };
        let listeners = |listeners: &[ListenerStatus]| -> Value {
            let to_json = |l: &ListenerStatus| {
                let kinds: Value = l
                    .supported_kinds
                    .iter()
                    .map(|k| json!({"group": GROUP, "kind": k.name()}))
                    .collect();
                json!({"name": l.name, "supportedKinds": kinds, "attachedRoutes": l.attached_routes,
                       "conditions": conditions(&l.conditions)})
            };
            listeners.iter().map(to_json).collect()
        };
        let entries = |field: &str, entries: &[ParentStatus]| -> Value {
            let to_json = |entry: &ParentStatus| {
                let controller = if entry.is_tenants {
                    TENANT_CONTROLLER_NAME
                } else {
                    CONTROLLER_NAME
                };
                json!({field: entry.reference, "controllerName": controller,
                       "conditions": conditions(&entry.conditions)})
            };
            entries.iter().map(to_json).collect()
        };
        match &self.detail {
            Detail::GatewayClass {
                conditions: own,
                supported_features,
            } => {
                let features: Value = supported_features.iter().map(|name| json!({"name": name})).collect();
                json!({"conditions": conditions(own), "supportedFeatures": features})
            }
            Detail::Gateway {
                conditions: own,
                listeners: list,
                addresses,
                listener_sets,
            } => {
                let to_json = |address: &String| {
                    let is_ip = address.parse::<std::net::IpAddr>().is_ok();
                    json!({"type": if is_ip { "IPAddress" } else { "Hostname" }, "value": address})
                };
                json!({"conditions": conditions(own), "listeners": listeners(list),
                       "addresses": addresses.iter().map(to_json).collect::<Value>(),
                       "attachedListenerSets": listener_sets})
            }
            Detail::ListenerSet {
                conditions: own,
                listeners: list,
            } => {
                json!({"conditions": conditions(own), "listeners": listeners(list)})
            }
            Detail::Route { parents } => json!({"parents": entries("parentRef", parents)}),
            Detail::Policy { ancestors } => json!({"ancestors": entries("ancestorRef", ancestors)}),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_messages_are_cut_between_characters() {
        let condition = Condition::accepted(Some(&Reason::Invalid.because("€".repeat(20_000))));
        assert!(condition.message.len() <= MAX_MESSAGE + 3);
        assert!(condition.message.ends_with("€..."));
    }
}
