//! A request's body. Its start is kept, uncopied, so that it can be sent again, and mirrors get it as it passes.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderName;
use portico_net::limits;

use crate::{BodySource, Chunk, Error};

/// One reader of a body. Only the newest reader may be polled.
pub struct RequestBody {
    /// `None` for an empty body.
    recording: Option<Rc<RefCell<Recording>>>,
    /// How many chunks this reader has had.
    position: usize,
    length: Option<u64>,
}

/// What a body's readers share.
struct Recording {
    source: Source,
    /// No piece of data among them is empty.
    chunks: VecDeque<Chunk>,
    /// How many chunks have been let go.
    released: usize,
    weight: usize,
    /// Chunks that have been read are kept up to this weight.
    capacity: usize,
    /// How many more bytes the client may send.
    allowance: u64,
    stall_timeout: Duration,
    /// The fields that are removed from the trailers.
    forbidden_trailers: Vec<HeaderName>,
    mirrors: Vec<Weak<RefCell<Recording>>>,
}

enum Source {
    Client(Box<dyn BodySource>),
    /// A mirror never reads from the client itself, so it cannot slow the request down.
    Original(Option<Waker>),
    Ended,
    Failed(Error),
}

/// Tiny chunks count for more, because each can keep a whole read buffer alive.
fn weight(chunk: &Chunk) -> usize {
    match chunk {
        Chunk::Data(data) => data.len().max(64),
        Chunk::Trailers(_) => 0,
    }
}

impl RequestBody {
    pub const EMPTY: Self = Self {
        recording: None,
        position: 0,
        length: Some(0),
    };

    fn recorded(recording: Recording, length: Option<u64>) -> Self {
        Self {
            recording: Some(Rc::new(RefCell::new(recording))),
            position: 0,
            length,
        }
    }

    pub fn from_client(source: impl BodySource + 'static, length: Option<u64>, stall_timeout: Duration) -> Self {
        if source.is_complete() {
            return Self::EMPTY;
        }
        let mut recording = Recording::new(Source::Client(Box::new(source)), VecDeque::new());
        recording.stall_timeout = stall_timeout;
        Self::recorded(recording, length)
    }

    pub fn fixed(data: Bytes) -> Self {
        if data.is_empty() {
            return Self::EMPTY;
        }
        let length = data.len() as u64;
        let mut recording = Recording::new(Source::Ended, [Chunk::Data(data)].into());
        recording.capacity = usize::MAX;
        Self::recorded(recording, Some(length))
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
        if let Some(recording) = &self.recording {
            recording.borrow_mut().allowance = bytes;
        }
        match self.length {
            Some(length) if length > bytes => Err(Error::BodyTooLarge),
            _ => Ok(()),
        }
    }

    /// Removes this field from any trailers that come. Call it before anything is read.
    pub fn forbid_trailer(&self, name: &HeaderName) {
        if let Some(recording) = &self.recording {
            recording.borrow_mut().forbidden_trailers.push(name.clone());
        }
    }

    /// How long its sender may stall.
    pub fn stall_timeout(&self) -> Duration {
        match &self.recording {
            Some(recording) => recording.borrow().stall_timeout,
            None => limits::CLIENT_STALL,
        }
    }

    /// Whether all that has been read so far is still there.
    pub fn can_rewind(&self) -> bool {
        self.recording
            .as_ref()
            .is_none_or(|recording| recording.borrow().released == 0)
    }

    /// A new reader, at the start.
    pub fn rewound(&self) -> Self {
        Self {
            recording: self.recording.clone(),
            position: 0,
            length: self.length,
        }
    }

    /// Says that there will be no further attempt, so nothing need be kept.
    pub fn stop_recording(&self) {
        if let Some(recording) = &self.recording {
            recording.borrow_mut().capacity = 0;
        }
    }

    /// Whether this reader has had all of it.
    pub fn is_finished(&self) -> bool {
        let Some(recording) = &self.recording else {
            return true;
        };
        let recording = recording.borrow();
        matches!(recording.source, Source::Ended) && self.position == recording.released + recording.chunks.len()
    }

    /// A copy that gets each chunk as this body's reader takes it from the client.
    pub fn mirror(&self) -> Self {
        let Some(original) = &self.recording else {
            return Self::EMPTY;
        };
        let mut original = original.borrow_mut();
        let source = match original.source {
            Source::Client(_) | Source::Original(_) => Source::Original(None),
            Source::Ended => Source::Ended,
            Source::Failed(error) => Source::Failed(error),
        };
        let copy = Rc::new(RefCell::new(Recording::new(source, original.chunks.clone())));
        original.mirrors.push(Rc::downgrade(&copy));
        Self {
            recording: Some(copy),
            position: 0,
            length: self.length,
        }
    }

    /// Reads a whole body of at most `limit` bytes, and leaves it there to be read again.
    pub async fn peek(&self, limit: usize) -> Result<Bytes, Error> {
        if let Some(recording) = &self.recording {
            recording.borrow_mut().capacity = limits::REPLAY_BYTES + 2 * limit;
        }
        let mut reader = self.rewound();
        let mut data = Vec::new();
        while self.length.unwrap_or(data.len() as u64) <= limit as u64 && self.can_rewind() {
            match poll_fn(|cx| reader.poll_chunk(cx)).await? {
                Some(Chunk::Data(more)) => data.extend_from_slice(&more),
                Some(Chunk::Trailers(_)) | None => return Ok(data.into()),
            }
        }
        Err(Error::BodyTooLarge)
    }

    /// `None` is the end of a whole body.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        let Some(recording) = &self.recording else {
            return Poll::Ready(Ok(None));
        };
        let recording = &mut *recording.borrow_mut();
        let index = self
            .position
            .checked_sub(recording.released)
            .ok_or(Error::RequestAborted)?;
        while index >= recording.chunks.len() {
            match &mut recording.source {
                Source::Client(source) => {
                    let received = ready!(source.poll_chunk(cx));
                    let is_complete = source.is_complete();
                    recording.receive(received, is_complete);
                }
                Source::Original(waker) => {
                    *waker = Some(cx.waker().clone());
                    return Poll::Pending;
                }
                Source::Ended => return Poll::Ready(Ok(None)),
                Source::Failed(error) => return Poll::Ready(Err(*error)),
            }
        }
        let chunk = recording.chunks[index].clone();
        self.position += 1;
        if recording.weight > recording.capacity || recording.released > 0 {
            for released in recording.chunks.drain(..=index) {
                recording.weight -= weight(&released);
            }
            recording.released = self.position;
        }
        Poll::Ready(Ok(Some(chunk)))
    }
}

impl Recording {
    fn new(source: Source, chunks: VecDeque<Chunk>) -> Self {
        Self {
            source,
            weight: chunks.iter().map(weight).sum(),
            chunks,
            released: 0,
            capacity: limits::REPLAY_BYTES,
            allowance: u64::MAX,
            stall_timeout: limits::CLIENT_STALL,
            forbidden_trailers: Vec::new(),
            mirrors: Vec::new(),
        }
    }

    fn receive(&mut self, received: Result<Option<Chunk>, Error>, is_complete: bool) {
        match received {
            Ok(Some(Chunk::Data(data))) if data.len() as u64 > self.allowance => self.end(Err(Error::BodyTooLarge)),
            Ok(Some(Chunk::Data(data))) => {
                self.allowance -= data.len() as u64;
                if !data.is_empty() {
                    self.push(Chunk::Data(data));
                }
                if is_complete {
                    self.end(Ok(()));
                }
            }
            Ok(Some(Chunk::Trailers(mut fields))) => {
                for name in &self.forbidden_trailers {
                    fields.remove(name);
                }
                self.push(Chunk::Trailers(fields));
                self.end(Ok(()));
            }
            Ok(None) => self.end(Ok(())),
            Err(error) => self.end(Err(error)),
        }
    }

    fn push(&mut self, chunk: Chunk) {
        self.update_mirrors(|mirror| {
            if mirror.weight > limits::MIRROR_BYTES {
                mirror.end(Err(Error::RequestAborted));
            } else {
                mirror.push(chunk.clone());
            }
        });
        self.weight += weight(&chunk);
        self.chunks.push_back(chunk);
    }

    fn end(&mut self, outcome: Result<(), Error>) {
        self.update_mirrors(|mirror| mirror.end(outcome));
        self.source = match outcome {
            Ok(()) => Source::Ended,
            Err(error) => Source::Failed(error),
        };
    }

    /// Applies `update` to each mirror that still follows this body, and wakes it.
    fn update_mirrors(&self, update: impl Fn(&mut Recording)) {
        for mirror in self.mirrors.iter().filter_map(Weak::upgrade) {
            let mirror = &mut *mirror.borrow_mut();
            let Source::Original(waker) = &mut mirror.source else {
                continue;
            };
            if let Some(waker) = waker.take() {
                waker.wake();
            }
            update(mirror);
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.update_mirrors(|mirror| mirror.end(Err(Error::RequestAborted)));
    }
}
