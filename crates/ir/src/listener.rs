//! Listeners and their certificates.

use std::{fmt, net::IpAddr};

use serde::{Deserialize, Serialize};

use crate::{BackendTimeouts, Der, ExternalAuth, Name, Private, policy::Networks};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Transport {
    Tcp,
    Udp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Port {
    pub number: u16,
    pub transport: Transport,
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.number, self.transport)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
        })
    }
}

/// Listeners on one port are of one [`Family`], and differ in hostname.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listener {
    pub port: u16,
    /// Empty for any host.
    pub hostname: Name,
    pub protocol: Protocol,
    /// Without a certificate, a terminating listener still owns its hostname, and refuses every handshake.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub certificates: Vec<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client_validation: Option<ClientValidation>,
    #[serde(default)]
    pub settings: ListenerSettings,
    /// Such a listener opens no port. It serves the connections that a sidecar captures.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frontend: Option<Frontend>,
}

impl Listener {
    /// Its own, and with HTTP/3 the UDP port of the same number.
    pub fn ports(&self) -> impl Iterator<Item = Port> + use<> {
        let for_quic = self.settings.http3.map(|_| Protocol::Udp.port(self.port));
        [self.protocol.port(self.port)].into_iter().chain(for_quic)
    }

    pub fn has_certificates(&self) -> bool {
        !self.certificates.is_empty()
            || self.settings.has_certificates_by_host
            || self.settings.has_fallback_certificate
    }
}

/// A hostname that someone has claimed. It is the resource's name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub owner: Name,
    pub certificate: Option<Name>,
}

/// A Service's virtual addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Frontend {
    pub addresses: Vec<IpAddr>,
    /// It takes the place of the producer's frontend for the same address.
    pub is_consumers: bool,
    /// Otherwise the first bytes of each connection tell whether it is.
    pub is_known_http: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListenerSettings {
    /// The same for all the listeners of a port, since a connection comes before its hostname.
    pub port: PortSettings,
    /// The least specific first.
    pub policies: Vec<Name>,
    pub backend_timeouts: BackendTimeouts,
    pub requires_tls13: bool,
    pub strict_paths: bool,
    /// The protocols that a client may switch to, beside WebSocket.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub upgrades: Vec<Name>,
    /// Its settings could not be worked out, so all that comes to it fails.
    pub is_broken: bool,
    /// Set on a tenant's Gateway, where only a hostname's owner gets its requests. This one has all that are unclaimed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_owner: Option<Name>,
    /// Its certificates are those of the [`Host`]s.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_certificates_by_host: bool,
    /// For the handshakes on its port that find no other.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_certificate: Option<Name>,
    /// Where none of its own certificates fits, it serves the default one, or else one that the proxy has signed itself.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_fallback_certificate: bool,
    /// They run before routing, in this order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub filters: Vec<ListenerFilter>,
    /// Only for HTTPS, and then the same for all such listeners of a port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub http3: Option<Http3>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Http3 {
    /// It is not while clients could not reach the UDP port.
    pub is_advertised: bool,
    /// With none, it is the port that each request names.
    pub advertised_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum ListenerFilter {
    ExternalAuth(Box<ExternalAuth>),
    Policy(Name),
}

/// Whether an upgrade to this protocol would carry further HTTP requests, which no route or policy would see.
pub fn carries_http(protocol: &str) -> bool {
    let protocol = protocol.to_ascii_lowercase();
    // Drafts of HTTP/2 had names such as `h2c-14`.
    let name = protocol.split(['/', '-']).next().unwrap_or_default();
    matches!(name, "h2c" | "h2" | "http" | "tls")
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PortSettings {
    pub header_timeout_ms: Option<u64>,
    pub idle_timeout_ms: Option<u64>,
    pub stall_timeout_ms: Option<u64>,
    pub header_bytes: Option<u32>,
    pub connections: Option<u32>,
    pub client_address: Option<(AddressSource, Networks)>,
    /// A trusted peer names the client in it, rather than in `X-Forwarded-For`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub client_header: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum AddressSource {
    ProxyProtocol,
    ForwardedFor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Protocol {
    Http,
    Https,
    TlsTerminate,
    TlsPassthrough,
    Tcp,
    Udp,
}

/// Protocols that can share a port, because the first bytes tell their listeners apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    Http,
    Tls,
    Opaque,
}

impl Protocol {
    pub fn family(self) -> Family {
        match self {
            Protocol::Http => Family::Http,
            Protocol::Https | Protocol::TlsTerminate | Protocol::TlsPassthrough => Family::Tls,
            Protocol::Tcp | Protocol::Udp => Family::Opaque,
        }
    }

    pub fn terminates_tls(self) -> bool {
        matches!(self, Protocol::Https | Protocol::TlsTerminate)
    }

    pub fn port(self, number: u16) -> Port {
        Port {
            number,
            transport: if self == Protocol::Udp {
                Transport::Udp
            } else {
                Transport::Tcp
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ClientValidation {
    pub roots: Vec<Der>,
    /// Lets in clients that have no valid certificate.
    pub insecure_fallback: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Certificate {
    /// The leaf first.
    pub chain: Vec<Der>,
    pub key: Private,
}

/// In seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Validity {
    pub not_before: i64,
    pub not_after: i64,
}

impl Certificate {
    /// The names that the leaf is for.
    pub fn dns_names(&self) -> Vec<String> {
        let parsed = self
            .chain
            .first()
            .map(|leaf| x509_parser::parse_x509_certificate(&leaf.0));
        let Some(Ok((_, leaf))) = parsed else {
            return Vec::new();
        };
        let Ok(Some(extension)) = leaf.subject_alternative_name() else {
            return Vec::new();
        };
        let mut names = Vec::new();
        for name in &extension.value.general_names {
            if let x509_parser::extensions::GeneralName::DNSName(name) = name {
                names.push(name.to_string());
            }
        }
        names
    }

    /// The leaf's. `None` if that is malformed.
    pub fn validity(&self) -> Option<Validity> {
        let (_, leaf) = x509_parser::parse_x509_certificate(&self.chain.first()?.0).ok()?;
        Some(Validity {
            not_before: leaf.validity().not_before.timestamp(),
            not_after: leaf.validity().not_after.timestamp(),
        })
    }
}

impl Validity {
    /// When its renewal is overdue: two weeks before its end, or for a short one in its last quarter.
    pub fn renewal_overdue_at(self) -> i64 {
        const TWO_WEEKS: i64 = 14 * 24 * 3600;
        self.not_after - TWO_WEEKS.min((self.not_after - self.not_before) / 4)
    }
}
