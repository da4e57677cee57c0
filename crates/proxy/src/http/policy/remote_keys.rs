//! Key sets that are fetched from a URL.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;
use portico_ir::jwks::{self, Key};
use tokio::{sync::Notify, time::Instant};

use super::server::Server;
use crate::{limits, snapshot::Id, worker::Worker};

const FRESH: Duration = Duration::from_secs(300);
/// How long keys are used while their server is down.
const STALE: Duration = Duration::from_secs(3600);
/// Anyone can make up a key id, so fetches are spaced.
const SPACING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct RemoteKeys(RefCell<HashMap<Id, Rc<Entry>>>);

#[derive(Default)]
struct Entry {
    keys: RefCell<Option<(Rc<[Key]>, Instant)>>,
    attempted: Cell<Option<Instant>>,
    is_fetching: Cell<bool>,
    fetched: Notify,
}

impl RemoteKeys {
    /// `None` when there are none to be had.
    pub async fn get(&self, worker: &Rc<Worker>, server: &Server, id: Option<&str>) -> Option<Rc<[Key]>> {
        let entry = self.0.borrow_mut().entry(server.id).or_default().clone();
        let usable = || {
            entry
                .keys
                .borrow()
                .clone()
                .filter(|(_, fetched)| fetched.elapsed() < STALE)
        };
        // In a task of its own, so that a client which hangs up cannot cancel it for the others.
        let fetch = || {
            let (entry, worker, server) = (entry.clone(), worker.clone(), server.clone());
            tokio::task::spawn_local(async move { entry.fetch(&worker, &server).await })
        };
        let known = usable().filter(|(keys, _)| id.is_none() || keys.iter().any(|key| key.id.as_deref() == id));
        let is_fresh = known.as_ref().is_some_and(|(_, fetched)| fetched.elapsed() < FRESH);
        if !is_fresh && entry.is_due() && !entry.is_fetching.replace(true) {
            fetch();
        }
        if known.is_none() && entry.is_fetching.get() {
            entry.fetched.notified().await;
        }
        usable().map(|(keys, _)| keys)
    }

    pub fn sweep(&self) {
        self.0.borrow_mut().retain(|_, entry| {
            Rc::strong_count(entry) > 1 || entry.attempted.get().is_some_and(|at| at.elapsed() < STALE)
        });
    }
}

impl Entry {
    fn is_due(&self) -> bool {
        self.attempted.get().is_none_or(|at| at.elapsed() > SPACING)
    }

    /// Requests that wait together share one fetch.
    async fn fetch(&self, worker: &Worker, server: &Server) {
        let fetched = server
            .call(worker, None, limits::CONNECT_TIMEOUT)
            .await
            .map_err(|error| error.reason());
        match fetched.and_then(|json| jwks::parse(&json)) {
            Ok(keys) => drop(self.keys.replace(Some((keys.into(), Instant::now())))),
            Err(cause) => tracing::warn!(cause, "cannot fetch a key set"),
        }
        self.attempted.set(Some(Instant::now()));
        self.is_fetching.set(false);
        self.fetched.notify_waiters();
    }
}
