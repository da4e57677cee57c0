//! Counters that each thread keeps for itself, and that are added up when scraped.

mod routes;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

pub(crate) use self::routes::{OfThread, RouteCounters, Routes};
use crate::error::Error;

/// The upper bounds of the histogram's buckets, in milliseconds.
const BUCKETS: [u32; 13] = [1, 2, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, 60_000];

/// It has one writer, so it needs no atomic addition.
#[derive(Debug, Default)]
pub(crate) struct Count(AtomicU64);

impl Count {
    pub fn increment(&self) {
        self.add(1);
    }

    pub fn add(&self, amount: u64) {
        self.set(self.get() + amount);
    }

    fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

#[derive(Debug, Default)]
#[repr(align(128))]
pub(crate) struct Counters {
    /// By the status code's first digit.
    responses: [Count; 6],
    response_times: [Count; BUCKETS.len() + 1],
    response_micros: Count,
    pub errors: [Count; Error::ALL.len()],
    pub retries: Count,
    pub mirrors_dropped: Count,
    pub handshakes_failed: Count,
    pub connections_refused: Count,
    pub store_failures: Count,
    pub backend_connections: Count,
    pub open_connections: Count,
    pub log_lines_dropped: Count,
    pub spans_dropped: Count,
}

impl Counters {
    pub fn responded(&self, status: http::StatusCode, time: Duration) {
        let micros = time.as_micros() as u64;
        self.responses[usize::from(status.as_u16() / 100).min(5)].increment();
        self.response_times[BUCKETS
            .iter()
            .take_while(|bound| u64::from(**bound) * 1000 < micros)
            .count()]
        .increment();
        self.response_micros.add(micros);
    }
}

#[derive(Debug)]
pub(crate) struct Totals(pub Vec<Arc<Counters>>);

impl Totals {
    fn sum(&self, count: impl Fn(&Counters) -> &Count) -> u64 {
        self.0.iter().map(|counters| count(counters).get()).sum()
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
        let mut family = encoder.encode_descriptor(
            "errors",
            "Requests and connections that the proxy failed",
            None,
            counter,
        )?;
        for error in Error::ALL {
            let total = self.sum(|counters| &counters.errors[*error as usize]);
            family
                .encode_family(&[("reason", error.reason())])?
                .encode_counter::<NoLabelSet, _, u64>(&total, None)?;
        }
        let bounds = BUCKETS
            .iter()
            .map(|millis| f64::from(*millis) / 1000.0)
            .chain([f64::MAX]);
        let buckets: Vec<_> = bounds
            .enumerate()
            .map(|(at, bound)| (bound, self.sum(|c| &c.response_times[at])))
            .collect();
        let (seconds, count) = (
            self.sum(|c| &c.response_micros) as f64 / 1e6,
            buckets.iter().map(|(_, count)| count).sum(),
        );
        encoder
            .encode_descriptor(
                "response_seconds",
                "From a request's head to its response's",
                None,
                MetricType::Histogram,
            )?
            .encode_histogram::<NoLabelSet>(seconds, count, &buckets, None)?;
        for (name, help, total) in [
            (
                "access_log_dropped",
                "Lines that found no room, because their reader was behind",
                self.sum(|c| &c.log_lines_dropped),
            ),
            (
                "spans_dropped",
                "Spans that did not reach the collector",
                self.sum(|c| &c.spans_dropped),
            ),
            ("retries", "Attempts after a request's first", self.sum(|c| &c.retries)),
            (
                "mirrors_dropped",
                "Mirrored requests that were not completed",
                self.sum(|c| &c.mirrors_dropped),
            ),
            (
                "handshakes_failed",
                "Clients dropped before TLS was set up",
                self.sum(|c| &c.handshakes_failed),
            ),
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
            (
                "backend_connections",
                "Connections opened to backends",
                self.sum(|c| &c.backend_connections),
            ),
        ] {
            encoder
                .encode_descriptor(name, help, None, counter)?
                .encode_counter::<NoLabelSet, _, u64>(&total, None)?;
        }
        let open = self.sum(|counters| &counters.open_connections) as i64;
        encoder
            .encode_descriptor("open_connections", "Clients' TCP connections", None, MetricType::Gauge)?
            .encode_gauge(&open)
    }
}
