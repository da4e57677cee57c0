//! Opens connections to endpoints.

use std::{io, net::SocketAddr, time::Duration};

use portico_http::Error;
use portico_net::{Counter, Stream, budget::OpenFile, socket, tls};
use tokio::{net::TcpStream, time::timeout};

use crate::{failures, preamble::Preamble};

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
    pub preamble: Option<Preamble<'a>>,
    pub tls: Option<&'a tls::Connector>,
    pub timeout: Duration,
    pub counters: &'a Counters,
}

impl Connector<'_> {
    pub async fn connect(&self) -> Result<Stream, Error> {
        self.within_timeout(self.open()).await
    }

    pub async fn within_timeout<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let Ok(outcome) = timeout(self.timeout, work).await else {
            failures::report(self.address, Error::ConnectTimeout, None);
            return Err(Error::ConnectTimeout);
        };
        outcome
    }

    async fn open_socket(&self) -> io::Result<TcpStream> {
        let mut socket = socket::connect_tcp(self.address).await?;
        if let Some(preamble) = self.preamble {
            Box::pin(preamble.send(&mut socket)).await?;
        }
        Ok(socket)
    }

    /// It has no timeout of its own, for a caller with more to do under the same one.
    pub async fn open(&self) -> Result<Stream, Error> {
        let file = OpenFile::count();
        let socket = match self.open_socket().await {
            Ok(socket) => socket,
            Err(cause) if socket::is_out_of_files(&cause) => return Err(Error::OutOfFiles),
            Err(cause) => {
                failures::report(self.address, Error::ConnectFailed, Some(&cause));
                return Err(Error::ConnectFailed);
            }
        };
        self.counters.connections.increment();
        let Some(tls) = self.tls else {
            return Ok(Stream::plain(socket).counted_as(file));
        };
        match tls.connect(socket).await {
            Ok(stream) => Ok(stream.counted_as(file)),
            Err(cause) => {
                let text = tls::explain_backend_failure(&cause);
                failures::report_as(self.address, Error::BackendTls, text, Some(&cause));
                Err(Error::BackendTls)
            }
        }
    }
}
