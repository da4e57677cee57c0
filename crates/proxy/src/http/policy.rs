//! FilterPolicy. [`Chain::admit`] is the one order in which its parts run.

mod basic_auth;
mod buckets;
mod compression;
mod csrf;
mod jwt;
mod opa;
mod rate_limit;
mod rate_store;
mod remote_keys;
mod server;

use std::{net::IpAddr, sync::Arc};

use bytes::Bytes;
use http::{
    HeaderName, HeaderValue, StatusCode,
    header::{AUTHORIZATION, CONTENT_TYPE, WWW_AUTHENTICATE},
    request::Parts,
};
use portico_ir::policy as ir;
use regex::bytes::Regex;

pub(super) use self::compression::Compressor;
use self::{basic_auth::BasicAuth, csrf::Csrf, jwt::Jwt, opa::Opa, rate_limit::RateLimit};
pub(crate) use self::{buckets::Buckets, server::Server};
use super::{
    filters::Call,
    request::with_path,
    response::{Content, Response},
};
use crate::{
    error::Error,
    snapshot::{Id, Lasting, Listener, Rule, Snapshot, WeightedBackend, optional},
};

/// What one thread remembers for policies.
#[derive(Default)]
pub(crate) struct PolicyState {
    passwords: basic_auth::Verified,
    keys: remote_keys::RemoteKeys,
    stores: rate_store::Stores,
}

impl PolicyState {
    pub fn sweep(&self) {
        self.keys.sweep();
        self.stores.sweep();
    }
}

pub(crate) struct Policy {
    spec: Arc<ir::Policy>,
    csrf: Option<Csrf>,
    basic_auth: Option<BasicAuth>,
    jwt: Option<Jwt>,
    opa: Option<Opa>,
    rate_limit: Option<RateLimit>,
    direct_response: Option<(StatusCode, HeaderValue, Bytes)>,
    rewrite: Option<Regex>,
    /// The request headers that it sets.
    own_headers: Vec<HeaderName>,
}

impl Policy {
    pub fn new(gateway: &str, id: Id, spec: &Arc<ir::Policy>, buckets: &mut Lasting<Buckets>) -> Option<Self> {
        let claim_headers = spec
            .jwt
            .iter()
            .flat_map(|provider| &provider.claims)
            .map(|(_, header)| header);
        let own_headers = claim_headers.chain(spec.basic_auth.iter().flat_map(|auth| &auth.user_header));
        Some(Self {
            csrf: spec.csrf.as_deref().map(Csrf::new),
            basic_auth: optional(spec.basic_auth.as_ref(), BasicAuth::new)?,
            jwt: optional(Some(&spec.jwt).filter(|providers| !providers.is_empty()), |providers| {
                Jwt::new(gateway, providers)
            })?,
            opa: optional(spec.opa.as_ref(), |opa| Opa::new(gateway, opa))?,
            rate_limit: spec
                .rate_limit
                .as_ref()
                .map(|limit| RateLimit::new(gateway, id, limit, buckets)),
            direct_response: optional(spec.direct_response.as_ref(), |direct| {
                Some((
                    StatusCode::from_u16(direct.status).ok()?,
                    direct.content_type.parse().ok()?,
                    direct.body.to_string().into(),
                ))
            })?,
            rewrite: optional(spec.regex_rewrite.as_ref(), |(pattern, _)| {
                portico_ir::pattern::compile(pattern).ok()
            })?,
            own_headers: own_headers.map(|name| name.parse().ok()).collect::<Option<_>>()?,
            spec: spec.clone(),
        })
    }

    pub fn admit_address(&self, client: IpAddr) -> Result<(), Error> {
        let ir::Policy { allow, deny, .. } = &*self.spec;
        if deny.contains(client) || !(allow.is_empty() || allow.contains(client)) {
            Err(Error::AddressDenied)
        } else {
            Ok(())
        }
    }
}

/// A request's policies, the least specific first.
#[derive(Default)]
pub(super) struct Chain<'a>(Vec<&'a Policy>);

impl<'a> Chain<'a> {
    pub fn gather(
        &mut self,
        snapshot: &'a Snapshot,
        listener: &Listener,
        rule: &Rule,
        chosen: Option<&WeightedBackend>,
    ) -> Result<(), Error> {
        let levels = [
            if rule.is_challenge { &[] } else { &*listener.policies },
            &rule.policies,
            chosen.map_or(&[], |chosen| &chosen.policies),
        ];
        for id in levels.into_iter().flatten() {
            let policy = snapshot.policy(*id)?;
            self.0.retain(|earlier| !std::ptr::eq(*earlier, policy));
            self.0.push(policy);
        }
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn most_specific<T>(&self, setting: impl Fn(&'a Policy) -> Option<T>) -> Option<T> {
        self.0.iter().rev().find_map(|policy| setting(policy))
    }

    /// Returns the answer, if the request is to go no further. A browser's preflight carries no credentials, so it
    /// gets the CORS filter's answer, `preflight`, before any are asked for.
    pub async fn admit(&self, call: &mut Call<'_>, preflight: Option<Response>) -> Result<Option<Response>, Error> {
        self.check_address(call)?;
        let rate_limit = self.most_specific(|policy| policy.rate_limit.as_ref());
        // A limit that needs no identity comes first, so that it slows down guessing too.
        if let Some(limit) = rate_limit.filter(|limit| !limit.needs_identity()) {
            limit.check(call, &[]).await?;
        }
        if preflight.is_some() {
            return Ok(preflight);
        }
        self.check_origin(call)?;
        self.most_specific(|policy| policy.spec.body_limit)
            .map_or(Ok(()), |bytes| call.body.limit(bytes))?;
        let mut claims = Vec::new();
        for policy in &self.0 {
            if let Some(auth) = &policy.basic_auth {
                auth.check(call).await?;
            }
            if let Some(jwt) = &policy.jwt {
                claims.push(jwt.check(call).await?);
            }
        }
        if let Some(limit) = rate_limit.filter(|limit| limit.needs_identity()) {
            limit.check(call, &claims).await?;
        }
        for opa in self.0.iter().flat_map(|policy| &policy.opa) {
            opa.check(call, claims.last()).await?;
        }
        Ok(self.direct_response())
    }

    /// [`Self::admit`], with every check passed that needs a server, a credential or a count.
    pub fn preview(&self, call: &mut Call<'_>, preflight: Option<Response>) -> Result<Option<Response>, Error> {
        self.check_address(call)?;
        if preflight.is_none() {
            self.check_origin(call)?;
        }
        Ok(preflight.or_else(|| self.direct_response()))
    }

    fn check_address(&self, call: &mut Call<'_>) -> Result<(), Error> {
        self.0
            .iter()
            .flat_map(|policy| &policy.own_headers)
            .for_each(|name| drop(call.head.headers.remove(name)));
        self.0.iter().try_for_each(|policy| policy.admit_address(call.address))
    }

    fn check_origin(&self, call: &Call<'_>) -> Result<(), Error> {
        self.0
            .iter()
            .flat_map(|policy| &policy.csrf)
            .try_for_each(|csrf| csrf.check(call.head))
    }

    fn direct_response(&self) -> Option<Response> {
        self.most_specific(|policy| policy.direct_response.clone())
            .map(|(status, content_type, body)| {
                let mut response = Response::new(Content::Fixed(body));
                *response.status_mut() = status;
                response.headers_mut().insert(CONTENT_TYPE, content_type);
                response
            })
    }

    pub fn rewrite(&self, call: &mut Call<'_>) -> Result<(), Error> {
        let rewrite = self.most_specific(|policy| policy.rewrite.as_ref().zip(policy.spec.regex_rewrite.as_ref()));
        let Some((regex, (_, replacement))) = rewrite else {
            return Ok(());
        };
        let Some(captures) = regex.captures(call.head.uri.path().as_bytes()) else {
            return Ok(());
        };
        let mut path = Vec::new();
        captures.expand(replacement.as_bytes(), &mut path);
        let path = String::from_utf8(path).map(|path| {
            if path.starts_with('/') {
                path
            } else {
                format!("/{path}")
            }
        });
        // Parts of segments can be put together into a dot segment, which would lead out of the new prefix.
        let path = path
            .ok()
            .filter(|path| portico_ir::path::normalize(path).is_some_and(|normal| normal == *path));
        call.head.uri = with_path(&call.head.uri, &path.ok_or(Error::InvalidPath)?)?;
        Ok(())
    }

    pub fn compress(&self, request: &Parts, response: &mut Response) {
        if let Some(spec) = self.most_specific(|policy| policy.spec.compression.as_ref()) {
            compression::apply(spec, request, response);
        }
    }
}

/// The credentials in the request's one `Authorization` header, if they are of this scheme.
fn credentials<'a>(head: &'a Parts, scheme: &str) -> Option<&'a str> {
    let mut all = head.headers.get_all(AUTHORIZATION).iter();
    let (Some(only), None) = (all.next(), all.next()) else {
        return None;
    };
    only.to_str()
        .ok()?
        .split_once(' ')
        .filter(|(given, _)| given.eq_ignore_ascii_case(scheme))
        .map(|(_, rest)| rest.trim())
}

fn challenge(call: &mut Call<'_>, challenge: HeaderValue) -> Error {
    call.response_headers
        .get_or_insert_default()
        .insert(WWW_AUTHENTICATE, challenge);
    Error::Unauthenticated
}
