//! Serves one HTTP/1 connection. Its requests are decoded, answered and encoded one after the other, in its own task.

mod download;
mod responder;
mod socket;

use std::{
    cell::RefCell,
    future::poll_fn,
    mem,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use portico_http::{
    Refusal, RequestBody,
    http1::{BodyDecoder, DecodedRequest, RequestDecoder, unfinished_head},
};
use portico_net::{
    Alarm, Stream,
    budget::{self, Charge},
    limits, linger, rarely, roughly_now, turn,
};
use portico_upstream::Exchange;
use tokio::time::{Instant, timeout};

use self::{
    responder::{Ending, Http1Responder},
    socket::{Socket, Upload},
};
use crate::{
    connection::Connection,
    drain::{Drain, DrainState},
    pipeline::{Pipeline, Request},
};

/// While it waits for a request, it holds no buffer, and none of a request's state.
pub(crate) struct Http1Server {
    connection: Connection,
    pipeline: Rc<Pipeline>,
    drain: Rc<Drain>,
    /// A request's body reads from it too.
    socket: Rc<RefCell<Socket>>,
    decoder: RequestDecoder,
    alarm: Alarm,
}

enum State {
    /// Waits for a request's head.
    Waiting(Wait),
    /// Reads the rest of a body that nobody wanted, so that the connection can go on.
    Discarding,
    /// Relays bytes, after a 101.
    Upgraded(Box<Exchange>),
    /// Closes politely, so that the last response arrives whole. It waits this long for a silent client to close too.
    Closing(Duration),
    Closed,
}

/// A wait for a head, with its deadline.
#[derive(Clone, Copy)]
enum Wait {
    /// No byte of it has come, and the connection has had a request before.
    Idle(Instant),
    /// It has begun, or it is the connection's first. Trickling does not put the deadline off.
    Head(Instant),
}

enum HeadOutcome {
    Request(DecodedRequest),
    Refusal(Refusal),
    /// The head was begun, and not finished in time.
    TimedOut,
    /// The client has closed, or has been idle for long enough.
    Nothing,
}

impl Http1Server {
    /// `unread` is what has been read from the stream already.
    pub fn new(
        connection: Connection,
        stream: Stream,
        unread: BytesMut,
        pipeline: Rc<Pipeline>,
        drain: Rc<Drain>,
    ) -> Self {
        Self {
            socket: Rc::new(RefCell::new(Socket::new(stream, unread))),
            decoder: RequestDecoder::new(connection.settings.header_bytes),
            alarm: Alarm::default(),
            connection,
            pipeline,
            drain,
        }
    }

    /// All but waiting is boxed, so that an idle connection's task stays small. A future would have room for three
    /// copies of a `self` that is not boxed.
    pub async fn serve(mut self: Box<Self>) {
        let mut state = State::Waiting(Wait::Head(roughly_now() + self.connection.settings.header_timeout));
        loop {
            state = match state {
                State::Waiting(mut wait) => {
                    let head_outcome = poll_fn(|cx| self.poll_head(cx, &mut wait)).await;
                    // With the box made first, the future is built in it. `Box::pin` would copy its kilobytes there.
                    Box::into_pin(Box::write(Box::new_uninit(), self.answer(head_outcome))).await
                }
                State::Discarding => rarely(|| self.discard_body()).await,
                State::Upgraded(exchange) => return rarely(|| self.relay(exchange)).await,
                State::Closing(quiet) => return rarely(|| self.close(quiet)).await,
                State::Closed => return,
            };
        }
    }

    fn idle(&self) -> State {
        budget::set_idle(true);
        State::Waiting(Wait::Idle(roughly_now() + self.connection.settings.idle_timeout))
    }

    /// Stage 2.
    fn poll_head(&mut self, cx: &mut Context<'_>, wait: &mut Wait) -> Poll<HeadOutcome> {
        let mut socket = self.socket.borrow_mut();
        // A pipelined request needs no read, and would not count against the task's turn.
        if !socket.input.unread.is_empty() {
            ready!(turn::poll_step(cx));
        }
        loop {
            match self.decoder.decode(&mut socket.input.unread) {
                Ok(Some(request)) => return Poll::Ready(HeadOutcome::Request(request)),
                Ok(None) => {}
                Err(refusal) => return Poll::Ready(HeadOutcome::Refusal(refusal)),
            }
            match socket.poll_fill(cx) {
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(_) => return Poll::Ready(HeadOutcome::Nothing),
                Poll::Pending => break,
            }
        }
        // Empty lines before a head have been dropped, so they do not count as its beginning.
        let has_begun = !socket.input.unread.is_empty();
        socket.input.release();
        if has_begun && matches!(wait, Wait::Idle(_)) {
            *wait = Wait::Head(roughly_now() + self.connection.settings.header_timeout);
        }
        match *wait {
            // Closing an idle connection races with the client's next request, so it is left until accepting has stopped.
            Wait::Idle(_) if self.drain.state() == DrainState::Closing => {}
            Wait::Idle(deadline) | Wait::Head(deadline) => ready!(self.alarm.poll(cx, deadline)),
        }
        Poll::Ready(if has_begun {
            HeadOutcome::TimedOut
        } else {
            HeadOutcome::Nothing
        })
    }

    async fn answer(&mut self, head_outcome: HeadOutcome) -> State {
        let settings = &self.connection.settings;
        let mut responder = Http1Responder::new(&self.socket, &mut self.alarm, &self.connection, &self.drain);
        let mut charge = Charge::default();
        let decoded = match head_outcome {
            HeadOutcome::Request(DecodedRequest {
                head,
                framing,
                is_persistent,
            }) => {
                budget::set_idle(false);
                charge.set(limits::REQUEST_BYTES + head.footprint() + self.socket.borrow().input.excess_allocation());
                responder.version = head.version;
                responder.is_persistent = is_persistent;
                self.socket.borrow_mut().body = BodyDecoder::new(framing);
                let body =
                    RequestBody::from_client(Upload(self.socket.clone()), framing.length(), settings.stall_timeout);
                Ok(Request::new(head, body))
            }
            HeadOutcome::Refusal(refusal) => {
                self.socket.borrow_mut().lose_track(refusal.error);
                Err(refusal)
            }
            HeadOutcome::TimedOut => {
                let head = unfinished_head(&self.socket.borrow().input.unread);
                self.pipeline.record_unfinished(&self.connection, head.as_ref());
                return State::Closed;
            }
            HeadOutcome::Nothing => return State::Closing(Duration::ZERO),
        };
        self.pipeline.serve(&self.connection, decoded, &mut responder).await;
        let ending = mem::replace(&mut responder.ending, Ending::Cut);
        drop(responder);
        match ending {
            Ending::KeepAlive if self.socket.borrow().body.is_done() => self.idle(),
            Ending::KeepAlive => State::Discarding,
            Ending::Close => State::Closing(limits::LINGER),
            Ending::Upgrade(exchange) => State::Upgraded(exchange),
            Ending::Cut => State::Closed,
        }
    }

    async fn discard_body(&mut self) -> State {
        let mut allowance = limits::DISCARD_BYTES;
        let discarding = poll_fn(|cx| self.socket.borrow_mut().poll_discard_body(cx, &mut allowance));
        match timeout(limits::LINGER, discarding).await {
            Ok(Ok(())) => self.idle(),
            Ok(Err(_)) | Err(_) => State::Closing(limits::LINGER),
        }
    }

    async fn relay(self: Box<Self>, exchange: Box<Exchange>) {
        if let Some(socket) = Rc::into_inner(self.socket) {
            exchange.relay(socket.into_inner().into_peer()).await;
        }
    }

    async fn close(self: Box<Self>, quiet: Duration) {
        if let Some(socket) = Rc::into_inner(self.socket) {
            let mut stream = socket.into_inner().into_peer().stream;
            linger::close(&mut stream, self.connection.settings.stall_timeout, quiet).await;
        }
    }
}
