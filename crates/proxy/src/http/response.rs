//! Responses: those that the proxy makes itself, and the body type that carries every response.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use http_body::Frame;

use super::{
    bypass::Bypass,
    client::{Client, InFlight},
    policy::Compressor,
};
use crate::{error::Error, observe::Record, upstream::Exchange};

pub(super) type Response = http::Response<Content>;

pub(super) enum Content {
    Fixed(Bytes),
    Backend(Box<Exchange>),
    Compressed(Box<Compressor>),
}

pub(super) fn empty(status: StatusCode) -> Response {
    let mut response = Response::new(Content::Fixed(Bytes::new()));
    *response.status_mut() = status;
    response
}

pub(super) fn error(error: Error, is_grpc: bool) -> Response {
    // A misdirected call must look like one, so that the client tries another connection.
    let as_grpc = is_grpc && error != Error::Misdirected;
    let mut response = empty(if as_grpc { StatusCode::OK } else { error.status() });
    let headers = response.headers_mut();
    if error == Error::QueueFull {
        headers.insert(RETRY_AFTER, HeaderValue::from_static("1"));
    }
    if as_grpc {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert("grpc-status", HeaderValue::from_static(error.grpc_code()));
        headers.insert("grpc-message", HeaderValue::from_static(error.reason()));
    } else {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("text/plain"));
        *response.body_mut() = Content::Fixed(format!("{}: {error}\n", error.status()).into());
    }
    response
}

pub(super) struct ResponseBody {
    pub content: Content,
    pub request: InFlight,
    pub record: Option<Box<Record>>,
}

impl ResponseBody {
    pub fn remaining(&self) -> Option<u64> {
        match &self.content {
            Content::Fixed(data) => Some(data.len() as u64),
            Content::Backend(exchange) => exchange.remaining(),
            Content::Compressed(_) => None,
        }
    }

    /// The code with which an HTTP/2 backend reset the stream.
    pub fn reset_reason(&self) -> Option<h2::Reason> {
        if let Content::Backend(exchange) = &self.content {
            exchange.reset_reason()
        } else {
            None
        }
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        let Self {
            content,
            request: InFlight(client),
            record,
        } = self;
        let frame = match content {
            Content::Fixed(data) => Ok((!data.is_empty()).then(|| Frame::data(std::mem::take(data)))),
            Content::Backend(exchange) => ready!(poll_backend(cx, exchange, client)),
            Content::Compressed(compressor) => ready!(compressor.poll_frame(cx)),
        };
        client.is_active.set(true);
        client.bypass.iter().for_each(Bypass::buffered);
        match &frame {
            Ok(Some(frame)) => record
                .iter_mut()
                .for_each(|record| record.sent(frame.data_ref().map_or(0, Bytes::len))),
            Ok(None) => {}
            Err(error) => {
                record.iter_mut().for_each(|record| record.error = Some(*error));
                client.worker.report(*error, client.peer.ip());
            }
        }
        Poll::Ready(frame)
    }
}

fn poll_backend(
    cx: &mut Context<'_>,
    exchange: &mut Exchange,
    client: &Client,
) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
    if let Some(bypass) = client.bypass.as_ref().filter(|_| exchange.is_spliceable())
        && let Some(blanks) = ready!(bypass.poll_blanks(cx, exchange, &client.worker.pipes))?
    {
        return Poll::Ready(Ok(Some(Frame::data(blanks))));
    }
    exchange.poll_frame(cx)
}
