//! Resolves backends' names with the system's resolver. Only the first request for a name waits for it.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
};

use foldhash::HashMap;
use portico_ir::{self as ir, is_local};
use portico_net::{Id, limits, socket};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

/// Sweeps after which an unused name is dropped.
const REMEMBERED_SWEEPS: u32 = 60;

/// By a digest of a backend's endpoints.
#[derive(Default)]
pub(crate) struct Resolver(RefCell<HashMap<Id, Rc<Record>>>);

struct Record {
    backend: Arc<ir::Backend>,
    /// The last good answer for each name.
    answers: RefCell<Vec<Vec<SocketAddr>>>,
    /// All the answers and the listed addresses, sorted. `None` until the first lookups have ended.
    addresses: RefCell<Option<Rc<[SocketAddr]>>>,
    state: Cell<State>,
    resolved: Notify,
    unused_sweeps: Cell<u32>,
}

#[derive(Clone, Copy)]
enum State {
    New,
    Resolving,
    FreshUntil(Instant),
}

impl Resolver {
    pub async fn resolve(&self, query: Id, backend: &Arc<ir::Backend>) -> Rc<[SocketAddr]> {
        let record = self
            .0
            .borrow_mut()
            .entry(query)
            .or_insert_with(|| Rc::new(Record::new(backend)))
            .clone();
        record.unused_sweeps.set(0);
        record.keep_fresh();
        if record.addresses.borrow().is_none() {
            let _ = timeout(limits::CONNECT_TIMEOUT, record.resolved.notified()).await;
        }
        record.addresses.borrow().clone().unwrap_or_default()
    }

    /// Refreshes too, so that a request after a quiet spell does not go to an old address.
    pub fn sweep(&self) {
        let mut records = self.0.borrow_mut();
        records.retain(|_, record| record.unused_sweeps.get() < REMEMBERED_SWEEPS);
        for record in records.values() {
            record.unused_sweeps.update(|count| count + 1);
            record.keep_fresh();
        }
    }
}

impl Record {
    fn new(backend: &Arc<ir::Backend>) -> Self {
        Self {
            backend: backend.clone(),
            answers: RefCell::new(vec![Vec::new(); backend.endpoints.names.len()]),
            addresses: RefCell::default(),
            state: Cell::new(State::New),
            resolved: Notify::new(),
            unused_sweeps: Cell::default(),
        }
    }

    fn keep_fresh(self: &Rc<Self>) {
        let is_due = match self.state.get() {
            State::New => true,
            State::Resolving => false,
            State::FreshUntil(expiry) => expiry < Instant::now(),
        };
        if is_due {
            self.state.set(State::Resolving);
            tokio::task::spawn_local(self.clone().refresh());
        }
    }

    async fn refresh(self: Rc<Self>) {
        let endpoints = &self.backend.endpoints;
        for (index, (host, port)) in endpoints.names.iter().enumerate() {
            match tokio::net::lookup_host((&**host, *port)).await {
                Ok(found) => {
                    let allowed = usable(found, endpoints.allow_local);
                    self.answers.borrow_mut()[index] = prefer_reachable(allowed, socket::is_routable);
                }
                Err(error) => tracing::warn!(host = ?host, %error, "cannot resolve a backend's name"),
            }
        }
        let mut all = self.answers.borrow().concat();
        all.extend(&endpoints.addresses);
        all.sort_unstable();
        all.dedup();
        self.addresses.replace(Some(all.into()));
        self.state.set(State::FreshUntil(Instant::now() + limits::DNS_REFRESH));
        self.resolved.notify_waiters();
    }
}

fn usable(found: impl Iterator<Item = SocketAddr>, allow_local: bool) -> Vec<SocketAddr> {
    found.filter(|address| allow_local || !is_local(address.ip())).collect()
}

/// A name may have addresses of a family that this pod lacks. If none can be reached, all stay, and connecting says why.
fn prefer_reachable(mut addresses: Vec<SocketAddr>, is_reachable: impl Fn(SocketAddr) -> bool) -> Vec<SocketAddr> {
    if addresses.iter().any(|address| is_reachable(*address)) {
        addresses.retain(|address| is_reachable(*address));
    }
    addresses
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_lead_to_a_local_address_in_a_cluster() {
        let found = ["127.0.0.1:80", "192.0.2.1:80", "169.254.0.7:80"].map(|text| text.parse().unwrap());
        assert_eq!(super::usable(found.into_iter(), false), [found[1]]);
        assert_eq!(super::usable(found.into_iter(), true).len(), 3);
    }

    #[test]
    fn addresses_with_no_route_are_left_out_while_others_remain() {
        let found: Vec<_> = ["192.0.2.1:80", "[2001:db8::1]:80"]
            .map(|text| text.parse().unwrap())
            .into();
        assert_eq!(
            super::prefer_reachable(found.clone(), |address| address.is_ipv6()),
            [found[1]]
        );
        assert_eq!(super::prefer_reachable(found.clone(), |_| false), found);
    }
}
