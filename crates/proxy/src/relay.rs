//! Carries bytes between a client and a backend: TCPRoute, TLSRoute and upgraded HTTP connections.

use std::{
    cell::Cell,
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::{Buf, Bytes};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::Instant,
};

use crate::{
    Stream,
    accept::Accepted,
    alarm::Alarm,
    error::Error,
    gate::Gate,
    limits,
    observe::{Record, Trail},
    snapshot::Backend,
    upstream::{self, Lease},
};

const BUFFER: usize = 16 << 10;

/// `hello` is the start of a TLS connection that is passed through.
pub(crate) async fn serve(accepted: Accepted, server_name: String, client: Stream, hello: Option<Bytes>) {
    let mut record =
        Record::of_connection(&accepted.worker, accepted.peer.ip(), accepted.port.number, server_name.as_bytes());
    match Box::pin(connect(&accepted, &server_name, hello.is_some(), record.as_deref_mut())).await {
        Ok((backend, _lease)) => {
            run((client, hello.unwrap_or_default()), (backend, Bytes::new()), limits::STREAM_IDLE).await
        }
        Err(error) => {
            record.iter_mut().for_each(|record| record.error = Some(error));
            accepted.worker.report(error, accepted.peer.ip())
        }
    }
}

async fn connect(
    accepted: &Accepted,
    server_name: &str,
    is_encrypted: bool,
    record: Option<&mut Record>,
) -> Result<(Stream, Lease), Error> {
    let (worker, client) = (&accepted.worker, accepted.peer.ip());
    let snapshot = worker.snapshot();
    let (listener, rule) = snapshot.admit_stream(accepted.port, server_name, client)?;
    let trail = record.map(|record| {
        record.rule = Some(rule.clone());
        &record.trail
    });
    let backend = snapshot.choose_backend(rule)?;
    let (mut backend, connect_ms) = (backend.clone(), listener.settings.backend_timeouts.connect_ms);
    let Some(mut ticket) = backend.gate.as_ref().map(Gate::enter) else {
        return dial(accepted, (&backend, None), connect_ms, is_encrypted, trail).await;
    };
    loop {
        let only;
        (backend, only) = ticket.wait(worker, backend, None, None).await?;
        match dial(accepted, (&backend, only), connect_ms, is_encrypted, trail).await {
            Ok((stream, mut lease)) => {
                lease.ticket = Some(ticket.into());
                return Ok((stream, lease));
            }
            Err(Error::ConnectFailed | Error::ConnectTimeout) => ticket.refused(&backend, only),
            Err(error) => return Err(error),
        }
    }
}

async fn dial(
    accepted: &Accepted,
    (backend, only): (&Backend, Option<SocketAddr>),
    connect_ms: Option<u64>,
    is_encrypted: bool,
    trail: Option<&Trail>,
) -> Result<(Stream, Lease), Error> {
    let (worker, client) = (&accepted.worker, accepted.peer.ip());
    let (addresses, hash) = (worker.upstreams.addresses(backend).await, upstream::hash(backend, None, Some(client)));
    let patience = backend.connect_timeout(connect_ms);
    let addresses = if only.is_some() { only.as_slice() } else { &addresses };
    let mut tried = Vec::new();
    loop {
        let turn = backend.wait_for_turn(None).await?;
        let lease = worker.upstreams.pick(backend, addresses, &tried, hash).ok_or(Error::NoEndpoints)?.holding(turn);
        trail.inspect(|trail| trail.attempt(lease.address()));
        let tls = backend.tls.as_deref().filter(|_| !is_encrypted);
        match upstream::connect(worker, lease.address(), tls, patience).await {
            Ok(stream) => {
                lease.succeeded();
                return Ok((stream, lease));
            }
            Err(error) => {
                lease.failed();
                tried.push(lease.address());
                if tried.len() >= addresses.len().min(1 + limits::FAILOVERS as usize) {
                    return Err(error);
                }
            }
        }
    }
}

/// Each side comes with what has been read from it already. Closing one direction leaves the other open.
pub(crate) async fn run(client: (Stream, Bytes), backend: (Stream, Bytes), idle: Duration) {
    let active = Cell::new(true);
    let side = |(stream, unread)| Side { stream, unread, active: &active };
    let (mut client, mut backend) = (side(client), side(backend));
    let mut copy = pin!(tokio::io::copy_bidirectional_with_sizes(&mut client, &mut backend, BUFFER, BUFFER));
    let (mut alarm, mut since) = (Alarm::default(), Instant::now());
    poll_fn(|cx| {
        if copy.as_mut().poll(cx).is_ready() {
            return Poll::Ready(());
        }
        if active.take() {
            since = Instant::now();
        }
        alarm.poll(cx, since + idle)
    })
    .await;
}

struct Side<'a> {
    stream: Stream,
    unread: Bytes,
    active: &'a Cell<bool>,
}

impl AsyncRead for Side<'_> {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if !self.unread.is_empty() {
            let count = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..count]);
            self.unread.advance(count);
            return Poll::Ready(Ok(()));
        }
        let result = ready!(Pin::new(&mut self.stream).poll_read(cx, buffer));
        self.active.set(true);
        // Many TLS peers half-close without a close_notify.
        Poll::Ready(
            result.or_else(|error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(()) } else { Err(error) }),
        )
    }
}

impl AsyncWrite for Side<'_> {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(cx, data)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
