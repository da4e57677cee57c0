//! The chunked coding (RFC 9112, section 7.1), read a byte at a time so that it may be split anywhere.

use std::mem;

use bytes::{Buf, Bytes, BytesMut};
use portico_net::{budget::Charge, limits};

use super::{body::Decoded, section};
use crate::{Chunk, Error};

/// Smaller data is copied. A slice would keep its whole read buffer alive, which may be full of chunk extensions.
const COPY_LIMIT: usize = 4 << 10;

#[derive(Default)]
pub(super) struct ChunkedDecoder {
    state: State,
    /// The size as far as it has been read, and then how much of the chunk's data is left.
    size: u64,
    /// Bytes of framing since the last data.
    overhead: usize,
    trailers: Vec<u8>,
    /// For trailers whose end is awaited.
    charge: Charge,
}

/// What the next byte must be.
#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    SizeStart,
    Size,
    SpaceAfterSize,
    Extension,
    SizeLf,
    Data,
    DataCr,
    DataLf,
    TrailerStart,
    Trailer,
    TrailerLf,
    EndLf,
    Done,
}

impl ChunkedDecoder {
    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Decoded, Error> {
        while self.state != State::Done {
            let Some(&byte) = input.first() else {
                self.charge.set(self.trailers.capacity());
                return Ok(Decoded::NeedsInput);
            };
            if self.state == State::Data {
                return Ok(Decoded::Chunk(Chunk::Data(self.take_data(input))));
            }
            self.overhead += 1;
            if self.overhead > limits::HEADER_BYTES {
                return Err(Error::InvalidChunk);
            }
            self.state = self.next_state(byte)?;
            input.advance(1);
        }
        if self.trailers.is_empty() {
            return Ok(Decoded::End);
        }
        self.take_trailers().map(Decoded::Chunk)
    }

    fn take_data(&mut self, input: &mut BytesMut) -> Bytes {
        let count = self.size.min(input.len() as u64);
        self.size -= count;
        self.overhead = 0;
        if self.size == 0 {
            self.state = State::DataCr;
        }
        let data = input.split_to(count as usize);
        if data.len() < COPY_LIMIT {
            return Bytes::copy_from_slice(&data);
        }
        data.freeze()
    }

    fn take_trailers(&mut self) -> Result<Chunk, Error> {
        let mut source = mem::take(&mut self.trailers);
        self.charge.set(0);
        source.extend_from_slice(b"\r\n");
        match section::parse(&source, 0) {
            Ok(Some(section)) => Ok(Chunk::trailers(section.index.over(source.into()))),
            Ok(None) | Err(_) => Err(Error::InvalidHeader),
        }
    }

    /// Lines end in CRLF and nothing else: leniency here is how requests get smuggled.
    fn next_state(&mut self, byte: u8) -> Result<State, Error> {
        use State::*;
        if let (SizeStart | Size, Some(digit)) = (self.state, char::from(byte).to_digit(16)) {
            self.size = self.size.checked_mul(16).ok_or(Error::InvalidChunk)? | u64::from(digit);
            return Ok(Size);
        }
        let next = match (self.state, byte) {
            (Size | SpaceAfterSize, b' ' | b'\t') => SpaceAfterSize,
            (Size | SpaceAfterSize, b';') => Extension,
            (Size | SpaceAfterSize | Extension, b'\r') => SizeLf,
            (SizeLf, b'\n') if self.size == 0 => TrailerStart,
            (SizeLf, b'\n') => Data,
            (DataCr, b'\r') => DataLf,
            (DataLf, b'\n') => SizeStart,
            (TrailerStart, b'\r') => EndLf,
            (EndLf, b'\n') => Done,
            (Trailer, b'\r') => TrailerLf,
            (TrailerLf, b'\n') => TrailerStart,
            (_, b'\n') => return Err(Error::InvalidChunk),
            (Extension, _) => Extension,
            (TrailerStart | Trailer, _) => Trailer,
            _ => return Err(Error::InvalidChunk),
        };
        if self.state == TrailerLf || matches!(next, Trailer | TrailerLf) {
            self.trailers.push(byte);
        }
        Ok(next)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The data and the trailers as one text, and what follows the message.
    fn decode(wire: &str, piece: usize) -> Result<(String, String), Error> {
        let mut decoder = ChunkedDecoder::default();
        let mut input = BytesMut::new();
        let mut content = Vec::new();
        for part in wire.as_bytes().chunks(piece) {
            input.extend_from_slice(part);
            while let Decoded::Chunk(chunk) = decoder.decode(&mut input)? {
                match chunk {
                    Chunk::Data(data) => content.extend(data),
                    Chunk::Trailers(fields) => {
                        content.extend(fields.iter().flat_map(|field| [field.name, field.value].concat()))
                    }
                }
            }
        }
        Ok((
            String::from_utf8(content).unwrap(),
            String::from_utf8(input.into()).unwrap(),
        ))
    }

    #[test]
    fn chunks_decode_however_they_are_split() {
        let wire = "3;x=\"y\"\r\nabc\r\n00A \r\n0123456789\r\n0\r\nSum: 1\r\nContent-Length: 9\r\n\r\nNEXT";
        for piece in 1..wire.len() {
            assert_eq!(decode(wire, piece), Ok(("abc0123456789Sum1".into(), "NEXT".into())));
        }
    }

    #[test]
    fn a_small_chunk_does_not_keep_its_buffer_alive() {
        let wire = format!("1;{}\r\nA", "x".repeat(60_000));
        let mut input = BytesMut::from(wire.as_bytes());
        let decoded = ChunkedDecoder::default().decode(&mut input);
        assert!(matches!(&decoded, Ok(Decoded::Chunk(Chunk::Data(data))) if data == "A"));
        assert!(input.try_reclaim(wire.len()));
    }

    #[test]
    fn malformed_and_endless_framing_is_refused() {
        let endless = format!("1;{}", "x".repeat(limits::HEADER_BYTES));
        for wire in [
            "\r\n",
            "3\nabc",
            "-1\r\n",
            "0x3\r\n",
            "1 1\r\n",
            "1\r\nab",
            "1;a\nb\r\n",
            "10000000000000000\r\n",
            &endless,
        ] {
            assert_eq!(decode(wire, 7), Err(Error::InvalidChunk), "{wire:.20?}");
        }
        for wire in ["0\r\na : b\r\n\r\n", "0\r\na: b\r\n c\r\n\r\n"] {
            assert_eq!(decode(wire, 7), Err(Error::InvalidHeader), "{wire:?}");
        }
    }
}
