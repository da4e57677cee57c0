//! What an exchange shares with its transport: the request's body, and how things are moving.

use std::task::{Context, Poll};

use portico_http::{Chunk, Error, RequestBody};
use portico_net::roughly_now;
use tokio::time::Instant;

pub(crate) struct Upload {
    body: RequestBody,
    /// Whether the transport has sent all that it had, and needs more from the client.
    pub awaits_client: bool,
    /// Whether the client has sent any of the body.
    pub has_begun: bool,
    /// `None` if bytes have moved, in either direction, since the exchange last had to wait.
    silent_since: Option<Instant>,
}

impl Upload {
    pub fn new(body: RequestBody) -> Self {
        Self {
            body,
            awaits_client: false,
            has_begun: false,
            silent_since: None,
        }
    }

    pub fn body(&self) -> &RequestBody {
        &self.body
    }

    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        let chunk = self.body.poll_chunk(cx);
        self.has_begun |= chunk.is_ready();
        chunk
    }

    pub fn note_progress(&mut self) {
        self.silent_since = None;
    }

    /// The clock is read only when there is a wait to time.
    pub fn silent_since(&mut self) -> Instant {
        *self.silent_since.get_or_insert_with(roughly_now)
    }
}
