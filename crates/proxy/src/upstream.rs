//! The way to backends. Pools and health belong to an endpoint and TLS identity, and outlive every snapshot.

mod attempts;
mod balance;
mod dns;
mod endpoint;
mod exchange;
mod health;
pub(crate) mod http1;
mod http2;
pub(crate) mod unary;

use std::{cell::RefCell, net::SocketAddr, ops::Deref, rc::Rc, time::Duration};

use foldhash::HashMap;
use portico_ir::BackendProtocol;
use tokio::{net::TcpStream, time::timeout};

use self::endpoint::Endpoint;
pub(crate) use self::{
    attempts::{Policy, send},
    balance::hash,
    endpoint::Lease,
    exchange::{Deadline, Exchange},
    health::{Prober, Verdicts},
};
use crate::{
    Stream,
    error::Error,
    snapshot::{Backend, Id},
    socket,
    tls::Connector,
    worker::Worker,
};

type EndpointKey = (SocketAddr, BackendProtocol, Option<Id>);

#[derive(Default)]
pub(crate) struct Upstreams {
    endpoints: RefCell<HashMap<EndpointKey, Rc<Endpoint>>>,
    names: dns::Names,
    budgets: attempts::Budgets,
    /// Where round robin is, by backend.
    turns: RefCell<HashMap<Id, (usize, bool)>>,
    pub verdicts: RefCell<Verdicts>,
}

/// Sorted.
pub(crate) enum Addresses<'a> {
    Listed(&'a [SocketAddr]),
    Resolved(Rc<[SocketAddr]>),
}

impl Deref for Addresses<'_> {
    type Target = [SocketAddr];

    fn deref(&self) -> &[SocketAddr] {
        match self {
            Addresses::Listed(addresses) => addresses,
            Addresses::Resolved(addresses) => addresses,
        }
    }
}

impl Upstreams {
    /// Leaves out those that fail their health check.
    pub async fn addresses<'a>(&self, backend: &'a Backend) -> Addresses<'a> {
        let all = self.all_addresses(backend).await;
        match backend
            .settings()
            .health_check
            .as_ref()
            .and_then(|_| self.verdicts.borrow().get(&backend.id).cloned())
        {
            Some(failing) => Addresses::Resolved(
                all.iter()
                    .filter(|address| failing.binary_search(address).is_err())
                    .copied()
                    .collect(),
            ),
            None => all,
        }
    }

    async fn all_addresses<'a>(&self, backend: &'a Backend) -> Addresses<'a> {
        match &backend.query {
            None => Addresses::Listed(&backend.addresses),
            Some(query) => Addresses::Resolved(self.names.get(*query, &backend.spec).await),
        }
    }

    fn endpoint(&self, backend: &Backend, address: SocketAddr) -> Rc<Endpoint> {
        let key = (address, backend.protocol, backend.tls.as_ref().map(|tls| tls.identity));
        self.endpoints
            .borrow_mut()
            .entry(key)
            .or_insert_with(|| Endpoint::new(address).into())
            .clone()
    }

    /// Whether any of these, which are sorted, has had a request lately.
    fn has_used(&self, addresses: &[SocketAddr]) -> bool {
        self.endpoints
            .borrow()
            .keys()
            .any(|(address, ..)| addresses.binary_search(address).is_ok())
    }

    /// Closes connections that are stale, and forgets what is no longer used.
    pub fn sweep(&self) {
        self.endpoints.borrow_mut().retain(|_, endpoint| endpoint.sweep());
        self.names.sweep();
        self.budgets.sweep();
        self.turns
            .borrow_mut()
            .retain(|_, (_, is_used)| std::mem::take(is_used));
    }
}

pub(crate) async fn connect(
    worker: &Worker,
    address: SocketAddr,
    tls: Option<&Connector>,
    patience: Duration,
) -> Result<Stream, Error> {
    timeout(patience, open(worker, address, tls))
        .await
        .unwrap_or(Err(Error::ConnectTimeout))
}

async fn open(worker: &Worker, address: SocketAddr, tls: Option<&Connector>) -> Result<Stream, Error> {
    let failed = |kind: Error| {
        move |error| {
            tracing::debug!(%address, %error, "{kind}");
            kind
        }
    };
    let stream = TcpStream::connect(address)
        .await
        .map_err(failed(Error::ConnectFailed))?;
    stream.set_nodelay(true).map_err(failed(Error::ConnectFailed))?;
    socket2::SockRef::from(&stream)
        .set_tcp_keepalive(&socket::KEEPALIVE)
        .map_err(failed(Error::ConnectFailed))?;
    worker.counters.backend_connections.increment();
    match tls {
        Some(connector) => connector.connect(stream).await.map_err(failed(Error::BackendTls)),
        None => Ok(Stream::Left(stream)),
    }
}
