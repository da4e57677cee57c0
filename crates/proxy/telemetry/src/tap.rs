//! Hands requests to whoever watches them live. A watcher that falls behind loses requests, and delays none.

use std::{
    cell::RefCell,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering},
    },
};

use portico_ir::tail::{Event, Filter, Request, Route, without_parameters};
use tokio::sync::{mpsc, watch};

use crate::entry::{Entry, MAX_METHOD_BYTES};

const MOST_WATCHERS: usize = 16;
/// For each watcher, between two calls of [`Tail::take`].
const MOST_WAITING: usize = 1024;

/// A proxy's watchers.
#[derive(Clone)]
pub struct Tap {
    watchers: watch::Sender<Vec<Arc<Watcher>>>,
    threads: usize,
}

struct Watcher {
    filter: Filter,
    requests: mpsc::Sender<Box<Request>>,
    lost: AtomicU64,
    /// How many of the traffic threads know of it.
    threads: AtomicUsize,
}

impl Tap {
    pub fn new(threads: usize) -> Self {
        Self {
            watchers: watch::Sender::default(),
            threads,
        }
    }

    /// `None` if there are too many watchers.
    pub fn watch(&self, filter: Filter) -> Option<Tail> {
        let (sender, requests) = mpsc::channel(MOST_WAITING);
        let watcher = Arc::new(Watcher {
            filter,
            requests: sender,
            lost: AtomicU64::new(0),
            threads: AtomicUsize::new(0),
        });
        let has_room = self.watchers.send_if_modified(|watchers| {
            let has_room = watchers.len() < MOST_WATCHERS;
            if has_room {
                watchers.push(watcher.clone());
            }
            has_room
        });
        has_room.then(|| Tail {
            tap: self.clone(),
            watcher,
            requests,
            has_started: false,
        })
    }
}

/// One watcher's end. It stops watching when it is dropped.
pub struct Tail {
    tap: Tap,
    watcher: Arc<Watcher>,
    requests: mpsc::Receiver<Box<Request>>,
    has_started: bool,
}

impl Tail {
    /// What has happened since the last call. It never waits, so no traffic thread has to wake it.
    pub fn take(&mut self) -> Vec<Event> {
        let mut events = Vec::new();
        if !self.has_started {
            if self.watcher.threads.load(Ordering::Acquire) < self.tap.threads {
                return events;
            }
            self.has_started = true;
            events.push(Event::Started);
        }
        for _ in 0..MOST_WAITING {
            let Ok(request) = self.requests.try_recv() else {
                break;
            };
            events.push(Event::Request(request));
        }
        let lost = self.watcher.lost.swap(0, Ordering::Relaxed);
        if lost > 0 {
            events.push(Event::Lost(lost));
        }
        events
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        let watchers = &self.tap.watchers;
        watchers.send_modify(|watchers| watchers.retain(|other| !Arc::ptr_eq(other, &self.watcher)));
    }
}

/// One traffic thread's copy of the watchers.
#[derive(Default)]
pub struct ThreadTap(RefCell<Vec<Arc<Watcher>>>);

impl ThreadTap {
    /// It never returns, and sleeps while no watcher comes or goes.
    pub async fn follow(&self, tap: Tap) {
        let mut changes = tap.watchers.subscribe();
        loop {
            let watchers = changes.borrow_and_update().clone();
            let earlier = self.0.replace(watchers.clone());
            for watcher in watchers {
                if !earlier.iter().any(|known| Arc::ptr_eq(known, &watcher)) {
                    watcher.threads.fetch_add(1, Ordering::Release);
                }
            }
            drop(earlier);
            // It cannot fail while `tap` holds the sender.
            let _ = changes.changed().await;
        }
    }

    pub(crate) fn is_watched(&self) -> bool {
        !self.0.borrow().is_empty()
    }

    #[cold]
    #[inline(never)]
    pub(crate) fn offer(&self, entry: &Entry, gateway: Option<&portico_ir::Name>) {
        let route = entry.rule.as_ref().map(|rule| rule.route.key.route_as_written());
        let status = entry.response.as_ref().map(|response| response.status.as_u16());
        for watcher in self.0.borrow().iter() {
            let filter = &watcher.filter;
            let is_wanted = filter.takes_status(status)
                && filter.takes_gateway(gateway.map(AsRef::as_ref))
                && filter.takes_route(route.map(|[namespace, name, _]| (namespace, name)))
                && filter.takes_host(entry.texts.host());
            if !is_wanted {
                continue;
            }
            match watcher.requests.try_reserve() {
                Ok(place) => place.send(Box::new(describe(entry, gateway))),
                Err(_) => {
                    watcher.lost.fetch_add(1, Ordering::Relaxed);
                }
            }
        }
    }
}

fn describe(entry: &Entry, gateway: Option<&portico_ir::Name>) -> Request {
    let time = jiff::Timestamp::try_from(entry.time).unwrap_or_default();
    let method = entry.request.as_ref().map(|request| request.method.as_str());
    let route = entry.rule.as_ref().map(|rule| rule.route.key.route_as_written());
    Request {
        time: format!("{time:.3}"),
        client: entry.client,
        port: entry.port,
        host: String::from_utf8_lossy(entry.texts.host()).into(),
        method: method.map(|method| method.chars().take(MAX_METHOD_BYTES).collect()),
        path: without_parameters(&String::from_utf8_lossy(entry.texts.path())),
        status: entry.response.as_ref().map(|response| response.status.as_u16()),
        reason: entry.reason().map(String::from),
        gateway: gateway.cloned(),
        route: route.map(|[namespace, name, kind]| Route {
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }),
        endpoint: entry.attempts.last_endpoint(),
        retries: entry.attempts.retries().into(),
        duration_ms: entry.began.elapsed().as_micros() as f64 / 1000.0,
    }
}
