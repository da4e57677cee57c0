//! Each route's responses. A route has series from its first request until it is removed.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{Arc, Mutex, OnceLock, PoisonError, Weak},
    time::Duration,
};

use portico_ir::Key;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use super::Count;

/// The routes that have had a request.
#[derive(Clone, Debug, Default)]
pub(crate) struct Routes(Arc<Mutex<Vec<Weak<RouteCounters>>>>);

#[derive(Debug)]
pub(crate) struct RouteCounters {
    pub key: Key,
    threads: OnceLock<Arc<[OfThread]>>,
    all: Routes,
}

#[derive(Debug, Default)]
#[repr(align(64))]
pub(crate) struct OfThread {
    /// From 1xx to 5xx.
    responses: [Count; 5],
    micros: Count,
}

impl Routes {
    pub fn counters(&self, key: &Key) -> Arc<RouteCounters> {
        RouteCounters {
            key: key.clone(),
            threads: OnceLock::new(),
            all: self.clone(),
        }
        .into()
    }
}

impl RouteCounters {
    pub fn of_threads(self: &Arc<Self>, threads: usize) -> Arc<[OfThread]> {
        let enlist = || {
            let mut all = self.all.0.lock().unwrap_or_else(PoisonError::into_inner);
            if all.len() == all.capacity() {
                all.retain(|route| route.strong_count() > 0);
            }
            all.push(Arc::downgrade(self));
            (0..threads).map(|_| OfThread::default()).collect()
        };
        self.threads.get_or_init(enlist).clone()
    }
}

impl OfThread {
    pub fn prefetch(&self) {
        std::hint::black_box(self.micros.get());
    }

    pub fn responded(&self, status: http::StatusCode, time: Duration) {
        self.responses[usize::from(status.as_u16() / 100).min(5) - 1].increment();
        self.micros.add(time.as_micros() as u64);
    }
}

impl Collector for Routes {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let routes: Vec<_> = self
            .0
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .filter_map(Weak::upgrade)
            .collect();
        // One process may serve a route for several Gateways.
        let mut totals = BTreeMap::<_, ([u64; 5], u64)>::new();
        for route in &routes {
            let (responses, micros) = totals.entry(route.key.route()).or_default();
            for own in route.threads.get().into_iter().flat_map(|all| all.iter()) {
                responses
                    .iter_mut()
                    .zip(&own.responses)
                    .for_each(|(total, count)| *total += count.get());
                *micros += own.micros.get();
            }
        }
        fn labels([namespace, name, kind]: [&str; 3]) -> Vec<(&str, &str)> {
            vec![("route_kind", kind), ("route_namespace", namespace), ("route", name)]
        }
        let mut family = encoder.encode_descriptor(
            "route_responses",
            "A route's responses, by class of status",
            None,
            MetricType::Counter,
        )?;
        for (route, (responses, _)) in &totals {
            for (class, total) in ["1xx", "2xx", "3xx", "4xx", "5xx"]
                .into_iter()
                .zip(responses)
                .filter(|(_, total)| **total > 0)
            {
                family
                    .encode_family(&[labels(*route), vec![("class", class)]].concat())?
                    .encode_counter::<NoLabelSet, _, u64>(total, None)?;
            }
        }
        let mut family = encoder.encode_descriptor(
            "route_response_seconds",
            "The sum of a route's times to respond",
            None,
            MetricType::Counter,
        )?;
        for (route, (_, micros)) in &totals {
            family
                .encode_family(&labels(*route))?
                .encode_counter::<NoLabelSet, _, u64>(&(*micros as f64 / 1e6), None)?;
        }
        Ok(())
    }
}
