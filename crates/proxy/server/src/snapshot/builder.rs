//! Turns transactions into snapshots, away from the traffic threads.
//!
//! A resource that does not compile is left out or left closed, so that what refers to it fails.

use std::{collections::BTreeMap, net::SocketAddr, sync::Arc};

use foldhash::HashMap;
use portico_filters::{Filter, PolicyBuilder};
use portico_ir::{self as ir, InField, InvalidSetting, Key, Name, Resource};
use portico_net::{Id, SharedState, tls};
use portico_router::Route;
use portico_telemetry::{Observers, RouteCounters, RouteMetrics, RuleOrigin};
use portico_upstream::{Activator, BackendBuilder};
use tokio::sync::Semaphore;

use super::{
    ClaimedHost, FrontendKey, Listener, OpenPort, Resources, Rule, Sidecar, Snapshot, fallback::FallbackBuilder,
    logins::LoginsBuilder, mesh::Inbound,
};
use crate::connection::PortSettings;

pub(crate) struct SnapshotBuilder {
    snapshot: Snapshot,
    resources: Resources,
    gateways: BTreeMap<Name, Arc<ir::Gateway>>,
    routes: HashMap<Id, KnownRoute>,
    backends: BackendBuilder,
    policies: PolicyBuilder,
    logins: LoginsBuilder,
    fallbacks: FallbackBuilder,
    ticket_keys: tls::TicketKeys,
    connection_limits: SharedState<Semaphore>,
    pub route_metrics: RouteMetrics,
}

struct KnownRoute {
    compiled: Arc<Route<Rule>>,
    /// They outlive an edit.
    counters: Arc<RouteCounters>,
}

impl SnapshotBuilder {
    pub fn new(sidecar: Option<Sidecar>, ticket_keys: tls::TicketKeys) -> Self {
        let mut builder = Self {
            snapshot: Snapshot::default(),
            resources: Resources::new(),
            gateways: BTreeMap::new(),
            routes: HashMap::default(),
            backends: BackendBuilder::default(),
            policies: PolicyBuilder::default(),
            logins: LoginsBuilder::default(),
            fallbacks: FallbackBuilder::default(),
            ticket_keys,
            connection_limits: SharedState::default(),
            route_metrics: RouteMetrics::default(),
        };
        if let Some(sidecar) = sidecar {
            for number in [sidecar.outbound_port].into_iter().chain(sidecar.inbound_port) {
                builder.open_port(
                    ir::Protocol::Tcp.port(number),
                    ir::Family::Opaque,
                    &ir::PortSettings::default(),
                );
            }
            builder.snapshot.sidecar = Some(Arc::new(sidecar));
        }
        builder
    }

    pub fn resources(&self) -> &Resources {
        &self.resources
    }

    pub fn gateways(&self) -> impl Iterator<Item = &ir::Gateway> {
        self.gateways.values().map(Arc::as_ref)
    }

    pub fn activator(&self) -> &Arc<Activator> {
        &self.backends.activator
    }

    pub fn apply(&mut self, transaction: ir::Transaction) -> Snapshot {
        let changes_a_gateway = transaction.iter().any(|(key, _)| key.kind == ir::Kind::Gateway);
        if transaction
            .iter()
            .any(|(key, _)| matches!(key.kind, ir::Kind::Inbound | ir::Kind::Policy))
        {
            self.snapshot.mesh.rules_version += 1;
        }
        // All removals come first, since a port or hostname may pass from one listener to another.
        for (key, new) in &transaction {
            if let Some(old) = self.resources.remove(key) {
                self.remove(key, &old);
            }
            if new.is_none() && key.kind == ir::Kind::Route {
                self.routes.remove(&id_of(key));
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
        self.logins.update(&mut self.snapshot.logins);
        for (port, fallback) in self.fallbacks.take_changed(&self.ticket_keys) {
            if let Some(open) = self.snapshot.ports.get_mut(&port) {
                open.fallback = Arc::new(fallback);
            }
        }
        if changes_a_gateway {
            self.snapshot.observers = Observers::of(&self.gateways);
        }
        self.snapshot.version += 1;
        self.snapshot.clone()
    }

    fn insert(&mut self, key: &Key, resource: &Resource) -> Result<(), InvalidSetting> {
        let id = id_of(key);
        match resource {
            Resource::Gateway(gateway) => {
                self.gateways.insert(key.gateway.clone(), gateway.clone());
            }
            Resource::Certificate(spec) => {
                let certificate = tls::Certificate::new(&key.name, spec).in_field("tls.certificateRefs")?;
                self.snapshot.certificates.insert(id, Arc::new(certificate));
            }
            Resource::Listener(spec) => self.insert_listener(key, spec),
            Resource::Host(spec) => {
                let certificate = spec.certificate.as_ref().map(|name| Id::of(&key.gateway, name));
                let host = ClaimedHost {
                    owner: spec.owner.clone(),
                    certificate,
                };
                self.snapshot.hosts.insert(Id::of(&key.gateway, ""), &key.name, host);
            }
            Resource::Backend(spec) => self.snapshot.backends.insert(self.backends.build(id, spec)?),
            Resource::Policy(spec) => {
                let filters = self.policies.build(&key.gateway, &key.name, spec)?;
                self.check_secrets(filters.iter().any(Filter::holds_secrets))?;
                self.snapshot.policies.insert(id, filters);
                self.logins.set_policy(id, Some(spec));
            }
            Resource::Route(spec) => self.insert_route(key, spec),
            Resource::Peer(spec) => self.snapshot.mesh.insert_peer(spec),
            Resource::ServicePort(spec) => self.snapshot.mesh.insert_service(spec),
            Resource::Inbound(spec) => {
                self.snapshot.mesh.inbound = Some(Arc::new(Inbound::new(key, spec, &self.ticket_keys)));
            }
            Resource::Credentials(spec) => {
                let credentials = tls::mesh::Credentials::new(spec).in_field("certificate")?;
                self.snapshot.mesh.credentials = Some(Arc::new(credentials));
            }
        }
        Ok(())
    }

    /// Any pod can ask for a sidecar's config, so the translator leaves such filters out of it. If it ever forgets one,
    /// this makes the mistake show in the first test, rather than work.
    fn check_secrets(&self, holds_secrets: bool) -> Result<(), InvalidSetting> {
        if holds_secrets && self.snapshot.sidecar.is_some() {
            return Err(InvalidSetting::new(
                "spec",
                "it has a secret, and a sidecar may hold none",
            ));
        }
        Ok(())
    }

    fn insert_listener(&mut self, key: &Key, spec: &Arc<ir::Listener>) {
        let listener = Listener::new(key, spec, &self.ticket_keys);
        if spec.settings.has_fallback_certificate && self.snapshot.self_signed.is_none() {
            match tls::Certificate::self_signed() {
                Ok(certificate) => self.snapshot.self_signed = Some(Arc::new(certificate)),
                Err(error) => tracing::error!(%error, "cannot make a fallback certificate"),
            }
        }
        if let Some(frontend) = &spec.frontend {
            let listener = Arc::new(listener);
            for frontend_key in frontend_keys(frontend, spec.port) {
                self.snapshot.frontends.insert(frontend_key, listener.clone());
            }
        } else {
            self.snapshot
                .listeners
                .insert(spec.protocol.port(spec.port), &spec.hostname, listener);
            for port in spec.ports() {
                self.open_port(port, spec.protocol.family(), &spec.settings.port);
            }
            self.fallbacks.insert(key, spec);
        }
    }

    fn open_port(&mut self, port: ir::Port, family: ir::Family, settings: &ir::PortSettings) {
        let earlier_listeners = self.snapshot.ports.get(&port).map_or(0, |open| open.listeners);
        let settings = Arc::new(PortSettings::new(port, settings, &mut self.connection_limits));
        self.snapshot.ports.insert(
            port,
            OpenPort {
                family,
                settings,
                fallback: Arc::default(),
                listeners: earlier_listeners + 1,
            },
        );
    }

    fn insert_route(&mut self, key: &Key, spec: &Arc<ir::Route>) {
        let counters = match self.routes.get(&id_of(key)) {
            Some(earlier) => earlier.counters.clone(),
            None => {
                let is_shared_fleet = self.gateways().next().is_some_and(|first| first.is_shared_fleet);
                self.route_metrics.counters_for(key, is_shared_fleet)
            }
        };
        let compiled = Arc::new(Route::new(key, spec, |rule, matches| {
            let origin = RuleOrigin {
                route: counters.clone(),
                index: rule.index,
                name: rule.name.clone(),
            };
            let compiled = matches.and_then(|()| self.compile_rule(origin.clone(), spec, rule));
            compiled.unwrap_or_else(|error| {
                tracing::error!(route = %key, rule = rule.index, %error, "a rule is unusable, so it answers 500");
                Rule::failing(origin)
            })
        }));
        self.snapshot.routes.insert(&compiled);
        self.logins.insert_route(key, spec);
        self.routes.insert(id_of(key), KnownRoute { compiled, counters });
    }

    fn compile_rule(&self, origin: RuleOrigin, route: &ir::Route, spec: &ir::Rule) -> Result<Rule, InvalidSetting> {
        let rule = Rule::new(origin, &route.standing, &spec.action)?;
        self.check_secrets(rule.holds_secrets())?;
        Ok(rule)
    }

    fn remove(&mut self, key: &Key, resource: &Resource) {
        let id = id_of(key);
        match resource {
            Resource::Gateway(_) => {
                self.gateways.remove(&key.gateway);
            }
            Resource::Certificate(_) => self.snapshot.certificates.remove(&id),
            Resource::Listener(spec) => self.remove_listener(key, spec),
            Resource::Host(_) => self.snapshot.hosts.remove(Id::of(&key.gateway, ""), &key.name),
            Resource::Backend(_) => self.snapshot.backends.remove(id),
            Resource::Peer(spec) => self.snapshot.mesh.remove_peer(spec),
            Resource::ServicePort(spec) => self.snapshot.mesh.remove_service(spec),
            Resource::Inbound(_) => self.snapshot.mesh.inbound = None,
            Resource::Credentials(_) => self.snapshot.mesh.credentials = None,
            Resource::Policy(_) => {
                self.snapshot.policies.remove(&id);
                self.logins.set_policy(id, None);
            }
            Resource::Route(spec) => {
                self.logins.remove_route(key, spec);
                if let Some(route) = self.routes.get(&id) {
                    self.snapshot.routes.remove(&route.compiled);
                }
            }
        }
    }

    fn remove_listener(&mut self, key: &Key, spec: &ir::Listener) {
        if let Some(frontend) = &spec.frontend {
            for frontend_key in frontend_keys(frontend, spec.port) {
                self.snapshot.frontends.remove(&frontend_key);
            }
            return;
        }
        let port = spec.protocol.port(spec.port);
        self.snapshot.listeners.remove(port, &spec.hostname);
        self.fallbacks.remove(key, spec);
        for port in spec.ports() {
            if let Some(open) = self.snapshot.ports.get_mut(&port) {
                open.listeners -= 1;
                if open.listeners == 0 {
                    self.snapshot.ports.remove(&port);
                }
            }
        }
    }
}

fn id_of(key: &Key) -> Id {
    Id::of(&key.gateway, &key.name)
}

fn frontend_keys(frontend: &ir::Frontend, port: u16) -> impl Iterator<Item = FrontendKey> {
    let is_consumers = frontend.is_consumers;
    frontend.addresses.iter().map(move |address| FrontendKey {
        service: SocketAddr::new(*address, port),
        is_consumers,
    })
}
