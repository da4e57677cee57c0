//! Gathers many small writes into one, and so into one system call and as few TLS records as can be.

use std::{
    cell::Cell,
    io, mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::io::AsyncWrite;

use crate::{Stream, budget::Charge};

/// It is what rustls takes at once, and makes four full records.
const CAPACITY: usize = 64 << 10;

thread_local! {
    /// One will do, since only a connection whose socket is full keeps it past its turn.
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

#[derive(Default)]
pub struct GatherBuffer {
    bytes: Vec<u8>,
    written: usize,
    /// It is set only while the stream makes the bytes wait.
    charge: Charge,
}

impl GatherBuffer {
    pub fn is_full(&self) -> bool {
        self.bytes.len() == CAPACITY
    }

    /// Takes as much of `data` as there is room for, and returns that.
    pub fn push<'a>(&mut self, data: &'a [u8]) -> &'a [u8] {
        if self.bytes.capacity() == 0 {
            self.bytes = SPARE.take();
            self.bytes.reserve_exact(CAPACITY);
        }
        let taken = &data[..data.len().min(CAPACITY - self.bytes.len())];
        self.bytes.extend_from_slice(taken);
        taken
    }

    /// Writes as much as the stream takes.
    pub fn flush(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> io::Result<Flushed> {
        let before = self.bytes.len() - self.written;
        let is_done = self.poll_flush(cx, stream)?.is_ready();
        self.charge.set(self.bytes.capacity());
        if is_done {
            Ok(Flushed::All)
        } else if self.bytes.len() - self.written < before {
            Ok(Flushed::Some)
        } else {
            Ok(Flushed::Nothing)
        }
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<()>> {
        while self.written < self.bytes.len() {
            match ready!(Pin::new(&mut *stream).poll_write(cx, &self.bytes[self.written..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                count => self.written += count,
            }
        }
        if self.bytes.capacity() > 0 {
            self.bytes.clear();
            self.written = 0;
            SPARE.set(mem::take(&mut self.bytes));
        }
        Pin::new(stream).poll_flush(cx)
    }
}

/// How much a stream has taken. Unless it is all, the task is woken when it can take more.
#[derive(Clone, Copy, PartialEq)]
pub enum Flushed {
    All,
    Some,
    Nothing,
}
