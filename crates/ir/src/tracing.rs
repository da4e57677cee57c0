//! Where spans go, which requests have one, and what it says. A proxy that lacks a field traces without it.

use serde::{Deserialize, Serialize};

use crate::{Name, Private, policy::Url};

/// The attributes that a proxy gives a span, where they apply.
pub const SPAN_ATTRIBUTES: [&str; 15] = [
    "client.address",
    "error.type",
    "http.request.method",
    "http.response.status_code",
    "portico.endpoint",
    "portico.reason",
    "portico.request_id",
    "portico.retries",
    "portico.route",
    "portico.rule",
    "server.address",
    "server.port",
    "url.path",
    "url.scheme",
    "user_agent.original",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tracing {
    pub url: Url,
    pub service_name: Name,
    pub sample_one_in: u32,
    pub follows_caller: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<TracingDetails>,
}

/// What only an XTelemetryPolicy sets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TracingDetails {
    pub is_grpc: bool,
    /// For each export.
    pub headers: Vec<(Name, Private)>,
    /// It takes the place of `sample_one_in`.
    pub sampling: Fraction,
    /// Of the requests that their caller has sampled.
    pub caller_sampling: Fraction,
    pub span_name: Option<Name>,
    pub attributes: Vec<(Name, AttributeSource)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fraction {
    pub numerator: u32,
    pub denominator: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum AttributeSource {
    /// The request's, or else the response's.
    Header(Name),
    Literal(Name),
    /// One of [`SPAN_ATTRIBUTES`].
    Attribute(Name),
}
