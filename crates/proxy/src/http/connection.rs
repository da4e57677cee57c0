//! Serves one client's connection: tells the protocol, enforces the timeouts, and closes politely.

use std::{
    future::poll_fn,
    pin::Pin,
    rc::Rc,
    task::{Poll, ready},
    time::Duration,
};

use bytes::{Bytes, BytesMut};
use tokio::{io::AsyncReadExt, time::timeout};

use super::{client::Client, http1, http2, socket::Socket};
use crate::{Stream, accept::Accepted, alarm::Alarm, clock::roughly_now, limits, tls, worker::Phase};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n";

/// The stream comes with what has been read from it already.
pub(crate) async fn serve(accepted: Accepted, (mut stream, start): (Stream, BytesMut), tls: Option<Box<tls::Session>>) {
    let (is_http2, unread) = match &tls {
        Some(session) => (session.is_http2, Bytes::new()),
        None => match timeout(accepted.settings.header_timeout, read_preface(&mut stream, start)).await {
            Ok(Some(start)) => (start.starts_with(HTTP2_PREFACE), start),
            _ => return,
        },
    };
    let Some(client) = Client::new(accepted, tls, is_http2).map(Rc::new) else {
        return;
    };
    let socket = Socket {
        stream,
        unread,
        client: client.clone(),
    };
    if is_http2 {
        Box::pin(http2::serve(&client, socket)).await
    } else {
        http1::serve(&client, socket).await
    }
}

/// Reads until it is clear whether the client speaks HTTP/2.
async fn read_preface(stream: &mut Stream, mut start: BytesMut) -> Option<Bytes> {
    start.reserve(1024);
    while start.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&start) {
        stream.read_buf(&mut start).await.ok().filter(|count| *count > 0)?;
    }
    Some(start.freeze())
}

pub(super) enum Outcome<T> {
    Ended(T),
    Resting,
    TimedOut,
}

/// Runs a connection to its end, or until it has been idle for `rest`.
pub(super) async fn drive<C: Future>(
    client: &Client,
    mut connection: Pin<&mut C>,
    close: impl Fn(Pin<&mut C>),
    rest: Option<Duration>,
) -> Outcome<C::Output> {
    let (mut alarm, mut since, mut checks) = (Alarm::default(), roughly_now(), 1);
    let (mut is_closing, mut is_idle) = (false, false);
    poll_fn(|cx| {
        loop {
            if let Poll::Ready(output) = connection.as_mut().poll(cx) {
                return Poll::Ready(Outcome::Ended(output));
            }
            // Closing an idle HTTP/1.1 connection races with the client's next request, so that comes last.
            let from = if client.heads.is_some() {
                Phase::Closing
            } else {
                Phase::Draining
            };
            let is_drained = client.worker.phase.get() >= from && client.has_served.get() && !client.has_partial_head();
            if !is_closing && (is_drained || is_idle) {
                close(connection.as_mut());
                is_closing = true;
                client.is_active.set(true);
                continue;
            }
            if client.is_active.take() {
                (since, checks) = (roughly_now(), 1);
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
