//! The origins that CORS and `csrf` allow.

use portico_http::normalize::split_port;
use portico_ir::hostname;

pub(crate) struct Origin {
    scheme: String,
    /// In a list of allowed origins, it may have a wildcard.
    host: String,
    port: u16,
}

impl Origin {
    pub fn parse(text: &[u8]) -> Option<Self> {
        if !text.is_ascii() {
            return None;
        }
        let text = str::from_utf8(text).ok()?.to_ascii_lowercase();
        let (scheme, authority) = text.split_once("://")?;
        let (host, port) = split_port(authority);
        if host.contains(['/', '@', '?', '#', ' ']) {
            return None;
        }
        let port = match port {
            Some(port) => port.parse().ok()?,
            None => usual_port(scheme),
        };
        Some(Self {
            scheme: scheme.into(),
            host: host.into(),
            port,
        })
    }

    pub fn covers(&self, other: &Self) -> bool {
        self.scheme == other.scheme && self.port == other.port && hostname::covers(&self.host, &other.host)
    }
}

pub(crate) fn usual_port(scheme: &str) -> u16 {
    if scheme == "https" { 443 } else { 80 }
}
