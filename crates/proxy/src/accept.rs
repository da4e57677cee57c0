//! Accepts TCP connections, and hands each to the protocol that its listener speaks.

use std::{io, net::SocketAddr, rc::Rc, time::Duration};

use portico_ir::{Family, Port};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::oneshot,
    time::timeout,
};

use crate::{
    Stream, http, limits, relay,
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

fn dispatch(worker: &Rc<Worker>, port: Port, stream: TcpStream, peer: SocketAddr) {
    let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
    let owned = worker.clone();
    match worker.snapshot().family(port) {
        Some(Family::Http) => worker.spawn_connection(http::serve(owned, port, peer, Stream::Left(stream), None)),
        Some(Family::Tls) => worker.spawn_connection(serve_tls(owned, port, stream, peer)),
        Some(Family::Opaque) => {
            worker.spawn_connection(relay::serve(owned, port, String::new(), Stream::Left(stream), None))
        }
        None => {}
    }
}

async fn serve_tls(worker: Rc<Worker>, port: Port, stream: TcpStream, peer: SocketAddr) {
    // Boxed, so that an established connection does not keep the handshake's memory.
    match Box::pin(timeout(limits::HEADER_TIMEOUT, tls::accept(&worker, port, stream))).await {
        Ok(Ok(Opened::Https(stream, session))) => http::serve(worker, port, peer, stream, Some(session)).await,
        Ok(Ok(Opened::Bytes { stream, server_name, hello })) => {
            Box::pin(relay::serve(worker, port, server_name, stream, hello)).await
        }
        Ok(Err(error)) => {
            tracing::debug!(%peer, %error, "TLS handshake failed");
            worker.counters.handshakes_failed.increment();
        }
        Err(_) => worker.counters.handshakes_failed.increment(),
    }
}
