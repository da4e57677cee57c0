//! The parts of a policy that find out who a client is, and decide what it may do.

use serde::{Deserialize, Serialize};

use crate::{Name, OutsideHosts, Private, policy::Url};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Oidc {
    /// The policy's namespace and name. Only its own sessions open it.
    pub owner: Name,
    pub issuer: Name,
    pub discovery: Url,
    /// Where the endpoints that discovery names may be, beside the server of `discovery` itself.
    pub outside_hosts: OutsideHosts,
    pub client_id: Name,
    pub client_secret: Option<Private>,
    /// What the cookies' keys are derived from. The first seals.
    pub session_secrets: Vec<Private>,
    pub session_lifetime_ms: u64,
    pub scopes: Vec<Name>,
    pub redirect_path: Name,
    pub logout_path: Name,
    pub post_logout_url: Option<Name>,
    /// Claims and the headers that they go in.
    pub claims: Vec<(Name, Name)>,
    pub forwards_access_token: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiKeys {
    /// Each name with the [`key_digest`] of its key. No proxy is given a key itself.
    pub clients: Vec<(Name, Private)>,
    pub header: Name,
    pub client_header: Option<Name>,
}

pub fn key_digest(key: &[u8]) -> aws_lc_rs::digest::Digest {
    aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, key)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ForwardAuth {
    pub url: Url,
    /// A [template](crate::template).
    pub sign_in_url: Option<Name>,
    pub response_headers: Vec<Name>,
    /// The first that the reply has names the user.
    pub subject_headers: Vec<Name>,
    pub timeout_ms: u64,
    /// A [template](crate::template) that takes the place of the URL's path and query.
    pub target: Option<Name>,
    pub method: Name,
    /// Each name with a template.
    pub request_headers: Vec<(Name, Name)>,
    pub sign_in_parameter: Name,
    pub always_sets_cookies: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AuthorizationRule {
    pub allows: bool,
    /// An [`Expression`](crate::expression::Expression).
    pub when: Name,
}
