//! Everyday traffic: what a browser sends, and the page that it gets. `config/backend.conf` has the reply's headers.

use anyhow::Result;
use aws_lc_rs::{
    rand::SystemRandom,
    rsa::KeySize,
    signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use serde_json::json;

pub const TARGET: &str = "/shop/products/4711?ref=search";
pub const ISSUER: &str = "https://login.one.test";
pub const API_KEY: &str = "3f9c1d7e5b2a48c6a0d4e8f17b6c2d95";
const PAGE_BYTES: usize = 4 << 10;

/// `Host` is the thirteenth.
const BROWSER_HEADERS: [&str; 12] = [
    "sec-ch-ua: \"Chromium\";v=\"140\", \"Not=A?Brand\";v=\"24\", \"Google Chrome\";v=\"140\"",
    "sec-ch-ua-mobile: ?0",
    "sec-ch-ua-platform: \"Windows\"",
    "User-Agent: Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) \
     Chrome/140.0.0.0 Safari/537.36",
    "Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8",
    "Sec-Fetch-Site: same-origin",
    "Sec-Fetch-Mode: navigate",
    "Sec-Fetch-Dest: document",
    "Referer: https://one.test/shop/search?q=walking+boots",
    "Accept-Encoding: gzip, deflate, br, zstd",
    "Accept-Language: en-GB,en;q=0.9,de;q=0.8",
    "Cookie: session=Yk3vQ9mZr7Lw2XpT8cNa5HsUe1DfJo4BiG6yKqR0tVxWzAlMnCbEhSgPjOuIdF3k9Q2w7Z5r1T8y4U6i0O; \
     csrf=8f14e45fceea167a5a36dedd4bea2543c9f0f895fb98ab9159f51fd0297e236d; _ga=GA1.1.1843290571.1767225600; \
     _ga_X7K2M9P4QW=GS2.1.s1767312000$o14$g1$t1767312345$j58$l0$h0; consent=necessary%2Cpreferences%2Cstatistics; \
     cart=3d6f0a52-7c1e-4b98-a2f4-91e5c08b7d36; locale=en-GB; theme=dark; ab=checkout-b",
];

/// Those of a request over HTTP/2.
pub fn headers() -> Vec<String> {
    BROWSER_HEADERS.map(String::from).into()
}

pub fn http1_headers() -> Vec<String> {
    let mut all = vec!["Connection: keep-alive".to_owned()];
    all.extend(headers());
    all
}

pub fn http1_request() -> String {
    let headers = http1_headers().join("\r\n");
    format!("GET {TARGET} HTTP/1.1\r\nHost: one.test\r\n{headers}\r\n\r\n")
}

/// HTML, which compresses about as well as a real page.
pub fn page() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut page = String::from("<!doctype html><ul>");
    while page.len() < PAGE_BYTES {
        let id = random.u32(..100_000);
        let name: String = (0..12).map(|_| random.lowercase()).collect();
        let price = random.u32(100..1000);
        page += &format!(r#"<li class="product"><a href="/shop/products/{id}">{name}</a><b>{price}</b></li>"#);
    }
    page.truncate(PAGE_BYTES);
    page
}

/// A login with OpenID Connect.
pub struct Session {
    /// The manifests of the policy that it is for.
    pub policy: String,
    pub cookies: String,
}

/// A user's token, signed with RS256 as most identity providers' are.
pub struct Login {
    pub jwks: String,
    pub token: String,
}

impl Login {
    pub fn new() -> Result<Self> {
        let key = RsaKeyPair::generate(KeySize::Rsa2048)?;
        let public = RsaPublicKeyComponents::<Vec<u8>>::from(key.public_key());
        let jwk = json!({"kty": "RSA", "kid": "one", "n": BASE64.encode(public.n), "e": BASE64.encode(public.e)});

        let header = json!({"alg": "RS256", "typ": "JWT", "kid": "one"});
        let claims = json!({
            "iss": ISSUER,
            "aud": "shop",
            "sub": "3d6f0a52-7c1e-4b98-a2f4-91e5c08b7d36",
            "exp": 9_000_000_000_u64,
            "scope": "openid profile orders:read orders:write",
            "groups": ["customers", "newsletter"],
        });
        let signed = [header, claims].map(|part| BASE64.encode(part.to_string())).join(".");
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(
            &RSA_PKCS1_SHA256,
            &SystemRandom::new(),
            signed.as_bytes(),
            &mut signature,
        )?;
        Ok(Self {
            jwks: json!({"keys": [jwk]}).to_string(),
            token: format!("{signed}.{}", BASE64.encode(signature)),
        })
    }
}
