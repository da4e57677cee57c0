//! The last two minutes of each route's traffic, from the differences between the proxies' counts.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::{Duration, Instant},
};

use portico_api::{NamespacedName, ObjectKey};
use portico_ir::{
    Key,
    traffic::{LATENCY_BUCKETS, RouteTraffic, latency_bucket_start},
};

use crate::links::kind_named;

pub(crate) const SPAN: Duration = Duration::from_secs(120);

/// What one proxy has said.
pub(crate) struct Counts {
    pub proxy: NamespacedName,
    pub is_sidecar: bool,
    pub routes: Vec<RouteTraffic>,
}

/// The responses of some time.
#[derive(Clone, Default)]
pub(crate) struct Tally {
    pub responses: u64,
    pub client_errors: u64,
    pub server_errors: u64,
    /// By bucket. Most are empty, and those are left out.
    latencies: BTreeMap<u8, u64>,
}

/// The time between two answers of the proxies.
struct Interval {
    end: Instant,
    length: Duration,
    /// Only those that had a response.
    routes: HashMap<ObjectKey, Tally>,
    /// Without the sidecars, which would count a Gateway's request again.
    gateways: Tally,
}

#[derive(Default)]
pub(crate) struct History {
    intervals: VecDeque<Interval>,
    last_time: Option<Instant>,
    last_counts: HashMap<NamespacedName, HashMap<Key, RouteTraffic>>,
}

pub(crate) struct Sample<'a> {
    /// From 0, which is [`SPAN`] ago, to 1, which is the newest.
    pub position: f64,
    pub seconds: f64,
    pub tally: &'a Tally,
}

static NOTHING: Tally = Tally {
    responses: 0,
    client_errors: 0,
    server_errors: 0,
    latencies: BTreeMap::new(),
};

impl History {
    pub fn add(&mut self, now: Instant, answers: Vec<Counts>) {
        let mut earlier = std::mem::take(&mut self.last_counts);
        let mut interval = Interval {
            end: now,
            length: now - self.last_time.replace(now).unwrap_or(now),
            routes: HashMap::new(),
            gateways: Tally::default(),
        };
        let mut is_measured = false;
        for answer in answers {
            // A proxy's first answer has all that it ever counted, which belongs to no one interval.
            if let Some(before) = earlier.remove(&answer.proxy) {
                interval.count(&before, &answer);
                is_measured = true;
            }
            let by_route = answer.routes.into_iter().map(|own| (own.route.clone(), own));
            self.last_counts.insert(answer.proxy, by_route.collect());
        }
        if is_measured && !interval.length.is_zero() {
            self.intervals.push_back(interval);
        }
        self.intervals.retain(|interval| now - interval.end <= SPAN);
    }

    pub fn is_empty(&self) -> bool {
        self.intervals.is_empty()
    }

    /// A route's, or with `None` those of all Gateways. The oldest comes first.
    pub fn samples(&self, route: Option<&ObjectKey>) -> Vec<Sample<'_>> {
        let mut samples = Vec::new();
        for interval in &self.intervals {
            let age = self.last_time.unwrap_or(interval.end) - interval.end;
            samples.push(Sample {
                position: 1.0 - age.div_duration_f64(SPAN),
                seconds: interval.length.as_secs_f64(),
                tally: match route {
                    Some(route) => interval.routes.get(route).unwrap_or(&NOTHING),
                    None => &interval.gateways,
                },
            });
        }
        samples
    }

    /// Each route's responses, and its 5xx among them.
    pub fn totals(&self) -> HashMap<&ObjectKey, (u64, u64)> {
        let mut totals = HashMap::<_, (u64, u64)>::new();
        for (route, tally) in self.intervals.iter().flat_map(|interval| &interval.routes) {
            let (responses, errors) = totals.entry(route).or_default();
            *responses += tally.responses;
            *errors += tally.server_errors;
        }
        totals
    }
}

impl Interval {
    fn count(&mut self, before: &HashMap<Key, RouteTraffic>, answer: &Counts) {
        for now in &answer.routes {
            let tally = Tally::between(before.get(&now.route), now);
            let [namespace, name, kind] = now.route.route_as_written();
            if tally.responses > 0
                && let Some(kind) = kind_named(kind)
            {
                let route = NamespacedName::new(namespace, name).of_kind(kind);
                self.routes.entry(route).or_default().add(&tally);
                if !answer.is_sidecar {
                    self.gateways.add(&tally);
                }
            }
        }
    }
}

impl Tally {
    fn between(before: Option<&RouteTraffic>, now: &RouteTraffic) -> Self {
        // A count that has fallen has begun again from nothing.
        let before = before.filter(|before| before.responses.iter().zip(now.responses).all(|(old, new)| *old <= new));
        let responses = |class: usize| now.responses[class] - before.map_or(0, |before| before.responses[class]);
        let mut tally = Self {
            responses: (0..now.responses.len()).map(responses).sum(),
            client_errors: responses(3),
            server_errors: responses(4),
            latencies: BTreeMap::new(),
        };
        for (bucket, count) in now.latencies.iter().enumerate().take(LATENCY_BUCKETS) {
            let old = before.and_then(|before| before.latencies.get(bucket));
            let added = count.saturating_sub(old.copied().unwrap_or(0));
            if added > 0 {
                tally.latencies.insert(bucket as u8, added);
            }
        }
        tally
    }

    pub fn add(&mut self, other: &Self) {
        self.responses += other.responses;
        self.client_errors += other.client_errors;
        self.server_errors += other.server_errors;
        for (bucket, count) in &other.latencies {
            *self.latencies.entry(*bucket).or_default() += count;
        }
    }

    /// In milliseconds. The times within a bucket are taken to be spread evenly.
    pub fn percentile(&self, percent: f64) -> Option<f64> {
        let mut rank = self.latencies.values().sum::<u64>() as f64 * percent / 100.0;
        for (&bucket, &count) in &self.latencies {
            if rank <= count as f64 {
                let start = latency_bucket_start(bucket.into()) as f64;
                let end = latency_bucket_start(usize::from(bucket) + 1) as f64;
                return Some((start + (end - start) * rank / count as f64) / 1000.0);
            }
            rank -= count as f64;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use portico_ir::{Kind, traffic::latency_bucket};

    use super::*;

    fn answer(proxy: &str, successes: u64, failures: u64) -> Counts {
        let mut latencies = vec![0; LATENCY_BUCKETS];
        latencies[latency_bucket(10_000)] = successes;
        latencies[latency_bucket(900_000)] = failures;
        let route = Key {
            gateway: "shop/edge".into(),
            kind: Kind::Route,
            name: "shop/web HTTPRoute".into(),
        };
        Counts {
            proxy: NamespacedName::new("shop", proxy),
            is_sidecar: false,
            routes: vec![RouteTraffic {
                route,
                responses: [0, successes, 0, 0, failures],
                latencies,
            }],
        }
    }

    #[test]
    fn proxies_that_come_go_and_start_again_make_no_spike() {
        let mut history = History::default();
        let start = Instant::now();
        let rounds = [
            vec![answer("a", 1000, 0)],
            vec![answer("a", 1010, 0), answer("b", 5000, 0)],
            vec![answer("a", 4, 0), answer("b", 5002, 1)],
            vec![],
            vec![answer("a", 900, 0)],
            vec![answer("a", 903, 0)],
        ];
        for (second, answers) in (0..).zip(rounds) {
            history.add(start + Duration::from_secs(second), answers);
        }
        let responses: Vec<_> = history
            .samples(None)
            .iter()
            .map(|sample| sample.tally.responses)
            .collect();
        assert_eq!(responses, [10, 7, 3]);
        history.add(start + SPAN * 2, Vec::new());
        assert!(history.is_empty());
    }

    #[test]
    fn percentiles_fall_into_the_right_buckets() {
        let tally = Tally::between(None, &answer("a", 97, 3).routes[0]);
        assert!((8.0..12.3).contains(&tally.percentile(95.0).unwrap()));
        assert!((786.0..1049.0).contains(&tally.percentile(99.0).unwrap()));
        assert_eq!(Tally::default().percentile(50.0), None);
    }
}
