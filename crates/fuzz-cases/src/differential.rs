//! Feeds one stream of bytes to our HTTP/1 codec and to hyper's server, split at random.
//!
//! Either may refuse what the other takes. But wherever both accept a request, it must be the same one, and so must
//! begin and end at the same bytes. A last request is put after the input, so that the end of every other one shows.

#[cfg(test)]
mod generated;
mod with_hyper;
mod with_ours;

use fastrand::Rng;
use http::{HeaderMap, Method, Uri};

const LAST_REQUEST: &[u8] = b"GET /last HTTP/1.1\r\nHost: last\r\n\r\n";

/// A whole request.
#[derive(Debug, PartialEq)]
struct Message {
    method: Method,
    /// The path and the query. It is `None` unless the target is a valid URI that begins with a slash.
    target: Option<String>,
    /// Without those that frame the body, of which hyper keeps only some.
    headers: HeaderMap,
    body: Vec<u8>,
}

impl Message {
    fn new(method: Method, uri: Option<&Uri>, mut headers: HeaderMap, body: Vec<u8>) -> Self {
        headers.remove(http::header::CONTENT_LENGTH);
        headers.remove(http::header::TRANSFER_ENCODING);
        let target = match uri {
            Some(uri) if uri.authority().is_none() && uri.path().starts_with('/') => Some(uri.to_string()),
            _ => None,
        };
        Self {
            method,
            target,
            headers,
            body,
        }
    }
}

/// How many whole requests each accepted.
struct Counts {
    ours: usize,
    hypers: usize,
}

pub fn differential(input: &[u8]) {
    let Counts { ours, hypers } = compare(input);
    // No request is shorter than `A / HTTP/1.1\n\n`.
    assert!(ours.max(hypers) <= input.len() / 14 + 2);
}

fn compare(input: &[u8]) -> Counts {
    let stream = [input, LAST_REQUEST].concat();
    let mut rng = Rng::with_seed(portico_ir::digest(input) as u64);
    let ours = with_ours::read(&split(&stream, &mut rng));
    let hypers = with_hyper::read(&split(&stream, &mut rng));
    assert_eq!(
        ours.messages,
        with_ours::read(&[&stream]).messages,
        "the split changed the meaning"
    );
    for (our, their) in ours.messages.iter().zip(&hypers) {
        assert_eq!(our, their, "in {}", stream.escape_ascii());
    }

    // A backend must find the same requests in what we send on. It may stop early, as after `Connection: close`.
    let forwarded = with_hyper::read(&[&ours.forwarded]);
    assert!(
        forwarded.len() <= ours.messages.len(),
        "a request was smuggled in {}",
        stream.escape_ascii()
    );
    for (our, their) in ours.messages.iter().zip(&forwarded) {
        assert!(
            our.method == their.method && our.body == their.body,
            "{our:?} was forwarded as {their:?}"
        );
    }
    Counts {
        ours: ours.messages.len(),
        hypers: hypers.len(),
    }
}

fn split<'a>(mut stream: &'a [u8], rng: &mut Rng) -> Vec<&'a [u8]> {
    let longest = *rng.choice(&[1, 3, 20, 500, 100_000]).unwrap();
    let mut pieces = Vec::new();
    while !stream.is_empty() {
        let (piece, rest) = stream.split_at(rng.usize(1..=longest).min(stream.len()));
        pieces.push(piece);
        stream = rest;
    }
    pieces
}
