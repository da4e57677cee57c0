//! What `portico tail` asks a proxy for, and what it is told.

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    str::FromStr,
};

use serde::{Deserialize, Serialize};

use crate::{Name, hostname};

/// Carries a watcher's token.
pub const TOKEN_HEADER: &str = "x-portico-tail-token";

/// Lets the holder of one token watch a Gateway's requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    pub token_digest: Name,
    /// In seconds since 1970.
    pub expires_at: i64,
}

pub fn token_digest(token: &[u8]) -> String {
    format!("{:032x}", crate::digest(token))
}

/// A request must fit every field that is set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// `NAME` or `NAMESPACE/NAME`.
    pub gateway: Option<String>,
    /// The same, for a route or an Ingress.
    pub route: Option<String>,
    /// It may begin with `*.`.
    pub host: Option<String>,
    pub status: Option<Statuses>,
    /// The proxy sets it if its Gateways have different owners.
    #[serde(skip)]
    pub is_fleet_shared: bool,
}

impl Filter {
    /// A request that has ended before it came to a listener has no Gateway. In a shared fleet, it may be anyone's.
    pub fn takes_gateway(&self, gateway: Option<&str>) -> bool {
        match (&self.gateway, gateway.and_then(|gateway| gateway.split_once('/'))) {
            (Some(wanted), Some((namespace, name))) => is_named(wanted, namespace, name),
            (Some(_), None) => !self.is_fleet_shared,
            (None, _) => true,
        }
    }

    pub fn takes_route(&self, namespace_and_name: Option<(&str, &str)>) -> bool {
        match (&self.route, namespace_and_name) {
            (None, _) => true,
            (Some(wanted), Some((namespace, name))) => is_named(wanted, namespace, name),
            (Some(_), None) => false,
        }
    }

    /// `authority` is as the client sent it.
    pub fn takes_host(&self, authority: &[u8]) -> bool {
        let Some(wanted) = &self.host else {
            return true;
        };
        let authority = String::from_utf8_lossy(authority);
        hostname::covers(&bare(wanted), &bare(&authority))
    }

    pub fn takes_status(&self, status: Option<u16>) -> bool {
        match (&self.status, status) {
            (None, _) => true,
            (Some(wanted), Some(status)) => wanted.contains(status),
            (Some(_), None) => false,
        }
    }
}

fn is_named(wanted: &str, namespace: &str, name: &str) -> bool {
    wanted == name || wanted.split_once('/') == Some((namespace, name))
}

/// In lower case, with no port and no final dot.
fn bare(authority: &str) -> String {
    let host = match authority.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => host,
        _ => authority,
    };
    host.trim_end_matches('.').to_ascii_lowercase()
}

/// Status codes and classes, written like `404,5xx`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Statuses(Vec<StatusPattern>);

#[derive(Clone, Copy, Debug, PartialEq)]
enum StatusPattern {
    Code(u16),
    Class(u16),
}

impl Statuses {
    const MOST: usize = 32;

    fn contains(&self, status: u16) -> bool {
        self.0.contains(&StatusPattern::Code(status)) || self.0.contains(&StatusPattern::Class(status / 100))
    }
}

impl FromStr for Statuses {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut patterns = Vec::new();
        for word in text.to_ascii_lowercase().split(',').map(str::trim) {
            let class = word.strip_suffix("xx").and_then(|digit| digit.parse().ok());
            patterns.push(match (class, word.parse()) {
                (Some(class @ 1..=5), _) => StatusPattern::Class(class),
                (_, Ok(code @ 100..=999)) => StatusPattern::Code(code),
                _ => return Err("write codes or classes with commas between them, such as 404,5xx"),
            });
        }
        if patterns.len() > Self::MOST {
            return Err("give at most 32 codes and classes");
        }
        Ok(Self(patterns))
    }
}

impl fmt::Display for Statuses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut words = Vec::new();
        for pattern in &self.0 {
            words.push(match pattern {
                StatusPattern::Code(code) => code.to_string(),
                StatusPattern::Class(class) => format!("{class}xx"),
            });
        }
        f.write_str(&words.join(","))
    }
}

impl TryFrom<String> for Statuses {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Statuses> for String {
    fn from(statuses: Statuses) -> Self {
        statuses.to_string()
    }
}

/// One line of the stream, in JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    /// Every request that begins from now on is seen.
    Started,
    Request(Box<Request>),
    /// So many requests found no room, because the watcher was behind.
    Lost(u64),
    Heartbeat,
}

/// A request that has ended, or a connection that is not HTTP. It has no header and no query.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request {
    /// When it began, in RFC 3339.
    pub time: String,
    pub client: IpAddr,
    pub port: u16,
    pub host: String,
    pub method: Option<String>,
    pub path: String,
    pub status: Option<u16>,
    /// Why the proxy failed it.
    pub reason: Option<String>,
    pub gateway: Option<Name>,
    pub route: Option<Route>,
    pub endpoint: Option<SocketAddr>,
    pub retries: u64,
    pub duration_ms: f64,
}

/// Java servers put a session's cookie in a path's parameters, as in `/cart;jsessionid=1`.
pub fn without_parameters(path: &str) -> String {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        segments.push(match segment.split_once(';') {
            Some((name, _)) => format!("{name};…"),
            None => segment.into(),
        });
    }
    segments.join("/")
}

/// A route or an Ingress.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Route {
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statuses_are_codes_and_classes() {
        let statuses: Statuses = " 404, 5XX".parse().unwrap();
        assert_eq!(statuses.to_string(), "404,5xx");
        assert_eq!(
            [404, 400, 503, 200].map(|code| statuses.contains(code)),
            [true, false, true, false]
        );
        for wrong in ["", "5x", "6xx", "99", "404,", "5xxx", "-404", &["404"; 33].join(",")] {
            assert!(wrong.parse::<Statuses>().is_err(), "{wrong}");
        }
    }

    #[test]
    fn a_host_fits_whatever_its_case_and_port() {
        let takes = |wanted: &str, authority: &str| {
            let filter = Filter {
                host: Some(wanted.into()),
                ..Filter::default()
            };
            filter.takes_host(authority.as_bytes())
        };
        assert!(takes("shop.test", "SHOP.test.:8080") && takes("Shop.test:80", "shop.test"));
        assert!(takes("*.test", "a.shop.test") && takes("[::1]", "[::1]:80"));
        assert!(!takes("shop.test", "myshop.test") && !takes("*.shop.test", "shop.test") && !takes("shop.test", ""));
    }
}
