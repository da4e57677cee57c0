//! What is known of one client's connection, and the socket that keeps it up to date.

use std::{
    cell::{Cell, RefCell},
    io::{self, IoSlice},
    mem::MaybeUninit,
    net::SocketAddr,
    pin::Pin,
    rc::Rc,
    sync::Arc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::HeaderValue;
use portico_ir::Port;
use smallvec::SmallVec;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::heads::Heads;
use crate::{Stream, accept::Accepted, limits, snapshot::PortSettings, tls, upstream::Exchange, worker::Worker};

const SMALL_WRITE: usize = 2048;

pub(super) struct Client {
    pub worker: Rc<Worker>,
    pub port: Port,
    pub peer: SocketAddr,
    pub settings: Arc<PortSettings>,
    /// The Service that a captured connection was made to.
    pub destination: Option<SocketAddr>,
    /// The peer's IP address as text.
    pub address: HeaderValue,
    pub tls: Option<Box<tls::Session>>,
    /// `None` for HTTP/2.
    pub heads: Option<RefCell<Heads>>,
    pub in_flight: Cell<u32>,
    pub has_served: Cell<bool>,
    /// Set by whatever should restart the connection's timeout.
    pub is_active: Cell<bool>,
    pub is_write_blocked: Cell<bool>,
    /// The backend's side of a connection that has switched protocols.
    pub upgraded: Cell<Option<Box<Exchange>>>,
}

impl Client {
    pub fn new(
        Accepted { worker, port, peer, settings, destination }: Accepted,
        tls: Option<Box<tls::Session>>,
        is_http2: bool,
    ) -> Option<Self> {
        Some(Self {
            worker,
            port,
            peer,
            settings,
            destination,
            address: peer.ip().to_string().parse().ok()?,
            tls,
            heads: (!is_http2).then(Default::default),
            in_flight: Cell::default(),
            has_served: Cell::default(),
            is_active: Cell::default(),
            is_write_blocked: Cell::default(),
            upgraded: Cell::default(),
        })
    }

    pub fn scheme(&self) -> &'static str {
        if self.tls.is_some() { "https" } else { "http" }
    }

    pub fn has_partial_head(&self) -> bool {
        self.heads.as_ref().is_some_and(|heads| heads.borrow().has_partial_head())
    }

    pub fn has_unread_input(&self) -> bool {
        self.heads.as_ref().is_some_and(|heads| heads.borrow().has_unread_input())
    }

    /// How long the connection may stay as it is now, and whether it is merely idle.
    pub fn patience(&self) -> (Duration, bool) {
        if self.is_write_blocked.get() {
            (self.settings.stall_timeout, false)
        } else if self.in_flight.get() > 0 {
            (limits::STREAM_IDLE, false)
        } else if self.has_partial_head() || (self.heads.is_some() && !self.has_served.get()) {
            (self.settings.header_timeout, false)
        } else {
            (self.settings.idle_timeout, true)
        }
    }
}

/// Marks a request as in progress, until its response's body is dropped.
pub(super) struct InFlight(pub Rc<Client>);

impl InFlight {
    pub fn new(client: &Rc<Client>) -> Self {
        client.in_flight.update(|count| count + 1);
        client.has_served.set(true);
        Self(client.clone())
    }
}

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.in_flight.update(|count| count - 1);
        self.0.is_active.set(true);
    }
}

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
            heads.record(&buffer.filled()[start..]).map_err(|_| io::ErrorKind::InvalidData)?;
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
        let written = Pin::new(&mut self.stream).poll_write(cx, data);
        self.note(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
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
        self.note(flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let closed = Pin::new(&mut self.stream).poll_shutdown(cx);
        self.note(closed)
    }
}
