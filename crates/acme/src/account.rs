//! Each issuer's one account, and what its CA's errors mean.

use std::{
    pin::Pin,
    sync::{Arc, Mutex},
};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use http::{Request, StatusCode, header::CONTENT_TYPE};
use http_body_util::{BodyExt, Full};
use instant_acme::{
    Account, AccountCredentials, BodyWrapper, BytesResponse, Error, ExternalAccountKey, HttpClient, NewAccount, Problem,
};
use portico_api::{
    Name,
    acme::{Issuer, SetbackKind},
    core::secret_text,
};
use portico_reconcile::lock;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    HOUR, https, ledger, now,
    stop::{Stop, one_line},
    term::Term,
};

/// After a registration has failed, all who need the account wait this long rather than try in turn.
const REGISTRATION_PAUSE: i64 = 30;

/// One attempt's way to the CA. It keeps the `Retry-After` that instant-acme drops from an error.
#[derive(Clone)]
pub(crate) struct Connection {
    client: reqwest::Client,
    last_failure: Arc<Mutex<Option<Failure>>>,
}

/// A status, and the time in its `Retry-After`.
type Failure = (StatusCode, Option<i64>);

impl HttpClient for Connection {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let connection = self.clone();
        Box::pin(async move {
            let outcome = connection.send(request).await;
            outcome.map_err(|cause| Error::Other(cause.into()))
        })
    }
}

impl Connection {
    async fn send(&self, request: Request<BodyWrapper<Bytes>>) -> Result<BytesResponse, String> {
        *lock(&self.last_failure) = None;
        let (mut parts, body) = request.into_parts();
        if parts.uri.scheme_str() != Some("https") {
            return Err(format!("{} is not an https URL", parts.uri));
        }
        let url = parts.uri.clone();
        parts.headers.remove(http::header::USER_AGENT);
        let body = body.collect().await.map_err(|error| error.to_string())?.to_bytes();
        let request = Request::from_parts(parts, body).try_into();
        let request = request.map_err(|error| https::root_cause(&error))?;
        let response = https::exchange(&self.client, request).await;
        let response = response.map_err(|error| {
            let cause = https::root_cause(&*error);
            let advice = if https::is_unknown_issuer(&*error) {
                ". Give its root in caBundle or SSL_CERT_FILE"
            } else {
                ""
            };
            format!("cannot reach the CA: {cause}{advice}")
        })?;

        let status = response.status();
        if !status.is_success() {
            *lock(&self.last_failure) = Some((status, https::retry_after(response.headers())));
            let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
            if response.body().is_empty() || !kind.is_some_and(|kind| kind.contains("json")) {
                return Err(format!("the CA answered {status} for {url}"));
            }
        }
        Ok(response.map(Full::new).into())
    }

    pub fn explain(&self, error: &Error) -> Stop {
        let failure = *lock(&self.last_failure);
        let cause = match (error, failure) {
            (Error::Api(problem), _) => describe(problem),
            (Error::Json(_), Some((status, _))) => format!("the CA answered {status}"),
            (Error::Json(_), None) => "the CA's answer is not ACME, so check the URL of its directory".into(),
            _ => one_line(&error.to_string()),
        };
        let limited = |until| Stop::Held(SetbackKind::RateLimited.because(&cause).until(until));
        match (error, failure) {
            _ if is_problem(error, "badNonce") => Stop::BadNonce,
            (_, Some((_, Some(until)))) => limited(until),
            (_, Some((StatusCode::TOO_MANY_REQUESTS, None))) => limited(now() + HOUR),
            _ if is_problem(error, "rateLimited") => limited(now() + HOUR),
            (Error::Timeout(Some(until)), _) => {
                let wait = until.saturating_duration_since(std::time::Instant::now()).as_secs();
                limited(now() + wait.min(crate::DAY as u64) as i64)
            }
            (Error::Api(problem), _) if failure.is_none_or(|(status, _)| status.is_client_error()) => refusal(problem),
            _ => Stop::Unavailable(cause),
        }
    }

    /// Whether the whole CA has asked for a pause, and not only for one order.
    pub fn is_overloaded(&self) -> bool {
        matches!(
            *lock(&self.last_failure),
            Some((StatusCode::SERVICE_UNAVAILABLE, Some(_)))
        )
    }
}

pub(crate) fn is_problem(error: &Error, name: &str) -> bool {
    let Error::Api(problem) = error else {
        return false;
    };
    let urn = problem.r#type.as_deref().unwrap_or_default();
    urn.rsplit(':').next() == Some(name)
}

fn in_words(detail: Option<&str>, urn: Option<&str>) -> String {
    let detail = one_line(detail.unwrap_or("no reason was given"));
    format!("the CA says: {detail} ({})", one_line(urn.unwrap_or("no type")))
}

pub(crate) fn describe(problem: &Problem) -> String {
    in_words(problem.detail.as_deref(), problem.r#type.as_deref())
}

fn refusal(problem: &Problem) -> Stop {
    let mut names = std::collections::BTreeMap::new();
    for part in &problem.subproblems {
        if let Some(instant_acme::Identifier::Dns(name)) = &part.identifier {
            names.insert(
                Name::from(&**name),
                in_words(part.detail.as_deref(), part.r#type.as_deref()),
            );
        }
    }
    if names.is_empty() {
        Stop::Refused(describe(problem))
    } else {
        Stop::NamesRefused(names)
    }
}

/// CAs give it in base64url, and some with padding or in plain base64.
fn decode_key(written: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(secret_text(written)).ok()?;
    let text = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
    BASE64_URL_SAFE_NO_PAD.decode(text).ok().filter(|key| !key.is_empty())
}

impl Term<'_> {
    pub(crate) fn connect(&self, issuer: &Issuer) -> Result<Connection, Stop> {
        Ok(Connection {
            client: self.client(&issuer.ca_bundle)?,
            last_failure: Arc::default(),
        })
    }

    pub(crate) async fn open_account(&self, credentials: &Value, connection: &Connection) -> Result<Account, Stop> {
        let credentials = AccountCredentials::deserialize(credentials);
        let credentials = credentials.map_err(|_| Stop::Refused("the ledger's account cannot be read".into()))?;
        let builder = Account::builder_with_http(Box::new(connection.clone()));
        let opened = builder.from_credentials(credentials).await;
        opened.map_err(|error| connection.explain(&error))
    }

    /// It is registered on first use, and again for another directory.
    pub(crate) async fn account(&self, name: &Name, issuer: &Issuer, connection: &Connection) -> Result<Account, Stop> {
        let accounts = &self.ledger.accounts;
        if accounts.get(name).directory != issuer.directory {
            let _turn = self.registering.lock().await;
            self.check_hold(name)?;
            if accounts.get(name).directory != issuer.directory {
                self.register(name, issuer, connection).await?;
            }
        }
        // A key for external account binding may work only once, so nothing goes on before the account is safe.
        accounts.save(self.site, name).await?;
        let stored = accounts.get(name);
        let account = self.open_account(&stored.credentials, connection).await?;
        if stored.email != issuer.email && !issuer.email.is_empty() {
            let contact = format!("mailto:{}", issuer.email);
            if account.update_contacts(&[&contact]).await.is_ok() {
                let note = |stored: &mut ledger::Account| stored.email = issuer.email.clone();
                accounts.update(self.site, name, note).await?;
            }
        }
        Ok(account)
    }

    async fn register(&self, name: &Name, issuer: &Issuer, connection: &Connection) -> Result<(), Stop> {
        let binding = self.binding(issuer).await?;
        let mailto = format!("mailto:{}", issuer.email);
        let contact = if issuer.email.is_empty() {
            Vec::new()
        } else {
            vec![&*mailto]
        };
        let new = NewAccount {
            contact: &contact,
            terms_of_service_agreed: true,
            only_return_existing: false,
        };
        let builder = Account::builder_with_http(Box::new(connection.clone()));
        let hold = match builder.create(&new, issuer.directory.clone(), binding.as_ref()).await {
            Ok((_, credentials)) => {
                let account = ledger::Account {
                    directory: issuer.directory.clone(),
                    email: issuer.email.clone(),
                    credentials: json!(credentials),
                };
                self.ledger.accounts.edit(name, |stored| *stored = account);
                return Ok(());
            }
            Err(error) => match connection.explain(&error) {
                Stop::Held(setback) => setback,
                Stop::Refused(cause) | Stop::Unavailable(cause) => {
                    let cause = format!("cannot register an account: {cause}");
                    SetbackKind::Unavailable
                        .because(cause)
                        .until(now() + REGISTRATION_PAUSE)
                }
                other => return Err(other),
            },
        };
        self.holds.borrow_mut().insert(name.clone(), hold.clone());
        Err(Stop::Held(hold))
    }

    async fn binding(&self, issuer: &Issuer) -> Result<Option<ExternalAccountKey>, Stop> {
        let Some(external) = &issuer.external_account else {
            return Ok(None);
        };
        let unusable = |cause: String| Stop::Unavailable(format!("the key of the external account: {cause}"));
        let written = self.site.external_account_key(external).await.map_err(unusable)?;
        let key = decode_key(&written).ok_or_else(|| unusable("it is not in base64url".into()))?;
        Ok(Some(ExternalAccountKey::new(external.key_id.clone(), &key)))
    }

    /// Fails while all of the issuer's orders must wait.
    pub(crate) fn check_hold(&self, issuer: &Name) -> Result<(), Stop> {
        match self.holds.borrow().get(issuer) {
            Some(hold) if hold.next_try > Some(now()) => Err(Stop::Held(hold.clone())),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_binding_key_is_read_as_cas_and_editors_write_it() {
        for written in ["-_8", "+/8=", "\u{feff}-_8=\r\n"] {
            assert_eq!(
                super::decode_key(written.as_bytes()),
                Some(vec![0xfb, 0xff]),
                "{written}"
            );
        }
        assert_eq!(super::decode_key(b"\n"), None);
    }
}
