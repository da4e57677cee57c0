//! What is known of one client's connection.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use http::HeaderValue;
use portico_ir::Port;

use super::{bypass::Bypass, heads::Heads};
use crate::{accept::Accepted, limits, snapshot::PortSettings, tls, upstream::Exchange, worker::Worker};

pub(super) struct Client {
    pub worker: Rc<Worker>,
    pub port: Port,
    pub peer: SocketAddr,
    pub settings: Arc<PortSettings>,
    /// The Service that a captured connection was made to.
    pub destination: Option<SocketAddr>,
    /// The peer's IP address as text.
    pub address: HeaderValue,
    pub tls: Option<Box<tls::Session>>,
    /// `None` for HTTP/2.
    pub heads: Option<RefCell<Heads>>,
    /// `None` unless it is cleartext HTTP/1.
    pub bypass: Option<Bypass>,
    pub in_flight: Cell<u32>,
    pub has_served: Cell<bool>,
    /// Set by whatever should restart the connection's timeout.
    pub is_active: Cell<bool>,
    pub is_write_blocked: Cell<bool>,
    /// The backend's side of a connection that has switched protocols.
    pub upgraded: Cell<Option<Box<Exchange>>>,
}

impl Client {
    pub fn new(
        Accepted {
            worker,
            port,
            peer,
            settings,
            destination,
        }: Accepted,
        tls: Option<Box<tls::Session>>,
        is_http2: bool,
    ) -> Option<Self> {
        Some(Self {
            worker,
            port,
            peer,
            settings,
            destination,
            address: peer.ip().to_string().parse().ok()?,
            bypass: (!is_http2 && tls.is_none()).then(Bypass::default),
            tls,
            heads: (!is_http2).then(Default::default),
            in_flight: Cell::default(),
            has_served: Cell::default(),
            is_active: Cell::default(),
            is_write_blocked: Cell::default(),
            upgraded: Cell::default(),
        })
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub fn has_partial_head(&self) -> bool {
        self.heads
            .as_ref()
            .is_some_and(|heads| heads.borrow().has_partial_head())
    }

    pub fn has_unread_input(&self) -> bool {
        self.heads
            .as_ref()
            .is_some_and(|heads| heads.borrow().has_unread_input())
    }

    /// How long the connection may stay as it is now, and whether it is merely idle.
    pub fn patience(&self) -> (Duration, bool) {
        if self.is_write_blocked.get() {
            (self.settings.stall_timeout, false)
        } else if self.in_flight.get() > 0 {
            (limits::STREAM_IDLE, false)
        } else if self.has_partial_head() || (self.heads.is_some() && !self.has_served.get()) {
            (self.settings.header_timeout, false)
        } else {
            (self.settings.idle_timeout, true)
        }
    }
}

/// Marks a request as in progress, until its response's body is dropped.
pub(super) struct InFlight(pub Rc<Client>);

impl InFlight {
    pub fn new(client: &Rc<Client>) -> Self {
        client.in_flight.update(|count| count + 1);
        client.has_served.set(true);
        Self(client.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.update(|count| count - 1);
        self.0.is_active.set(true);
    }
}
