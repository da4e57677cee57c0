//! The config as traffic threads read it. A snapshot never changes, and shares what it can with the one before.

mod backend;
mod builder;
mod matcher;
mod rule;
mod table;

use std::{collections::BTreeMap, hash::BuildHasher, sync::Arc};

use portico_ir::{self as ir, Family, Name, Port, hostname};

pub(crate) use self::{
    backend::{Backend, Endpoints},
    builder::Builder,
    matcher::Matcher,
    rule::{Rule, WeightedBackend},
};
use crate::{error::Error, tls};

type Hasher = foldhash::fast::RandomState;
type Map<K, V> = imbl::GenericHashMap<K, V, Hasher, imbl::shared_ptr::DefaultSharedPtr>;

/// Stands for the name of a resource within its Gateway, and is quicker to look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id([u64; 2]);

impl Id {
    pub fn of(gateway: &str, name: &str) -> Self {
        Self::digest(format!("{gateway}\0{name}").as_bytes())
    }

    pub fn digest(bytes: &[u8]) -> Self {
        let digest = ir::digest(bytes);
        Self([(digest >> 64) as u64, digest as u64])
    }
}

pub(crate) struct Listener {
    pub id: Id,
    pub port: Port,
    pub hostname: Name,
    pub protocol: ir::Protocol,
    /// `None` on a terminating listener refuses every handshake.
    pub tls: Option<tls::Terminator>,
}

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub version: u64,
    /// With the number of listeners on each.
    ports: BTreeMap<Port, (Family, usize)>,
    /// By the hash of port and hostname.
    listeners: Map<u64, Arc<Listener>>,
    hasher: foldhash::quality::RandomState,
    certificates: Map<Id, Arc<tls::Certificate>>,
    backends: Map<Id, Arc<Backend>>,
    routes: table::Table,
}

impl Snapshot {
    pub fn ports(&self) -> impl Iterator<Item = Port> {
        self.ports.keys().copied()
    }

    pub fn family(&self, port: Port) -> Option<Family> {
        self.ports.get(&port).map(|(family, _)| *family)
    }

    fn listener_slot(&self, port: Port, hostname: &str) -> u64 {
        self.hasher.hash_one((port, hostname))
    }

    /// The most specific listener for a host. Only its routes are ever consulted.
    pub fn listener(&self, port: Port, host: &str) -> Option<&Listener> {
        hostname::candidates(host).find_map(|candidate| {
            let listener = self.listeners.get(&self.listener_slot(port, candidate))?;
            (listener.port == port && hostname::index_key(&listener.hostname) == candidate).then_some(&**listener)
        })
    }

    pub fn certificate(&self, id: Id) -> Option<&tls::Certificate> {
        self.certificates.get(&id).map(Arc::as_ref)
    }

    pub fn backend(&self, id: Id) -> Option<&Arc<Backend>> {
        self.backends.get(&id)
    }

    pub fn route(&self, listener: &Listener, host: &str, request: &http::request::Parts) -> Option<(&Rule, &Matcher)> {
        self.routes.find(listener.id, host, request.uri.path(), |matcher| matcher.matches(request))
    }

    /// The rule for a TCP or TLS connection, or a UDP session.
    pub fn stream_rule(&self, port: Port, server_name: &str) -> Option<&Rule> {
        self.routes.find(self.listener(port, server_name)?.id, server_name, "/", |_| true).map(|(rule, _)| rule)
    }

    /// Chooses by weight. `None` when there is no route.
    pub fn stream_backend(&self, port: Port, server_name: &str) -> Option<Result<&Arc<Backend>, Error>> {
        let chosen = self.stream_rule(port, server_name)?.choose();
        Some(chosen.and_then(|chosen| self.backend(chosen.backend?)).ok_or(Error::InvalidRule))
    }
}
