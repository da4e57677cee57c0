//! A login's cookies: the session, in as many parts as it needs, and one for each login that is under way.

use std::{borrow::Cow, time::Duration};

use http::{
    HeaderValue,
    header::{CACHE_CONTROL, COOKIE, SET_COOKIE},
};
use portico_http::{Fields, Scheme};

use crate::{FilterContext, response_edits::Placement};

const PREFIX: &str = "portico_oidc_";
/// Browsers let no other host of the domain set a cookie with such a name.
const SECURE_PREFIX: &str = "__Host-";
const LOGIN: &str = "_login_";
const RETRY: &str = "_retry";
/// With its name and attributes, a cookie stays within the 4,096 bytes that browsers keep.
pub(super) const MOST_VALUE_BYTES: usize = 3900;
const MOST_PARTS: usize = 8;
pub(super) const MOST_SESSION_BYTES: usize = MOST_PARTS * MOST_VALUE_BYTES;
/// Past so many logins under way, the oldest is forgotten.
const MOST_LOGINS: usize = 8;
/// Of other policies' cookies, at a logout.
const MOST_CLEARED: usize = 64;
const RETRY_LIFETIME: Duration = Duration::from_secs(5);

pub(super) fn stem(policy: &str) -> String {
    format!("{PREFIX}{:012x}", portico_ir::digest(policy.as_bytes()) >> 80)
}

/// Each login has a cookie of its own, so that two tabs do not undo each other's.
pub(super) fn login_suffix(state: &str) -> String {
    let start: String = state.chars().filter(char::is_ascii_alphanumeric).take(8).collect();
    format!("{LOGIN}{start}")
}

/// Whether there is a cookie of this name. Over HTTPS, one that another host could have set does not count.
pub(super) fn has(header: &[u8], name: &str, is_secure: bool) -> bool {
    let prefix = if is_secure { SECURE_PREFIX } else { "" };
    pairs(header).any(|(own, _)| own.strip_prefix(prefix.as_bytes()) == Some(name.as_bytes()))
}

fn pairs(header: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    header.split(|byte| *byte == b';').filter_map(|pair| {
        let pair = pair.trim_ascii();
        let (name, rest) = pair.split_at(pair.iter().position(|byte| *byte == b'=')?);
        Some((name, &rest[1..]))
    })
}

fn without_secure_prefix(name: &[u8]) -> &[u8] {
    name.strip_prefix(SECURE_PREFIX.as_bytes()).unwrap_or(name)
}

/// Takes every login's cookies out of the request, and returns them. A backend could pass for their user.
fn withhold(context: &mut FilterContext<'_>) -> Option<HeaderValue> {
    if let Some(earlier) = context.identity.withheld(&COOKIE) {
        return Some(earlier.clone());
    }
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for line in context.head.fields.get_all(&COOKIE) {
        theirs.reserve(line.len());
        for pair in line.split(|byte| *byte == b';').map(<[u8]>::trim_ascii) {
            let is_ours = without_secure_prefix(pair).starts_with(PREFIX.as_bytes());
            let list = if is_ours { &mut ours } else { &mut theirs };
            if !list.is_empty() {
                list.extend_from_slice(b"; ");
            }
            list.extend_from_slice(pair);
        }
    }
    if ours.is_empty() {
        return None;
    }
    context.head.fields.remove(&COOKIE);
    if !theirs.is_empty() {
        context.head.fields.append(&COOKIE, HeaderValue::try_from(theirs).ok()?);
    }
    let ours = HeaderValue::try_from(ours).ok()?;
    context.identity.withhold(&COOKIE, ours.clone());
    Some(ours)
}

/// One login's cookies in one request.
pub(super) struct Jar<'a> {
    stem: &'a str,
    is_secure: bool,
    header: Option<HeaderValue>,
}

impl<'a> Jar<'a> {
    pub fn take(context: &mut FilterContext<'_>, stem: &'a str) -> Self {
        Self {
            stem,
            is_secure: context.outer_scheme() == Scheme::Https,
            header: withhold(context),
        }
    }

    fn name_prefix(&self) -> &'static str {
        if self.is_secure { SECURE_PREFIX } else { "" }
    }

    /// What follows the stem in each name, with the value.
    fn cookies(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let header = self.header.as_ref().map_or(&[][..], HeaderValue::as_bytes);
        pairs(header).filter_map(|(name, value)| {
            let name = name.strip_prefix(self.name_prefix().as_bytes())?;
            Some((name.strip_prefix(self.stem.as_bytes())?, value))
        })
    }

    fn get(&self, suffix: &str) -> Option<&[u8]> {
        let (_, value) = self.cookies().find(|(own, _)| *own == suffix.as_bytes())?;
        Some(value)
    }

    /// With no lifetime, it removes the cookie.
    fn set_cookie(&self, suffix: &str, value: &str, lifetime: Duration) -> Option<HeaderValue> {
        self.set_named_cookie(&format!("{}{}{suffix}", self.name_prefix(), self.stem), value, lifetime)
    }

    fn set_named_cookie(&self, name: &str, value: &str, lifetime: Duration) -> Option<HeaderValue> {
        let seconds = lifetime.as_secs_f64().ceil();
        let secure = if self.is_secure { "; Secure" } else { "" };
        let cookie = format!("{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}");
        HeaderValue::try_from(cookie).ok()
    }

    /// The first part begins with the number of parts, so that those left of a longer session do no harm.
    pub fn session(&self) -> Option<Cow<'_, [u8]>> {
        let [count @ b'1'..=b'9', b'.', first @ ..] = self.get("")? else {
            return None;
        };
        let mut sealed = Cow::Borrowed(first);
        for index in 1..count - b'0' {
            sealed.to_mut().extend_from_slice(self.get(&format!("_{index}"))?);
        }
        Some(sealed)
    }

    /// It goes on the response, whoever makes that.
    pub fn store_session(&self, sealed: &str, lifetime: Duration, context: &mut FilterContext<'_>) {
        let parts: Vec<_> = sealed
            .as_bytes()
            .chunks(MOST_VALUE_BYTES)
            .map(String::from_utf8_lossy)
            .collect();
        for index in 0..MOST_PARTS {
            let suffix = if index == 0 { String::new() } else { format!("_{index}") };
            let cookie = match parts.get(index) {
                Some(part) if index == 0 => self.set_cookie("", &format!("{}.{part}", parts.len()), lifetime),
                Some(part) => self.set_cookie(&suffix, part, lifetime),
                None if self.get(&suffix).is_some() => self.set_cookie(&suffix, "", Duration::ZERO),
                None => None,
            };
            if let Some(cookie) = cookie {
                context.response_edits.append(SET_COOKIE, cookie);
            }
        }
        // A shared cache must not hand the cookie to others.
        let no_store = HeaderValue::from_static("no-store");
        context.response_edits.push(Placement::Replace, CACHE_CONTROL, no_store);
    }

    /// Those of every policy, since someone who logs out of a site means all of it.
    pub fn clear_sessions(&self, context: &mut FilterContext<'_>) {
        self.store_session("", Duration::ZERO, context);
        let header = self.header.as_ref().map_or(&[][..], HeaderValue::as_bytes);
        let others = pairs(header).filter(|(name, _)| !without_secure_prefix(name).starts_with(self.stem.as_bytes()));
        for (name, _) in others.take(MOST_CLEARED) {
            if let Some(cookie) = self.set_named_cookie(&String::from_utf8_lossy(name), "", Duration::ZERO) {
                context.response_edits.append(SET_COOKIE, cookie);
            }
        }
    }

    pub fn login(&self, state: &str) -> Option<&[u8]> {
        self.get(&login_suffix(state))
    }

    pub fn store_login(&self, state: &str, sealed: &str, lifetime: Duration, response: &mut Fields) {
        let mut cookies = vec![self.set_cookie(&login_suffix(state), sealed, lifetime)];
        // Browsers send the oldest first.
        let earlier: Vec<_> = self
            .cookies()
            .filter(|(suffix, _)| suffix.starts_with(LOGIN.as_bytes()))
            .collect();
        let surplus = (earlier.len() + 1).saturating_sub(MOST_LOGINS);
        for (suffix, _) in earlier.iter().take(surplus.min(4 * MOST_LOGINS)) {
            cookies.push(self.set_cookie(&String::from_utf8_lossy(suffix), "", Duration::ZERO));
        }
        for cookie in cookies.into_iter().flatten() {
            response.append(&SET_COOKIE, cookie);
        }
    }

    pub fn clear_login(&self, state: &str, context: &mut FilterContext<'_>) {
        if let Some(cookie) = self.set_cookie(&login_suffix(state), "", Duration::ZERO) {
            context.response_edits.append(SET_COOKIE, cookie);
        }
    }

    pub fn has_retried(&self) -> bool {
        self.get(RETRY).is_some()
    }

    pub fn note_retry(&self, response: &mut Fields) {
        if let Some(cookie) = self.set_cookie(RETRY, "1", RETRY_LIFETIME) {
            response.append(&SET_COOKIE, cookie);
        }
    }
}
