//! An HTTP/2 client's socket. It keeps the connection's [`Activity`] up to date.
//!
//! h2 writes and flushes after each frame of data. Here those writes are gathered, and go out together when the
//! connection calls [`Wire::poll_flush`] at the end of its turn.

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use portico_net::{Flushed, GatherBuffer, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;

pub(super) struct Wire<'a> {
    stream: &'a mut Stream,
    /// What was read to tell the protocol.
    unread: Bytes,
    output: GatherBuffer,
    activity: &'a Activity,
}

impl<'a> Wire<'a> {
    pub fn new(stream: &'a mut Stream, unread: Bytes, activity: &'a Activity) -> Self {
        Self {
            stream,
            unread,
            output: GatherBuffer::default(),
            activity,
        }
    }

    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = self.output.flush(cx, self.stream)?;
        self.activity.note_flushed(flushed);
        match flushed {
            Flushed::All => Poll::Ready(Ok(())),
            Flushed::Some | Flushed::Nothing => Poll::Pending,
        }
    }

    /// Notices the progress of a client that is too slow for the socket to take more.
    pub fn watch_blockage(&self, cx: &mut Context<'_>, stall_timeout: Duration) {
        if let Some(blockage) = &mut *self.activity.blockage.borrow_mut() {
            blockage.watch(cx, self.stream, stall_timeout);
        }
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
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

    fn poll_write(&mut self, cx: &mut Context<'_>, parts: &[IoSlice<'_>]) -> Poll<io::Result<usize>> {
        if self.output.is_full() {
            ready!(self.poll_flush(cx))?;
        }
        let mut refusals = self.activity.refusals.borrow_mut();
        let mut count = 0;
        for part in parts {
            let taken = self.output.push(part);
            refusals.note_written(taken);
            count += taken.len();
        }
        Poll::Ready(Ok(count))
    }
}

/// The wire as h2 sees it.
pub(super) struct Socket<'a, 'w>(pub &'a RefCell<Wire<'w>>);

impl AsyncRead for Socket<'_, '_> {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.0.borrow_mut().poll_read(cx, buffer)
    }
}

impl AsyncWrite for Socket<'_, '_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().poll_write(cx, &[IoSlice::new(data)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.0.borrow_mut().poll_write(cx, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The connection closes the stream itself, once the kernel has sent everything.
    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.0.borrow_mut().poll_flush(cx)
    }
}
