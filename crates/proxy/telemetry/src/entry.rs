//! All that a log line or a span says of one request, or of one connection that is not HTTP.

use std::{
    net::IpAddr,
    time::{Duration, SystemTime},
};

use http::{HeaderValue, Method, StatusCode, Version};
use portico_http::{Error, Fields, Scheme};
use portico_ir::{Name, SpiffeId};
use portico_upstream::Attempts;
use tokio::time::Instant;

use crate::{RuleOrigin, observers::Collector, trace_context::Span};

/// Of each text that a client chose.
pub(crate) const MAX_TEXT_BYTES: usize = 1024;
pub(crate) const MAX_METHOD_BYTES: usize = 32;

pub(crate) struct Entry {
    pub time: SystemTime,
    pub began: Instant,
    pub client: IpAddr,
    /// The client's, in the mesh.
    pub source: Option<SpiffeId>,
    pub port: u16,
    pub texts: ClientTexts,
    /// `None` if it is not HTTP, or if not even its request line could be read.
    pub request: Option<RequestEntry>,
    pub response: Option<ResponseEntry>,
    /// Only in a shared fleet.
    pub gateway: Option<Name>,
    pub rule: Option<RuleOrigin>,
    pub attempts: Attempts,
    pub error: Option<Error>,
    /// A bit for each of the log's usual fields that a policy leaves out.
    pub omitted_fields: u32,
    /// Those that it adds, each with its key.
    pub extra_fields: Vec<(Name, Vec<u8>)>,
}

/// The texts that a client chose, one after the other. They need not be UTF-8.
#[derive(Default)]
pub(crate) struct ClientTexts {
    bytes: Vec<u8>,
    host_end: usize,
    path_end: usize,
}

impl ClientTexts {
    /// `path` is without the query, which often holds secrets.
    pub fn set(&mut self, host: &[u8], path: &[u8], user_agent: &[u8]) {
        self.bytes.clear();
        self.host_end = self.push(host);
        self.path_end = self.push(path);
        self.push(user_agent);
    }

    /// Returns where it ends.
    fn push(&mut self, text: &[u8]) -> usize {
        self.bytes.extend_from_slice(&text[..text.len().min(MAX_TEXT_BYTES)]);
        self.bytes.len()
    }

    pub fn host(&self) -> &[u8] {
        &self.bytes[..self.host_end]
    }

    pub fn path(&self) -> &[u8] {
        &self.bytes[self.host_end..self.path_end]
    }

    pub fn user_agent(&self) -> &[u8] {
        &self.bytes[self.path_end..]
    }
}

pub(crate) struct RequestEntry {
    pub method: Method,
    pub scheme: Scheme,
    pub version: Version,
    pub id: HeaderValue,
    pub span: Option<Span>,
    /// The span's attributes that are taken from headers.
    pub header_attributes: Vec<(Name, String)>,
}

impl RequestEntry {
    pub fn begin_span(&mut self, collector: &Collector, fields: &Fields) {
        self.span = Some(Span::begin(fields, &collector.settings));
        self.note_headers(collector, fields);
    }
    /// Takes those that it does not have yet, so the request's header comes before the response's.
    pub fn note_headers(&mut self, collector: &Collector, fields: &Fields) {
        if !self.span.is_some_and(|span| span.is_sampled) {
            return;
        }
        for (key, header) in &collector.header_attributes {
            if let Some(value) = fields.get(header)
                && self.header_attributes.iter().all(|(known, _)| known != key)
            {
                let text = String::from_utf8_lossy(&value[..value.len().min(MAX_TEXT_BYTES)]);
                self.header_attributes.push((key.clone(), text.into()));
            }
        }
    }
}

pub(crate) struct ResponseEntry {
    pub status: StatusCode,
    /// From the request's head to the response's.
    pub latency: Duration,
    pub body_bytes: u64,
}

impl Entry {
    /// Whoever is at the other end of the mutual TLS, on either side.
    pub fn peer_identity(&self) -> Option<SpiffeId> {
        self.source.clone().or_else(|| self.attempts.last_identity())
    }

    pub fn reason(&self) -> Option<&'static str> {
        match self.error {
            Some(error) => Some(error.reason()),
            None if self.request.is_some() && self.response.is_none() => Some("client_left"),
            None => None,
        }
    }
}
