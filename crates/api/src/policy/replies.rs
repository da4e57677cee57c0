//! The fields of a FilterPolicy that edit headers and replace errors.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Name, parameters::IntOrString};

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Headers {
    /// For a request that has passed every check.
    pub request: Option<HeaderEdits>,
    /// For every response, the proxy's own included.
    pub response: Option<HeaderEdits>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HeaderEdits {
    /// Each replaces the header's values.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub set: Vec<Header>,
    /// Each comes after the header's values.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub add: Vec<Header>,
    /// The names of the headers to remove.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub remove: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Header {
    /// The header's name, in any case.
    pub name: Name,
    /// Printable ASCII. Give exactly one of value and template.
    #[schemars(length(max = 8192))]
    pub value: Option<Name>,
    /// A value with variables, such as ${clientIP}. A response can have only ${header:NAME}, which reads the request.
    /// If it comes out empty, the header is left out.
    #[schemars(length(max = 8192))]
    pub template: Option<Name>,
    /// Leaves alone a response whose status is 400 or more.
    pub skip_errors: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ErrorPage {
    /// Statuses from 400 to 599, or 4xx and 5xx. With none, the page is for all of the proxy's own errors.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub codes: Vec<IntOrString>,
    /// Any, the default, has the page replace the backend's responses with these codes too. Proxy leaves those alone.
    pub from: Option<ErrorSource>,
    /// The page. ${status}, ${reason}, ${host}, ${path} and ${requestId} are filled in. Give exactly one of body,
    /// configMapRef and backendRef.
    #[schemars(length(max = 65_536))]
    pub body: Option<Name>,
    /// The same, from a ConfigMap.
    pub config_map_ref: Option<ConfigMapRef>,
    /// A Service that is asked for the page, with the status in X-Code.
    pub backend_ref: Option<PageServer>,
    /// The default is text/html; charset=utf-8, or what the Service says.
    pub content_type: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum ErrorSource {
    Any,
    Proxy,
}

/// An entry of a ConfigMap in the policy's own namespace.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConfigMapRef {
    /// The ConfigMap's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: Name,
    /// The entry. It may be left out if the ConfigMap has only one.
    pub key: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PageServer {
    /// The Service's name.
    #[schemars(length(min = 1, max = 253))]
    pub name: Name,
    /// Another namespace than the policy's needs a ReferenceGrant.
    pub namespace: Option<Name>,
    /// The Service's port.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// ${status} is filled in. The default is /.
    #[schemars(length(min = 1, max = 1024))]
    pub path: Option<Name>,
}
