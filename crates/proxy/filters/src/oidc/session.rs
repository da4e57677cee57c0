//! What a session's cookies hold.

use std::{rc::Rc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Settings, seal};
use crate::{
    token::Token,
    verified::{Verdict, footprint},
};

/// A session is refreshed this long before its tokens expire, or in the last tenth of their life.
const MOST_HEAD_START: Duration = Duration::from_secs(30);

/// Its times count from 1970.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Session {
    pub(super) began: Duration,
    pub(super) refreshed: Duration,
    pub(super) expiry: Duration,
    pub(super) id_token: StoredToken,
    /// Only if the backend is to get it.
    pub(super) access_token: Option<StoredToken>,
    pub(super) refresh_token: Option<StoredToken>,
    /// The claims that the ID token lacks, or that the provider has changed since it.
    pub(super) user_info: Map<String, Value>,
}

/// Claims compress far better as they are than in base64, above all when two tokens list the same groups.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum StoredToken {
    Opaque(String),
    Signed([String; 3]),
}

impl StoredToken {
    pub fn new(text: &str) -> Self {
        if let [header, claims, signature] = text.split('.').collect::<Vec<_>>()[..]
            && let Ok(claims) = BASE64_URL_SAFE_NO_PAD.decode(claims)
            && let Ok(claims) = String::from_utf8(claims)
        {
            return Self::Signed([header.into(), claims, signature.into()]);
        }
        Self::Opaque(text.into())
    }

    pub fn text(&self) -> String {
        match self {
            Self::Opaque(text) => text.clone(),
            Self::Signed([header, claims, signature]) => {
                format!("{header}.{}.{signature}", BASE64_URL_SAFE_NO_PAD.encode(claims))
            }
        }
    }

    fn len(&self) -> usize {
        match self {
            Self::Opaque(text) => text.len(),
            Self::Signed(parts) => parts.iter().map(String::len).sum(),
        }
    }
}

impl Session {
    pub(super) fn can_refresh(&self) -> bool {
        self.refresh_token.is_some()
    }

    pub(super) fn refresh_at(&self) -> Duration {
        if !self.can_refresh() {
            return self.expiry;
        }
        let life = self.expiry.saturating_sub(self.refreshed);
        self.expiry - MOST_HEAD_START.min(life / 10)
    }

    /// The ID token's, which were verified before they were sealed, and the further ones.
    pub(super) fn claims(&self) -> Option<Value> {
        let Value::Object(mut claims) = Token::parse(&self.id_token.text())?.claims else {
            return None;
        };
        claims.extend(self.user_info.clone());
        Some(claims.into())
    }
}

/// A session, with all that its requests need worked out.
pub(crate) struct OpenSession {
    pub(super) session: Session,
    pub(super) has_newest_key: bool,
    pub(super) claims: Rc<Value>,
    pub(super) headers: Vec<(HeaderName, HeaderValue)>,
    /// The backend's `Authorization`.
    pub(super) bearer: Option<HeaderValue>,
}

impl OpenSession {
    pub(super) fn new(settings: &Settings, sealed: &[u8]) -> Option<Self> {
        let (session, has_newest_key) = settings.keys.open::<Session>(seal::SESSION, sealed)?;
        let claims = session.claims()?;
        let mut bearer = None;
        if settings.spec.forwards_access_token {
            // A session from before the setting has no token, and its user logs in again.
            let token = session.access_token.as_ref()?.text();
            bearer = Some(HeaderValue::try_from(format!("Bearer {token}")).ok()?);
        }
        Some(Self {
            session,
            has_newest_key,
            headers: settings.claim_headers.values(&claims),
            claims: Rc::new(claims),
            bearer,
        })
    }
}

impl Verdict for OpenSession {
    fn footprint(&self) -> usize {
        let session = &self.session;
        let tokens = [&session.id_token]
            .into_iter()
            .chain(&session.access_token)
            .chain(&session.refresh_token);
        let headers = self.headers.iter().map(|(_, value)| value).chain(&self.bearer);
        // The further claims are there twice.
        2 * footprint(&self.claims)
            + tokens.map(StoredToken::len).sum::<usize>()
            + headers.map(HeaderValue::len).sum::<usize>()
    }

    fn expiry(&self) -> Option<Duration> {
        Some(self.session.expiry)
    }
}
