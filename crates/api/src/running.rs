//! What is running in a cluster, as opposed to what its objects say.

use std::net::SocketAddr;

use portico_ir::{tail, traffic::RouteTraffic};
use serde::{Deserialize, Serialize};

use crate::NamespacedName;

/// What a sidecar's self-test can find, and the remedy.
pub const SOCKET_BALANCING: &str = "calls to Services go around the mesh's routes, because the network plugin balances \
    them at the socket. Mutual TLS and the policies of Services still hold. With Cilium, set \
    socketLB.hostNamespaceOnly=true; with Calico, set bpfConnectTimeLoadBalancing=Disabled. Then restart the pods";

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
#[derive(Clone, Debug, PartialEq)]
pub struct ProxyPod {
    pub name: NamespacedName,
    /// Those that it serves. A sidecar has none.
    pub gateways: Vec<NamespacedName>,
    pub state: ProxyState,
}

#[derive(Clone, Debug, PartialEq)]
pub enum ProxyState {
    /// With the cause that Kubernetes gives.
    NotRunning(String),
    Running(ProxyReport),
    /// It is in a strict namespace, and has no sidecar that could enforce that. With the cause.
    Unguarded(&'static str),
    /// It runs, and could not be asked.
    Unasked,
}

/// What a proxy answers at `/status`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ProxyReport {
    /// Why it has no config stream, while it has none.
    pub outage: Option<String>,
    /// What else keeps it from doing its job.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// Those of the last minute.
    pub failures: Vec<Failure>,
    /// Only at `/status?traffic`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub traffic: Option<Vec<RouteTraffic>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

/// What `portico tail` and the console hear from a Gateway's proxies.
#[derive(Debug)]
pub enum TailLine {
    Request {
        proxy: String,
        request: Box<tail::Request>,
    },
    Watching {
        proxy: String,
    },
    NotWatching {
        proxy: String,
        cause: String,
    },
    Gone {
        proxy: String,
    },
    Lost {
        proxy: String,
        count: u64,
    },
    /// A whole sentence.
    Trouble(String),
}

impl TailLine {
    /// A sentence for all but a request.
    pub fn note(&self) -> Option<String> {
        Some(match self {
            Self::Request { .. } => return None,
            Self::Watching { proxy } => format!("Watching {proxy}."),
            Self::NotWatching { proxy, cause } => format!("Not watching {proxy}, and trying again: {cause}"),
            Self::Gone { proxy } => format!("{proxy} has stopped."),
            Self::Lost { proxy, count } => {
                format!("Requests came faster than they were read, so {count} of those on {proxy} are missing.")
            }
            Self::Trouble(text) => text.clone(),
        })
    }
}
