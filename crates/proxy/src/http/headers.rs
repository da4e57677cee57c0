//! The headers that a proxy must treat specially.

use http::{
    HeaderMap, HeaderName,
    header::{CONTENT_TYPE, COOKIE},
};

pub(super) const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub(super) const X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub(super) const X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub(super) const CLIENT_CERT: HeaderName = HeaderName::from_static("client-cert");

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Connection,
    ContentLength,
    Expect,
    KeepAlive,
    ProxyConnection,
    Te,
    TransferEncoding,
    Upgrade,
    /// Backends believe it because a proxy wrote it, so a client must not.
    Assertion,
    EndToEnd,
}

pub(crate) fn role(name: &HeaderName) -> Role {
    match name.as_str() {
        "connection" => Role::Connection,
        "content-length" => Role::ContentLength,
        "expect" => Role::Expect,
        "keep-alive" => Role::KeepAlive,
        "proxy-connection" => Role::ProxyConnection,
        "te" => Role::Te,
        "transfer-encoding" => Role::TransferEncoding,
        "upgrade" => Role::Upgrade,
        "forwarded" | "x-forwarded-host" | "x-forwarded-port" | "client-cert" | "client-cert-chain" => Role::Assertion,
        _ => Role::EndToEnd,
    }
}

pub(crate) fn tokens(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

pub(super) fn has_token(headers: &HeaderMap, name: HeaderName, token: &str) -> bool {
    headers
        .get_all(name)
        .iter()
        .flat_map(|list| tokens(list.as_bytes()))
        .any(|given| given.eq_ignore_ascii_case(token.as_bytes()))
}

/// The further headers that a `Connection` header declares hop-by-hop.
pub(crate) fn nominated(list: &[u8]) -> impl Iterator<Item = HeaderName> {
    let is_option = |token: &[u8]| {
        [&b"keep-alive"[..], b"close", b"upgrade"]
            .iter()
            .any(|known| token.eq_ignore_ascii_case(known))
    };
    tokens(list)
        .filter(move |token| !is_option(token))
        .filter_map(|token| HeaderName::from_bytes(token).ok())
}

pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers
        .get(CONTENT_TYPE)
        .is_some_and(|value| value.as_bytes().starts_with(b"application/grpc"))
}

pub(crate) fn cookies<'a>(headers: &'a HeaderMap, name: &'a str) -> impl Iterator<Item = &'a [u8]> {
    let all = headers
        .get_all(COOKIE)
        .iter()
        .flat_map(|line| line.as_bytes().split(|byte| *byte == b';'));
    all.filter_map(|cookie| cookie.trim_ascii().strip_prefix(name.as_bytes())?.strip_prefix(b"="))
}

/// A header's values as one text.
pub(super) fn joined(headers: &HeaderMap, name: &HeaderName) -> String {
    headers
        .get_all(name)
        .iter()
        .map(|value| String::from_utf8_lossy(value.as_bytes()))
        .collect::<Vec<_>>()
        .join(",")
}
