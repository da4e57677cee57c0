//! A connection's buffers. It borrows them from its thread while it has bytes to hold, so an idle one has none.

use std::{
    cell::RefCell,
    io::{self, IoSlice},
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncWrite;

use crate::Stream;

const SMALL_READ: usize = 8 << 10;
const LARGE_READ: usize = 128 << 10;
/// Data up to this size is copied next to its framing, and larger data is written from where it is.
const COPY_LIMIT: usize = 4 << 10;
/// The most that a thread keeps of each kind of spare buffer.
const SPARES: usize = 64;

thread_local! {
    static SPARE_INPUTS: RefCell<Vec<BytesMut>> = const { RefCell::new(Vec::new()) };
    static SPARE_OUTPUTS: RefCell<Vec<Vec<u8>>> = const { RefCell::new(Vec::new()) };
}

fn keep_spare<T>(spares: &mut Vec<T>, spare: T) {
    if spares.len() < SPARES {
        spares.push(spare);
    }
}

/// What has been read from a stream, and not yet decoded.
pub struct ReadBuffer {
    pub unread: BytesMut,
    /// It grows while reads fill all the room that they are given.
    read_size: usize,
}

impl ReadBuffer {
    pub fn new(unread: BytesMut) -> Self {
        Self {
            unread,
            read_size: SMALL_READ,
        }
    }

    /// Appends to `unread`, and returns how many bytes came. Zero is the end of the input.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<usize>> {
        if self.unread.capacity() == 0
            && self.read_size == SMALL_READ
            && let Some(spare) = SPARE_INPUTS.with_borrow_mut(Vec::pop)
        {
            self.unread = spare;
        }
        if self.unread.capacity() - self.unread.len() < self.read_size / 4 {
            self.unread.reserve(self.read_size);
        }
        let count = ready!(tokio_util::io::poll_read_buf(Pin::new(stream), cx, &mut self.unread))?;
        if self.unread.len() == self.unread.capacity() {
            self.read_size = LARGE_READ.min(self.read_size * 4);
        }
        Poll::Ready(Ok(count))
    }

    /// A copy of what is unread, for a relay, which would otherwise keep the whole buffer for as long as it runs.
    pub fn into_unread(self) -> Bytes {
        Bytes::copy_from_slice(&self.unread)
    }

    /// Gives the memory back to the thread, unless some of it is still unread.
    pub fn release(&mut self) {
        if !self.unread.is_empty() {
            return;
        }
        self.read_size = SMALL_READ;
        let mut buffer = mem::take(&mut self.unread);
        // Reclaiming fails while a head or a chunk still points into the buffer.
        if buffer.try_reclaim(SMALL_READ) && buffer.capacity() == SMALL_READ {
            SPARE_INPUTS.with_borrow_mut(|spares| keep_spare(spares, buffer));
        }
    }
}

/// What waits to be written to a stream: some copied bytes, and after them at most one large piece of data.
#[derive(Default)]
pub struct WriteBuffer {
    copied: Vec<u8>,
    large: Bytes,
    /// It follows `large`.
    suffix: &'static [u8],
}

impl WriteBuffer {
    pub fn is_empty(&self) -> bool {
        self.copied.is_empty() && !self.has_large_piece()
    }

    /// Whether it is worth adding more before writing. Nothing may be added while a large piece waits.
    pub fn has_room(&self) -> bool {
        self.copied.len() < COPY_LIMIT && !self.has_large_piece()
    }

    fn has_large_piece(&self) -> bool {
        !(self.large.is_empty() && self.suffix.is_empty())
    }

    /// For appending heads and framing.
    pub fn bytes_mut(&mut self) -> &mut Vec<u8> {
        debug_assert!(!self.has_large_piece(), "these bytes would overtake the data");
        if self.copied.capacity() == 0 {
            self.copied = SPARE_OUTPUTS
                .with_borrow_mut(Vec::pop)
                .unwrap_or_else(|| Vec::with_capacity(1024));
        }
        &mut self.copied
    }

    /// Appends `data`, and then `suffix`.
    pub fn push(&mut self, data: Bytes, suffix: &'static [u8]) {
        if data.len() > COPY_LIMIT {
            self.large = data;
            self.suffix = suffix;
        } else {
            let bytes = self.bytes_mut();
            bytes.extend_from_slice(&data);
            bytes.extend_from_slice(suffix);
        }
    }

    /// Makes one write, of as much as the stream takes.
    pub fn poll_write(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<()>> {
        // For the kernel, `send` is cheaper than `writev`.
        let written = if self.has_large_piece() {
            Pin::new(stream).poll_write_vectored(cx, &self.parts().map(IoSlice::new))
        } else {
            Pin::new(stream).poll_write(cx, &self.copied)
        };
        match ready!(written)? {
            0 => Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
            count => {
                self.advance(count);
                Poll::Ready(Ok(()))
            }
        }
    }

    /// All that waits, in order.
    pub fn parts(&self) -> [&[u8]; 3] {
        [&self.copied, &self.large, self.suffix]
    }

    fn advance(&mut self, count: usize) {
        let of_copied = count.min(self.copied.len());
        let of_large = (count - of_copied).min(self.large.len());
        self.copied.drain(..of_copied);
        self.large.advance(of_large);
        self.suffix = &self.suffix[count - of_copied - of_large..];
        if self.large.is_empty() {
            // Even an empty slice keeps the buffer that it came from alive.
            self.large = Bytes::new();
        }
    }

    /// Gives the memory back to the thread, unless some of it is still unwritten.
    pub fn release(&mut self) {
        if !self.is_empty() {
            return;
        }
        let buffer = mem::take(&mut self.copied);
        if (1..=4 * COPY_LIMIT).contains(&buffer.capacity()) {
            SPARE_OUTPUTS.with_borrow_mut(|spares| keep_spare(spares, buffer));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_may_end_in_any_part() {
        let data = Bytes::from(vec![b'x'; COPY_LIMIT + 1]);
        let all = [b"head", &data[..], b"\r\n"].concat();
        for count in [1, 4, 5, all.len() - 2, all.len() - 1, all.len()] {
            let mut buffer = WriteBuffer::default();
            buffer.bytes_mut().extend_from_slice(b"head");
            buffer.push(data.clone(), b"\r\n");
            buffer.advance(count);
            assert_eq!(buffer.parts().concat(), all[count..]);
            assert_eq!(buffer.has_room(), count == all.len());
        }
    }
}
