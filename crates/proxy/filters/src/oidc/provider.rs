//! The calls that the proxy makes to a provider: for tokens, for a user's claims, and to revoke a token.

use std::{rc::Rc, slice, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use http::{
    HeaderValue, Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE},
};
use portico_http::Error;
use portico_net::limits;
use portico_upstream::{
    Upstreams,
    side_call::{Repeat, Reply, Server},
};
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    Settings,
    discovery::{Endpoints, SecretPlace, discover},
    now, refresh,
    session::{Session, StoredToken},
};
use crate::{fetched::Fetched, key_sets::KeySets, origin::encode_form, token::Token};

const JSON: HeaderValue = HeaderValue::from_static("application/json");
/// For tokens that do not say how long they last.
const USUAL_LIFE: Duration = Duration::from_secs(300);

/// What one thread knows of providers.
pub(crate) struct Providers {
    upstreams: Rc<Upstreams>,
    key_sets: Rc<KeySets>,
    endpoints: Fetched<Endpoints>,
}

impl Providers {
    pub fn new(upstreams: Rc<Upstreams>, key_sets: Rc<KeySets>) -> Self {
        Self {
            upstreams,
            key_sets,
            endpoints: Fetched::default(),
        }
    }

    pub(super) async fn get<'a>(&'a self, settings: &'a Arc<Settings>) -> Result<Provider<'a>, Error> {
        let fetch = || discover(settings.clone(), self.upstreams.clone());
        let endpoints = self.endpoints.get(settings.id, |_| true, fetch).await;
        Ok(Provider {
            settings,
            endpoints: endpoints.ok_or(Error::AuthUnavailable)?,
            upstreams: &self.upstreams,
            key_sets: &self.key_sets,
        })
    }

    pub fn sweep(&self) {
        self.endpoints.sweep();
        refresh::sweep();
    }
}

pub(super) struct Provider<'a> {
    settings: &'a Settings,
    endpoints: Rc<Endpoints>,
    upstreams: &'a Upstreams,
    key_sets: &'a KeySets,
}

#[derive(Clone, Copy)]
pub(super) enum Grant<'a> {
    Code {
        code: &'a str,
        verifier: &'a str,
        redirect_uri: &'a str,
        nonce: &'a str,
    },
    Refresh(&'a Session),
}

pub(super) enum GrantError {
    /// The grant is of no use, or what it gave cannot be trusted.
    Refused,
    /// The provider is down, or does not know the client.
    Unavailable,
}

#[derive(Deserialize)]
struct Tokens {
    access_token: String,
    id_token: Option<String>,
    refresh_token: Option<String>,
    /// Some providers write the number as text.
    #[serde(default)]
    expires_in: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    error: String,
}

impl Provider<'_> {
    pub fn issuer(&self) -> &str {
        &self.endpoints.issuer
    }

    pub fn authorization_url(&self) -> &str {
        &self.endpoints.authorization_url
    }

    pub fn logout_url(&self) -> Option<&str> {
        self.endpoints.logout_url.as_deref()
    }

    /// Turns a code into a session, or a session into the next one.
    pub async fn redeem(&self, grant: Grant<'_>) -> Result<Session, GrantError> {
        let tokens = self.ask_for_tokens(grant).await?;
        let now = now();
        let mut expiry = now.saturating_add(tokens.life());
        if let Some(text) = &tokens.id_token {
            expiry = expiry.min(self.verify_id_token(text, grant).await?);
        }
        let id_token = tokens.id_token.as_deref().map(StoredToken::new);
        let mut session = match (grant, id_token) {
            (Grant::Refresh(earlier), id_token) => Session {
                id_token: id_token.unwrap_or_else(|| earlier.id_token.clone()),
                ..earlier.clone()
            },
            (Grant::Code { .. }, Some(id_token)) => Session {
                began: now,
                refreshed: now,
                expiry,
                id_token,
                access_token: None,
                refresh_token: None,
                user_info: Map::new(),
            },
            (Grant::Code { .. }, None) => return Err(self.distrust("there is none")),
        };
        session.refreshed = now;
        // Where clocks differ, a session that began expired would have the browser go round for ever.
        session.expiry = expiry.max(now + Duration::from_secs(1));
        session.access_token = self
            .settings
            .spec
            .forwards_access_token
            .then(|| StoredToken::new(&tokens.access_token));
        if let Some(text) = &tokens.refresh_token {
            session.refresh_token = Some(StoredToken::new(text));
        }
        self.add_user_info(&mut session, &tokens, grant).await?;
        Ok(session)
    }

    async fn add_user_info(&self, session: &mut Session, tokens: &Tokens, grant: Grant<'_>) -> Result<(), GrantError> {
        let known = Token::parse(&session.id_token.text())
            .ok_or(GrantError::Refused)?
            .claims;
        match (self.user_info(&tokens.access_token, &known["sub"]).await, grant) {
            (Ok(claims), _) => session.user_info = claims,
            // A rule may deny by a claim that would be missing.
            (Err(_), Grant::Code { .. }) => return Err(GrantError::Unavailable),
            // The refresh token is spent, so the session goes on with the claims that it had.
            (Err(_), Grant::Refresh(_)) => {}
        }
        let is_token_new = tokens.id_token.is_some();
        session.user_info.retain(|name, value| match known.get(name) {
            Some(of_token) => !is_token_new && of_token != value,
            None => true,
        });
        Ok(())
    }

    async fn ask_for_tokens(&self, grant: Grant<'_>) -> Result<Tokens, GrantError> {
        let refresh_token;
        let form = match grant {
            Grant::Code {
                code,
                verifier,
                redirect_uri,
                ..
            } => vec![
                ("grant_type", "authorization_code"),
                ("code", code),
                ("code_verifier", verifier),
                ("redirect_uri", redirect_uri),
            ],
            Grant::Refresh(session) => {
                refresh_token = session.refresh_token.as_ref().ok_or(GrantError::Refused)?.text();
                vec![("grant_type", "refresh_token"), ("refresh_token", &refresh_token)]
            }
        };
        let server = &self.endpoints.token;
        let reply = self.post(server, &form).await.map_err(|_| GrantError::Unavailable)?;
        let status = reply.head.status;
        if status == StatusCode::OK {
            // The parser's own message could quote a token.
            let tokens = serde_json::from_slice(&reply.body);
            return tokens.map_err(|_| {
                server.warn("the provider gave no tokens", "its reply is not what OAuth prescribes");
                GrantError::Unavailable
            });
        }
        let Refusal { error } = serde_json::from_slice(&reply.body).unwrap_or_default();
        let is_refusal = is_lasting_refusal(status) && error != "invalid_client";
        // That is how every session ends, sooner or later.
        let is_usual = matches!(grant, Grant::Refresh(_)) && error == "invalid_grant";
        if !is_usual {
            server.warn("the provider gave no tokens", format_args!("{status} {error:.100}"));
        }
        Err(if is_refusal {
            GrantError::Refused
        } else {
            GrantError::Unavailable
        })
    }

    /// A provider may offer both places for the secret, and hold each client to the one that it was registered with.
    async fn post(&self, server: &Server, form: &[(&str, &str)]) -> Result<Reply, Error> {
        let mut outcome = Err(Error::AuthUnavailable);
        for place in &self.endpoints.secret_places {
            let reply = self.post_with(server, form, *place).await?;
            let Refusal { error } = serde_json::from_slice(&reply.body).unwrap_or_default();
            outcome = Ok(reply);
            if !matches!(&*error, "invalid_client" | "invalid_request" | "unauthorized_client") {
                break;
            }
        }
        outcome
    }

    async fn post_with(&self, server: &Server, form: &[(&str, &str)], place: SecretPlace) -> Result<Reply, Error> {
        let client = &*self.settings.spec.client_id;
        let secret = self.settings.spec.client_secret.as_ref();
        let secret = secret.map(|secret| String::from_utf8_lossy(secret.expose()));
        let mut head = server.head(Method::POST);
        let mut form = form.to_vec();
        match (secret.as_deref(), place) {
            (Some(secret), SecretPlace::Header) => {
                let [name, password] =
                    [client, secret].map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
                let basic = format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}")));
                head.fields.append(
                    &AUTHORIZATION,
                    HeaderValue::try_from(basic).map_err(|_| Error::InvalidPolicy)?,
                );
            }
            (Some(secret), SecretPlace::Body) => form.extend([("client_id", client), ("client_secret", secret)]),
            (None, _) => form.push(("client_id", client)),
        }
        let form_type = HeaderValue::from_static("application/x-www-form-urlencoded");
        head.fields.append(&CONTENT_TYPE, form_type);
        head.fields.append(&ACCEPT, JSON);
        let body = encode_form(&form).into();
        server
            .call(self.upstreams, &head, body, limits::AUTH_TIMEOUT, Repeat::Never)
            .await
    }

    /// Returns its expiry.
    async fn verify_id_token(&self, text: &str, grant: Grant<'_>) -> Result<Duration, GrantError> {
        let token = Token::parse(text).ok_or_else(|| self.distrust("it is not a signed JSON Web Token"))?;
        let keys = self
            .key_sets
            .get(&self.endpoints.keys, token.header.kid.as_deref())
            .await;
        let keys = keys.ok_or(GrantError::Unavailable)?;
        let client = &self.settings.spec.client_id;
        token
            .verify(&keys, slice::from_ref(client))
            .map_err(|cause| self.distrust(cause))?;

        let claims = &token.claims;
        if claims["iss"] != self.issuer() {
            return Err(self.distrust("it is from another issuer"));
        }
        if claims.get("aud").is_none() || claims.get("azp").is_some_and(|party| *party != **client) {
            return Err(self.distrust("it is for another client"));
        }
        let is_the_one_asked_for = match grant {
            Grant::Code { nonce, .. } => claims["nonce"] == nonce && claims["sub"].is_string(),
            Grant::Refresh(earlier) => earlier.claims().is_some_and(|earlier| earlier["sub"] == claims["sub"]),
        };
        if !is_the_one_asked_for {
            return Err(self.distrust("its nonce or its subject is not that of this login"));
        }
        token
            .time("exp")
            .unwrap_or_default()
            .ok_or_else(|| self.distrust("it never expires"))
    }

    fn distrust(&self, cause: &str) -> GrantError {
        self.settings
            .warn(Error::InvalidLogin, "the provider's ID token was refused", cause);
        GrantError::Refused
    }

    /// Many providers tell an address or groups only here. One that will not tell gives no claims, and only one that
    /// is failing gives an error.
    async fn user_info(&self, access_token: &str, subject: &Value) -> Result<Map<String, Value>, Error> {
        let Some(server) = &self.endpoints.user_info else {
            return Ok(Map::new());
        };
        let bearer = HeaderValue::try_from(format!("Bearer {access_token}")).map_err(|_| Error::InvalidResponse)?;
        let mut head = server.head(Method::GET);
        head.fields.append(&AUTHORIZATION, bearer);
        head.fields.append(&ACCEPT, JSON);
        let call = server.call(
            self.upstreams,
            &head,
            Bytes::new(),
            limits::CONNECT_TIMEOUT,
            Repeat::Harmless,
        );
        let reply = call.await?;
        let status = reply.head.status;
        let body = match server.expect_ok(reply) {
            Ok(body) => body,
            Err(_) if is_lasting_refusal(status) => return Ok(Map::new()),
            Err(error) => return Err(error),
        };
        let claims: Map<String, Value> = serde_json::from_slice(&body).unwrap_or_default();
        if claims.get("sub") != Some(subject) {
            server.warn("the provider's user info was ignored", "it is not JSON about this user");
            return Ok(Map::new());
        }
        Ok(claims)
    }

    /// After this, a copy of the cookie is of no use once its tokens expire.
    pub async fn revoke(&self, session: &Session) {
        let (Some(server), Some(token)) = (&self.endpoints.revocation, &session.refresh_token) else {
            return;
        };
        let form = [("token", &*token.text()), ("token_type_hint", "refresh_token")];
        if let Ok(reply) = self.post(server, &form).await
            && !reply.head.status.is_success()
        {
            server.warn_of_status(reply.head.status);
        }
    }
}

fn is_lasting_refusal(status: StatusCode) -> bool {
    status.is_client_error() && !matches!(status.as_u16(), 408 | 429)
}

impl Tokens {
    fn life(&self) -> Duration {
        let seconds = match &self.expires_in {
            Value::String(text) => text.parse().ok(),
            other => other.as_f64(),
        };
        match seconds {
            Some(seconds) if seconds > 0.0 => Duration::from_secs(u64::from(seconds as u32)),
            // The ID token's own expiry then decides.
            _ if self.id_token.is_some() => Duration::from_secs(u32::MAX.into()),
            _ => USUAL_LIFE,
        }
    }
}
