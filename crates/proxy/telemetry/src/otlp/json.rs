//! An export in OTLP's JSON.

use serde_json::{Value, json};

use super::messages::{Export, KeyValue, ResourceSpans, ScopeSpans, Span};

pub(super) fn encode(export: &Export) -> String {
    let ResourceSpans { resource, scope_spans } = &export.resource_spans;
    let ScopeSpans { scope, spans } = scope_spans;
    let resource = json!({"attributes": attributes(&resource.attributes)});
    let scope = json!({"name": scope.name, "version": scope.version});
    // One at a time, since a tree of them all would take several times the memory.
    let spans: Vec<_> = spans.iter().map(|one| span(one).to_string()).collect();
    let spans = spans.join(",");
    format!(r#"{{"resourceSpans":[{{"resource":{resource},"scopeSpans":[{{"scope":{scope},"spans":[{spans}]}}]}}]}}"#)
}

fn span(span: &Span) -> Value {
    json!({
        "traceId": hex(&span.trace_id),
        "spanId": hex(&span.span_id),
        "parentSpanId": hex(&span.parent_span_id),
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": span.start_time_unix_nano.to_string(),
        "endTimeUnixNano": span.end_time_unix_nano.to_string(),
        "attributes": attributes(&span.attributes),
        "status": {"code": span.status.code},
    })
}

fn attributes(all: &[KeyValue]) -> Value {
    let attribute = |KeyValue { key, value }: &KeyValue| match value.number {
        Some(number) => json!({"key": key, "value": {"intValue": number}}),
        None => json!({"key": key, "value": {"stringValue": value.text}}),
    };
    all.iter().map(attribute).collect()
}

fn hex(id: &[u8]) -> String {
    if id.is_empty() {
        return String::new();
    }
    let number = id.iter().fold(0_u128, |number, byte| number << 8 | u128::from(*byte));
    format!("{number:0digits$x}", digits = 2 * id.len())
}
