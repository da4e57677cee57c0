//! What one thread knows of the backends.

use std::{cell::RefCell, net::SocketAddr, ops::Deref, rc::Rc, sync::Arc, time::Duration};

use portico_http::Error;
use portico_net::{Id, Stream, limits, rarely, tls::mesh::Credentials};

use crate::{
    Caller, Delivery,
    backend::{Backend, Backends},
    balance::Balancer,
    connector::{Connector, Counters, Origin, Way},
    dns::Resolver,
    endpoint::Endpoints,
    retry_budget::RetryBudgets,
};

/// For each backend that has any, the endpoints that fail their health check, sorted.
pub type FailingEndpoints = imbl::HashMap<Id, Arc<[SocketAddr]>>;

#[derive(Default)]
pub struct Upstreams {
    /// Those of the newest snapshot, for work that outlives the one that it began with.
    backends: RefCell<Backends>,
    failing: RefCell<FailingEndpoints>,
    resolver: Resolver,
    pub(crate) endpoints: Endpoints,
    pub(crate) balancer: Balancer,
    pub(crate) retry_budgets: RetryBudgets,
    pub(crate) origin: Origin,
}

/// Sorted.
pub(crate) enum Addresses<'a> {
    Listed(&'a [SocketAddr]),
    Computed(Rc<[SocketAddr]>),
}

impl Deref for Addresses<'_> {
    type Target = [SocketAddr];

    fn deref(&self) -> &[SocketAddr] {
        match self {
            Self::Listed(addresses) => addresses,
            Self::Computed(addresses) => addresses,
        }
    }
}

impl Upstreams {
    pub fn new(counters: Arc<Counters>) -> Self {
        Self {
            origin: Origin {
                counters,
                ..Origin::default()
            },
            ..Self::default()
        }
    }

    pub fn set_origin(&self, is_sidecar: bool, credentials: Option<Arc<Credentials>>) {
        self.origin.is_sidecar.set(is_sidecar);
        self.origin.credentials.replace(credentials);
    }

    pub fn set_backends(&self, backends: Backends) {
        self.backends.replace(backends);
    }

    pub fn set_failing(&self, failing: FailingEndpoints) {
        self.failing.replace(failing);
    }

    pub(crate) fn backends(&self) -> Backends {
        self.backends.borrow().clone()
    }

    /// The backend as it is now.
    pub fn backend(&self, id: Id) -> Option<Arc<Backend>> {
        self.backends.borrow().get(id).cloned()
    }

    pub(crate) fn failing(&self, backend: &Backend) -> Option<Arc<[SocketAddr]>> {
        backend.settings().health_check.as_ref()?;
        self.failing.borrow().get(&backend.id).cloned()
    }

    pub(crate) async fn all_addresses<'a>(&self, backend: &'a Backend) -> Addresses<'a> {
        match backend.dns_query {
            None => Addresses::Listed(&backend.addresses),
            Some(query) => Addresses::Computed(rarely(|| self.resolver.resolve(query, &backend.spec)).await),
        }
    }

    /// Leaves out those that fail their health check.
    pub(crate) async fn healthy_addresses<'a>(&self, backend: &'a Backend) -> Addresses<'a> {
        let all = self.all_addresses(backend).await;
        let Some(failing) = self.failing(backend) else {
            return all;
        };
        let healthy = all.iter().filter(|address| failing.binary_search(address).is_err());
        Addresses::Computed(healthy.copied().collect())
    }

    /// Whether this is one of the backend's healthy endpoints.
    pub async fn has_endpoint(&self, backend: &Backend, address: SocketAddr) -> bool {
        self.healthy_addresses(backend).await.binary_search(&address).is_ok()
    }

    /// Connects to the endpoint at this place in a backend's list, which is the same on every replica. It wraps around.
    pub async fn connect_to_nth(&self, backend: &Backend, index: usize) -> Result<Stream, Error> {
        let addresses = self.healthy_addresses(backend).await;
        let index = index.checked_rem(addresses.len()).ok_or(Error::NoEndpoints)?;
        let connector = self.connector(backend, addresses[index], None, limits::CONNECT_TIMEOUT);
        connector.connect().await
    }

    pub(crate) fn connector<'a>(
        &'a self,
        backend: &'a Backend,
        address: SocketAddr,
        caller: Option<Caller>,
        timeout: Duration,
    ) -> Connector<'a> {
        Connector {
            address,
            way: backend.identity_of(address).map_or(Way::Plain, Way::Mesh),
            preamble: backend.preamble(caller),
            tls: backend.tls.as_deref(),
            protocol: None,
            timeout,
            origin: &self.origin,
        }
    }

    /// Connects to an address that is no backend's.
    pub async fn connect_to(&self, address: SocketAddr, delivery: Option<&Delivery>) -> Result<Stream, Error> {
        Connector {
            address,
            way: delivery.map_or(Way::Plain, Way::Delivery),
            preamble: None,
            tls: None,
            protocol: None,
            timeout: limits::CONNECT_TIMEOUT,
            origin: &self.origin,
        }
        .connect()
        .await
    }

    /// Closes every connection that carries no request, to free its file.
    pub fn close_idle(&self) {
        self.endpoints.close_idle();
    }

    /// Closes connections that are stale, and forgets what is no longer used.
    pub fn sweep(&self) {
        self.endpoints.sweep();
        self.resolver.sweep();
        self.retry_budgets.sweep();
        self.balancer.sweep();
    }
}
