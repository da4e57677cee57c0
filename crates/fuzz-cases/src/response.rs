//! A backend's bytes. They must mean the same however they are split, and what is mended must stay mended.

use bytes::BytesMut;
use http::{HeaderMap, StatusCode, Version, header::CONTENT_LENGTH};
use portico_http::{
    Chunk, ResponseHead,
    http1::{self, BodyDecoder, Decoded, Persistence, ResponseDecoder, ResponseOptions},
    names::Role,
};

#[derive(Debug, PartialEq)]
struct Message {
    status: StatusCode,
    headers: Option<HeaderMap>,
    body: Vec<u8>,
    trailers: Option<HeaderMap>,
}

pub fn response(input: &[u8]) {
    assert_eq!(read(input, input.len().max(1)), read(input, input.len() % 7 + 1));
}

/// It is `None` if the response is refused, or its head does not end.
fn read(input: &[u8], piece: usize) -> Option<Message> {
    let mut pieces = input.chunks(piece);
    let mut buffer = BytesMut::new();
    let mut decoder = ResponseDecoder::default();
    let response = loop {
        buffer.extend_from_slice(pieces.next()?);
        if let Some(response) = decoder.decode(&mut buffer, false).ok()? {
            break response;
        }
    };
    check_mended(&response.head);

    let mut message = Message {
        status: response.head.status,
        headers: response.head.fields.into_header_map(),
        body: Vec::new(),
        trailers: None,
    };
    let mut body = BodyDecoder::new(response.framing);
    loop {
        match body.decode(&mut buffer).ok()? {
            Decoded::Chunk(Chunk::Data(data)) => message.body.extend(data),
            Decoded::Chunk(Chunk::Trailers(fields)) => message.trailers = fields.into_header_map(),
            Decoded::End => return Some(message),
            Decoded::NeedsInput => match pieces.next() {
                Some(more) => buffer.extend_from_slice(more),
                None => return Some(message),
            },
        }
    }
}

/// What a client gets has no hop-by-hop field, at most one length, and parses with no leniency at all.
fn check_mended(head: &ResponseHead) {
    let is_switch = head.status == StatusCode::SWITCHING_PROTOCOLS;
    assert!(is_switch || !head.fields.iter().any(|field| Role::of(field.name).is_hop_by_hop()));
    assert!(head.fields.get_all(&CONTENT_LENGTH).count() < 2);
    let options = ResponseOptions {
        version: Version::HTTP_11,
        framing: None,
        persistence: Persistence::KeepAlive,
    };
    let mut encoded = Vec::new();
    http1::encode_response(head, &options, &mut encoded);
    let mut slots = vec![httparse::EMPTY_HEADER; head.fields.iter().count() + 1];
    let parsed = httparse::Response::new(&mut slots).parse(&encoded);
    assert_eq!(parsed, Ok(httparse::Status::Complete(encoded.len())));
}
