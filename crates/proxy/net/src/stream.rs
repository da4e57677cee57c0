//! A TCP connection, with or without TLS. What passes through it counts as progress for the current account.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use socket2::SockRef;
use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
};
use tokio_rustls::TlsStream;

use crate::{
    budget::{self, Charge, OpenFile},
    carrier::Carrier,
    send::poll_send,
    tls::explain_late_refusal,
    warnings::{Subject, Warning},
};

/// The keys, and a record that is being received.
pub(crate) const TLS_SESSION_BYTES: usize = 16 << 10;
/// What rustls takes in before it makes a writer wait.
const TLS_UNSENT_BYTES: usize = 64 << 10;

pub struct Stream {
    transport: Transport,
    /// A client's socket is counted by the task that accepted it.
    _file: Option<OpenFile>,
}

enum Transport {
    Plain(TcpStream),
    Tls(Box<Tls>),
}

struct Tls {
    stream: TlsStream<Carrier>,
    /// The peer's address, if it is a backend. The socket forgets it at a reset.
    backend: Option<SocketAddr>,
    session: Charge,
    unsent: Charge,
}

impl Tls {
    fn report_failure(&self, error: &io::Error) {
        if let Some(backend) = self.backend
            && let Some(text) = explain_late_refusal(error)
        {
            let warning = Warning {
                subject: Subject::Backend(backend),
                reason: "backend_reset",
                text,
            };
            warning.report(Some(error));
        }
    }

    fn note_flushed(&mut self, is_flushed: bool) {
        self.unsent.set(if is_flushed { 0 } else { TLS_UNSENT_BYTES });
    }
}

impl Stream {
    pub fn plain(socket: TcpStream) -> Self {
        Self {
            transport: Transport::Plain(socket),
            _file: None,
        }
    }

    pub(crate) fn tls(stream: TlsStream<Carrier>, session: Charge) -> Self {
        let backend = match &stream {
            TlsStream::Client(to_backend) => to_backend.get_ref().0.socket().peer_addr().ok(),
            TlsStream::Server(_) => None,
        };
        let tls = Tls {
            stream,
            backend,
            session,
            unsent: Charge::default(),
        };
        Self {
            transport: Transport::Tls(Box::new(tls)),
            _file: None,
        }
    }

    pub(crate) fn into_carrier(self) -> Carrier {
        match self.transport {
            Transport::Plain(socket) => Carrier::Socket(socket),
            Transport::Tls(tls) => Carrier::Session {
                stream: Box::new(tls.stream),
                _charge: tls.session,
            },
        }
    }

    pub fn local_address(&self) -> io::Result<SocketAddr> {
        self.socket().local_addr()
    }

    /// Keeps `file` counted for as long as the stream is open.
    pub fn counted_as(self, file: OpenFile) -> Self {
        Self {
            _file: Some(file),
            ..self
        }
    }

    /// The socket, if bytes pass through it as they are.
    pub fn as_plain(&self) -> Option<&TcpStream> {
        match &self.transport {
            Transport::Plain(socket) => Some(socket),
            Transport::Tls(_) => None,
        }
    }

    /// Whether the peer has reset the connection. After the end of its input, reading no longer tells.
    pub fn is_reset(&self) -> bool {
        !matches!(self.socket().take_error(), Ok(None))
    }

    /// Says whether the connection ends with a reset, which the peer cannot take for a clean end. That holds however it
    /// comes to be closed, even by the process's exit.
    pub fn set_reset_on_close(&self, is_reset: bool) {
        // It fails only on a socket that is gone already.
        let _ = SockRef::from(self.socket()).set_linger(is_reset.then_some(Duration::ZERO));
    }

    /// Ready once the kernel has sent all that was written. Nothing more should be written after this.
    pub fn poll_all_sent(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(Pin::new(&mut *self).poll_flush(cx))?;
        let socket = self.socket();
        // With this mark, the socket counts as writable only when it has nothing left to send.
        SockRef::from(socket).set_tcp_notsent_lowat(1)?;
        let check = || match poll(&mut [PollFd::new(socket, PollFlags::OUT)], Some(&Timespec::default()))? {
            0 => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(()),
        };
        loop {
            ready!(socket.poll_write_ready(cx))?;
            match socket.try_io(Interest::WRITABLE, check) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                outcome => return Poll::Ready(outcome),
            }
        }
    }

    pub fn ends(&self) -> Option<crate::tcp_info::Ends> {
        crate::tcp_info::Ends::of(self.socket())
    }

    pub(crate) fn socket(&self) -> &TcpStream {
        match &self.transport {
            Transport::Plain(socket) => socket,
            Transport::Tls(tls) => tls.stream.get_ref().0.socket(),
        }
    }

    fn note_written(&mut self, written: Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        match (&written, &mut self.transport) {
            (Poll::Ready(Ok(count)), _) => budget::note_moved(*count),
            (Poll::Pending, Transport::Tls(tls)) => tls.note_flushed(false),
            _ => {}
        }
        written
    }
}

impl AsyncRead for Stream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        match &mut self.get_mut().transport {
            Transport::Plain(socket) => ready!(Pin::new(socket).poll_read(cx, buffer))?,
            Transport::Tls(tls) => match ready!(Pin::new(&mut tls.stream).poll_read(cx, buffer)) {
                // Many TLS peers close without a close_notify. It is for the protocol's framing to notice a cut.
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
                Err(error) => {
                    tls.report_failure(&error);
                    return Poll::Ready(Err(error));
                }
                Ok(()) => {}
            },
        }
        budget::note_moved(buffer.filled().len() - before);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, data: &[u8]) -> Poll<io::Result<usize>> {
        let written = match &mut self.transport {
            Transport::Plain(socket) => poll_send(socket, cx, data),
            Transport::Tls(tls) => Pin::new(&mut tls.stream).poll_write(cx, data),
        };
        self.note_written(written)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        data: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let written = match &mut self.transport {
            Transport::Plain(socket) => Pin::new(socket).poll_write_vectored(cx, data),
            Transport::Tls(tls) => Pin::new(&mut tls.stream).poll_write_vectored(cx, data),
        };
        self.note_written(written)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.get_mut().transport {
            Transport::Plain(socket) => Pin::new(socket).poll_flush(cx),
            Transport::Tls(tls) => {
                let flushed = Pin::new(&mut tls.stream).poll_flush(cx);
                tls.note_flushed(flushed.is_ready());
                flushed
            }
        }
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match &mut self.get_mut().transport {
            Transport::Plain(socket) => Pin::new(socket).poll_shutdown(cx),
            Transport::Tls(tls) => Pin::new(&mut tls.stream).poll_shutdown(cx),
        }
    }
}
