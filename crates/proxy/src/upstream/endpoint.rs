//! One thread's view of one endpoint: its load, its health and its connections.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    rc::Rc,
    time::Duration,
};

use tokio::time::Instant;

use super::{http1, http2};
use crate::alarm::Alarm;

const FIRST_BACKOFF: Duration = Duration::from_millis(250);
const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// An endpoint that only answers with errors is quick, and would draw traffic by looking idle.
const SERVER_ERRORS_IN_A_ROW: u32 = 5;
/// Sweeps that an unused endpoint's health is remembered for.
const MEMORY: u32 = 3;

pub(super) struct Endpoint {
    pub address: SocketAddr,
    load: Cell<u32>,
    /// While it is failing: until when it is passed over, and for how long that was.
    backoff: Cell<Option<(Instant, Duration)>>,
    server_errors: Cell<u32>,
    unused_sweeps: Cell<u32>,
    pub http1: http1::Pool,
    pub http2: http2::Pool,
    /// Handed from one exchange to the next, already running.
    pub alarms: RefCell<Vec<Alarm>>,
}

impl Endpoint {
    pub fn new(address: SocketAddr) -> Self {
        Self {
            address,
            load: Cell::default(),
            backoff: Cell::default(),
            server_errors: Cell::default(),
            unused_sweeps: Cell::default(),
            http1: http1::Pool::default(),
            http2: http2::Pool::default(),
            alarms: RefCell::default(),
        }
    }

    pub fn load(&self) -> u32 {
        self.load.get()
    }

    pub fn is_failing(&self) -> bool {
        self.backoff.get().is_some_and(|(until, _)| Instant::now() < until)
    }

    /// Whether there is anything left to keep.
    pub fn sweep(&self) -> bool {
        self.alarms.take();
        self.unused_sweeps.update(|count| count.saturating_add(1));
        self.http1.sweep() | self.http2.sweep() | (self.load() > 0 || self.unused_sweeps.get() <= MEMORY)
    }
}

/// Counts towards an endpoint's load for as long as it lives.
pub(crate) struct Lease {
    pub(super) endpoint: Rc<Endpoint>,
    /// Whether the endpoint was failing already. Requests that fail together are one failure.
    is_probe: bool,
}

impl Lease {
    pub(super) fn new(endpoint: Rc<Endpoint>) -> Self {
        endpoint.load.update(|load| load + 1);
        endpoint.unused_sweeps.set(0);
        // One request at a time finds out whether it has recovered.
        endpoint.backoff.update(|backoff| backoff.map(|(_, length)| (Instant::now() + length, length)));
        Self { is_probe: endpoint.backoff.get().is_some(), endpoint }
    }

    pub fn address(&self) -> SocketAddr {
        self.endpoint.address
    }

    pub fn succeeded(&self) {
        self.endpoint.backoff.set(None);
        self.endpoint.server_errors.set(0);
    }

    pub fn failed(&self) {
        let length =
            self.endpoint.backoff.get().map_or(FIRST_BACKOFF, |(_, length)| length * if self.is_probe { 2 } else { 1 });
        let length = length.min(LONGEST_BACKOFF);
        self.endpoint.backoff.set(Some((Instant::now() + length, length)));
    }

    pub(super) fn answered(&self, status: http::StatusCode) {
        if !status.is_server_error() {
            return self.succeeded();
        }
        self.endpoint.server_errors.update(|count| count.saturating_add(1));
        if self.endpoint.server_errors.get() >= SERVER_ERRORS_IN_A_ROW {
            self.failed();
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.endpoint.load.update(|load| load - 1);
    }
}
