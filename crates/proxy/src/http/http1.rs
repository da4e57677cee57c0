//! HTTP/1 from a client, through hyper.

use std::{
    cell::Cell,
    convert::Infallible,
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll},
    time::Duration,
};

use bytes::Bytes;
use http::{Request, Response};
use http_body::{Body, Frame, SizeHint};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    time::timeout,
};

use super::{
    RequestBody,
    client::{Client, InFlight},
    connection::{Outcome, drive},
    handler,
    request_body::Incoming,
    response::ResponseBody,
    socket::Socket,
};
use crate::{error::Error, limits, relay};

const REST: Duration = Duration::from_millis(100);

/// While the connection rests, it has none of hyper's buffers, which are most of its memory.
pub(super) async fn serve(client: &Rc<Client>, mut socket: Socket) {
    while let Some(resting) = Box::pin(serve_requests(client, socket)).await {
        socket = resting;
        client.heads.iter().for_each(|heads| drop(heads.take()));
        let is_closing = Cell::new(false);
        let input = poll_fn(|cx| match is_closing.get() {
            true => Pin::new(&mut socket).poll_shutdown(cx).map(|_| false),
            false => socket.poll_input(cx),
        });
        if !matches!(
            drive(client, pin!(input), |_| is_closing.set(true), None).await,
            Outcome::Ended(true)
        ) {
            return;
        }
    }
}

/// Returns the socket if the client has paused between requests.
async fn serve_requests(client: &Rc<Client>, socket: Socket) -> Option<Socket> {
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(client.settings.header_bytes)
        .max_buf_size(client.settings.header_bytes.max(128 << 10) * 2)
        .serve_connection(TokioIo::new(socket), service_fn(|request| answer(client, request)));
    let outcome = drive(
        client,
        Pin::new(&mut connection),
        http1::Connection::graceful_shutdown,
        Some(REST),
    )
    .await;
    let parts = connection.into_parts();
    let mut stream = match outcome {
        Outcome::Ended(_) => parts.io.into_inner().stream,
        Outcome::Resting => return Some(parts.io.into_inner()),
        Outcome::TimedOut => return None,
    };
    if let Some(mut exchange) = client.upgraded.take() {
        if let Some(backend) = exchange.detach() {
            Box::pin(relay::run((stream, parts.read_buf), backend, limits::STREAM_IDLE)).await;
        }
    } else if client.has_unread_input() {
        let discard = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        let _ = Box::pin(timeout(limits::LINGER, discard)).await;
    }
    None
}

fn answer(
    client: &Rc<Client>,
    request: Request<hyper::body::Incoming>,
) -> impl Future<Output = Result<Response<ResponseBody>, Infallible>> + use<> {
    let (in_flight, (mut head, incoming)) = (InFlight::new(client), request.into_parts());
    let length = incoming.size_hint().exact();
    // Done at once, before hyper reads any further.
    let body = match client
        .heads
        .as_ref()
        .map(|heads| heads.borrow_mut().next_request(&head.headers, length))
    {
        Some(Err(_)) => Err(Error::AmbiguousFraming),
        _ => Ok(RequestBody::new(Incoming::Http1(incoming), length, client)),
    };
    async move { Ok(handler::handle(in_flight, &mut head, body).await) }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Error>>> {
        self.get_mut().poll_next(cx).map(Result::transpose)
    }

    fn is_end_stream(&self) -> bool {
        self.remaining() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining().map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
