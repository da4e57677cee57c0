//! A connection's buffers. It borrows them from its thread while it has bytes to hold, so an idle one has none.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io::{self, IoSlice},
    mem,
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::AsyncWrite;

use crate::{
    Spares, Stream,
    budget::{self, Charge, Pressure},
    turn,
};

const SMALL_READ: usize = 8 << 10;
const LARGE_READ: usize = 128 << 10;
/// Data up to this size is copied next to its framing, and larger data is written from where it is.
const COPY_LIMIT: usize = 4 << 10;
const MOST_LENT: usize = 64;

thread_local! {
    static SPARE_INPUTS: Spares<BytesMut> = const { Spares::new() };
    /// Buffers that a head or a chunk still pointed into when their connection was done with them, the oldest first.
    static LENT_INPUTS: RefCell<VecDeque<BytesMut>> = const { RefCell::new(VecDeque::new()) };
    static SPARE_OUTPUTS: Spares<Vec<u8>> = const { Spares::new() };
}

pub fn free_spare_buffers() {
    SPARE_INPUTS.with(Spares::free);
    LENT_INPUTS.take();
    SPARE_OUTPUTS.with(Spares::free);
}

fn take_small_input() -> Option<BytesMut> {
    if let Some(spare) = SPARE_INPUTS.with(Spares::take) {
        return Some(spare);
    }
    LENT_INPUTS.with_borrow_mut(|lent| {
        let mut oldest = lent.pop_front()?;
        if oldest.try_reclaim(SMALL_READ) {
            return Some(oldest);
        }
        lent.push_back(oldest);
        None
    })
}

fn keep_small_input(mut buffer: BytesMut) {
    if buffer.try_reclaim(SMALL_READ) {
        return SPARE_INPUTS.with(|spares| spares.keep(buffer));
    }
    LENT_INPUTS.with_borrow_mut(|lent| {
        if lent.len() == MOST_LENT {
            lent.pop_front();
        }
        lent.push_back(buffer);
    });
}

/// What has been read from a stream, and not yet decoded.
pub struct ReadBuffer {
    pub unread: BytesMut,
    /// It grows while reads fill all the room that they are given.
    read_size: usize,
    /// For the whole allocation, of which `unread` may be only the end.
    allocation: Charge,
}

impl ReadBuffer {
    pub fn new(unread: BytesMut) -> Self {
        Self {
            allocation: Charge::new(unread.capacity()),
            unread,
            read_size: SMALL_READ,
        }
    }

    fn allocation(&self) -> usize {
        self.allocation.bytes()
    }

    /// The memory that any piece of `unread` keeps alive, beyond that of a small buffer.
    pub fn excess_allocation(&self) -> usize {
        self.allocation().saturating_sub(SMALL_READ)
    }

    /// Appends to `unread`, and returns how many bytes came. Zero is the end of the input.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<usize>> {
        // No buffer is taken only to wait with. TLS may have bytes at hand, so there it takes a read to tell.
        if self.allocation() == 0
            && let Some(socket) = stream.as_plain()
        {
            ready!(socket.poll_read_ready(cx))?;
        }
        self.make_room();
        let Poll::Ready(count) = tokio_util::io::poll_read_buf(Pin::new(stream), cx, &mut self.unread)? else {
            // The wait may be long, and only a small buffer is worth keeping through it.
            if self.allocation() > SMALL_READ && self.unread.is_empty() {
                self.unread = BytesMut::new();
                self.allocation.set(0);
            }
            return Poll::Pending;
        };
        turn::count_bytes(cx, count);
        if self.unread.len() == self.unread.capacity() {
            self.read_size = match budget::memory_pressure() {
                Pressure::Low => LARGE_READ.min(self.read_size * 4),
                _ => SMALL_READ,
            };
        }
        Poll::Ready(Ok(count))
    }

    fn make_room(&mut self) {
        if self.unread.capacity() - self.unread.len() >= self.read_size / 4 {
            return;
        }
        if self.unread.is_empty() && self.read_size < self.allocation() {
            self.unread = BytesMut::new();
        }
        if self.unread.capacity() == 0
            && self.read_size == SMALL_READ
            && let Some(spare) = take_small_input()
        {
            self.unread = spare;
        }
        self.unread.reserve(self.read_size);
        self.allocation.set(self.unread.capacity());
    }

    /// Makes a piece that was split off `unread` fit to be kept. If it would keep a large buffer alive that is mostly
    /// not its own, it is copied.
    pub fn detach(&self, piece: &mut Bytes) {
        if self.allocation() > SMALL_READ && piece.len() < self.allocation() / 2 {
            *piece = Bytes::copy_from_slice(piece);
        }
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
        let buffer = mem::take(&mut self.unread);
        if self.allocation() == SMALL_READ {
            keep_small_input(buffer);
        }
        self.allocation.set(0);
    }
}

/// What waits to be written to a stream: some copied bytes, and after them at most one large piece of data.
#[derive(Default)]
pub struct WriteBuffer {
    copied: Vec<u8>,
    large: Bytes,
    /// It follows `large`.
    suffix: &'static [u8],
    /// It is set only while the stream makes the bytes wait.
    charge: Charge,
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
                .with(Spares::take)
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
        if written.is_pending() {
            // The rest of a large piece keeps all of it alive.
            let waiting = self.copied.capacity() + self.large.len();
            self.charge.set(waiting.max(self.charge.bytes()));
        }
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
        if self.is_empty() {
            self.charge.set(0);
        }
    }

    /// Gives the memory back to the thread, unless some of it is still unwritten.
    pub fn release(&mut self) {
        if !self.is_empty() {
            return;
        }
        let buffer = mem::take(&mut self.copied);
        if (1..=4 * COPY_LIMIT).contains(&buffer.capacity()) {
            SPARE_OUTPUTS.with(|spares| spares.keep(buffer));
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
