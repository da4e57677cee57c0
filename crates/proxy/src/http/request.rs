//! Brings a request into the one form that matching, filters and the backend all see.

use std::{
    borrow::Cow,
    net::{IpAddr, SocketAddr},
};

use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Uri, Version,
    header::{CONNECTION, COOKIE, Entry, HOST, TE, UPGRADE},
    request::Parts,
};
use portico_ir::{AddressSource, PortSettings, policy::Networks};

use super::{
    client::Client,
    headers::{self, Role, X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO},
};
use crate::error::Error;

/// Returns the authority that the client asked for. It is in the `Host` header too, unless HTTP/1.0 gave none.
/// A sidecar `is_transparent`: what its own pod says about earlier hops is passed on.
pub(super) fn normalize(head: &mut Parts, has_body: bool, is_transparent: bool) -> Result<Option<HeaderValue>, Error> {
    if head.method == Method::CONNECT {
        return Err(Error::Connect);
    }
    let authority = authority(head)?;
    let path = head.uri.path();
    let normal = portico_ir::path::normalize(path)
        .filter(|_| path.starts_with('/'))
        .ok_or(Error::InvalidPath)?;
    // An absolute target may lack even the slash.
    if matches!(normal, Cow::Owned(_)) || (head.version != Version::HTTP_2 && head.uri.authority().is_some()) {
        head.uri = with_path(&head.uri, &normal)?;
    }
    let removed = remove_hop_by_hop(head, has_body, is_transparent);
    if let Some(authority) = authority
        .as_ref()
        .filter(|_| removed || head.version == Version::HTTP_2)
    {
        head.headers.insert(HOST, authority.clone());
    }
    if head.version == Version::HTTP_2 {
        join(&mut head.headers, COOKIE, b"; ", None);
    }
    Ok(authority)
}

fn authority(head: &mut Parts) -> Result<Option<HeaderValue>, Error> {
    let mut given = head.headers.get_all(HOST).iter();
    let (header, None) = (given.next(), given.next()) else {
        return Err(Error::InvalidHost);
    };
    match (head.uri.authority(), header) {
        (Some(target), Some(header)) if !target.as_str().as_bytes().eq_ignore_ascii_case(header.as_bytes()) => {
            Err(Error::InvalidHost)
        }
        (_, Some(header)) => Ok(Some(header.clone())),
        (_, None) if head.version == Version::HTTP_11 => Err(Error::InvalidHost),
        (Some(target), None) => HeaderValue::from_str(target.as_str())
            .map(Some)
            .map_err(|_| Error::InvalidHost),
        (None, None) if head.version == Version::HTTP_2 => Err(Error::InvalidHost),
        (None, None) => Ok(None),
    }
}

/// The host as routes name it: in lower case, with no port or final dot.
pub(super) fn hostname(authority: &HeaderValue) -> Result<Cow<'_, str>, Error> {
    let text = authority.to_str().map_err(|_| Error::InvalidHost)?;
    let last = text.bytes().rposition(|byte| matches!(byte, b':' | b']'));
    let (host, port) = text.split_at(last.filter(|at| text.as_bytes()[*at] == b':').unwrap_or(text.len()));
    let is_port =
        port.len() <= 1 || (port[1..].bytes().all(|byte| byte.is_ascii_digit()) && port[1..].parse::<u16>().is_ok());
    let host = host.strip_suffix('.').unwrap_or(host);
    let is_host = match host.strip_prefix('[').and_then(|inner| inner.strip_suffix(']')) {
        Some(address) => address.parse::<std::net::Ipv6Addr>().is_ok(),
        None => {
            let is_label = |label: &[u8]| {
                !label.is_empty()
                    && label
                        .iter()
                        .all(|b| b.is_ascii_alphanumeric() || matches!(b, b'-' | b'_'))
            };
            host.len() <= 253 && host.as_bytes().split(|byte| *byte == b'.').all(is_label)
        }
    };
    if !(is_host && is_port) {
        return Err(Error::InvalidHost);
    }
    Ok(if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    })
}

pub(super) fn with_path(uri: &Uri, path: &str) -> Result<Uri, Error> {
    let target = uri
        .query()
        .map_or_else(|| path.to_owned(), |query| format!("{path}?{query}"));
    http::uri::PathAndQuery::try_from(target)
        .map(Uri::from)
        .map_err(|_| Error::InvalidPath)
}

/// Returns whether any were there.
fn remove_hop_by_hop(head: &mut Parts, has_body: bool, is_transparent: bool) -> bool {
    let headers = &mut head.headers;
    let is_unwanted = |name: &&HeaderName| match headers::role(name) {
        Role::EndToEnd | Role::ContentLength => false,
        Role::Assertion => !is_transparent,
        _ => true,
    };
    let Some(first) = headers.keys().position(|name| is_unwanted(&name)) else {
        return head.version == Version::HTTP_10;
    };
    // Only WebSocket is let through: after an upgrade to h2c, later requests would bypass routing.
    let is_websocket = head.version == Version::HTTP_11
        && !has_body
        && headers::has_token(headers, UPGRADE, "websocket")
        && headers::has_token(headers, CONNECTION, "upgrade");
    let takes_trailers = headers::has_token(headers, TE, "trailers");
    let nominated = headers
        .get_all(CONNECTION)
        .iter()
        .flat_map(|list| headers::nominated(list.as_bytes()));
    let unwanted: Vec<_> = headers
        .keys()
        .skip(first)
        .filter(is_unwanted)
        .cloned()
        .chain(nominated)
        .collect();
    unwanted.iter().for_each(|name| drop(headers.remove(name)));
    if takes_trailers {
        headers.insert(TE, HeaderValue::from_static("trailers"));
    }
    if is_websocket {
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
    }
    true
}

/// Whether a backend that decodes or tidies paths could read this one as another.
pub(super) fn is_ambiguous(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    ["%2f", "%5c", "%00", "\\", "//", "/.;", "/..;", "/.%3b", "/..%3b"]
        .iter()
        .any(|part| path.contains(part))
}

/// The last address in `X-Forwarded-For` that a trusted peer did not have itself.
fn forwarded_client(headers: &HeaderMap, mut address: IpAddr, trusted: &Networks) -> IpAddr {
    for entry in headers
        .get_all(X_FORWARDED_FOR)
        .iter()
        .rev()
        .flat_map(|list| list.as_bytes().rsplit(|byte| *byte == b','))
    {
        let text = str::from_utf8(entry.trim_ascii()).unwrap_or_default();
        let given = text
            .parse()
            .or_else(|_| text.parse::<SocketAddr>().map(|with_port| with_port.ip()));
        match given.ok().filter(|_| trusted.contains(address)) {
            Some(given) => address = given.to_canonical(),
            None => break,
        }
    }
    address
}

/// Returns the client's address. `port` is as it is now, since a connection can outlive its peer's trust.
pub(super) fn add_forwarded(
    headers: &mut HeaderMap,
    client: &Client,
    port: &PortSettings,
    authority: Option<&HeaderValue>,
) -> IpAddr {
    let peer = client.peer.ip();
    let (address, is_believed) = match &port.client_address {
        Some((AddressSource::ForwardedFor, trusted)) if trusted.contains(peer) => {
            (forwarded_client(headers, peer, trusted), true)
        }
        _ => (peer, false),
    };
    if !is_believed && port.client_address.is_some() {
        headers.remove(X_FORWARDED_FOR);
    }
    match headers.entry(X_FORWARDED_FOR) {
        Entry::Vacant(entry) => drop(entry.insert(client.address.clone())),
        Entry::Occupied(_) => join(headers, X_FORWARDED_FOR, b", ", Some(&client.address)),
    }
    let scheme = if client.tls.is_some() {
        const { HeaderValue::from_static("https") }
    } else {
        const { HeaderValue::from_static("http") }
    };
    if !is_believed || !headers.contains_key(X_FORWARDED_PROTO) {
        headers.insert(X_FORWARDED_PROTO, scheme);
    }
    if let Some(authority) = authority {
        headers.insert(X_FORWARDED_HOST, authority.clone());
    }
    address
}

/// Makes one value of a header's values and `last`.
pub(super) fn join(headers: &mut HeaderMap, name: HeaderName, separator: &[u8], last: Option<&HeaderValue>) {
    let values = headers.get_all(&name);
    let all = || values.iter().chain(last).map(HeaderValue::as_bytes);
    if (last.is_some() || all().nth(1).is_some())
        && let Ok(joined) = HeaderValue::from_bytes(&all().collect::<Vec<_>>().join(separator))
    {
        headers.insert(name, joined);
    }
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
