//! Writes to a TCP socket by the shortest way.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll},
};

use rustix::net::{SendFlags, send};
use tokio::{
    io::{AsyncWrite, Interest},
    net::TcpStream,
};

/// A socket nearly always has room, and trying costs less than polling first. The call goes straight to the kernel,
/// since the C library's `send` adds two atomic operations for the cancelling of threads.
pub(crate) fn poll_send(socket: &mut TcpStream, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
    // A socket that was found full is left alone. It might take a few more bytes, which would pass for the peer's reading.
    let attempt = socket.try_io(Interest::WRITABLE, || Ok(send(&*socket, data, SendFlags::NOSIGNAL)?));
    match attempt {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Pin::new(socket).poll_write(cx, data),
        written => Poll::Ready(written),
    }
}
