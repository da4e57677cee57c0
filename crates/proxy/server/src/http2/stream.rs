//! One request on an HTTP/2 connection: its body on the way in, and its responses on the way out.

use std::{
    cell::RefCell,
    future::poll_fn,
    mem,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream, server::SendResponse};
use http::header::CONTENT_LENGTH;
use portico_filters::{Response, ResponseBody};
use portico_http::{BodySource, Chunk, Error, Refusal, RequestBody, ResponseHead, http2};
use portico_telemetry::Record;

use super::activity::{Activity, OpenStream};
use crate::{
    connection::Connection,
    pipeline::{Departure, Pipeline, Reply, Request, Responder},
};

/// What a connection's streams share.
pub(super) struct Shared {
    pub connection: Connection,
    pub pipeline: Rc<Pipeline>,
    pub activity: Rc<Activity>,
    pub decoder: RefCell<http2::RequestDecoder>,
}

/// A request that h2 has handed over.
pub(super) struct Accepted {
    decoded: Result<Request, Refusal>,
    respond: SendResponse<Bytes>,
    shared: Rc<Shared>,
    _open: OpenStream,
}

impl Accepted {
    pub fn new(shared: &Rc<Shared>, request: http::Request<RecvStream>, respond: SendResponse<Bytes>) -> Self {
        Self {
            _open: OpenStream::new(&shared.activity),
            decoded: decode(shared, request),
            respond,
            shared: shared.clone(),
        }
    }

    pub async fn serve(self) {
        let Shared {
            connection,
            pipeline,
            activity,
            ..
        } = &*self.shared;
        let mut responder = Http2Responder {
            respond: self.respond,
            activity,
        };
        pipeline.serve(connection, self.decoded, &mut responder).await;
    }
}

fn decode(shared: &Shared, request: http::Request<RecvStream>) -> Result<Request, Refusal> {
    let (parts, stream) = request.into_parts();
    let head = shared.decoder.borrow_mut().decode(parts);
    match http2::declared_length(&head) {
        Ok(length) => {
            let upload = Upload {
                stream,
                activity: shared.activity.clone(),
            };
            let body = RequestBody::from_client(upload, length, shared.connection.settings.stall_timeout);
            Ok(Request { head, body })
        }
        Err(error) => Err(Refusal {
            error,
            head: Some(Box::new(head)),
        }),
    }
}

struct Upload {
    stream: RecvStream,
    activity: Rc<Activity>,
}

fn upload_error(error: h2::Error) -> Error {
    if error.is_library() {
        Error::InvalidHttp2
    } else {
        Error::RequestAborted
    }
}

impl BodySource for Upload {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        if let Some(data) = ready!(self.stream.poll_data(cx)).transpose().map_err(upload_error)? {
            let _ = self.stream.flow_control().release_capacity(data.len());
            self.activity.touch();
            return Poll::Ready(Ok(Some(Chunk::Data(data))));
        }
        Poll::Ready(match ready!(self.stream.poll_trailers(cx)).map_err(upload_error)? {
            Some(trailers) => Ok(Some(Chunk::trailers(trailers.into()))),
            None if self.stream.is_end_stream() => Ok(None),
            // Some resets look like the stream's end.
            None => Err(Error::RequestAborted),
        })
    }

    fn is_complete(&self) -> bool {
        self.stream.is_end_stream()
    }
}

struct Http2Responder<'a> {
    respond: SendResponse<Bytes>,
    activity: &'a Activity,
}

impl Http2Responder<'_> {
    fn send_head(&mut self, head: ResponseHead, is_end: bool) -> Result<SendStream<Bytes>, Departure> {
        let response = http2::encode_response(head).map_err(Departure::Failed)?;
        self.respond
            .send_response(response, is_end)
            .map_err(|_| Departure::Left)
    }
}

impl Responder for Http2Responder<'_> {
    fn send_interim(&mut self, head: ResponseHead) {
        // A failure shows again when the final response is sent.
        if let Ok(response) = http2::encode_response(head) {
            let _ = self.respond.send_informational(response);
        }
    }

    fn poll_departure(&mut self, cx: &mut Context<'_>) -> Poll<Departure> {
        Poll::Ready(match ready!(self.respond.poll_reset(cx)) {
            Ok(Reason::PROTOCOL_ERROR | Reason::FLOW_CONTROL_ERROR) => Departure::Failed(Error::InvalidHttp2),
            Ok(_) | Err(_) => Departure::Left,
        })
    }

    async fn encode(&mut self, reply: Reply, record: &mut Record<'_>) {
        let Response { mut head, body } = reply.response;
        if let ResponseBody::Fixed(data) = &body
            && !data.is_empty()
        {
            head.fields.set(&CONTENT_LENGTH, data.len().into());
        }
        let is_end = !reply.has_body || body.remaining() == Some(0);
        let stream = match self.send_head(head, is_end) {
            Ok(_) if is_end => return,
            Ok(stream) => stream,
            Err(departure) => {
                departure.note_in(record);
                return self.respond.send_reset(Reason::INTERNAL_ERROR);
            }
        };
        let mut download = Download {
            body,
            stream,
            unsent: Bytes::new(),
        };
        if let Err(reason) = poll_fn(|cx| download.poll(cx, self.activity, record)).await {
            download.stream.send_reset(reason);
        }
    }
}

/// A response's body on its way to the client.
struct Download {
    body: ResponseBody,
    stream: SendStream<Bytes>,
    /// It waits for the client to take what came before.
    unsent: Bytes,
}

/// The code for a stream whose client has gone.
fn cancel(_: h2::Error) -> Reason {
    Reason::CANCEL
}

impl Download {
    /// It fails with the code for the stream's reset.
    fn poll(&mut self, cx: &mut Context<'_>, activity: &Activity, record: &mut Record<'_>) -> Poll<Result<(), Reason>> {
        loop {
            if !self.unsent.is_empty() {
                ready!(self.poll_window(cx))?;
                let is_last = self.body.remaining() == Some(0);
                self.stream
                    .send_data(mem::take(&mut self.unsent), is_last)
                    .map_err(cancel)?;
                if is_last {
                    return Poll::Ready(Ok(()));
                }
            }
            let Poll::Ready(chunk) = self.body.poll_chunk(cx) else {
                return self.stream.poll_reset(cx).map(|_| Err(Reason::CANCEL));
            };
            activity.touch();
            match chunk {
                Ok(Some(Chunk::Data(data))) => {
                    record.note_sent(data.len());
                    self.unsent = data;
                }
                Ok(Some(Chunk::Trailers(trailers))) => {
                    let trailers = trailers.into_header_map().ok_or(Reason::INTERNAL_ERROR)?;
                    return Poll::Ready(self.stream.send_trailers(trailers).map_err(cancel));
                }
                Ok(None) => return Poll::Ready(self.stream.send_data(Bytes::new(), true).map_err(cancel)),
                Err(error) => {
                    record.note_error(error);
                    return Poll::Ready(Err(self.reset_reason()));
                }
            }
        }
    }

    /// Any window will do, since h2 keeps the rest of a piece until there is more.
    fn poll_window(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Reason>> {
        self.stream.reserve_capacity(1);
        while self.stream.capacity() == 0 {
            ready!(self.stream.poll_capacity(cx))
                .ok_or(Reason::CANCEL)?
                .map_err(cancel)?;
        }
        Poll::Ready(Ok(()))
    }

    /// An HTTP/2 backend's own code is passed on.
    fn reset_reason(&self) -> Reason {
        match &self.body {
            ResponseBody::Backend(exchange) => exchange.reset_reason().unwrap_or(Reason::INTERNAL_ERROR),
            ResponseBody::Fixed(_) | ResponseBody::Transformed(_) => Reason::INTERNAL_ERROR,
        }
    }
}
