//! Brings a request into the one form that matching, filters and the backend all see.

use std::{borrow::Cow, net::Ipv6Addr};

use http::{
    HeaderValue, Method, Version,
    header::{COOKIE, EXPECT, HOST, TE},
};

use crate::{
    Error, RequestHead,
    fields::decimal,
    names::{Role, Roles},
    upgrade::Offer,
};

/// Whether what a client says about earlier hops is passed on.
#[derive(Clone, Copy, PartialEq)]
pub enum Assertions {
    /// On a Gateway, where the client may be anyone.
    Remove,
    /// On a sidecar, whose client is its own pod.
    Keep,
}

/// What normalising has learnt about a request.
#[derive(Default)]
pub struct Normalized {
    /// What the client asked for. It is in `Host` too. Only HTTP/1.0 may give none.
    pub authority: Option<HeaderValue>,
    /// It has been taken out of the head, until the listener says which protocols may pass.
    pub upgrade: Option<Offer>,
    /// Whether the client waits to be told to send its body.
    pub expects_continue: bool,
    /// The `X-Real-IP` that has been taken out of the head, if the port believes some peers' own.
    pub real_ip: Option<HeaderValue>,
}

impl Normalized {
    /// The host as routes name it: in lower case, with no port or final dot. It is empty if the client gave none.
    pub fn hostname(&self) -> Result<Cow<'_, str>, Error> {
        match &self.authority {
            Some(authority) => hostname(authority),
            None => Ok(Cow::Borrowed("")),
        }
    }
}

pub fn request(head: &mut RequestHead, has_body: bool, assertions: Assertions) -> Result<Normalized, Error> {
    if head.method == Method::CONNECT {
        return Err(Error::Connect);
    }
    let mut normalized = Normalized {
        authority: authority(head)?,
        ..Normalized::default()
    };
    normalize_path(head)?;

    let mut unwanted = Roles::HOP_BY_HOP.with(Role::Expect);
    if assertions == Assertions::Remove {
        unwanted = unwanted.with(Role::Assertion);
    }
    // Each gRPC call has it, and it is passed on as it is.
    if head.fields.may_have(Roles::NONE.with(Role::Te)) && head.fields.get_only(&TE) == Some(b"trailers") {
        unwanted = unwanted.without(Role::Te);
    }
    if head.fields.may_have(unwanted) {
        let takes_trailers = head.fields.has_token(&TE, "trailers");
        normalized.upgrade = Offer::of(head, has_body);
        normalized.expects_continue =
            has_body && head.version != Version::HTTP_10 && head.fields.has_token(&EXPECT, "100-continue");
        head.fields.remove_nominated();
        head.fields.remove_roles(unwanted);
        if takes_trailers {
            head.fields.set(&TE, HeaderValue::from_static("trailers"));
        }
    }
    if let Some(authority) = &normalized.authority
        && head.fields.get(&HOST) != Some(authority.as_bytes())
    {
        head.fields.set(&HOST, authority.clone());
    }
    if head.version >= Version::HTTP_2 {
        join_cookies(head)?;
    }
    Ok(normalized)
}

fn authority(head: &mut RequestHead) -> Result<Option<HeaderValue>, Error> {
    let host = head.fields.get_shared(&HOST);
    if host.is_some() && head.fields.has_several(&HOST) {
        return Err(Error::InvalidHost);
    }
    match (head.version, head.authority.take(), host) {
        // RFC 9113, section 8.3.1.
        (Version::HTTP_2 | Version::HTTP_3, Some(authority), Some(host))
            if !authority.as_bytes().eq_ignore_ascii_case(host.as_bytes()) =>
        {
            Err(Error::InvalidHost)
        }
        (Version::HTTP_11, _, None) | (Version::HTTP_2 | Version::HTTP_3, None, None) => Err(Error::InvalidHost),
        // An absolute target overrules `Host` (RFC 9112, section 3.2.2).
        (_, authority, host) => Ok(authority.or(host)),
    }
}

fn normalize_path(head: &mut RequestHead) -> Result<(), Error> {
    if head.target.is_asterisk() && head.method != Method::OPTIONS {
        return Err(Error::InvalidPath);
    }
    let path = head.target.path();
    if !path.starts_with('/') {
        return Err(Error::InvalidPath);
    }
    if let Cow::Owned(normal) = portico_ir::path::normalize(&path).ok_or(Error::InvalidPath)? {
        head.target = head.target.with_path(normal.as_bytes())?;
    }
    Ok(())
}

/// HTTP/2 and HTTP/3 may send each cookie in a field of its own, and HTTP/1 may not (RFC 9113, section 8.2.3).
fn join_cookies(head: &mut RequestHead) -> Result<(), Error> {
    if let Some(Cow::Owned(joined)) = head.fields.joined(&COOKIE, b"; ") {
        let joined = HeaderValue::try_from(joined).map_err(|_| Error::InvalidHeader)?;
        head.fields.set(&COOKIE, joined);
    }
    Ok(())
}

fn hostname(authority: &HeaderValue) -> Result<Cow<'_, str>, Error> {
    let text = str::from_utf8(authority.as_bytes()).map_err(|_| Error::InvalidHost)?;
    let (host, port) = split_port(text);
    let host = host.strip_suffix('.').unwrap_or(host);
    if !is_host(host) || !port.is_none_or(is_port) {
        return Err(Error::InvalidHost);
    }
    if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return Ok(Cow::Owned(host.to_ascii_lowercase()));
    }
    Ok(Cow::Borrowed(host))
}

/// An authority's host, and its port if it has a colon for one.
pub fn split_port(authority: &str) -> (&str, Option<&str>) {
    // The colons of an IPv6 address are inside its brackets.
    match authority.bytes().rposition(|byte| matches!(byte, b':' | b']')) {
        Some(at) if authority.as_bytes()[at] == b':' => (&authority[..at], Some(&authority[at + 1..])),
        _ => (authority, None),
    }
}

fn is_port(text: &str) -> bool {
    text.is_empty() || decimal(text.as_bytes()).is_some_and(|port| port <= u16::MAX.into())
}

fn is_host(text: &str) -> bool {
    if let Some(address) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
        return address.parse::<Ipv6Addr>().is_ok();
    }
    let mut is_label_empty = true;
    for byte in text.bytes() {
        match byte {
            b'a'..=b'z' | b'0'..=b'9' | b'A'..=b'Z' | b'-' | b'_' => is_label_empty = false,
            b'.' if !is_label_empty => is_label_empty = true,
            _ => return false,
        }
    }
    !is_label_empty && text.len() <= 253
}

/// Whether a backend that decodes or tidies paths could read this one as another.
pub fn is_ambiguous(path: &str) -> bool {
    const AMBIGUOUS: [&str; 9] = ["%2f", "%5c", "%00", "\\", "//", "/.;", "/..;", "/.%3b", "/..%3b"];
    let path = path.to_ascii_lowercase();
    AMBIGUOUS.iter().any(|part| path.contains(part))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_validated_and_lose_case_and_port() {
        let parse = |text| hostname(&HeaderValue::from_static(text)).map(Cow::into_owned).ok();
        for (given, host) in [
            ("Shop.Test:8080", "shop.test"),
            ("a.test.", "a.test"),
            ("[::1]:80", "[::1]"),
            ("[::1]", "[::1]"),
            ("a_b:", "a_b"),
        ] {
            assert_eq!(parse(given).as_deref(), Some(host));
        }
        for invalid in [
            "", ".a", "a..b", "a b", "a/b", "u@a", "a:b", "a:+1", "a:99999", "a:1:2", "[::1", "[x]", "a,b", "*.a",
        ] {
            assert_eq!(parse(invalid), None, "{invalid}");
        }
    }
}
