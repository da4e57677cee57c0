//! Key sets that are fetched from a URL.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    time::Duration,
};

use foldhash::HashMap;
use portico_ir::jwks::{self, Key};
use portico_net::{Id, limits};
use portico_upstream::{Upstreams, side_call::Server};
use tokio::{sync::Notify, time::Instant};

const FRESH_FOR: Duration = Duration::from_secs(300);
/// How long keys are used while their server is down.
const USABLE_FOR: Duration = Duration::from_secs(3600);
/// Anyone can make up a key id, so fetches are spaced.
const FETCH_SPACING: Duration = Duration::from_secs(1);

/// One thread's.
pub(crate) struct KeySets {
    upstreams: Rc<Upstreams>,
    /// By URL.
    entries: RefCell<HashMap<Id, Rc<Entry>>>,
}

#[derive(Default)]
struct Entry {
    latest: RefCell<Option<KeySet>>,
    fetch: Cell<Fetch>,
    fetched: Notify,
}

#[derive(Clone)]
struct KeySet {
    keys: Rc<[Key]>,
    fetched_at: Instant,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Fetch {
    #[default]
    Never,
    Running,
    EndedAt(Instant),
}

impl KeySet {
    fn has_key(&self, id: Option<&str>) -> bool {
        id.is_none() || self.keys.iter().any(|key| key.id.as_deref() == id)
    }
}

impl KeySets {
    pub fn new(upstreams: Rc<Upstreams>) -> Self {
        Self {
            upstreams,
            entries: RefCell::default(),
        }
    }

    /// It waits for a fetch only if the key is not known. `None` means that there are no keys to be had.
    pub async fn get(&self, server: &Server, key_id: Option<&str>) -> Option<Rc<[Key]>> {
        let entry = self.entries.borrow_mut().entry(server.id).or_default().clone();
        let with_key = entry.usable().filter(|set| set.has_key(key_id));
        let is_fresh = with_key
            .as_ref()
            .is_some_and(|set| set.fetched_at.elapsed() < FRESH_FOR);
        if !is_fresh && entry.may_fetch() {
            entry.fetch.set(Fetch::Running);
            // It has a task of its own, so that a client which hangs up cannot cancel it for the others.
            tokio::task::spawn_local(entry.clone().fetch(self.upstreams.clone(), server.clone()));
        }
        if with_key.is_none() && entry.fetch.get() == Fetch::Running {
            entry.fetched.notified().await;
        }
        entry.usable().map(|set| set.keys)
    }

    pub fn sweep(&self) {
        self.entries.borrow_mut().retain(|_, entry| match entry.fetch.get() {
            Fetch::Never => false,
            Fetch::Running => true,
            Fetch::EndedAt(end) => end.elapsed() < USABLE_FOR,
        });
    }
}

impl Entry {
    fn usable(&self) -> Option<KeySet> {
        self.latest
            .borrow()
            .clone()
            .filter(|set| set.fetched_at.elapsed() < USABLE_FOR)
    }

    fn may_fetch(&self) -> bool {
        match self.fetch.get() {
            Fetch::Never => true,
            Fetch::Running => false,
            Fetch::EndedAt(end) => end.elapsed() > FETCH_SPACING,
        }
    }

    async fn fetch(self: Rc<Self>, upstreams: Rc<Upstreams>, server: Server) {
        let keys = match server.get(&upstreams, limits::CONNECT_TIMEOUT).await {
            Ok(json) => jwks::parse(&json),
            Err(error) => Err(error.reason()),
        };
        match keys {
            Ok(keys) => {
                *self.latest.borrow_mut() = Some(KeySet {
                    keys: keys.into(),
                    fetched_at: Instant::now(),
                })
            }
            Err(cause) => tracing::warn!(cause, "cannot fetch a key set"),
        }
        self.fetch.set(Fetch::EndedAt(Instant::now()));
        self.fetched.notify_waiters();
    }
}
