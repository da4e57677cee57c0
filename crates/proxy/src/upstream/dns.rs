//! Resolves backends' names with the system's resolver. Only the first request for a name waits for it.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
};

use foldhash::HashMap;
use portico_ir::{self as ir, is_local};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use crate::{limits, snapshot::Id};

/// Sweeps after which an unused name is dropped.
const MEMORY: u32 = 60;

/// By a digest of the endpoints.
#[derive(Default)]
pub(super) struct Names(RefCell<HashMap<Id, Rc<Record>>>);

struct Record {
    backend: Arc<ir::Backend>,
    /// The last good answer for each name.
    answers: RefCell<Vec<Rc<[SocketAddr]>>>,
    addresses: RefCell<Option<Rc<[SocketAddr]>>>,
    expiry: Cell<Option<Instant>>,
    is_resolving: Cell<bool>,
    resolved: Notify,
    unused_sweeps: Cell<u32>,
}

impl Names {
    pub async fn get(&self, query: Id, backend: &Arc<ir::Backend>) -> Rc<[SocketAddr]> {
        let record = self
            .0
            .borrow_mut()
            .entry(query)
            .or_insert_with(|| Record::new(backend).into())
            .clone();
        record.unused_sweeps.set(0);
        record.keep_fresh();
        if record.addresses.borrow().is_none() {
            let _ = Box::pin(timeout(limits::CONNECT_TIMEOUT, record.resolved.notified())).await;
        }
        record.addresses.borrow().clone().unwrap_or_default()
    }

    /// Refreshes too, so that a request after a quiet spell does not go to an old address.
    pub fn sweep(&self) {
        self.0.borrow_mut().retain(|_, record| {
            record.unused_sweeps.update(|count| count + 1);
            record.keep_fresh();
            record.unused_sweeps.get() < MEMORY
        });
    }
}

impl Record {
    fn new(backend: &Arc<ir::Backend>) -> Self {
        let answers = vec![Rc::default(); backend.endpoints.names.len()].into();
        let (addresses, expiry, is_resolving, resolved, unused_sweeps) = Default::default();
        Self {
            backend: backend.clone(),
            answers,
            addresses,
            expiry,
            is_resolving,
            resolved,
            unused_sweeps,
        }
    }

    fn keep_fresh(self: &Rc<Self>) {
        if self.expiry.get() < Some(Instant::now()) && !self.is_resolving.replace(true) {
            tokio::task::spawn_local(self.clone().refresh());
        }
    }

    async fn refresh(self: Rc<Self>) {
        let endpoints = &self.backend.endpoints;
        for (at, (host, port)) in endpoints.names.iter().enumerate() {
            match tokio::net::lookup_host((&**host, *port)).await {
                Ok(found) => self.answers.borrow_mut()[at] = usable(found, endpoints.allow_local),
                Err(error) => tracing::warn!(host = ?host, %error, "cannot resolve a backend's name"),
            }
        }
        let all = usable(
            self.answers
                .borrow()
                .iter()
                .flat_map(|answer| answer.iter())
                .chain(&endpoints.addresses)
                .copied(),
            true,
        );
        self.addresses.replace(Some(all));
        self.expiry.set(Some(Instant::now() + limits::DNS_REFRESH));
        self.is_resolving.set(false);
        self.resolved.notify_waiters();
    }
}

fn usable(found: impl Iterator<Item = SocketAddr>, allow_local: bool) -> Rc<[SocketAddr]> {
    let mut addresses: Vec<_> = found.filter(|address| allow_local || !is_local(address.ip())).collect();
    addresses.sort_unstable();
    addresses.dedup();
    addresses.into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_cannot_lead_to_a_local_address_in_a_cluster() {
        let found = ["127.0.0.1:80", "192.0.2.1:80", "169.254.0.7:80"].map(|text| text.parse().unwrap());
        assert_eq!(*super::usable(found.into_iter(), false), [found[1]]);
        assert_eq!(super::usable(found.into_iter(), true).len(), 3);
    }
}
