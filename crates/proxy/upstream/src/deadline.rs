//! When an exchange gives up.

use std::time::Duration;

use portico_http::Error;
use tokio::time::Instant;

/// A time, and the error for passing it.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    pub at: Instant,
    pub error: Error,
}

impl Deadline {
    pub fn new(at: Instant, error: Error) -> Self {
        Self { at, error }
    }

    /// What the rule allows an attempt that begins now.
    pub fn of_rule(request_deadline: Option<Instant>, attempt_timeout: Option<Duration>) -> Option<Self> {
        let of_request = request_deadline.map(|at| Self::new(at, Error::RequestTimeout));
        match attempt_timeout {
            Some(timeout) => Some(Self::new(Instant::now() + timeout, Error::BackendTimeout).or_sooner(of_request)),
            None => of_request,
        }
    }

    pub fn or_sooner(self, other: Option<Self>) -> Self {
        match other {
            Some(other) if other.at <= self.at => other,
            _ => self,
        }
    }
}
