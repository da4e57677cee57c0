//! Ways into the private parsers, for the targets in `fuzz/`. Each panics if a parser breaks its contract.

use bytes::{Buf, Bytes};
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{CONTENT_LENGTH, TRANSFER_ENCODING},
};
use portico_ir as ir;

use crate::{
    capture,
    framing::{Framing, Step},
    http::{Session, heads::Heads},
    observe::Span,
    proxy_protocol,
    upstream::http1::head,
};

/// A backend's bytes mean the same however they are split.
pub fn response(input: &[u8], piece: usize) {
    assert_eq!(
        read_response(input, input.len().max(1)),
        read_response(input, piece.max(1))
    );
}

fn read_response(input: &[u8], piece: usize) -> Option<(HeaderMap, Vec<u8>, Option<HeaderMap>)> {
    let ends = (piece..input.len()).step_by(piece).chain([input.len()]);
    let (parsed, length) = ends.into_iter().find_map(|end| {
        let mut start = Bytes::copy_from_slice(&input[..end]);
        head::parse(&mut start, false)
            .transpose()
            .map(|parsed| (parsed, end - start.len()))
    })?;
    let (
        head::Head {
            response, mut framing, ..
        },
        mut rest,
        mut body,
    ) = (parsed.ok()?, &input[length..], Vec::new());
    assert!(
        !response.headers().contains_key(TRANSFER_ENCODING)
            && response.headers().get_all(CONTENT_LENGTH).iter().count() < 2
    );
    while !framing.is_done() && !rest.is_empty() {
        let step = framing.step(&rest[..rest.len().min(piece)]).ok()?;
        let (Step::Data(count) | Step::Skip(count)) = step;
        assert!(count > 0);
        body.extend(if step == Step::Data(count) { &rest[..count] } else { &[] });
        rest.advance(count);
    }
    let trailers = Framing::take_trailers(&mut framing)
        .map(|section| head::trailers(&section))
        .transpose()
        .ok()?;
    Some((response.into_parts().0.headers, body, trailers))
}

/// Reads a client's bytes as a sidecar and an HTTP/1.1 connection do. Returns the first request's head, if it has one.
pub fn request(input: &[u8], piece: usize) -> Option<http::request::Parts> {
    capture::is_request_line(input);
    let mut slots = [httparse::EMPTY_HEADER; 100];
    let mut parsed = httparse::Request::new(&mut slots);
    let httparse::Status::Complete(length) = parsed.parse(input).ok()? else {
        return None;
    };
    let mut head = http::Request::builder()
        .method(parsed.method?)
        .uri(parsed.path?)
        .body(())
        .ok()?
        .into_parts()
        .0;
    for field in parsed.headers {
        head.headers.append(
            HeaderName::from_bytes(field.name.as_bytes()).ok()?,
            HeaderValue::from_bytes(field.value).ok()?,
        );
    }
    let declared = head
        .headers
        .get(CONTENT_LENGTH)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    let body = (!head.headers.contains_key(TRANSFER_ENCODING)).then_some(declared.unwrap_or(0));
    let follow = |piece: usize| {
        let mut heads = Heads::default();
        input[..length].chunks(piece).try_for_each(|part| heads.record(part))?;
        heads.next_request(&head.headers, body)?;
        input[length..]
            .chunks(piece)
            .try_for_each(|part| heads.record(part))
            .map(|()| (heads.has_partial_head(), heads.has_unread_input()))
    };
    let followed = follow(input.len());
    assert_eq!(followed, follow(piece.max(1)));
    assert!(followed.is_err() || body.is_some() || !head.headers.contains_key(CONTENT_LENGTH));
    let url = ir::policy::Url {
        backend: "".into(),
        authority: "".into(),
        path: "".into(),
    };
    Span::begin(
        &head.headers,
        &ir::Tracing {
            url,
            service_name: "".into(),
            sample_one_in: 1,
            follows_caller: true,
        },
    );
    let session = ir::Session {
        carrier: ir::SessionCarrier::SessionCookie,
        name: "s".into(),
        lifetime_ms: None,
        key: ir::Private::new(&[0; 16]),
    };
    assert!(Session::new(&session)?.endpoints(&head.headers).is_empty());
    Some(head)
}

/// Reads a PROXY header from a peer that has sent all that it will.
pub async fn proxy_header(stream: &mut tokio::net::TcpStream) -> bool {
    proxy_protocol::read(stream).await.is_ok()
}
