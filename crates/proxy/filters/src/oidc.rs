//! `oidc`: has browsers log in with an OpenID Connect provider, and keeps their sessions in sealed cookies.
//!
//! Proxies share nothing but the policy. So any of them can finish a login that another began, and open any session.

mod cookies;
mod discovery;
mod flow;
mod provider;
mod refresh;
mod seal;
mod session;

use std::{
    rc::Rc,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{
    HeaderName, HeaderValue, Method, StatusCode,
    header::{AUTHORIZATION, COOKIE},
};
use portico_http::{Error, RequestHead, Scheme};
use portico_ir::{InvalidSetting, login as ir};
use portico_net::{
    Id,
    warnings::{Subject, Warning},
};
use portico_upstream::side_call::Server;

use self::{cookies::Jar, refresh::Refreshed, seal::Keys, session::Session};
pub(crate) use self::{provider::Providers, session::OpenSession};
use crate::{
    FilterContext, FilterState, Mode, Phase, Response, StepDescription,
    context::{Purpose, forwarded_scheme},
    declaration::{Declaration, Declare, DryRun, Levels},
    identity::ClaimHeaders,
    token::LEEWAY,
};

/// For the response that brings a browser its refreshed session from another proxy.
const TIME_TO_CATCH_UP: Duration = Duration::from_millis(500);

/// Cloning it is cheap.
#[derive(Clone)]
pub struct Login(Arc<Settings>);

struct Settings {
    /// Stands for all of them.
    id: Id,
    spec: ir::Oidc,
    discovery: Server,
    keys: Keys,
    /// How the names of its cookies begin.
    cookie_stem: String,
    claim_headers: ClaimHeaders,
    owned_headers: Vec<HeaderName>,
}

impl Declare for Login {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "oidc",
            phase: Phase::Authentication,
            levels: Levels::EveryOneRuns,
            owned_headers: &self.0.owned_headers,
            holds_secrets: true,
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        format!("{}, as {}", self.0.spec.issuer, self.0.spec.client_id)
    }
}

impl Login {
    pub(crate) fn new(gateway: &str, spec: &ir::Oidc) -> Result<Self, InvalidSetting> {
        let claim_headers = ClaimHeaders::new(&spec.claims, "oidc.claimsToHeaders")?;
        Ok(Self(Arc::new(Settings {
            id: Id::of_settings(&(gateway, spec)),
            discovery: Server::new(gateway, &spec.discovery, "oidc.issuer")?,
            keys: Keys::new(spec)?,
            cookie_stem: cookies::stem(&spec.owner),
            owned_headers: claim_headers.names().collect(),
            claim_headers,
            spec: spec.clone(),
        })))
    }

    /// That of its policy.
    pub fn namespace(&self) -> &str {
        self.0.spec.owner.split('/').next().unwrap_or_default()
    }

    /// Whether the request is for its callback or its logout.
    pub fn serves(&self, head: &RequestHead) -> bool {
        self.is_callback(head) || head.target.raw_path() == self.0.spec.logout_path.as_bytes()
    }

    fn is_callback(&self, head: &RequestHead) -> bool {
        head.target.raw_path() == self.0.spec.redirect_path.as_bytes()
    }

    /// Whether the browser has begun this very login here, or has a session to end.
    pub fn recognises(&self, head: &RequestHead) -> bool {
        let header = head.fields.joined(&COOKIE, b"; ").unwrap_or_default();
        let mut name = self.0.cookie_stem.clone();
        if self.is_callback(head) {
            name += &cookies::login_suffix(&flow::parameter(head, "state").unwrap_or_default());
        }
        cookies::has(&header, &name, forwarded_scheme(head) == Some(Scheme::Https))
    }

    /// Answers a request that it [serves](Self::serves).
    pub async fn answer(
        &self,
        context: &mut FilterContext<'_>,
        state: &FilterState,
        mode: Mode,
    ) -> Result<Response, Error> {
        if mode == Mode::Dry {
            return Ok(Response::empty(StatusCode::FOUND));
        }
        let jar = Jar::take(context, &self.0.cookie_stem);
        if self.is_callback(context.head) {
            flow::finish(&self.0, &jar, context, &state.providers).await
        } else {
            flow::log_out(&self.0, &jar, context, &state.providers).await
        }
    }

    /// For `explain`, of a request that it [serves](Self::serves).
    pub fn describe_answer(&self, head: &RequestHead) -> StepDescription {
        let action = if self.is_callback(head) {
            "finishes a login"
        } else {
            "logs out"
        };
        let detail = format!("{action} at {}", self.describe());
        StepDescription {
            phase: Phase::Authentication,
            name: "oidc",
            detail_without_values: detail.clone(),
            detail,
            policy: Some(self.0.spec.owner.clone()),
            is_assumed: true,
        }
    }

    pub(crate) fn sets_authorization(&self) -> bool {
        self.0.spec.forwards_access_token
    }

    pub(crate) fn withhold(&self, context: &mut FilterContext<'_>) {
        Jar::take(context, &self.0.cookie_stem);
    }

    /// Returns a redirect for a browser that must log in, or `None` if the request may go on.
    pub(crate) async fn check(
        &self,
        context: &mut FilterContext<'_>,
        state: &FilterState,
    ) -> Result<Option<Response>, Error> {
        let jar = Jar::take(context, &self.0.cookie_stem);
        let now = now();
        let Some(open) = self.open(&jar, state).filter(|open| now < self.0.end_of(&open.session)) else {
            return Box::pin(self.turn_away(&jar, context, state)).await.map(Some);
        };
        if now < open.session.refresh_at() && open.has_newest_key {
            admit(&open, context);
            return Ok(None);
        }
        Box::pin(self.renew(&open, &jar, context, state)).await
    }

    /// `None` for a cookie that is missing, forged or another policy's.
    fn open(&self, jar: &Jar<'_>, state: &FilterState) -> Option<Rc<OpenSession>> {
        let sealed = jar.session()?;
        if let Some(known) = state.sessions.get(self.0.id, &sealed, SystemTime::now()) {
            return Some(known);
        }
        let open = Rc::new(OpenSession::new(&self.0, &sealed)?);
        state.sessions.insert(self.0.id, &sealed, &open, SystemTime::now());
        Some(open)
    }

    async fn renew(
        &self,
        open: &OpenSession,
        jar: &Jar<'_>,
        context: &mut FilterContext<'_>,
        state: &FilterState,
    ) -> Result<Option<Response>, Error> {
        let session = &open.session;
        let refreshed = if now() < session.refresh_at() {
            Refreshed::Renewed(self.0.seal_session(session)?.into())
        } else {
            refresh::once(&self.0, session, &state.providers).await
        };
        if let Refreshed::Renewed(sealed) = &refreshed
            && let Some(renewed) = OpenSession::new(&self.0, sealed.as_bytes())
        {
            jar.store_session(sealed, self.0.end_of(session).saturating_sub(now()), context);
            admit(&renewed, context);
            return Ok(None);
        }
        // Another proxy may have used the refresh token just now. Its new cookie must stay, so none is cleared here.
        if session.can_refresh() && now() < session.expiry + LEEWAY {
            admit(open, context);
            return Ok(None);
        }
        if refreshed == Refreshed::Unavailable {
            return Err(Error::AuthUnavailable);
        }
        if session.can_refresh() && context.purpose() == Purpose::PartOfPage && !jar.has_retried() {
            return ask_again(jar, context).await.map(Some);
        }
        self.turn_away(jar, context, state).await.map(Some)
    }

    async fn turn_away(
        &self,
        jar: &Jar<'_>,
        context: &mut FilterContext<'_>,
        state: &FilterState,
    ) -> Result<Response, Error> {
        if context.head.method != Method::GET || context.purpose() != Purpose::Page {
            return Err(Error::Unauthenticated);
        }
        flow::begin(&self.0, jar, context, &state.providers).await
    }
}

impl Settings {
    /// Since 1970.
    fn end_of(&self, session: &Session) -> Duration {
        session.began + Duration::from_millis(self.spec.session_lifetime_ms)
    }

    fn seal_session(&self, session: &Session) -> Result<String, Error> {
        let sealed = self.keys.seal(seal::SESSION, session)?;
        if sealed.len() > cookies::MOST_SESSION_BYTES {
            let cause = format_args!(
                "{} bytes; have the provider put fewer claims in its tokens",
                sealed.len()
            );
            self.warn(Error::SessionTooLarge, "a session does not fit in cookies", cause);
            return Err(Error::SessionTooLarge);
        }
        Ok(sealed)
    }

    fn warn(&self, error: Error, text: &'static str, cause: impl std::fmt::Display) {
        let warning = Warning {
            subject: Subject::Policy(self.id),
            reason: error.reason(),
            text,
        };
        warning.report(Some(&format_args!("FilterPolicy {}: {cause}", self.spec.owner)));
    }
}

fn admit(open: &OpenSession, context: &mut FilterContext<'_>) {
    for (name, value) in &open.headers {
        context.head.fields.set(name, value.clone());
    }
    if let Some(bearer) = &open.bearer {
        context.withhold(&AUTHORIZATION);
        context.head.fields.append(&AUTHORIZATION, HeaderValue::clone(bearer));
    }
    context.identity.add_claims(context.rank, open.claims.clone());
}

/// A page's request cannot be sent to a login. If another proxy has refreshed the session, it passes the second time.
async fn ask_again(jar: &Jar<'_>, context: &mut FilterContext<'_>) -> Result<Response, Error> {
    tokio::time::sleep(TIME_TO_CATCH_UP).await;
    let url = format!("{}{}", context.origin(), context.routed_target.to_text());
    let mut response = Response::redirect(&url)?;
    response.head.status = StatusCode::TEMPORARY_REDIRECT;
    jar.note_retry(&mut response.head.fields);
    Ok(response)
}

/// Since 1970.
fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
