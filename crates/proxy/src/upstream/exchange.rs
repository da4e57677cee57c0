//! One request to one endpoint, over either version of HTTP.
//!
//! It has no task of its own: whoever waits for the response also moves the request's body along.

use std::{
    future::poll_fn,
    net::SocketAddr,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::{Response, request::Parts};
use http_body::Frame;
use portico_ir::BackendProtocol;
use tokio::time::{Instant, timeout_at};

use super::{Lease, http1, http2};
use crate::{
    Stream,
    alarm::Alarm,
    clock::roughly_now,
    error::Error,
    http::{RequestBody, is_grpc},
    limits,
    snapshot::Backend,
    splice::Pipe,
    worker::Worker,
};

#[derive(Clone, Copy)]
pub(crate) struct Deadline {
    at: Instant,
    error: Error,
}

impl Deadline {
    pub fn earlier(request: Option<Instant>, attempt: Option<Duration>) -> Option<Self> {
        let request = request.map(|at| Self {
            at,
            error: Error::RequestTimeout,
        });
        let attempt = attempt.map(|timeout| Self {
            at: Instant::now() + timeout,
            error: Error::BackendTimeout,
        });
        request.into_iter().chain(attempt).min_by_key(|deadline| deadline.at)
    }
}

pub(super) struct Terms {
    pub deadline: Option<Deadline>,
    pub connect_timeout: Duration,
    pub may_reuse: bool,
}

/// What both transports share with the exchange.
pub(super) struct Upload {
    pub body: RequestBody,
    /// Set whenever bytes move in either direction.
    pub progressed: bool,
    pub awaits_client: bool,
}

enum Transport {
    Http1(Box<http1::Connection>),
    Http2(Box<http2::Stream>),
    Detached,
}

pub(crate) struct Exchange {
    transport: Transport,
    upload: Upload,
    pub(super) lease: Lease,
    alarm: Alarm,
    deadline: Option<Deadline>,
    since: Option<Instant>,
    is_grpc: bool,
}

impl Exchange {
    pub(super) async fn start(
        worker: &Worker,
        backend: &Backend,
        lease: Lease,
        (head, body): (&Parts, RequestBody),
        Terms {
            deadline,
            connect_timeout,
            may_reuse,
        }: Terms,
    ) -> Result<Response<Box<Self>>, Error> {
        let endpoint = &lease.endpoint;
        // A WebSocket handshake needs HTTP/1.1, whatever else the backend speaks.
        let is_http2 = match backend.protocol {
            BackendProtocol::Http2 => !head.headers.contains_key(http::header::UPGRADE),
            BackendProtocol::SameHttp => head.version == http::Version::HTTP_2 && backend.tls.is_none(),
            _ => false,
        };
        // While connecting, even the rule's own timeout is the endpoint's fault.
        let blame = |_: &Error| lease.failed();
        let connect_timeout = deadline
            .filter(|deadline| deadline.error == Error::BackendTimeout)
            .map_or(connect_timeout, |attempt| {
                connect_timeout.min(attempt.at.saturating_duration_since(Instant::now()))
            });
        let overall = deadline.filter(|deadline| deadline.error == Error::RequestTimeout);
        let transport = if is_http2 {
            let connection = match endpoint.http2.take() {
                Some(connection) => connection,
                None => before(overall, || {
                    endpoint
                        .http2
                        .connect(worker, endpoint.address, backend, connect_timeout)
                })
                .await
                .inspect_err(blame)?,
            };
            Transport::Http2(connection.send(head, &body, backend, endpoint.address)?.into())
        } else {
            let mut connection = match may_reuse.then(|| endpoint.http1.take()).flatten() {
                Some(connection) => connection,
                None => {
                    let stream = before(overall, || {
                        super::connect(worker, endpoint.address, backend.tls.as_deref(), connect_timeout)
                    })
                    .await;
                    http1::Connection::new(stream.inspect_err(blame)?).into()
                }
            };
            connection.begin(head, &body, endpoint.address);
            Transport::Http1(connection)
        };
        let alarm = endpoint.alarms.borrow_mut().pop().unwrap_or_default();
        let upload = Upload {
            body,
            progressed: false,
            awaits_client: false,
        };
        // Boxed, since it is moved at each step of the way back.
        let mut exchange = Box::new(Self {
            transport,
            upload,
            lease,
            alarm,
            deadline,
            since: None,
            is_grpc: is_http2 && is_grpc(&head.headers),
        });
        let response = poll_fn(|cx| exchange.poll_head(cx)).await;
        match &response {
            Ok(response) => exchange.lease.answered(response.status()),
            Err(error) if error.is_endpoints_fault() => exchange.lease.failed(),
            Err(_) => {}
        }
        Ok(response?.map(|()| exchange))
    }

    fn poll_head(&mut self, cx: &mut Context<'_>) -> Poll<Result<Response<()>, Error>> {
        let polled = match &mut self.transport {
            Transport::Http1(connection) => connection.poll_head(cx, &mut self.upload),
            Transport::Http2(stream) => stream.poll_head(cx, &mut self.upload),
            Transport::Detached => Poll::Ready(Err(Error::BackendReset)),
        };
        if polled.is_ready() {
            polled
        } else {
            self.poll_timeout(cx, self.upload.awaits_client).map(Err)
        }
    }

    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        self.check_deadline()?;
        let polled = match &mut self.transport {
            Transport::Http1(connection) => connection.poll_frame(cx, &mut self.upload),
            Transport::Http2(stream) => stream.poll_frame(cx, &mut self.upload),
            Transport::Detached => Poll::Ready(Ok(None)),
        };
        if polled.is_ready() {
            polled
        } else {
            self.poll_timeout(cx, false).map(Err)
        }
    }

    pub fn is_spliceable(&self) -> bool {
        matches!(&self.transport, Transport::Http1(connection) if connection.is_spliceable())
    }

    /// Moves the next bytes of a body that [`Self::is_spliceable`] into an empty pipe, and returns their number.
    pub fn poll_splice(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> Poll<Result<usize, Error>> {
        self.check_deadline()?;
        let Transport::Http1(connection) = &mut self.transport else {
            return Poll::Ready(Ok(0));
        };
        let polled = connection.poll_splice(cx, pipe, &mut self.upload);
        if polled.is_ready() {
            polled.map(Ok)
        } else {
            self.poll_timeout(cx, false).map(Err)
        }
    }

    /// A backend that always has more to send never lets the alarm be polled.
    fn check_deadline(&self) -> Result<(), Error> {
        self.deadline
            .filter(|deadline| deadline.at <= Instant::now())
            .map_or(Ok(()), |deadline| Err(deadline.error))
    }

    fn poll_timeout(&mut self, cx: &mut Context<'_>, awaits_client: bool) -> Poll<Error> {
        self.since.take_if(|_| std::mem::take(&mut self.upload.progressed));
        let since = *self.since.get_or_insert_with(roughly_now);
        let deadline = self.deadline.unwrap_or_else(|| match (self.is_grpc, awaits_client) {
            (true, _) => Deadline {
                at: since + limits::STREAM_IDLE,
                error: Error::BackendTimeout,
            },
            (_, true) => Deadline {
                at: since + self.upload.body.patience(),
                error: Error::ClientTimeout,
            },
            _ => Deadline {
                at: since + limits::BACKEND_SILENCE,
                error: Error::BackendTimeout,
            },
        });
        ready!(self.alarm.poll(cx, deadline.at));
        Poll::Ready(deadline.error)
    }

    /// The bytes of the response's body that are still to come, if known.
    pub fn remaining(&self) -> Option<u64> {
        match &self.transport {
            Transport::Http1(connection) => connection.remaining(),
            Transport::Http2(stream) => stream.is_done().then_some(0),
            Transport::Detached => Some(0),
        }
    }

    /// The code with which an HTTP/2 backend reset the stream.
    pub fn reset_reason(&self) -> Option<h2::Reason> {
        if let Transport::Http2(stream) = &self.transport {
            stream.reset
        } else {
            None
        }
    }

    pub fn address(&self) -> SocketAddr {
        self.lease.address()
    }

    /// Reads a whole body of at most `limit` bytes.
    pub async fn collect(&mut self, limit: usize) -> Result<Vec<u8>, Error> {
        let mut body = Vec::new();
        while let Some(frame) = poll_fn(|cx| self.poll_frame(cx)).await? {
            body.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            if body.len() > limit {
                return Err(Error::InvalidResponse);
            }
        }
        Ok(body)
    }

    /// Takes the connection after a 101, with what was read past the head.
    pub fn detach(&mut self) -> Option<(Stream, Bytes)> {
        match std::mem::replace(&mut self.transport, Transport::Detached) {
            Transport::Http1(connection) => Some(connection.into_stream()),
            _ => None,
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        let endpoint = &self.lease.endpoint;
        endpoint.alarms.borrow_mut().push(std::mem::take(&mut self.alarm));
        if let Transport::Http1(connection) = std::mem::replace(&mut self.transport, Transport::Detached) {
            endpoint.http1.put(connection);
        }
    }
}

/// Boxed, so that requests which find a pooled connection do not carry a handshake's state.
fn before<T, F>(
    deadline: Option<Deadline>,
    work: impl FnOnce() -> F,
) -> std::pin::Pin<Box<impl Future<Output = Result<T, Error>>>>
where
    F: Future<Output = Result<T, Error>>,
{
    Box::pin(async move {
        match deadline {
            Some(deadline) => timeout_at(deadline.at, work()).await.unwrap_or(Err(deadline.error)),
            None => work().await,
        }
    })
}
