//! The parts of a policy that answer early, or change how a request is forwarded.

use serde::{Deserialize, Serialize};

use crate::Name;

/// It is given if all of its tests hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub tests: Vec<Test>,
    pub status: u16,
    /// A [template](crate::template).
    pub location: Option<Name>,
    pub body: Name,
    pub content_type: Name,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// A [template](crate::template).
    pub value: Name,
    pub pattern: Name,
    pub is_negated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HttpsRedirect {
    pub status: u16,
    pub port: Option<u16>,
    pub drops_trailing_slash: bool,
}

/// They take the place of the backend's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RouteTimeouts {
    pub connect_ms: Option<u32>,
    pub idle_ms: Option<u32>,
}

/// Each pair is what to replace, and what with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResponseRewrite {
    pub location: Option<(Name, Name)>,
    pub cookie_domain: Option<(Name, Name)>,
    pub cookie_path: Option<(Name, Name)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IngressNginx {
    pub limit_status: u16,
    pub keeps_underscores: bool,
    pub appends_forwarded_for: bool,
}

/// A policy's edits of one message's headers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeaderEdits {
    pub set: Vec<HeaderEdit>,
    pub add: Vec<HeaderEdit>,
    pub remove: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HeaderEdit {
    pub name: Name,
    /// A [template](crate::template).
    pub value: Name,
    pub skips_errors: bool,
}
