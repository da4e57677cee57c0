//! Compiles a FilterPolicy to filters. Listeners and rules name their policies, so editing one rebuilds no route.

use std::sync::Arc;

use portico_ir::{InvalidSetting, Name, policy as ir};
use portico_net::{Id, ShardedMap, SharedState};

use crate::{
    Filter,
    basic_auth::BasicAuth,
    body_limit::BodyLimit,
    compression::Compression,
    csrf::Csrf,
    direct_response::DirectResponse,
    filter::Kind,
    ip_access::IpAccess,
    jwt::Jwt,
    opa::Opa,
    rate_limit::{Buckets, RateLimit},
    regex_rewrite::RegexRewrite,
};

/// The filters of each policy in a snapshot. A policy that is missing here fails the requests that need it.
pub type Policies = ShardedMap<Id, Arc<[Filter]>>;

pub struct PolicyRef {
    pub(crate) id: Id,
    pub(crate) name: Name,
}

impl PolicyRef {
    pub(crate) fn new(gateway: &str, name: &Name) -> Self {
        Self {
            id: Id::of(gateway, name),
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
    pub fn build(&mut self, gateway: &str, id: Id, spec: &ir::Policy) -> Result<Arc<[Filter]>, InvalidSetting> {
        // Every field is named, so that a new one does not compile until it is handled.
        let ir::Policy {
            allow,
            deny,
            csrf,
            basic_auth,
            jwt,
            opa,
            rate_limit,
            body_limit,
            direct_response,
            regex_rewrite,
            compression,
        } = spec;
        let mut kinds = Vec::new();
        if !(allow.is_empty() && deny.is_empty()) {
            kinds.push(Kind::IpAccess(IpAccess::new(allow, deny)));
        }
        if let Some(allowed_origins) = csrf {
            kinds.push(Kind::Csrf(Csrf::new(allowed_origins)));
        }
        if let Some(spec) = basic_auth {
            kinds.push(Kind::BasicAuth(Box::new(BasicAuth::new(spec)?)));
        }
        if !jwt.is_empty() {
            kinds.push(Kind::Jwt(Jwt::new(gateway, jwt)?));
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
        if let Some(spec) = compression {
            kinds.push(Kind::Compression(Compression(spec.clone())));
        }
        Ok(kinds.into_iter().map(Filter).collect())
    }
}
