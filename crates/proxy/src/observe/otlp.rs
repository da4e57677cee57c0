//! Sends one thread's spans in batches, as OTLP's JSON over HTTP. They take the way of any other request to a backend.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, SystemTime},
};

use http::Method;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::timeout};

use super::Record;
use crate::worker::Worker;

const BATCH: usize = 512;
const CAPACITY: usize = 4 * BATCH;
const DELAY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(5);
const KIND_SERVER: u8 = 2;
const STATUS_ERROR: u8 = 2;

#[derive(Default)]
pub(crate) struct Exporter {
    /// In JSON.
    spans: RefCell<Vec<String>>,
    is_running: Cell<bool>,
    urgent: Notify,
}

impl Exporter {
    pub(super) fn add(&self, record: &Record) {
        let mut spans = self.spans.borrow_mut();
        if !record
            .http
            .as_ref()
            .and_then(|http| http.span)
            .is_some_and(|span| span.is_sampled)
        {
            return;
        } else if spans.len() == CAPACITY {
            return record.worker.counters.spans_dropped.increment();
        }
        spans.extend(encode(record).map(|span| span.to_string()));
        if spans.len() == BATCH {
            self.urgent.notify_one();
        }
        if !self.is_running.replace(true) {
            let worker = record.worker.clone();
            record
                .worker
                .spawn_chore(async move { worker.exporter.run(&worker).await });
        }
    }

    async fn run(&self, worker: &Worker) {
        while !self.spans.borrow().is_empty() {
            if self.spans.borrow().len() < BATCH {
                let _ = timeout(DELAY, self.urgent.notified()).await;
            }
            let count = self.spans.borrow().len().min(BATCH);
            let batch: Vec<_> = self.spans.borrow_mut().drain(..count).collect();
            if send(worker, &batch).await.is_none() {
                worker.counters.spans_dropped.add(count as u64);
            }
        }
        self.is_running.set(false);
    }
}

async fn send(worker: &Worker, spans: &[String]) -> Option<()> {
    let (tracing, server) = worker.snapshot().observers.as_ref()?.tracer.clone()?;
    let resource = json!({"attributes": attributes(json!({"service.name": tracing.service_name}))});
    let (scope, spans) = (
        json!({"name": "portico", "version": env!("CARGO_PKG_VERSION")}),
        spans.join(","),
    );
    let body = format!(
        r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{{"scope":{scope},"spans":[{spans}]}}]}}]}}"#
    );
    let sent = server.call(worker, Some(body.into()), TIMEOUT).await;
    sent.map(drop)
        .inspect_err(|error| tracing::debug!(%error, "cannot export spans"))
        .ok()
}

fn attributes(fields: Value) -> Value {
    let given = fields
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !value.is_null());
    given.map(|(key, value)| json!({"key": key, "value": {if value.is_number() { "intValue" } else { "stringValue" }: value}})).collect()
}

/// With the names of OpenTelemetry's conventions for HTTP servers.
fn encode(record: &Record) -> Option<Value> {
    let (http, origin) = (
        record.http.as_ref()?,
        record.rule.as_ref().and_then(|rule| rule.origin.as_ref()),
    );
    let (span, status) = (http.span?, http.response.map(|(status, _)| status));
    let route = origin
        .map(|origin| origin.route.key.route())
        .map(|[namespace, name, _]| format!("{namespace}/{name}"));
    let known = [
        Method::GET,
        Method::HEAD,
        Method::POST,
        Method::PUT,
        Method::PATCH,
        Method::DELETE,
        Method::OPTIONS,
        Method::TRACE,
        Method::CONNECT,
    ];
    let method = known.contains(&http.method).then(|| http.method.as_str());
    let start = record.began.0.duration_since(SystemTime::UNIX_EPOCH).ok()?;
    // A refusal such as a 404 is the client's error, and not the server's.
    let has_failed = status >= Some(500) || record.error.is_some_and(|error| error.status().is_server_error());
    let fields = json!({
        "http.request.method": method.unwrap_or("_OTHER"),
        "http.response.status_code": status,
        "url.scheme": http.scheme,
        "url.path": http.path,
        "server.address": record.host.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).map_or(&*record.host, |(host, _)| host),
        "server.port": record.port,
        "client.address": record.client,
        "user_agent.original": Some(&http.user_agent).filter(|agent| !agent.is_empty()),
        "error.type": has_failed.then(|| record.reason().map(String::from).or(status.map(|status| status.to_string()))),
        "portico.route": route,
        "portico.rule": origin.map(|origin| origin.index),
        "portico.endpoint": record.trail.endpoint.get(),
        "portico.retries": record.retries(),
        "portico.reason": record.reason(),
        "portico.request_id": http.id.to_str().ok(),
    });
    Some(json!({
        "traceId": format!("{:032x}", span.trace),
        "spanId": format!("{:016x}", span.id),
        "parentSpanId": span.parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
        "name": format!("{} {}", method.unwrap_or("HTTP"), route.unwrap_or_default()).trim_end(),
        "kind": KIND_SERVER,
        "startTimeUnixNano": start.as_nanos().to_string(),
        "endTimeUnixNano": (start + record.began.1.elapsed()).as_nanos().to_string(),
        "attributes": attributes(fields),
        "status": {"code": if has_failed { STATUS_ERROR } else { 0 }},
    }))
}
