//! One request to one endpoint, over either version of HTTP.
//!
//! It has no task of its own: whoever waits for the response also moves the request's body along.

use std::{
    future::poll_fn,
    mem,
    net::SocketAddr,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use http::{StatusCode, Version, header::UPGRADE};
use portico_http::{Chunk, Error, InterimResponses, RequestBody, RequestHead, ResponseHead, upgrade};
use portico_ir::BackendProtocol;
use portico_net::{Alarm, limits, relay::Peer, splice::Pipe};
use tokio::time::{Instant, timeout_at};

use crate::{Lease, connector::Connector, http1, http2, upload::Upload};

pub struct Response {
    pub head: ResponseHead,
    /// It yields the body. It is boxed, since it is moved at each step of the way back.
    pub exchange: Box<Exchange>,
}

/// A time, and the error for passing it.
#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    at: Instant,
    error: Error,
}

impl Deadline {
    pub fn earlier(request_deadline: Option<Instant>, attempt_timeout: Option<Duration>) -> Option<Self> {
        let of_request = request_deadline.map(|at| Self {
            at,
            error: Error::RequestTimeout,
        });
        let of_attempt = attempt_timeout.map(|timeout| Self {
            at: Instant::now() + timeout,
            error: Error::BackendTimeout,
        });
        of_request
            .into_iter()
            .chain(of_attempt)
            .min_by_key(|deadline| deadline.at)
    }
}

pub(crate) struct Attempt<'a> {
    pub head: &'a RequestHead,
    pub protocol: BackendProtocol,
    pub connector: Connector<'a>,
    pub deadline: Option<Deadline>,
    /// Whether an idle HTTP/1 connection will do.
    pub may_reuse: bool,
    pub interim: Option<&'a InterimResponses>,
}

impl Attempt<'_> {
    fn is_http2(&self) -> bool {
        match self.protocol {
            // An upgrade needs HTTP/1.1, whatever else the backend speaks.
            BackendProtocol::Http2 => !self.head.fields.contains(&UPGRADE),
            BackendProtocol::SameHttp => self.head.version == Version::HTTP_2 && self.connector.tls.is_none(),
            _ => false,
        }
    }

    fn expects_continue(&self) -> bool {
        self.interim.is_some_and(InterimResponses::awaits_continue)
    }

    /// Gives up on `connecting` at the deadline. While connecting, even the rule's own timeout is the endpoint's fault.
    async fn connect<T>(&self, lease: &Lease, connecting: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let outcome = match self.deadline {
            None => connecting.await,
            Some(deadline) => match timeout_at(deadline.at, connecting).await {
                Ok(outcome) => outcome,
                // No backend has seen the request, so it may still go to another.
                Err(_) if deadline.error == Error::BackendTimeout => Err(Error::ConnectTimeout),
                Err(_) => Err(deadline.error),
            },
        };
        if outcome.is_err() {
            lease.failed();
        }
        outcome
    }

    async fn connect_http1(&self, lease: &Lease) -> Result<Box<http1::Connection>, Error> {
        let stream = self.connect(lease, self.connector.connect()).await?;
        Ok(Box::new(http1::Connection::new(stream)))
    }

    async fn connect_http2(&self, lease: &Lease) -> Result<Rc<http2::Connection>, Error> {
        self.connect(lease, lease.endpoint.http2.connect(&self.connector)).await
    }

    /// Begins the request on a pooled connection, or else on a new one.
    async fn open(&self, lease: &Lease, body: &RequestBody) -> Result<Transport, Error> {
        let endpoint = &lease.endpoint;
        // Connecting is boxed, so that requests which find a pooled connection do not carry a handshake's state.
        if self.is_http2() {
            let connection = match endpoint.http2.take() {
                Some(connection) => connection,
                None => Box::pin(self.connect_http2(lease)).await?,
            };
            let stream = http2::Stream::open(connection, self.head, body, &self.connector, self.expects_continue())?;
            return Ok(Transport::Http2(stream));
        }
        let pooled = if self.may_reuse { endpoint.http1.take() } else { None };
        let mut connection = match pooled {
            Some(connection) => connection,
            None => Box::pin(self.connect_http1(lease)).await?,
        };
        connection.send(self.head, body, endpoint.address, self.expects_continue());
        Ok(Transport::Http1(connection))
    }
}

enum Transport {
    Http1(Box<http1::Connection>),
    Http2(http2::Stream),
    /// The connection has switched protocols, or has gone back to its pool.
    Detached,
}

pub struct Exchange {
    transport: Transport,
    upload: Upload,
    pub(crate) lease: Lease,
    alarm: Alarm,
    deadline: Option<Deadline>,
    is_grpc: bool,
}

/// What is known while the final head is awaited.
struct Waiting<'a> {
    interim: Option<&'a InterimResponses>,
    interim_count: u8,
    /// When the proxy itself tells the client to go on, if the backend has not.
    continue_at: Option<Instant>,
}

impl Exchange {
    /// Sends the request, and waits for the final response's head.
    pub(crate) async fn start(attempt: &Attempt<'_>, lease: Lease, body: RequestBody) -> Result<Response, Error> {
        let transport = attempt.open(&lease, &body).await?;
        let alarm = lease.endpoint.alarms.borrow_mut().pop().unwrap_or_default();
        let mut exchange = Box::new(Self {
            is_grpc: matches!(transport, Transport::Http2(_)) && attempt.head.fields.is_grpc(),
            transport,
            upload: Upload::new(body),
            lease,
            alarm,
            deadline: attempt.deadline,
        });
        let mut waiting = Waiting {
            interim: attempt.interim,
            interim_count: 0,
            continue_at: None,
        };
        if attempt.expects_continue() {
            waiting.continue_at = Some(Instant::now() + limits::CONTINUE_TIMEOUT);
        }
        let outcome = poll_fn(|cx| exchange.poll_final_head(cx, attempt.head, &mut waiting)).await;
        match outcome {
            Ok(head) => {
                exchange.lease.answered(head.status);
                Ok(Response { head, exchange })
            }
            Err(error) => {
                if error.is_endpoints_fault() {
                    exchange.lease.failed();
                }
                Err(error)
            }
        }
    }

    fn poll_final_head(
        &mut self,
        cx: &mut Context<'_>,
        request: &RequestHead,
        waiting: &mut Waiting<'_>,
    ) -> Poll<Result<ResponseHead, Error>> {
        while let Poll::Ready(mut head) = self.poll_head(cx)? {
            if head.status == StatusCode::SWITCHING_PROTOCOLS {
                upgrade::check_switch(request, &mut head)?;
                return Poll::Ready(Ok(head));
            }
            if !head.status.is_informational() {
                return Poll::Ready(Ok(head));
            }
            waiting.interim_count += 1;
            if waiting.interim_count > limits::INTERIM_RESPONSES {
                return Poll::Ready(Err(Error::InvalidResponse));
            }
            if let Some(interim) = waiting.interim {
                interim.push(head);
            }
        }
        if let (Some(continue_at), Some(interim)) = (waiting.continue_at, waiting.interim) {
            // The client is not stalling while it waits to be told, so only the rule's deadline applies.
            let is_before_deadline = self.deadline.is_none_or(|deadline| continue_at < deadline.at);
            if interim.awaits_continue() && !self.upload.has_begun && is_before_deadline {
                ready!(self.alarm.poll(cx, continue_at));
                interim.send_continue();
                self.upload.note_progress();
            }
        }
        self.poll_timeout(cx, self.upload.awaits_client).map(Err)
    }

    /// The next head, interim or final.
    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<ResponseHead, Error>> {
        match &mut self.transport {
            Transport::Http1(connection) => connection.poll_head(cx, &mut self.upload),
            Transport::Http2(stream) => stream.poll_head(cx, &mut self.upload),
            Transport::Detached => Poll::Ready(Err(Error::BackendReset)),
        }
    }

    /// The next piece of the response's body. `None` is the end of a whole one.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        self.check_deadline()?;
        let polled = match &mut self.transport {
            Transport::Http1(connection) => connection.poll_chunk(cx, &mut self.upload),
            Transport::Http2(stream) => stream.poll_chunk(cx, &mut self.upload),
            Transport::Detached => Poll::Ready(Ok(None)),
        };
        if polled.is_ready() {
            return polled;
        }
        self.poll_timeout(cx, false).map(Err)
    }

    /// Whether all that is left of the exchange is a long run of cleartext with no framing.
    pub fn is_spliceable(&self) -> bool {
        matches!(&self.transport, Transport::Http1(connection) if connection.is_spliceable())
    }

    /// Moves the next bytes of a body that [`Self::is_spliceable`] into an empty pipe, and returns their number.
    pub fn poll_splice(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> Poll<Result<usize, Error>> {
        self.check_deadline()?;
        let Transport::Http1(connection) = &mut self.transport else {
            return Poll::Ready(Err(Error::BackendReset));
        };
        let polled = connection.poll_splice(cx, pipe);
        if polled.is_ready() {
            self.upload.note_progress();
            return polled;
        }
        self.poll_timeout(cx, false).map(Err)
    }

    /// A backend that always has more to send never lets the alarm be polled.
    fn check_deadline(&self) -> Result<(), Error> {
        match self.deadline {
            Some(deadline) if deadline.at <= Instant::now() => Err(deadline.error),
            _ => Ok(()),
        }
    }

    /// With no deadline from the rule, only silence ends an exchange.
    fn poll_timeout(&mut self, cx: &mut Context<'_>, awaits_client: bool) -> Poll<Error> {
        let deadline = match self.deadline {
            Some(deadline) => deadline,
            None => self.silence_deadline(awaits_client),
        };
        ready!(self.alarm.poll(cx, deadline.at));
        Poll::Ready(deadline.error)
    }

    fn silence_deadline(&mut self, awaits_client: bool) -> Deadline {
        let since = self.upload.silent_since();
        if self.is_grpc {
            Deadline {
                at: since + limits::STREAM_IDLE,
                error: Error::BackendTimeout,
            }
        } else if awaits_client {
            Deadline {
                at: since + self.upload.body().stall_timeout(),
                error: Error::ClientTimeout,
            }
        } else {
            Deadline {
                at: since + limits::BACKEND_SILENCE,
                error: Error::BackendTimeout,
            }
        }
    }

    /// The bytes of the response's body that are still to come, if that is known and no trailers can follow.
    pub fn remaining(&self) -> Option<u64> {
        match &self.transport {
            Transport::Http1(connection) => connection.remaining(),
            Transport::Http2(stream) => stream.is_done().then_some(0),
            Transport::Detached => Some(0),
        }
    }

    /// The code with which an HTTP/2 backend reset the stream.
    pub fn reset_reason(&self) -> Option<h2::Reason> {
        match &self.transport {
            Transport::Http2(stream) => stream.reset_reason,
            Transport::Http1(_) | Transport::Detached => None,
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.lease.address()
    }

    /// Takes the connection after a 101. The exchange must be kept for as long as that is used, since it has the lease.
    pub fn detach(&mut self) -> Option<Peer> {
        match mem::replace(&mut self.transport, Transport::Detached) {
            Transport::Http1(connection) => Some(connection.into_peer()),
            Transport::Http2(_) | Transport::Detached => None,
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let endpoint = &self.lease.endpoint;
        endpoint.alarms.borrow_mut().push(mem::take(&mut self.alarm));
        if let Transport::Http1(connection) = mem::replace(&mut self.transport, Transport::Detached) {
            endpoint.http1.put(connection);
        }
    }
}
