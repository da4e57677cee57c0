//! One thread's telemetry.

use std::{net::IpAddr, rc::Rc, sync::Arc};

use portico_http::Error;
use portico_upstream::Upstreams;

use crate::{Counters, otlp::Exporter};

/// A traffic thread's place among all of them.
#[derive(Clone, Copy)]
pub struct ThreadIndex {
    pub index: usize,
    pub count: usize,
}

pub struct Telemetry {
    pub counters: Arc<Counters>,
    pub thread: ThreadIndex,
    pub(crate) exporter: Rc<Exporter>,
}

impl Telemetry {
    pub fn new(thread: ThreadIndex, counters: Arc<Counters>, upstreams: Rc<Upstreams>) -> Self {
        let exporter = Rc::new(Exporter::new(upstreams, counters.clone()));
        Self {
            counters,
            thread,
            exporter,
        }
    }

    /// Counts a request or a connection that the proxy failed.
    pub fn count_error(&self, error: Error, client: IpAddr) {
        tracing::debug!(%client, reason = error.reason(), "failed");
        self.counters.errors[error as usize].increment();
    }

    /// Waits until the spans that are left have been sent.
    pub async fn finish(&self) {
        self.exporter.finish().await;
    }
}
