//! `csrf`: refuses unsafe requests that a browser makes for another site. It needs no token: browsers say where they are.

use http::{
    HeaderName,
    header::{HOST, ORIGIN, UPGRADE},
};
use portico_http::{Error, Fields, RequestHead};
use portico_ir::Name;

use crate::{
    Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
    origin::Origin,
};

static SEC_FETCH_SITE: HeaderName = HeaderName::from_static("sec-fetch-site");

pub(crate) struct Csrf {
    allowed: Vec<Origin>,
    as_written: String,
}

impl Declare for Csrf {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "csrf",
            phase: Phase::Origin,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        self.as_written.clone()
    }
}

impl Csrf {
    pub fn new(allowed: &[Name]) -> Self {
        Self {
            allowed: allowed
                .iter()
                .filter_map(|text| Origin::parse(text.as_bytes()))
                .collect(),
            as_written: allowed.join(", "),
        }
    }

    pub fn check(&self, head: &RequestHead) -> Result<(), Error> {
        // A WebSocket handshake is a GET, but it carries the user's cookies and no CORS rule covers it.
        let is_safe = head.method.is_safe() && !head.fields.contains(&UPGRADE);
        if is_safe || is_same_origin(&head.fields) || self.is_allowed(&head.fields) {
            return Ok(());
        }
        Err(Error::CrossSite)
    }

    fn is_allowed(&self, fields: &Fields) -> bool {
        let Some(origin) = fields.get(&ORIGIN).and_then(Origin::parse) else {
            return false;
        };
        self.allowed.iter().any(|allowed| allowed.covers(&origin))
    }
}

fn is_same_origin(fields: &Fields) -> bool {
    if let Some(site) = fields.get(&SEC_FETCH_SITE) {
        return matches!(site, b"same-origin" | b"none");
    }
    let Some(origin) = fields.get(&ORIGIN) else {
        // It is not a browser.
        return true;
    };
    let origin = str::from_utf8(origin).unwrap_or_default();
    match (origin.split_once("://"), fields.get(&HOST)) {
        (Some((_, authority)), Some(host)) => authority.as_bytes().eq_ignore_ascii_case(host),
        _ => false,
    }
}
