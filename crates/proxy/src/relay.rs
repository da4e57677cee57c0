//! Carries bytes between a client and a backend: TCPRoute, TLSRoute and upgraded HTTP connections.

use std::{
    cell::RefCell,
    future::poll_fn,
    io,
    mem::take,
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::{
    Stream,
    accept::Accepted,
    alarm::Alarm,
    clock::roughly_now,
    error::Error,
    gate::Gate,
    limits,
    observe::{Record, Trail},
    snapshot::Backend,
    upstream::{self, Lease},
};

thread_local! {
    /// All of a thread's connections pass through it, so it stays in the cache.
    static SPACE: RefCell<Box<[u8]>> = RefCell::new(vec![0; 64 << 10].into());
}

/// `hello` is the start of a TLS connection that is passed through.
pub(crate) async fn serve(accepted: Accepted, server_name: String, client: Stream, hello: Option<Bytes>) {
    let mut record = Record::of_connection(
        &accepted.worker,
        accepted.peer.ip(),
        accepted.port.number,
        server_name.as_bytes(),
    );
    match Box::pin(connect(&accepted, &server_name, hello.is_some(), record.as_deref_mut())).await {
        Ok((backend, _lease)) => {
            run(
                (client, hello.unwrap_or_default()),
                (backend, Bytes::new()),
                limits::STREAM_IDLE,
            )
            .await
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
    let (addresses, hash) = (
        worker.upstreams.addresses(backend).await,
        upstream::hash(backend, None, Some(client)),
    );
    let patience = backend.connect_timeout(connect_ms);
    let addresses = if only.is_some() { only.as_slice() } else { &addresses };
    let mut tried = Vec::new();
    loop {
        let turn = backend.wait_for_turn(None).await?;
        let lease = worker
            .upstreams
            .pick(backend, addresses, &tried, hash)
            .ok_or(Error::NoEndpoints)?
            .holding(turn);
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
    let [(mut client, mut up), (mut backend, mut down)] = [client, backend].map(|(stream, unsent)| {
        (
            stream,
            Flow {
                unsent,
                state: State::Open,
                has_moved: false,
            },
        )
    });
    let (mut alarm, mut since) = (Alarm::default(), roughly_now());
    poll_fn(|cx| {
        match (
            up.poll(cx, &mut client, &mut backend),
            down.poll(cx, &mut backend, &mut client),
        ) {
            (Poll::Ready(_), Poll::Ready(_)) | (Poll::Ready(Err(_)), _) | (_, Poll::Ready(Err(_))) => {
                return Poll::Ready(());
            }
            _ if take(&mut up.has_moved) | take(&mut down.has_moved) => since = roughly_now(),
            _ => {}
        }
        alarm.poll(cx, since + idle)
    })
    .await;
}

/// One direction. Unlike with tokio's `copy`, it has no buffer of its own unless the receiver lags.
struct Flow {
    unsent: Bytes,
    state: State,
    has_moved: bool,
}

#[derive(PartialEq)]
enum State {
    Open,
    Closing,
    Closed,
}

impl Flow {
    fn poll(&mut self, cx: &mut Context<'_>, from: &mut Stream, to: &mut Stream) -> Poll<io::Result<()>> {
        while self.state == State::Open {
            if !self.unsent.is_empty() {
                let count = ready!(poll_send(cx, to, &self.unsent))?;
                (self.unsent, self.has_moved) = (self.unsent.slice(count..), true);
            } else if SPACE
                .with_borrow_mut(|space| self.poll_pass(cx, from, to, space))?
                .is_pending()
            {
                ready!(Pin::new(to).poll_flush(cx))?;
                return Poll::Pending;
            }
        }
        if self.state == State::Closing {
            ready!(Pin::new(to).poll_shutdown(cx))?;
            self.state = State::Closed;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_pass(
        &mut self,
        cx: &mut Context<'_>,
        from: &mut Stream,
        to: &mut Stream,
        space: &mut [u8],
    ) -> Poll<io::Result<()>> {
        let mut buffer = ReadBuf::new(space);
        // Many TLS peers half-close without a close_notify.
        ready!(Pin::new(from).poll_read(cx, &mut buffer)).or_else(|error| {
            if error.kind() == io::ErrorKind::UnexpectedEof {
                Ok(())
            } else {
                Err(error)
            }
        })?;
        self.has_moved = true;
        match buffer.filled() {
            [] => self.state = State::Closing,
            data => {
                let count = if let Poll::Ready(count) = poll_send(cx, to, data)? {
                    count
                } else {
                    0
                };
                self.unsent = Bytes::copy_from_slice(&data[count..]);
            }
        }
        Poll::Ready(Ok(()))
    }
}

fn poll_send(cx: &mut Context<'_>, to: &mut Stream, data: &[u8]) -> Poll<io::Result<usize>> {
    let count = ready!(Pin::new(to).poll_write(cx, data))?;
    Poll::Ready(if count == 0 {
        Err(io::ErrorKind::WriteZero.into())
    } else {
        Ok(count)
    })
}
