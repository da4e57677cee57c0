//! Request heads: decoded from clients, and encoded for backends.

use std::{io::Write, net::SocketAddr};

use bytes::{Buf, Bytes, BytesMut};
use http::{
    Method, Version,
    header::{CONNECTION, CONTENT_LENGTH, HOST},
};

use super::{
    Framing,
    request_line::RequestLine,
    section::{self, EndSearch, Length, encode_fields, encode_own_field},
};
use crate::{
    Error, Refusal, RequestHead,
    fields::decimal,
    names::{Role, Roles},
};

/// Finds the heads of one connection's requests.
pub struct RequestDecoder {
    max_head_bytes: usize,
    search: EndSearch,
}

pub struct DecodedRequest {
    pub head: RequestHead,
    pub framing: Framing,
    /// Whether the client wants to send another request afterwards.
    pub is_persistent: bool,
}

impl RequestDecoder {
    pub fn new(max_head_bytes: usize) -> Self {
        Self {
            max_head_bytes,
            search: EndSearch::default(),
        }
    }

    /// Takes one head off `input`, if all of it is there. The empty lines that may come before it are always taken.
    ///
    /// After a refusal the connection must be closed, since nothing tells where the next request begins.
    pub fn decode(&mut self, input: &mut BytesMut) -> Result<Option<DecodedRequest>, Refusal> {
        skip_empty_lines(input);
        if input.is_empty() || input[..] == *b"\r" {
            return Ok(None);
        }
        let is_at_limit = input.len() >= self.max_head_bytes;
        if !is_at_limit && !self.search.is_worth_parsing(input) {
            return Ok(None);
        }
        let allowed = &input[..input.len().min(self.max_head_bytes)];
        let line = match RequestLine::parse(allowed) {
            Ok(Some(line)) => line,
            Ok(None) if is_at_limit => {
                return Err(Refusal {
                    error: Error::TargetTooLong,
                    head: None,
                });
            }
            Ok(None) => return Ok(None),
            Err(error) => return Err(Refusal { error, head: None }),
        };
        let section = match section::parse(allowed, line.end) {
            Ok(Some(section)) => section,
            Ok(None) if is_at_limit => return Err(refusal_after(&line, input, Error::HeadTooLarge)),
            Ok(None) => return Ok(None),
            Err(_) => return Err(refusal_after(&line, input, Error::InvalidHeader)),
        };
        self.search = EndSearch::default();

        let source = input.split_to(section.end).freeze();
        let mut head = line.to_head(&source).map_err(|error| Refusal { error, head: None })?;
        head.fields = section.index.over(source);
        match framing(&head) {
            Ok(framing) => Ok(Some(DecodedRequest {
                is_persistent: is_persistent(&head),
                head,
                framing,
            })),
            Err(error) => Err(Refusal {
                error,
                head: Some(Box::new(head)),
            }),
        }
    }
}

/// The request line of a head that was never finished, if that much came. It is for the log.
pub fn unfinished_head(input: &[u8]) -> Option<RequestHead> {
    let line = RequestLine::parse(input).ok()??;
    line.to_head(&Bytes::copy_from_slice(&input[..line.end])).ok()
}

fn skip_empty_lines(input: &mut BytesMut) {
    loop {
        match input[..] {
            [b'\n', ..] => input.advance(1),
            [b'\r', b'\n', ..] => input.advance(2),
            _ => return,
        }
    }
}

fn refusal_after(line: &RequestLine, input: &[u8], error: Error) -> Refusal {
    let head = line.to_head(&Bytes::copy_from_slice(&input[..line.end]));
    Refusal {
        error,
        head: head.ok().map(Box::new),
    }
}

/// A request may say in only one way, and only once, where its body ends. A balancer in front of us might believe
/// another of several.
fn framing(head: &RequestHead) -> Result<Framing, Error> {
    if !head.fields.may_have(Roles::FRAMING) {
        return Ok(Framing::Length(0));
    }
    let mut framing = None;
    for (role, value) in head.fields.lines_with(Roles::FRAMING) {
        let declared = match role {
            Role::ContentLength => Framing::Length(decimal(value).ok_or(Error::AmbiguousFraming)?),
            _ if value.eq_ignore_ascii_case(b"chunked") && head.version == Version::HTTP_11 => Framing::Chunked,
            _ => return Err(Error::AmbiguousFraming),
        };
        if framing.is_some() {
            return Err(Error::AmbiguousFraming);
        }
        framing = Some(declared);
    }
    Ok(framing.unwrap_or(Framing::Length(0)))
}

fn is_persistent(head: &RequestHead) -> bool {
    if head.fields.get_only(&CONNECTION) == Some(b"keep-alive") {
        return true;
    }
    if head.fields.has_token(&CONNECTION, "close") {
        return false;
    }
    head.version == Version::HTTP_11 || head.fields.has_token(&CONNECTION, "keep-alive")
}

pub struct RequestOptions {
    /// The body's length. Without one, it is chunked.
    pub length: Option<u64>,
    /// It stands in for a `Host` that the request lacks.
    pub endpoint: SocketAddr,
    pub expects_continue: bool,
}

/// Appends a normalised request's head, and returns how its body must be framed.
pub fn encode_request(head: &RequestHead, options: &RequestOptions, output: &mut Vec<u8>) -> Framing {
    output.extend_from_slice(head.method.as_str().as_bytes());
    output.push(b' ');
    output.extend_from_slice(head.target.as_bytes());
    output.extend_from_slice(b" HTTP/1.1\r\n");

    encode_fields(&head.fields, Length::LeftOut, output);
    if !head.fields.contains(&HOST) {
        // Writing to a vector cannot fail.
        let _ = write!(output, "host: {}\r\n", options.endpoint);
    }
    if options.expects_continue {
        encode_own_field(&head.fields, "expect", b"100-continue", output);
    }
    let framing = options.length.map_or(Framing::Chunked, Framing::Length);
    // Some servers refuse these methods without a length, and others refuse a GET with one.
    let usually_has_body = matches!(head.method, Method::POST | Method::PUT | Method::PATCH);
    if framing != Framing::Length(0) || usually_has_body || head.fields.contains(&CONTENT_LENGTH) {
        framing.encode_field(&head.fields, output);
    }
    output.extend_from_slice(b"\r\n");
    framing
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Feeds the decoder `piece` bytes at a time.
    fn decode(wire: &[u8], piece: usize) -> Result<Option<DecodedRequest>, Error> {
        let mut decoder = RequestDecoder::new(64 << 10);
        let mut input = BytesMut::new();
        for part in wire.chunks(piece) {
            input.extend_from_slice(part);
            if let Some(request) = decoder.decode(&mut input).map_err(|refusal| refusal.error)? {
                return Ok(Some(request));
            }
        }
        Ok(None)
    }

    #[test]
    fn a_head_is_encoded_as_it_came_however_it_was_split() {
        let many = "a: 1\r\n".repeat(5000);
        let wire = [
            b"POST /caf\xe9?q=\"<`>\" HTTP/1.1\r\nhOST: a\r\n",
            many.as_bytes(),
            b"content-LENGTH: 2\r\n\r\n",
        ]
        .concat();
        for piece in [1, 2, 7, 4096, wire.len()] {
            let request = decode(&wire, piece).unwrap().unwrap();
            let options = RequestOptions {
                length: Some(2),
                endpoint: ([127, 0, 0, 1], 80).into(),
                expects_continue: false,
            };
            let mut output = Vec::new();
            encode_request(&request.head, &options, &mut output);
            assert!(output == wire, "in pieces of {piece}");
        }
    }

    #[test]
    fn untidy_lines_are_written_anew_among_tidy_ones() {
        let wire = b"GET / HTTP/1.1\r\nHost: a\r\nb:1\r\nc: 2\r\nd:\t3\r\ne: 4 \r\nf: 5\ng:\r\nGone: 6\r\nh: 7\r\n\r\n";
        let mut request = decode(wire, wire.len()).unwrap().unwrap();
        request.head.fields.remove(&"gone".parse().unwrap());
        let options = RequestOptions {
            length: Some(0),
            endpoint: ([127, 0, 0, 1], 80).into(),
            expects_continue: false,
        };
        let mut output = Vec::new();
        encode_request(&request.head, &options, &mut output);
        let tidy = "GET / HTTP/1.1\r\nHost: a\r\nb: 1\r\nc: 2\r\nd: 3\r\ne: 4\r\nf: 5\r\ng: \r\nh: 7\r\n\r\n";
        assert_eq!(String::from_utf8(output).unwrap(), tidy);
    }

    #[test]
    fn a_mistake_is_refused_before_the_head_ends() {
        for (wire, error) in [
            ("\x16\x03\x01", Error::InvalidRequestLine),
            ("\rGET", Error::InvalidRequestLine),
            ("GET  /", Error::InvalidRequestLine),
            ("GET /a b", Error::InvalidRequestLine),
            ("GET /a\tb", Error::InvalidRequestLine),
            ("GET / HTTP/1.2", Error::InvalidRequestLine),
            ("GET / HTTP/1.1\rH", Error::InvalidRequestLine),
            ("GET / HTTP/1.1\r\n a", Error::InvalidHeader),
            ("GET / HTTP/1.1\r\na :", Error::InvalidHeader),
            ("GET / HTTP/1.1\r\na: b\rc", Error::InvalidHeader),
            ("GET / HTTP/1.1\r\na: b\r\n c", Error::InvalidHeader),
        ] {
            assert_eq!(decode(wire.as_bytes(), 1).err(), Some(error), "{wire:?}");
        }
    }

    #[test]
    fn the_limit_is_exact() {
        let with_length = |length: usize| format!("GET / HTTP/1.1\r\na: {}\r\n\r\n", "x".repeat(length - 23));
        for piece in [1000, 100_000] {
            assert!(decode(with_length(64 << 10).as_bytes(), piece).unwrap().is_some());
            assert_eq!(
                decode(with_length((64 << 10) + 1).as_bytes(), piece).err(),
                Some(Error::HeadTooLarge)
            );
        }
    }
}
