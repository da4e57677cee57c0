//! XBackendTrafficPolicy.

use serde::Deserialize;

use super::{Duration, TargetRef};
use crate::session::SessionPersistence;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TrafficPolicySpec {
    pub target_refs: Vec<TargetRef>,
    pub retry_constraint: Option<RetryConstraint>,
    pub session_persistence: Option<SessionPersistence>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RetryConstraint {
    pub budget: Budget,
    pub min_retry_rate: Rate,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Budget {
    pub percent: Option<u32>,
    pub interval: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct Rate {
    pub count: Option<u32>,
    pub interval: Option<Duration>,
}
