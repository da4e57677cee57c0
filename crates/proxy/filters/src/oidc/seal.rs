//! Turns a value into text that only this policy can read, and that nobody can change.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hmac,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use portico_http::Error;
use portico_ir::{InField, InvalidSetting, login as ir};
use serde::{Serialize, de::DeserializeOwned};

/// What a text is for, and the version of its format. One that was sealed as one does not open as the other.
pub(super) const SESSION: &str = "session 1";
pub(super) const LOGIN: &str = "login 1";
/// Before it is compressed.
const MOST_BYTES: usize = 512 << 10;

/// The first seals, and each opens.
pub(super) struct Keys(Vec<RandomizedNonceKey>);

impl Keys {
    pub fn new(spec: &ir::Oidc) -> Result<Self, InvalidSetting> {
        let owner = ["portico oidc", &spec.owner, &spec.issuer, &spec.client_id].join("\0");
        let mut keys = Vec::new();
        for secret in &spec.session_secrets {
            let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret.expose()), owner.as_bytes());
            keys.push(RandomizedNonceKey::new(&AES_256_GCM, derived.as_ref()).in_field("oidc.sessionSecretRef")?);
        }
        Ok(Self(keys))
    }

    pub fn seal(&self, purpose: &str, value: &impl Serialize) -> Result<String, Error> {
        let json = serde_json::to_vec(value).map_err(|_| Error::InvalidPolicy)?;
        if json.len() > MOST_BYTES {
            return Err(Error::SessionTooLarge);
        }
        let mut bytes = zstd::bulk::compress(&json, 3).map_err(|_| Error::OutOfMemory)?;
        let key = self.0.first().ok_or(Error::InvalidPolicy)?;
        let nonce = key
            .seal_in_place_append_tag(Aad::from(purpose), &mut bytes)
            .map_err(|_| Error::InvalidPolicy)?;
        Ok(BASE64_URL_SAFE_NO_PAD.encode([&nonce.as_ref()[..], &bytes].concat()))
    }

    /// With whether it was sealed by the key that seals now.
    pub fn open<T: DeserializeOwned>(&self, purpose: &str, text: &[u8]) -> Option<(T, bool)> {
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
        let (nonce, sealed) = bytes.split_first_chunk::<NONCE_LEN>()?;
        for (index, key) in self.0.iter().enumerate() {
            let mut copy = sealed.to_vec();
            if let Ok(packed) = key.open_in_place(Nonce::from(nonce), Aad::from(purpose), &mut copy) {
                let json = zstd::bulk::decompress(packed, MOST_BYTES).ok()?;
                return Some((serde_json::from_slice(&json).ok()?, index == 0));
            }
        }
        None
    }
}
