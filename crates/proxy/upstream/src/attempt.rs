//! One attempt at a request, as far as getting a connection and beginning the request on it.

use std::{pin::pin, rc::Rc};

use http::{Version, header::UPGRADE};
use portico_http::{Error, InterimResponses, RequestBody, RequestHead, websocket};
use portico_ir::BackendProtocol;
use portico_net::{rarely, tcp_info::Ends, until};

use crate::{
    Lease, PrivatePools, connector::Connector, deadline::Deadline, failures, http1, http2, pools::Pools, vanished,
};

pub(crate) struct Attempt<'a> {
    pub head: &'a RequestHead,
    pub protocol: BackendProtocol,
    pub connector: Connector<'a>,
    pub deadline: Option<Deadline>,
    /// Whether an idle HTTP/1 connection will do.
    pub may_reuse: bool,
    pub interim: Option<&'a InterimResponses>,
    pub private_pools: Option<&'a PrivatePools>,
}

pub(crate) enum Transport {
    Http1(Box<http1::Connection>),
    Http2(http2::Stream),
    /// The connection has switched protocols, or has gone back to its pool.
    Detached,
}

impl Transport {
    pub fn ends(&self) -> Option<Ends> {
        match self {
            Self::Http1(connection) => connection.ends(),
            Self::Http2(stream) => stream.ends(),
            Self::Detached => None,
        }
    }
}

impl Attempt<'_> {
    fn is_http2(&self) -> bool {
        let speaks_http2 = match self.protocol {
            BackendProtocol::Http2 => true,
            BackendProtocol::SameHttp => self.head.version == Version::HTTP_2 && self.connector.tls.is_none(),
            _ => false,
        };
        // Any other upgrade needs HTTP/1.1, whatever else the backend speaks.
        speaks_http2 && (!self.head.fields.contains(&UPGRADE) || websocket::is_upgrade(self.head))
    }

    pub fn expects_continue(&self) -> bool {
        self.interim.is_some_and(InterimResponses::awaits_continue)
    }

    /// Gives up on `connecting` at the deadline. While connecting, even the rule's own timeout is the endpoint's fault.
    async fn connect<T>(&self, lease: &Lease, connecting: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let connecting = vanished::watch_connecting(lease, connecting);
        let error = match until(self.deadline.map(|deadline| deadline.at), pin!(connecting)).await {
            Some(Ok(connection)) => return Ok(connection),
            Some(Err(Error::OutOfFiles)) => return Err(Error::OutOfFiles),
            Some(Err(error)) => error,
            None => {
                failures::report(lease.address(), Error::ConnectTimeout, None);
                match self.deadline {
                    Some(deadline) if deadline.error == Error::RequestTimeout => Error::RequestTimeout,
                    // No backend has seen the request, so it may still go to another.
                    _ => Error::ConnectTimeout,
                }
            }
        };
        lease.failed();
        Err(error)
    }

    async fn connect_http1(&self, lease: &Lease) -> Result<Box<http1::Connection>, Error> {
        let connector = self.connector.speaking(BackendProtocol::Http1);
        let stream = self.connect(lease, connector.connect()).await?;
        Ok(Box::new(http1::Connection::new(stream)))
    }

    async fn connect_http2(
        &self,
        lease: &Lease,
        pools: &Pools,
        has_body: bool,
    ) -> Result<Rc<http2::Connection>, Error> {
        let connector = self.connector.speaking(BackendProtocol::Http2);
        self.connect(lease, pools.http2.connect(&connector, has_body)).await
    }

    /// Begins the request on a pooled connection, or else on a new one.
    pub async fn open(&self, lease: &Lease, pools: &Pools, body: &RequestBody) -> Result<Transport, Error> {
        // Connecting is boxed, so that requests which find a pooled connection do not carry a handshake's state.
        if self.is_http2() {
            let connection = match pools.http2.take(!body.is_empty()) {
                Some(connection) => connection,
                None => rarely(|| self.connect_http2(lease, pools, !body.is_empty())).await?,
            };
            if !self.head.fields.contains(&UPGRADE) || connection.takes_websockets() {
                let stream =
                    http2::Stream::open(connection, self.head, body, &self.connector, self.expects_continue())?;
                return Ok(Transport::Http2(stream));
            }
        }
        let pooled = if self.may_reuse { pools.http1.take() } else { None };
        let mut connection = match pooled {
            Some(connection) => connection,
            None => rarely(|| self.connect_http1(lease)).await?,
        };
        connection.send(self.head, body, lease.address(), self.expects_continue());
        Ok(Transport::Http1(connection))
    }
}
