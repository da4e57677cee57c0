//! A section of fields, which ends with an empty line: the rest of a head, or a body's trailers.

use crate::{Fields, fields::Index, names::Role};

/// Most heads have fewer fields than this, and are parsed with no allocation for the slots.
pub(super) const USUAL_FIELDS: usize = 48;
/// A head up to this size is parsed again with each read, so that a mistake in it is found at once.
const SHORT_HEAD: usize = 2048;

/// Keeps a long head that trickles in from being parsed over and over.
#[derive(Default)]
pub(super) struct EndSearch {
    searched: usize,
}

impl EndSearch {
    /// Whether `input` is short, or has gained an empty line since the last call.
    pub fn is_worth_parsing(&mut self, input: &[u8]) -> bool {
        let is_first_look = self.searched == 0;
        // An empty line may have begun in what was searched before.
        let fresh = &input[self.searched.saturating_sub(2).min(input.len())..];
        self.searched = input.len();
        is_first_look || input.len() <= SHORT_HEAD || has_empty_line(fresh)
    }
}

fn has_empty_line(bytes: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', bytes).any(|at| matches!(bytes[at + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

/// How many fields `input` can have.
pub(super) fn most_fields(input: &[u8]) -> usize {
    memchr::memchr_iter(b'\n', input).count()
}

pub(super) struct Section {
    pub index: Index,
    /// Where its empty line ends.
    pub end: usize,
}

/// Strictly parses the section that begins at `start`. It is `None` if the section has not ended yet.
pub(super) fn parse(input: &[u8], start: usize) -> Result<Option<Section>, httparse::Error> {
    match parse_into(input, start, &mut [httparse::EMPTY_HEADER; USUAL_FIELDS]) {
        Err(httparse::Error::TooManyHeaders) => {
            parse_into(input, start, &mut vec![httparse::EMPTY_HEADER; most_fields(input)])
        }
        outcome => outcome,
    }
}

fn parse_into<'a>(
    input: &'a [u8],
    start: usize,
    slots: &mut [httparse::Header<'a>],
) -> Result<Option<Section>, httparse::Error> {
    let httparse::Status::Complete((length, parsed)) = httparse::parse_headers(&input[start..], slots)? else {
        return Ok(None);
    };
    Ok(Some(Section {
        index: Index::new(input, parsed),
        end: start + length,
    }))
}

/// What becomes of a message's own `Content-Length`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Length {
    Kept,
    /// The encoder declares the framing itself.
    LeftOut,
}

/// Neighbouring lines are copied in one piece.
pub(super) fn encode_fields(fields: &Fields, length: Length, output: &mut Vec<u8>) {
    let source = fields.source();
    let mut run = 0..0;
    for line in fields.kept_lines() {
        if length == Length::LeftOut && line.role == Role::ContentLength {
            continue;
        }
        match line.as_encoded(source) {
            Some(next) if next.start == run.end => run.end = next.end,
            Some(next) => {
                output.extend_from_slice(&source[run]);
                run = next;
            }
            None => {
                output.extend_from_slice(&source[run]);
                run = 0..0;
                let field = line.field(source);
                encode_field(field.name, field.value, output);
            }
        }
    }
    output.extend_from_slice(&source[run]);
    fields.visit_beyond_lines(|field| {
        if length == Length::Kept || !field.name.eq_ignore_ascii_case(b"content-length") {
            encode_field(field.name, field.value, output);
        }
    });
}

pub(super) fn encode_field(name: &[u8], value: &[u8], output: &mut Vec<u8>) {
    output.extend_from_slice(name);
    output.extend_from_slice(b": ");
    output.extend_from_slice(value);
    output.extend_from_slice(b"\r\n");
}

/// Writes a field that the codec itself decides on, with the peer's spelling of its name if the message has one.
pub(super) fn encode_own_field(fields: &Fields, name: &str, value: &[u8], output: &mut Vec<u8>) {
    let name = fields.spelling(name.as_bytes()).unwrap_or(name.as_bytes());
    encode_field(name, value, output);
}
