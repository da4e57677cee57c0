//! HTTP/2 towards a backend. Streams are counted, and a full connection gets a sibling.

use std::{
    cell::{Cell, RefCell},
    net::SocketAddr,
    pin::Pin,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use h2::{
    Reason, RecvStream, SendStream,
    client::{ResponseFuture, SendRequest},
};
use http::{
    Request, Response, Uri, Version,
    header::{HOST, TE},
    request::Parts,
    uri::Authority,
};
use http_body::Frame;
use tokio::{
    sync::Mutex,
    time::{Instant, timeout},
};

use super::exchange::Upload;
use crate::{
    clock::roughly_now,
    error::Error,
    http::{Chunk, RequestBody},
    limits,
    snapshot::Backend,
    worker::Worker,
};

const STREAM_WINDOW: u32 = 256 << 10;
const MAX_STREAMS: usize = 250;

#[derive(Default)]
pub(super) struct Pool {
    connections: RefCell<Vec<Rc<Connection>>>,
    /// Requests that arrive together share one handshake.
    connecting: Mutex<()>,
}

pub(super) struct Connection {
    sender: RefCell<SendRequest<Bytes>>,
    /// Set when it takes no new streams.
    is_closed: Rc<Cell<bool>>,
    last_used: Cell<Instant>,
}

impl Pool {
    pub fn take(&self) -> Option<Rc<Connection>> {
        // The pool holds one reference, and each stream one more.
        let has_room = |connection: &&Rc<Connection>| {
            let limit = connection.sender.borrow().current_max_send_streams().min(MAX_STREAMS);
            !connection.is_closed.get() && Rc::strong_count(connection) <= limit
        };
        self.connections.borrow().iter().find(has_room).cloned()
    }

    pub async fn connect(
        &self,
        worker: &Worker,
        address: SocketAddr,
        backend: &Backend,
        patience: std::time::Duration,
    ) -> Result<Rc<Connection>, Error> {
        let connect = async {
            let _turn = self.connecting.lock().await;
            if let Some(connection) = self.take() {
                return Ok(connection);
            }
            let stream = super::open(worker, address, backend.tls.as_deref()).await?;
            let connection = Rc::new(handshake(stream).await.ok_or(Error::ConnectFailed)?);
            self.connections.borrow_mut().push(connection.clone());
            Ok(connection)
        };
        timeout(patience, connect).await.unwrap_or(Err(Error::ConnectTimeout))
    }

    pub fn sweep(&self) -> bool {
        let mut connections = self.connections.borrow_mut();
        connections.retain(|c| {
            !c.is_closed.get() && (Rc::strong_count(c) > 1 || c.last_used.get().elapsed() < limits::POOL_IDLE)
        });
        !connections.is_empty()
    }
}

async fn handshake(stream: crate::Stream) -> Option<Connection> {
    let (sender, mut driver) = h2::client::Builder::new()
        .enable_push(false)
        .initial_window_size(STREAM_WINDOW)
        // Room for every stream's window, so that one slow client holds up no other.
        .initial_connection_window_size(STREAM_WINDOW * MAX_STREAMS as u32)
        .max_header_list_size(limits::HEADER_BYTES as u32)
        .handshake(stream)
        .await
        .ok()?;
    // The answer comes after the backend's settings, which hold its limit on streams.
    let mut pings = driver.ping_pong()?;
    tokio::select! {
        pong = pings.ping(h2::Ping::opaque()) => pong.ok()?,
        _ = &mut driver => return None,
    };
    let is_closed = Rc::new(Cell::new(false));
    let flag = is_closed.clone();
    tokio::task::spawn_local(async move {
        let _ = driver.await;
        flag.set(true);
    });
    Some(Connection {
        sender: sender.into(),
        is_closed,
        last_used: Instant::now().into(),
    })
}

impl Connection {
    pub fn send(
        self: Rc<Self>,
        head: &Parts,
        body: &RequestBody,
        backend: &Backend,
        endpoint: SocketAddr,
    ) -> Result<Stream, Error> {
        let mut request = Request::new(());
        *request.headers_mut() = head.headers.clone();
        let mut uri = http::uri::Parts::default();
        uri.scheme = Some(if backend.tls.is_some() {
            http::uri::Scheme::HTTPS
        } else {
            http::uri::Scheme::HTTP
        });
        uri.authority = match request.headers_mut().remove(HOST) {
            Some(host) => Authority::try_from(host.as_bytes()).ok(),
            None => endpoint.to_string().parse().ok(),
        };
        uri.path_and_query = head.uri.path_and_query().cloned();
        *request.uri_mut() = Uri::from_parts(uri).map_err(|_| Error::InvalidHost)?;
        (*request.method_mut(), *request.version_mut()) = (head.method.clone(), Version::HTTP_2);
        let is_empty = body.is_finished();
        // A clone has no stream waiting to open, which the original would have to be polled for.
        let sent = self.sender.borrow().clone().send_request(request, is_empty);
        let (response, sender) = sent.map_err(|_| {
            self.is_closed.set(true);
            Error::BackendRefused
        })?;
        let (sender, receiving) = ((!is_empty).then_some(sender), Receiving::Head(response));
        Ok(Stream {
            connection: self,
            sender,
            data: Bytes::new(),
            receiving,
            reset: None,
        })
    }
}

enum Receiving {
    Head(ResponseFuture),
    Data(RecvStream),
    Trailers(RecvStream),
    Done,
}

pub(super) struct Stream {
    connection: Rc<Connection>,
    /// `None` once the request is sent, or the backend wants no more of it.
    sender: Option<SendStream<Bytes>>,
    data: Bytes,
    receiving: Receiving,
    pub reset: Option<Reason>,
}

impl Stream {
    pub fn is_done(&self) -> bool {
        matches!(self.receiving, Receiving::Done)
    }

    pub fn poll_head(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<Result<Response<()>, Error>> {
        let _ = self.poll_send(cx, upload)?;
        let Receiving::Head(future) = &mut self.receiving else {
            return Poll::Ready(Err(Error::BackendReset));
        };
        let (mut head, body) = ready!(Pin::new(future).poll(cx))
            .map_err(|error| self.classify(&error))?
            .into_parts();
        // The one hop-by-hop header that h2 lets through.
        head.headers.remove(TE);
        // A reset that follows a trailers-only gRPC response can hide that the stream had ended.
        let is_done = body.is_end_stream() || head.headers.contains_key("grpc-status");
        self.receiving = if is_done {
            Receiving::Done
        } else {
            Receiving::Data(body)
        };
        upload.progressed = true;
        Poll::Ready(Ok(Response::from_parts(head, ())))
    }

    fn classify(&self, error: &h2::Error) -> Error {
        if error.is_go_away() || error.is_io() {
            self.connection.is_closed.set(true);
        }
        match error.reason() {
            Some(Reason::REFUSED_STREAM) => Error::BackendRefused,
            // Only streams past the last one that the backend took get this.
            Some(Reason::NO_ERROR) if error.is_go_away() && error.is_remote() => Error::BackendRefused,
            _ if error.is_io() => Error::BackendClosedIdle,
            _ => Error::BackendReset,
        }
    }

    pub fn poll_frame(
        &mut self,
        cx: &mut Context<'_>,
        upload: &mut Upload,
    ) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        let _ = self.poll_send(cx, upload)?;
        let received = ready!(self.poll_receive(cx));
        upload.progressed = true;
        Poll::Ready(received.or_else(|error| {
            self.reset = error.reason().filter(|_| error.is_reset());
            // RFC 9113, section 8.1: this ends a complete response to a request that is not.
            if self.reset == Some(Reason::NO_ERROR) {
                Ok(None)
            } else {
                Err(Error::BackendReset)
            }
        }))
    }

    fn poll_receive(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, h2::Error>> {
        if let Receiving::Data(body) = &mut self.receiving {
            if let Some(data) = ready!(body.poll_data(cx)).transpose()? {
                let _ = body.flow_control().release_capacity(data.len());
                if body.is_end_stream() {
                    self.receiving = Receiving::Done;
                }
                return Poll::Ready(Ok(Some(Frame::data(data))));
            }
            if let Receiving::Data(body) = std::mem::replace(&mut self.receiving, Receiving::Done) {
                self.receiving = Receiving::Trailers(body);
            }
        }
        let Receiving::Trailers(body) = &mut self.receiving else {
            return Poll::Ready(Ok(None));
        };
        let trailers = ready!(body.poll_trailers(cx))?;
        self.receiving = Receiving::Done;
        Poll::Ready(Ok(trailers.map(Frame::trailers)))
    }

    /// Fails only if the client does. A backend that stops reading says why in its response.
    fn poll_send(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<Result<(), Error>> {
        while let Some(sender) = &mut self.sender {
            upload.awaits_client = self.data.is_empty();
            let goes_on = if sender.poll_reset(cx).is_ready() {
                false
            } else if self.data.is_empty() {
                match ready!(upload.body.poll_chunk(cx))? {
                    Some(Chunk::Data(data)) => {
                        self.data = data;
                        true
                    }
                    end => {
                        let _ = match end {
                            Some(Chunk::Trailers(trailers)) => sender.send_trailers(Rc::unwrap_or_clone(trailers)),
                            _ => sender.send_data(Bytes::new(), true),
                        };
                        false
                    }
                }
            } else {
                sender.reserve_capacity(self.data.len());
                if sender.capacity() > 0 {
                    let data = self.data.split_to(sender.capacity().min(self.data.len()));
                    let is_last = self.data.is_empty() && upload.body.is_finished();
                    sender.send_data(data, is_last).is_ok() && !is_last
                } else {
                    matches!(ready!(sender.poll_capacity(cx)), Some(Ok(_)))
                }
            };
            upload.progressed = true;
            if !goes_on {
                self.sender = None;
            }
        }
        upload.awaits_client = false;
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.connection.last_used.set(roughly_now());
    }
}
