//! What an exchange shares with its transport: the request's body, and how things are moving.

use std::task::{Context, Poll, ready};

use portico_http::{Chunk, Error, RequestBody};
use portico_net::roughly_now;
use tokio::time::Instant;

pub(crate) struct Upload {
    body: RequestBody,
    /// Whether the transport has sent all that it had, and needs more from the client.
    pub awaits_client: bool,
    /// How much of the body the client has sent.
    pub taken_bytes: usize,
    /// These are `None` if bytes have moved since they were last asked for. The first is for either direction.
    silent_since: Option<Instant>,
    stalled_since: Option<Instant>,
}

impl Upload {
    pub fn new(body: RequestBody) -> Self {
        Self {
            body,
            awaits_client: false,
            taken_bytes: 0,
            silent_since: None,
            stalled_since: None,
        }
    }

    pub fn body(&self) -> &RequestBody {
        &self.body
    }

    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        let chunk = ready!(self.body.poll_chunk(cx))?;
        if let Some(Chunk::Data(data)) = &chunk {
            self.taken_bytes += data.len();
        }
        Poll::Ready(Ok(chunk))
    }

    /// Something has come from the backend.
    pub fn note_progress(&mut self) {
        self.silent_since = None;
    }

    /// Some of the request has gone to it.
    pub fn note_sent(&mut self) {
        self.silent_since = None;
        self.stalled_since = None;
    }

    /// Since when nothing has moved in either direction. The clock is read only when there is a wait to time.
    pub fn silent_since(&mut self) -> Instant {
        *self.silent_since.get_or_insert_with(roughly_now)
    }

    /// Since when the request has not moved.
    pub fn stalled_since(&mut self) -> Instant {
        *self.stalled_since.get_or_insert_with(roughly_now)
    }
}
