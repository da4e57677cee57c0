//! Splices a response's body past hyper.
//!
//! hyper goes on counting the body, and so goes on minding the connection. Once it has flushed, it is given as many
//! blank bytes as have gone into a pipe, and the socket writes the pipe's bytes in their place.

use std::{
    cell::{Cell, RefCell},
    io,
    sync::LazyLock,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use tokio::net::TcpStream;

use crate::{
    error::Error,
    limits,
    splice::{Pipe, Pipes},
    upstream::Exchange,
};

/// Nothing reads or writes them, so they take no memory.
static BLANKS: LazyLock<Bytes> = LazyLock::new(|| vec![0; limits::PIPE_BYTES].into());

/// What a response's body shares with the client's socket.
#[derive(Default)]
pub(super) struct Bypass {
    buffer: Cell<Buffer>,
    /// It holds the next bytes to be written.
    pipe: RefCell<Option<Pipe>>,
}

/// What is known of hyper's buffer.
#[derive(Clone, Copy, Default, PartialEq)]
enum Buffer {
    #[default]
    Unknown,
    AwaitsFlush,
    Empty,
}

impl Bypass {
    /// The blanks for the body's next bytes, or `None` if those must be read.
    pub fn poll_blanks(
        &self,
        cx: &mut Context<'_>,
        exchange: &mut Exchange,
        pipes: &Pipes,
    ) -> Poll<Result<Option<Bytes>, Error>> {
        if self.buffer.get() != Buffer::Empty {
            self.buffer.set(Buffer::AwaitsFlush);
            return Poll::Pending;
        }
        let Some(mut pipe) = pipes.take() else {
            return Poll::Ready(Ok(None));
        };
        let filled = exchange.poll_splice(cx, &mut pipe);
        if pipe.is_empty() {
            pipes.put(pipe)
        } else {
            *self.pipe.borrow_mut() = Some(pipe)
        }
        filled.map_ok(|count| (count > 0).then(|| BLANKS.slice(..count)))
    }

    /// Call it whenever hyper is given anything to write.
    pub fn buffered(&self) {
        self.buffer.set(Buffer::Unknown);
    }

    pub fn flushed(&self, cx: &Context<'_>) {
        if self.buffer.get() == Buffer::AwaitsFlush {
            self.buffer.set(Buffer::Empty);
            cx.waker().wake_by_ref();
        }
    }

    pub fn is_holding(&self) -> bool {
        self.pipe.borrow().is_some()
    }

    /// Writes in the place of at most `count` blanks.
    pub fn poll_write(
        &self,
        cx: &mut Context<'_>,
        (socket, count): (&TcpStream, usize),
        pipes: &Pipes,
    ) -> Poll<io::Result<usize>> {
        let mut held = self.pipe.borrow_mut();
        let Some(pipe) = &mut *held else {
            return Poll::Ready(Ok(0));
        };
        let written = ready!(pipe.poll_drain(cx, socket, count));
        held.take_if(|pipe| pipe.is_empty())
            .into_iter()
            .for_each(|pipe| pipes.put(pipe));
        Poll::Ready(written)
    }
}
