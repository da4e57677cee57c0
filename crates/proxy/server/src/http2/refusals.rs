//! Finds the requests that h2 refuses by itself, so that they reach the log and the metrics.
//!
//! h2 does not report a head that is too large or malformed. It only answers on a stream that it never hands over: with
//! a 431, or with a reset. So the frames that it writes are followed.

use std::{collections::VecDeque, ops::Range};

use h2::Reason;
use portico_http::{
    Error,
    http2::{FrameKind, FrameScanner, FrameStart},
};

/// Of each list here.
const MOST_REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct Refusals {
    scanner: FrameScanner,
    highest_accepted: u32,
    /// The streams below that which h2 has not handed over.
    skipped: VecDeque<Range<u32>>,
    /// A 431 is followed by a reset, and the two are one refusal.
    last_refused: u32,
    found: Vec<Refused>,
}

struct Refused {
    stream: u32,
    error: Error,
}

impl Refusals {
    pub fn note_accepted(&mut self, stream: u32) {
        // A client's streams have odd numbers, so nothing lies between two that are 2 apart.
        if stream > self.highest_accepted + 2 {
            if self.skipped.len() == MOST_REMEMBERED {
                self.skipped.pop_front();
            }
            self.skipped.push_back(self.highest_accepted + 1..stream);
        }
        self.highest_accepted = stream;
        // It was reset while it waited to be handed over, and its own task tells of that.
        self.found.retain(|refused| refused.stream != stream);
    }

    pub fn note_written(&mut self, mut bytes: &[u8]) {
        while let Some(frame) = self.scanner.next(&mut bytes) {
            self.note_frame(frame);
        }
    }

    fn note_frame(&mut self, FrameStart { kind, stream, .. }: FrameStart) {
        let error = match kind {
            FrameKind::Headers { .. } => Some(Error::HeadTooLarge),
            FrameKind::Reset(Reason::PROTOCOL_ERROR) => Some(Error::InvalidHttp2),
            _ => None,
        };
        if let Some(error) = error
            && !self.was_accepted(stream)
            && stream != self.last_refused
            && self.found.len() < MOST_REMEMBERED
        {
            self.last_refused = stream;
            self.found.push(Refused { stream, error });
        }
    }

    fn was_accepted(&self, stream: u32) -> bool {
        stream <= self.highest_accepted && !self.skipped.iter().any(|range| range.contains(&stream))
    }

    /// Call it when h2 has no more streams to hand over.
    pub fn take(&mut self) -> impl Iterator<Item = Error> {
        self.found.drain(..).map(|refused| refused.error)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEADERS: u8 = 0x1;
    const RST_STREAM: u8 = 0x3;

    fn frame(kind: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
        [
            &(payload.len() as u32).to_be_bytes()[1..],
            &[kind, 0],
            &stream.to_be_bytes(),
            payload,
        ]
        .concat()
    }

    #[test]
    fn only_answers_on_streams_that_were_never_handed_over_are_refusals() {
        let protocol_error = [0, 0, 0, 1];
        let written = [
            frame(HEADERS, 1, b"ours"),
            frame(0, 1, &frame(HEADERS, 99, b"data that looks like a frame")),
            frame(HEADERS, 3, b"431"),
            frame(RST_STREAM, 3, &protocol_error),
            frame(RST_STREAM, 5, &protocol_error),
            frame(RST_STREAM, 7, &protocol_error),
            frame(RST_STREAM, 7, &[0, 0, 0, 5]),
        ]
        .concat();
        for piece in 1..written.len() {
            let mut refusals = Refusals::default();
            refusals.note_accepted(1);
            refusals.note_accepted(5);
            for part in written.chunks(piece) {
                refusals.note_written(part);
            }
            assert_eq!(
                Vec::from_iter(refusals.take()),
                [Error::HeadTooLarge, Error::InvalidHttp2]
            );
        }
    }
}
