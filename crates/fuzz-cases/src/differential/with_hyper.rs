//! Reads a client's bytes with hyper's server.

use std::{
    cell::RefCell,
    collections::VecDeque,
    io,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, ReadBuf};

use super::Message;

/// Gives one piece for each read, and then the end of the input.
struct Pieces(VecDeque<Bytes>);

impl AsyncRead for Pieces {
    fn poll_read(mut self: Pin<&mut Self>, _: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Some(mut piece) = self.0.pop_front() {
            buffer.put_slice(&piece.split_to(piece.len().min(buffer.remaining())));
            if !piece.is_empty() {
                self.0.push_front(piece);
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// The whole requests that it accepted.
pub(super) fn read(pieces: &[&[u8]]) -> Vec<Message> {
    let messages = RefCell::new(Vec::new());
    let answer = async |request: Request<Incoming>| {
        let (head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        messages
            .borrow_mut()
            .push(Message::new(head.method, Some(&head.uri), head.headers, body.into()));
        // A success would turn a CONNECT into a tunnel.
        let mut response = Response::new(Empty::<Bytes>::new());
        *response.status_mut() = StatusCode::NOT_FOUND;
        Ok::<_, hyper::Error>(response)
    };
    let input = Pieces(pieces.iter().copied().map(Bytes::copy_from_slice).collect());
    let socket = TokioIo::new(tokio::io::join(input, tokio::io::sink()));
    let connection = http1::Builder::new()
        .half_close(true)
        .header_read_timeout(None)
        .serve_connection(socket, service_fn(&answer));

    // Nothing here ever has to wait, so polling over and over gets to the end.
    let mut connection = pin!(connection);
    let most_polls = 100 + 10 * pieces.iter().map(|piece| piece.len()).sum::<usize>();
    for _ in 0..most_polls {
        if connection
            .as_mut()
            .poll(&mut Context::from_waker(Waker::noop()))
            .is_ready()
        {
            return messages.take();
        }
    }
    panic!("hyper's server did not come to an end");
}
