//! A request's or a connection's hold on an endpoint.

use std::{net::SocketAddr, rc::Rc, time::Duration};

use http::StatusCode;
use portico_ir::Ejection;
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    activator::Ticket,
    endpoint::{Backoff, Endpoint},
};

/// Without a policy, one failed connection is enough. Errors in answers count too, because an endpoint that gives only
/// those is quick, and would draw traffic by looking idle.
const DEFAULT_EJECTION: Ejection = Ejection {
    errors: 5,
    base_ms: 250,
    max_ms: 8000,
};

/// It counts towards the endpoint's load for as long as it lives, and tells how the endpoint did.
pub struct Lease {
    pub(crate) endpoint: Rc<Endpoint>,
    /// Whether the endpoint was failing already. Requests that fail together are one failure.
    is_probe: bool,
    ejection: Option<Ejection>,
    pub(crate) has_alternatives: bool,
    pub(crate) idle_timeout_ms: Option<u32>,
    pub(crate) kept: Option<Box<dyn std::any::Any>>,
    /// A place under the backend's limit.
    pub(crate) permit: Option<OwnedSemaphorePermit>,
    /// Keeps a workload that scales awake.
    pub(crate) ticket: Option<Box<Ticket>>,
}

impl Lease {
    pub(crate) fn new(endpoint: Rc<Endpoint>, ejection: Option<Ejection>) -> Self {
        endpoint.load.update(|load| load + 1);
        endpoint.unused_sweeps.set(0);
        let backoff = endpoint.backoff.get();
        if let Some(backoff) = backoff {
            // One request at a time finds out whether it has recovered.
            endpoint.backoff.set(Some(Backoff::from_now(backoff.length)));
        }
        Self {
            endpoint,
            is_probe: backoff.is_some(),
            ejection,
            has_alternatives: false,
            idle_timeout_ms: None,
            kept: None,
            permit: None,
            ticket: None,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.endpoint.address
    }

    /// How long the backend may be silent, if a policy says.
    pub fn idle_timeout(&self) -> Option<Duration> {
        self.idle_timeout_ms.map(|millis| Duration::from_millis(millis.into()))
    }

    pub fn succeeded(&self) {
        // A request that began before an ejection says nothing about the endpoint's state now.
        if self.is_probe || self.endpoint.backoff.get().is_none() {
            self.endpoint.backoff.set(None);
            self.endpoint.errors.set(0);
        }
    }

    pub fn failed(&self) {
        match self.ejection {
            Some(_) => self.count_errors(1),
            None => self.count_errors(DEFAULT_EJECTION.errors),
        }
    }

    pub(crate) fn answered(&self, status: StatusCode) {
        if status.is_server_error() {
            self.count_errors(1);
        } else {
            self.succeeded();
        }
    }

    #[cold]
    fn count_errors(&self, count: u32) {
        let ejection = self.ejection.unwrap_or(DEFAULT_EJECTION);
        let endpoint = &self.endpoint;
        endpoint.errors.update(|errors| errors.saturating_add(count));
        if endpoint.errors.get() < ejection.errors {
            return;
        }
        let length = match endpoint.backoff.get() {
            None => Duration::from_millis(ejection.base_ms),
            Some(backoff) if self.is_probe => backoff.length * 2,
            Some(backoff) => backoff.length,
        };
        endpoint.backoff.set(Some(Backoff::from_now(
            length.min(Duration::from_millis(ejection.max_ms)),
        )));
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.endpoint.load.update(|load| load - 1);
    }
}
