//! The fields of a FilterPolicy that answer early, or change how a request is forwarded.

use schemars::JsonSchema;
use serde::Deserialize;

use super::Duration;
use crate::Name;

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Answer {
    /// All of them must hold. With none, every request is answered.
    #[serde(default)]
    #[schemars(length(max = 8))]
    pub when: Vec<Test>,
    /// The status code.
    #[schemars(range(min = 200, max = 599))]
    pub status: u16,
    /// Where to redirect to. It may have variables, and ${1} to ${9} for the groups of the last test.
    #[schemars(length(min = 1, max = 4096))]
    pub location: Option<Name>,
    /// The default is empty.
    #[serde(default)]
    #[schemars(length(max = 65_536))]
    pub body: Name,
    /// The default is text/plain; charset=utf-8.
    pub content_type: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Test {
    /// A text with variables, such as ${path} or ${header:user-agent}.
    #[schemars(length(min = 1, max = 1024))]
    pub value: Name,
    /// A regular expression for the whole value.
    #[schemars(length(max = 8192))]
    pub matches: Name,
    /// Has the test hold if the value does not match.
    pub not: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HttpsRedirect {
    /// 301, 302, 303, 307 or 308, which is the default.
    #[schemars(range(min = 301, max = 308))]
    pub status_code: Option<u16>,
    /// The default is 443.
    #[schemars(range(min = 1))]
    pub port: Option<u16>,
    /// Leaves out the URL's last character if that is a slash, as ingress-nginx does.
    pub drop_trailing_slash: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Hsts {
    /// How long a browser keeps to HTTPS. The default is 31536000, a year.
    pub max_age_seconds: Option<u32>,
    /// The default is false.
    pub include_subdomains: Option<bool>,
    /// The default is false.
    pub preload: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Timeouts {
    /// For each attempt to connect.
    pub connect: Option<Duration>,
    /// How long the backend may be silent, on a WebSocket too. At most 168h.
    pub idle: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Retry {
    /// How often a request is sent again. With 0, not even a failure to connect leads to another endpoint.
    #[schemars(range(max = 10))]
    pub attempts: u32,
    /// The statuses that lead to a retry, beside failures and timeouts.
    #[serde(default)]
    #[schemars(length(max = 16), inner(range(min = 400, max = 599)))]
    pub codes: Vec<u16>,
    /// Has those statuses repeat a POST or a PATCH too. The default is false.
    pub non_idempotent: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ResponseRewrite {
    /// Replaces the beginning of the URL in Location and Refresh.
    pub location: Option<Replacement>,
    /// Replaces the Domain of cookies.
    pub cookie_domain: Option<Replacement>,
    /// Replaces the beginning of the Path of cookies.
    pub cookie_path: Option<Replacement>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replacement {
    /// What the backend sends.
    #[schemars(length(min = 1, max = 1024))]
    pub from: Name,
    /// What the client gets.
    #[schemars(length(max = 1024))]
    pub to: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IngressNginx {
    /// The answer to a client that is past a limit. The default is 503.
    #[schemars(range(min = 400, max = 599))]
    pub limit_status: Option<u16>,
    /// Passes on the headers that have an underscore in their names.
    pub keep_underscores: Option<bool>,
    /// Adds the peer to X-Forwarded-For, rather than replacing it with the client's address.
    pub append_forwarded_for: Option<bool>,
}
