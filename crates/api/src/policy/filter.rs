//! FilterPolicy.

use std::fmt;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    Duration, SecretRef, TargetRef,
    grpc::{GrpcTranscoding, GrpcWeb},
    handling::{Answer, Hsts, HttpsRedirect, IngressNginx, ResponseRewrite, Retry, Timeouts},
    login::{ApiKey, Authentication, Authorization, ClientCertificate, ForwardAuth, Oidc},
    replies::{ErrorPage, Headers},
};
use crate::{Name, parameters::IntOrString};

/// Access rules and request handling. The access rules, headers, error pages, answers and concurrency limits of all
/// policies apply. For each other field, the most specific level wins, and within a level the oldest policy.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FilterPolicySpec {
    /// Gateways, ListenerSets, listeners, routes or named rules; or Services or their ports, whose pods' sidecars then
    /// enforce it. Not needed for use through an ExtensionRef filter.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub target_refs: Vec<TargetRef>,
    /// An access rule by client address. It is the only setting that applies to TCP, TLS and UDP too.
    pub ip_access: Option<IpAccess>,
    /// An access rule against requests that another site makes a browser send.
    pub csrf: Option<Csrf>,
    /// An access rule that requires a client certificate. Its target should be a Gateway, a ListenerSet or a listener,
    /// which then asks clients for one.
    pub client_certificate: Option<ClientCertificate>,
    /// An access rule that requires a password.
    pub basic_auth: Option<BasicAuth>,
    /// An access rule that requires a bearer token.
    pub jwt: Option<Jwt>,
    /// An access rule that has browsers log in with an OpenID Connect provider.
    pub oidc: Option<Oidc>,
    /// An access rule that requires a key in a header.
    pub api_key: Option<ApiKey>,
    /// An access rule that asks a server such as oauth2-proxy or Authelia.
    pub forward_auth: Option<ForwardAuth>,
    /// How apiKey, basicAuth, jwt, oidc and forwardAuth combine within this policy.
    pub authentication: Option<Authentication>,
    /// An access rule in CEL.
    pub authorization: Option<Authorization>,
    /// An access rule that asks Open Policy Agent.
    pub opa: Option<Opa>,
    /// Answers 429 past a rate.
    pub rate_limit: Option<RateLimit>,
    /// Answers 429 to a client that has too many requests in progress.
    pub concurrency_limit: Option<ConcurrencyLimit>,
    /// Answers 413 to a larger request body.
    pub body_limit: Option<BodyLimit>,
    /// Answers in the backend's place.
    pub direct_response: Option<DirectResponse>,
    /// Changes the path that the backend gets.
    pub regex_rewrite: Option<RegexRewrite>,
    /// Edits the headers of requests and responses.
    pub headers: Option<Headers>,
    /// Each replaces the body of some errors, and keeps their status. The first that fits is used. gRPC is left alone.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub error_pages: Vec<ErrorPage>,
    /// Compresses responses, except gRPC, event streams and ranges.
    pub compression: Option<Compression>,
    /// The first that fits a request answers it, ahead of authentication.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub answers: Vec<Answer>,
    /// Redirects a client that has not used HTTPS. It believes a trusted balancer's X-Forwarded-Proto.
    pub https_redirect: Option<HttpsRedirect>,
    /// Gives every response over HTTPS the header Strict-Transport-Security.
    pub hsts: Option<Hsts>,
    /// They take the place of the backend's own.
    pub timeouts: Option<Timeouts>,
    /// For the rules that have no retry of their own.
    pub retry: Option<Retry>,
    /// Changes the redirects and the cookies of a backend that does not know its public name or path.
    pub response_rewrite: Option<ResponseRewrite>,
    /// Lets browsers call the backend's gRPC services, with gRPC-Web.
    pub grpc_web: Option<GrpcWeb>,
    /// Lets clients call the backend's gRPC services with JSON.
    pub grpc_transcoding: Option<GrpcTranscoding>,
    /// If the chosen backendRef has no endpoints, the first that has some is used, even with the weight 0. A rule must
    /// name this policy in an ExtensionRef filter.
    pub failover: Option<bool>,
    /// Has the proxy behave as ingress-nginx does: in reading paths, in its headers and statuses, in the order of its
    /// checks, and in CORS and forwardAuth.
    pub ingress_nginx: Option<IngressNginx>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IpAccess {
    /// CIDRs or addresses. If there are any, all others are refused.
    #[serde(default)]
    #[schemars(length(max = 10_000))]
    pub allow: Vec<Name>,
    /// CIDRs or addresses that are refused, even if allowed.
    #[serde(default)]
    #[schemars(length(max = 10_000))]
    pub deny: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Csrf {
    /// Other origins that may send unsafe methods, such as https://shop.example or https://*.shop.example.
    #[serde(default)]
    #[schemars(length(max = 64))]
    pub allowed_origins: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BasicAuth {
    /// An htpasswd file, with bcrypt, apr1, SHA-2 or {SHA} hashes.
    pub secret_ref: SecretRef,
    /// With Htpasswd, the default, one entry of the Secret has all users. With Entries, each is a name and its hash.
    pub format: Option<UserFormat>,
    /// Browsers show it. The default is "restricted".
    #[schemars(length(max = 256))]
    pub realm: Option<Name>,
    /// A header in which the backend gets the user's name.
    pub user_header: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum UserFormat {
    Htpasswd,
    Entries,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Jwt {
    /// A token from any one of them passes.
    #[schemars(length(min = 1, max = 8))]
    pub providers: Vec<JwtProvider>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct JwtProvider {
    /// Names the provider in messages.
    pub name: Name,
    /// The token's iss must be this.
    #[schemars(length(min = 1))]
    pub issuer: Name,
    /// The token's aud, or else its client_id, must have one of them. With none, a token for any application passes.
    #[serde(default)]
    #[schemars(length(max = 16))]
    pub audiences: Vec<Name>,
    /// The keys. Give exactly one source.
    pub jwks: Jwks,
    /// Claims that the backend gets.
    #[serde(default)]
    #[schemars(length(max = 32))]
    pub claims_to_headers: Vec<ClaimToHeader>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Jwks {
    /// A JSON Web Key Set in a Secret.
    pub secret_ref: Option<SecretRef>,
    /// A JSON Web Key Set.
    #[schemars(length(max = 65_536))]
    pub inline: Option<Name>,
    /// Where to fetch one. It is cached for five minutes, and fetched again for an unknown key.
    pub url: Option<Name>,
}

impl fmt::Debug for Jwks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Jwks").finish_non_exhaustive()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ClaimToHeader {
    /// Dots lead into nested claims.
    pub claim: Name,
    /// The client's own header of this name is always removed.
    pub header: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Opa {
    /// The decision, such as http://opa:8181/v1/data/http/allow.
    pub url: Name,
    /// A bearer token for the server.
    pub token_secret_ref: Option<SecretRef>,
    /// The default is 1s.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RateLimit {
    /// How many requests are earned in each period.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub requests: u32,
    /// The period.
    pub per: Duration,
    /// The bucket's whole capacity. The default is requests.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub burst: Option<u32>,
    /// What has a bucket of its own: ClientIP (the default), Subject, header:NAME, claim:NAME, or None for one bucket.
    pub key: Option<Name>,
    /// Local, the default, counts in each proxy. Global counts across them, in the store.
    pub scope: Option<Scope>,
    /// Required for the scope Global.
    pub store: Option<Store>,
    /// CIDRs or addresses that are not limited.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    pub exempt: Vec<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ConcurrencyLimit {
    /// How many each client address may have in progress, at each proxy. A WebSocket counts while it is open.
    #[schemars(range(min = 1, max = 1_000_000))]
    pub requests: u32,
    /// CIDRs or addresses that are not limited.
    #[serde(default)]
    #[schemars(length(max = 1000))]
    pub exempt: Vec<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum Scope {
    Local,
    Global,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Store {
    /// A Redis or Valkey server, such as redis://limits:6379/0. Use rediss for TLS.
    pub url: Name,
    /// The default is the server's default user.
    pub username: Option<Name>,
    /// The password.
    pub password_secret_ref: Option<SecretRef>,
    /// The default is 250ms.
    pub timeout: Option<Duration>,
    /// While the store is down: Local, the default, counts in each proxy; Allow lets all through; Deny answers 503.
    pub on_failure: Option<OnFailure>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum OnFailure {
    Local,
    Allow,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BodyLimit {
    /// A number, a quantity such as 10Mi, or Unlimited to lift the limit of a less specific policy.
    pub max_bytes: IntOrString,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DirectResponse {
    /// The status code.
    #[schemars(range(min = 200, max = 599))]
    pub status: u16,
    /// The default is empty.
    #[serde(default)]
    #[schemars(length(max = 65_536))]
    pub body: Name,
    /// The default is text/plain; charset=utf-8.
    pub content_type: Option<Name>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RegexRewrite {
    /// It must match the whole path. Other paths stay as they are.
    #[schemars(length(min = 1, max = 1024))]
    pub pattern: Name,
    /// The new path, with $1 or ${name} for what was captured. The query is kept, after any that this has.
    #[schemars(length(min = 1, max = 1024))]
    pub replacement: Name,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Compression {
    /// In order of preference. The default is zstd, brotli and gzip. An empty list turns compression off.
    #[schemars(length(max = 3))]
    pub algorithms: Option<Vec<Algorithm>>,
    /// A response that is known to be smaller stays as it is. The default is 256.
    #[schemars(range(max = 1_000_000_000))]
    pub min_bytes: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Algorithm {
    Gzip,
    Brotli,
    Zstd,
}
