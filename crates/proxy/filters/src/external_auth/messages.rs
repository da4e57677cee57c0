//! The parts of Envoy's `envoy.service.auth.v3` messages that Portico uses, by their field numbers.

use std::collections::BTreeMap;

use bytes::Bytes;
use prost::Message;

pub(super) const METHOD: &str = "/envoy.service.auth.v3.Authorization/Check";

#[derive(Message)]
pub(super) struct CheckRequest {
    #[prost(message, required, tag = "1")]
    pub attributes: AttributeContext,
}

#[derive(Message)]
pub(super) struct AttributeContext {
    #[prost(message, required, tag = "1")]
    pub source: Peer,
    #[prost(message, required, tag = "2")]
    pub destination: Peer,
    #[prost(message, required, tag = "4")]
    pub request: Request,
}

#[derive(Message)]
pub(super) struct Peer {
    #[prost(message, required, tag = "1")]
    pub address: Address,
    #[prost(string, tag = "4")]
    pub principal: String,
}

#[derive(Message)]
pub(super) struct Address {
    #[prost(message, required, tag = "1")]
    pub socket_address: SocketAddress,
}

#[derive(Message)]
pub(super) struct SocketAddress {
    #[prost(string, tag = "2")]
    pub address: String,
    #[prost(uint32, tag = "3")]
    pub port_value: u32,
}

#[derive(Message)]
pub(super) struct Timestamp {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
    #[prost(int32, tag = "2")]
    pub nanos: i32,
}

#[derive(Message)]
pub(super) struct Request {
    #[prost(message, required, tag = "1")]
    pub time: Timestamp,
    #[prost(message, required, tag = "2")]
    pub http: HttpRequest,
}

#[derive(Message)]
pub(super) struct HttpRequest {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub method: String,
    #[prost(btree_map = "string, string", tag = "3")]
    pub headers: BTreeMap<String, String>,
    /// With the query.
    #[prost(string, tag = "4")]
    pub path: String,
    #[prost(string, tag = "5")]
    pub host: String,
    #[prost(string, tag = "6")]
    pub scheme: String,
    #[prost(int64, tag = "9")]
    pub size: i64,
    #[prost(string, tag = "10")]
    pub protocol: String,
    #[prost(string, tag = "11")]
    pub body: String,
    #[prost(bytes = "bytes", tag = "12")]
    pub raw_body: Bytes,
}

#[derive(Message)]
pub(super) struct CheckResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, optional, tag = "2")]
    pub denied_response: Option<DeniedResponse>,
    #[prost(message, optional, tag = "3")]
    pub ok_response: Option<OkResponse>,
    #[prost(message, optional, tag = "5")]
    pub error_response: Option<DeniedResponse>,
}

/// Both `google.rpc.Status` and `HttpStatus`.
#[derive(Message)]
pub(super) struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
}

#[derive(Message)]
pub(super) struct DeniedResponse {
    #[prost(message, optional, tag = "1")]
    pub status: Option<Status>,
    #[prost(message, repeated, tag = "2")]
    pub headers: Vec<HeaderValueOption>,
    #[prost(bytes = "bytes", tag = "3")]
    pub body: Bytes,
}

#[derive(Message)]
pub(super) struct OkResponse {
    #[prost(message, repeated, tag = "2")]
    pub headers: Vec<HeaderValueOption>,
    #[prost(string, repeated, tag = "5")]
    pub headers_to_remove: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub response_headers_to_add: Vec<HeaderValueOption>,
    #[prost(message, repeated, tag = "7")]
    pub query_parameters_to_set: Vec<QueryParameter>,
    #[prost(string, repeated, tag = "8")]
    pub query_parameters_to_remove: Vec<String>,
}

#[derive(Message)]
pub(super) struct QueryParameter {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, tag = "2")]
    pub value: String,
}

#[derive(Message)]
pub(super) struct HeaderValueOption {
    #[prost(message, required, tag = "1")]
    pub header: HeaderValue,
    #[prost(message, optional, tag = "2")]
    pub append: Option<bool>,
    #[prost(int32, tag = "3")]
    pub append_action: i32,
}

#[derive(Message)]
pub(super) struct HeaderValue {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    pub raw_value: Bytes,
}
