//! Filters. A rule's run first and then its backend's, in the order given.

mod cors;
mod ext_authz;
mod external_auth;
mod header_modifier;
mod mirror;
mod url;

use std::ops::ControlFlow;

use http::{HeaderMap, request::Parts};
use portico_ir as ir;
use tokio::time::Instant;

pub(super) use self::cors::Origin;
use self::{
    cors::Cors,
    external_auth::ExternalAuth,
    header_modifier::HeaderModifier,
    mirror::Mirror,
    url::{Redirect, Rewrite},
};
use super::{RequestBody, client::Client, response::Response};
use crate::{error::Error, snapshot::Snapshot};

/// A request that has found its rule.
pub(super) struct Call<'a> {
    pub client: &'a Client,
    pub snapshot: &'a Snapshot,
    pub head: &'a mut Parts,
    pub body: &'a RequestBody,
    pub host: &'a str,
    /// What the rule's match took of the path.
    pub prefix: &'a str,
    pub deadline: Option<Instant>,
    /// The real client's.
    pub address: std::net::IpAddr,
    /// What policies and authorization servers want added to the response.
    pub response_headers: Option<Box<HeaderMap>>,
}

pub(crate) struct Filter(Kind);

enum Kind {
    RequestHeaders(HeaderModifier),
    ResponseHeaders(HeaderModifier),
    Redirect(Redirect),
    Rewrite(Rewrite),
    Mirror(Mirror),
    Cors(Box<Cors>),
    ExternalAuth(Box<ExternalAuth>),
}

impl Filter {
    pub fn new(gateway: &str, spec: &ir::Filter) -> Option<Self> {
        Some(Self(match spec {
            ir::Filter::RequestHeaders(spec) => Kind::RequestHeaders(HeaderModifier::new(spec)?),
            ir::Filter::ResponseHeaders(spec) => Kind::ResponseHeaders(HeaderModifier::new(spec)?),
            ir::Filter::Redirect(spec) => Kind::Redirect(Redirect(spec.clone())),
            ir::Filter::Rewrite(spec) => Kind::Rewrite(Rewrite::new(spec)?),
            ir::Filter::Mirror(spec) => Kind::Mirror(Mirror::new(gateway, spec)),
            ir::Filter::Cors(spec) => Kind::Cors(Cors::new(spec)?.into()),
            ir::Filter::ExternalAuth(spec) => Kind::ExternalAuth(ExternalAuth::new(gateway, spec)?.into()),
        }))
    }

    /// Breaks with the answer, if the request is to go no further.
    pub(super) async fn on_request(&self, call: &mut Call<'_>) -> ControlFlow<Result<Response, Error>> {
        let answer = match &self.0 {
            Kind::RequestHeaders(modifier) => {
                modifier.apply(&mut call.head.headers, true);
                None
            }
            Kind::Mirror(mirror) => {
                mirror.start(call);
                None
            }
            Kind::ResponseHeaders(_) => None,
            Kind::Redirect(redirect) => Some(redirect.respond(call)),
            Kind::Rewrite(rewrite) => rewrite.apply(call).err().map(Err),
            Kind::Cors(cors) => cors.on_request(call).map(Ok),
            Kind::ExternalAuth(auth) => Box::pin(auth.check(call)).await.transpose(),
        };
        answer.map_or(ControlFlow::Continue(()), ControlFlow::Break)
    }

    pub(super) fn calls_a_server(&self) -> bool {
        matches!(self.0, Kind::Mirror(_) | Kind::ExternalAuth(_))
    }

    pub(super) fn answer_preflight(&self, call: &Call<'_>) -> Option<Response> {
        if let Kind::Cors(cors) = &self.0 {
            cors.on_request(call)
        } else {
            None
        }
    }

    /// Runs on every response of the rule, the proxy's own included.
    pub(super) fn on_response(&self, call: &Call<'_>, headers: &mut HeaderMap) {
        match &self.0 {
            Kind::ResponseHeaders(modifier) => modifier.apply(headers, false),
            Kind::Cors(cors) => cors.on_response(call, headers),
            _ => {}
        }
    }
}
