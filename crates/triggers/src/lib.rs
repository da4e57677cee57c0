//! Brings the events of timers and queues to functions, as CloudEvents over HTTP.
//!
//! An event is a request to the function's Gateway, whose activator holds it, counts it as demand and wakes a pod.
//! Timers run in the controller's leader. Brokers are read by a consumer, which is a pod in the function's namespace.

mod broker;
mod consumer;
mod courier;
mod cron;
mod event;
mod report;

pub use self::{
    broker::{Server, servers},
    consumer::{Consumer, ConsumerConfig, Inspector},
    courier::{Endpoint, TRIGGER_HEADER},
    cron::{Schedule, Timer},
    report::{Metrics, Report},
};
