//! Follows one request, or one connection that is not HTTP, and tells of it however it ends.

use std::{
    mem,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::SystemTime,
};

use http::{
    HeaderValue,
    header::{HOST, USER_AGENT},
};
use portico_http::{Error, Fields, RequestHead, ResponseHead, Scheme};
use portico_ir::{LogFormat, Name, SpiffeId};
use portico_net::{
    Id,
    budget::{self, Closure},
};
use portico_upstream::{Attempts, PeerCounters};
use tokio::time::Instant;

use crate::{
    Observers, RuleOrigin, Telemetry, ThreadRouteCounters,
    entry::{Entry, MAX_TEXT_BYTES, RequestEntry, ResponseEntry},
    metrics::status_class,
    observers::{Collector, ExtraField, LogFields},
    request_id::X_REQUEST_ID,
};

/// The log line is written, and the span sent, when it is dropped.
pub struct Record<'a> {
    telemetry: &'a Telemetry,
    began: Instant,
    client: IpAddr,
    caller: Option<&'a PeerCounters>,
    /// `None` when neither logs nor spans are on, and nobody watches.
    observed: Option<Box<Observed>>,
}

struct Observed {
    log_format: Option<LogFormat>,
    log_fields: Option<Arc<LogFields>>,
    collector: Option<Arc<Collector>>,
    /// Whether the request and its response get an ID. Being watched must not change them.
    is_stamped: bool,
    is_watched: bool,
    /// It is noted only for watchers.
    gateway: Option<Name>,
    entry: Entry,
}

impl Observed {
    fn use_settings(&mut self, observers: Option<&Observers>) {
        self.is_stamped = observers.is_some();
        self.log_format = observers.and_then(|own| own.log_format);
        self.log_fields = observers.and_then(|own| own.log_fields.clone());
        self.collector = observers.and_then(|own| own.collector.clone());
        self.entry.omitted_fields = observers.map_or(0, Observers::omitted_fields);
    }

    fn request_to_stamp(&self) -> Option<&RequestEntry> {
        self.entry.request.as_ref().filter(|_| self.is_stamped)
    }
}

/// Who has connected, and to which of the proxy's ports.
#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub address: IpAddr,
    pub listener_port: u16,
    /// These two are for one that has called a sidecar's pod.
    pub identity: Option<&'a SpiffeId>,
    pub counters: Option<&'a PeerCounters>,
}

impl<'a> Record<'a> {
    pub fn new(telemetry: &'a Telemetry, observers: Option<&Arc<Observers>>, peer: Peer<'a>) -> Self {
        let began = Instant::now();
        let is_watched = telemetry.tap.is_watched();
        let observed = (observers.is_some() || is_watched).then(|| {
            let entry = Entry {
                time: SystemTime::now(),
                began,
                client: peer.address,
                source: peer.identity.cloned(),
                port: peer.listener_port,
                texts: telemetry.spare_texts.take().unwrap_or_default(),
                request: None,
                response: None,
                gateway: None,
                rule: None,
                attempts: Attempts::default(),
                error: None,
                omitted_fields: 0,
                extra_fields: Vec::new(),
            };
            let mut observed = Box::new(Observed {
                log_format: None,
                log_fields: None,
                collector: None,
                is_stamped: false,
                is_watched,
                gateway: None,
                entry,
            });
            observed.use_settings(observers.map(Arc::as_ref));
            observed
        });
        Self {
            telemetry,
            began,
            client: peer.address,
            caller: peer.counters,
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
            entry.texts.set(server_name.as_bytes(), &[], &[]);
        }
    }

    /// For a connection that a sidecar relays: the address that was called, and the attempts to find a pod behind it.
    pub fn note_destination(&mut self, destination: SocketAddr, attempts: Attempts) {
        if let Some(entry) = self.entry() {
            entry.texts.set(destination.ip().to_string().as_bytes(), &[], &[]);
            entry.attempts = attempts;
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
        let path = if head.target.is_asterisk() {
            "*".into()
        } else {
            head.target.path()
        };
        let user_agent = head.fields.get(&USER_AGENT).unwrap_or_default();
        observed
            .entry
            .texts
            .set(without_credentials(authority), path.as_bytes(), user_agent);
        let request = observed.entry.request.insert(RequestEntry {
            method: head.method.clone(),
            scheme,
            version: head.version,
            id: self.telemetry.request_ids.of(&head.fields),
            span: None,
            header_attributes: Vec::new(),
        });
        if let Some(collector) = &observed.collector {
            request.begin_span(collector, &head.fields);
        }
    }

    /// In a shared fleet, this Gateway's settings apply from here on. `observers` are those that it was made with.
    #[inline]
    pub fn note_gateway(&mut self, observers: Option<&Observers>, gateway: Id, name: &Name, request: &Fields) {
        let Some(observed) = &mut self.observed else {
            return;
        };
        if observed.is_watched {
            observed.gateway = Some(name.clone());
        }
        let Some(by_gateway) = observers.and_then(|observers| observers.by_gateway.as_ref()) else {
            return;
        };
        let Some(own) = by_gateway.get(&gateway) else {
            if observed.is_watched {
                observed.use_settings(None);
            } else {
                self.observed = None;
            }
            return;
        };
        observed.use_settings(Some(own));
        let entry = &mut observed.entry;
        entry.gateway = Some(name.clone());
        if let (Some(collector), Some(entry)) = (&own.collector, &mut entry.request) {
            entry.begin_span(collector, request);
        }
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
            && let Some(request) = observed.request_to_stamp()
        {
            fields.set(&X_REQUEST_ID, request.id.clone());
            if let Some(span) = &request.span {
                span.propagate(fields);
            }
        }
    }

    /// A request has one while logs or spans are on.
    pub fn request_id(&self) -> Option<&HeaderValue> {
        Some(&self.observed.as_ref()?.request_to_stamp()?.id)
    }

    /// Takes the fields that a policy adds to the log. `request` is as the filters have left it.
    #[inline]
    pub fn note_extra_fields(&mut self, request: &Fields, response: &Fields, claim: impl Fn(&str) -> Option<String>) {
        let Some(observed) = &mut self.observed else {
            return;
        };
        for (key, field) in observed.log_fields.iter().flat_map(|fields| &fields.extra) {
            let value = match field {
                ExtraField::Claim(name) => claim(name).map(String::into_bytes),
                ExtraField::RequestHeader(name) => request.joined(name, b",").map(Into::into),
                ExtraField::ResponseHeader(name) => response.joined(name, b",").map(Into::into),
            };
            if let Some(mut value) = value {
                // A query often holds secrets, such as the ID token in the redirect of a logout.
                if field.holds_url()
                    && let Some(start) = value.iter().position(|byte| *byte == b'?')
                {
                    value.truncate(start);
                }
                value.truncate(MAX_TEXT_BYTES);
                observed.entry.extra_fields.push((key.clone(), value));
            }
        }
    }

    /// Where the attempts to reach a backend are to be noted, if anything tells of them.
    pub fn attempts(&self) -> Option<&Attempts> {
        self.observed.as_ref().map(|observed| &observed.entry.attempts)
    }

    /// The proxy has failed the request, before its response or in the middle of it.
    #[cold]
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
        if let Some(caller) = self.caller {
            caller.responses[status_class(head.status)].increment();
        }
        if let Some(route) = route {
            route.count_response(head.status, latency);
        }
        if let Some(observed) = &mut self.observed {
            let entry = &mut observed.entry;
            entry.response = Some(ResponseEntry {
                status: head.status,
                latency,
                body_bytes: 0,
            });
            if observed.is_stamped
                && let Some(request) = &mut entry.request
            {
                head.fields.set(&X_REQUEST_ID, request.id.clone());
                if let Some(collector) = &observed.collector {
                    request.note_headers(collector, &head.fields);
                }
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
        match budget::closure() {
            Some(Closure::Shed) => self.note_error(Error::Shed),
            Some(Closure::Stopped) => self.note_error(Error::Stopped),
            None => {}
        }
        let Some(observed) = &mut self.observed else {
            return;
        };
        if let Some(format) = observed.log_format {
            self.telemetry.access_log.add(&observed.entry, format);
        }
        if let Some(collector) = &observed.collector {
            self.telemetry
                .exporters
                .of(collector.gateway)
                .add(&observed.entry, collector);
        }
        if observed.is_watched {
            self.telemetry.tap.offer(&observed.entry, observed.gateway.as_ref());
        }
        let mut texts = mem::take(&mut observed.entry.texts);
        texts.set(&[], &[], &[]);
        self.telemetry.spare_texts.keep(texts);
    }
}

/// An authority with a user's name and password is refused, and those must not be logged.
fn without_credentials(authority: &[u8]) -> &[u8] {
    authority.rsplit(|byte| *byte == b'@').next().unwrap_or_default()
}
