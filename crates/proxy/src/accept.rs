//! Accepts TCP connections, and hands each to the protocol that its listener speaks.

use std::{io, net::SocketAddr, rc::Rc, sync::Arc, time::Duration};

use bytes::BytesMut;
use portico_ir::{Family, Port};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::{Semaphore, oneshot},
    time::timeout,
};

use crate::{
    Stream, capture, http, proxy_protocol, relay,
    snapshot::PortSettings,
    tls::{self, Opened},
    worker::Worker,
};

pub(crate) async fn serve(
    worker: Rc<Worker>,
    port: Port,
    socket: std::net::TcpListener,
    mut stop: oneshot::Receiver<()>,
) -> io::Result<()> {
    let listener = TcpListener::from_std(socket)?;
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((stream, peer)) => dispatch(&worker, port, stream, peer),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    // Out of files or memory. Clients wait in the backlog meanwhile.
                    tracing::warn!(%port, %error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            },
            _ = &mut stop => break,
        }
    }
    // Closing the socket would reset the clients in its backlog.
    let listener = listener.into_std()?;
    for (stream, peer) in std::iter::from_fn(|| listener.accept().ok()).take(4096) {
        stream.set_nonblocking(true)?;
        dispatch(&worker, port, TcpStream::from_std(stream)?, peer);
    }
    Ok(())
}

/// A client's connection, before its protocol.
pub(crate) struct Accepted {
    pub worker: Rc<Worker>,
    pub port: Port,
    /// What a PROXY header said, if there was one.
    pub peer: SocketAddr,
    pub settings: Arc<PortSettings>,
    /// The Service that a captured connection was made to. `port` is then that Service's.
    pub destination: Option<SocketAddr>,
}

fn dispatch(worker: &Rc<Worker>, port: Port, stream: TcpStream, peer: SocketAddr) {
    let Some((family, settings)) = worker.snapshot().port(port) else {
        return;
    };
    let Ok(seat) = settings.seats.clone().map(Semaphore::try_acquire_owned).transpose() else {
        return worker.counters.connections_refused.increment();
    };
    let accepted = Accepted {
        worker: worker.clone(),
        port,
        peer: SocketAddr::new(peer.ip().to_canonical(), peer.port()),
        settings,
        destination: None,
    };
    worker.spawn_connection(async move {
        connection(accepted, family, stream).await;
        drop(seat);
    });
}

/// The steps before HTTP are boxed, so that an established connection does not keep their memory.
async fn connection(mut accepted: Accepted, family: Family, mut stream: TcpStream) {
    let (counters, patience) = (&accepted.worker.counters, accepted.settings.header_timeout);
    if accepted.settings.proxy_protocol.contains(accepted.peer.ip()) {
        match Box::pin(timeout(patience, proxy_protocol::read(&mut stream))).await {
            Ok(Ok(source)) => accepted.peer = source.unwrap_or(accepted.peer),
            _ => return counters.connections_refused.increment(),
        }
    }
    let opened = match family {
        Family::Opaque if accepted.worker.snapshot().is_sidecar => {
            return Box::pin(capture::serve(accepted, stream)).await;
        }
        Family::Http => Opened::Http(Stream::Left(stream), None),
        Family::Opaque => Opened::Bytes {
            stream: Stream::Left(stream),
            server_name: String::new(),
            hello: None,
        },
        Family::Tls => match Box::pin(timeout(patience, tls::accept(&accepted.worker, accepted.port, stream))).await {
            Ok(Ok(opened)) => opened,
            Ok(Err(error)) => {
                tracing::debug!(peer = %accepted.peer, %error, "TLS handshake failed");
                return counters.handshakes_failed.increment();
            }
            Err(_) => return counters.handshakes_failed.increment(),
        },
    };
    match opened {
        Opened::Http(stream, session) => http::serve(accepted, (stream, BytesMut::new()), session).await,
        Opened::Bytes {
            stream,
            server_name,
            hello,
        } => Box::pin(relay::serve(accepted, server_name, stream, hello)).await,
    }
}
