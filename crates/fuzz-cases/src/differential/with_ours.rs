//! Reads a client's bytes with our codec, and encodes each request again as if for a backend.

use bytes::BytesMut;
use http::Uri;
use portico_http::{
    Chunk,
    http1::{self, BodyDecoder, BodyEncoder, Decoded, DecodedRequest, RequestDecoder, RequestOptions},
    names::Role,
};
use portico_net::{WriteBuffer, limits};

use super::Message;

#[derive(Default)]
pub(super) struct Read {
    /// The whole requests before the first refusal.
    pub messages: Vec<Message>,
    /// What a backend would get, which includes the start of a request whose body was refused.
    pub forwarded: Vec<u8>,
}

struct Input<'a> {
    pieces: std::slice::Iter<'a, &'a [u8]>,
    buffer: BytesMut,
}

impl Input<'_> {
    fn fill(&mut self) -> Option<()> {
        self.buffer.extend_from_slice(self.pieces.next()?);
        Some(())
    }
}

pub(super) fn read(pieces: &[&[u8]]) -> Read {
    let mut input = Input {
        pieces: pieces.iter(),
        buffer: BytesMut::new(),
    };
    let mut decoder = RequestDecoder::new(limits::HEADER_BYTES);
    let mut read = Read::default();
    while let Some(request) = read_head(&mut decoder, &mut input) {
        match read_message(request, &mut input, &mut read.forwarded) {
            Some(message) => read.messages.push(message),
            None => break,
        }
    }
    read
}

fn read_head(decoder: &mut RequestDecoder, input: &mut Input<'_>) -> Option<DecodedRequest> {
    loop {
        match decoder.decode(&mut input.buffer).ok()? {
            Some(request) => return Some(request),
            None => input.fill()?,
        }
    }
}

fn read_message(request: DecodedRequest, input: &mut Input<'_>, forwarded: &mut Vec<u8>) -> Option<Message> {
    let DecodedRequest { head, framing, .. } = request;
    let mut onward = head.clone();
    onward.fields.remove_where(|field| Role::of(field.name).is_hop_by_hop());
    let options = RequestOptions {
        length: framing.length(),
        endpoint: ([127, 0, 0, 1], 80).into(),
        expects_continue: false,
    };
    let mut encoder = BodyEncoder::new(http1::encode_request(&onward, &options, forwarded));

    let mut decoder = BodyDecoder::new(framing);
    let mut body = Vec::new();
    while !encoder.is_done() {
        let chunk = match decoder.decode(&mut input.buffer).ok()? {
            Decoded::Chunk(chunk) => Some(chunk),
            Decoded::End => None,
            Decoded::NeedsInput => {
                input.fill()?;
                continue;
            }
        };
        if let Some(Chunk::Data(data)) = &chunk {
            body.extend_from_slice(data);
        }
        let mut output = WriteBuffer::default();
        encoder.encode(chunk, &mut output).unwrap();
        forwarded.extend(output.parts().concat());
    }
    assert!(decoder.is_done());

    let uri = match head.authority {
        None => Uri::try_from(head.target.as_bytes()).ok(),
        Some(_) => None,
    };
    Some(Message::new(
        head.method,
        uri.as_ref(),
        head.fields.into_header_map()?,
        body,
    ))
}
