//! What a proxy runs, and the changes that carry it.
//!
//! Resources are as fine-grained as the objects they come from, and refer to each other by name, so one edit is one
//! small change. Nothing here knows about Kubernetes. A reference to a missing resource fails closed.

mod backend;
mod bytes;
mod error_page;
pub mod expression;
mod filter;
pub mod grpc;
mod handling;
pub mod hostname;
mod invalid;
pub mod jwks;
mod listener;
mod log_fields;
pub mod login;
pub mod mesh;
pub mod names;
mod outside;
pub mod path;
pub mod pattern;
pub mod policy;
mod route;
mod scaling;
mod spiffe;
pub mod tail;
pub mod template;
mod topology;
mod tracing;
pub mod traffic;

use std::{fmt, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize};

pub use self::{
    backend::*, bytes::*, error_page::*, filter::*, handling::*, invalid::*, listener::*, log_fields::*, outside::*,
    route::*, scaling::*, spiffe::*, topology::*, tracing::*,
};

/// Raised when a change to these types would make an older proxy misread a newer controller.
pub const SCHEMA_VERSION: u32 = 1;

pub type Name = Arc<str>;

/// In the name of what is lowered from an Ingress, it follows that Ingress's name. No real object's name has it.
pub const LOWERED_MARK: char = '@';

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Gateway,
    Certificate,
    Listener,
    Host,
    Backend,
    Policy,
    Route,
    // The first release cannot read these keys, so they stay in scopes that its proxies never get.
    Peer,
    ServicePort,
    Inbound,
    Credentials,
}

/// Names one resource. Names are unique within their Gateway.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Key {
    #[serde(deserialize_with = "names::shared")]
    pub gateway: Name,
    pub kind: Kind,
    pub name: Name,
}

/// Each line of an access log needs two, and on such short text `split_once` costs several times as much.
fn split_at_byte(text: &str, separator: u8) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == separator)?;
    Some((text.get(..at)?, text.get(at + 1..)?))
}

impl Key {
    /// A route's namespace, name and kind.
    pub fn route(&self) -> [&str; 3] {
        let (name, kind) = split_at_byte(&self.name, b' ').unwrap_or((&self.name, ""));
        let (namespace, name) = split_at_byte(name, b'/').unwrap_or(("", name));
        [namespace, name, kind]
    }

    /// The same, with an Ingress in the place of a route that is lowered from it.
    pub fn route_as_written(&self) -> [&str; 3] {
        let [namespace, name, kind] = self.route();
        match name.split_once(LOWERED_MARK) {
            Some((ingress, _)) if !ingress.is_empty() => [namespace, ingress, "Ingress"],
            _ => [namespace, name, kind],
        }
    }

    pub fn sibling(&self, kind: Kind, name: &Name) -> Key {
        Key {
            gateway: self.gateway.clone(),
            kind,
            name: name.clone(),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?} {}", self.gateway, self.kind, self.name)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Resource {
    /// Marks that the Gateway exists, even when it has nothing to serve.
    Gateway(Arc<Gateway>),
    Certificate(Arc<Certificate>),
    Listener(Arc<Listener>),
    Host(Arc<Host>),
    Backend(Arc<Backend>),
    Policy(Arc<policy::Policy>),
    Route(Arc<Route>),
    Peer(Arc<mesh::Peer>),
    ServicePort(Arc<mesh::ServicePort>),
    Inbound(Arc<mesh::Inbound>),
    Credentials(Arc<mesh::Credentials>),
}

impl Resource {
    pub fn scaling(&self) -> Option<&Scaling> {
        if let Resource::Backend(backend) = self {
            backend.settings.as_ref()?.scaling.as_ref()
        } else {
            None
        }
    }
}

/// What concerns a proxy's whole process.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Gateway {
    pub drain_delay_ms: Option<u64>,
    pub drain_timeout_ms: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_bytes: Option<u64>,
    pub log_level: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_log: Option<LogFormat>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_log_fields: Option<Arc<LogFields>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tracing: Option<Arc<Tracing>>,
    /// It stands for a fleet whose Gateways have different owners, so each keeps its own logs, spans and metrics.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_shared_fleet: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub tail_tickets: Vec<tail::Ticket>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LogFormat {
    Json,
    Text,
}

/// For `deserialize_with`. Most lists have one item, and would be kept with room for four.
fn compact<'de, D: Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
    Box::<[T]>::deserialize(deserializer).map(Vec::from)
}

/// Changes that take effect together. `None` removes a resource.
pub type Transaction = Vec<(Key, Option<Resource>)>;
