//! Follows the requests on an HTTP/1.1 connection beside hyper, to see their heads as they were sent.
//!
//! Given both `Transfer-Encoding` and `Content-Length`, hyper drops the latter and says nothing. A balancer in front of
//! us may have believed the other, so such a request must be refused.

use bytes::{Buf, BytesMut};
use http::{HeaderMap, header::TRANSFER_ENCODING};

use crate::framing::{Chunked, Framing, Malformed, Step};

#[derive(Default)]
pub(crate) struct Heads {
    /// What has arrived of requests that hyper has not handed over yet.
    pending: BytesMut,
    body: Option<Framing>,
}

impl Heads {
    pub fn has_partial_head(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn has_unread_input(&self) -> bool {
        self.has_partial_head() || self.body.is_some()
    }

    pub fn record(&mut self, input: &[u8]) -> Result<(), Malformed> {
        let skipped = if self.pending.is_empty() {
            skip_body(&mut self.body, input)?
        } else {
            0
        };
        self.pending.extend_from_slice(&input[skipped..]);
        Ok(())
    }

    /// Moves past the head that hyper has just parsed. `length` is `None` for a chunked body.
    pub fn next_request(&mut self, headers: &HeaderMap, length: Option<u64>) -> Result<(), Malformed> {
        let blank_line = |at: usize| match self.pending[at + 1..] {
            [b'\n', ..] => Some(at + 2),
            [b'\r', b'\n', ..] => Some(at + 3),
            _ => None,
        };
        let end = memchr::memchr_iter(b'\n', &self.pending)
            .find_map(blank_line)
            .ok_or(Malformed)?;
        if length.is_none() {
            let is_length = |line: &[u8]| {
                line.get(..15)
                    .is_some_and(|name| name.eq_ignore_ascii_case(b"content-length:"))
            };
            let mut codings = headers.get_all(TRANSFER_ENCODING).iter();
            let is_chunked = codings
                .next()
                .is_some_and(|coding| coding.as_bytes().eq_ignore_ascii_case(b"chunked"));
            if !is_chunked
                || codings.next().is_some()
                || self.pending[..end].split(|byte| *byte == b'\n').any(is_length)
            {
                return Err(Malformed);
            }
        }
        self.body = Some(length.map_or(Framing::Chunked(Chunked::default()), Framing::Length));
        let skipped = skip_body(&mut self.body, &self.pending[end..])?;
        self.pending.advance(end + skipped);
        if self.pending.is_empty() && end + skipped > 2048 {
            self.pending = BytesMut::new();
        }
        Ok(())
    }
}

/// How much of `input` comes before the next head.
fn skip_body(body: &mut Option<Framing>, input: &[u8]) -> Result<usize, Malformed> {
    let mut at = 0;
    loop {
        body.take_if(|framing| framing.is_done());
        match body {
            Some(_) if at == input.len() => return Ok(at),
            Some(framing) => {
                at += framing
                    .step(&input[at..])
                    .map(|(Step::Data(count) | Step::Skip(count))| count)?
            }
            // Empty lines may come before a request.
            None => {
                return Ok(at
                    + input[at..]
                        .iter()
                        .take_while(|byte| matches!(byte, b'\r' | b'\n'))
                        .count());
            }
        }
    }
}
