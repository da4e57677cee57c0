//! A request's body. Its start is kept so that it can be sent again, and mirrors get it as it passes.

mod mirror;
mod replay;

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderName;
use portico_net::{limits, roughly_now, until};

use self::{mirror::Mirrors, replay::Replay};
use crate::{BodySource, Chunk, Error};

/// Clones are handles on one body, and share the place at which it is being read.
#[derive(Clone)]
pub struct RequestBody {
    /// `None` for an empty body.
    state: Option<Rc<RefCell<State>>>,
    length: Option<u64>,
}

struct State {
    source: Source,
    /// All that has come from the source. It is `None` once that is not being kept.
    replay: Option<Replay>,
    /// How many more bytes the client may send.
    allowance: u64,
    stall_timeout: Duration,
    /// The fields that are removed from the trailers.
    forbidden_trailers: Vec<HeaderName>,
    mirrors: Mirrors,
}

enum Source {
    Open(Box<dyn BodySource>),
    Ended,
    Failed(Error),
}

impl RequestBody {
    pub const EMPTY: Self = Self {
        state: None,
        length: Some(0),
    };

    fn new(source: Source, replay: Replay, length: Option<u64>, stall_timeout: Duration) -> Self {
        let state = State {
            source,
            replay: Some(replay),
            allowance: u64::MAX,
            stall_timeout,
            forbidden_trailers: Vec::new(),
            mirrors: Mirrors::default(),
        };
        Self {
            state: Some(Rc::new(RefCell::new(state))),
            length,
        }
    }

    pub fn from_client(source: impl BodySource + 'static, length: Option<u64>, stall_timeout: Duration) -> Self {
        if source.is_complete() {
            return Self::EMPTY;
        }
        Self::new(Source::Open(Box::new(source)), Replay::default(), length, stall_timeout)
    }

    pub fn fixed(data: Bytes) -> Self {
        if data.is_empty() {
            return Self::EMPTY;
        }
        let length = data.len() as u64;
        Self::new(Source::Ended, Replay::of(data), Some(length), limits::CLIENT_STALL)
    }

    /// The length that was declared, if one was.
    pub fn length(&self) -> Option<u64> {
        self.length
    }

    pub fn is_empty(&self) -> bool {
        self.length == Some(0)
    }

    /// Fails the body once it is longer than this. Call it before anything is read.
    pub fn limit(&self, bytes: u64) -> Result<(), Error> {
        if let Some(state) = &self.state {
            state.borrow_mut().allowance = bytes;
        }
        match self.length {
            Some(length) if length > bytes => Err(Error::BodyTooLarge),
            _ => Ok(()),
        }
    }

    /// Removes this field, in every spelling, from the trailers.
    pub fn forbid_trailer(&self, name: &HeaderName) {
        if let Some(state) = &self.state {
            let state = &mut *state.borrow_mut();
            state.forbidden_trailers.push(name.clone());
            if let Some(replay) = &mut state.replay {
                replay.remove_trailer(name);
            }
        }
    }

    /// How long its sender may stall.
    pub fn stall_timeout(&self) -> Duration {
        match &self.state {
            Some(state) => state.borrow().stall_timeout,
            None => limits::CLIENT_STALL,
        }
    }

    /// Whether all that has been read so far is still there.
    pub fn can_rewind(&self) -> bool {
        self.state.as_ref().is_none_or(|state| state.borrow().replay.is_some())
    }

    /// Goes back to the start. If it cannot, the body fails.
    pub fn rewind(&self) {
        if let Some(state) = &self.state {
            let state = &mut *state.borrow_mut();
            match &mut state.replay {
                Some(replay) => replay.rewind(),
                None => state.end(Err(Error::RequestAborted)),
            }
        }
    }

    /// Says that there will be no further attempt, so nothing need be kept.
    pub fn stop_recording(&self) {
        if let Some(state) = &self.state {
            let replay = &mut state.borrow_mut().replay;
            match replay {
                Some(unread) if !unread.is_read() => unread.set_capacity(0),
                _ => *replay = None,
            }
        }
    }

    /// Whether all of it has been read.
    pub fn is_finished(&self) -> bool {
        let Some(state) = &self.state else {
            return true;
        };
        let state = state.borrow();
        matches!(state.source, Source::Ended) && state.replay.as_ref().is_none_or(Replay::is_read)
    }

    /// A copy that gets each chunk as this body's reader takes it from the client.
    pub fn mirror(&self) -> Self {
        let Some(state) = &self.state else {
            return Self::EMPTY;
        };
        let state = &mut *state.borrow_mut();
        let source = match (&state.source, &state.replay) {
            (Source::Open(_), Some(_)) => Source::Open(Box::new(state.mirrors.add())),
            (Source::Ended, Some(_)) => Source::Ended,
            (Source::Failed(_), _) | (_, None) => Source::Failed(Error::RequestAborted),
        };
        let replay = state.replay.as_ref().map(Replay::copy).unwrap_or_default();
        Self::new(source, replay, self.length, state.stall_timeout)
    }

    /// Reads a whole body of at most `limit` bytes, and keeps it to be read again.
    pub async fn peek(&self, limit: usize) -> Result<Bytes, Error> {
        self.rewind();
        if let Some(state) = &self.state
            && let Some(replay) = &mut state.borrow_mut().replay
        {
            replay.set_capacity(limit.max(limits::REPLAY_BYTES));
        }
        loop {
            let deadline = roughly_now() + self.stall_timeout();
            let chunk = until(Some(deadline), pin!(poll_fn(|cx| self.poll_chunk(cx)))).await;
            let has_ended = chunk.ok_or(Error::ClientTimeout)??.is_none();
            let Some(state) = &self.state else {
                return Ok(Bytes::new());
            };
            match state.borrow().replay.as_ref().map(Replay::data) {
                Some(data) if data.len() <= limit && has_ended => return Ok(Bytes::copy_from_slice(data)),
                Some(data) if data.len() <= limit => {}
                Some(_) | None => return Err(Error::BodyTooLarge),
            }
        }
    }

    /// `None` is the end of a whole body. No piece of data is empty.
    pub fn poll_chunk(&self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        let Some(state) = &self.state else {
            return Poll::Ready(Ok(None));
        };
        let state = &mut *state.borrow_mut();
        if let Some(chunk) = state.replay.as_mut().and_then(Replay::read) {
            return Poll::Ready(Ok(Some(chunk)));
        }
        loop {
            let source = match &mut state.source {
                Source::Open(source) => source,
                Source::Ended => return Poll::Ready(Ok(None)),
                Source::Failed(error) => return Poll::Ready(Err(*error)),
            };
            let received = ready!(source.poll_chunk(cx));
            let is_complete = source.is_complete();
            if let Some(chunk) = state.receive(received, is_complete) {
                return Poll::Ready(Ok(Some(chunk)));
            }
        }
    }

    /// Call it whenever the request has to wait. See [`BodySource::set_aside`].
    pub fn set_aside(&self, cx: &mut Context<'_>) {
        if let Some(state) = &self.state
            && let Source::Open(source) = &mut state.borrow_mut().source
        {
            source.set_aside(cx);
        }
    }
}

impl State {
    /// Returns what the reader gets of it, if anything.
    fn receive(&mut self, received: Result<Option<Chunk>, Error>, is_complete: bool) -> Option<Chunk> {
        let chunk = match received.and_then(|chunk| self.admit(chunk)) {
            Ok(Some(chunk)) => chunk,
            other => {
                self.end(other.map(|_| ()));
                return None;
            }
        };
        self.mirrors.push(&chunk);
        if let Some(replay) = &mut self.replay {
            let is_kept = replay.keep(&chunk);
            if !is_kept {
                self.replay = None;
            }
        }
        if is_complete || matches!(chunk, Chunk::Trailers(_)) {
            self.end(Ok(()));
        }
        match &chunk {
            Chunk::Data(data) if data.is_empty() => None,
            _ => Some(chunk),
        }
    }

    fn admit(&mut self, mut chunk: Option<Chunk>) -> Result<Option<Chunk>, Error> {
        match &mut chunk {
            Some(Chunk::Data(data)) => {
                let left = self.allowance.checked_sub(data.len() as u64);
                self.allowance = left.ok_or(Error::BodyTooLarge)?;
            }
            Some(Chunk::Trailers(fields)) => {
                for name in &self.forbidden_trailers {
                    fields.remove_every_spelling(name);
                }
            }
            None => {}
        }
        Ok(chunk)
    }

    fn end(&mut self, outcome: Result<(), Error>) {
        self.mirrors.end(outcome);
        self.source = match outcome {
            Ok(()) => Source::Ended,
            Err(error) => Source::Failed(error),
        };
    }
}
