//! Follows the frames in one direction of a connection, by their headers alone (RFC 9113, section 4.1).

const HEADER_BYTES: usize = 9;
const RESET_BYTES: usize = HEADER_BYTES + 4;
const RST_STREAM: u8 = 0x3;

pub struct FrameStart {
    pub kind: FrameKind,
    pub stream: u32,
    pub length: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum FrameKind {
    Headers { is_last: bool },
    Continuation { is_last: bool },
    Reset(h2::Reason),
    Other,
}

#[derive(Default)]
pub struct FrameScanner {
    /// The next frame's header, and a reset's code, as far as they have been seen.
    start: [u8; RESET_BYTES],
    seen: usize,
    /// How much of the current frame is still to come after its start.
    rest_of_frame: usize,
}

impl FrameScanner {
    /// For a stream of frames that begins after some other bytes.
    pub fn after(bytes: usize) -> Self {
        Self {
            rest_of_frame: bytes,
            ..Self::default()
        }
    }

    /// Whether the last frame that began has more to come.
    pub fn is_inside_frame(&self) -> bool {
        self.rest_of_frame > 0
    }

    /// Takes from `bytes` up to the start of another frame. It is `None` when they are used up.
    pub fn next(&mut self, bytes: &mut &[u8]) -> Option<FrameStart> {
        let skipped = self.rest_of_frame.min(bytes.len());
        self.rest_of_frame -= skipped;
        *bytes = &bytes[skipped..];
        if self.seen == 0
            && let Some((header, rest)) = bytes.split_first_chunk::<HEADER_BYTES>()
        {
            self.start[..HEADER_BYTES].copy_from_slice(header);
            self.seen = HEADER_BYTES;
            *bytes = rest;
        }
        while self.seen < self.wanted_bytes() {
            self.start[self.seen] = *bytes.split_off_first()?;
            self.seen += 1;
        }
        let frame = self.decode();
        self.rest_of_frame = HEADER_BYTES + frame.length - self.seen;
        self.seen = 0;
        Some(frame)
    }

    fn wanted_bytes(&self) -> usize {
        match self.start {
            [0, 0, 4, RST_STREAM, ..] if self.seen >= HEADER_BYTES => RESET_BYTES,
            _ => HEADER_BYTES,
        }
    }

    fn decode(&self) -> FrameStart {
        let number = |at: usize| u32::from_be_bytes(std::array::from_fn(|index| self.start[at + index]));
        let is_last = self.start[4] & 0x4 != 0;
        let kind = match self.start[3] {
            0x1 => FrameKind::Headers { is_last },
            0x9 => FrameKind::Continuation { is_last },
            RST_STREAM if self.seen == RESET_BYTES => FrameKind::Reset(number(HEADER_BYTES).into()),
            _ => FrameKind::Other,
        };
        FrameStart {
            kind,
            stream: number(5),
            length: (number(0) >> 8) as usize,
        }
    }
}
