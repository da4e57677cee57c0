//! A request's body. Its start is kept, uncopied, so that it can be sent again, and mirrors get it as it passes.

use std::{
    cell::RefCell,
    collections::VecDeque,
    future::poll_fn,
    pin::Pin,
    rc::{Rc, Weak},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderMap;
use http_body::{Body, Frame};

use super::client::Client;
use crate::{error::Error, limits};

#[derive(Clone)]
pub(crate) enum Chunk {
    /// Never empty.
    Data(Bytes),
    Trailers(Rc<HeaderMap>),
}

impl Chunk {
    /// Tiny chunks count for more, because each can keep a whole read buffer alive.
    fn weight(&self) -> usize {
        if let Chunk::Data(data) = self {
            data.len().max(64)
        } else {
            0
        }
    }
}

/// A body as it comes from the client.
pub(super) enum Incoming {
    Http1(hyper::body::Incoming),
    Http2(h2::RecvStream),
}

impl Incoming {
    /// Whether the client has ended it, and all of it has been read.
    fn is_complete(&self) -> bool {
        match self {
            Self::Http1(body) => body.is_end_stream(),
            Self::Http2(stream) => stream.is_end_stream(),
        }
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        let stream = match self {
            Self::Http1(body) => {
                return Pin::new(body)
                    .poll_frame(cx)
                    .map(|frame| frame.transpose().map_err(|_| Error::RequestAborted));
            }
            Self::Http2(stream) => stream,
        };
        if let Some(data) = ready!(stream.poll_data(cx))
            .transpose()
            .map_err(|_| Error::RequestAborted)?
        {
            let _ = stream.flow_control().release_capacity(data.len());
            return Poll::Ready(Ok(Some(Frame::data(data))));
        }
        Poll::Ready(match ready!(stream.poll_trailers(cx)) {
            Ok(Some(trailers)) => Ok(Some(Frame::trailers(trailers))),
            // Some resets look like the stream's end.
            Ok(None) if stream.is_end_stream() => Ok(None),
            _ => Err(Error::RequestAborted),
        })
    }
}

/// One reader of a body. Only the newest reader may be polled.
pub(crate) struct RequestBody {
    recording: Option<Rc<RefCell<Recording>>>,
    position: usize,
    length: Option<u64>,
}

struct Recording {
    source: Source,
    chunks: VecDeque<Chunk>,
    /// How many chunks have been let go.
    released: usize,
    weight: usize,
    /// Chunks that have been read are kept up to this weight.
    capacity: usize,
    /// How many more bytes the client may send.
    allowance: u64,
    mirrors: Vec<Weak<RefCell<Recording>>>,
}

enum Source {
    Client(Incoming, Rc<Client>),
    /// A mirror never reads from the client itself, so it cannot slow the request down.
    Original(Option<Waker>),
    Ended,
    Failed,
    TooLarge,
}

impl RequestBody {
    pub const EMPTY: Self = Self {
        recording: None,
        position: 0,
        length: Some(0),
    };

    fn of(source: Source, chunks: VecDeque<Chunk>, capacity: usize, length: Option<u64>) -> Self {
        let weight = chunks.iter().map(Chunk::weight).sum();
        let recording = Recording {
            source,
            chunks,
            released: 0,
            weight,
            capacity,
            allowance: u64::MAX,
            mirrors: Vec::new(),
        };
        Self {
            recording: Some(Rc::new(recording.into())),
            position: 0,
            length,
        }
    }

    pub(super) fn new(incoming: Incoming, length: Option<u64>, client: &Rc<Client>) -> Self {
        if incoming.is_complete() {
            return Self::EMPTY;
        }
        Self::of(
            Source::Client(incoming, client.clone()),
            VecDeque::new(),
            limits::REPLAY_BYTES,
            length,
        )
    }

    pub fn fixed(data: Bytes) -> Self {
        let length = Some(data.len() as u64);
        if data.is_empty() {
            Self::EMPTY
        } else {
            Self::of(Source::Ended, [Chunk::Data(data)].into(), usize::MAX, length)
        }
    }

    pub fn length(&self) -> Option<u64> {
        self.length
    }

    /// Call it before anything is read.
    pub(super) fn limit(&self, bytes: u64) -> Result<(), Error> {
        self.recording
            .iter()
            .for_each(|recording| recording.borrow_mut().allowance = bytes);
        if self.length.unwrap_or(0) <= bytes {
            Ok(())
        } else {
            Err(Error::BodyTooLarge)
        }
    }

    /// How long its sender may stall.
    pub fn patience(&self) -> Duration {
        match self.recording.as_deref().map(RefCell::borrow).as_deref() {
            Some(Recording {
                source: Source::Client(_, client),
                ..
            }) => client.settings.stall_timeout,
            _ => limits::CLIENT_STALL,
        }
    }

    pub fn can_rewind(&self) -> bool {
        self.recording
            .as_ref()
            .is_none_or(|recording| recording.borrow().released == 0)
    }

    pub fn rewound(&self) -> Self {
        Self {
            recording: self.recording.clone(),
            position: 0,
            length: self.length,
        }
    }

    /// Says that there will be no further attempt.
    pub(super) fn commit(self) {
        if let Some(recording) = self.recording {
            recording.borrow_mut().capacity = 0;
        }
    }

    pub fn is_finished(&self) -> bool {
        self.recording.as_deref().map(RefCell::borrow).is_none_or(|recording| {
            matches!(recording.source, Source::Ended) && self.position == recording.released + recording.chunks.len()
        })
    }

    pub(super) fn mirror(&self) -> Self {
        let Some(recording) = &self.recording else {
            return Self::EMPTY;
        };
        let mut recording = recording.borrow_mut();
        let source = if matches!(recording.source, Source::Ended) {
            Source::Ended
        } else {
            Source::Original(None)
        };
        let mirror = Self::of(source, recording.chunks.clone(), limits::REPLAY_BYTES, self.length);
        recording.mirrors.extend(mirror.recording.iter().map(Rc::downgrade));
        mirror
    }

    /// Reads the whole body, and leaves it there to be read again.
    pub(super) async fn peek(&self, limit: usize) -> Result<Bytes, Error> {
        let (mut reader, mut data) = (self.rewound(), Vec::new());
        if let Some(recording) = &self.recording {
            recording.borrow_mut().capacity = limits::REPLAY_BYTES + 2 * limit;
        }
        while self.length.unwrap_or(data.len() as u64) <= limit as u64 && self.can_rewind() {
            match poll_fn(|cx| reader.poll_chunk(cx)).await? {
                Some(Chunk::Data(more)) => data.extend_from_slice(&more),
                _ => return Ok(data.into()),
            }
        }
        Err(Error::BodyTooLarge)
    }

    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        let Some(recording) = &self.recording else {
            return Poll::Ready(Ok(None));
        };
        let recording = &mut *recording.borrow_mut();
        let at = self
            .position
            .checked_sub(recording.released)
            .ok_or(Error::RequestAborted)?;
        while at >= recording.chunks.len() {
            if !ready!(recording.poll_more(cx))? {
                return Poll::Ready(Ok(None));
            }
        }
        let chunk = recording.chunks[at].clone();
        self.position += 1;
        if recording.weight > recording.capacity || recording.released > 0 {
            recording.weight -= recording.chunks.drain(..=at).map(|chunk| chunk.weight()).sum::<usize>();
            recording.released = self.position;
        }
        Poll::Ready(Ok(Some(chunk)))
    }
}

impl Recording {
    /// Whether there may be more.
    fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<Result<bool, Error>> {
        let (incoming, client) = match &mut self.source {
            Source::Client(incoming, client) => (incoming, client),
            Source::Original(waker) => {
                *waker = Some(cx.waker().clone());
                return Poll::Pending;
            }
            Source::Ended => return Poll::Ready(Ok(false)),
            Source::TooLarge => return Poll::Ready(Err(Error::BodyTooLarge)),
            Source::Failed => return Poll::Ready(Err(Error::RequestAborted)),
        };
        let frame = ready!(incoming.poll_frame(cx)).transpose();
        client.is_active.set(true);
        let is_complete = incoming.is_complete();
        match frame.map(|frame| frame.map(|frame| frame.into_data().map_err(|frame| frame.into_trailers()))) {
            Some(Ok(Ok(data))) if data.len() as u64 > self.allowance => {
                self.push(None, Some(false));
                self.source = Source::TooLarge;
            }
            Some(Ok(Ok(data))) => {
                self.allowance -= data.len() as u64;
                self.push(
                    (!data.is_empty()).then_some(Chunk::Data(data)),
                    is_complete.then_some(true),
                );
            }
            Some(Ok(Err(trailers))) => self.push(
                trailers.ok().map(|trailers| Chunk::Trailers(trailers.into())),
                Some(true),
            ),
            None => self.push(None, Some(true)),
            Some(Err(_)) => self.push(None, Some(false)),
        }
        Poll::Ready(Ok(true))
    }

    /// `end` says whether the body is whole, once it has ended.
    fn push(&mut self, chunk: Option<Chunk>, end: Option<bool>) {
        for mirror in self.mirrors.iter().filter_map(Weak::upgrade) {
            let mirror = &mut *mirror.borrow_mut();
            let Source::Original(waker) = &mut mirror.source else {
                continue;
            };
            waker.take().into_iter().for_each(Waker::wake);
            if mirror.weight > limits::MIRROR_BYTES {
                mirror.push(None, Some(false))
            } else {
                mirror.push(chunk.clone(), end)
            }
        }
        self.weight += chunk.as_ref().map_or(0, Chunk::weight);
        self.chunks.extend(chunk);
        if let Some(is_whole) = end {
            self.source = if is_whole { Source::Ended } else { Source::Failed };
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.push(None, Some(false));
    }
}
