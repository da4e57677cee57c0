//! What the proxy tells of its traffic: metrics, access logs, spans, and the requests that `portico tail` prints.
//!
//! Metrics are always counted. The others cost nothing until a Gateway's policy or a watcher asks for them.

mod access_log;
mod budget_metrics;
mod entry;
mod log_line;
mod log_writer;
mod metrics;
mod observers;
mod otlp;
mod peer_metrics;
mod record;
mod request_id;
mod route_metrics;
mod tap;
mod thread;
mod trace_context;

pub use self::{
    access_log::AccessLog,
    budget_metrics::BudgetMetrics,
    log_writer::LogWriter,
    metrics::{Counters, Totals},
    observers::Observers,
    peer_metrics::PeerMetrics,
    record::{Peer, Record},
    route_metrics::{RouteCounters, RouteMetrics, RuleOrigin, ThreadRouteCounters},
    tap::{Tail, Tap},
    thread::{Telemetry, ThreadIndex},
};
