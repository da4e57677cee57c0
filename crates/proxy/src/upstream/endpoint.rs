//! One thread's view of one endpoint: its load, its health and its connections.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    rc::Rc,
    time::Duration,
};

use portico_ir::Ejection;
use tokio::{sync::OwnedSemaphorePermit, time::Instant};

use super::{http1, http2};
use crate::{alarm::Alarm, gate::Ticket};

/// Without a policy, one failed connection is enough. Errors in answers count too, because an endpoint that gives only
/// those is quick, and would draw traffic by looking idle.
const DEFAULT_EJECTION: Ejection = Ejection {
    errors: 5,
    base_ms: 250,
    max_ms: 8000,
};
/// Sweeps that an unused endpoint's health is remembered for.
const MEMORY: u32 = 3;

pub(super) struct Endpoint {
    pub address: SocketAddr,
    load: Cell<u32>,
    /// While it is failing: until when it is passed over, and for how long that was.
    backoff: Cell<Option<(Instant, Duration)>>,
    errors: Cell<u32>,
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
            errors: Cell::default(),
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
        self.http1.sweep()
            | self.http2.sweep()
            | (self.load() > 0 || self.unused_sweeps.get() <= MEMORY || self.is_failing())
    }
}

/// Counts towards an endpoint's load for as long as it lives.
pub(crate) struct Lease {
    pub(super) endpoint: Rc<Endpoint>,
    /// Whether the endpoint was failing already. Requests that fail together are one failure.
    is_probe: bool,
    ejection: Option<Ejection>,
    /// A place under the backend's limit.
    turn: Option<OwnedSemaphorePermit>,
    pub ticket: Option<Box<Ticket>>,
}

impl Lease {
    pub(super) fn new(endpoint: Rc<Endpoint>, ejection: Option<Ejection>) -> Self {
        endpoint.load.update(|load| load + 1);
        endpoint.unused_sweeps.set(0);
        // One request at a time finds out whether it has recovered.
        endpoint
            .backoff
            .update(|backoff| backoff.map(|(_, length)| (Instant::now() + length, length)));
        Self {
            is_probe: endpoint.backoff.get().is_some(),
            endpoint,
            ejection,
            turn: None,
            ticket: None,
        }
    }

    pub fn holding(mut self, turn: Option<OwnedSemaphorePermit>) -> Self {
        self.turn = turn;
        self
    }

    pub fn address(&self) -> SocketAddr {
        self.endpoint.address
    }

    /// A request that began before an ejection says nothing about the endpoint's state now.
    pub fn succeeded(&self) {
        if self.is_probe || self.endpoint.backoff.get().is_none() {
            self.endpoint.backoff.set(None);
            self.endpoint.errors.set(0);
        }
    }

    pub fn failed(&self) {
        self.count_error(if self.ejection.is_some() {
            1
        } else {
            DEFAULT_EJECTION.errors
        });
    }

    pub(super) fn answered(&self, status: http::StatusCode) {
        if status.is_server_error() {
            self.count_error(1)
        } else {
            self.succeeded()
        }
    }

    fn count_error(&self, weight: u32) {
        let (
            Ejection {
                errors,
                base_ms,
                max_ms,
            },
            endpoint,
        ) = (self.ejection.unwrap_or(DEFAULT_EJECTION), &self.endpoint);
        endpoint.errors.update(|count| count.saturating_add(weight));
        if endpoint.errors.get() >= errors {
            let longer = |(_, length)| length * if self.is_probe { 2 } else { 1 };
            let length = endpoint
                .backoff
                .get()
                .map_or(Duration::from_millis(base_ms), longer)
                .min(Duration::from_millis(max_ms));
            endpoint.backoff.set(Some((Instant::now() + length, length)));
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.endpoint.load.update(|load| load - 1);
    }
}
