//! Finds a connection that has gone silent, as one does when its process hangs or a NAT forgets it.
//!
//! A silent connection only gets no new requests. It is not closed under those that it has, since a backend that is
//! merely busy looks the same.

use std::{cell::Cell, time::Duration};

use portico_net::roughly_now;
use tokio::time::Instant;

/// After a request has been met with nothing at all for this long, the backend gets a ping.
const PING_AFTER: Duration = Duration::from_secs(1);
const SILENT_AFTER_PING: Duration = Duration::from_secs(2);
const SILENT_WITHOUT_PING: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(super) struct Liveness {
    /// When the first request was sent since anything came.
    unanswered_since: Cell<Option<Instant>>,
    ping: Cell<Ping>,
}

/// gRPC servers close a connection that pings them repeatedly between responses.
#[derive(Clone, Copy, Default, PartialEq)]
enum Ping {
    #[default]
    Allowed,
    Unanswered,
    Spent,
}

impl Liveness {
    pub fn note_request(&self) {
        if self.unanswered_since.get().is_none() {
            self.unanswered_since.set(Some(roughly_now()));
        }
    }

    pub fn note_input(&self) {
        self.unanswered_since.set(None);
        if self.ping.get() == Ping::Unanswered {
            self.ping.set(Ping::Spent);
        }
    }

    pub fn note_response(&self) {
        if self.ping.get() == Ping::Spent {
            self.ping.set(Ping::Allowed);
        }
    }

    pub fn note_ping(&self) {
        self.ping.set(Ping::Unanswered);
    }

    /// When a ping is due, if one will be.
    pub fn ping_time(&self) -> Option<Instant> {
        match self.ping.get() {
            Ping::Allowed => Some(self.unanswered_since.get()? + PING_AFTER),
            Ping::Unanswered | Ping::Spent => None,
        }
    }

    pub fn is_silent(&self) -> bool {
        let timeout = match self.ping.get() {
            Ping::Allowed | Ping::Unanswered => SILENT_AFTER_PING,
            Ping::Spent => SILENT_WITHOUT_PING,
        };
        self.unanswered_since
            .get()
            .is_some_and(|since| since + timeout <= roughly_now())
    }
}
