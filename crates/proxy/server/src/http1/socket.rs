//! An HTTP/1 client's socket, which the connection shares with the body of its current request.

use std::{
    cell::RefCell,
    io,
    rc::Rc,
    task::{Context, Poll, ready},
};

use bytes::BytesMut;
use portico_http::{
    BodySource, Chunk, Error,
    http1::{BodyDecoder, Decoded, Framing},
};
use portico_net::{ReadBuffer, Stream, relay::Peer, roughly_now, turn};
use tokio::time::Instant;

pub(super) struct Socket {
    pub stream: Stream,
    pub input: ReadBuffer,
    /// That of the current request, or else of the last one.
    pub body: BodyDecoder,
    /// When a piece of a request's body last came.
    pub last_upload: Instant,
}

impl Socket {
    pub fn new(stream: Stream, unread: BytesMut) -> Self {
        Self {
            stream,
            input: ReadBuffer::new(unread),
            body: BodyDecoder::new(Framing::Length(0)),
            last_upload: roughly_now(),
        }
    }

    /// Returns how many bytes came. Zero is the end of the input.
    pub fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<io::Result<usize>> {
        self.input.poll_fill(cx, &mut self.stream)
    }

    /// Notes that nothing tells where the current request ends.
    pub fn lose_track(&mut self, error: Error) {
        self.body = BodyDecoder::failed(error);
    }

    /// Whether the current request is whole, and no other has begun. Some clients send an empty line after each.
    pub fn is_between_requests(&self) -> bool {
        self.body.is_done() && matches!(self.input.unread[..], [] | [b'\r' | b'\n'] | [b'\r', b'\n'])
    }

    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        ready!(turn::poll_step(cx));
        loop {
            match self.body.decode(&mut self.input.unread)? {
                Decoded::Chunk(mut chunk) => {
                    if let Chunk::Data(data) = &mut chunk {
                        self.input.detach(data);
                    }
                    self.last_upload = roughly_now();
                    return Poll::Ready(Ok(Some(chunk)));
                }
                Decoded::End => return Poll::Ready(Ok(None)),
                Decoded::NeedsInput => {}
            }
            let filled = ready!(self.poll_fill(cx));
            if !matches!(filled, Ok(1..)) {
                self.body.end_input(Error::RequestAborted);
            }
        }
    }

    /// Reads the rest of the body, if it is no longer than `allowance`.
    pub fn poll_discard_body(&mut self, cx: &mut Context<'_>, allowance: &mut u64) -> Poll<Result<(), Error>> {
        while let Some(chunk) = ready!(self.poll_chunk(cx))? {
            if let Chunk::Data(data) = chunk {
                *allowance = allowance.checked_sub(data.len() as u64).ok_or(Error::BodyTooLarge)?;
            }
        }
        Poll::Ready(Ok(()))
    }

    pub fn into_peer(self) -> Peer {
        Peer {
            stream: self.stream,
            unread: self.input.into_unread(),
        }
    }
}

/// The current request's body.
pub(super) struct Upload(pub Rc<RefCell<Socket>>);

impl BodySource for Upload {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        self.0.borrow_mut().poll_chunk(cx)
    }

    fn is_complete(&self) -> bool {
        self.0.borrow().body.is_done()
    }
}
