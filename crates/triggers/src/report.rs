//! What a trigger says of itself: its status, and its metrics.

use std::sync::Arc;

use jiff::{Timestamp, Unit};
use portico_api::{
    NamespacedName,
    function::trigger::{TriggerState, TriggerStatus},
};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};
use tokio::sync::watch;

const LONGEST_ERROR: usize = 500;

type MetricLabels = Vec<(&'static str, String)>;

#[derive(Clone, Copy)]
pub(crate) enum Outcome {
    Delivered,
    /// One call failed.
    Failed,
    /// One call did not reach the function.
    Unavailable,
    DeadLettered,
    Dropped,
}

const OUTCOMES: [&str; 5] = ["delivered", "failed", "unavailable", "dead_lettered", "dropped"];

#[derive(Clone, Default)]
pub struct Metrics {
    deliveries: Family<MetricLabels, Counter>,
    backlog: Family<MetricLabels, Gauge>,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let metrics = Self::default();
        registry.register(
            "trigger_deliveries",
            "Calls of functions with events, and events that were given up",
            metrics.deliveries.clone(),
        );
        registry.register(
            "trigger_backlog",
            "Events that wait or are in progress",
            metrics.backlog.clone(),
        );
        metrics
    }
}

#[derive(Clone)]
pub struct Report(Arc<Inner>);

struct Inner {
    status: watch::Sender<TriggerStatus>,
    function: NamespacedName,
    metrics: Metrics,
    labels: MetricLabels,
    counters: [Counter; 5],
}

fn with_outcome(labels: &MetricLabels, outcome: &str) -> MetricLabels {
    let mut labels = labels.clone();
    labels.push(("outcome", outcome.into()));
    labels
}

impl Drop for Inner {
    fn drop(&mut self) {
        for outcome in OUTCOMES {
            self.metrics.deliveries.remove(&with_outcome(&self.labels, outcome));
        }
        self.metrics.backlog.remove(&self.labels);
    }
}

impl Report {
    /// Its metrics last as long as it does, so a trigger must have one at a time.
    pub fn new(function: &NamespacedName, status: TriggerStatus, metrics: &Metrics) -> Self {
        let labels = vec![("function", function.to_string()), ("trigger", status.name.to_string())];
        let counter = |outcome| metrics.deliveries.get_or_create_owned(&with_outcome(&labels, outcome));
        Self(Arc::new(Inner {
            status: watch::Sender::new(status),
            function: function.clone(),
            metrics: metrics.clone(),
            counters: OUTCOMES.map(counter),
            labels,
        }))
    }

    pub fn status(&self) -> TriggerStatus {
        self.0.status.borrow().clone()
    }

    pub fn changes(&self) -> watch::Receiver<TriggerStatus> {
        self.0.status.subscribe()
    }

    pub(crate) fn update(&self, change: impl FnOnce(&mut TriggerStatus)) {
        self.0.status.send_modify(change);
    }

    pub(crate) fn count(&self, outcome: Outcome) {
        self.0.counters[outcome as usize].inc();
    }

    pub(crate) fn ready(&self, backlog: u64) {
        let gauge = self.0.metrics.backlog.get_or_create_owned(&self.0.labels);
        gauge.set(backlog.try_into().unwrap_or(i64::MAX));
        self.update(|status| {
            status.state = TriggerState::Ready;
            status.backlog = Some(backlog);
        });
    }

    pub(crate) fn disconnected(&self, cause: &str) {
        self.0.metrics.backlog.remove(&self.0.labels);
        self.error(cause);
        self.update(|status| {
            status.state = TriggerState::Disconnected;
            status.backlog = None;
        });
    }

    /// Of many in one second, only the first is logged.
    pub(crate) fn error(&self, cause: &str) {
        let now = Timestamp::now().round(Unit::Second).ok().map(|now| now.to_string());
        let cause = printable(cause);
        self.update(|status| {
            if status.last_error_time != now {
                tracing::warn!(function = %self.0.function, trigger = %status.name, "{cause}");
            }
            status.last_error = Some(cause);
            status.last_error_time = now;
        });
    }

    /// Each of these is logged, since the log is all that is left of the event.
    pub(crate) fn dropped(&self, id: &str, cause: &str) {
        self.count(Outcome::Dropped);
        self.error(&format!("event {id} was dropped: {cause}"));
        self.update(|status| {
            tracing::error!(function = %self.0.function, trigger = %status.name, event = id, cause, "dropped an event");
            status.last_dropped = Some(printable(id));
        });
    }
}

pub(crate) fn printable(text: &str) -> String {
    let characters = text.chars().map(|c| if c.is_control() { ' ' } else { c });
    characters.take(LONGEST_ERROR).collect()
}
