//! A signed JSON Web Token, whether a client or a provider has sent it.

use std::time::{Duration, SystemTime};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_ir::{Name, jwks::Key};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::Value;

/// For clocks that differ.
pub(crate) const LEEWAY: Duration = Duration::from_secs(10);

/// What a token says, before anything of it is believed.
pub(crate) struct Token<'a> {
    signed: &'a str,
    signature: &'a str,
    pub header: Header,
    pub claims: Value,
}

#[derive(Deserialize)]
pub(crate) struct Header {
    alg: String,
    pub kid: Option<String>,
    /// Extensions that a reader must know. Portico knows none.
    crit: Option<IgnoredAny>,
}

impl<'a> Token<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (signed, signature) = text.rsplit_once('.')?;
        let (header, claims) = signed.split_once('.')?;
        let token = Self {
            signed,
            signature,
            header: serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(header).ok()?).ok()?,
            claims: serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(claims).ok()?).ok()?,
        };
        (token.claims.is_object() && token.header.crit.is_none()).then_some(token)
    }

    /// Checks all but the issuer. With no `audiences`, any will do. The error is for the log.
    pub fn verify(&self, keys: &[Key], audiences: &[Name]) -> Result<(), &'static str> {
        if !keys.iter().any(|key| self.is_signed_by(key)) {
            return Err("no key of its issuer has signed it");
        }
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        if self
            .time("exp")?
            .is_some_and(|expiry| expiry < now.saturating_sub(LEEWAY))
        {
            return Err("it has expired");
        }
        if self.time("nbf")?.is_some_and(|start| start > now + LEEWAY) {
            return Err("it is not valid yet");
        }
        if !audiences.is_empty() && !audiences.iter().any(|audience| self.is_for(audience)) {
            return Err("it is for another audience");
        }
        Ok(())
    }

    fn is_signed_by(&self, key: &Key) -> bool {
        let may_be_meant = key.id.is_none() || self.header.kid.is_none() || key.id == self.header.kid;
        may_be_meant && key.verifies(&self.header.alg, self.signed.as_bytes(), self.signature)
    }

    /// Since 1970. A time that is given must be readable.
    pub fn time(&self, claim: &str) -> Result<Option<Duration>, &'static str> {
        let Some(value) = self.claims.get(claim) else {
            return Ok(None);
        };
        match value.as_f64() {
            Some(seconds) if seconds >= 0.0 => Ok(Some(Duration::from_secs(seconds as u64))),
            _ => Err("one of its times is not a number of seconds"),
        }
    }

    fn is_for(&self, audience: &str) -> bool {
        match self.claims.get("aud") {
            Some(Value::Array(audiences)) => audiences.iter().any(|own| own == audience),
            Some(own) => own == audience,
            // Amazon Cognito's access tokens name their application like this.
            None => self.claims["client_id"] == audience,
        }
    }
}
