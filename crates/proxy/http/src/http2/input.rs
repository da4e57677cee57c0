//! Watches what h2 reads from a connection.

use std::task::{Context, Poll};

use portico_net::{budget::Charge, roughly_now};
use tokio::time::Instant;

use super::frames::{FrameKind, FrameScanner};

const PREFACE_BYTES: usize = 24;
/// After this much, the connection's task lets its streams run.
const BYTES_IN_TURN: usize = 256 << 10;
const FRAMES_IN_TURN: usize = 256;
/// h2's buffers and its tables for header compression.
const CONNECTION_BYTES: usize = 40 << 10;
/// A place in h2's queue of frames, which never shrinks.
const FRAME_BYTES: usize = 300;
/// One byte of a compressed head can stand for a whole field. h2's limit on the decoded size caps that.
const HEAD_EXPANSION: usize = 128;
const MOST_HEAD_BYTES: usize = 256 << 10;

pub struct Input {
    scanner: FrameScanner,
    bytes_in_turn: usize,
    frames_in_turn: usize,
    most_frames_in_turn: usize,
    head: Option<Head>,
    charge: Charge,
}

/// A block of headers that is being read.
struct Head {
    /// Set once it has had to be waited for.
    since: Option<Instant>,
    bytes: usize,
    is_in_last_frame: bool,
}

impl Input {
    pub fn from_client() -> Self {
        Self::new(FrameScanner::after(PREFACE_BYTES), Charge::new(CONNECTION_BYTES))
    }

    pub fn from_backend() -> Self {
        Self::new(FrameScanner::default(), Charge::unowned(CONNECTION_BYTES))
    }

    fn new(scanner: FrameScanner, charge: Charge) -> Self {
        Self {
            scanner,
            bytes_in_turn: 0,
            frames_in_turn: 0,
            most_frames_in_turn: 0,
            head: None,
            charge,
        }
    }

    /// Call it each time that the connection's task runs.
    pub fn begin_turn(&mut self) {
        self.bytes_in_turn = 0;
        self.frames_in_turn = 0;
    }

    /// It is pending if enough has been read for this turn.
    pub fn poll_may_read(&self, cx: &Context<'_>) -> Poll<()> {
        if self.bytes_in_turn < BYTES_IN_TURN && self.frames_in_turn < FRAMES_IN_TURN {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    pub fn note_read(&mut self, mut bytes: &[u8]) {
        self.bytes_in_turn += bytes.len();
        while let Some(frame) = self.scanner.next(&mut bytes) {
            self.frames_in_turn += 1;
            match (frame.kind, &mut self.head) {
                (FrameKind::Headers { is_last }, _) => {
                    self.head = Some(Head {
                        since: None,
                        bytes: frame.length,
                        is_in_last_frame: is_last,
                    });
                }
                (FrameKind::Continuation { is_last }, Some(head)) => {
                    head.bytes += frame.length;
                    head.is_in_last_frame = is_last;
                }
                _ => self.head = None,
            }
        }
        let mut head_bytes = 0;
        match &mut self.head {
            Some(head) if self.scanner.is_inside_frame() || !head.is_in_last_frame => {
                head.since.get_or_insert_with(roughly_now);
                head_bytes = MOST_HEAD_BYTES.min(head.bytes * HEAD_EXPANSION);
            }
            _ => self.head = None,
        }
        self.most_frames_in_turn = self.most_frames_in_turn.max(self.frames_in_turn);
        self.charge
            .set(CONNECTION_BYTES + self.most_frames_in_turn * FRAME_BYTES + head_bytes);
    }

    /// When the head that is unfinished began, if there is one.
    pub fn head_since(&self) -> Option<Instant> {
        self.head.as_ref()?.since
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, payload: &[u8]) -> Vec<u8> {
        [&[0, 0, payload.len() as u8, kind, flags, 0, 0, 0, 1], payload].concat()
    }

    #[test]
    fn a_head_is_unfinished_from_its_first_frame_to_the_end_of_its_last() {
        let before = [frame(3, 0, &[0; 4]), frame(3, 0, b"malformed"), frame(0, 0, b"data")].concat();
        let head = [frame(1, 0, b"abc"), frame(9, 0, b""), frame(9, 4, b"def")].concat();
        let all = [&before[..], &head, &frame(0, 1, b"data")].concat();
        let mut input = Input::from_backend();
        for (index, byte) in all.iter().enumerate() {
            input.note_read(&[*byte]);
            let is_inside = (before.len() + 9..before.len() + head.len()).contains(&(index + 1));
            assert_eq!(input.head_since().is_some(), is_inside, "after {index}");
        }
    }
}
