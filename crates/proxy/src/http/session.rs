//! Session persistence. The token holds the endpoint's address, sealed, so any replica can honour it with no state.

use std::{
    net::{Ipv6Addr, SocketAddr},
    time::{Duration, SystemTime},
};

use aws_lc_rs::aead::{AES_128_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderName, header::SET_COOKIE};
use portico_ir::{self as ir, Name, SessionCarrier};

/// Of a request's cookies with the session's name, only so many are tried.
const MAX_TOKENS: usize = 4;

pub(crate) struct Session {
    carrier: SessionCarrier,
    name: Name,
    header: HeaderName,
    lifetime: Option<Duration>,
    key: RandomizedNonceKey,
}

fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

impl Session {
    pub fn new(spec: &ir::Session) -> Option<Self> {
        Some(Self {
            carrier: spec.carrier,
            name: spec.name.clone(),
            header: spec.name.parse().ok()?,
            lifetime: spec.lifetime_ms.map(Duration::from_millis),
            key: RandomizedNonceKey::new(&AES_128_GCM, spec.key.expose()).ok()?,
        })
    }

    /// The endpoints that the request's unexpired tokens name.
    pub fn endpoints(&self, headers: &HeaderMap) -> Vec<SocketAddr> {
        if self.carrier == SessionCarrier::Header {
            return headers
                .get(&self.header)
                .and_then(|token| self.open(token.as_bytes()))
                .into_iter()
                .collect();
        }
        super::headers::cookies(headers, &self.name)
            .take(MAX_TOKENS)
            .filter_map(|token| self.open(token))
            .collect()
    }

    pub(super) fn begin(&self, endpoint: SocketAddr, is_secure: bool, headers: &mut HeaderMap) {
        let Some(token) = self.seal(endpoint) else { return };
        if self.carrier == SessionCarrier::Header {
            return headers.extend(token.parse().map(|token| (self.header.clone(), token)));
        }
        let age = self
            .lifetime
            .filter(|_| self.carrier == SessionCarrier::PermanentCookie);
        let age = age
            .map(|age| format!("; Max-Age={}", age.as_secs().max(1)))
            .unwrap_or_default();
        let secure = if is_secure { "; Secure" } else { "" };
        if let Ok(cookie) = format!("{}={token}; Path=/; HttpOnly; SameSite=Lax{age}{secure}", self.name).parse() {
            headers.append(SET_COOKIE, cookie);
        }
    }

    fn seal(&self, endpoint: SocketAddr) -> Option<String> {
        let address = match endpoint {
            SocketAddr::V4(v4) => v4.ip().to_ipv6_mapped(),
            SocketAddr::V6(v6) => *v6.ip(),
        };
        let mut sealed = [
            &address.octets()[..],
            &endpoint.port().to_be_bytes(),
            &(now().as_millis() as u64).to_be_bytes(),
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
        let (port, issued) = rest.split_first_chunk::<2>()?;
        let age = now().saturating_sub(Duration::from_millis(u64::from_be_bytes(issued.try_into().ok()?)));
        let endpoint = SocketAddr::new(Ipv6Addr::from(*address).to_canonical(), u16::from_be_bytes(*port));
        self.lifetime.is_none_or(|lifetime| age < lifetime).then_some(endpoint)
    }
}
