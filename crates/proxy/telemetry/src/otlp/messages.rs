//! The parts of OTLP's trace export that Portico sends, under their numbers in its protocol buffers.

use prost::Message;

pub(super) const METHOD: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

#[derive(Message)]
pub(super) struct Export {
    /// It is a list, of which one item is encoded just like this.
    #[prost(message, required, tag = "1")]
    pub resource_spans: ResourceSpans,
}

impl Export {
    pub fn new(service_name: &str, spans: Vec<Span>) -> Self {
        let scope = Scope {
            name: "portico".into(),
            version: env!("CARGO_PKG_VERSION").into(),
        };
        let attributes = vec![KeyValue::text("service.name", service_name)];
        Self {
            resource_spans: ResourceSpans {
                resource: Resource { attributes },
                scope_spans: ScopeSpans { scope, spans },
            },
        }
    }
}

#[derive(Message)]
pub(super) struct ResourceSpans {
    #[prost(message, required, tag = "1")]
    pub resource: Resource,
    /// A list of one, too.
    #[prost(message, required, tag = "2")]
    pub scope_spans: ScopeSpans,
}

#[derive(Message)]
pub(super) struct Resource {
    #[prost(message, repeated, tag = "1")]
    pub attributes: Vec<KeyValue>,
}

#[derive(Message)]
pub(super) struct ScopeSpans {
    #[prost(message, required, tag = "1")]
    pub scope: Scope,
    #[prost(message, repeated, tag = "2")]
    pub spans: Vec<Span>,
}

#[derive(Message)]
pub(super) struct Scope {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
}

#[derive(Message)]
pub(super) struct Span {
    #[prost(bytes, tag = "1")]
    pub trace_id: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub span_id: Vec<u8>,
    #[prost(bytes, tag = "4")]
    pub parent_span_id: Vec<u8>,
    #[prost(string, tag = "5")]
    pub name: String,
    #[prost(int32, tag = "6")]
    pub kind: i32,
    #[prost(fixed64, tag = "7")]
    pub start_time_unix_nano: u64,
    #[prost(fixed64, tag = "8")]
    pub end_time_unix_nano: u64,
    #[prost(message, repeated, tag = "9")]
    pub attributes: Vec<KeyValue>,
    #[prost(message, required, tag = "15")]
    pub status: Status,
}

#[derive(Message)]
pub(super) struct Status {
    #[prost(int32, tag = "3")]
    pub code: i32,
}

#[derive(Message)]
pub(super) struct KeyValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(message, required, tag = "2")]
    pub value: AnyValue,
}

/// Exactly one is set.
#[derive(Clone, Message)]
pub(super) struct AnyValue {
    #[prost(string, optional, tag = "1")]
    pub text: Option<String>,
    #[prost(int64, optional, tag = "3")]
    pub number: Option<i64>,
}

impl KeyValue {
    pub fn text(key: &str, value: impl ToString) -> Self {
        Self {
            key: key.into(),
            value: AnyValue {
                text: Some(value.to_string()),
                number: None,
            },
        }
    }

    pub fn number(key: &str, value: impl Into<i64>) -> Self {
        Self {
            key: key.into(),
            value: AnyValue {
                text: None,
                number: Some(value.into()),
            },
        }
    }
}
