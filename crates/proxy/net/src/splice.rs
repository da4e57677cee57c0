//! Moves bytes from socket to socket through a pipe, so that they are never copied out of the kernel.
//!
//! Each thread has a few pipes. A connection holds one only while its peer is behind.

use std::{
    cell::RefCell,
    io,
    os::fd::OwnedFd,
    rc::Rc,
    task::{Context, Poll, ready},
    time::Duration,
};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use socket2::SockRef;
use tokio::{io::Interest, net::TcpStream, time::Instant};

use crate::{budget, limits, roughly_now, socket::UNSENT_BYTES, turn};

/// No socket takes this much at once unless its client is reading.
const LARGE_LOAD: usize = 2 * UNSENT_BYTES as usize;
const QUICK_DRAIN: Duration = Duration::from_millis(50);

thread_local! {
    static PIPES: RefCell<Pipes> = RefCell::default();
}

#[derive(Default)]
struct Pipes {
    idle: Vec<Pipe>,
    /// Each open pipe holds a reference.
    open: Rc<()>,
    /// The kernel caps the size of a user's pipes, and small ones cost more than copying.
    is_refused: bool,
}

impl Pipes {
    fn take(&mut self) -> Option<Pipe> {
        if let Some(pipe) = self.idle.pop() {
            return Some(pipe);
        }
        if self.is_refused || Rc::strong_count(&self.open) > limits::PIPES {
            return None;
        }
        let made = self.make();
        self.is_refused = made.is_err();
        made.ok()
    }

    fn make(&self) -> io::Result<Pipe> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        fcntl_setpipe_size(&writer, limits::PIPE_BYTES)?;
        Ok(Pipe {
            reader,
            writer,
            held: 0,
            large_load_since: None,
            _open: self.open.clone(),
        })
    }
}

/// Closes the thread's idle pipes.
pub fn sweep() {
    PIPES.with_borrow_mut(|pipes| {
        pipes.idle.clear();
        pipes.is_refused = false;
    });
}

pub struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    held: usize,
    large_load_since: Option<Instant>,
    _open: Rc<()>,
}

impl Pipe {
    /// An empty pipe. If the thread has none to spare, the caller copies.
    pub fn take() -> Option<Self> {
        PIPES.with_borrow_mut(Pipes::take)
    }

    /// Gives it back to the thread. One that still holds bytes is closed, or they would reach another client.
    pub fn release(self) {
        if self.is_empty() {
            PIPES.with_borrow_mut(|pipes| pipes.idle.push(self));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// The pipe must be empty, so that a call which would block says that the socket is.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, from: &TcpStream, most: u64) -> Poll<io::Result<usize>> {
        let most = most.min(limits::PIPE_BYTES as u64) as usize;
        let fill = || splice(from, None, &self.writer, None, most, SpliceFlags::NONBLOCK);
        self.held = ready!(poll_io(cx, from, Interest::READABLE, fill))?;
        self.large_load_since = (self.held >= LARGE_LOAD).then(roughly_now);
        Poll::Ready(Ok(self.held))
    }

    /// Moves as much as the socket takes at once.
    pub fn poll_drain(&mut self, cx: &mut Context<'_>, to: &TcpStream) -> Poll<io::Result<()>> {
        let drain = || splice(&self.reader, None, to, None, self.held, SpliceFlags::NONBLOCK);
        let count = ready!(poll_io(cx, to, Interest::WRITABLE, drain))?;
        if count == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.held -= count;
        if self.is_empty()
            && let Some(since) = self.large_load_since
        {
            // A quick client may have a whole load waiting, which spares wake-ups. A slow one's progress must show.
            let is_quick = roughly_now() < since + QUICK_DRAIN;
            let extra_bytes = if is_quick { limits::PIPE_BYTES as u32 } else { 0 };
            SockRef::from(to).set_tcp_notsent_lowat(UNSENT_BYTES + extra_bytes)?;
        }
        budget::note_moved(count);
        // Bytes that are not copied take far less time.
        turn::count_bytes(cx, count / 16);
        Poll::Ready(Ok(()))
    }
}

fn poll_io(
    cx: &mut Context<'_>,
    socket: &TcpStream,
    interest: Interest,
    call: impl Fn() -> rustix::io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        if interest.is_readable() {
            ready!(socket.poll_read_ready(cx))?;
        } else {
            ready!(socket.poll_write_ready(cx))?;
        }
        match socket.try_io(interest, || Ok(call()?)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}
