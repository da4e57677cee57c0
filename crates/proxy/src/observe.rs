//! What is told of each request: an access log line and a span. A Gateway that asks for neither pays for neither.

mod access_log;
mod otlp;
mod pipe;
mod trace_context;

use std::{
    cell::Cell,
    net::{IpAddr, SocketAddr},
    rc::Rc,
    sync::Arc,
    time::{Duration, SystemTime},
};

use http::{
    HeaderName, HeaderValue, Method, Version,
    header::{HOST, USER_AGENT},
    request::Parts,
};
use portico_ir as ir;
use tokio::time::Instant;

pub use self::pipe::Pipe;
pub(crate) use self::{access_log::flush, otlp::Exporter, trace_context::Span};
use crate::{error::Error, http::Server, snapshot::Rule, worker::Worker};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
/// Of each text that a client chose.
const MAX_TEXT: usize = 1024;

pub(crate) struct Observers {
    log: Option<ir::LogFormat>,
    tracer: Option<(Arc<ir::Tracing>, Server)>,
}

impl Observers {
    /// Of several Gateways, the first to set a field decides it.
    pub fn of<'a>(
        mut gateways: impl Clone + Iterator<Item = (&'a ir::Name, &'a Arc<ir::Gateway>)>,
    ) -> Option<Arc<Self>> {
        let log = gateways.clone().find_map(|(_, gateway)| gateway.access_log);
        let tracer = gateways.find_map(|(name, gateway)| {
            let tracing = gateway.tracing.clone()?;
            Server::new(name, &tracing.url).map(|server| (tracing, server))
        });
        (log.is_some() || tracer.is_some()).then(|| Self { log, tracer }.into())
    }
}

/// The attempts to reach a backend.
#[derive(Default)]
pub(crate) struct Trail {
    endpoint: Cell<Option<SocketAddr>>,
    attempts: Cell<u32>,
}

impl Trail {
    pub fn attempt(&self, endpoint: SocketAddr) {
        self.endpoint.set(Some(endpoint));
        self.attempts.update(|count| count + 1);
    }
}

/// One request, or one connection that is not HTTP. It is told when it is dropped, however the request ends.
pub(crate) struct Record {
    worker: Rc<Worker>,
    observers: Arc<Observers>,
    began: (SystemTime, Instant),
    pub client: IpAddr,
    port: u16,
    host: String,
    http: Option<Http>,
    pub rule: Option<Arc<Rule>>,
    pub trail: Trail,
    pub error: Option<Error>,
}

struct Http {
    method: Method,
    scheme: &'static str,
    /// Without the query, which often holds secrets.
    path: String,
    version: Version,
    user_agent: String,
    id: HeaderValue,
    span: Option<Span>,
    /// The status, and how long it took.
    response: Option<(u16, Duration)>,
    bytes: u64,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_TEXT)]).into()
}

impl Record {
    pub fn of_connection(worker: &Rc<Worker>, client: IpAddr, port: u16, host: &[u8]) -> Option<Box<Self>> {
        let (observers, began) = (
            worker.snapshot().observers.clone()?,
            (SystemTime::now(), Instant::now()),
        );
        Some(Box::new(Self {
            worker: worker.clone(),
            observers,
            began,
            client,
            port,
            host: text(host),
            http: None,
            rule: None,
            trail: Trail::default(),
            error: None,
        }))
    }

    pub fn of_request(
        worker: &Rc<Worker>,
        (client, port): (IpAddr, u16),
        scheme: &'static str,
        head: &Parts,
    ) -> Option<Box<Self>> {
        let mut record = Self::of_connection(worker, client, port, b"")?;
        let header = |name| head.headers.get(name).map_or(&[][..], HeaderValue::as_bytes);
        record.host = text(head.uri.authority().map_or(header(HOST), |authority| {
            authority.as_str().rsplit('@').next().unwrap_or_default().as_bytes()
        }));
        let is_id = |id: &&HeaderValue| (1..=128).contains(&id.len()) && id.as_bytes().iter().all(u8::is_ascii_graphic);
        let id = head
            .headers
            .get(REQUEST_ID)
            .filter(is_id)
            .cloned()
            .or_else(|| format!("{:032x}", fastrand::u128(..)).parse().ok())?;
        record.http = Some(Http {
            method: head.method.clone(),
            scheme,
            path: text(head.uri.path().as_bytes()),
            version: head.version,
            user_agent: text(header(USER_AGENT)),
            id,
            span: record
                .observers
                .tracer
                .as_ref()
                .map(|(tracing, _)| Span::begin(&head.headers, tracing)),
            response: None,
            bytes: 0,
        });
        Some(record)
    }

    /// Gives the request its ID and its trace context.
    pub fn stamp(&self, head: &mut Parts) {
        if let Some(Http { id, span, .. }) = &self.http {
            head.headers.insert(REQUEST_ID, id.clone());
            span.iter().for_each(|span| span.propagate(&mut head.headers));
        }
    }

    pub fn answered<B>(&mut self, response: &mut http::Response<B>) {
        if let Some(http) = &mut self.http {
            http.response = Some((response.status().as_u16(), self.began.1.elapsed()));
            response.headers_mut().insert(REQUEST_ID, http.id.clone());
        }
    }

    pub fn sent(&mut self, bytes: usize) {
        self.http.iter_mut().for_each(|http| http.bytes += bytes as u64);
    }

    fn reason(&self) -> Option<&'static str> {
        self.error.map(Error::reason).or(self
            .http
            .as_ref()
            .filter(|http| http.response.is_none())
            .map(|_| "client_left"))
    }

    fn retries(&self) -> u32 {
        self.trail.attempts.get().saturating_sub(1)
    }
}

impl Drop for Record {
    fn drop(&mut self) {
        if self
            .observers
            .log
            .is_some_and(|format| !access_log::write(self, format))
        {
            self.worker.counters.log_lines_dropped.increment();
        }
        self.worker.exporter.add(self);
    }
}
