//! The config as traffic threads read it. A snapshot never changes, and shares what it can with the one before.

mod backend;
mod builder;
mod lasting;
mod lengths;
mod listener;
mod map;
mod matcher;
mod rule;
mod table;

use std::{
    collections::BTreeMap,
    hash::BuildHasher,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use portico_ir::{self as ir, Family, Port, hostname};

pub(crate) use self::{
    backend::{Backend, Capacity},
    builder::Builder,
    lasting::Lasting,
    listener::{Host, Listener, PortSettings},
    matcher::Matcher,
    rule::{Rule, WeightedBackend},
};
use self::{lengths::Lengths, map::Map};
use crate::{error::Error, http::Policy, inspect::Contender, observe::Observers, tls};

/// Keeps "absent" apart from "present but invalid".
pub(crate) fn optional<T, U>(spec: Option<T>, compile: impl FnOnce(T) -> Option<U>) -> Option<Option<U>> {
    spec.map_or(Some(None), |spec| compile(spec).map(Some))
}

/// Stands for the name of a resource within its Gateway, and is quicker to look up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Id(pub [u64; 2]);

impl Id {
    pub fn of(gateway: &str, name: &str) -> Self {
        Self::digest(format!("{gateway}\0{name}").as_bytes())
    }

    /// For state that must start afresh when its settings change.
    pub fn with(self, settings: impl std::fmt::Debug) -> Self {
        Self::digest(format!("{self:?}{settings:?}").as_bytes())
    }

    pub fn digest(bytes: &[u8]) -> Self {
        let digest = ir::digest(bytes);
        Self([(digest >> 64) as u64, digest as u64])
    }
}

#[derive(Clone, Default)]
pub(crate) struct Snapshot {
    pub version: u64,
    pub is_sidecar: bool,
    pub observers: Option<Arc<Observers>>,
    /// With the number of listeners on each.
    ports: BTreeMap<Port, (Family, Arc<PortSettings>, usize)>,
    /// By the hash of port and hostname.
    listeners: Map<u64, Arc<Listener>>,
    listener_lengths: Lengths,
    hasher: foldhash::quality::RandomState,
    /// By address, and by whether the routes are a consumer's.
    frontends: Map<(SocketAddr, bool), Arc<Listener>>,
    /// By the hash of Gateway and hostname.
    hosts: Map<u64, Arc<Host>>,
    certificates: Map<Id, Arc<tls::Certificate>>,
    backends: Map<Id, Arc<Backend>>,
    /// The backends that have a health check.
    checked: Map<Id, ()>,
    policies: Map<Id, Arc<Policy>>,
    routes: table::Table,
}

impl Snapshot {
    pub fn ports(&self) -> impl Iterator<Item = Port> {
        self.ports.keys().copied()
    }

    pub fn family(&self, port: Port) -> Option<Family> {
        self.ports.get(&port).map(|(family, ..)| *family)
    }

    pub fn port(&self, port: Port) -> Option<(Family, Arc<PortSettings>)> {
        self.ports
            .get(&port)
            .map(|(family, settings, _)| (*family, settings.clone()))
    }

    pub fn checked_backends(&self) -> impl Iterator<Item = Id> {
        self.checked.keys().copied()
    }

    pub fn policy(&self, id: Id) -> Result<&Policy, Error> {
        self.policies.get(&id).map(Arc::as_ref).ok_or(Error::InvalidPolicy)
    }

    fn listener_slot(&self, port: Port, hostname: &str) -> u64 {
        self.hasher.hash_one((port, hostname))
    }

    /// The most specific listener for a host. Only its routes are ever consulted.
    pub fn listener(&self, port: Port, host: &str) -> Option<&Listener> {
        self.listener_lengths.candidates(host).find_map(|candidate| {
            let listener = self.listeners.get(&self.listener_slot(port, candidate))?;
            (listener.port == port && hostname::index_key(&listener.hostname) == candidate).then_some(&**listener)
        })
    }

    /// The most specific claim on a host.
    pub fn host(&self, gateway: Id, host: &str) -> Option<&Host> {
        hostname::candidates(host).find_map(|candidate| {
            let found = self.hosts.get(&self.hasher.hash_one((gateway, candidate)))?;
            (found.gateway == gateway && hostname::index_key(&found.hostname) == candidate).then_some(&**found)
        })
    }

    fn owner<'a>(&'a self, listener: &'a Listener, host: &str) -> Option<&'a str> {
        let default = listener.settings.default_owner.as_ref()?;
        Some(self.host(listener.gateway, host).map_or(default, |host| &host.owner))
    }

    pub fn frontend(&self, destination: SocketAddr) -> Option<&Listener> {
        [true, false]
            .into_iter()
            .find_map(|is_consumers| self.frontends.get(&(destination, is_consumers)))
            .map(Arc::as_ref)
    }

    pub fn certificate(&self, id: Id) -> Option<&tls::Certificate> {
        self.certificates.get(&id).map(Arc::as_ref)
    }

    pub fn backend(&self, id: Id) -> Option<&Arc<Backend>> {
        self.backends.get(&id)
    }

    /// With what its match took of the path.
    pub fn route(&self, listener: &Listener, host: &str, request: &http::request::Parts) -> Option<(&Arc<Rule>, &str)> {
        self.routes.find(
            listener.id,
            (host, self.owner(listener, host)),
            request.uri.path(),
            |matcher| matcher.mismatch(request).is_none(),
        )
    }

    /// Every match on the port whose hostname covers the host.
    pub fn contest(&self, listener: &Listener, host: &str, request: &http::request::Parts) -> Vec<Contender> {
        let is_on_port = |id| {
            self.listeners
                .values()
                .any(|other| other.id == id && other.port == listener.port && hostname::covers(&other.hostname, host))
        };
        self.routes
            .contest((listener.id, is_on_port), (host, self.owner(listener, host)), request)
    }

    pub fn dead_rules(&self) -> Vec<(Contender, String)> {
        self.routes.dead_rules()
    }

    /// The rule for a TCP or TLS connection, or a UDP session.
    pub fn stream_rule(&self, port: Port, server_name: &str) -> Option<&Arc<Rule>> {
        let listener = self.listener(port, server_name)?;
        self.routes
            .find(
                listener.id,
                (server_name, self.owner(listener, server_name)),
                "/",
                |_| true,
            )
            .map(|(rule, _)| rule)
    }

    /// The rule, if the policies let this client in.
    pub fn admit_stream(
        &self,
        port: Port,
        server_name: &str,
        client: IpAddr,
    ) -> Result<(&Listener, &Arc<Rule>), Error> {
        let (listener, rule) = self
            .listener(port, server_name)
            .zip(self.stream_rule(port, server_name))
            .ok_or(Error::NoRoute)?;
        if listener.settings.is_broken {
            return Err(Error::InvalidPolicy);
        }
        listener
            .policies
            .iter()
            .chain(&rule.policies)
            .try_for_each(|id| self.policy(*id)?.admit_address(client))?;
        Ok((listener, rule))
    }

    pub fn choose_backend(&self, rule: &Rule) -> Result<&Arc<Backend>, Error> {
        rule.choose()
            .and_then(|chosen| self.backend(chosen.backend?))
            .ok_or(Error::InvalidRule)
    }
}
