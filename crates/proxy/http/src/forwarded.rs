//! The `X-Forwarded-*` and `X-Real-IP` headers: which of them are believed, and what the backend is told.

use std::net::{IpAddr, SocketAddr};

use http::{HeaderName, HeaderValue};
use portico_ir::{AddressSource, PortSettings, policy::Networks};

use crate::{
    Fields, Scheme,
    names::{X_FORWARDED_FOR, X_FORWARDED_HOST, X_FORWARDED_PROTO, X_REAL_IP},
};

/// The hop from the peer to this proxy.
pub struct Hop<'a> {
    pub peer: IpAddr,
    /// The same address, formatted once for the connection.
    pub peer_text: &'a HeaderValue,
    pub scheme: Scheme,
    pub authority: Option<&'a HeaderValue>,
}

/// Writes the headers, and returns the client's address. `client_header` is the port's, if it has one.
pub fn add(fields: &mut Fields, hop: &Hop<'_>, port: &PortSettings, client_header: Option<&HeaderName>) -> IpAddr {
    let mut client = hop.peer;
    let mut is_peer_trusted = false;
    if let Some((source, trusted)) = &port.client_address {
        let header = client_header.unwrap_or(&X_FORWARDED_FOR);
        let reads_header = *source == AddressSource::ForwardedFor || client_header.is_some();
        is_peer_trusted = reads_header && trusted.contains(hop.peer);
        if is_peer_trusted {
            client = forwarded_client(fields, header, hop.peer, trusted);
        } else {
            fields.remove(&X_FORWARDED_FOR);
        }
        if let Some(header) = client_header {
            fields.remove_twins(header);
            // `X-Real-IP` is written anew below.
            if !is_peer_trusted || *header == X_REAL_IP {
                fields.remove(header);
            }
        }
    }
    fields.append_joined(&X_FORWARDED_FOR, b", ", hop.peer_text);
    if !(is_peer_trusted && fields.contains(&X_FORWARDED_PROTO)) {
        fields.set(&X_FORWARDED_PROTO, HeaderValue::from_static(hop.scheme.as_str()));
    }
    // Normalising has removed the client's own of these two.
    if client == hop.peer {
        fields.append(&X_REAL_IP, hop.peer_text.clone());
    } else if let Ok(text) = HeaderValue::try_from(client.to_string()) {
        fields.append(&X_REAL_IP, text);
    }
    if let Some(authority) = hop.authority {
        fields.append(&X_FORWARDED_HOST, authority.clone());
    }
    client
}

/// Reads the header's list from the right, for as long as each address is vouched for by a trusted one.
fn forwarded_client(fields: &Fields, header: &HeaderName, peer: IpAddr, trusted: &Networks) -> IpAddr {
    let mut client = peer;
    let entries = fields
        .get_all(header)
        .rev()
        .flat_map(|list| list.rsplit(|byte| *byte == b','));
    for entry in entries {
        match parse_address(entry) {
            Some(address) if trusted.contains(client) => client = address.to_canonical(),
            _ => break,
        }
    }
    client
}

/// Some balancers add the port.
fn parse_address(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry.trim_ascii()).ok()?;
    match text.parse::<SocketAddr>() {
        Ok(with_port) => Some(with_port.ip()),
        Err(_) => text.parse().ok(),
    }
}
