//! HTTP/2 from a client, through h2. Each stream has a task.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::pin,
    rc::Rc,
    task::{Context, Poll, ready},
    time::{SystemTime, UNIX_EPOCH},
};

use bytes::Bytes;
use h2::{Reason, RecvStream, SendStream, server::SendResponse};
use http::{
    HeaderValue, Request, Response,
    header::{CONTENT_LENGTH, DATE},
};

use super::{
    RequestBody,
    client::{Client, InFlight},
    connection::drive,
    handler,
    request_body::Incoming,
    response::{Content, ResponseBody},
    socket::Socket,
};
use crate::limits;

pub(super) async fn serve(client: &Rc<Client>, socket: Socket) {
    let must_close = Cell::new(false);
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(limits::CLIENT_STREAMS)
        .max_header_list_size(client.settings.header_bytes as u32)
        .initial_window_size(256 << 10)
        .initial_connection_window_size(4 << 20)
        .max_send_buffer_size(128 << 10)
        .handshake(socket);
    let streams = async {
        let Ok(mut connection) = handshake.await else { return };
        poll_fn(|cx| {
            if must_close.take() {
                connection.graceful_shutdown();
            }
            while let Some(Ok((request, responder))) = ready!(connection.poll_accept(cx)) {
                tokio::task::spawn_local(Box::pin(answer(client, request, responder)));
            }
            Poll::Ready(())
        })
        .await;
    };
    drive(client, pin!(streams), |_| must_close.set(true), None).await;
}

fn answer(
    client: &Rc<Client>,
    request: Request<RecvStream>,
    mut responder: SendResponse<Bytes>,
) -> impl Future<Output = ()> + use<> {
    let (in_flight, (mut head, incoming)) = (InFlight::new(client), request.into_parts());
    // h2 holds the client to it.
    let length = head
        .headers
        .get(CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse().ok());
    let body = RequestBody::new(Incoming::Http2(incoming), length, client);
    async move {
        let download = {
            let mut handling = pin!(handler::handle(in_flight, &mut head, Ok(body)));
            poll_fn(|cx| match handling.as_mut().poll(cx) {
                Poll::Ready(response) => Poll::Ready(Download::begin(response, &mut responder)),
                Poll::Pending => responder.poll_reset(cx).map(|_| None),
            })
            .await
        };
        drop((head, responder));
        if let Some(mut download) = download
            && let Err(reason) = poll_fn(|cx| download.poll(cx)).await
        {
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

impl Download {
    /// Sends the head. `None` if nothing is to follow.
    fn begin(response: Response<ResponseBody>, responder: &mut SendResponse<Bytes>) -> Option<Self> {
        let (mut head, body) = response.into_parts();
        head.headers.entry(DATE).or_insert_with(date);
        if let Content::Fixed(data) = &body.content
            && !data.is_empty()
        {
            head.headers.insert(CONTENT_LENGTH, data.len().into());
        }
        let is_empty = body.remaining() == Some(0);
        let Ok(stream) = responder.send_response(Response::from_parts(head, ()), is_empty) else {
            responder.send_reset(Reason::INTERNAL_ERROR);
            return None;
        };
        (!is_empty).then(|| Self {
            body,
            stream,
            unsent: Bytes::new(),
        })
    }

    /// Fails with the code for the stream's reset.
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Reason>> {
        let gone = |_| Reason::CANCEL;
        loop {
            if !self.unsent.is_empty() {
                self.stream.reserve_capacity(1);
                while self.stream.capacity() == 0 {
                    ready!(self.stream.poll_capacity(cx))
                        .ok_or(Reason::CANCEL)?
                        .map_err(gone)?;
                }
                let is_last = self.body.remaining() == Some(0);
                self.stream
                    .send_data(std::mem::take(&mut self.unsent), is_last)
                    .map_err(gone)?;
                if is_last {
                    return Poll::Ready(Ok(()));
                }
            }
            let Poll::Ready(frame) = self.body.poll_next(cx) else {
                return self.stream.poll_reset(cx).map(|_| Err(Reason::CANCEL));
            };
            // A backend's own code is passed on.
            let frame = frame.map_err(|_| self.body.reset_reason().unwrap_or(Reason::INTERNAL_ERROR))?;
            match frame.map(|frame| frame.into_data().map_err(|frame| frame.into_trailers())) {
                Some(Ok(data)) => self.unsent = data,
                Some(Err(Ok(trailers))) => return Poll::Ready(self.stream.send_trailers(trailers).map_err(gone)),
                _ => return Poll::Ready(self.stream.send_data(Bytes::new(), true).map_err(gone)),
            }
        }
    }
}

/// Formatted once a second.
fn date() -> HeaderValue {
    thread_local! {
        static LATEST: RefCell<(u64, HeaderValue)> = const { RefCell::new((u64::MAX, HeaderValue::from_static(""))) };
    }
    let now = SystemTime::now().max(UNIX_EPOCH);
    let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    LATEST.with_borrow_mut(|latest| {
        if latest.0 != second
            && let Ok(text) = httpdate::fmt_http_date(now).try_into()
        {
            *latest = (second, text);
        }
        latest.1.clone()
    })
}
