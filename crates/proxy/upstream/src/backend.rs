//! A backend, ready to be connected to.

use std::{
    hint::black_box,
    net::SocketAddr,
    sync::{Arc, LazyLock, atomic::AtomicU32},
    time::Duration,
};

use portico_http::Error;
use portico_ir::{self as ir, BackendProtocol, InField, InvalidSetting, SpiffeId};
use portico_net::{Id, ShardedMap, SharedState, limits, rarely, tls};
use smallvec::SmallVec;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, timeout_at},
};

use crate::{
    activator::{Activator, Workload},
    preamble::{Caller, Preamble, Tunnel},
    session::SessionPersistence,
    slow_start::SlowStart,
};

pub struct Backend {
    pub id: Id,
    pub(crate) protocol: BackendProtocol,
    pub(crate) tls: Option<Arc<tls::Connector>>,
    /// Stands for all that is said on a connection before its first request. Only equal ones share connections.
    pub(crate) greeting: Option<Id>,
    tunnel: Option<Box<Tunnel>>,
    pub(crate) slow_start: Option<Box<SlowStart>>,
    pub(crate) spec: Arc<ir::Backend>,
    /// This and `settings` are copied from the spec, which saves a request two cache misses.
    pub(crate) addresses: SmallVec<[SocketAddr; 1]>,
    settings: Option<Arc<ir::BackendSettings>>,
    /// Whether some endpoints are nearer than others.
    pub(crate) has_nearby: bool,
    has_identities: bool,
    /// Stands for the endpoints, if some are names.
    pub(crate) dns_query: Option<Id>,
    pub session: Option<Box<SessionPersistence>>,
    capacity: Option<Arc<Capacity>>,
    /// Set if it scales with demand.
    pub(crate) workload: Option<Arc<Workload>>,
    /// How many requests each of the addresses has, if that is capped.
    pub(crate) concurrency: Box<[Arc<AtomicU32>]>,
}

/// A limit on a backend's requests, which all threads share.
struct Capacity {
    active: Arc<Semaphore>,
    pending: Semaphore,
}

impl Backend {
    /// With none of the state that outlives a snapshot, so it is cheap to make.
    pub fn plain(id: Id, spec: Arc<ir::Backend>, tls: Option<Arc<tls::Connector>>) -> Self {
        let has_names = !spec.endpoints.names.is_empty();
        let mut greeting = tls.as_ref().map(|tls| tls.identity);
        if let Some(version) = spec.settings.as_ref().and_then(|settings| settings.proxy_protocol) {
            greeting = Some(Id::of_settings(&(greeting, version)));
        }
        Self {
            id,
            greeting,
            tunnel: None,
            slow_start: None,
            protocol: spec.protocol,
            tls,
            addresses: spec.endpoints.addresses[..].into(),
            settings: spec.settings.clone(),
            has_nearby: !spec.endpoints.nearby.is_empty(),
            has_identities: !spec.endpoints.identities.is_empty(),
            dns_query: has_names.then(|| Id::of_settings(&(id, &spec.endpoints))),
            spec,
            session: None,
            capacity: None,
            workload: None,
            concurrency: Box::default(),
        }
    }

    /// One address as it is: a pod's, or a Service's for Kubernetes to balance.
    pub fn direct(address: SocketAddr, identity: Option<&SpiffeId>) -> Self {
        let endpoints = ir::Endpoints {
            addresses: vec![address],
            identities: identity.map(|own| (address.ip(), own.clone())).into_iter().collect(),
            ..ir::Endpoints::default()
        };
        let spec = ir::Backend {
            protocol: BackendProtocol::SameHttp,
            tls: None,
            endpoints,
            settings: None,
        };
        Self::plain(Id::default(), Arc::new(spec), None)
    }

    /// A sidecar's own application. Its callers know of no proxy, so it may be silent for as long as it likes.
    pub fn application(address: SocketAddr) -> Self {
        let settings = ir::BackendSettings {
            idle_timeout_ms: Some(limits::PASSTHROUGH_IDLE.as_millis() as u32),
            ..ir::BackendSettings::default()
        };
        Self {
            settings: Some(Arc::new(settings)),
            // Its connections are not those that the pod makes to itself through a Service.
            greeting: Some(Id::default()),
            ..Self::direct(address, None)
        }
    }

    /// The one that the endpoint must show, if it is in the mesh.
    pub(crate) fn identity_of(&self, address: SocketAddr) -> Option<&SpiffeId> {
        if self.has_identities {
            self.spec.endpoints.identity_of(address)
        } else {
            None
        }
    }

    /// The same server, through an HTTP proxy.
    pub(crate) fn through(&self, proxy: ir::Endpoints, tunnel: Tunnel) -> Self {
        let spec = ir::Backend {
            protocol: self.protocol,
            tls: self.spec.tls.clone(),
            endpoints: proxy,
            settings: None,
        };
        Self {
            greeting: Some(Id::of_settings(&(self.greeting, &tunnel.authority))),
            tunnel: Some(Box::new(tunnel)),
            ..Self::plain(Id::default(), Arc::new(spec), self.tls.clone())
        }
    }

    pub(crate) fn preamble(&self, caller: Option<Caller>) -> Option<Preamble<'_>> {
        // Nearly always there is nothing to say, and this spares a look at the settings.
        self.greeting?;
        match &self.tunnel {
            Some(tunnel) => Some(Preamble::Connect(tunnel)),
            None => Some(Preamble::Proxy(self.settings().proxy_protocol?, caller)),
        }
    }

    /// With thousands of backends, each part of one misses the cache. Asked for together, the waits overlap.
    pub fn prefetch(&self) {
        black_box((self.protocol, self.addresses.len(), self.dns_query.is_some()));
        black_box((self.tls.is_some(), self.settings.is_some(), self.workload.is_some()));
    }

    pub fn settings(&self) -> &ir::BackendSettings {
        static DEFAULT: LazyLock<ir::BackendSettings> = LazyLock::new(Default::default);
        self.settings.as_deref().unwrap_or(&DEFAULT)
    }

    /// Whether it has an endpoint, or may get one from DNS or by being woken.
    pub fn may_have_endpoints(&self) -> bool {
        !self.addresses.is_empty() || self.dns_query.is_some() || self.workload.is_some()
    }

    pub(crate) fn connect_timeout(&self, default_ms: Option<u64>) -> Duration {
        match self.settings().timeouts.connect_ms.or(default_ms) {
            Some(millis) => Duration::from_millis(millis),
            None => limits::CONNECT_TIMEOUT,
        }
    }

    /// Waits for room under the backend's limit. If it has none, no permit is needed.
    pub(crate) async fn acquire_permit(
        &self,
        deadline: Option<Instant>,
    ) -> Result<Option<OwnedSemaphorePermit>, Error> {
        let Some(capacity) = &self.capacity else {
            return Ok(None);
        };
        if let Ok(permit) = capacity.active.clone().try_acquire_owned() {
            return Ok(Some(permit));
        }
        let _waiting = capacity.pending.try_acquire().map_err(|_| Error::Overloaded)?;
        let deadline = deadline.unwrap_or_else(|| Instant::now() + limits::PENDING_TIMEOUT);
        match rarely(|| timeout_at(deadline, capacity.active.clone().acquire_owned())).await {
            Ok(Ok(permit)) => Ok(Some(permit)),
            Ok(Err(_)) | Err(_) => Err(Error::Overloaded),
        }
    }
}

/// The backends of one snapshot. Cloning it is cheap.
#[derive(Clone, Default)]
pub struct Backends {
    all: ShardedMap<Id, Arc<Backend>>,
    /// Those that have a health check.
    checked: ShardedMap<Id, ()>,
}

impl Backends {
    pub fn get(&self, id: Id) -> Option<&Arc<Backend>> {
        self.all.get(&id)
    }

    pub fn insert(&mut self, backend: Backend) {
        if backend.settings().health_check.is_some() {
            self.checked.insert(backend.id, ());
        }
        self.all.insert(backend.id, Arc::new(backend));
    }

    pub fn remove(&mut self, id: Id) {
        self.all.remove(&id);
        self.checked.remove(&id);
    }

    pub(crate) fn checked(&self) -> impl Iterator<Item = Id> {
        self.checked.keys().copied()
    }

    pub(crate) fn health_check(&self, id: Id) -> Option<&ir::HealthCheck> {
        self.get(id)?.settings().health_check.as_ref()
    }
}

/// Compiles backends, and hands each the state that its predecessor had.
#[derive(Default)]
pub struct BackendBuilder {
    connectors: SharedState<tls::Connector>,
    capacities: SharedState<Capacity>,
    concurrency: SharedState<AtomicU32>,
    arrivals: SharedState<Instant>,
    pub activator: Arc<Activator>,
}

impl BackendBuilder {
    pub fn build(&mut self, id: Id, spec: &Arc<ir::Backend>) -> Result<Backend, InvalidSetting> {
        let mut connector = None;
        if let Some(tls) = &spec.tls {
            connector = Some(tls::Connector::shared(tls, spec.protocol, &mut self.connectors).in_field("validation")?);
        }
        let mut backend = Backend::plain(id, spec.clone(), connector);
        let Some(settings) = &spec.settings else {
            return Ok(backend);
        };
        if let Some(session) = &settings.session {
            backend.session = Some(Box::new(SessionPersistence::new(session)?));
        }
        // A consistent hash must give the same endpoint each time.
        let is_hashed = !matches!(
            settings.balancer,
            ir::Balancer::LeastRequest | ir::Balancer::RoundRobin | ir::Balancer::Random
        );
        if let Some(millis) = settings.slow_start_ms
            && !is_hashed
        {
            let window = Duration::from_millis(millis.max(1));
            let slow_start = SlowStart::new(id, &backend.addresses, window, &mut self.arrivals);
            backend.slow_start = Some(Box::new(slow_start));
        }
        if let Some(limit) = settings.capacity {
            backend.capacity = Some(self.capacities.get_or_make(Id::of_settings(&(id, limit)), || Capacity {
                active: Arc::new(Semaphore::new(limit.active as usize)),
                pending: Semaphore::new(limit.pending as usize),
            }));
        }
        if let Some(scaling) = &settings.scaling {
            backend.workload = Some(self.activator.workload(&scaling.workload));
            if scaling.max_concurrency.is_some() {
                let count_of = |address| {
                    self.concurrency
                        .get_or_make(Id::of_settings(&(&scaling.workload, address)), AtomicU32::default)
                };
                backend.concurrency = spec.endpoints.addresses.iter().map(count_of).collect();
            }
        }
        Ok(backend)
    }
}
