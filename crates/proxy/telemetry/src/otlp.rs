//! Sends one thread's spans in batches, as OTLP over HTTP or gRPC. They take the way of any other request to a backend.

mod json;
mod messages;
mod span;

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use http::header::RETRY_AFTER;
use portico_net::Id;
use portico_upstream::{Upstreams, side_call::Server};
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tokio_util::task::TaskTracker;

use crate::{Counters, entry::Entry, observers::Collector};

const BATCH: usize = 512;
const CAPACITY: usize = 4 * BATCH;
/// How long a span waits for its batch to fill.
const DELAY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);

/// Before each further try, unless the collector names its own.
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(1)];

fn seconds(text: &[u8]) -> Option<Duration> {
    Some(Duration::from_secs(str::from_utf8(text).ok()?.parse().ok()?))
}

/// One for each Gateway, so that its spans go to no other's collector and wait for none.
pub(crate) struct Exporters {
    upstreams: Rc<Upstreams>,
    counters: Arc<Counters>,
    by_gateway: RefCell<HashMap<Id, Rc<Exporter>>>,
}

impl Exporters {
    pub fn new(upstreams: Rc<Upstreams>, counters: Arc<Counters>) -> Self {
        Self {
            upstreams,
            counters,
            by_gateway: RefCell::default(),
        }
    }

    #[inline(never)]
    pub fn of(&self, gateway: Id) -> Rc<Exporter> {
        let make = || Rc::new(Exporter::new(self.upstreams.clone(), self.counters.clone()));
        self.by_gateway.borrow_mut().entry(gateway).or_insert_with(make).clone()
    }

    pub fn sweep(&self) {
        self.by_gateway
            .borrow_mut()
            .retain(|_, exporter| exporter.is_running.get());
    }

    pub async fn finish(&self) {
        let all = self.by_gateway.take();
        for exporter in all.values() {
            exporter.task.close();
        }
        for exporter in all.values() {
            exporter.task.wait().await;
        }
    }
}

pub(crate) struct Exporter {
    upstreams: Rc<Upstreams>,
    counters: Arc<Counters>,
    spans: RefCell<Vec<messages::Span>>,
    /// That of the latest span.
    collector: RefCell<Option<Arc<Collector>>>,
    is_running: Cell<bool>,
    batch_is_full: Notify,
    task: TaskTracker,
}

impl Exporter {
    fn new(upstreams: Rc<Upstreams>, counters: Arc<Counters>) -> Self {
        Self {
            upstreams,
            counters,
            spans: RefCell::default(),
            collector: RefCell::default(),
            is_running: Cell::new(false),
            batch_is_full: Notify::new(),
            task: TaskTracker::new(),
        }
    }

    /// Queues the entry's span, if it has one that is sampled.
    #[inline(never)]
    pub fn add(self: &Rc<Self>, entry: &Entry, collector: &Arc<Collector>) {
        let Some(request) = &entry.request else {
            return;
        };
        let Some(span) = request.span.filter(|span| span.is_sampled) else {
            return;
        };
        let mut spans = self.spans.borrow_mut();
        if spans.len() == CAPACITY {
            return self.counters.spans_dropped.increment();
        }
        spans.push(span::describe(
            entry,
            request,
            span,
            collector.settings.details.as_ref(),
        ));
        self.collector.replace(Some(collector.clone()));
        if spans.len() == BATCH {
            self.batch_is_full.notify_one();
        }
        if !self.is_running.get() {
            self.is_running.set(true);
            self.task.spawn_local(self.clone().run());
        }
    }

    async fn run(self: Rc<Self>) {
        while !self.spans.borrow().is_empty() {
            if self.spans.borrow().len() < BATCH {
                let _ = timeout(DELAY, self.batch_is_full.notified()).await;
            }
            let count = self.spans.borrow().len().min(BATCH);
            let batch: Vec<_> = self.spans.borrow_mut().drain(..count).collect();
            self.send(batch).await;
        }
        self.is_running.set(false);
    }

    async fn send(&self, spans: Vec<messages::Span>) {
        let Some(collector) = self.collector.borrow().clone() else {
            return;
        };
        let Collector { settings, server, .. } = &*collector;
        let count = spans.len() as u64;
        let export = messages::Export::new(&settings.service_name, spans);
        let is_delivered = if settings.details.as_ref().is_some_and(|details| details.is_grpc) {
            let call = server.call_grpc(&self.upstreams, messages::METHOD, &export, TIMEOUT);
            call.await.is_ok()
        } else {
            self.post(server, json::encode(&export)).await
        };
        if !is_delivered {
            self.counters.spans_dropped.add(count);
        }
    }

    /// Tries again after the statuses for which OTLP says so, unless the proxy is stopping.
    async fn post(&self, server: &Server, json: String) -> bool {
        let mut pauses = PAUSES.into_iter();
        loop {
            let Ok(reply) = server.post_json(&self.upstreams, json.clone().into(), TIMEOUT).await else {
                return false;
            };
            let status = reply.head.status;
            if status.is_success() {
                return true;
            }
            let is_passing = matches!(status.as_u16(), 429 | 502 | 503 | 504) && !self.task.is_closed();
            let Some(pause) = pauses.next().filter(|_| is_passing) else {
                server.warn_of_status(status);
                return false;
            };
            let asked = reply.head.fields.get(&RETRY_AFTER).and_then(seconds);
            sleep(asked.unwrap_or(pause).min(TIMEOUT)).await;
        }
    }
}
