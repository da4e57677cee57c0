//! The code flow, from the redirect to the provider to the callback, and the logout.

use std::{sync::Arc, time::Duration};

use aws_lc_rs::{
    constant_time::verify_slices_are_equal,
    digest::{SHA256, digest},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderValue, StatusCode, header::CONTENT_TYPE};
use portico_http::{Error, RequestHead};
use serde::{Deserialize, Serialize};

use super::{
    Settings,
    cookies::{Jar, MOST_VALUE_BYTES},
    now,
    provider::{Grant, GrantError, Provider, Providers},
    seal,
    session::Session,
};
use crate::{FilterContext, Response, origin::with_parameters};

/// How long a user has at the provider.
const LOGIN_LIFETIME: Duration = Duration::from_secs(30 * 60);
/// Servers commonly refuse a URL of more than 8 KiB.
const MOST_HINT_BYTES: usize = 6 << 10;

/// What the browser keeps, sealed, while it is at the provider.
#[derive(Serialize, Deserialize)]
struct PendingLogin {
    state: String,
    nonce: String,
    verifier: String,
    /// A path and a query. No parameter has a say in where the browser goes.
    target: String,
    expiry: Duration,
}

pub(super) fn parameter(head: &RequestHead, name: &str) -> Option<String> {
    let mut parameters = form_urlencoded::parse(head.target.query()?);
    parameters.find(|(own, _)| own == name).map(|(_, value)| value.into())
}

fn random_text() -> Result<String, Error> {
    let mut bytes = [0; 32];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| Error::AuthUnavailable)?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}

fn redirect_uri(settings: &Settings, context: &FilterContext<'_>) -> String {
    format!("{}{}", context.origin(), settings.spec.redirect_path)
}

pub(super) async fn begin(
    settings: &Arc<Settings>,
    jar: &Jar<'_>,
    context: &FilterContext<'_>,
    providers: &Providers,
) -> Result<Response, Error> {
    let provider = providers.get(settings).await?;
    let mut login = PendingLogin {
        state: random_text()?,
        nonce: random_text()?,
        verifier: random_text()?,
        target: context.routed_target.to_text().into(),
        expiry: now() + LOGIN_LIFETIME,
    };
    // A URL that does not fit in a cookie loses its query, or else its path too.
    let mut sealed = settings.keys.seal(seal::LOGIN, &login)?;
    for shorter in [context.routed_target.path(), "/".into()] {
        if sealed.len() > MOST_VALUE_BYTES {
            login.target = shorter.into();
            sealed = settings.keys.seal(seal::LOGIN, &login)?;
        }
    }
    let challenge = BASE64_URL_SAFE_NO_PAD.encode(digest(&SHA256, login.verifier.as_bytes()));
    let parameters = [
        ("response_type", "code"),
        ("client_id", &settings.spec.client_id),
        ("redirect_uri", &redirect_uri(settings, context)),
        ("scope", &settings.spec.scopes.join(" ")),
        ("state", &login.state),
        ("nonce", &login.nonce),
        ("code_challenge", &challenge),
        ("code_challenge_method", "S256"),
    ];
    let mut response = Response::redirect(&with_parameters(provider.authorization_url(), &parameters))?;
    jar.store_login(&login.state, &sealed, LOGIN_LIFETIME, &mut response.head.fields);
    Ok(response)
}

pub(super) async fn finish(
    settings: &Arc<Settings>,
    jar: &Jar<'_>,
    context: &mut FilterContext<'_>,
    providers: &Providers,
) -> Result<Response, Error> {
    let login = pending_login(settings, jar, context.head).ok_or(Error::InvalidLogin)?;
    jar.clear_login(&login.state, context);
    if let Some(error) = parameter(context.head, "error") {
        let description = parameter(context.head, "error_description").unwrap_or_default();
        let cause = format_args!("{error:.100} {description:.300}");
        settings.warn(Error::LoginRefused, "the provider has refused a login", cause);
        return Err(Error::LoginRefused);
    }
    let code = parameter(context.head, "code").ok_or(Error::InvalidLogin)?;
    let provider = providers.get(settings).await?;
    if parameter(context.head, "iss").is_some_and(|issuer| issuer != provider.issuer()) {
        return Err(Error::InvalidLogin);
    }
    let grant = Grant::Code {
        code: &code,
        verifier: &login.verifier,
        redirect_uri: &redirect_uri(settings, context),
        nonce: &login.nonce,
    };
    let session = provider.redeem(grant).await.map_err(|error| match error {
        GrantError::Refused => Error::InvalidLogin,
        GrantError::Unavailable => Error::AuthUnavailable,
    })?;
    let sealed = settings.seal_session(&session)?;
    jar.store_session(&sealed, settings.end_of(&session).saturating_sub(now()), context);
    if let Some(claims) = session.claims() {
        context.identity.add_claims(context.rank, claims.into());
    }
    // With the origin in front, even a path such as `//other.example` stays on this site.
    Response::redirect(&format!("{}{}", context.origin(), login.target))
}

/// The login that this browser has begun with the request's `state`.
fn pending_login(settings: &Settings, jar: &Jar<'_>, head: &RequestHead) -> Option<PendingLogin> {
    let state = parameter(head, "state")?;
    let (login, _) = settings.keys.open::<PendingLogin>(seal::LOGIN, jar.login(&state)?)?;
    verify_slices_are_equal(state.as_bytes(), login.state.as_bytes()).ok()?;
    (now() < login.expiry).then_some(login)
}

/// The cookies go even if the provider is down, and the error then says that its own session remains.
pub(super) async fn log_out(
    settings: &Arc<Settings>,
    jar: &Jar<'_>,
    context: &mut FilterContext<'_>,
    providers: &Providers,
) -> Result<Response, Error> {
    jar.clear_sessions(context);
    let opened = jar
        .session()
        .and_then(|sealed| settings.keys.open::<Session>(seal::SESSION, &sealed));
    let session = opened.map(|(session, _)| session);
    let provider = providers.get(settings).await?;
    if let Some(session) = &session {
        provider.revoke(session).await;
    }
    match logout_url(settings, &provider, session.as_ref()) {
        Some(url) => Response::redirect(&url),
        None => {
            let mut response = Response::fixed(StatusCode::OK, "You are logged out.\n".into());
            let plain = HeaderValue::from_static("text/plain");
            response.head.fields.append(&CONTENT_TYPE, plain);
            Ok(response)
        }
    }
}

fn logout_url(settings: &Settings, provider: &Provider<'_>, session: Option<&Session>) -> Option<String> {
    let afterwards = settings.spec.post_logout_url.as_deref();
    let Some(endpoint) = provider.logout_url() else {
        return afterwards.map(String::from);
    };
    let hint = session.map(|session| session.id_token.text());
    let mut parameters = vec![("client_id", &*settings.spec.client_id)];
    // Without it, the provider asks the user to confirm.
    if let Some(hint) = hint.as_deref().filter(|hint| hint.len() <= MOST_HINT_BYTES) {
        parameters.push(("id_token_hint", hint));
    }
    if let Some(url) = afterwards {
        parameters.push(("post_logout_redirect_uri", url));
    }
    Some(with_parameters(endpoint, &parameters))
}
