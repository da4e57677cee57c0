//! Spans in OTLP's JSON, with the names of OpenTelemetry's conventions for HTTP servers.

use std::time::SystemTime;

use http::Method;
use portico_http::normalize::split_port;
use serde_json::{Value, json};

use crate::{
    entry::{Entry, RequestEntry},
    trace_context::Span,
};

const KIND_SERVER: u8 = 2;
const STATUS_UNSET: u8 = 0;
const STATUS_ERROR: u8 = 2;

/// The conventions name only these, so that a client cannot make up span names.
const KNOWN_METHODS: [Method; 9] = [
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

#[derive(Default)]
struct Attributes(Vec<Value>);

impl Attributes {
    fn text(&mut self, key: &str, value: impl ToString) {
        self.0
            .push(json!({"key": key, "value": {"stringValue": value.to_string()}}));
    }

    fn number(&mut self, key: &str, value: impl Into<u64>) {
        self.0.push(json!({"key": key, "value": {"intValue": value.into()}}));
    }
}

/// `spans` are in JSON already.
pub(super) fn batch(service_name: &str, spans: &[String]) -> String {
    let mut attributes = Attributes::default();
    attributes.text("service.name", service_name);
    let resource = json!({"attributes": attributes.0});
    let scope = json!({"name": "portico", "version": env!("CARGO_PKG_VERSION")});
    let spans = spans.join(",");
    format!(r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{{"scope":{scope},"spans":[{spans}]}}]}}]}}"#)
}

pub(super) fn span(entry: &Entry, request: &RequestEntry, span: Span) -> String {
    let is_known_method = KNOWN_METHODS.contains(&request.method);
    let mut name = if is_known_method {
        request.method.to_string()
    } else {
        "HTTP".to_owned()
    };
    let mut attributes = Attributes::default();
    attributes.text(
        "http.request.method",
        if is_known_method {
            request.method.as_str()
        } else {
            "_OTHER"
        },
    );
    attributes.text("url.scheme", request.scheme.as_str());
    attributes.text("url.path", String::from_utf8_lossy(entry.texts.path()));
    attributes.text(
        "server.address",
        split_port(&String::from_utf8_lossy(entry.texts.host())).0,
    );
    attributes.number("server.port", entry.port);
    attributes.text("client.address", entry.client);
    if !entry.texts.user_agent().is_empty() {
        attributes.text("user_agent.original", String::from_utf8_lossy(entry.texts.user_agent()));
    }
    if let Some(response) = &entry.response {
        attributes.number("http.response.status_code", response.status.as_u16());
    }
    if let Some(rule) = &entry.rule {
        let [namespace, route_name, _] = rule.route.key.route();
        let route = format!("{namespace}/{route_name}");
        name = format!("{name} {route}");
        attributes.text("portico.route", route);
        attributes.number("portico.rule", rule.index);
    }
    if let Some(endpoint) = entry.attempts.last_endpoint() {
        attributes.text("portico.endpoint", endpoint);
    }
    attributes.number("portico.retries", entry.attempts.retries());
    if let Some(reason) = entry.reason() {
        attributes.text("portico.reason", reason);
    }
    attributes.text("portico.request_id", request.id.to_str().unwrap_or_default());
    let failure = server_failure(entry);
    if let Some(failure) = &failure {
        attributes.text("error.type", failure);
    }

    let start = entry.time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let encoded = json!({
        "traceId": format!("{:032x}", span.trace),
        "spanId": format!("{:016x}", span.id),
        "parentSpanId": span.parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
        "name": name,
        "kind": KIND_SERVER,
        "startTimeUnixNano": start.as_nanos().to_string(),
        "endTimeUnixNano": (start + entry.began.elapsed()).as_nanos().to_string(),
        "attributes": attributes.0,
        "status": {"code": if failure.is_some() { STATUS_ERROR } else { STATUS_UNSET }},
    });
    encoded.to_string()
}

/// A refusal such as a 404 is the client's error, and not the server's.
fn server_failure(entry: &Entry) -> Option<String> {
    if let Some(error) = entry.error
        && error.status().is_server_error()
    {
        return Some(error.reason().into());
    }
    let status = entry.response.as_ref()?.status.as_u16();
    (status >= 500).then(|| status.to_string())
}
