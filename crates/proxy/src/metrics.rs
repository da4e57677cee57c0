//! Counters that each thread keeps for itself, and that are added up when scraped.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use crate::error::Error;

/// It has one writer, so it needs no atomic addition.
#[derive(Debug, Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub fn increment(&self) {
        self.set(self.0.load(Relaxed) + 1);
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    /// By the status code's first digit.
    pub responses: [Count; 10],
    pub errors: [Count; Error::ALL.len()],
    pub retries: Count,
    pub mirrors_dropped: Count,
    pub handshakes_failed: Count,
    pub connections_refused: Count,
    pub store_failures: Count,
    pub backend_connections: Count,
    pub open_connections: Count,
}

#[derive(Debug)]
pub(crate) struct Totals(pub Vec<Arc<Counters>>);

impl Totals {
    fn sum(&self, count: impl Fn(&Counters) -> &Count) -> u64 {
        self.0.iter().map(|counters| count(counters).0.load(Relaxed)).sum()
    }
}

impl Collector for Totals {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let counter = MetricType::Counter;
        let mut family = encoder.encode_descriptor("responses", "HTTP responses, by class of status", None, counter)?;
        for class in 1..=5 {
            let total = self.sum(|counters| &counters.responses[class]);
            family
                .encode_family(&[("class", format!("{class}xx"))])?
                .encode_counter::<NoLabelSet, _, u64>(&total, None)?;
        }
        let mut family =
            encoder.encode_descriptor("errors", "Requests and connections that the proxy failed", None, counter)?;
        for error in Error::ALL {
            let total = self.sum(|counters| &counters.errors[*error as usize]);
            family.encode_family(&[("reason", error.reason())])?.encode_counter::<NoLabelSet, _, u64>(&total, None)?;
        }
        for (name, help, total) in [
            ("retries", "Attempts after a request's first", self.sum(|c| &c.retries)),
            ("mirrors_dropped", "Mirrored requests that were not completed", self.sum(|c| &c.mirrors_dropped)),
            ("handshakes_failed", "Clients dropped before TLS was set up", self.sum(|c| &c.handshakes_failed)),
            (
                "connections_refused",
                "Clients past the limit, or with no valid PROXY header",
                self.sum(|c| &c.connections_refused),
            ),
            (
                "rate_store_failures",
                "Requests that the rate limit store did not judge",
                self.sum(|c| &c.store_failures),
            ),
            ("backend_connections", "Connections opened to backends", self.sum(|c| &c.backend_connections)),
        ] {
            encoder.encode_descriptor(name, help, None, counter)?.encode_counter::<NoLabelSet, _, u64>(&total, None)?;
        }
        let open = self.sum(|counters| &counters.open_connections) as i64;
        encoder
            .encode_descriptor("open_connections", "Clients' TCP connections", None, MetricType::Gauge)?
            .encode_gauge(&open)
    }
}
