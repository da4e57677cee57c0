//! JSON Web Key Sets. The translator and the proxy read them here, so they agree on which keys are usable.

use jsonwebtoken::{
    Algorithm, DecodingKey,
    jwk::{Jwk, PublicKeyUse},
};
use serde::Deserialize;

const MAX_KEYS: usize = 64;

pub struct Key {
    pub id: Option<String>,
    /// Fixed by the key, and never by a token.
    pub algorithms: Vec<Algorithm>,
    pub key: DecodingKey,
}

/// Leaves out keys of unknown types, and keys for encryption. The error never quotes the input.
pub fn parse(json: &[u8]) -> Result<Vec<Key>, &'static str> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }
    let set: Set = serde_json::from_slice(json).map_err(|_| "not a JSON Web Key Set")?;
    let usable = |json: &serde_json::Value| {
        let jwk = Jwk::deserialize(json)
            .ok()
            .filter(|jwk| jwk.common.public_key_use != Some(PublicKeyUse::Encryption))?;
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|_| json["k"] != "")?;
        let mut algorithms = key.family().algorithms().to_vec();
        algorithms.retain(|algorithm| {
            json["alg"]
                .as_str()
                .is_none_or(|name| name.parse().ok() == Some(*algorithm))
        });
        (!algorithms.is_empty()).then_some(Key {
            id: jwk.common.key_id,
            algorithms,
            key,
        })
    };
    let keys: Vec<_> = set.keys.iter().filter_map(usable).take(MAX_KEYS).collect();
    if keys.is_empty() {
        Err("it has no key for signatures")
    } else {
        Ok(keys)
    }
}

/// Whether knowing the set is enough to sign a token.
pub fn has_shared_key(json: &[u8]) -> bool {
    parse(json).is_ok_and(|keys| {
        keys.iter()
            .any(|key| key.key.family() == jsonwebtoken::AlgorithmFamily::Hmac)
    })
}
