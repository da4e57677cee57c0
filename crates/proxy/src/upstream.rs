//! The way to backends. Pools and health belong to an endpoint and TLS identity, and outlive every snapshot.

mod attempts;
mod dns;
mod endpoint;
mod exchange;
mod http1;
mod http2;

use std::{cell::RefCell, net::SocketAddr, ops::Deref, rc::Rc};

use foldhash::HashMap;
use portico_ir::BackendProtocol;
use tokio::{net::TcpStream, time::timeout};

use self::endpoint::Endpoint;
pub(crate) use self::{
    attempts::{Policy, send},
    endpoint::Lease,
    exchange::{Deadline, Exchange},
};
use crate::{
    Stream,
    error::Error,
    limits,
    snapshot::{Backend, Endpoints, Id},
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
    pub async fn addresses<'a>(&self, backend: &'a Backend) -> Addresses<'a> {
        match &backend.endpoints {
            Endpoints::Addresses(addresses) => Addresses::Listed(addresses),
            Endpoints::Dns { host, port, allow_local } => {
                Addresses::Resolved(self.names.get(host, *port, *allow_local).await)
            }
        }
    }

    fn endpoint(&self, backend: &Backend, address: SocketAddr) -> Rc<Endpoint> {
        let key = (address, backend.protocol, backend.tls.as_ref().map(|tls| tls.identity));
        self.endpoints.borrow_mut().entry(key).or_insert_with(|| Endpoint::new(address).into()).clone()
    }

    /// The less loaded of two random endpoints, passing over those that are failing or were tried while others remain.
    pub fn pick(&self, backend: &Backend, addresses: &[SocketAddr], tried: &[SocketAddr]) -> Option<Lease> {
        let count = addresses.len();
        if count < 2 {
            return Some(Lease::new(self.endpoint(backend, *addresses.first()?)));
        }
        let judge = |at: usize| {
            let endpoint = self.endpoint(backend, addresses[at % count]);
            ((tried.contains(&endpoint.address), endpoint.is_failing()), endpoint)
        };
        let first = fastrand::usize(..count);
        let second = first + fastrand::usize(1..count);
        let pair = [judge(first), judge(second)].into_iter();
        let (mut faults, mut best) = pair.min_by_key(|(faults, endpoint)| (*faults, endpoint.load()))?;
        for at in (second + 1..).take(count.min(64)) {
            if faults == (false, false) {
                break;
            }
            let other = judge(at);
            if other.0 < faults {
                (faults, best) = other;
            }
        }
        Some(Lease::new(best))
    }

    /// Closes connections that are stale, and forgets what is no longer used.
    pub fn sweep(&self) {
        self.endpoints.borrow_mut().retain(|_, endpoint| endpoint.sweep());
        self.names.sweep();
        self.budgets.sweep();
    }
}

pub(crate) async fn connect(worker: &Worker, address: SocketAddr, tls: Option<&Connector>) -> Result<Stream, Error> {
    timeout(limits::CONNECT_TIMEOUT, open(worker, address, tls)).await.unwrap_or(Err(Error::ConnectTimeout))
}

async fn open(worker: &Worker, address: SocketAddr, tls: Option<&Connector>) -> Result<Stream, Error> {
    let failed = |kind: Error| {
        move |error| {
            tracing::debug!(%address, %error, "{kind}");
            kind
        }
    };
    let stream = TcpStream::connect(address).await.map_err(failed(Error::ConnectFailed))?;
    stream.set_nodelay(true).map_err(failed(Error::ConnectFailed))?;
    socket2::SockRef::from(&stream).set_tcp_keepalive(&socket::KEEPALIVE).map_err(failed(Error::ConnectFailed))?;
    worker.counters.backend_connections.increment();
    match tls {
        Some(connector) => connector.connect(stream).await.map_err(failed(Error::BackendTls)),
        None => Ok(Stream::Left(stream)),
    }
}
