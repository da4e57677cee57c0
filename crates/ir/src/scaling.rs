//! Workloads that scale with their traffic: what a proxy is told of one, and what it reports.

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scaling {
    /// Several backends can lead to one workload.
    pub workload: Name,
    /// For each endpoint, over all proxies.
    pub max_concurrency: Option<u32>,
    pub max_pending: u32,
    pub start_timeout_ms: u64,
}

/// A workload that is left out of a report has no requests, and is not parked.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Demand {
    pub workload: Name,
    /// The most that were in progress or held at once, since the last report.
    pub requests: u32,
    pub is_parked: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Directive {
    pub workload: Name,
    /// How many share `max_concurrency`.
    pub proxies: u32,
    /// Its last pod is about to go, so new requests are held although it is still listed.
    pub is_parked: bool,
}
