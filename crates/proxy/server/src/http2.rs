//! Serves one HTTP/2 connection, through h2. Each of its streams is served by a task of its own.

mod activity;
mod download;
mod refusals;
mod socket;
mod stream;
mod tasks;

use std::{
    cell::RefCell,
    future::poll_fn,
    pin::{Pin, pin},
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::Bytes;
use http::StatusCode;
use portico_http::{
    Error,
    http2::{self, Piece},
};
use portico_net::{
    Alarm, Stream,
    budget::{Account, Charge},
    limits, linger, until,
};
use tokio::{task::yield_now, time::Instant};

pub(crate) use self::tasks::end_idle_tasks;
use self::{
    activity::Activity,
    socket::{Socket, Wire},
    stream::{Accepted, Shared},
};
use crate::{
    connection::Connection,
    drain::{self, Drain},
    pipeline::Pipeline,
};

/// The connection's window covers so many streams' at first, and later grows to stay half of that ahead of them.
const WINDOW_STREAMS: u32 = 16;
/// h2's state for a stream, and its frames' places in the queue. It keeps the most that it has ever needed.
const STREAM_BYTES: usize = 1 << 10;

struct Http2Server<'a, 'w> {
    h2: h2::server::Connection<Socket<'a, 'w>, Piece>,
    wire: &'a RefCell<Wire<'w>>,
    shared: &'a Rc<Shared>,
    drain: &'a Drain,
    state: State,
    alarm: Alarm,
    /// The most that have been open at once.
    most_streams: u32,
    /// Set while it waits one turn before it writes.
    is_gathering: bool,
    charge: Charge,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    /// It has had no request yet, so a drain lets it have one.
    New,
    Serving,
    /// The client has been told to open no more streams, and has this long to agree once it has none.
    GoingAway(Duration),
}

/// What the connection is waiting for.
#[derive(Clone, Copy, PartialEq)]
enum Wait {
    ClientToRead,
    RestOfHead,
    Streams,
    Requests,
}

enum Ending {
    Closed,
    Failed(h2::Error),
    TimedOut(Wait),
}

/// `unread` is what has been read from the stream already.
pub(crate) async fn serve(
    connection: Connection,
    mut stream: Stream,
    unread: Bytes,
    pipeline: Rc<Pipeline>,
    drain: Rc<Drain>,
) {
    let shared = Rc::new(Shared {
        connection,
        pipeline,
        account: Account::current(),
        activity: Rc::new(Activity::new(drain::current_task().await)),
        decoder: RefCell::default(),
    });
    let Shared {
        connection, pipeline, ..
    } = &*shared;
    let wire = Wire::new(&mut stream, unread, &shared.activity);
    match serve_frames(wire, &shared, &drain).await {
        // The kernel would go on holding what the client has not taken.
        Ending::TimedOut(Wait::ClientToRead) => return stream.set_reset_on_close(true),
        Ending::TimedOut(Wait::RestOfHead) => pipeline.record_unfinished(connection, None),
        Ending::Failed(error) if is_protocol_error(&error) => {
            pipeline.record_failure(connection, Error::InvalidHttp2, None);
        }
        Ending::Closed | Ending::Failed(_) | Ending::TimedOut(_) => {}
    }
    linger::close(&mut stream, connection.settings.stall_timeout, limits::HTTP2_LINGER).await;
}

async fn serve_frames(wire: Wire<'_>, shared: &Rc<Shared>, drain: &Drain) -> Ending {
    let wire = &RefCell::new(wire);
    let settings = &shared.connection.settings;
    let mut handshake = h2::server::Builder::new()
        .max_concurrent_streams(limits::CLIENT_STREAMS)
        .enable_connect_protocol()
        .max_header_list_size(settings.header_bytes as u32)
        .initial_window_size(limits::STREAM_WINDOW)
        .initial_connection_window_size(WINDOW_STREAMS * limits::STREAM_WINDOW)
        .max_send_buffer_size(http2::SEND_BUFFER_BYTES)
        .data_frame_budget(http2::DATA_FRAME_BUDGET)
        // Frames still come for streams that we have reset, and are no error.
        .max_concurrent_reset_streams(limits::CLIENT_STREAMS as usize)
        .handshake(Socket(wire));
    let handshake = poll_fn(|cx| {
        let polled = Pin::new(&mut handshake).poll(cx);
        // A failure shows again when the socket is next used.
        let _ = wire.borrow_mut().poll_flush(cx);
        polled
    });
    let h2 = match until(Some(Instant::now() + settings.header_timeout), pin!(handshake)).await {
        Some(Ok(h2)) => h2,
        Some(Err(error)) => return Ending::Failed(error),
        None => return Ending::TimedOut(Wait::Requests),
    };
    let mut server = Http2Server {
        h2,
        wire,
        shared,
        drain,
        state: State::New,
        alarm: Alarm::default(),
        most_streams: 0,
        is_gathering: false,
        charge: Charge::default(),
    };
    poll_fn(|cx| server.poll(cx)).await
}

/// Whether h2 itself found fault with the client, rather than the client or the network ending things.
fn is_protocol_error(error: &h2::Error) -> bool {
    !error.is_remote() && error.reason().is_some_and(|reason| reason != h2::Reason::NO_ERROR)
}

impl Http2Server<'_, '_> {
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Ending> {
        ready!(self.poll_gathered(cx));
        let activity = &self.shared.activity;
        activity.input.borrow_mut().begin_turn();
        loop {
            let accepted = self.poll_streams(cx);
            self.record_refusals();
            if let Poll::Ready(outcome) = accepted {
                return Poll::Ready(outcome.map_or_else(Ending::Failed, |()| Ending::Closed));
            }
            if let Poll::Ready(Err(_)) = self.wire.borrow_mut().poll_flush(cx) {
                return Poll::Ready(Ending::Closed);
            }
            self.wire
                .borrow()
                .watch_blockage(cx, self.shared.connection.settings.stall_timeout);
            self.charge.set(self.most_streams as usize * STREAM_BYTES);
            activity.count_unwritten_heads();
            if self.state == State::Serving && self.drain.asks_to_reconnect(&self.shared.connection) {
                self.go_away(limits::HEADER_TIMEOUT);
                continue;
            }
            let (wait, deadline) = self.next_deadline();
            ready!(self.alarm.poll(cx, deadline));
            if wait != Wait::Requests || matches!(self.state, State::GoingAway(_)) {
                activity.failure.set(Some(Error::ClientTimeout));
                return Poll::Ready(Ending::TimedOut(wait));
            }
            self.go_away(self.shared.connection.settings.idle_timeout / 20);
        }
    }

    /// When some streams have a response and others wait for theirs, those get one turn to join the same write.
    fn poll_gathered(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let activity = &self.shared.activity;
        self.is_gathering = !self.is_gathering && activity.streams() > 0 && activity.has_unwritten_heads();
        if self.is_gathering {
            // tokio looks at the sockets before it comes back to a task that has yielded.
            return pin!(yield_now()).poll(cx);
        }
        Poll::Ready(())
    }

    /// Stage 2. It moves the connection's frames too, and is ready when the connection has ended.
    fn poll_streams(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), h2::Error>> {
        let activity = &self.shared.activity;
        while let Some((request, respond)) = ready!(self.h2.poll_accept(cx)).transpose()? {
            activity
                .refusals
                .borrow_mut()
                .note_accepted(respond.stream_id().as_u32());
            tasks::start(Accepted::new(self.shared, request, respond));
            if self.state == State::New {
                self.state = State::Serving;
            }
            if activity.streams() > self.most_streams {
                self.most_streams = activity.streams();
                self.widen_window();
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Uploads that are stuck must never use up the window that the others need.
    fn widen_window(&mut self) {
        let streams = self.most_streams.min(2 * limits::CLIENT_STREAMS) + WINDOW_STREAMS / 2;
        if streams > WINDOW_STREAMS {
            self.h2.set_target_window_size(streams * limits::STREAM_WINDOW);
        }
    }

    fn record_refusals(&self) {
        let Shared {
            connection,
            pipeline,
            activity,
            ..
        } = &**self.shared;
        for error in activity.refusals.borrow_mut().take() {
            // It is the one refusal that h2 answers with a response.
            let status = (error == Error::HeadTooLarge).then_some(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE);
            pipeline.record_failure(connection, error, status);
        }
    }

    fn go_away(&mut self, timeout: Duration) {
        self.h2.graceful_shutdown();
        self.state = State::GoingAway(timeout);
        self.shared.activity.touch();
    }

    fn next_deadline(&self) -> (Wait, Instant) {
        let settings = &self.shared.connection.settings;
        let activity = &self.shared.activity;
        let (wait, deadline) = match (activity.blocked_since(), self.state) {
            (Some(since), _) => (Wait::ClientToRead, since + settings.stall_timeout),
            _ if activity.streams() > 0 => (Wait::Streams, activity.since() + limits::STREAM_IDLE),
            (None, State::GoingAway(timeout)) => (Wait::Requests, activity.since() + timeout),
            (None, _) => (Wait::Requests, activity.since() + settings.idle_timeout),
        };
        match activity.input.borrow().head_since() {
            Some(since) if since + settings.header_timeout < deadline => {
                (Wait::RestOfHead, since + settings.header_timeout)
            }
            _ => (wait, deadline),
        }
    }
}
