//! JSON Web Key Sets. The translator and the proxy read them here, so they agree on which keys are usable.

use aws_lc_rs::signature::{ECDSA_P521_SHA512_FIXED, UnparsedPublicKey};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use serde::Deserialize;

const MAX_KEYS: usize = 64;

pub struct Key {
    pub id: Option<String>,
    /// The one algorithm that the key is for, if it says.
    algorithm: Option<String>,
    material: Material,
}

enum Material {
    Common(DecodingKey),
    /// A point on P-521, for ES512, which jsonwebtoken lacks.
    P521(Vec<u8>),
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Jwk {
    kty: String,
    kid: Option<String>,
    alg: Option<String>,
    r#use: Option<String>,
    crv: String,
    n: String,
    e: String,
    x: String,
    y: String,
    k: String,
}

impl Key {
    /// A token names its algorithm, and the key decides whether it may.
    pub fn verifies(&self, algorithm: &str, message: &[u8], signature: &str) -> bool {
        if !self.is_for(algorithm) {
            return false;
        }
        match (&self.material, algorithm.parse()) {
            (Material::Common(key), Ok(algorithm)) => {
                jsonwebtoken::crypto::verify(signature, message, key, algorithm).unwrap_or(false)
            }
            (Material::Common(_), Err(_)) => false,
            (Material::P521(point), _) => {
                let key = UnparsedPublicKey::new(&ECDSA_P521_SHA512_FIXED, point);
                let signature = BASE64_URL_SAFE_NO_PAD.decode(signature);
                signature.is_ok_and(|signature| key.verify(message, &signature).is_ok())
            }
        }
    }

    fn is_for(&self, algorithm: &str) -> bool {
        let fits_material = match &self.material {
            Material::Common(key) => algorithm
                .parse::<Algorithm>()
                .is_ok_and(|algorithm| key.family().algorithms().contains(&algorithm)),
            Material::P521(_) => algorithm == "ES512",
        };
        fits_material && self.algorithm.as_deref().is_none_or(|own| own == algorithm)
    }

    /// Whether knowing it is enough to sign a token.
    pub fn is_shared(&self) -> bool {
        matches!(&self.material, Material::Common(key) if key.family() == AlgorithmFamily::Hmac)
    }

    /// `None` for a key of an unknown type, or one that is not for signatures.
    fn of(jwk: Jwk) -> Option<Self> {
        if jwk.r#use.as_deref() == Some("enc") {
            return None;
        }
        let material = match (&*jwk.kty, &*jwk.crv) {
            ("RSA", _) => Material::Common(DecodingKey::from_rsa_raw_components(&number(&jwk.n)?, &number(&jwk.e)?)),
            ("EC", "P-256") => Material::Common(DecodingKey::from_ec_der(&point(&jwk, 32)?)),
            ("EC", "P-384") => Material::Common(DecodingKey::from_ec_der(&point(&jwk, 48)?)),
            ("EC", "P-521") => Material::P521(point(&jwk, 66)?),
            ("OKP", "Ed25519") => Material::Common(DecodingKey::from_ed_der(&decode(&jwk.x)?)),
            ("oct", _) => Material::Common(DecodingKey::from_secret(&decode(&jwk.k)?).ok()?),
            _ => return None,
        };
        let key = Self {
            id: jwk.kid,
            algorithm: jwk.alg,
            material,
        };
        let is_usable = key.algorithm.as_deref().is_none_or(|own| key.is_for(own));
        is_usable.then_some(key)
    }
}

/// Against RFC 7518, some issuers pad, or use the other alphabet.
fn decode(text: &str) -> Option<Vec<u8>> {
    let text = text.trim_end_matches('=').replace('+', "-").replace('/', "_");
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
    (!bytes.is_empty()).then_some(bytes)
}

/// Without the zero that Java puts in front as a sign.
fn number(text: &str) -> Option<Vec<u8>> {
    let bytes = decode(text)?;
    let start = bytes.iter().position(|byte| *byte != 0)?;
    Some(bytes[start..].into())
}

/// Uncompressed, as SEC 1 writes it.
fn point(jwk: &Jwk, coordinate_bytes: usize) -> Option<Vec<u8>> {
    let mut point = vec![4];
    for coordinate in [number(&jwk.x)?, number(&jwk.y)?] {
        let padding = coordinate_bytes.checked_sub(coordinate.len())?;
        point.extend(std::iter::repeat_n(0, padding));
        point.extend(coordinate);
    }
    Some(point)
}

/// Leaves out the keys that are of no use. The error never quotes the input.
pub fn parse(json: &[u8]) -> Result<Vec<Key>, &'static str> {
    #[derive(Deserialize)]
    struct Set {
        keys: Vec<serde_json::Value>,
    }
    let set: Set = serde_json::from_slice(json).map_err(|_| "not a JSON Web Key Set")?;
    let usable = set.keys.iter().filter_map(|json| Key::of(Jwk::deserialize(json).ok()?));
    let keys: Vec<_> = usable.take(MAX_KEYS).collect();
    if keys.is_empty() {
        return Err("it has no key for signatures");
    }
    Ok(keys)
}

/// Whether knowing the set is enough to sign a token.
pub fn has_shared_key(json: &[u8]) -> bool {
    parse(json).is_ok_and(|keys| keys.iter().any(Key::is_shared))
}
