//! The heads of requests and responses, whatever the version of HTTP.

use bytes::Bytes;
use http::{HeaderValue, Method, StatusCode, Version};

use crate::{Error, Fields, Target};

#[derive(Clone, Default)]
pub struct RequestHead {
    pub method: Method,
    /// That of an absolute target, or HTTP/2's `:authority`. Normalising moves it into `Host`.
    pub authority: Option<HeaderValue>,
    pub target: Target,
    pub version: Version,
    pub fields: Fields,
}

impl RequestHead {
    /// For a request that the proxy makes itself.
    pub fn new(method: Method, target: Target) -> Self {
        Self {
            method,
            target,
            ..Self::default()
        }
    }

    /// About how much memory it takes.
    pub fn footprint(&self) -> usize {
        self.target.as_bytes().len() + self.fields.footprint()
    }
}

/// A request that a decoder has refused.
pub struct Refusal {
    pub error: Error,
    /// As much as could be read, for the log.
    pub head: Option<Box<RequestHead>>,
}

#[derive(Default)]
pub struct ResponseHead {
    pub status: StatusCode,
    /// An HTTP/1 backend's own phrase. If it is empty, the usual one is written.
    pub(crate) reason: Bytes,
    pub fields: Fields,
}

impl ResponseHead {
    pub fn new(status: StatusCode) -> Self {
        Self {
            status,
            ..Self::default()
        }
    }

    /// Whether a response with this status is one that has a body, even an empty one.
    pub fn allows_body(&self) -> bool {
        !(self.status.is_informational() || matches!(self.status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED))
    }

    /// Removes a `Content-Length` that the status forbids. An HTTP/2 client would fail the response for it.
    pub(crate) fn remove_forbidden_length(&mut self) {
        if self.status.is_informational() || self.status == StatusCode::NO_CONTENT {
            self.fields.remove(&http::header::CONTENT_LENGTH);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scheme {
    Http,
    Https,
}

impl Scheme {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Http => "http",
            Self::Https => "https",
        }
    }
}
