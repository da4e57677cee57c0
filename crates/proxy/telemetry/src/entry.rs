//! All that a log line or a span says of one request, or of one connection that is not HTTP.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime},
};

use http::{HeaderValue, Method, StatusCode, Version};
use portico_http::{Error, Scheme};
use portico_upstream::Attempts;
use tokio::time::Instant;

use crate::{RuleOrigin, trace_context::Span};

pub(crate) struct Entry {
    pub time: SystemTime,
    pub began: Instant,
    pub client: IpAddr,
    pub port: u16,
    pub host: String,
    /// `None` if it is not HTTP, or if not even its request line could be read.
    pub request: Option<RequestEntry>,
    pub response: Option<ResponseEntry>,
    pub rule: Option<RuleOrigin>,
    pub attempts: Attempts,
    pub error: Option<Error>,
}

pub(crate) struct RequestEntry {
    pub method: Method,
    pub scheme: Scheme,
    /// Without the query, which often holds secrets.
    pub path: String,
    pub version: Version,
    pub user_agent: String,
    pub id: HeaderValue,
    pub span: Option<Span>,
}

pub(crate) struct ResponseEntry {
    pub status: StatusCode,
    /// From the request's head to the response's.
    pub latency: Duration,
    pub body_bytes: u64,
}

impl Entry {
    pub fn reason(&self) -> Option<&'static str> {
        match self.error {
            Some(error) => Some(error.reason()),
            None if self.request.is_some() && self.response.is_none() => Some("client_left"),
            None => None,
        }
    }
}
