//! Serves one HTTP/2 connection, through h2. Each of its streams is served by a task of its own.

mod activity;
mod refusals;
mod socket;
mod stream;
mod tasks;

use std::{
    cell::RefCell,
    future::poll_fn,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use http::StatusCode;
use portico_http::Error;
use portico_net::{Alarm, Stream, limits};
use tokio::time::{Instant, timeout};

use self::{
    activity::{Activity, WaitFor},
    socket::Socket,
    stream::{Accepted, Shared},
};
use crate::{
    connection::Connection,
    drain::{self, Drain, DrainState},
    pipeline::Pipeline,
};

struct Http2Server {
    h2: h2::server::Connection<Socket, Bytes>,
    shared: Rc<Shared>,
    drain: Rc<Drain>,
    state: State,
    alarm: Alarm,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It has had no request yet, so a drain lets it have one.
    New,
    Serving,
    /// The client has been told to open no more streams.
    GoingAway,
}

/// `unread` is what has been read from the stream already.
pub(crate) async fn serve(
    connection: Connection,
    stream: Stream,
    unread: Bytes,
    pipeline: Rc<Pipeline>,
    drain: Rc<Drain>,
) {
    let activity = Rc::new(Activity::new(drain::current_task().await));
    let handshake = h2::server::Builder::new()
        .max_concurrent_streams(limits::CLIENT_STREAMS)
        .max_header_list_size(connection.settings.header_bytes as u32)
        .initial_window_size(256 << 10)
        .initial_connection_window_size(4 << 20)
        .max_send_buffer_size(128 << 10)
        .handshake(Socket::new(stream, unread, activity.clone()));
    let outcome = timeout(connection.settings.idle_timeout, handshake).await;
    let shared = Rc::new(Shared {
        connection,
        pipeline,
        activity,
        decoder: RefCell::default(),
    });
    let ended = match outcome {
        Ok(Ok(h2)) => {
            let mut server = Http2Server {
                h2,
                shared: shared.clone(),
                drain,
                state: State::New,
                alarm: Alarm::default(),
            };
            poll_fn(|cx| server.poll(cx)).await
        }
        Ok(Err(error)) => Err(error),
        Err(_) => Ok(()),
    };
    if ended.is_err_and(|error| is_protocol_error(&error)) {
        shared
            .pipeline
            .record_failure(&shared.connection, Error::InvalidHttp2, None);
    }
}

/// Whether h2 itself found fault with the client, rather than the client or the network ending things.
fn is_protocol_error(error: &h2::Error) -> bool {
    !error.is_remote() && error.reason().is_some_and(|reason| reason != h2::Reason::NO_ERROR)
}

impl Http2Server {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        loop {
            let accepted = self.poll_streams(cx);
            self.record_refusals();
            if accepted.is_ready() {
                return accepted;
            }
            if self.state == State::Serving && self.drain.state() != DrainState::Serving {
                self.go_away();
                continue;
            }
            let wait = self.shared.activity.wait();
            let deadline = self.deadline(wait);
            ready!(self.alarm.poll(cx, deadline));
            if wait != WaitFor::Requests || self.state == State::GoingAway {
                return Poll::Ready(Ok(()));
            }
            self.go_away();
        }
    }

    /// Stage 2. It moves the connection's frames too, and is ready when the connection has ended.
    fn poll_streams(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        while let Some((request, respond)) = ready!(self.h2.poll_accept(cx)).transpose()? {
            self.shared
                .activity
                .refusals
                .borrow_mut()
                .note_accepted(respond.stream_id().as_u32());
            tasks::start(Accepted::new(&self.shared, request, respond));
            if self.state == State::New {
                self.state = State::Serving;
            }
        }
        Poll::Ready(Ok(()))
    }

    fn record_refusals(&self) {
        let Shared {
            connection,
            pipeline,
            activity,
            ..
        } = &*self.shared;
        for error in activity.refusals.borrow_mut().take() {
            // It is the one refusal that h2 answers with a response.
            let status = (error == Error::HeadTooLarge).then_some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
            pipeline.record_failure(connection, error, status);
        }
    }

    fn go_away(&mut self) {
        self.h2.graceful_shutdown();
        self.state = State::GoingAway;
        self.shared.activity.touch();
    }

    fn deadline(&self, wait: WaitFor) -> Instant {
        let settings = &self.shared.connection.settings;
        let timeout = match wait {
            WaitFor::ClientToRead => settings.stall_timeout,
            WaitFor::Streams => limits::STREAM_IDLE,
            WaitFor::Requests if self.state == State::GoingAway => limits::HEADER_TIMEOUT,
            WaitFor::Requests => settings.idle_timeout,
        };
        self.shared.activity.since() + timeout
    }
}
