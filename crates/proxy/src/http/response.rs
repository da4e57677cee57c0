//! Responses: those that the proxy makes itself, and the body type that carries every response.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::{
    HeaderValue, StatusCode,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use http_body::{Body, Frame, SizeHint};

use super::{client::InFlight, policy::Compressor};
use crate::{error::Error, observe::Record, upstream::Exchange};

pub(super) type Response = http::Response<Content>;

pub(super) enum Content {
    Fixed(Bytes),
    Backend(Exchange),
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
    fn remaining(&self) -> Option<u64> {
        match &self.content {
            Content::Fixed(data) => Some(data.len() as u64),
            Content::Backend(exchange) => exchange.remaining(),
            Content::Compressed(_) => None,
        }
    }
}

impl Body for ResponseBody {
    type Data = Bytes;
    type Error = Box<dyn std::error::Error + Send + Sync>;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let Self { content, request: InFlight(client), record } = self.get_mut();
        let (frame, reset) = match content {
            Content::Fixed(data) => (Ok((!data.is_empty()).then(|| Frame::data(std::mem::take(data)))), None),
            Content::Backend(exchange) => (ready!(exchange.poll_frame(cx)), exchange.reset_reason()),
            Content::Compressed(compressor) => (ready!(compressor.poll_frame(cx)), None),
        };
        client.is_active.set(true);
        match (record, &frame) {
            (Some(record), Ok(Some(frame))) => record.sent(frame.data_ref().map_or(0, Bytes::len)),
            (Some(record), Err(error)) => record.error = Some(*error),
            _ => {}
        }
        Poll::Ready(frame.transpose().map(|frame| {
            frame.map_err(|error| {
                client.worker.report(error, client.peer.ip());
                // hyper resets the client's stream with the same code.
                reset.map_or_else(|| error.into(), |reason| h2::Error::from(reason).into())
            })
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.remaining() == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.remaining().map_or_else(SizeHint::default, SizeHint::with_exact)
    }
}
