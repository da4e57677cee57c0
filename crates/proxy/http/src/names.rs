//! The header names that a proxy must treat specially.

use std::iter;

use http::HeaderName;

pub static CLIENT_CERT: HeaderName = HeaderName::from_static("client-cert");
pub static GRPC_MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
pub static GRPC_STATUS: HeaderName = HeaderName::from_static("grpc-status");
pub static GRPC_STATUS_DETAILS: HeaderName = HeaderName::from_static("grpc-status-details-bin");
pub static GRPC_TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
pub static X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub static X_FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");
pub static X_FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
/// The caller's identity, which a sidecar tells its application.
pub static X_PORTICO_SOURCE: HeaderName = HeaderName::from_static("x-portico-source");
/// On a sidecar's own reply: its application could not be reached, or closed the connection with no answer.
pub static X_PORTICO_UNDELIVERED: HeaderName = HeaderName::from_static("x-portico-undelivered");
pub static X_REAL_IP: HeaderName = HeaderName::from_static("x-real-ip");

/// Whether CGI, WSGI and their like may take the two for one name. They ignore case, and turn `-` into `_`. Some, such as
/// PHP, do so with other marks too.
pub fn is_same_for_cgi(one: &[u8], other: &[u8]) -> bool {
    let fold = |byte: &u8| {
        if byte.is_ascii_alphanumeric() {
            byte.to_ascii_lowercase()
        } else {
            b'_'
        }
    };
    one.len() == other.len() && one.iter().map(fold).eq(other.iter().map(fold))
}

/// Compares a header's name with one of lower-case letters and hyphens, in either case. It has no branch for each byte.
fn is_spelling_of(name: &[u8], known: &[u8]) -> bool {
    const LOWER_CASE_BIT: u8 = 0x20;
    if name.len() != known.len() {
        return false;
    }
    let mut difference = 0;
    for (byte, expected) in iter::zip(name, known) {
        difference |= (byte | LOWER_CASE_BIT) ^ expected;
    }
    difference == 0
}

/// What a field means to a proxy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Connection,
    ContentLength,
    Expect,
    Host,
    KeepAlive,
    ProxyConnection,
    Te,
    TransferEncoding,
    Upgrade,
    /// Backends believe it because a proxy wrote it, so a client must not.
    Assertion,
    EndToEnd,
}

impl Role {
    #[inline(always)]
    pub fn of(name: &[u8]) -> Self {
        let is = |known: &str| is_spelling_of(name, known.as_bytes());
        let is_twin_of = |known: &str| !is(known) && is_same_for_cgi(name, known.as_bytes());
        let reads_as = |known: &str| is(known) || is_same_for_cgi(name, known.as_bytes());
        // The length and the first letter spare most names every comparison.
        match (name.len(), name.first().map_or(0, u8::to_ascii_lowercase)) {
            (2, b't') if is("te") => Self::Te,
            (4, b'h') if is("host") => Self::Host,
            // CGI makes `HTTP_PROXY` of it, which many libraries take for their own proxy.
            (5, b'p') if is("proxy") => Self::Assertion,
            (6, b'e') if is("expect") => Self::Expect,
            (7, b'u') if is("upgrade") => Self::Upgrade,
            (9, b'f') if is("forwarded") => Self::Assertion,
            (9, b'x') if reads_as("x-real-ip") => Self::Assertion,
            (10, b'c') if is("connection") => Self::Connection,
            (10, b'k') if is("keep-alive") => Self::KeepAlive,
            (11, b'c') if reads_as("client-cert") => Self::Assertion,
            (14, b'c') if is("content-length") => Self::ContentLength,
            // The real ones are judged by who the peer is.
            (15, b'x') if is_twin_of("x-forwarded-for") => Self::Assertion,
            (17, b'x') if is_twin_of("x-forwarded-proto") => Self::Assertion,
            (16, b'p') if is("proxy-connection") => Self::ProxyConnection,
            (16, b'x') if reads_as("x-forwarded-host") || reads_as("x-forwarded-port") => Self::Assertion,
            (17, b't') if is("transfer-encoding") => Self::TransferEncoding,
            (17, b'c') if reads_as("client-cert-chain") => Self::Assertion,
            _ => Self::EndToEnd,
        }
    }

    /// The name of the fields that have it, unless they have different names.
    pub(crate) fn name(self) -> Option<&'static str> {
        match self {
            Self::Connection => Some("connection"),
            Self::ContentLength => Some("content-length"),
            Self::Expect => Some("expect"),
            Self::Host => Some("host"),
            Self::KeepAlive => Some("keep-alive"),
            Self::ProxyConnection => Some("proxy-connection"),
            Self::Te => Some("te"),
            Self::TransferEncoding => Some("transfer-encoding"),
            Self::Upgrade => Some("upgrade"),
            Self::Assertion | Self::EndToEnd => None,
        }
    }

    /// Whether it concerns one connection only, and so is never passed on as it came.
    pub fn is_hop_by_hop(self) -> bool {
        Roles::HOP_BY_HOP.contains(self)
    }

    /// Whether changing it leaves a message's framing, its connection and its destination as they are.
    pub fn is_plain(self) -> bool {
        matches!(self, Self::EndToEnd | Self::Assertion)
    }
}

/// A set of roles.
#[derive(Clone, Copy, Default)]
pub(crate) struct Roles(u16);

impl Roles {
    pub const NONE: Self = Self(0);
    pub const ALL: Self = Self(u16::MAX);
    pub const HOP_BY_HOP: Self = Self::NONE
        .with(Role::Connection)
        .with(Role::KeepAlive)
        .with(Role::ProxyConnection)
        .with(Role::Te)
        .with(Role::TransferEncoding)
        .with(Role::Upgrade);
    pub const FRAMING: Self = Self::NONE.with(Role::ContentLength).with(Role::TransferEncoding);

    pub const fn with(self, role: Role) -> Self {
        Self(self.0 | 1 << role as u16)
    }

    pub const fn without(self, role: Role) -> Self {
        Self(self.0 & !(1 << role as u16))
    }

    pub fn contains(self, role: Role) -> bool {
        self.overlaps(Self::NONE.with(role))
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_role_has_the_name_that_gives_it() {
        let names = [
            "Connection",
            "CONTENT-LENGTH",
            "expect",
            "hOsT",
            "Keep-Alive",
            "Proxy-Connection",
            "TE",
            "Transfer-Encoding",
            "Upgrade",
        ];
        for name in names {
            let expected = name.to_ascii_lowercase();
            assert_eq!(Role::of(name.as_bytes()).name(), Some(expected.as_str()));
        }
        for name in ["Forwarded", "X-Real-IP", "content_length", "Cookie"] {
            assert_eq!(Role::of(name.as_bytes()).name(), None, "{name}");
        }
    }
}
