//! Signs JSON Web Tokens with aws-lc, and not with the library that verifies them.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, ECDSA_P521_SHA512_FIXED_SIGNING, EcdsaKeyPair, KeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::{Value, json};

pub fn token(header: &Value, claims: &Value, sign: impl Fn(&[u8]) -> Vec<u8>) -> String {
    let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64.encode(sign(signed.as_bytes())))
}

pub struct Signer {
    id: &'static str,
    algorithm: &'static str,
    curve: &'static str,
    key: EcdsaKeyPair,
}

impl Signer {
    pub fn new(id: &'static str) -> Self {
        Self {
            id,
            algorithm: "ES256",
            curve: "P-256",
            key: EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap(),
        }
    }

    pub fn es512(id: &'static str) -> Self {
        Self {
            id,
            algorithm: "ES512",
            curve: "P-521",
            key: EcdsaKeyPair::generate(&ECDSA_P521_SHA512_FIXED_SIGNING).unwrap(),
        }
    }

    pub fn public_key(&self) -> &[u8] {
        self.key.public_key().as_ref()
    }

    pub fn jwk(&self) -> Value {
        let point = &self.public_key()[1..];
        let (x, y) = point.split_at(point.len() / 2);
        json!({"kty": "EC", "crv": self.curve, "kid": self.id, "x": BASE64.encode(x), "y": BASE64.encode(y)})
    }

    /// It also has a key of a type that nobody knows.
    pub fn jwks(&self) -> String {
        json!({"keys": [{"kty": "Future"}, self.jwk()]}).to_string()
    }

    pub fn sign(&self, claims: &Value) -> String {
        self.sign_with(&json!({"alg": self.algorithm, "kid": self.id}), claims)
    }

    pub fn sign_with(&self, header: &Value, claims: &Value) -> String {
        token(header, claims, |data| {
            self.key.sign(&SystemRandom::new(), data).unwrap().as_ref().into()
        })
    }

    /// A value for `Authorization`.
    pub fn bearer(&self, claims: &Value) -> String {
        format!("Bearer {}", self.sign(claims))
    }
}
