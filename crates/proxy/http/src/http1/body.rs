//! Bodies, in each of the three ways in which HTTP/1 says where one ends (RFC 9112, section 6).

use std::io::Write;

use bytes::BytesMut;
use portico_net::WriteBuffer;

use super::{
    chunked::ChunkedDecoder,
    section::{Length, encode_fields, encode_own_field},
};
use crate::{Chunk, Error, Fields};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Framing {
    Length(u64),
    Chunked,
    /// For responses only.
    UntilClose,
}

impl Framing {
    pub fn length(self) -> Option<u64> {
        match self {
            Self::Length(length) => Some(length),
            Self::Chunked | Self::UntilClose => None,
        }
    }

    /// Writes the field that declares it.
    pub(super) fn encode_field(self, fields: &Fields, output: &mut Vec<u8>) {
        match self {
            Self::Length(length) => {
                encode_own_field(
                    fields,
                    "content-length",
                    itoa::Buffer::new().format(length).as_bytes(),
                    output,
                );
            }
            Self::Chunked => encode_own_field(fields, "transfer-encoding", b"chunked", output),
            Self::UntilClose => {}
        }
    }
}

pub enum Decoded {
    Chunk(Chunk),
    NeedsInput,
    End,
}

pub struct BodyDecoder(DecoderState);

enum DecoderState {
    /// With the bytes that are left.
    Length(u64),
    Chunked(ChunkedDecoder),
    UntilClose,
    /// Nothing after a mistake can be trusted, not even an end.
    Failed(Error),
}

impl BodyDecoder {
    pub fn new(framing: Framing) -> Self {
        Self(match framing {
            Framing::Length(length) => DecoderState::Length(length),
            Framing::Chunked => DecoderState::Chunked(ChunkedDecoder::default()),
            Framing::UntilClose => DecoderState::UntilClose,
        })
    }

    /// For a message whose head did not tell where its body ends.
    pub fn failed(error: Error) -> Self {
        Self(DecoderState::Failed(error))
    }

    /// Takes the body's next piece off `input`, and never a byte past its end.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Decoded, Error> {
        let count = match &mut self.0 {
            DecoderState::Failed(error) => return Err(*error),
            DecoderState::Chunked(decoder) => {
                let decoded = decoder.decode(input);
                if let Err(error) = decoded {
                    self.0 = DecoderState::Failed(error);
                }
                return decoded;
            }
            DecoderState::Length(0) => return Ok(Decoded::End),
            _ if input.is_empty() => return Ok(Decoded::NeedsInput),
            DecoderState::Length(left) => {
                let count = (*left).min(input.len() as u64);
                *left -= count;
                count as usize
            }
            DecoderState::UntilClose => input.len(),
        };
        Ok(Decoded::Chunk(Chunk::Data(input.split_to(count).freeze())))
    }

    /// Says that no more input will come. Unless that is how the body ends, it fails with `error`.
    pub fn end_input(&mut self, error: Error) {
        if matches!(self.0, DecoderState::UntilClose) {
            self.0 = DecoderState::Length(0);
        } else if !self.is_done() {
            self.0 = DecoderState::Failed(error);
        }
    }

    /// Counts bytes of a body with a length that went past the decoder, through a pipe.
    pub fn skip(&mut self, count: usize) {
        if let DecoderState::Length(left) = &mut self.0 {
            *left = left.saturating_sub(count as u64);
        }
    }

    /// The bytes that are still to come, if the body has a length.
    pub fn remaining(&self) -> Option<u64> {
        match self.0 {
            DecoderState::Length(left) => Some(left),
            _ => None,
        }
    }

    pub fn is_done(&self) -> bool {
        match &self.0 {
            DecoderState::Length(left) => *left == 0,
            DecoderState::Chunked(decoder) => decoder.is_done(),
            DecoderState::UntilClose | DecoderState::Failed(_) => false,
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.0, DecoderState::Failed(_))
    }
}

/// A body is not as long as its head said. Sent on, it would be read as part of another message.
#[derive(Debug)]
pub struct LengthMismatch;

pub struct BodyEncoder {
    /// A length counts down, and every finished body has the length 0.
    framing: Framing,
}

impl BodyEncoder {
    pub fn new(framing: Framing) -> Self {
        Self { framing }
    }

    pub fn is_done(&self) -> bool {
        self.framing == Framing::Length(0)
    }

    pub fn is_chunked(&self) -> bool {
        self.framing == Framing::Chunked
    }

    /// Appends a body's next piece, or with `None` its end. Only the chunked coding can carry trailers.
    pub fn encode(&mut self, chunk: Option<Chunk>, output: &mut WriteBuffer) -> Result<(), LengthMismatch> {
        match (self.framing, chunk) {
            // An empty chunk would end the body.
            (_, Some(Chunk::Data(data))) if data.is_empty() => {}
            (Framing::Length(_), Some(Chunk::Data(data))) => {
                self.skip(data.len())?;
                output.push(data, b"");
            }
            (Framing::Chunked, Some(Chunk::Data(data))) => {
                // Writing to a vector cannot fail.
                let _ = write!(output.bytes_mut(), "{:x}\r\n", data.len());
                output.push(data, b"\r\n");
            }
            (Framing::UntilClose, Some(Chunk::Data(data))) => output.push(data, b""),
            (Framing::Length(1..), _) => return Err(LengthMismatch),
            (Framing::Chunked, end) => {
                encode_last_chunk(end, output.bytes_mut());
                self.framing = Framing::Length(0);
            }
            (Framing::Length(0) | Framing::UntilClose, _) => self.framing = Framing::Length(0),
        }
        Ok(())
    }

    /// Counts bytes of a body with a length that went past the encoder, through a pipe.
    pub fn skip(&mut self, count: usize) -> Result<(), LengthMismatch> {
        let left = self.framing.length().ok_or(LengthMismatch)?;
        self.framing = Framing::Length(left.checked_sub(count as u64).ok_or(LengthMismatch)?);
        Ok(())
    }
}

fn encode_last_chunk(end: Option<Chunk>, output: &mut Vec<u8>) {
    output.extend_from_slice(b"0\r\n");
    if let Some(Chunk::Trailers(trailers)) = end {
        encode_fields(&trailers, Length::Kept, output);
    }
    output.extend_from_slice(b"\r\n");
}
