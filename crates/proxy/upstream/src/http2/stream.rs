//! One request on an HTTP/2 connection to a backend.

use std::{
    mem,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use h2::{Reason, client::ResponseFuture};
use http::header::UPGRADE;
use portico_http::{
    Chunk, Error, RequestBody, RequestHead, ResponseHead, Scheme,
    http2::{self, Closed, Receiver, RequestOptions, Sender, Tunnel},
    websocket,
};
use portico_net::tcp_info::Ends;

use super::Connection;
use crate::{connector::Connector, upload::Upload};

/// A whole body of up to this size is handed to h2 with the head. Waiting for window would cost it another write.
const SMALL_BODY: usize = 16 << 10;

pub(crate) struct Stream {
    connection: Rc<Connection>,
    /// `None` once the request is sent, or the backend wants no more of it.
    sender: Option<Sender>,
    /// For a WebSocket, which sends nothing until it is open.
    reserved_sender: Option<Box<Sender>>,
    is_upload_blocked: bool,
    receiving: Receiving,
    pub reset_reason: Option<Reason>,
}

enum Receiving {
    Head(ResponseFuture),
    Body(Receiver),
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
        let options = RequestOptions {
            scheme,
            endpoint: connector.address,
            expects_continue,
        };
        let is_websocket = head.fields.contains(&UPGRADE);
        let is_end = body.is_finished() && !is_websocket;
        connection.note_head(&head.fields, head.target.as_bytes().len());
        let mut request = connection.encoder.borrow_mut().encode(head, &options)?;
        if is_websocket {
            websocket::connect_of_upgrade(&mut request);
        }
        let (response, stream) = connection.open_stream(request, is_end)?;
        let mut sender = None;
        let mut reserved_sender = None;
        if is_websocket {
            reserved_sender = Some(Box::new(Sender::new(stream)));
        } else if !is_end {
            sender = Some(Sender::new(stream));
        }
        Ok(Self {
            connection,
            reserved_sender,
            sender,
            is_upload_blocked: false,
            receiving: Receiving::Head(response),
            reset_reason: None,
        })
    }

    pub fn ends(&self) -> Option<Ends> {
        self.connection.ends
    }

    pub fn is_done(&self) -> bool {
        matches!(self.receiving, Receiving::Done)
    }

    pub fn is_websocket(&self) -> bool {
        self.reserved_sender.is_some()
    }

    /// For a WebSocket that the backend has accepted.
    pub fn take_tunnel(&mut self) -> Option<Tunnel> {
        match mem::replace(&mut self.receiving, Receiving::Done) {
            Receiving::Body(receiver) => Some(Tunnel::new(receiver, *self.reserved_sender.take()?)),
            Receiving::Head(_) | Receiving::Done => None,
        }
    }

    pub fn is_sending(&self) -> bool {
        self.sender.is_some()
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
        self.receiving = if body.is_end_stream() {
            Receiving::Done
        } else {
            Receiving::Body(Receiver::new(body))
        };
        self.connection.note_response();
        upload.note_progress();
        Poll::Ready(Ok(http2::decode_response(parts)))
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
        let Receiving::Body(receiver) = &mut self.receiving else {
            return Poll::Ready(Ok(None));
        };
        let received = ready!(receiver.poll_chunk(cx));
        upload.note_progress();
        match received {
            Ok(chunk) => {
                if !matches!(chunk, Some(Chunk::Data(_))) || receiver.is_complete() {
                    self.receiving = Receiving::Done;
                }
                Poll::Ready(Ok(chunk))
            }
            Err(error) => {
                if error.is_reset() {
                    self.reset_reason = error.reason();
                }
                Poll::Ready(Err(Error::BackendReset))
            }
        }
    }

    pub fn set_aside(&mut self, cx: &mut Context<'_>) {
        if let Receiving::Body(receiver) = &mut self.receiving {
            receiver.set_aside(cx);
        }
    }

    /// Sends as much of the request as can be sent now. It fails only if the client does: a backend that stops reading
    /// says why in its response.
    pub fn drive_upload(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Result<(), Error> {
        while let Some(sender) = &mut self.sender {
            let Poll::Ready(step) = poll_step(&self.connection, sender, cx, upload)? else {
                self.set_upload_blocked(!upload.awaits_client);
                break;
            };
            self.set_upload_blocked(false);
            upload.note_sent();
            if step == Step::Finished {
                self.sender = None;
                upload.awaits_client = false;
            }
        }
        Ok(())
    }

    fn set_upload_blocked(&mut self, is_blocked: bool) {
        match (self.is_upload_blocked, is_blocked) {
            (false, true) => self.connection.note_upload_blocked(),
            (true, false) => self.connection.note_upload_unblocked(),
            _ => {}
        }
        self.is_upload_blocked = is_blocked;
    }
}

#[derive(PartialEq)]
enum Step {
    Moved,
    /// All is sent, or the backend takes no more.
    Finished,
}

fn poll_step(
    connection: &Connection,
    sender: &mut Sender,
    cx: &mut Context<'_>,
    upload: &mut Upload,
) -> Poll<Result<Step, Error>> {
    if sender.unsent_bytes() == 0 {
        upload.awaits_client = true;
        let Poll::Ready(chunk) = upload.poll_chunk(cx)? else {
            return sender.poll_reset(cx).map(|Closed| Ok(Step::Finished));
        };
        upload.awaits_client = false;
        let trailers = match chunk {
            Some(Chunk::Data(data)) => {
                sender.push(data);
                return Poll::Ready(Ok(Step::Moved));
            }
            Some(Chunk::Trailers(trailers)) => {
                connection.note_head(&trailers, 0);
                Some(trailers.into_header_map().ok_or(Error::HeadTooLarge)?)
            }
            None => None,
        };
        let _ = sender.end(trailers);
        return Poll::Ready(Ok(Step::Finished));
    }
    let is_last = upload.body().is_finished();
    let sent = if is_last && upload.taken_bytes <= SMALL_BODY {
        sender.send_all(true)
    } else {
        ready!(sender.poll_send_some(cx, is_last))
    };
    let is_finished = sent.is_err() || (is_last && sender.unsent_bytes() == 0);
    Poll::Ready(Ok(if is_finished { Step::Finished } else { Step::Moved }))
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.set_upload_blocked(false);
        self.connection.note_use();
        if let Receiving::Head(response) = mem::replace(&mut self.receiving, Receiving::Done) {
            self.connection.cancel(response);
        }
    }
}
