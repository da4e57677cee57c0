//! One request on an HTTP/2 connection to a backend.

use std::{
    mem,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream, client::ResponseFuture};
use portico_http::{
    Chunk, Error, RequestBody, RequestHead, ResponseHead, Scheme,
    http2::{self, RequestOptions},
    names::GRPC_STATUS,
};

use super::Connection;
use crate::{connector::Connector, upload::Upload};

pub(crate) struct Stream {
    connection: Rc<Connection>,
    /// `None` once the request is sent, or the backend wants no more of it.
    sending: Option<Sending>,
    receiving: Receiving,
    pub reset_reason: Option<Reason>,
}

struct Sending {
    stream: SendStream<Bytes>,
    /// It waits for the backend to give window.
    unsent: Bytes,
}

enum Receiving {
    Head(ResponseFuture),
    Data(RecvStream),
    Trailers(RecvStream),
    Done,
}

impl Stream {
    pub fn open(
        connection: Rc<Connection>,
        head: &RequestHead,
        body: &RequestBody,
        connector: &Connector<'_>,
        expects_continue: bool,
    ) -> Result<Self, Error> {
        let scheme = if connector.tls.is_some() {
            Scheme::Https
        } else {
            Scheme::Http
        };
        let request = http2::encode_request(
            head,
            &RequestOptions {
                scheme,
                endpoint: connector.address,
                expects_continue,
            },
        )?;
        let is_end = body.is_finished();
        let (response, stream) = connection.open_stream(request, is_end)?;
        let sending = if is_end {
            None
        } else {
            Some(Sending {
                stream,
                unsent: Bytes::new(),
            })
        };
        Ok(Self {
            connection,
            sending,
            receiving: Receiving::Head(response),
            reset_reason: None,
        })
    }

    pub fn is_done(&self) -> bool {
        matches!(self.receiving, Receiving::Done)
    }

    /// The next head, interim or final.
    pub fn poll_head(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<Result<ResponseHead, Error>> {
        self.drive_upload(cx, upload)?;
        let Receiving::Head(future) = &mut self.receiving else {
            return Poll::Ready(Err(Error::BackendReset));
        };
        // An error is left for the final head to report.
        if let Some(Ok(interim)) = ready!(future.poll_informational(cx)) {
            upload.note_progress();
            return Poll::Ready(Ok(http2::decode_response(interim.into_parts().0)));
        }
        let response = ready!(Pin::new(future).poll(cx)).map_err(|error| self.classify(&error))?;
        let (parts, body) = response.into_parts();
        let head = http2::decode_response(parts);
        // A reset that follows a trailers-only gRPC response can hide that the stream had ended.
        let is_done = body.is_end_stream() || head.fields.contains(&GRPC_STATUS);
        self.receiving = if is_done {
            Receiving::Done
        } else {
            Receiving::Data(body)
        };
        upload.note_progress();
        Poll::Ready(Ok(head))
    }

    fn classify(&self, error: &h2::Error) -> Error {
        if error.is_go_away() || error.is_io() {
            self.connection.take_no_more_streams();
        }
        match error.reason() {
            Some(Reason::REFUSED_STREAM) => Error::BackendRefused,
            // Only streams past the last one that the backend took get this.
            Some(Reason::NO_ERROR) if error.is_go_away() && error.is_remote() => Error::BackendRefused,
            _ if error.is_io() => Error::BackendClosedIdle,
            _ => Error::BackendReset,
        }
    }

    pub fn poll_chunk(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<Result<Option<Chunk>, Error>> {
        self.drive_upload(cx, upload)?;
        let received = ready!(self.poll_receive(cx));
        upload.note_progress();
        let error = match received {
            Ok(chunk) => return Poll::Ready(Ok(chunk)),
            Err(error) => error,
        };
        if error.is_reset() {
            self.reset_reason = error.reason();
        }
        // RFC 9113, section 8.1: this ends a complete response to a request that is not.
        if self.reset_reason == Some(Reason::NO_ERROR) {
            return Poll::Ready(Ok(None));
        }
        Poll::Ready(Err(Error::BackendReset))
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, h2::Error>> {
        if let Receiving::Data(body) = &mut self.receiving {
            if let Some(data) = ready!(body.poll_data(cx)).transpose()? {
                let _ = body.flow_control().release_capacity(data.len());
                if body.is_end_stream() {
                    self.receiving = Receiving::Done;
                }
                return Poll::Ready(Ok(Some(Chunk::Data(data))));
            }
            if let Receiving::Data(body) = mem::replace(&mut self.receiving, Receiving::Done) {
                self.receiving = Receiving::Trailers(body);
            }
        }
        let Receiving::Trailers(body) = &mut self.receiving else {
            return Poll::Ready(Ok(None));
        };
        let trailers = ready!(body.poll_trailers(cx))?;
        self.receiving = Receiving::Done;
        Poll::Ready(Ok(trailers.map(|trailers| Chunk::trailers(trailers.into()))))
    }

    /// Sends as much of the request as can be sent now. It fails only if the client does: a backend that stops reading
    /// says why in its response.
    fn drive_upload(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Result<(), Error> {
        if let Some(sending) = &mut self.sending
            && sending.poll(cx, upload)?.is_ready()
        {
            self.sending = None;
            upload.awaits_client = false;
            upload.note_progress();
        }
        Ok(())
    }
}

impl Sending {
    /// It is ready when all is sent, or the backend takes no more.
    fn poll(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<Result<(), Error>> {
        while self.stream.poll_reset(cx).is_pending() {
            upload.awaits_client = self.unsent.is_empty();
            if self.unsent.is_empty() {
                match ready!(upload.poll_chunk(cx))? {
                    Some(Chunk::Data(data)) => self.unsent = data,
                    Some(Chunk::Trailers(trailers)) => {
                        let trailers = trailers.into_header_map().ok_or(Error::HeadTooLarge)?;
                        let _ = self.stream.send_trailers(trailers);
                        break;
                    }
                    None => {
                        let _ = self.stream.send_data(Bytes::new(), true);
                        break;
                    }
                }
                upload.note_progress();
                continue;
            }
            self.stream.reserve_capacity(self.unsent.len());
            let capacity = self.stream.capacity();
            if capacity == 0 {
                match ready!(self.stream.poll_capacity(cx)) {
                    Some(Ok(_)) => continue,
                    Some(Err(_)) | None => break,
                }
            }
            let data = self.unsent.split_to(capacity.min(self.unsent.len()));
            let is_last = self.unsent.is_empty() && upload.body().is_finished();
            let sent = self.stream.send_data(data, is_last);
            upload.note_progress();
            if is_last || sent.is_err() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.note_use();
    }
}
