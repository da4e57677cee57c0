//! Filters, which run in the order given.

use serde::{Deserialize, Serialize};

use crate::Name;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Filter {
    RequestHeaders(HeaderModifier),
    ResponseHeaders(HeaderModifier),
    Redirect(Redirect),
    Rewrite(Rewrite),
    Mirror(Mirror),
    Cors(Box<Cors>),
    ExternalAuth(Box<ExternalAuth>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeaderModifier {
    pub set: Vec<(Name, Name)>,
    pub add: Vec<(Name, Name)>,
    pub remove: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redirect {
    pub status: u16,
    pub scheme: Option<Name>,
    pub hostname: Option<Name>,
    pub port: Option<u16>,
    pub path: Option<PathModifier>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Rewrite {
    pub hostname: Option<Name>,
    pub path: Option<PathModifier>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum PathModifier {
    Full(Name),
    /// Replaces the matched prefix. It has no trailing slash.
    Prefix(Name),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mirror {
    pub backend: Name,
    pub numerator: u32,
    pub denominator: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cors {
    pub origins: Vec<Name>,
    pub credentials: bool,
    pub methods: Vec<Name>,
    pub headers: Vec<Name>,
    pub expose: Vec<Name>,
    pub max_age: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ExternalAuth {
    pub backend: Name,
    pub protocol: AuthProtocol,
    pub request_headers: Vec<Name>,
    /// Zero sends no body. A larger body is refused.
    pub max_body: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub enum AuthProtocol {
    Http {
        path_prefix: Name,
        response_headers: Vec<Name>,
    },
    Grpc,
}

/// Framing and hop-by-hop headers, which the proxy writes itself, so that no filter may set them.
pub fn is_managed_header(name: &str) -> bool {
    const MANAGED: [&str; 7] = [
        "connection",
        "content-length",
        "keep-alive",
        "proxy-connection",
        "te",
        "transfer-encoding",
        "upgrade",
    ];
    MANAGED.iter().any(|managed| managed.eq_ignore_ascii_case(name))
}
