//! One HTTP/2 connection to a backend. A task of its own moves its frames.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
};

use bytes::Bytes;
use h2::{
    SendStream,
    client::{ResponseFuture, SendRequest},
};
use portico_http::Error;
use portico_net::{Stream, limits, roughly_now};
use tokio::time::Instant;

const STREAM_WINDOW: u32 = 256 << 10;
const MAX_STREAMS: usize = 250;

/// The pool holds one reference to it, and each stream one more.
pub(crate) struct Connection {
    sender: RefCell<SendRequest<Bytes>>,
    /// Set when it takes no new streams.
    is_closed: Rc<Cell<bool>>,
    last_used: Cell<Instant>,
}

impl Connection {
    pub(super) async fn handshake(stream: Stream) -> Result<Self, Error> {
        let (sender, mut driver) = h2::client::Builder::new()
            .enable_push(false)
            .initial_window_size(STREAM_WINDOW)
            // Room for every stream's window, so that one slow client holds up no other.
            .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
            .max_header_list_size(limits::HEADER_BYTES as u32)
            .handshake(stream)
            .await
            .map_err(|_| Error::ConnectFailed)?;
        // The answer to a ping comes after the backend's settings, which hold its limit on streams.
        let mut pings = driver.ping_pong().ok_or(Error::ConnectFailed)?;
        tokio::select! {
            pong = pings.ping(h2::Ping::opaque()) => pong.map_err(|_| Error::ConnectFailed)?,
            _ = &mut driver => return Err(Error::ConnectFailed),
        };
        let connection = Self {
            sender: RefCell::new(sender),
            is_closed: Rc::default(),
            last_used: Cell::new(Instant::now()),
        };
        let is_closed = connection.is_closed.clone();
        tokio::task::spawn_local(async move {
            let _ = driver.await;
            is_closed.set(true);
        });
        Ok(connection)
    }

    fn streams(self: &Rc<Self>) -> usize {
        Rc::strong_count(self) - 1
    }

    pub(super) fn has_room(self: &Rc<Self>) -> bool {
        let limit = self.sender.borrow().current_max_send_streams().min(MAX_STREAMS);
        !self.is_closed.get() && self.streams() < limit
    }

    pub(super) fn is_worth_keeping(self: &Rc<Self>) -> bool {
        !self.is_closed.get() && (self.streams() > 0 || self.last_used.get().elapsed() < limits::POOL_IDLE)
    }

    pub(super) fn open_stream(
        &self,
        request: http::Request<()>,
        is_end: bool,
    ) -> Result<(ResponseFuture, SendStream<Bytes>), Error> {
        // A clone has no stream waiting to open, which the original would have to be polled for.
        let opened = self.sender.borrow().clone().send_request(request, is_end);
        if opened.is_err() {
            self.take_no_more_streams();
        }
        opened.map_err(|_| Error::BackendRefused)
    }

    pub(super) fn take_no_more_streams(&self) {
        self.is_closed.set(true);
    }

    pub(super) fn note_use(&self) {
        self.last_used.set(roughly_now());
    }
}
