//! Compiles a FilterPolicy to filters. Listeners and rules name their policies, so editing one rebuilds no route.

use std::sync::Arc;

use portico_ir::{InvalidSetting, Name, policy as ir};
use portico_net::{Id, ShardedMap, SharedState};

use crate::{
    Filter, Login, Phase,
    answers::Answers,
    any_method::AnyMethod,
    api_key::ApiKey,
    authorization::Authorization,
    basic_auth::BasicAuth,
    body_limit::BodyLimit,
    client_certificate::ClientCertificate,
    compression::Compression,
    concurrency_limit::{ConcurrencyLimit, Counts},
    csrf::Csrf,
    direct_response::DirectResponse,
    error_pages::ErrorPages,
    filter::Kind,
    forward_auth::ForwardAuth,
    forwarding::{Retry, Timeouts},
    grpc_web,
    header_modifier::{Edits, RequestHeaders, ResponseHeaders},
    hsts::Hsts,
    https_redirect::HttpsRedirect,
    ingress_nginx::{IngressNginx, RequireEndpoints},
    ip_access::IpAccess,
    jwt::Jwt,
    opa::Opa,
    rate_limit::{Buckets, RateLimit},
    regex_rewrite::RegexRewrite,
    response_rewrite::ResponseRewrite,
    transcoding::Transcoding,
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
    counts: SharedState<Counts>,
}

impl PolicyBuilder {
    pub fn build(&mut self, gateway: &str, name: &Name, spec: &ir::Policy) -> Result<Arc<[Filter]>, InvalidSetting> {
        // Every field is named, so that a new one does not compile until it has a place below.
        let ir::Policy {
            // `checks`
            allow: _,
            deny: _,
            csrf: _,
            client_certificate: _,
            authorization: _,
            audits: _,
            opa: _,
            rate_limit: _,
            concurrency_limit: _,
            body_limit: _,
            // `authentication`
            api_keys: _,
            basic_auth: _,
            jwt: _,
            oidc: _,
            forward_auth: _,
            takes_any_method: _,
            bypass: _,
            // `request_handling`
            answers: _,
            https_redirect: _,
            direct_response: _,
            regex_rewrite: _,
            request_headers: _,
            timeouts: _,
            retry: _,
            // `translation`
            grpc_web: _,
            transcoding: _,
            // `response_handling`
            hsts: _,
            response_rewrite: _,
            response_headers: _,
            error_pages: _,
            compression: _,
            ingress_nginx,
        } = spec;
        let mut kinds = Vec::new();
        if let Some(spec) = *ingress_nginx {
            kinds.push(Kind::IngressNginx(IngressNginx::new(spec)?));
            kinds.push(Kind::RequireEndpoints(RequireEndpoints));
        }
        kinds.extend(self.checks(gateway, name, spec)?);
        kinds.extend(authentication(gateway, spec)?);
        kinds.extend(request_handling(spec)?);
        kinds.extend(translation(spec)?);
        kinds.extend(response_handling(gateway, spec)?);
        Ok(kinds.into_iter().map(Filter).collect())
    }

    fn checks(&mut self, gateway: &str, name: &Name, policy: &ir::Policy) -> Result<Vec<Kind>, InvalidSetting> {
        let id = Id::of(gateway, name);
        let mut kinds = Vec::new();
        if !(policy.allow.is_empty() && policy.deny.is_empty()) {
            kinds.push(Kind::IpAccess(IpAccess::new(&policy.allow, &policy.deny)));
        }
        if let Some(allowed_origins) = &policy.csrf {
            kinds.push(Kind::Csrf(Csrf::new(allowed_origins)));
        }
        if let Some(spec) = &policy.client_certificate {
            kinds.push(Kind::ClientCertificate(Box::new(ClientCertificate::new(spec)?)));
        }
        if let Some(rules) = &policy.authorization {
            let authorization = Authorization::new(id, name, rules, policy.audits)?;
            kinds.push(Kind::Authorization(Box::new(authorization)));
        }
        if let Some(spec) = &policy.opa {
            kinds.push(Kind::Opa(Box::new(Opa::new(gateway, spec)?)));
        }
        if let Some(spec) = &policy.rate_limit {
            let limit = RateLimit::new(gateway, id, spec, &mut self.buckets)?;
            kinds.push(Kind::RateLimit(Box::new(limit)));
        }
        if let Some(spec) = &policy.concurrency_limit {
            let limit = ConcurrencyLimit::new(id, spec, &mut self.counts);
            kinds.push(Kind::ConcurrencyLimit(Box::new(limit)));
        }
        if let Some(max_bytes) = policy.body_limit {
            kinds.push(Kind::BodyLimit(BodyLimit { max_bytes }));
        }
        Ok(kinds)
    }
}

fn request_handling(policy: &ir::Policy) -> Result<Vec<Kind>, InvalidSetting> {
    let mut kinds = Vec::new();
    if !policy.answers.is_empty() {
        kinds.push(Kind::Answers(Answers::new(&policy.answers)?));
    }
    if let Some(spec) = policy.https_redirect {
        kinds.push(Kind::HttpsRedirect(HttpsRedirect::new(spec)?));
    }
    if let Some(spec) = &policy.direct_response {
        kinds.push(Kind::DirectResponse(Box::new(DirectResponse::new(spec)?)));
    }
    if let Some((pattern, replacement)) = &policy.regex_rewrite {
        kinds.push(Kind::RegexRewrite(RegexRewrite::new(pattern, replacement)?));
    }
    if let Some(spec) = &policy.request_headers {
        let name = "headers.request";
        let edits = Edits::of_policy(spec, name)?;
        kinds.push(Kind::RequestHeaders(RequestHeaders {
            name,
            phase: Phase::PolicyHeaders,
            edits,
        }));
    }
    if let Some(timeouts) = policy.timeouts {
        kinds.push(Kind::Timeouts(Timeouts(timeouts)));
    }
    if let Some(retry) = &policy.retry {
        kinds.push(Kind::Retry(Retry(retry.clone())));
    }
    Ok(kinds)
}

fn translation(policy: &ir::Policy) -> Result<Vec<Kind>, InvalidSetting> {
    let mut kinds = Vec::new();
    if let Some(spec) = &policy.grpc_web {
        let (preflight, translation, headers) = grpc_web::filters(spec)?;
        kinds.push(Kind::GrpcWebPreflight(preflight));
        kinds.push(Kind::GrpcWeb(translation));
        kinds.push(Kind::GrpcWebHeaders(headers));
    }
    if let Some(spec) = &policy.transcoding {
        kinds.push(Kind::Transcoding(Box::new(Transcoding::new(spec)?)));
    }
    Ok(kinds)
}

fn response_handling(gateway: &str, policy: &ir::Policy) -> Result<Vec<Kind>, InvalidSetting> {
    let mut kinds = Vec::new();
    if let Some(value) = &policy.hsts {
        kinds.push(Kind::Hsts(Hsts::new(value)?));
    }
    if let Some(spec) = &policy.response_rewrite {
        kinds.push(Kind::ResponseRewrite(ResponseRewrite(spec.clone())));
    }
    if let Some(spec) = &policy.response_headers {
        let name = "headers.response";
        let edits = Edits::of_policy(spec, name)?;
        kinds.push(Kind::ResponseHeaders(ResponseHeaders { name, edits }));
    }
    if !policy.error_pages.is_empty() {
        kinds.push(Kind::ErrorPages(ErrorPages::new(gateway, &policy.error_pages)?));
    }
    if let Some(spec) = &policy.compression {
        kinds.push(Kind::Compression(Compression(spec.clone())));
    }
    Ok(kinds)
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
    if policy.takes_any_method && (methods.len() > 1 || policy.bypass.is_some()) {
        let any = AnyMethod::new(methods.into_iter().map(Filter).collect(), policy.bypass.clone());
        return Ok(vec![Kind::AnyMethod(Box::new(any))]);
    }
    Ok(methods)
}
