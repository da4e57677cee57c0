//! A backend's socket, as h2 sees it.

use std::{
    cell::{Cell, RefCell},
    io::{self, IoSlice},
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use portico_http::http2::{Input, UnwrittenHeads};
use portico_net::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::liveness::Liveness;

/// What a connection, its socket and its task share.
pub(super) struct Shared {
    pub input: RefCell<Input>,
    pub unwritten_heads: RefCell<UnwrittenHeads>,
    pub is_write_blocked: Cell<bool>,
    pub liveness: Liveness,
    /// Set when it takes no new streams.
    pub is_closed: Cell<bool>,
    /// Set when it has left its pool, and has no streams.
    pub is_abandoned: Cell<bool>,
}

pub(super) struct Socket {
    pub stream: Stream,
    pub shared: Rc<Shared>,
}

impl Socket {
    fn note_readiness<T>(&self, polled: Poll<T>) -> Poll<T> {
        self.shared.is_write_blocked.set(polled.is_pending());
        polled
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(self.shared.input.borrow().poll_may_read(cx));
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(cx, buffer))?;
        self.shared.input.borrow_mut().note_read(&buffer.filled()[start..]);
        self.shared.liveness.note_input();
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write(cx, data);
        self.note_readiness(polled)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = Pin::new(&mut self.stream).poll_write_vectored(cx, parts);
        self.note_readiness(polled)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let polled = Pin::new(&mut self.stream).poll_flush(cx);
        self.note_readiness(polled)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
