//! Finds the requests that h2 refuses by itself, so that they reach the log and the metrics.
//!
//! h2 does not report a head that is too large or malformed. It only answers on a stream that it never hands over: with
//! a 431, or with a reset. So the headers of the frames that it writes are followed (RFC 9113, section 4.1).

use std::{collections::VecDeque, ops::Range};

use portico_http::Error;

const FRAME_HEADER_BYTES: usize = 9;
const HEADERS: u8 = 0x1;
const RST_STREAM: u8 = 0x3;
/// Of each list here.
const MOST_REMEMBERED: usize = 256;

#[derive(Default)]
pub(super) struct Refusals {
    /// As much as has been written of the next frame's header, and of a reset's code.
    frame_start: Vec<u8>,
    /// How much of the current frame is still to be written after that.
    rest_of_frame: usize,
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
        while !bytes.is_empty() {
            if self.rest_of_frame > 0 {
                let count = self.rest_of_frame.min(bytes.len());
                self.rest_of_frame -= count;
                bytes = &bytes[count..];
                continue;
            }
            let count = (self.wanted_bytes() - self.frame_start.len()).min(bytes.len());
            self.frame_start.extend_from_slice(&bytes[..count]);
            bytes = &bytes[count..];
            if self.frame_start.len() == self.wanted_bytes() {
                self.note_frame();
            }
        }
    }

    /// How much of a frame is looked at.
    fn wanted_bytes(&self) -> usize {
        match self.frame_start.get(3) {
            Some(&RST_STREAM) => FRAME_HEADER_BYTES + 4,
            _ => FRAME_HEADER_BYTES,
        }
    }

    fn note_frame(&mut self) {
        let number = |range: Range<usize>| {
            self.frame_start[range]
                .iter()
                .fold(0, |sum, byte| sum << 8 | u32::from(*byte))
        };
        let frame_length = FRAME_HEADER_BYTES + number(0..3) as usize;
        let stream = number(5..9);
        let error = match self.frame_start[3] {
            HEADERS => Some(Error::HeadTooLarge),
            RST_STREAM if h2::Reason::from(number(9..13)) == h2::Reason::PROTOCOL_ERROR => Some(Error::InvalidHttp2),
            _ => None,
        };
        self.rest_of_frame = frame_length.saturating_sub(self.frame_start.len());
        self.frame_start.clear();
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
