//! A client's socket, as hyper and h2 see it. It keeps the [`Client`] up to date.

use std::{
    io::{self, IoSlice},
    mem::MaybeUninit,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::{bypass::Bypass, client::Client};
use crate::Stream;

const SMALL_WRITE: usize = 2048;

pub(super) struct Socket {
    pub stream: Stream,
    /// What was read to tell the protocol.
    pub unread: Bytes,
    pub client: Rc<Client>,
}

impl Socket {
    /// Waits for input with no buffer. Returns whether any came.
    pub fn poll_input(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let mut space = [MaybeUninit::uninit(); 8192];
        loop {
            let mut buffer = ReadBuf::uninit(&mut space);
            if ready!(Pin::new(&mut self.stream).poll_read(cx, &mut buffer)).is_err() || buffer.filled().is_empty() {
                return Poll::Ready(false);
            }
            // Empty lines may come before a request, and must not restart the idle timeout.
            if buffer.filled().iter().any(|byte| !matches!(byte, b'\r' | b'\n')) {
                self.unread = Bytes::copy_from_slice(buffer.filled());
                return Poll::Ready(true);
            }
        }
    }

    fn note<T>(&self, written: Poll<T>) -> Poll<T> {
        if self.client.is_write_blocked.replace(written.is_pending()) != written.is_pending() {
            self.client.is_active.set(true);
        }
        written
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        } else {
            let count = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread.split_to(count));
        }
        if let Some(heads) = &self.client.heads {
            let mut heads = heads.borrow_mut();
            let had_partial_head = heads.has_partial_head();
            heads
                .record(&buffer.filled()[start..])
                .map_err(|_| io::ErrorKind::InvalidData)?;
            // Only a head's first byte restarts the clock, or trickling would keep it from ever running out.
            if !had_partial_head && heads.has_partial_head() {
                self.client.is_active.set(true);
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let Self { stream, client, .. } = &mut *self;
        let written = match (stream, &client.bypass) {
            (Stream::Left(stream), Some(bypass)) if bypass.is_holding() => {
                bypass.poll_write(cx, (stream, data.len()), &client.worker.pipes)
            }
            (stream, _) => Pin::new(stream).poll_write(cx, data),
        };
        self.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.client.bypass.as_ref().is_some_and(Bypass::is_holding) {
            return self.poll_write(cx, data.iter().find(|part| !part.is_empty()).map_or(&[], |part| part));
        }
        // For the kernel, `send` is cheaper than `writev` by more than a small copy costs.
        if data.iter().map(|part| part.len()).sum::<usize>() <= SMALL_WRITE {
            let mut joined = SmallVec::<[u8; SMALL_WRITE]>::new();
            data.iter().for_each(|part| joined.extend_from_slice(part));
            return self.poll_write(cx, &joined);
        }
        let written = Pin::new(&mut self.stream).poll_write_vectored(cx, data);
        self.note(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.stream).poll_flush(cx);
        if let (Poll::Ready(Ok(())), Some(bypass)) = (&flushed, &self.client.bypass) {
            bypass.flushed(cx);
        }
        self.note(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let closed = Pin::new(&mut self.stream).poll_shutdown(cx);
        self.note(closed)
    }
}
