//! Refuses unsafe requests that a browser makes for another site. It needs no token: browsers say where they are.

use http::{
    header::{HOST, ORIGIN, UPGRADE},
    request::Parts,
};
use portico_ir::Name;

use crate::{error::Error, http::filters::Origin};

pub(super) struct Csrf(Vec<Origin>);

impl Csrf {
    pub fn new(allowed: &[Name]) -> Self {
        Self(allowed.iter().filter_map(|text| Origin::parse(text)).collect())
    }

    pub fn check(&self, head: &Parts) -> Result<(), Error> {
        let text = |name: &str| head.headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let origin = text(ORIGIN.as_str());
        let is_own = match (text("sec-fetch-site"), origin) {
            (Some(site), _) => matches!(site, "same-origin" | "none"),
            (None, Some(origin)) => origin
                .split_once("://")
                .zip(text(HOST.as_str()))
                .is_some_and(|((_, from), host)| from.eq_ignore_ascii_case(host)),
            // Not a browser.
            (None, None) => true,
        };
        // A WebSocket handshake is a GET, but it carries the user's cookies and no CORS rule covers it.
        let is_safe = head.method.is_safe() && !head.headers.contains_key(UPGRADE);
        let is_allowed = || {
            origin
                .and_then(Origin::parse)
                .is_some_and(|given| self.0.iter().any(|allowed| allowed.covers(&given)))
        };
        if is_safe || is_own || is_allowed() {
            Ok(())
        } else {
            Err(Error::CrossSite)
        }
    }
}
