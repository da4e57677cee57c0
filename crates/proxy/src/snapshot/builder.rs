//! Turns transactions into snapshots, away from the traffic threads.
//!
//! A resource that does not compile is left out or left closed, so that what refers to it fails.

use std::sync::Arc;

use foldhash::HashMap;
use portico_ir::{self as ir, Resource, hostname};

use super::{Backend, Id, Listener, Snapshot, rule::Route};
use crate::{Resources, tls};

pub(crate) struct Builder {
    snapshot: Snapshot,
    resources: Resources,
    routes: HashMap<ir::Key, Arc<Route>>,
    terminators: tls::Terminators,
    connectors: tls::Connectors,
}

impl Builder {
    pub fn new() -> Result<Self, rustls::Error> {
        Ok(Self {
            snapshot: Snapshot::default(),
            resources: Resources::new(),
            routes: HashMap::default(),
            terminators: tls::Terminators::new()?,
            connectors: tls::Connectors::default(),
        })
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    pub fn apply(&mut self, transaction: ir::Transaction) -> Snapshot {
        // All removals come first, since a port or hostname may pass from one listener to another.
        for (key, _) in &transaction {
            if let Some(old) = self.resources.remove(key) {
                self.remove(key, &old);
            }
        }
        for (key, resource) in transaction.into_iter().filter_map(|(key, resource)| Some((key, resource?))) {
            if let Err(error) = self.insert(&key, &resource) {
                tracing::error!(resource = %key, %error, "unusable, so what needs it fails");
            }
            self.resources.insert(key, resource);
        }
        self.snapshot.version += 1;
        self.snapshot.clone()
    }

    fn insert(&mut self, key: &ir::Key, resource: &Resource) -> Result<(), rustls::Error> {
        let (snapshot, id) = (&mut self.snapshot, Id::of(&key.gateway, &key.name));
        match resource {
            Resource::Gateway => {}
            Resource::Certificate(certificate) => {
                snapshot.certificates.insert(id, tls::Certificate::new(&key.name, certificate)?.into());
            }
            Resource::Backend(backend) => {
                snapshot.backends.insert(id, Backend::new(id, backend, &mut self.connectors)?.into());
            }
            Resource::Route(route) => {
                let route = Arc::new(Route::new(key, route));
                snapshot.routes.insert(&route);
                self.routes.insert(key.clone(), route);
            }
            Resource::Listener(spec) => {
                let (protocol, port) = (spec.protocol, spec.protocol.port(spec.port));
                let tls =
                    (!spec.certificates.is_empty()).then(|| self.terminators.build(&key.gateway, spec)).transpose();
                let failure = tls.as_ref().err().cloned();
                let listener =
                    Listener { id, port, hostname: spec.hostname.clone(), protocol, tls: tls.ok().flatten() };
                snapshot
                    .listeners
                    .insert(snapshot.listener_slot(port, hostname::index_key(&spec.hostname)), listener.into());
                snapshot.ports.entry(port).or_insert((protocol.family(), 0)).1 += 1;
                failure.map_or(Ok(()), Err)?;
            }
        }
        Ok(())
    }

    fn remove(&mut self, key: &ir::Key, resource: &Resource) {
        let (snapshot, id) = (&mut self.snapshot, Id::of(&key.gateway, &key.name));
        match resource {
            Resource::Gateway => {}
            Resource::Certificate(_) => drop(snapshot.certificates.remove(&id)),
            Resource::Backend(_) => drop(snapshot.backends.remove(&id)),
            Resource::Route(_) => self.routes.remove(key).iter().for_each(|route| snapshot.routes.remove(route)),
            Resource::Listener(spec) => {
                let port = spec.protocol.port(spec.port);
                snapshot.listeners.remove(&snapshot.listener_slot(port, hostname::index_key(&spec.hostname)));
                snapshot.ports.entry(port).and_modify(|(_, count)| *count -= 1);
                snapshot.ports.retain(|_, (_, count)| *count > 0);
            }
        }
    }
}
