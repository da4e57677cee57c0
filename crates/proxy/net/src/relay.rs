//! Carries bytes between a client and a backend: TCPRoute, TLSRoute and upgraded HTTP connections.

use std::{
    cell::RefCell,
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

use crate::{Alarm, Stream, roughly_now};

thread_local! {
    /// All of a thread's connections pass through it, so it stays in the cache.
    static SCRATCH: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 << 10].into());
}

/// One side of a relay.
pub struct Peer {
    pub stream: Stream,
    /// What has been read from it already, and is still to reach the other side.
    pub unread: Bytes,
}

impl From<Stream> for Peer {
    fn from(stream: Stream) -> Self {
        Self {
            stream,
            unread: Bytes::new(),
        }
    }
}

/// Runs until both sides have closed, one fails, or nothing moves for `idle_timeout`.
///
/// Closing one direction leaves the other open.
pub async fn run(mut client: Peer, mut backend: Peer, idle_timeout: Duration) {
    let mut upload = Direction::new(client.unread);
    let mut download = Direction::new(backend.unread);
    let mut alarm = Alarm::default();
    poll_fn(|cx| {
        let uploaded = upload.poll(cx, &mut client.stream, &mut backend.stream);
        let downloaded = download.poll(cx, &mut backend.stream, &mut client.stream);
        match (uploaded, downloaded) {
            (Poll::Ready(Ok(())), Poll::Ready(Ok(()))) => Poll::Ready(()),
            (Poll::Ready(Err(_)), _) | (_, Poll::Ready(Err(_))) => Poll::Ready(()),
            _ => alarm.poll(cx, upload.last_moved.max(download.last_moved) + idle_timeout),
        }
    })
    .await;
}

/// Unlike with tokio's `copy`, it has no buffer of its own unless the receiver lags.
struct Direction {
    unsent: Bytes,
    state: State,
    last_moved: Instant,
}

#[derive(PartialEq)]
enum State {
    Open,
    Closing,
    Closed,
}

impl Direction {
    fn new(unsent: Bytes) -> Self {
        Self {
            unsent,
            state: State::Open,
            last_moved: roughly_now(),
        }
    }

    fn poll(&mut self, cx: &mut Context<'_>, from: &mut Stream, to: &mut Stream) -> Poll<io::Result<()>> {
        while self.state == State::Open {
            if self.unsent.is_empty() {
                let copied = SCRATCH.with_borrow_mut(|scratch| self.poll_copy(cx, from, to, scratch))?;
                if copied.is_pending() {
                    ready!(Pin::new(to).poll_flush(cx))?;
                    return Poll::Pending;
                }
            } else {
                let count = ready!(poll_send(cx, to, &self.unsent))?;
                self.unsent = self.unsent.slice(count..);
            }
            self.last_moved = roughly_now();
        }
        if self.state == State::Closing {
            ready!(Pin::new(to).poll_shutdown(cx))?;
            self.state = State::Closed;
        }
        Poll::Ready(Ok(()))
    }

    /// Reads once, and writes what the receiver takes at once. The rest is kept in `unsent`.
    fn poll_copy(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Stream,
        to: &mut Stream,
        scratch: &mut [u8],
    ) -> Poll<io::Result<()>> {
        let mut buffer = ReadBuf::new(scratch);
        ready!(Pin::new(from).poll_read(cx, &mut buffer))?;
        let data = buffer.filled();
        if data.is_empty() {
            self.state = State::Closing;
            return Poll::Ready(Ok(()));
        }
        let sent = match poll_send(cx, to, data)? {
            Poll::Ready(count) => count,
            Poll::Pending => 0,
        };
        self.unsent = Bytes::copy_from_slice(&data[sent..]);
        Poll::Ready(Ok(()))
    }
}

fn poll_send(cx: &mut Context<'_>, to: &mut Stream, data: &[u8]) -> Poll<io::Result<usize>> {
    match ready!(Pin::new(to).poll_write(cx, data))? {
        0 => Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
        count => Poll::Ready(Ok(count)),
    }
}
