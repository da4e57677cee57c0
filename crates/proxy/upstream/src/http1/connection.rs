//! One HTTP/1.1 connection to a backend. Its two directions move independently.

use std::{
    future::poll_fn,
    io,
    net::SocketAddr,
    pin::{Pin, pin},
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use bytes::BytesMut;
use http::{Method, StatusCode};
use portico_http::{
    Chunk, Error, RequestBody, RequestHead, ResponseHead,
    http1::{self, BodyDecoder, BodyEncoder, Decoded, RequestOptions, ResponseDecoder},
};
use portico_net::{ReadBuffer, Stream, WriteBuffer, relay::Peer, splice::Pipe, tcp_info::Ends, turn};
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    task::coop::unconstrained,
};

use crate::upload::Upload;

/// Less than this is cheaper to copy than to splice.
const SMALLEST_SPLICE: u64 = 32 << 10;

pub(crate) struct Connection {
    stream: Stream,
    input: ReadBuffer,
    output: WriteBuffer,
    sending: Sending,
    receiving: Receiving,
    progress: Progress,
    is_reused: bool,
}

enum Sending {
    /// The encoder may be done while the buffer is not yet written.
    Body(BodyEncoder),
    Done,
    /// The backend stopped reading, which does not mean that it has not answered.
    Broken(io::ErrorKind),
}

enum Receiving {
    Nothing,
    Head {
        decoder: ResponseDecoder,
        answers_head: bool,
    },
    Body {
        decoder: BodyDecoder,
        keep_alive: Option<Duration>,
    },
}

/// How far the exchange has got, which says what a closed connection means.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Progress {
    NothingSent,
    Sent,
    Answered,
}

impl Connection {
    pub fn new(stream: Stream) -> Self {
        Self {
            stream,
            input: ReadBuffer::new(BytesMut::new()),
            output: WriteBuffer::default(),
            sending: Sending::Done,
            receiving: Receiving::Nothing,
            progress: Progress::NothingSent,
            is_reused: false,
        }
    }

    /// Begins a request. Nothing is written until the response is polled for.
    pub fn send(&mut self, head: &RequestHead, body: &RequestBody, endpoint: SocketAddr, expects_continue: bool) {
        let options = RequestOptions {
            length: body.length(),
            endpoint,
            expects_continue,
        };
        let framing = http1::encode_request(head, &options, self.output.bytes_mut());
        self.sending = Sending::Body(BodyEncoder::new(framing));
        self.receiving = Receiving::Head {
            decoder: ResponseDecoder::default(),
            answers_head: head.method == Method::HEAD,
        };
        self.progress = Progress::NothingSent;
    }

    /// Ends an exchange. Returns for how long the connection can be used again, if it can.
    pub fn finish(&mut self) -> Option<Duration> {
        let Receiving::Body { decoder, keep_alive } = std::mem::replace(&mut self.receiving, Receiving::Nothing) else {
            return None;
        };
        // Bytes past the response's end would be taken for the start of another client's response.
        if !(matches!(self.sending, Sending::Done) && decoder.is_done() && self.input.unread.is_empty()) {
            return None;
        }
        self.input.release();
        self.is_reused = true;
        keep_alive
    }

    /// Whether an idle connection is still open, with nothing to read. It makes no system call unless the socket has
    /// reported an event.
    pub fn is_quiet(&mut self) -> bool {
        if let Some(socket) = self.stream.as_plain() {
            return socket
                .try_read(&mut [0])
                .is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock);
        }
        let read = poll_fn(|cx| Pin::new(&mut self.stream).poll_read(cx, &mut ReadBuf::new(&mut [0])));
        // A task that has used up its turn finds every socket pending, whatever it holds.
        let read = pin!(unconstrained(read));
        read.poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }

    pub fn into_peer(self) -> Peer {
        Peer {
            stream: self.stream,
            unread: self.input.into_unread(),
        }
    }

    pub fn ends(&self) -> Option<Ends> {
        self.stream.ends()
    }

    pub fn is_sending(&self) -> bool {
        matches!(self.sending, Sending::Body(_))
    }

    pub fn remaining(&self) -> Option<u64> {
        match &self.receiving {
            Receiving::Body { decoder, .. } => decoder.remaining(),
            Receiving::Nothing | Receiving::Head { .. } => None,
        }
    }

    /// The next head, interim or final.
    pub fn poll_head(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<Result<ResponseHead, Error>> {
        self.drive_upload(cx, upload)?;
        loop {
            let Receiving::Head { decoder, answers_head } = &mut self.receiving else {
                return Poll::Ready(Err(Error::BackendReset));
            };
            if let Some(response) = decoder.decode(&mut self.input.unread, *answers_head)? {
                let is_switch = response.head.status == StatusCode::SWITCHING_PROTOCOLS;
                // The rest of the request would be taken for the start of the new protocol.
                if is_switch && !matches!(self.sending, Sending::Done) {
                    return Poll::Ready(Err(Error::InvalidResponse));
                }
                if is_switch || !response.head.status.is_informational() {
                    let decoder = BodyDecoder::new(response.framing);
                    self.receiving = Receiving::Body {
                        decoder,
                        keep_alive: response.keep_alive,
                    };
                }
                return Poll::Ready(Ok(response.head));
            }
            match self.input.poll_fill(cx, &mut self.stream) {
                Poll::Ready(Ok(0) | Err(_)) => return Poll::Ready(Err(self.closed_before_head())),
                Poll::Ready(Ok(_)) => {
                    self.progress = Progress::Answered;
                    upload.note_progress();
                }
                Poll::Pending => {
                    // The response is then read into a buffer that is still in the cache.
                    self.input.release();
                    return Poll::Pending;
                }
            }
        }
    }

    fn closed_before_head(&self) -> Error {
        match self.progress {
            Progress::NothingSent => Error::BackendRefused,
            Progress::Sent if self.is_reused => Error::BackendClosedIdle,
            Progress::Sent | Progress::Answered => Error::BackendReset,
        }
    }

    pub fn poll_chunk(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<Result<Option<Chunk>, Error>> {
        self.drive_upload(cx, upload)?;
        let Receiving::Body { decoder, keep_alive } = &mut self.receiving else {
            return Poll::Ready(Err(Error::BackendReset));
        };
        ready!(turn::poll_step(cx));
        loop {
            match decoder.decode(&mut self.input.unread) {
                Ok(Decoded::Chunk(mut chunk)) => {
                    if let Chunk::Data(data) = &mut chunk {
                        self.input.detach(data);
                    }
                    return Poll::Ready(Ok(Some(chunk)));
                }
                Ok(Decoded::End) => return Poll::Ready(Ok(None)),
                Ok(Decoded::NeedsInput) => {}
                Err(Error::BackendReset) => return Poll::Ready(Err(Error::BackendReset)),
                Err(_) => return Poll::Ready(Err(Error::InvalidResponse)),
            }
            match ready!(self.input.poll_fill(cx, &mut self.stream)) {
                // A reset is reported once. If a write has had it, reading finds what looks like a clean end.
                Ok(0) if matches!(self.sending, Sending::Broken(io::ErrorKind::ConnectionReset)) => {
                    return Poll::Ready(Err(Error::BackendReset));
                }
                Ok(0) => {
                    *keep_alive = None;
                    decoder.end_input(Error::BackendReset);
                }
                Ok(_) => upload.note_progress(),
                Err(_) => return Poll::Ready(Err(Error::BackendReset)),
            }
        }
    }

    pub fn is_spliceable(&self) -> bool {
        self.remaining().is_some_and(|remaining| remaining >= SMALLEST_SPLICE)
            && self.stream.as_plain().is_some()
            && self.input.unread.is_empty()
            && matches!(self.sending, Sending::Done)
    }

    /// Returns how many bytes went into the pipe.
    pub fn poll_splice(&mut self, cx: &mut Context<'_>, pipe: &mut Pipe) -> Poll<Result<usize, Error>> {
        let (Some(socket), Receiving::Body { decoder, .. }) = (self.stream.as_plain(), &mut self.receiving) else {
            return Poll::Ready(Err(Error::BackendReset));
        };
        match ready!(pipe.poll_fill(cx, socket, decoder.remaining().unwrap_or(0))) {
            Ok(0) | Err(_) => Poll::Ready(Err(Error::BackendReset)),
            Ok(count) => {
                decoder.skip(count);
                Poll::Ready(Ok(count))
            }
        }
    }

    /// Sends as much of the request as can be sent now. It fails only if the client does.
    pub fn drive_upload(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Result<(), Error> {
        while let Sending::Body(encoder) = &mut self.sending {
            upload.awaits_client = false;
            let mut is_starved = false;
            while self.output.has_room() && !encoder.is_done() && !is_starved {
                match upload.poll_chunk(cx)? {
                    Poll::Ready(chunk) => encoder
                        .encode(chunk, &mut self.output)
                        .map_err(|_| Error::RequestAborted)?,
                    Poll::Pending => is_starved = true,
                }
            }
            let is_all_encoded = encoder.is_done();
            match self.poll_flush(cx, upload) {
                Poll::Pending => break,
                Poll::Ready(Err(error)) => self.sending = Sending::Broken(error.kind()),
                Poll::Ready(Ok(())) if is_all_encoded => {
                    self.sending = Sending::Done;
                    self.output.release();
                }
                Poll::Ready(Ok(())) if is_starved => {
                    upload.awaits_client = true;
                    break;
                }
                Poll::Ready(Ok(())) => {}
            }
        }
        Ok(())
    }

    fn poll_flush(&mut self, cx: &mut Context<'_>, upload: &mut Upload) -> Poll<io::Result<()>> {
        while !self.output.is_empty() {
            ready!(self.output.poll_write(cx, &mut self.stream))?;
            self.progress = self.progress.max(Progress::Sent);
            upload.note_sent();
        }
        Pin::new(&mut self.stream).poll_flush(cx)
    }
}
