//! Moves bytes from socket to socket through a pipe, so that they are never copied out of the kernel.

use std::{
    cell::{Cell, RefCell},
    io,
    os::fd::OwnedFd,
    rc::Rc,
    task::{Context, Poll, ready},
};

use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use tokio::{io::Interest, net::TcpStream};

use crate::limits;

/// One thread's pipes. A connection has one only while its peer is behind.
#[derive(Default)]
pub(crate) struct Pipes {
    idle: RefCell<Vec<Pipe>>,
    /// Each open pipe holds a reference.
    open: Rc<()>,
    /// The kernel caps the size of a user's pipes, and small ones cost more than copying.
    is_refused: Cell<bool>,
}

pub(crate) struct Pipe {
    reader: OwnedFd,
    writer: OwnedFd,
    held: usize,
    _open: Rc<()>,
}

impl Pipes {
    /// With `None`, the caller copies.
    pub fn take(&self) -> Option<Pipe> {
        self.idle.borrow_mut().pop().or_else(|| {
            if self.is_refused.get() || Rc::strong_count(&self.open) > limits::PIPES {
                return None;
            }
            self.make().inspect_err(|_| self.is_refused.set(true)).ok()
        })
    }

    fn make(&self) -> io::Result<Pipe> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        fcntl_setpipe_size(&writer, limits::PIPE_BYTES)?;
        Ok(Pipe {
            reader,
            writer,
            held: 0,
            _open: self.open.clone(),
        })
    }

    /// One that still holds bytes is closed, or they would reach another client.
    pub fn put(&self, pipe: Pipe) {
        if pipe.is_empty() {
            self.idle.borrow_mut().push(pipe);
        }
    }

    pub fn sweep(&self) {
        self.idle.take();
        self.is_refused.set(false);
    }
}

impl Pipe {
    pub fn is_empty(&self) -> bool {
        self.held == 0
    }

    /// The pipe must be empty, so that a call which would block says that the socket is.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>, from: &TcpStream, most: u64) -> Poll<io::Result<usize>> {
        let most = most.min(limits::PIPE_BYTES as u64) as usize;
        let fill = || splice(from, None, &self.writer, None, most, SpliceFlags::NONBLOCK);
        self.held = ready!(poll_io(cx, from, Interest::READABLE, fill))?;
        Poll::Ready(Ok(self.held))
    }

    pub fn poll_drain(&mut self, cx: &mut Context<'_>, to: &TcpStream, most: usize) -> Poll<io::Result<usize>> {
        let drain = || splice(&self.reader, None, to, None, most.min(self.held), SpliceFlags::NONBLOCK);
        let count = ready!(poll_io(cx, to, Interest::WRITABLE, drain))?;
        self.held -= count;
        Poll::Ready(Ok(count))
    }
}

fn poll_io(
    cx: &mut Context<'_>,
    socket: &TcpStream,
    interest: Interest,
    call: impl Fn() -> rustix::io::Result<usize>,
) -> Poll<io::Result<usize>> {
    loop {
        ready!(if interest.is_readable() {
            socket.poll_read_ready(cx)
        } else {
            socket.poll_write_ready(cx)
        })?;
        match socket.try_io(interest, || Ok(call()?)) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            outcome => return Poll::Ready(outcome),
        }
    }
}
