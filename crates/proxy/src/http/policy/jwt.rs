//! Bearer tokens.

use http::{HeaderName, HeaderValue};
use jsonwebtoken::Validation;
use portico_ir::{
    Name,
    jwks::{self, Key},
    policy as ir,
};
use serde_json::Value;

use super::{challenge, credentials, server::Server};
use crate::{error::Error, http::filters::Call};

/// For clocks that differ.
const LEEWAY_SECONDS: u64 = 10;

pub(super) struct Jwt(Vec<Provider>);

struct Provider {
    issuer: Name,
    audiences: Vec<Name>,
    keys: Keys,
    claims: Vec<(Name, HeaderName)>,
}

enum Keys {
    Given(Vec<Key>),
    Remote(Server),
}

/// What a token says, before anything of it is believed.
struct Token<'a> {
    text: &'a str,
    header: jsonwebtoken::Header,
    claims: Value,
}

impl Jwt {
    pub fn new(gateway: &str, providers: &[ir::JwtProvider]) -> Option<Self> {
        let provider = |spec: &ir::JwtProvider| {
            let keys = match &spec.keys {
                ir::Keys::Given(json) => Keys::Given(jwks::parse(json.expose()).ok()?),
                ir::Keys::Remote(url) => Keys::Remote(Server::new(gateway, url)?),
            };
            let claims = spec
                .claims
                .iter()
                .map(|(claim, header)| Some((claim.clone(), header.parse().ok()?)))
                .collect::<Option<_>>()?;
            Some(Provider {
                issuer: spec.issuer.clone(),
                audiences: spec.audiences.clone(),
                keys,
                claims,
            })
        };
        providers.iter().map(provider).collect::<Option<_>>().map(Self)
    }

    /// Returns the verified claims.
    pub async fn check(&self, call: &mut Call<'_>) -> Result<Value, Error> {
        let Some(text) = credentials(call.head, "Bearer") else {
            return Err(challenge(call, HeaderValue::from_static("Bearer")));
        };
        let token = jsonwebtoken::dangerous::insecure_decode::<Value>(text).map(|data| Token {
            text,
            header: data.header,
            claims: data.claims,
        });
        let (mut outage, worker) = (None, &call.client.worker);
        if let Ok(token) = token {
            for provider in self.0.iter().filter(|provider| token.claims["iss"] == *provider.issuer) {
                let is_valid = match &provider.keys {
                    Keys::Given(keys) => provider.accepts(&token, keys),
                    Keys::Remote(server) => {
                        match worker
                            .policies
                            .keys
                            .get(worker, server, token.header.kid.as_deref())
                            .await
                        {
                            Some(keys) => provider.accepts(&token, &keys),
                            None => {
                                outage = Some(Error::AuthUnavailable);
                                false
                            }
                        }
                    }
                };
                if is_valid {
                    let claims = token.claims;
                    for (name, header) in &provider.claims {
                        claim(&claims, name)
                            .and_then(|text| text.parse().ok())
                            .map(|value| call.head.headers.insert(header, value));
                    }
                    return Ok(claims);
                }
            }
        }
        Err(outage.unwrap_or_else(|| challenge(call, HeaderValue::from_static("Bearer error=\"invalid_token\""))))
    }
}

impl Provider {
    fn accepts(&self, token: &Token, keys: &[Key]) -> bool {
        let mut validation = Validation::new(token.header.alg);
        (validation.leeway, validation.validate_nbf, validation.validate_aud) =
            (LEEWAY_SECONDS, true, !self.audiences.is_empty());
        validation.set_audience(&self.audiences);
        // A time that is given must be readable.
        let is_required = |name: &&str| {
            if *name == "aud" {
                validation.validate_aud
            } else {
                token.claims.get(name).is_some()
            }
        };
        validation.required_spec_claims = ["aud", "exp", "nbf"]
            .into_iter()
            .filter(is_required)
            .map(String::from)
            .collect();
        let is_named = |key: &Key| key.id.is_none() || token.header.kid.is_none() || key.id == token.header.kid;
        let mut candidates = keys
            .iter()
            .filter(|key| is_named(key) && key.algorithms.contains(&token.header.alg));
        candidates.any(|key| jsonwebtoken::decode::<serde::de::IgnoredAny>(token.text, &key.key, &validation).is_ok())
    }
}

/// A claim as text. A list of texts is joined with commas, and anything else is JSON.
pub(super) fn claim(claims: &Value, name: &str) -> Option<String> {
    let value = claims
        .get(name)
        .or_else(|| name.split('.').try_fold(claims, |outer, part| outer.get(part)))?;
    let texts = value
        .as_array()
        .and_then(|items| items.iter().map(Value::as_str).collect::<Option<Vec<_>>>());
    Some(
        value
            .as_str()
            .map(String::from)
            .or(texts.map(|texts| texts.join(",")))
            .unwrap_or_else(|| value.to_string()),
    )
}
