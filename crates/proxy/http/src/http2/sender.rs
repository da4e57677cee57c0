//! The sending half of a stream.

use std::{
    cell::Cell,
    mem,
    rc::Rc,
    task::{Context, Poll, Waker, ready},
};

use bytes::{Buf, Bytes};
use h2::{Reason, SendStream};
use http::HeaderMap;
use portico_net::budget::{self, Charge};

/// What one stream may have waiting in h2 for the socket.
pub const SEND_BUFFER_BYTES: usize = 64 << 10;
const MOST_QUEUED_PIECES: u32 = 16;
/// A piece may keep this much more alive, of the buffer that it was read into.
const PIECE_OVERHEAD: usize = 8 << 10;
/// h2 hands the connection's window to those who wait in turn, so each asks for little.
const SMALL_RESERVATION: usize = 4 << 10;

/// The stream, or its connection, has ended.
pub struct Closed;

/// h2 is given only what the peer has window for. So the wait for window is here, where it can be timed.
pub struct Sender {
    stream: SendStream<Piece>,
    unsent: Bytes,
    /// It is set only while `unsent` has to wait.
    charge: Charge,
    /// A body that is sent in one piece needs none.
    queue: Option<Rc<Queue>>,
}

/// A stream's pieces that h2 has not yet written.
#[derive(Default)]
struct Queue {
    length: Cell<u32>,
    sender: Cell<Option<Waker>>,
}

/// Data in h2's hands. It is counted until h2 drops it, which may be after its stream's task has ended.
#[derive(Default)]
pub struct Piece {
    data: Bytes,
    _charge: Charge,
    queue: Option<Rc<Queue>>,
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.data.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.data
    }

    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        if let Some(queue) = &self.queue {
            queue.length.update(|length| length - 1);
            if let Some(sender) = queue.sender.take() {
                sender.wake();
            }
        }
    }
}

impl Sender {
    pub fn new(stream: SendStream<Piece>) -> Self {
        Self {
            stream,
            unsent: Bytes::new(),
            charge: Charge::default(),
            queue: None,
        }
    }

    pub fn unsent_bytes(&self) -> usize {
        self.unsent.len()
    }

    /// Whether some of what it has sent is waiting for the socket.
    pub fn has_queued(&self) -> bool {
        self.queue.as_ref().is_some_and(|queue| queue.length.get() > 0)
    }

    /// Call it only when nothing is unsent.
    pub fn push(&mut self, data: Bytes) {
        self.unsent = data;
    }

    /// Sends as much of what is unsent as there is window for. If that is all and `is_last`, it ends the stream.
    pub fn poll_send_some(&mut self, cx: &mut Context<'_>, is_last: bool) -> Poll<Result<(), Closed>> {
        let Poll::Ready(window) = self.poll_window(cx)? else {
            // The rest of a piece keeps all of it alive.
            self.charge
                .set(self.charge.bytes().max(self.unsent.len() + PIECE_OVERHEAD));
            return Poll::Pending;
        };
        if window >= self.unsent.len() {
            return Poll::Ready(self.send_all(is_last));
        }
        let data = self.unsent.split_to(window);
        Poll::Ready(self.send(data, false))
    }

    /// Hands h2 all that is unsent, whether or not there is window for it.
    pub fn send_all(&mut self, is_last: bool) -> Result<(), Closed> {
        self.charge.set(0);
        let data = mem::take(&mut self.unsent);
        self.send(data, is_last)
    }

    fn send(&mut self, data: Bytes, is_last: bool) -> Result<(), Closed> {
        budget::note_moved(data.len());
        let mut queue = None;
        if !is_last {
            let shared = self.queue.get_or_insert_default();
            shared.length.update(|length| length + 1);
            queue = Some(shared.clone());
        }
        let piece = Piece {
            _charge: Charge::new(data.len() + PIECE_OVERHEAD),
            data,
            queue,
        };
        self.stream.send_data(piece, is_last).map_err(|_| Closed)
    }

    fn poll_window(&mut self, cx: &mut Context<'_>) -> Poll<Result<usize, Closed>> {
        if self.poll_queue_shorter_than(cx, MOST_QUEUED_PIECES).is_pending() {
            return self.poll_reset(cx).map(Err);
        }
        loop {
            self.stream.reserve_capacity(self.unsent.len());
            let window = self.stream.capacity();
            if window > 0 {
                return Poll::Ready(Ok(window));
            }
            self.stream.reserve_capacity(self.unsent.len().min(SMALL_RESERVATION));
            if !matches!(ready!(self.stream.poll_capacity(cx)), Some(Ok(_))) {
                return Poll::Ready(Err(Closed));
            }
        }
    }

    fn poll_queue_shorter_than(&self, cx: &Context<'_>, length: u32) -> Poll<()> {
        match &self.queue {
            Some(queue) if queue.length.get() >= length => {
                queue.sender.set(Some(cx.waker().clone()));
                Poll::Pending
            }
            _ => Poll::Ready(()),
        }
    }

    /// Ready once h2 has written all that it was given. A reset would discard the rest.
    pub fn poll_written(&self, cx: &Context<'_>) -> Poll<()> {
        self.poll_queue_shorter_than(cx, 1)
    }

    /// Ends the stream, when nothing is unsent.
    pub fn end(&mut self, trailers: Option<HeaderMap>) -> Result<(), Closed> {
        let sent = match trailers {
            Some(trailers) => self.stream.send_trailers(trailers),
            None => self.stream.send_data(Piece::default(), true),
        };
        sent.map_err(|_| Closed)
    }

    pub fn poll_reset(&mut self, cx: &mut Context<'_>) -> Poll<Closed> {
        self.stream.poll_reset(cx).map(|_| Closed)
    }

    pub fn reset(&mut self, reason: Reason) {
        self.stream.send_reset(reason);
    }
}
