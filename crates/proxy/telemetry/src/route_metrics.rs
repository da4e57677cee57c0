//! Each route's responses. A route has series from its first request until it is removed.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc, Mutex, OnceLock, PoisonError, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use http::StatusCode;
use portico_ir::{
    Key, Name,
    traffic::{LATENCY_BUCKETS, RouteTraffic, latency_bucket},
};
use portico_net::Counter;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};

use crate::metrics::{STATUS_CLASSES, encode_count, status_class};

/// The routes that have had a request.
#[derive(Clone, Debug, Default)]
pub struct RouteMetrics {
    routes: Arc<Mutex<Vec<Weak<RouteCounters>>>>,
    /// Whether a console has asked for [`Self::traffic`]. Until then, no route has a histogram.
    is_timed: Arc<AtomicBool>,
}

/// They outlive an edit of their route.
#[derive(Debug)]
pub struct RouteCounters {
    pub key: Key,
    /// In a shared fleet no label of the pod's can.
    names_gateway: bool,
    /// They are made for the route's first request.
    threads: OnceLock<Arc<[ThreadRouteCounters]>>,
    all: RouteMetrics,
}

#[derive(Debug, Default)]
#[repr(align(64))]
pub struct ThreadRouteCounters {
    responses: [Counter; STATUS_CLASSES.len()],
    micros: Counter,
    latencies: OnceLock<Box<[Counter; LATENCY_BUCKETS]>>,
}

/// Where a rule was written.
#[derive(Clone)]
pub struct RuleOrigin {
    pub route: Arc<RouteCounters>,
    /// Its place in `spec.rules`.
    pub index: u16,
    pub name: Option<Name>,
}

impl RouteMetrics {
    pub fn counters_for(&self, key: &Key, names_gateway: bool) -> Arc<RouteCounters> {
        Arc::new(RouteCounters {
            key: key.clone(),
            names_gateway,
            threads: OnceLock::new(),
            all: self.clone(),
        })
    }

    fn enlist(&self, route: &Arc<RouteCounters>) {
        let mut all = self.routes.lock().unwrap_or_else(PoisonError::into_inner);
        if all.len() == all.capacity() {
            all.retain(|route| route.strong_count() > 0);
        }
        all.push(Arc::downgrade(route));
    }

    fn routes(&self) -> Vec<Arc<RouteCounters>> {
        let all = self.routes.lock().unwrap_or_else(PoisonError::into_inner);
        all.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn traffic(&self) -> Vec<RouteTraffic> {
        self.is_timed.store(true, Relaxed);
        let mut all = Vec::new();
        for route in self.routes() {
            let mut totals = RouteTotals::default();
            totals.add(&route);
            let mut latencies = vec![0; LATENCY_BUCKETS];
            for thread in route.threads() {
                for (total, count) in latencies.iter_mut().zip(thread.start_timing()) {
                    *total += count.get();
                }
            }
            while latencies.last() == Some(&0) {
                latencies.pop();
            }
            all.push(RouteTraffic {
                route: route.key.clone(),
                responses: totals.responses,
                latencies,
            });
        }
        all
    }
}

impl RouteCounters {
    /// One set for each of the threads.
    pub fn of_threads(self: &Arc<Self>, threads: usize) -> Arc<[ThreadRouteCounters]> {
        let make = || {
            self.all.enlist(self);
            let counters: Arc<[_]> = (0..threads).map(|_| ThreadRouteCounters::default()).collect();
            if self.all.is_timed.load(Relaxed) {
                for thread in &*counters {
                    thread.start_timing();
                }
            }
            counters
        };
        self.threads.get_or_init(make).clone()
    }

    fn threads(&self) -> &[ThreadRouteCounters] {
        self.threads.get().map_or(&[], |threads| threads)
    }
}

impl ThreadRouteCounters {
    /// Starts to bring them into the cache.
    pub fn prefetch(&self) {
        std::hint::black_box(self.micros.get());
    }

    pub(crate) fn count_response(&self, status: StatusCode, latency: Duration) {
        self.responses[status_class(status)].increment();
        let micros = latency.as_micros() as u64;
        self.micros.add(micros);
        if let Some(latencies) = self.latencies.get() {
            latencies[latency_bucket(micros)].increment();
        }
    }

    fn start_timing(&self) -> &[Counter] {
        let make = || Box::new(std::array::from_fn(|_| Counter::default()));
        &**self.latencies.get_or_init(make)
    }
}

#[derive(Default)]
struct RouteTotals {
    responses: [u64; STATUS_CLASSES.len()],
    micros: u64,
}

impl RouteTotals {
    fn add(&mut self, route: &RouteCounters) {
        for thread in route.threads() {
            for (total, count) in self.responses.iter_mut().zip(&thread.responses) {
                *total += count.get();
            }
            self.micros += thread.micros.get();
        }
    }
}

fn labels(route: &RouteCounters) -> Vec<(&str, &str)> {
    let [namespace, name, kind] = route.key.route();
    let mut labels = vec![("route_kind", kind), ("route_namespace", namespace), ("route", name)];
    if route.names_gateway
        && let Some((namespace, name)) = route.key.gateway.split_once('/')
    {
        labels.extend([("gateway_namespace", namespace), ("gateway", name)]);
    }
    labels
}

impl Collector for RouteMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let routes = self.routes();
        // One process may serve a route for several Gateways.
        let mut all = BTreeMap::<_, RouteTotals>::new();
        for route in &routes {
            all.entry(labels(route)).or_default().add(route);
        }

        let help = "A route's responses, by class of status";
        let mut family = encoder.encode_descriptor("route_responses", help, None, MetricType::Counter)?;
        for (route, totals) in &all {
            for (class, count) in STATUS_CLASSES.into_iter().zip(totals.responses) {
                if count > 0 {
                    let mut labels = route.clone();
                    labels.push(("class", class));
                    encode_count(family.encode_family(&labels)?, count)?;
                }
            }
        }

        let help = "The sum of a route's times to respond";
        let mut family = encoder.encode_descriptor("route_response_seconds", help, None, MetricType::Counter)?;
        for (route, totals) in &all {
            let seconds = totals.micros as f64 / 1e6;
            family
                .encode_family(route)?
                .encode_counter::<NoLabelSet, _, u64>(&seconds, None)?;
        }
        Ok(())
    }
}
