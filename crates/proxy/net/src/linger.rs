//! Closes a client's connection without destroying what is still on its way.
//!
//! A closed socket answers any input with a reset, and that discards whatever the kernel has not yet delivered. An
//! HTTP/2 client sends input for as long as it reads, and an HTTP/1 client may upload or pipeline.

use std::{
    future::poll_fn,
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use bytes::BytesMut;
use tokio::{io::AsyncWrite, time::Instant};

use crate::{Alarm, ReadBuffer, Stream, limits};

/// Waits until the kernel has sent everything, ends the output, and then reads until the client closes too.
///
/// The client may be silent for `stall_timeout` during the first of these, and for `quiet` during the last.
pub async fn close(stream: &mut Stream, stall_timeout: Duration, quiet: Duration) {
    let now = Instant::now();
    let mut closing = Closing {
        stream,
        input: ReadBuffer::new(BytesMut::new()),
        has_input_ended: false,
        last_heard: now,
        deadline: now + stall_timeout.max(limits::LINGER_MOST),
        alarm: Alarm::default(),
    };
    // Whatever fails, closing is all that is left to do.
    let _ = closing.run(stall_timeout, quiet).await;
}

struct Closing<'a> {
    stream: &'a mut Stream,
    input: ReadBuffer,
    has_input_ended: bool,
    last_heard: Instant,
    /// For a client that never stops sending.
    deadline: Instant,
    alarm: Alarm,
}

impl Closing<'_> {
    async fn run(&mut self, stall_timeout: Duration, quiet: Duration) -> io::Result<()> {
        poll_fn(|cx| {
            self.discard_input(cx)?;
            // With no more input to come, the kernel can finish alone.
            if self.has_input_ended || self.stream.poll_all_sent(cx)?.is_ready() {
                return Poll::Ready(Ok(()));
            }
            self.poll_timeout(cx, stall_timeout)
        })
        .await?;

        self.last_heard = Instant::now();
        poll_fn(|cx| match Pin::new(&mut *self.stream).poll_shutdown(cx) {
            Poll::Pending => self.poll_timeout(cx, stall_timeout),
            done => done,
        })
        .await?;

        poll_fn(|cx| {
            self.discard_input(cx)?;
            if self.has_input_ended {
                return Poll::Ready(Ok(()));
            }
            self.poll_timeout(cx, quiet)
        })
        .await
    }

    fn discard_input(&mut self, cx: &mut Context<'_>) -> io::Result<()> {
        while !self.has_input_ended
            && let Poll::Ready(count) = self.input.poll_fill(cx, self.stream)?
        {
            self.has_input_ended = count == 0;
            self.last_heard = Instant::now();
            self.input.unread.clear();
        }
        self.input.release();
        Ok(())
    }

    fn poll_timeout(&mut self, cx: &mut Context<'_>, silence: Duration) -> Poll<io::Result<()>> {
        ready!(self.alarm.poll(cx, self.deadline.min(self.last_heard + silence)));
        Poll::Ready(Err(io::ErrorKind::TimedOut.into()))
    }
}
