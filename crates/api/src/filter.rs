//! The filters of HTTPRoute and GRPCRoute.

use serde::Deserialize;

use crate::{Name, reference::Reference};

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Filter {
    #[serde(rename = "type")]
    pub kind: FilterType,
    pub request_header_modifier: Option<Box<HeaderModifier>>,
    pub response_header_modifier: Option<Box<HeaderModifier>>,
    pub request_mirror: Option<Box<Mirror>>,
    pub request_redirect: Option<Box<Redirect>>,
    pub url_rewrite: Option<Box<Rewrite>>,
    pub cors: Option<Box<Cors>>,
    pub external_auth: Option<Box<ExternalAuth>>,
    pub extension_ref: Option<Box<Reference>>,
}

open_enum!(FilterType {
    RequestHeaderModifier,
    ResponseHeaderModifier,
    RequestMirror,
    RequestRedirect,
    UrlRewrite = "URLRewrite",
    Cors = "CORS",
    ExternalAuth,
    ExtensionRef,
});
open_enum!(PathModifierType {
    ReplaceFullPath,
    ReplacePrefixMatch
});
open_enum!(AuthProtocol { Http = "HTTP", Grpc = "GRPC" });

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct HeaderModifier {
    pub set: Vec<Header>,
    pub add: Vec<Header>,
    pub remove: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Header {
    pub name: Name,
    pub value: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Mirror {
    pub backend_ref: Reference,
    pub percent: Option<u32>,
    pub fraction: Option<Fraction>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Fraction {
    pub numerator: u32,
    pub denominator: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Redirect {
    pub scheme: Option<Name>,
    pub hostname: Option<Name>,
    pub path: Option<PathModifier>,
    pub port: Option<u16>,
    pub status_code: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Rewrite {
    pub hostname: Option<Name>,
    pub path: Option<PathModifier>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PathModifier {
    #[serde(rename = "type")]
    pub kind: PathModifierType,
    pub replace_full_path: Option<Name>,
    pub replace_prefix_match: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cors {
    pub allow_origins: Vec<Name>,
    pub allow_credentials: bool,
    pub allow_methods: Vec<Name>,
    pub allow_headers: Vec<Name>,
    pub expose_headers: Vec<Name>,
    pub max_age: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ExternalAuth {
    pub protocol: AuthProtocol,
    pub backend_ref: Reference,
    #[serde(default)]
    pub grpc: AuthConfig,
    #[serde(default)]
    pub http: AuthConfig,
    #[serde(default)]
    pub forward_body: ForwardBody,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AuthConfig {
    pub path: Name,
    pub allowed_headers: Vec<Name>,
    pub allowed_response_headers: Vec<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ForwardBody {
    pub max_size: i64,
}
