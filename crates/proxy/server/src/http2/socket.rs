//! An HTTP/2 client's socket, as h2 sees it. It keeps the connection's [`Activity`] up to date.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use portico_net::Stream;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;

/// Up to this size, copying the parts together for `send` costs less than `writev` does.
const SMALL_WRITE: usize = 2048;

pub(super) struct Socket<'a> {
    stream: &'a mut Stream,
    /// What was read to tell the protocol.
    unread: Bytes,
    activity: &'a Activity,
}

impl<'a> Socket<'a> {
    pub fn new(stream: &'a mut Stream, unread: Bytes, activity: &'a Activity) -> Self {
        Self {
            stream,
            unread,
            activity,
        }
    }

    fn note_readiness<T>(&self, polled: Poll<T>) -> Poll<T> {
        self.activity.set_write_blocked(polled.is_pending());
        polled
    }
}

impl AsyncRead for Socket<'_> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(self.activity.input.borrow().poll_may_read(cx));
        let start = buffer.filled().len();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        } else {
            let count = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(count));
        }
        self.activity.input.borrow_mut().note_read(&buffer.filled()[start..]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, data);
        let count = ready!(self.note_readiness(polled))?;
        self.activity.refusals.borrow_mut().note_written(&data[..count]);
        Poll::Ready(Ok(count))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [only] = parts {
            return self.poll_write(cx, only);
        }
        if parts.iter().map(|part| part.len()).sum::<usize>() <= SMALL_WRITE {
            let mut joined = SmallVec::<[u8; SMALL_WRITE]>::new();
            for part in parts {
                joined.extend_from_slice(part);
            }
            return self.poll_write(cx, &joined);
        }
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        let count = ready!(self.note_readiness(polled))?;
        let mut refusals = self.activity.refusals.borrow_mut();
        let mut left = count;
        for part in parts {
            let written = left.min(part.len());
            refusals.note_written(&part[..written]);
            left -= written;
        }
        Poll::Ready(Ok(count))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.note_readiness(polled)
    }

    /// The connection closes the stream itself, once the kernel has sent everything.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.poll_flush(cx)
    }
}
