//! XBackend.

use serde::Deserialize;

use crate::{Labels, Name, policy::tls::Validation, reference::Reference, session::SessionPersistence};

/// On an EndpointSlice, it says which XBackend the endpoints are for. Its value is a [`slice_label`].
pub const SLICE_LABEL: &str = "portico.dev/xbackend";

const MAX_LABEL: usize = 63;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct XBackendSpec {
    #[serde(rename = "type")]
    pub kind: BackendType,
    pub port: Port,
    pub external_hostname: ExternalHostname,
    pub endpoint_selector: EndpointSelector,
    pub session_persistence: Option<SessionPersistence>,
    pub protocol: Option<Protocol>,
    pub tls: Tls,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Port {
    /// v1.6 calls it `port`.
    #[serde(alias = "port")]
    pub number: u16,
    /// Only v1.6 has it, and gives it no meaning.
    name: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
pub struct ExternalHostname {
    pub hostname: Name,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndpointSelector {
    pub match_labels: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Tls {
    pub mode: TlsMode,
    pub client_certificate_ref: Option<Reference>,
    pub validation: Option<Validation>,
}

open_enum!(
    #[derive(Default)]
    BackendType {
        #[default]
        ExternalHostname,
        EndpointSelector
    }
);
open_enum!(Protocol {
    Tcp = "TCP",
    Http = "HTTP",
    Http11 = "HTTP11",
    Http2 = "HTTP2",
    H2c = "H2C",
    Grpc = "GRPC",
    Wss = "WSS",
    Mcp = "MCP",
});
open_enum!(
    #[derive(Default)]
    TlsMode {
        #[default]
        None,
        ServerOnly,
        ClientAndServer
    }
);

/// The XBackend's name, unless that is too long for a label.
pub fn slice_label(name: &Name) -> Name {
    if name.len() <= MAX_LABEL {
        return name.clone();
    }
    format!("{name:.46}-{:016x}", portico_ir::digest(name.as_bytes()) as u64).into()
}
