//! What is running in a cluster, as opposed to what its objects say.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::NamespacedName;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Controller {
    Running,
    /// Its Deployment has no ready replica.
    Stopped(NamespacedName),
    Absent,
    /// The objects come from files, or the reader may not list Deployments.
    #[default]
    Unknown,
}

impl Controller {
    pub fn problem(&self) -> Option<String> {
        let cause = match self {
            Self::Running | Self::Unknown => return None,
            Self::Stopped(deployment) => format!("Deployment {deployment} has no ready pod"),
            Self::Absent => "Portico's chart is not installed".into(),
        };
        Some(format!(
            "no controller is running ({cause}), so status may be out of date, and proxies keep their last routes and endpoints"
        ))
    }
}

/// A Gateway's pod, or a pod with a sidecar.
#[derive(Clone, Debug)]
pub struct ProxyPod {
    pub name: NamespacedName,
    /// Those that it serves. A sidecar has none.
    pub gateways: Vec<NamespacedName>,
    pub state: ProxyState,
}

#[derive(Clone, Debug)]
pub enum ProxyState {
    /// With the cause that Kubernetes gives.
    NotRunning(String),
    Running(ProxyReport),
    /// It runs, and could not be asked.
    Unasked,
}

/// What a proxy answers at `/status`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ProxyReport {
    /// Why it has no config stream, while it has none.
    pub outage: Option<String>,
    /// Those of the last minute.
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Failure {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub endpoint: Option<SocketAddr>,
    /// A listener's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    pub reason: String,
    pub message: String,
}
