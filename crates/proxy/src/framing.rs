//! Finds where an HTTP/1.1 body ends (RFC 9112, sections 6 and 7), however its bytes are split.

use crate::limits;

#[derive(Debug, PartialEq)]
pub(crate) enum Framing {
    Length(u64),
    Chunked(Chunked),
    UntilClose,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Step {
    /// This many bytes are body.
    Data(usize),
    /// This many bytes are framing.
    Skip(usize),
}

#[derive(Debug, PartialEq)]
pub(crate) struct Malformed;

impl Framing {
    pub fn is_done(&self) -> bool {
        matches!(
            self,
            Framing::Length(0) | Framing::Chunked(Chunked { state: State::Done, .. })
        )
    }

    /// Says what the start of `input` is.
    pub fn step(&mut self, input: &[u8]) -> Result<Step, Malformed> {
        match self {
            Framing::Length(left) => Ok(take(left, input)),
            Framing::Chunked(chunked) => chunked.step(input),
            Framing::UntilClose => Ok(Step::Data(input.len())),
        }
    }

    /// The trailer section with its closing empty line, once, if the body is done and had any fields.
    pub fn take_trailers(&mut self) -> Option<Vec<u8>> {
        match self {
            Framing::Chunked(Chunked {
                state: State::Done,
                trailers,
                ..
            }) if !trailers.is_empty() => Some([&std::mem::take(trailers), &b"\r\n"[..]].concat()),
            _ => None,
        }
    }
}

fn take(left: &mut u64, input: &[u8]) -> Step {
    let count = (*left).min(input.len() as u64);
    *left -= count;
    Step::Data(count as usize)
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Chunked {
    state: State,
    size: u64,
    /// Bytes of framing since the last data.
    overhead: usize,
    trailers: Vec<u8>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    SizeStart,
    Size,
    SizeSpace,
    Extension,
    SizeLf,
    Data,
    DataCr,
    DataLf,
    LineStart,
    Trailer,
    TrailerLf,
    EndLf,
    Done,
}

impl Chunked {
    fn step(&mut self, input: &[u8]) -> Result<Step, Malformed> {
        if self.state == State::Data {
            let step = take(&mut self.size, input);
            self.overhead = 0;
            if self.size == 0 {
                self.state = State::DataCr;
            }
            return Ok(step);
        }
        let mut count = 0;
        while let Some(byte) = input
            .get(count)
            .filter(|_| !matches!(self.state, State::Data | State::Done))
        {
            self.state = self.next(*byte)?;
            count += 1;
            self.overhead += 1;
            if self.overhead > limits::HEADER_BYTES {
                return Err(Malformed);
            }
        }
        Ok(Step::Skip(count))
    }

    /// Lines end in CRLF and nothing else: leniency here is how requests get smuggled.
    fn next(&mut self, byte: u8) -> Result<State, Malformed> {
        use State::*;
        if let (SizeStart | Size, Some(digit)) = (self.state, char::from(byte).to_digit(16)) {
            self.size = self.size.checked_mul(16).ok_or(Malformed)? | u64::from(digit);
            return Ok(Size);
        }
        let next = match (self.state, byte) {
            (Size | SizeSpace, b' ' | b'\t') => SizeSpace,
            (Size | SizeSpace, b';') => Extension,
            (Size | SizeSpace | Extension, b'\r') => SizeLf,
            (SizeLf, b'\n') if self.size == 0 => LineStart,
            (SizeLf, b'\n') => Data,
            (DataCr, b'\r') => DataLf,
            (DataLf, b'\n') => SizeStart,
            (LineStart, b'\r') => EndLf,
            (EndLf, b'\n') => Done,
            (Trailer, b'\r') => TrailerLf,
            (TrailerLf, b'\n') => LineStart,
            (_, b'\n') => return Err(Malformed),
            (Extension, _) => Extension,
            (LineStart | Trailer, _) => Trailer,
            _ => return Err(Malformed),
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

    /// The body, the trailers, and how much follows the message.
    fn decode(wire: &[u8], piece: usize) -> Result<(Vec<u8>, Vec<u8>, usize), Malformed> {
        let (mut framing, mut body, mut at) = (Framing::Chunked(Chunked::default()), Vec::new(), 0);
        while !framing.is_done() && at < wire.len() {
            let input = &wire[at..wire.len().min(at + piece)];
            at += match framing.step(input)? {
                Step::Skip(count) => count,
                Step::Data(count) => {
                    body.extend(&input[..count]);
                    count
                }
            };
        }
        Ok((body, framing.take_trailers().unwrap_or_default(), wire.len() - at))
    }

    #[test]
    fn chunks_decode_however_they_are_split() {
        let wire = b"3;x=\"y\"\r\nabc\r\n00A \r\n0123456789\r\n0\r\nsum: 1\r\n\r\nNEXT";
        for piece in 1..wire.len() {
            assert_eq!(
                decode(wire, piece),
                Ok((b"abc0123456789".into(), b"sum: 1\r\n\r\n".into(), 4))
            );
        }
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
            assert_eq!(decode(wire.as_bytes(), 7), Err(Malformed), "{wire:.20?}");
        }
    }
}
