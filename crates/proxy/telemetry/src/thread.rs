//! One thread's telemetry.

use std::{net::IpAddr, rc::Rc, sync::Arc};

use portico_http::Error;
use portico_net::Spares;
use portico_upstream::Upstreams;

use crate::{AccessLog, Counters, entry::ClientTexts, otlp::Exporters, request_id::RequestIds, tap::ThreadTap};

/// A traffic thread's place among all of them.
#[derive(Clone, Copy)]
pub struct ThreadIndex {
    pub index: usize,
    pub count: usize,
}

pub struct Telemetry {
    pub counters: Arc<Counters>,
    pub thread: ThreadIndex,
    pub access_log: AccessLog,
    pub tap: ThreadTap,
    pub(crate) exporters: Exporters,
    pub(crate) request_ids: RequestIds,
    pub(crate) spare_texts: Spares<ClientTexts>,
}

impl Telemetry {
    pub fn new(thread: ThreadIndex, counters: Arc<Counters>, upstreams: Rc<Upstreams>) -> Self {
        let exporters = Exporters::new(upstreams, counters.clone());
        Self {
            access_log: AccessLog::new(counters.clone()),
            tap: ThreadTap::default(),
            counters,
            thread,
            exporters,
            request_ids: RequestIds::default(),
            spare_texts: Spares::new(),
        }
    }

    /// Counts a request or a connection that the proxy failed.
    pub fn count_error(&self, error: Error, client: IpAddr) {
        tracing::debug!(%client, reason = error.reason(), "failed");
        self.counters.errors[error as usize].increment();
    }

    pub fn sweep(&self) {
        self.spare_texts.free();
        self.exporters.sweep();
    }

    /// Hands over the lines that are left, and waits until the spans have been sent.
    pub async fn finish(&self) {
        self.access_log.flush();
        self.exporters.finish().await;
    }
}
