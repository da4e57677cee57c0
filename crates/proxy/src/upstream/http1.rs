//! HTTP/1.1 towards a backend, driven by the request's own task. That saves hyper's client a wake-up each way.

pub(crate) mod head;

use std::{
    cell::RefCell,
    io::{IoSlice, Write},
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::{Buf, Bytes, BytesMut};
use http::{Method, Response, StatusCode, header::UPGRADE, request::Parts};
use http_body::Frame;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

use super::exchange::Upload;
use crate::{
    Stream,
    clock::roughly_now,
    error::Error,
    framing::{Framing, Step},
    http::{Chunk, RequestBody},
    limits,
    splice::Pipe,
};

const SMALL_READ: usize = 4 << 10;
const LARGE_READ: usize = 128 << 10;
/// Data up to this size is copied next to its framing, and larger data is written from where it is.
const COPY_LIMIT: usize = 4 << 10;
/// Less than this is cheaper to copy than to splice.
const SMALLEST_SPLICE: u64 = 32 << 10;
const MAX_INFORMATIONAL: u8 = 16;

/// The most recently used connection comes first, so that spare ones go idle and close.
#[derive(Default)]
pub(super) struct Pool(RefCell<Vec<(Box<Connection>, Instant)>>);

impl Pool {
    pub fn take(&self) -> Option<Box<Connection>> {
        let (mut idle, now) = (self.0.borrow_mut(), roughly_now());
        std::iter::from_fn(|| idle.pop())
            .find_map(|(mut connection, expiry)| (now < expiry && connection.is_quiet()).then_some(connection))
    }

    pub fn put(&self, mut connection: Box<Connection>) {
        let mut idle = self.0.borrow_mut();
        if let Some(keep_alive) = connection.finish().filter(|_| idle.len() < limits::POOL_SIZE) {
            idle.push((connection, roughly_now() + keep_alive));
        }
    }

    pub fn sweep(&self) -> bool {
        let (mut idle, now) = (self.0.borrow_mut(), roughly_now());
        idle.retain_mut(|(connection, expiry)| now < *expiry && connection.is_quiet());
        !idle.is_empty()
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Sending {
    Length(u64),
    Chunks {
        is_inside: bool,
    },
    /// All of the request is in the buffers.
    Flushing,
    Done,
    /// The backend stopped reading, which does not mean that it has not answered.
    Broken,
}

pub(super) struct Connection {
    stream: Stream,
    unread: Bytes,
    space: BytesMut,
    read_size: usize,
    /// Written before `data`.
    output: Vec<u8>,
    data: Bytes,
    sending: Sending,
    /// `None` until the response's head is in.
    receiving: Option<Framing>,
    keep_alive: Option<Duration>,
    is_reused: bool,
    is_head: bool,
    is_upgrade: bool,
    has_sent: bool,
    has_received: bool,
    informational: u8,
}

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            unread: Bytes::new(),
            space: BytesMut::new(),
            read_size: SMALL_READ,
            output: Vec::with_capacity(512),
            data: Bytes::new(),
            sending: Sending::Done,
            receiving: None,
            keep_alive: None,
            is_reused: false,
            is_head: false,
            is_upgrade: false,
            has_sent: false,
            has_received: false,
            informational: 0,
        }
    }

    pub fn begin(&mut self, request: &Parts, body: &RequestBody, endpoint: SocketAddr) {
        head::encode(request, body.length(), endpoint, &mut self.output);
        self.sending = body
            .length()
            .map_or(Sending::Chunks { is_inside: false }, Sending::Length);
        (self.is_head, self.is_upgrade) = (request.method == Method::HEAD, request.headers.contains_key(UPGRADE));
        (self.has_sent, self.has_received, self.informational) = (false, false, 0);
    }

    /// For how long the connection can be used again, if it can.
    fn finish(&mut self) -> Option<Duration> {
        let is_clean = self.sending == Sending::Done && self.receiving.take()?.is_done() && self.unread.is_empty();
        if self.read_size > SMALL_READ {
            (self.space, self.read_size) = (BytesMut::new(), SMALL_READ);
        }
        (self.unread, self.data, self.is_reused) = (Bytes::new(), Bytes::new(), true);
        self.output.shrink_to(COPY_LIMIT);
        self.keep_alive.filter(|_| is_clean)
    }

    /// Makes no system call unless the socket has reported an event.
    fn is_quiet(&mut self) -> bool {
        let mut cx = Context::from_waker(Waker::noop());
        Pin::new(&mut self.stream)
            .poll_read(&mut cx, &mut ReadBuf::new(&mut [0]))
            .is_pending()
    }

    pub fn into_stream(self) -> (Stream, Bytes) {
        (self.stream, self.unread)
    }

    pub fn remaining(&self) -> Option<u64> {
        if let Some(Framing::Length(left)) = self.receiving {
            Some(left)
        } else {
            None
        }
    }

    pub fn poll_head(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<Result<Response<()>, Error>> {
        let _ = self.poll_send(cx, upload)?;
        loop {
            while let Some(head) = head::parse(&mut self.unread, self.is_head)? {
                let status = head.response.status();
                if status == StatusCode::SWITCHING_PROTOCOLS && self.is_upgrade || !status.is_informational() {
                    (self.receiving, self.keep_alive) = (Some(head.framing), head.keep_alive);
                    return Poll::Ready(Ok(head.response));
                }
                self.informational += 1;
                if status == StatusCode::SWITCHING_PROTOCOLS || self.informational > MAX_INFORMATIONAL {
                    return Poll::Ready(Err(Error::InvalidResponse));
                }
            }
            if !matches!(ready!(self.poll_fill(cx, upload)), Ok(1..)) {
                return Poll::Ready(Err(match (self.has_sent, self.is_reused && !self.has_received) {
                    (false, _) => Error::BackendRefused,
                    (true, true) => Error::BackendClosedIdle,
                    (true, false) => Error::BackendReset,
                }));
            }
        }
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        upload: &mut Upload,
    ) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        let _ = self.poll_send(cx, upload)?;
        while let Some(framing) = &mut self.receiving {
            if framing.is_done() {
                return Poll::Ready(
                    framing
                        .take_trailers()
                        .map(|section| head::trailers(&section).map(Frame::trailers))
                        .transpose(),
                );
            }
            if !self.unread.is_empty() {
                match framing.step(&self.unread).map_err(|_| Error::InvalidResponse)? {
                    Step::Data(count) => return Poll::Ready(Ok(Some(Frame::data(self.unread.split_to(count))))),
                    Step::Skip(count) => self.unread.advance(count),
                }
                continue;
            }
            let ends_by_closing = *framing == Framing::UntilClose;
            match ready!(self.poll_fill(cx, upload)) {
                Ok(1..) => {}
                Ok(0) if ends_by_closing => self.receiving = None,
                // Many TLS servers close without a close_notify.
                Err(error) if ends_by_closing && error.kind() == std::io::ErrorKind::UnexpectedEof => {
                    self.receiving = None
                }
                _ => return Poll::Ready(Err(Error::BackendReset)),
            }
        }
        Poll::Ready(Ok(None))
    }

    /// Whether all that is left of the exchange is a long run of cleartext with no framing.
    pub fn is_spliceable(&self) -> bool {
        matches!(
            (&self.stream, &self.receiving),
            (Stream::Left(_), Some(Framing::Length(SMALLEST_SPLICE..)))
        ) && self.unread.is_empty()
            && self.sending == Sending::Done
    }

    /// Returns how many bytes went into the pipe. If none did, [`Self::poll_frame`] finds out why.
    pub fn poll_splice(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe, upload: &mut Upload) -> Poll<usize> {
        let (Stream::Left(stream), Some(Framing::Length(left))) = (&self.stream, &mut self.receiving) else {
            return Poll::Ready(0);
        };
        let count = ready!(pipe.poll_fill(cx, stream, *left)).unwrap_or(0);
        *left -= count as u64;
        upload.progressed = true;
        Poll::Ready(count)
    }

    /// Appends to `unread`, and returns how many bytes came.
    fn poll_fill(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<std::io::Result<usize>> {
        // Letting go of the old buffer allows `space` to take it back.
        let partial = std::mem::take(&mut self.unread);
        self.space.extend_from_slice(&partial);
        drop(partial);
        if self.space.capacity() - self.space.len() < self.read_size / 2 {
            self.space.reserve(self.read_size);
        }
        let count = ready!(tokio_util::io::poll_read_buf(
            Pin::new(&mut self.stream),
            cx,
            &mut self.space
        ))?;
        if self.space.len() == self.space.capacity() {
            self.read_size = (self.read_size * 8).min(LARGE_READ);
        }
        self.unread = self.space.split().freeze();
        self.has_received |= count > 0;
        upload.progressed = true;
        Poll::Ready(Ok(count))
    }

    fn poll_send(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<Result<(), Error>> {
        while !matches!(self.sending, Sending::Done | Sending::Broken) {
            upload.awaits_client = false;
            let mut is_starved = false;
            while self.sending != Sending::Flushing
                && self.data.is_empty()
                && self.output.len() < COPY_LIMIT
                && !is_starved
            {
                match upload.body.poll_chunk(cx)? {
                    Poll::Ready(chunk) => self.encode(chunk)?,
                    Poll::Pending => is_starved = true,
                }
            }
            if ready!(self.poll_flush(cx, upload)).is_err() {
                self.sending = Sending::Broken;
            } else if self.sending == Sending::Flushing {
                self.sending = Sending::Done;
            } else if is_starved {
                upload.awaits_client = true;
                return Poll::Pending;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn encode(&mut self, chunk: Option<Chunk>) -> Result<(), Error> {
        if self.sending == (Sending::Chunks { is_inside: true }) {
            self.output.extend_from_slice(b"\r\n");
        }
        self.sending = match (self.sending, chunk) {
            (Sending::Chunks { .. }, Some(Chunk::Data(data))) => {
                let _ = write!(self.output, "{:x}\r\n", data.len());
                let is_inside = data.len() > COPY_LIMIT;
                self.queue(data);
                self.output.extend_from_slice(if is_inside { b"" } else { b"\r\n" });
                Sending::Chunks { is_inside }
            }
            (Sending::Chunks { .. }, end) => {
                self.output.extend_from_slice(b"0\r\n");
                if let Some(Chunk::Trailers(trailers)) = end {
                    trailers
                        .iter()
                        .for_each(|(name, value)| head::encode_field(name, value, &mut self.output));
                }
                self.output.extend_from_slice(b"\r\n");
                Sending::Flushing
            }
            // A body that differs from its declared length would be read as part of another request.
            (Sending::Length(left), Some(Chunk::Data(data))) => {
                let left = left.checked_sub(data.len() as u64).ok_or(Error::RequestAborted)?;
                self.queue(data);
                if left == 0 {
                    Sending::Flushing
                } else {
                    Sending::Length(left)
                }
            }
            (Sending::Length(0), _) => Sending::Flushing,
            _ => return Err(Error::RequestAborted),
        };
        Ok(())
    }

    fn queue(&mut self, data: Bytes) {
        if data.len() > COPY_LIMIT {
            self.data = data
        } else {
            self.output.extend_from_slice(&data)
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<std::io::Result<()>> {
        while !(self.output.is_empty() && self.data.is_empty()) {
            let stream = Pin::new(&mut self.stream);
            let count = ready!(match &*self.data {
                [] => stream.poll_write(cx, &self.output),
                data => stream.poll_write_vectored(cx, &[IoSlice::new(&self.output), IoSlice::new(data)]),
            })?;
            if count == 0 {
                return Poll::Ready(Err(std::io::ErrorKind::WriteZero.into()));
            }
            let of_output = self.output.drain(..count.min(self.output.len())).len();
            self.data.advance(count - of_output);
            (self.has_sent, upload.progressed) = (true, true);
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}
