//! Compiles a FilterPolicy to filters. Listeners and rules name their policies, so editing one rebuilds no route.

use std::sync::Arc;

use portico_ir::{InvalidSetting, Name, policy as ir};
use portico_net::{Id, ShardedMap, SharedState};

use crate::{
    Filter, Login, Phase,
    any_method::AnyMethod,
    api_key::ApiKey,
    authorization::Authorization,
    basic_auth::BasicAuth,
    body_limit::BodyLimit,
    compression::Compression,
    csrf::Csrf,
    direct_response::DirectResponse,
    error_pages::ErrorPages,
    filter::Kind,
    forward_auth::ForwardAuth,
    header_modifier::{RequestHeaders, ResponseHeaders},
    ip_access::IpAccess,
    jwt::Jwt,
    opa::Opa,
    rate_limit::{Buckets, RateLimit},
    regex_rewrite::RegexRewrite,
};

/// The filters of each policy in a snapshot. A policy that is missing here fails the requests that need it.
pub type Policies = ShardedMap<Id, Arc<[Filter]>>;

pub struct PolicyRef {
    pub id: Id,
    pub(crate) name: Name,
    /// A digest of its name.
    pub(crate) namespace: u64,
}

impl PolicyRef {
    pub(crate) fn new(gateway: &str, name: &Name) -> Self {
        let namespace = name.split('/').next().unwrap_or_default();
        Self {
            id: Id::of(gateway, name),
            namespace: portico_ir::digest(namespace.as_bytes()) as u64,
            name: name.clone(),
        }
    }

    pub fn all(gateway: &str, names: &[Name]) -> Box<[Self]> {
        names.iter().map(|name| Self::new(gateway, name)).collect()
    }
}

/// Compiles policies, and hands each the state that its predecessor had.
#[derive(Default)]
pub struct PolicyBuilder {
    buckets: SharedState<Buckets>,
}

impl PolicyBuilder {
    pub fn build(&mut self, gateway: &str, name: &Name, spec: &ir::Policy) -> Result<Arc<[Filter]>, InvalidSetting> {
        let id = Id::of(gateway, name);
        // Every field is named, so that a new one does not compile until it is handled.
        let ir::Policy {
            allow,
            deny,
            csrf,
            // These are for `authentication`, below.
            api_keys: _,
            basic_auth: _,
            jwt: _,
            oidc: _,
            forward_auth: _,
            takes_any_method: _,
            authorization,
            opa,
            rate_limit,
            body_limit,
            direct_response,
            regex_rewrite,
            request_headers,
            response_headers,
            error_pages,
            compression,
        } = spec;
        let mut kinds = Vec::new();
        if !(allow.is_empty() && deny.is_empty()) {
            kinds.push(Kind::IpAccess(IpAccess::new(allow, deny)));
        }
        if let Some(allowed_origins) = csrf {
            kinds.push(Kind::Csrf(Csrf::new(allowed_origins)));
        }
        kinds.extend(authentication(gateway, spec)?);
        if let Some(rules) = authorization {
            kinds.push(Kind::Authorization(Box::new(Authorization::new(id, name, rules)?)));
        }
        if let Some(spec) = opa {
            kinds.push(Kind::Opa(Box::new(Opa::new(gateway, spec)?)));
        }
        if let Some(spec) = rate_limit {
            kinds.push(Kind::RateLimit(Box::new(RateLimit::new(
                gateway,
                id,
                spec,
                &mut self.buckets,
            )?)));
        }
        if let Some(max_bytes) = *body_limit {
            kinds.push(Kind::BodyLimit(BodyLimit { max_bytes }));
        }
        if let Some(spec) = direct_response {
            kinds.push(Kind::DirectResponse(Box::new(DirectResponse::new(spec)?)));
        }
        if let Some((pattern, replacement)) = regex_rewrite {
            kinds.push(Kind::RegexRewrite(RegexRewrite::new(pattern, replacement)?));
        }
        if let Some(spec) = request_headers {
            let filter = RequestHeaders::new("headers.request", Phase::PolicyHeaders, spec)?;
            kinds.push(Kind::RequestHeaders(filter));
        }
        if let Some(spec) = response_headers {
            kinds.push(Kind::ResponseHeaders(ResponseHeaders::new("headers.response", spec)?));
        }
        if !error_pages.is_empty() {
            kinds.push(Kind::ErrorPages(ErrorPages::new(gateway, error_pages)?));
        }
        if let Some(spec) = compression {
            kinds.push(Kind::Compression(Compression(spec.clone())));
        }
        Ok(kinds.into_iter().map(Filter).collect())
    }
}

/// The methods that call no server come first.
fn authentication(gateway: &str, policy: &ir::Policy) -> Result<Vec<Kind>, InvalidSetting> {
    let mut methods = Vec::new();
    if let Some(spec) = &policy.api_keys {
        methods.push(Kind::ApiKey(Box::new(ApiKey::new(spec)?)));
    }
    if let Some(spec) = &policy.basic_auth {
        methods.push(Kind::BasicAuth(Box::new(BasicAuth::new(spec)?)));
    }
    if !policy.jwt.is_empty() {
        methods.push(Kind::Jwt(Jwt::new(gateway, &policy.jwt)?));
    }
    if let Some(spec) = &policy.oidc {
        methods.push(Kind::Oidc(Login::new(gateway, spec)?));
    }
    if let Some(spec) = &policy.forward_auth {
        methods.push(Kind::ForwardAuth(Box::new(ForwardAuth::new(gateway, spec)?)));
    }
    if policy.takes_any_method && methods.len() > 1 {
        let any = AnyMethod::new(methods.into_iter().map(Filter).collect());
        return Ok(vec![Kind::AnyMethod(Box::new(any))]);
    }
    Ok(methods)
}
