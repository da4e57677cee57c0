//! Session persistence. The token holds the endpoint's address, sealed, so any replica can honour it with no state.

use std::{
    net::{Ipv6Addr, SocketAddr},
    time::{Duration, SystemTime},
};

use aws_lc_rs::aead::{AES_128_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderName, header::SET_COOKIE};
use portico_http::{Fields, Scheme};
use portico_ir::{self as ir, InField, InvalidSetting, Name, SessionCarrier};

/// Of a request's cookies with the session's name, only so many are tried.
const MAX_TOKENS: usize = 4;

pub struct SessionPersistence {
    carrier: SessionCarrier,
    pub name: Name,
    header: HeaderName,
    path: Name,
    attributes: ir::CookieAttributes,
    lifetime: Option<Duration>,
    key: RandomizedNonceKey,
}

fn since_epoch() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl SessionPersistence {
    pub fn new(spec: &ir::Session) -> Result<Self, InvalidSetting> {
        Ok(Self {
            carrier: spec.carrier,
            name: spec.name.clone(),
            header: spec
                .name
                .parse::<HeaderName>()
                .in_field("sessionPersistence.sessionName")?,
            path: spec.path.clone().unwrap_or_else(|| "/".into()),
            attributes: spec.cookie.as_deref().cloned().unwrap_or_default(),
            lifetime: spec.lifetime_ms.map(Duration::from_millis),
            key: RandomizedNonceKey::new(&AES_128_GCM, spec.key.expose()).in_field("sessionPersistence")?,
        })
    }

    /// The endpoints that the request's unexpired tokens name.
    pub fn endpoints(&self, request: &Fields) -> Vec<SocketAddr> {
        let tokens: Vec<&[u8]> = match self.carrier {
            SessionCarrier::Header => request.get_all(&self.header).take(1).collect(),
            SessionCarrier::SessionCookie | SessionCarrier::PermanentCookie => {
                request.cookies(&self.name).take(MAX_TOKENS).collect()
            }
        };
        tokens.into_iter().filter_map(|token| self.open(token)).collect()
    }

    /// Gives the client a token for this endpoint.
    pub fn begin(&self, endpoint: SocketAddr, scheme: Scheme, response: &mut Fields) {
        let Some(token) = self.seal(endpoint) else {
            return;
        };
        if self.carrier == SessionCarrier::Header {
            if let Ok(token) = token.parse() {
                response.set(&self.header, token);
            }
        } else if let Ok(cookie) = self.cookie(&token, scheme).parse() {
            response.append(&SET_COOKIE, cookie);
        }
    }

    fn cookie(&self, token: &str, scheme: Scheme) -> String {
        let same_site = self.attributes.same_site.as_deref().unwrap_or("Lax");
        let mut cookie = format!(
            "{}={token}; Path={}; HttpOnly; SameSite={same_site}",
            self.name, self.path
        );
        if let Some(domain) = &self.attributes.domain {
            cookie += &format!("; Domain={domain}");
        }
        if self.carrier == SessionCarrier::PermanentCookie
            && let Some(lifetime) = self.lifetime
        {
            cookie += &format!("; Max-Age={}", lifetime.as_secs().max(1));
        }
        if scheme == Scheme::Https || self.attributes.is_always_secure {
            cookie += "; Secure";
        }
        cookie
    }

    fn seal(&self, endpoint: SocketAddr) -> Option<String> {
        let address = match endpoint {
            SocketAddr::V4(v4) => v4.ip().to_ipv6_mapped(),
            SocketAddr::V6(v6) => *v6.ip(),
        };
        let issued_ms = since_epoch().as_millis() as u64;
        let mut sealed = [
            &address.octets()[..],
            &endpoint.port().to_be_bytes(),
            &issued_ms.to_be_bytes(),
        ]
        .concat();
        let nonce = self.key.seal_in_place_append_tag(Aad::empty(), &mut sealed).ok()?;
        Some(BASE64_URL_SAFE_NO_PAD.encode([&nonce.as_ref()[..], &sealed].concat()))
    }

    fn open(&self, token: &[u8]) -> Option<SocketAddr> {
        let mut token = BASE64_URL_SAFE_NO_PAD.decode(token).ok()?;
        let (nonce, sealed) = token.split_first_chunk_mut::<NONCE_LEN>()?;
        let plain = self
            .key
            .open_in_place(Nonce::from(&*nonce), Aad::empty(), sealed)
            .ok()?;
        let (address, rest) = plain.split_first_chunk::<16>()?;
        let (port, issued_ms) = rest.split_first_chunk::<2>()?;
        let issued = Duration::from_millis(u64::from_be_bytes(issued_ms.try_into().ok()?));
        let age = since_epoch().saturating_sub(issued);
        if self.lifetime.is_some_and(|lifetime| age >= lifetime) {
            return None;
        }
        Some(SocketAddr::new(
            Ipv6Addr::from(*address).to_canonical(),
            u16::from_be_bytes(*port),
        ))
    }
}
