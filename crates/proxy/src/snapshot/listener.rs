//! Listeners, and the settings that all those of a port share.

use std::{sync::Arc, time::Duration};

use portico_ir::{self as ir, AddressSource, Name, Port, policy::Networks};
use tokio::sync::Semaphore;

use super::{Id, Lasting};
use crate::{limits, tls};

pub(crate) struct Listener {
    pub key: ir::Key,
    pub id: Id,
    pub gateway: Id,
    pub port: Port,
    pub hostname: Name,
    pub protocol: ir::Protocol,
    /// `None` on a terminating listener refuses every handshake.
    pub tls: Option<tls::Terminator>,
    pub policies: Box<[Id]>,
    pub settings: ir::ListenerSettings,
    /// Whether a captured connection must be looked at before it is taken for HTTP.
    pub needs_sniffing: bool,
}

impl Listener {
    pub(super) fn new(key: &ir::Key, id: Id, spec: &ir::Listener, tls: Option<tls::Terminator>) -> Self {
        let gateway = &key.gateway;
        let (protocol, settings) = (spec.protocol, spec.settings.clone());
        let policies = settings.policies.iter().map(|name| Id::of(gateway, name)).collect();
        let needs_sniffing = spec.frontend.as_ref().is_some_and(|frontend| !frontend.is_known_http);
        Self {
            key: key.clone(),
            id,
            gateway: Id::of(gateway, ""),
            port: protocol.port(spec.port),
            hostname: spec.hostname.clone(),
            protocol,
            tls,
            policies,
            settings,
            needs_sniffing,
        }
    }
}

pub(crate) struct Host {
    pub gateway: Id,
    pub hostname: Name,
    pub owner: Name,
    pub certificate: Option<Id>,
}

/// A connection keeps the settings that it began with.
pub(crate) struct PortSettings {
    pub header_timeout: Duration,
    pub idle_timeout: Duration,
    pub stall_timeout: Duration,
    pub header_bytes: usize,
    /// One for each connection that may be open.
    pub seats: Option<Arc<Semaphore>>,
    /// The peers that begin with a PROXY header.
    pub proxy_protocol: Networks,
}

impl PortSettings {
    pub(super) fn new(port: Port, spec: &ir::PortSettings, seats: &mut Lasting<Semaphore>) -> Self {
        let or = |millis: Option<u64>, default| millis.map_or(default, |millis| Duration::from_millis(millis.max(1)));
        Self {
            header_timeout: or(spec.header_timeout_ms, limits::HEADER_TIMEOUT),
            idle_timeout: or(spec.idle_timeout_ms, limits::CLIENT_IDLE),
            stall_timeout: or(spec.stall_timeout_ms, limits::CLIENT_STALL),
            header_bytes: spec.header_bytes.map_or(limits::HEADER_BYTES, |bytes| bytes as usize),
            seats: spec
                .connections
                .map(|count| seats.get(Id::digest(b"").with((port, count)), || Semaphore::new(count as usize))),
            proxy_protocol: match &spec.client_address {
                Some((AddressSource::ProxyProtocol, trusted)) => trusted.clone(),
                _ => Networks::default(),
            },
        }
    }
}
