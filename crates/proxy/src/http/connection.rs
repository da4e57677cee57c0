//! Serves one client's connection: tells the protocol, enforces the timeouts, and closes politely.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    task::{Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use hyper::{
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::TokioIo;
use tokio::{
    io::{AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::{Instant, timeout},
};

use super::{
    client::{Client, Socket},
    handler,
};
use crate::{Stream, accept::Accepted, alarm::Alarm, limits, relay, tls, worker::Phase};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";
const REST: Duration = Duration::from_millis(100);

/// The stream comes with what has been read from it already.
pub(crate) async fn serve(accepted: Accepted, (mut stream, start): (Stream, BytesMut), tls: Option<Box<tls::Session>>) {
    let (is_http2, unread) = match &tls {
        Some(session) => (session.is_http2, Bytes::new()),
        None => match timeout(accepted.settings.header_timeout, read_preface(&mut stream, start)).await {
            Ok(Some(start)) => (start.starts_with(HTTP2_PREFACE), start),
            _ => return,
        },
    };
    let Some(client) = Client::new(accepted, tls, is_http2).map(Rc::new) else { return };
    let socket = Socket { stream, unread, client: client.clone() };
    if is_http2 { Box::pin(serve_http2(&client, socket)).await } else { serve_http1(&client, socket).await }
}

/// Reads until it is clear whether the client speaks HTTP/2.
async fn read_preface(stream: &mut Stream, mut start: BytesMut) -> Option<Bytes> {
    start.reserve(1024);
    while start.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&start) {
        stream.read_buf(&mut start).await.ok().filter(|count| *count > 0)?;
    }
    Some(start.freeze())
}

/// While the connection rests, it has none of hyper's buffers, which are most of its memory.
async fn serve_http1(client: &Rc<Client>, mut socket: Socket) {
    while let Some(resting) = Box::pin(serve_requests(client, socket)).await {
        socket = resting;
        client.heads.iter().for_each(|heads| drop(heads.take()));
        let is_closing = Cell::new(false);
        let input = poll_fn(|cx| match is_closing.get() {
            true => Pin::new(&mut socket).poll_shutdown(cx).map(|_| false),
            false => socket.poll_input(cx),
        });
        if !matches!(drive(client, pin!(input), |_| is_closing.set(true), None).await, Outcome::Ended(true)) {
            return;
        }
    }
}

/// Returns the socket if the client has paused between requests.
async fn serve_requests(client: &Rc<Client>, socket: Socket) -> Option<Socket> {
    let mut connection = http1::Builder::new()
        .header_read_timeout(None)
        .max_header_size(client.settings.header_bytes)
        .max_buf_size(client.settings.header_bytes.max(128 << 10) * 2)
        .serve_connection(TokioIo::new(socket), service_fn(|request| handler::handle(client, request)));
    let outcome = drive(client, Pin::new(&mut connection), http1::Connection::graceful_shutdown, Some(REST)).await;
    let parts = connection.into_parts();
    let mut stream = match outcome {
        Outcome::Ended(_) => parts.io.into_inner().stream,
        Outcome::Resting => return Some(parts.io.into_inner()),
        Outcome::TimedOut => return None,
    };
    if let Some(mut exchange) = client.upgraded.take() {
        if let Some(backend) = exchange.detach() {
            Box::pin(relay::run((stream, parts.read_buf), backend, limits::STREAM_IDLE)).await;
        }
    } else if client.has_unread_input() {
        let discard = async {
            stream.shutdown().await?;
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
        };
        let _ = Box::pin(timeout(limits::LINGER, discard)).await;
    }
    None
}

#[derive(Clone)]
struct LocalExecutor;

impl<F: Future + 'static> hyper::rt::Executor<F> for LocalExecutor {
    fn execute(&self, future: F) {
        tokio::task::spawn_local(future);
    }
}

async fn serve_http2(client: &Rc<Client>, socket: Socket) {
    let connection = http2::Builder::new(LocalExecutor)
        .max_concurrent_streams(limits::CLIENT_STREAMS)
        .max_header_list_size(client.settings.header_bytes as u32)
        .initial_stream_window_size(256 << 10)
        .initial_connection_window_size(4 << 20)
        .max_send_buf_size(128 << 10)
        .serve_connection(TokioIo::new(socket), service_fn(|request| handler::handle(client, request)));
    drive(client, pin!(connection), http2::Connection::graceful_shutdown, None).await;
}

enum Outcome<T> {
    Ended(T),
    Resting,
    TimedOut,
}

/// Runs a connection to its end, or until it has been idle for `rest`.
async fn drive<C: Future>(
    client: &Client,
    mut connection: Pin<&mut C>,
    close: impl Fn(Pin<&mut C>),
    rest: Option<Duration>,
) -> Outcome<C::Output> {
    let (mut alarm, mut since, mut checks) = (Alarm::default(), Instant::now(), 1);
    let (mut is_closing, mut is_idle) = (false, false);
    poll_fn(|cx| {
        loop {
            if let Poll::Ready(output) = connection.as_mut().poll(cx) {
                return Poll::Ready(Outcome::Ended(output));
            }
            // Closing an idle HTTP/1.1 connection races with the client's next request, so that comes last.
            let from = if client.heads.is_some() { Phase::Closing } else { Phase::Draining };
            let is_drained = client.worker.phase.get() >= from && client.has_served.get() && !client.has_partial_head();
            if !is_closing && (is_drained || is_idle) {
                close(connection.as_mut());
                is_closing = true;
                client.is_active.set(true);
                continue;
            }
            if client.is_active.take() {
                (since, checks) = (Instant::now(), 1);
            }
            // HTTP/2 requests end in other tasks, so a long wait is looked at again from time to time.
            let (patience, would_be_idle) = if is_closing && client.in_flight.get() == 0 {
                (limits::HEADER_TIMEOUT, false)
            } else {
                client.patience()
            };

            if let Some(rest) = rest.filter(|rest| would_be_idle && *rest < patience && !client.has_unread_input()) {
                return alarm.poll(cx, since + rest).map(|()| Outcome::Resting);
            }
            let wait = patience.min(client.settings.idle_timeout * checks);
            ready!(alarm.poll(cx, since + wait));
            (checks, is_idle) = (checks + 1, would_be_idle);
            if wait == patience && !is_idle {
                return Poll::Ready(Outcome::TimedOut);
            }
        }
    })
    .await
}
