//! Resolves backends' names with the system's resolver. Only the first request for a name waits for it.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    rc::Rc,
};

use foldhash::HashMap;
use portico_ir::{Name, is_local};
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use crate::limits;

/// Sweeps after which an unused name is dropped.
const MEMORY: u32 = 60;

type Query = (Name, u16, bool);

#[derive(Default)]
pub(super) struct Names(RefCell<HashMap<Query, Rc<Record>>>);

#[derive(Default)]
struct Record {
    addresses: RefCell<Option<Rc<[SocketAddr]>>>,
    expiry: Cell<Option<Instant>>,
    is_resolving: Cell<bool>,
    resolved: Notify,
    unused_sweeps: Cell<u32>,
}

impl Names {
    pub async fn get(&self, host: &Name, port: u16, allow_local: bool) -> Rc<[SocketAddr]> {
        let query = (host.clone(), port, allow_local);
        let record = self.0.borrow_mut().entry(query.clone()).or_default().clone();
        record.unused_sweeps.set(0);
        if record.expiry.get() < Some(Instant::now()) && !record.is_resolving.replace(true) {
            tokio::task::spawn_local(refresh(record.clone(), query));
        }
        if record.addresses.borrow().is_none() {
            let _ = Box::pin(timeout(limits::CONNECT_TIMEOUT, record.resolved.notified())).await;
        }
        record.addresses.borrow().clone().unwrap_or_default()
    }

    /// Refreshes too, so that a request after a quiet spell does not go to an old address.
    pub fn sweep(&self) {
        self.0.borrow_mut().retain(|query, record| {
            record.unused_sweeps.update(|count| count + 1);
            if record.expiry.get() < Some(Instant::now()) && !record.is_resolving.replace(true) {
                tokio::task::spawn_local(refresh(record.clone(), query.clone()));
            }
            record.unused_sweeps.get() < MEMORY
        });
    }
}

/// A failed lookup keeps the last good answer.
async fn refresh(record: Rc<Record>, (host, port, allow_local): Query) {
    match tokio::net::lookup_host((&*host, port)).await {
        Ok(found) => drop(record.addresses.replace(Some(usable(found, allow_local)))),
        Err(error) => {
            tracing::warn!(host = ?host, %error, "cannot resolve a backend's name");
            record.addresses.borrow_mut().get_or_insert_default();
        }
    }
    record.expiry.set(Some(Instant::now() + limits::DNS_REFRESH));
    record.is_resolving.set(false);
    record.resolved.notify_waiters();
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
