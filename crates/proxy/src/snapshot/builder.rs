//! Turns transactions into snapshots, away from the traffic threads.
//!
//! A resource that does not compile is left out or left closed, so that what refers to it fails.

use std::{
    collections::BTreeMap,
    hash::BuildHasher,
    net::SocketAddr,
    sync::{Arc, atomic::AtomicU32},
};

use foldhash::HashMap;
use portico_ir::{self as ir, Resource, hostname};

use tokio::sync::Semaphore;

use super::{Backend, Capacity, Host, Id, Lasting, Listener, PortSettings, Snapshot, rule::Route};
use crate::{
    Gates, Resources,
    http::{Buckets, Policy},
    metrics::Routes,
    observe::Observers,
    tls,
};

pub(crate) struct Builder {
    snapshot: Snapshot,
    resources: Resources,
    routes: HashMap<Id, Arc<Route>>,
    terminators: tls::Terminators,
    gateways: BTreeMap<ir::Name, Arc<ir::Gateway>>,
    connectors: Lasting<tls::Connector>,
    capacities: Lasting<Capacity>,
    seats: Lasting<Semaphore>,
    buckets: Lasting<Buckets>,
    pub gates: Arc<Gates>,
    pub route_counters: Routes,
    endpoint_seats: Lasting<AtomicU32>,
}

impl Builder {
    pub fn new(capture: Option<u16>) -> Result<Self, rustls::Error> {
        let mut snapshot = Snapshot {
            is_sidecar: capture.is_some(),
            ..Snapshot::default()
        };
        if let Some(port) = capture.map(|number| ir::Protocol::Tcp.port(number)) {
            let settings = PortSettings::new(port, &ir::PortSettings::default(), &mut Lasting::default());
            snapshot.ports.insert(port, (ir::Family::Opaque, settings.into(), 1));
        }
        Ok(Self {
            snapshot,
            resources: Resources::new(),
            routes: HashMap::default(),
            terminators: tls::Terminators::new()?,
            gateways: BTreeMap::new(),
            connectors: Lasting::default(),
            capacities: Lasting::default(),
            seats: Lasting::default(),
            buckets: Lasting::default(),
            gates: Arc::default(),
            route_counters: Routes::default(),
            endpoint_seats: Lasting::default(),
        })
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    pub fn gateways(&self) -> impl Iterator<Item = &ir::Gateway> {
        self.gateways.values().map(Arc::as_ref)
    }

    pub fn apply(&mut self, transaction: ir::Transaction) -> Snapshot {
        // All removals come first, since a port or hostname may pass from one listener to another.
        let mut has_gateways = false;
        for (key, new) in &transaction {
            has_gateways |= key.kind == ir::Kind::Gateway;
            if let Some(old) = self.resources.remove(key) {
                self.remove(key, &old);
            }
            if new.is_none() && key.kind == ir::Kind::Route {
                self.routes.remove(&Id::of(&key.gateway, &key.name));
            }
        }
        // This frees the list before memory peaks.
        let added: Resources = transaction
            .into_iter()
            .filter_map(|(key, resource)| Some((key, resource?)))
            .collect();
        for (key, resource) in &added {
            if let Err(error) = self.insert(key, resource) {
                tracing::error!(resource = %key, %error, "unusable, so what needs it fails");
            }
        }
        self.resources = std::mem::take(&mut self.resources).union(added);
        if has_gateways {
            self.snapshot.observers = Observers::of(self.gateways.iter());
        }
        self.snapshot.version += 1;
        self.snapshot.clone()
    }

    fn insert(&mut self, key: &ir::Key, resource: &Resource) -> Result<(), rustls::Error> {
        let (snapshot, id) = (&mut self.snapshot, Id::of(&key.gateway, &key.name));
        match resource {
            Resource::Gateway(gateway) => drop(self.gateways.insert(key.gateway.clone(), gateway.clone())),
            Resource::Policy(policy) => {
                let policy =
                    Policy::new(&key.gateway, id, policy, &mut self.buckets).ok_or_else(|| unusable("policy"))?;
                snapshot.policies.insert(id, policy.into());
            }
            Resource::Certificate(certificate) => {
                snapshot
                    .certificates
                    .insert(id, tls::Certificate::new(&key.name, certificate)?.into());
            }
            Resource::Backend(backend) => {
                let tls = backend
                    .tls
                    .as_ref()
                    .map(|tls| tls::Connector::shared(tls, backend.protocol, &mut self.connectors))
                    .transpose()?;
                let mut backend =
                    Backend::new(id, backend, tls, &mut self.capacities).ok_or_else(|| unusable("backend"))?;
                backend.open_gate(&self.gates, &mut self.endpoint_seats);
                if backend.settings().health_check.is_some() {
                    snapshot.checked.insert(id, ());
                }
                snapshot.backends.insert(id, backend.into());
            }
            Resource::Host(host) => {
                let certificate = host.certificate.as_ref().map(|name| Id::of(&key.gateway, name));
                let (gateway, hostname, owner) = (Id::of(&key.gateway, ""), key.name.clone(), host.owner.clone());
                snapshot.hosts.insert(
                    host_slot(snapshot, key),
                    Host {
                        gateway,
                        hostname,
                        owner,
                        certificate,
                    }
                    .into(),
                );
            }
            Resource::Route(route) => {
                let counters = self
                    .routes
                    .get(&id)
                    .map_or_else(|| self.route_counters.counters(key), |old| old.counters.clone());
                let route = Arc::new(Route::new(counters, route));
                snapshot.routes.insert(&route);
                self.routes.insert(id, route);
            }
            Resource::Listener(spec) if spec.frontend.is_some() => {
                let listener = Arc::new(Listener::new(key, id, spec, None));
                frontend_slots(spec).for_each(|slot| snapshot.frontends.insert(slot, listener.clone()));
            }
            Resource::Listener(spec) => {
                let (protocol, port) = (spec.protocol, spec.protocol.port(spec.port));
                let tls = spec
                    .has_certificates()
                    .then(|| self.terminators.build(&key.gateway, spec))
                    .transpose();
                let failure = tls.as_ref().err().cloned();
                let listener = Listener::new(key, id, spec, tls.ok().flatten());
                snapshot.listeners.insert(
                    snapshot.listener_slot(port, hostname::index_key(&spec.hostname)),
                    listener.into(),
                );
                snapshot.listener_lengths.add(&spec.hostname);
                let count = snapshot.ports.get(&port).map_or(0, |(.., count)| *count) + 1;
                let settings = PortSettings::new(port, &spec.settings.port, &mut self.seats);
                snapshot.ports.insert(port, (protocol.family(), settings.into(), count));
                failure.map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    fn remove(&mut self, key: &ir::Key, resource: &Resource) {
        let (snapshot, id) = (&mut self.snapshot, Id::of(&key.gateway, &key.name));
        match resource {
            Resource::Gateway(_) => drop(self.gateways.remove(&key.gateway)),
            Resource::Policy(_) => drop(snapshot.policies.remove(&id)),
            Resource::Certificate(_) => drop(snapshot.certificates.remove(&id)),
            Resource::Backend(_) => drop((snapshot.backends.remove(&id), snapshot.checked.remove(&id))),
            Resource::Host(_) => drop(snapshot.hosts.remove(&host_slot(snapshot, key))),
            Resource::Route(_) => self
                .routes
                .get(&id)
                .iter()
                .for_each(|route| snapshot.routes.remove(route)),
            Resource::Listener(spec) if spec.frontend.is_some() => {
                frontend_slots(spec).for_each(|slot| drop(snapshot.frontends.remove(&slot)));
            }
            Resource::Listener(spec) => {
                let port = spec.protocol.port(spec.port);
                snapshot
                    .listeners
                    .remove(&snapshot.listener_slot(port, hostname::index_key(&spec.hostname)));
                snapshot.ports.entry(port).and_modify(|(.., count)| *count -= 1);
                snapshot.ports.retain(|_, (.., count)| *count > 0);
            }
        }
    }
}

fn frontend_slots(spec: &ir::Listener) -> impl Iterator<Item = (SocketAddr, bool)> {
    spec.frontend.iter().flat_map(|frontend| {
        frontend
            .addresses
            .iter()
            .map(|address| (SocketAddr::new(*address, spec.port), frontend.is_consumers))
    })
}

fn host_slot(snapshot: &Snapshot, key: &ir::Key) -> u64 {
    snapshot
        .hasher
        .hash_one((Id::of(&key.gateway, ""), hostname::index_key(&key.name)))
}

fn unusable(what: &str) -> rustls::Error {
    rustls::Error::General(format!("the {what} has an invalid setting"))
}
