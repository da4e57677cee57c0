//! Parts of URLs: the origins that CORS and `csrf` allow, and the queries that logins need.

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

    /// The same, but a wildcard stands for exactly one label.
    pub fn covers_directly(&self, other: &Self) -> bool {
        self.covers(other) && hostname::certifies(&self.host, &other.host)
    }
}

pub(crate) fn usual_port(scheme: &str) -> u16 {
    if scheme == "https" { 443 } else { 80 }
}

/// Adds to a URL's query, or gives it one.
pub(crate) fn with_parameters(url: &str, parameters: &[(&str, &str)]) -> String {
    let separator = if url.contains('?') { '&' } else { '?' };
    format!("{url}{separator}{}", encode_form(parameters))
}

pub(crate) fn encode_form(parameters: &[(&str, &str)]) -> String {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs(parameters).finish()
}
