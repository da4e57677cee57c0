//! Compresses a body as it streams. Whenever its source pauses, what there is goes out.

use std::{
    io, mem,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use portico_http::{Chunk, Error};
use portico_net::{budget::Charge, turn};

use super::encoder::Encoder;
use crate::{ResponseBody, response::Transform};

/// What is compressed in one step, between which other requests get their turn.
const STEP_BYTES: usize = 16 << 10;

pub(super) struct Compressor {
    source: ResponseBody,
    /// `None` once all the data is out.
    encoder: Option<Encoder>,
    charge: Charge,
    next: Step,
    is_flushed: bool,
    trailers: Option<Chunk>,
}

enum Step {
    Read,
    Compress(Bytes),
    Flush,
    Finish,
}

impl Compressor {
    pub fn new(source: ResponseBody, encoder: Encoder) -> Self {
        Self {
            source,
            charge: Charge::new(encoder.footprint()),
            encoder: Some(encoder),
            next: Step::Read,
            is_flushed: true,
            trailers: None,
        }
    }

    fn poll_source(&mut self, cx: &mut Context<'_>) -> Poll<Result<Step, Error>> {
        Poll::Ready(Ok(match self.source.poll_chunk(cx)? {
            Poll::Pending if self.is_flushed => return Poll::Pending,
            Poll::Pending => Step::Flush,
            Poll::Ready(Some(Chunk::Data(data))) => Step::Compress(data),
            Poll::Ready(trailers) => {
                self.trailers = trailers;
                Step::Finish
            }
        }))
    }

    /// Returns what has come out.
    fn take_step(&mut self) -> io::Result<Vec<u8>> {
        match (mem::replace(&mut self.next, Step::Read), &mut self.encoder) {
            (Step::Compress(mut data), Some(encoder)) => {
                let part = data.split_to(data.len().min(STEP_BYTES));
                if !data.is_empty() {
                    self.next = Step::Compress(data);
                }
                self.is_flushed = false;
                encoder.write(&part)
            }
            (Step::Flush, Some(encoder)) => {
                self.is_flushed = true;
                encoder.flush()
            }
            (Step::Finish, encoder) => {
                self.charge.set(0);
                encoder.take().map_or(Ok(Vec::new()), Encoder::finish)
            }
            (Step::Read, _) | (_, None) => Ok(Vec::new()),
        }
    }
}

impl Transform for Compressor {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        while self.encoder.is_some() {
            if matches!(self.next, Step::Read) {
                self.next = ready!(self.poll_source(cx))?;
            }
            let Poll::Ready(output) = turn::poll_long_work(cx, || self.take_step()) else {
                self.source.keep_going(cx)?;
                return Poll::Pending;
            };
            let output = output.map_err(|_| Error::InvalidResponse)?;
            if !output.is_empty() {
                return Poll::Ready(Ok(Some(Chunk::Data(output.into()))));
            }
        }
        Poll::Ready(Ok(self.trailers.take()))
    }

    fn source(&mut self) -> &mut ResponseBody {
        &mut self.source
    }
}
