//! The receiving half of a stream.

use std::task::{Context, Poll, ready};

use h2::RecvStream;
use portico_net::{
    Backlog,
    budget::{self, Charge},
    turn,
};

use crate::{Chunk, Fields};

/// The peer gets window back only for what has been read from here. That, and not h2's queue, is the back-pressure.
pub struct Receiver {
    stream: RecvStream,
    /// It comes before whatever h2 has. It is `None` rather than empty.
    waiting: Option<Box<Waiting>>,
}

#[derive(Default)]
struct Waiting {
    data: Backlog,
    trailers: Option<(Fields, Charge)>,
}

impl Receiver {
    pub fn new(stream: RecvStream) -> Self {
        Self { stream, waiting: None }
    }

    /// Whether the peer has ended the stream, and all of it has been read.
    pub fn is_complete(&self) -> bool {
        self.waiting.is_none() && self.stream.is_end_stream()
    }

    /// `None` is the end of a whole body. A reset before that is an error, whatever its code.
    pub fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, h2::Error>> {
        ready!(turn::poll_step(cx));
        let chunk = match self.take_waiting() {
            Some(chunk) => Some(chunk),
            None => match ready!(self.stream.poll_data(cx)).transpose()? {
                Some(data) => Some(Chunk::Data(data)),
                None => ready!(self.stream.poll_trailers(cx))?.map(|trailers| Chunk::trailers(trailers.into())),
            },
        };
        if let Some(Chunk::Data(data)) = &chunk {
            budget::note_moved(data.len());
            // It fails only for more than has been received.
            let _ = self.stream.flow_control().release_capacity(data.len());
        }
        Poll::Ready(Ok(chunk))
    }

    fn take_waiting(&mut self) -> Option<Chunk> {
        let waiting = self.waiting.as_mut()?;
        let chunk = match waiting.data.pop() {
            Some(data) => Some(Chunk::Data(data)),
            None => waiting.trailers.take().map(|(fields, _)| Chunk::trailers(fields)),
        };
        if waiting.data.is_empty() && waiting.trailers.is_none() {
            self.waiting = None;
        }
        chunk
    }

    /// Takes what has arrived out of h2, and has the task woken when there is more. h2 keeps an error for later.
    pub fn set_aside(&mut self, cx: &mut Context<'_>) {
        loop {
            match self.stream.poll_data(cx) {
                Poll::Ready(Some(Ok(data))) if data.is_empty() => {}
                Poll::Ready(Some(Ok(data))) => self.waiting.get_or_insert_default().data.push(&data),
                Poll::Ready(None) => break,
                Poll::Ready(Some(Err(_))) | Poll::Pending => return,
            }
        }
        if let Poll::Ready(Ok(Some(trailers))) = self.stream.poll_trailers(cx) {
            let fields = Fields::from(trailers);
            let charge = Charge::new(fields.footprint());
            self.waiting.get_or_insert_default().trailers = Some((fields, charge));
        }
    }
}
