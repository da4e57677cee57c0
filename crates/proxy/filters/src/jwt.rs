//! `jwt`: requires a bearer token from one of some providers.

use std::{
    rc::{Rc, Weak},
    time::{Duration, SystemTime},
};

use http::{HeaderName, HeaderValue};
use portico_http::Error;
use portico_ir::{
    InField, InvalidSetting, Name,
    jwks::{self, Key},
    policy as ir,
};
use portico_net::Id;
use portico_upstream::side_call::Server;
use serde_json::Value;

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
    identity::ClaimHeaders,
    key_sets::KeySets,
    token::Token,
    verified::{Verdict, Verified, footprint},
};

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
    claim_headers: ClaimHeaders,
}

enum Keys {
    Given(Vec<Key>),
    Remote(Server),
}

pub(crate) struct AcceptedToken {
    /// Its place among the filter's providers.
    provider: usize,
    /// If the provider's keys are fetched, the verdict holds only while these are the latest.
    fetched_keys: Option<Weak<Vec<Key>>>,
    key_id: Option<String>,
    expiry: Option<Duration>,
    claims: Rc<Value>,
    headers: Vec<(HeaderName, HeaderValue)>,
}

impl Verdict for AcceptedToken {
    fn footprint(&self) -> usize {
        footprint(&self.claims) + self.headers.iter().map(|(_, value)| value.len()).sum::<usize>()
    }

    fn expiry(&self) -> Option<Duration> {
        self.expiry
    }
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
        let issuers: Vec<_> = self.providers.iter().map(|provider| &*provider.issuer).collect();
        issuers.join(", ")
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
            jwt.claim_headers.extend(provider.claim_headers.names());
            if let Keys::Given(keys) = &provider.keys {
                jwt.has_shared_key |= keys.iter().any(Key::is_shared);
            }
            jwt.providers.push(provider);
        }
        Ok(jwt)
    }

    pub async fn check(
        &self,
        context: &mut FilterContext<'_>,
        key_sets: &KeySets,
        verified: &Verified<AcceptedToken>,
    ) -> Result<(), Error> {
        let Some(text) = context.authorization("Bearer") else {
            return Err(context.challenge(HeaderValue::from_static("Bearer")));
        };
        let accepted = match verified.get(self.id, text.as_bytes(), SystemTime::now()) {
            Some(earlier) if self.still_holds(&earlier, key_sets).await => earlier,
            _ => {
                let Some(accepted) = Box::pin(self.verify(text, key_sets)).await? else {
                    return Err(context.challenge(HeaderValue::from_static("Bearer error=\"invalid_token\"")));
                };
                let accepted = Rc::new(accepted);
                verified.insert(self.id, text.as_bytes(), &accepted, SystemTime::now());
                accepted
            }
        };
        for (name, value) in &accepted.headers {
            context.head.fields.set(name, value.clone());
        }
        context.identity.add_claims(context.rank, accepted.claims.clone());
        Ok(())
    }

    /// Asking for the keys also keeps them fresh.
    async fn still_holds(&self, accepted: &AcceptedToken, key_sets: &KeySets) -> bool {
        let Keys::Remote(server) = &self.providers[accepted.provider].keys else {
            return true;
        };
        let latest = key_sets.get(server, accepted.key_id.as_deref()).await;
        match (latest, &accepted.fetched_keys) {
            (Some(latest), Some(used)) => used.ptr_eq(&Rc::downgrade(&latest)),
            _ => false,
        }
    }

    /// `None` if no provider vouches for the token. It fails if that cannot be told for want of keys.
    async fn verify(&self, text: &str, key_sets: &KeySets) -> Result<Option<AcceptedToken>, Error> {
        let Some(token) = Token::parse(text) else {
            tracing::debug!(cause = "it is not a JSON Web Token", "a token was refused");
            return Ok(None);
        };
        let mut outcome = Ok(None);
        let mut refusal = "its issuer is none of the providers";
        for (index, provider) in self.providers.iter().enumerate() {
            if token.claims["iss"] != *provider.issuer {
                continue;
            }
            let (verdict, fetched_keys) = match &provider.keys {
                Keys::Given(keys) => (token.verify(keys, &provider.audiences), None),
                Keys::Remote(server) => {
                    let Some(keys) = key_sets.get(server, token.header.kid.as_deref()).await else {
                        outcome = Err(Error::AuthUnavailable);
                        refusal = "its issuer's keys cannot be fetched";
                        continue;
                    };
                    (token.verify(&keys, &provider.audiences), Some(Rc::downgrade(&keys)))
                }
            };
            if let Err(cause) = verdict {
                refusal = cause;
                continue;
            }
            return Ok(Some(AcceptedToken {
                provider: index,
                fetched_keys,
                expiry: token.time("exp").unwrap_or_default(),
                headers: provider.claim_headers.values(&token.claims),
                key_id: token.header.kid,
                claims: Rc::new(token.claims),
            }));
        }
        tracing::debug!(cause = refusal, "a token was refused");
        outcome
    }
}

impl Provider {
    fn new(gateway: &str, spec: &ir::JwtProvider) -> Result<Self, InvalidSetting> {
        let keys = match &spec.keys {
            ir::Keys::Given(json) => Keys::Given(jwks::parse(json.expose()).in_field("jwt.providers.jwks")?),
            ir::Keys::Remote(url) => Keys::Remote(Server::new(gateway, url, "jwt.providers.jwks.url")?),
        };
        Ok(Self {
            issuer: spec.issuer.clone(),
            audiences: spec.audiences.clone(),
            keys,
            claim_headers: ClaimHeaders::new(&spec.claims, "jwt.providers.claimsToHeaders")?,
        })
    }
}
