//! Opens connections to endpoints.

use std::{net::SocketAddr, time::Duration};

use portico_http::Error;
use portico_net::{Counter, Stream, socket, tls};
use tokio::time::timeout;

/// One thread's.
#[derive(Debug, Default)]
#[repr(align(128))]
pub struct Counters {
    pub connections: Counter,
    pub retries: Counter,
}

/// All that is needed to reach one endpoint.
#[derive(Clone, Copy)]
pub(crate) struct Connector<'a> {
    pub address: SocketAddr,
    pub tls: Option<&'a tls::Connector>,
    pub timeout: Duration,
    pub counters: &'a Counters,
}

impl Connector<'_> {
    pub async fn connect(&self) -> Result<Stream, Error> {
        self.within_timeout(self.open()).await
    }

    pub async fn within_timeout<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        timeout(self.timeout, work).await.unwrap_or(Err(Error::ConnectTimeout))
    }

    /// It has no timeout of its own, for a caller with more to do under the same one.
    pub async fn open(&self) -> Result<Stream, Error> {
        let socket = socket::connect_tcp(self.address)
            .await
            .map_err(|cause| self.failed(Error::ConnectFailed, &cause))?;
        self.counters.connections.increment();
        match self.tls {
            Some(tls) => tls
                .connect(socket)
                .await
                .map_err(|cause| self.failed(Error::BackendTls, &cause)),
            None => Ok(Stream::Plain(socket)),
        }
    }

    fn failed(&self, error: Error, cause: &std::io::Error) -> Error {
        tracing::debug!(address = %self.address, error = %cause, "{error}");
        error
    }
}
