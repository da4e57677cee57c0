//! Finds the frames in a stream's bytes, however those are split.

use bytes::{Buf, Bytes};

use super::Code;

const DATA: u64 = 0x0;
pub(super) const HEADERS: u64 = 0x1;
pub(super) const SETTINGS: u64 = 0x4;
pub(super) const GOAWAY: u64 = 0x7;
const CANCEL_PUSH: u64 = 0x3;
const MAX_PUSH_ID: u64 = 0xd;
/// PUSH_PROMISE, which no client may send, and HTTP/2's own.
const FORBIDDEN: [u64; 5] = [0x5, 0x2, 0x6, 0x8, 0x9];

#[derive(Debug, PartialEq)]
pub enum Frame {
    /// A piece of one. It may be empty.
    Data(Bytes),
    Headers(Bytes),
    Settings(Bytes),
    /// Another of the control stream's. Each is about push, which is never used.
    Control,
    /// Of a type that means nothing here.
    Unknown,
}

pub struct FrameDecoder {
    state: State,
    /// The beginning of what must be whole: a frame's type and length, or its payload.
    partial: Vec<u8>,
    /// For a payload that must be whole.
    most_bytes: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Between,
    Within { kind: u64, remaining: u64 },
}

/// QUIC's integer of variable length, and what follows it.
pub(super) fn split_number(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let first = *bytes.first()?;
    let (own, rest) = bytes.split_at_checked(1 << (first >> 6))?;
    let mut number = u64::from(first & 0x3f);
    for byte in &own[1..] {
        number = number << 8 | u64::from(*byte);
    }
    Some((number, rest))
}

pub(super) fn push_number(number: u64, output: &mut Vec<u8>) {
    match number {
        0..0x40 => output.push(number as u8),
        0x40..0x4000 => output.extend((number as u16 | 0x4000).to_be_bytes()),
        0x4000..0x4000_0000 => output.extend((number as u32 | 0x8000_0000).to_be_bytes()),
        _ => output.extend((number | 0xc000_0000_0000_0000).to_be_bytes()),
    }
}

pub(super) fn push_frame(kind: u64, payload: &[u8], output: &mut Vec<u8>) {
    output.reserve(payload.len() + 16);
    push_number(kind, output);
    push_number(payload.len() as u64, output);
    output.extend_from_slice(payload);
}

pub fn push_data(data: &[u8], output: &mut Vec<u8>) {
    push_frame(DATA, data, output);
}

impl FrameDecoder {
    pub fn new(most_bytes: usize) -> Self {
        Self {
            state: State::Between,
            partial: Vec::new(),
            most_bytes,
        }
    }

    pub fn is_between_frames(&self) -> bool {
        self.state == State::Between && self.partial.is_empty()
    }

    /// The memory that it holds.
    pub fn footprint(&self) -> usize {
        self.partial.capacity()
    }

    /// It is `None` once `input` is used up.
    pub fn decode(&mut self, input: &mut Bytes) -> Result<Option<Frame>, Code> {
        loop {
            if let State::Within { kind, remaining } = self.state
                && (remaining == 0 || !input.is_empty())
            {
                let piece = input.split_to(remaining.min(input.len() as u64) as usize);
                return Ok(self.take(kind, remaining - piece.len() as u64, piece));
            }
            if input.is_empty() {
                return Ok(None);
            }
            self.begin(input)?;
        }
    }

    fn begin(&mut self, input: &mut Bytes) -> Result<(), Code> {
        let earlier = self.partial.len();
        if earlier > 0 {
            self.partial.extend_from_slice(&input[..input.len().min(16)]);
        }
        let start = if earlier > 0 { &self.partial[..] } else { &input[..] };
        let prefix = split_number(start).and_then(|(kind, rest)| Some((kind, split_number(rest)?)));
        let Some((kind, (remaining, rest))) = prefix else {
            if earlier == 0 {
                self.partial.extend_from_slice(input);
            }
            input.clear();
            return Ok(());
        };
        let used = start.len() - rest.len() - earlier;
        input.advance(used);
        self.partial.clear();
        if FORBIDDEN.contains(&kind) {
            return Err(Code::FrameUnexpected);
        }
        if matches!(kind, HEADERS | SETTINGS) && remaining > self.most_bytes as u64 {
            return Err(Code::ExcessiveLoad);
        }
        self.state = State::Within { kind, remaining };
        Ok(())
    }

    fn take(&mut self, kind: u64, remaining: u64, mut piece: Bytes) -> Option<Frame> {
        self.state = if remaining == 0 {
            State::Between
        } else {
            State::Within { kind, remaining }
        };
        if matches!(kind, HEADERS | SETTINGS) && (remaining > 0 || !self.partial.is_empty()) {
            self.partial.extend_from_slice(&piece);
            if remaining == 0 {
                piece = std::mem::take(&mut self.partial).into();
            }
        }
        match kind {
            DATA => Some(Frame::Data(piece)),
            _ if remaining > 0 => None,
            HEADERS => Some(Frame::Headers(piece)),
            SETTINGS => Some(Frame::Settings(piece)),
            GOAWAY | CANCEL_PUSH | MAX_PUSH_ID => Some(Frame::Control),
            _ => Some(Frame::Unknown),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_mean_the_same_however_they_are_split() {
        let mut bytes = Vec::new();
        push_frame(HEADERS, &[7; 100], &mut bytes);
        push_frame(0x21 + 0x1f * 0xffff_ffff, &[8; 20_000], &mut bytes);
        push_data(&[], &mut bytes);
        push_data(&[9; 300], &mut bytes);
        push_frame(HEADERS, &[], &mut bytes);
        for size in [1, 2, 3, 7, 15, 16, 17, 101, bytes.len()] {
            let mut decoder = FrameDecoder::new(100);
            let mut others = Vec::new();
            let mut data = Vec::new();
            for piece in bytes.chunks(size) {
                let mut input = Bytes::copy_from_slice(piece);
                while let Some(frame) = decoder.decode(&mut input).unwrap() {
                    match frame {
                        Frame::Data(piece) => data.extend(piece),
                        other => others.push(other),
                    }
                }
                assert!(input.is_empty());
            }
            assert_eq!(
                others,
                [
                    Frame::Headers(vec![7; 100].into()),
                    Frame::Unknown,
                    Frame::Headers(Bytes::new())
                ]
            );
            assert!(data == [9; 300] && decoder.is_between_frames());
        }
    }

    #[test]
    fn a_head_that_is_too_long_is_refused_before_it_comes() {
        let outcome = FrameDecoder::new(100).decode(&mut Bytes::from_static(b"\x01\x40\x65"));
        assert_eq!(outcome, Err(Code::ExcessiveLoad));
    }
}
