//! `jwt`: requires a bearer token from one of some providers.

mod key_sets;
mod verified;

use std::{rc::Rc, time::SystemTime};

use http::{HeaderName, HeaderValue};
use jsonwebtoken::Validation;
use portico_http::{Error, Fields};
use portico_ir::{
    InField, InvalidSetting, Name,
    jwks::{self, Key},
    policy as ir,
};
use portico_net::Id;
use portico_upstream::side_call::Server;
use serde::de::IgnoredAny;
use serde_json::Value;

use self::verified::Verdict;
pub(crate) use self::{key_sets::KeySets, verified::VerifiedTokens};
use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
    identity::{claim_text, credentials},
};

/// For clocks that differ.
const LEEWAY_SECONDS: u64 = 10;

pub(crate) struct Jwt {
    /// Stands for all of its settings, its keys among them.
    id: Id,
    providers: Vec<Provider>,
    /// Those of every provider, since a token from one must not let a client set another's.
    claim_headers: Vec<HeaderName>,
    has_shared_key: bool,
}

struct Provider {
    issuer: Name,
    audiences: Vec<Name>,
    keys: Keys,
    claims_to_headers: Vec<(Name, HeaderName)>,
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

impl Declare for Jwt {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "jwt",
            phase: Phase::Authentication,
            levels: Levels::EveryOneRuns,
            owned_headers: &self.claim_headers,
            holds_secrets: self.has_shared_key,
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        self.providers
            .iter()
            .map(|provider| &*provider.issuer)
            .collect::<Vec<_>>()
            .join(", ")
    }
}

impl Jwt {
    pub fn new(gateway: &str, specs: &[ir::JwtProvider]) -> Result<Self, InvalidSetting> {
        let mut jwt = Self {
            id: Id::of_settings(&(gateway, specs)),
            providers: Vec::new(),
            claim_headers: Vec::new(),
            has_shared_key: false,
        };
        for spec in specs {
            let provider = Provider::new(gateway, spec)?;
            jwt.claim_headers
                .extend(provider.claims_to_headers.iter().map(|(_, header)| header.clone()));
            jwt.providers.push(provider);
            if let ir::Keys::Given(json) = &spec.keys {
                jwt.has_shared_key |= jwks::has_shared_key(json.expose());
            }
        }
        Ok(jwt)
    }

    pub async fn check(
        &self,
        context: &mut FilterContext<'_>,
        key_sets: &KeySets,
        verified: &VerifiedTokens,
    ) -> Result<(), Error> {
        let Some(text) = credentials(context.head, "Bearer") else {
            return Err(context.challenge(HeaderValue::from_static("Bearer")));
        };
        let verdict = match verified.get(self.id, text, SystemTime::now()) {
            Some(earlier) if self.still_holds(&earlier, key_sets).await => earlier,
            _ => {
                let Some(verdict) = Box::pin(self.verify(text, key_sets)).await? else {
                    return Err(context.challenge(HeaderValue::from_static("Bearer error=\"invalid_token\"")));
                };
                let verdict = Rc::new(verdict);
                verified.insert(self.id, text, &verdict, SystemTime::now());
                verdict
            }
        };
        self.providers[verdict.provider].set_headers(&verdict.claims, &mut context.head.fields);
        context.identity.add_token(verdict.claims.clone());
        Ok(())
    }

    /// Asking for the keys also keeps them fresh.
    async fn still_holds(&self, verdict: &Verdict, key_sets: &KeySets) -> bool {
        let Keys::Remote(server) = &self.providers[verdict.provider].keys else {
            return true;
        };
        match (
            key_sets.get(server, verdict.key_id.as_deref()).await,
            &verdict.fetched_keys,
        ) {
            (Some(latest), Some(used)) => used.ptr_eq(&Rc::downgrade(&latest)),
            _ => false,
        }
    }

    /// `None` if no provider vouches for the token. It fails if that cannot be told for want of keys.
    async fn verify(&self, text: &str, key_sets: &KeySets) -> Result<Option<Verdict>, Error> {
        let Ok(decoded) = jsonwebtoken::dangerous::insecure_decode::<Value>(text) else {
            return Ok(None);
        };
        let token = Token {
            text,
            header: decoded.header,
            claims: decoded.claims,
        };
        let mut outcome = Ok(None);
        for (index, provider) in self.providers.iter().enumerate() {
            if token.claims["iss"] != *provider.issuer {
                continue;
            }
            let (is_accepted, fetched_keys) = match &provider.keys {
                Keys::Given(keys) => (provider.accepts(&token, keys), None),
                Keys::Remote(server) => {
                    let Some(keys) = key_sets.get(server, token.header.kid.as_deref()).await else {
                        outcome = Err(Error::AuthUnavailable);
                        continue;
                    };
                    (provider.accepts(&token, &keys), Some(Rc::downgrade(&keys)))
                }
            };
            if is_accepted {
                return Ok(Some(Verdict {
                    provider: index,
                    fetched_keys,
                    key_id: token.header.kid,
                    claims: Rc::new(token.claims),
                }));
            }
        }
        outcome
    }
}

impl Provider {
    fn new(gateway: &str, spec: &ir::JwtProvider) -> Result<Self, InvalidSetting> {
        let keys = match &spec.keys {
            ir::Keys::Given(json) => Keys::Given(jwks::parse(json.expose()).in_field("jwt.providers.jwks")?),
            ir::Keys::Remote(url) => Keys::Remote(Server::new(gateway, url, "jwt.providers.jwks.url")?),
        };
        let mut claims_to_headers = Vec::new();
        for (claim, header) in &spec.claims {
            let header = header.parse::<HeaderName>().in_field("jwt.providers.claimsToHeaders")?;
            claims_to_headers.push((claim.clone(), header));
        }
        Ok(Self {
            issuer: spec.issuer.clone(),
            audiences: spec.audiences.clone(),
            keys,
            claims_to_headers,
        })
    }

    fn accepts(&self, token: &Token<'_>, keys: &[Key]) -> bool {
        let validation = self.validation(token);
        for key in keys {
            let may_be_meant = key.id.is_none() || token.header.kid.is_none() || key.id == token.header.kid;
            if may_be_meant
                && key.algorithms.contains(&token.header.alg)
                && jsonwebtoken::decode::<IgnoredAny>(token.text, &key.key, &validation).is_ok()
            {
                return true;
            }
        }
        false
    }

    fn validation(&self, token: &Token<'_>) -> Validation {
        let mut validation = Validation::new(token.header.alg);
        validation.leeway = LEEWAY_SECONDS;
        validation.validate_nbf = true;
        validation.validate_aud = !self.audiences.is_empty();
        validation.set_audience(&self.audiences);
        validation.required_spec_claims.clear();
        if validation.validate_aud {
            validation.required_spec_claims.insert("aud".into());
        }
        // A time that is given must be readable.
        for time in ["exp", "nbf"] {
            if token.claims.get(time).is_some() {
                validation.required_spec_claims.insert(time.into());
            }
        }
        validation
    }

    fn set_headers(&self, claims: &Value, fields: &mut Fields) {
        for (claim, header) in &self.claims_to_headers {
            if let Some(text) = claim_text(claims, claim)
                && let Ok(value) = text.parse()
            {
                fields.set(header, value);
            }
        }
    }
}
