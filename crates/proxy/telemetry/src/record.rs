//! Follows one request, or one connection that is not HTTP, and tells of it however it ends.

use std::{net::IpAddr, sync::Arc, time::SystemTime};

use http::{
    HeaderName, HeaderValue,
    header::{HOST, USER_AGENT},
};
use portico_http::{Error, Fields, RequestHead, ResponseHead, Scheme};
use portico_net::budget;
use portico_upstream::Attempts;
use tokio::time::Instant;

use crate::{
    Observers, RuleOrigin, Telemetry, ThreadRouteCounters, access_log,
    entry::{Entry, RequestEntry, ResponseEntry},
    trace_context::Span,
};

static X_REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Of each text that a client chose.
const MAX_TEXT_BYTES: usize = 1024;
const MAX_ID_BYTES: usize = 128;

/// The log line is written, and the span sent, when it is dropped.
pub struct Record<'a> {
    telemetry: &'a Telemetry,
    began: Instant,
    client: IpAddr,
    /// `None` when neither logs nor spans are on.
    observed: Option<Box<Observed>>,
}

struct Observed {
    observers: Arc<Observers>,
    entry: Entry,
}

/// Who has connected, and to which of the proxy's ports.
#[derive(Clone, Copy)]
pub struct Peer {
    pub address: IpAddr,
    pub listener_port: u16,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT_BYTES)]).into()
}

impl<'a> Record<'a> {
    pub fn new(telemetry: &'a Telemetry, observers: Option<&Arc<Observers>>, peer: Peer) -> Self {
        let began = Instant::now();
        let observed = observers.map(|observers| {
            let entry = Entry {
                time: SystemTime::now(),
                began,
                client: peer.address,
                port: peer.listener_port,
                host: String::new(),
                request: None,
                response: None,
                rule: None,
                attempts: Attempts::default(),
                error: None,
            };
            Box::new(Observed {
                observers: observers.clone(),
                entry,
            })
        });
        Self {
            telemetry,
            began,
            client: peer.address,
            observed,
        }
    }

    pub fn began(&self) -> Instant {
        self.began
    }

    fn entry(&mut self) -> Option<&mut Entry> {
        self.observed.as_mut().map(|observed| &mut observed.entry)
    }

    /// For a connection that is not HTTP.
    pub fn note_server_name(&mut self, server_name: &str) {
        if let Some(entry) = self.entry() {
            entry.host = text(server_name.as_bytes());
        }
    }

    /// Call it with the head as the client sent it.
    pub fn note_request(&mut self, head: &RequestHead, scheme: Scheme) {
        let Some(observed) = &mut self.observed else {
            return;
        };
        let authority = match &head.authority {
            Some(authority) => authority.as_bytes(),
            None => head.fields.get(&HOST).unwrap_or_default(),
        };
        observed.entry.host = text(without_credentials(authority));
        let path = if head.target.is_asterisk() {
            "*".into()
        } else {
            head.target.path()
        };
        let collector = observed.observers.collector.as_ref();
        observed.entry.request = Some(RequestEntry {
            method: head.method.clone(),
            scheme,
            path: text(path.as_bytes()),
            version: head.version,
            user_agent: text(head.fields.get(&USER_AGENT).unwrap_or_default()),
            id: request_id(&head.fields),
            span: collector.map(|collector| Span::begin(&head.fields, &collector.settings)),
        });
    }

    /// The real client, where that is not the peer.
    pub fn note_client(&mut self, client: IpAddr) {
        self.client = client;
        if let Some(entry) = self.entry() {
            entry.client = client;
        }
    }

    pub fn note_rule(&mut self, origin: &RuleOrigin) {
        if let Some(entry) = self.entry() {
            entry.rule = Some(origin.clone());
        }
    }

    /// Gives the request its ID and its trace context.
    pub fn stamp(&self, fields: &mut Fields) {
        if let Some(observed) = &self.observed
            && let Some(request) = &observed.entry.request
        {
            fields.set(&X_REQUEST_ID, request.id.clone());
            if let Some(span) = &request.span {
                span.propagate(fields);
            }
        }
    }

    /// Where the attempts to reach a backend are to be noted, if anything tells of them.
    pub fn attempts(&self) -> Option<&Attempts> {
        self.observed.as_ref().map(|observed| &observed.entry.attempts)
    }

    /// The proxy has failed the request, before its response or in the middle of it.
    pub fn note_error(&mut self, error: Error) {
        self.telemetry.count_error(error, self.client);
        if let Some(entry) = self.entry() {
            entry.error = Some(error);
        }
    }

    /// Counts the response, and gives it the request's ID.
    pub fn note_response(&mut self, head: &mut ResponseHead, route: Option<&ThreadRouteCounters>) {
        let latency = self.began.elapsed();
        self.telemetry.counters.count_response(head.status, latency);
        if let Some(route) = route {
            route.count_response(head.status, latency);
        }
        if let Some(entry) = self.entry() {
            entry.response = Some(ResponseEntry {
                status: head.status,
                latency,
                body_bytes: 0,
            });
            if let Some(request) = &entry.request {
                head.fields.set(&X_REQUEST_ID, request.id.clone());
            }
        }
    }

    pub fn note_sent(&mut self, bytes: usize) {
        if let Some(Entry {
            response: Some(response),
            ..
        }) = self.entry()
        {
            response.body_bytes += bytes as u64;
        }
    }
}

impl Drop for Record<'_> {
    fn drop(&mut self) {
        if budget::is_shed() {
            self.note_error(Error::Shed);
        }
        let Some(observed) = &self.observed else {
            return;
        };
        if let Some(format) = observed.observers.log_format {
            let had_room = access_log::write(&observed.entry, format);
            if !had_room {
                self.telemetry.counters.log_lines_dropped.increment();
            }
        }
        if let Some(collector) = &observed.observers.collector {
            self.telemetry.exporter.add(&observed.entry, collector);
        }
    }
}

/// An authority with a user's name and password is refused, and those must not be logged.
fn without_credentials(authority: &[u8]) -> &[u8] {
    authority.rsplit(|byte| *byte == b'@').next().unwrap_or_default()
}

/// The client's own if that is fit for a log, or else a new one.
fn request_id(fields: &Fields) -> HeaderValue {
    // It is copied, so that a long response does not keep the request's head alive.
    if let Some(given) = fields.get(&X_REQUEST_ID)
        && (1..=MAX_ID_BYTES).contains(&given.len())
        && given.iter().all(u8::is_ascii_graphic)
        && let Ok(id) = HeaderValue::from_bytes(given)
    {
        return id;
    }
    HeaderValue::try_from(format!("{:032x}", fastrand::u128(..))).unwrap_or(HeaderValue::from_static("0"))
}
