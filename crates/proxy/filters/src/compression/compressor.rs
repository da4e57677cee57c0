//! Compresses a body as it streams. Whenever its source pauses, what there is goes out.

use std::{
    io::{self, Write},
    mem,
    task::{Context, Poll, ready},
};

use bytes::Bytes;
use portico_http::{Chunk, Error};
use portico_ir::policy::Coding;
use portico_net::{budget::Charge, turn};

use crate::{ResponseBody, response::Transform};

/// A window of 256 KiB bounds each response's memory.
const WINDOW_LOG: u32 = 18;
/// What is compressed in one step, between which other requests get their turn.
const STEP_BYTES: usize = 16 << 10;

pub(super) enum Encoder {
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Encoder {
    /// The levels are quick enough for a traffic thread.
    pub fn new(coding: Coding) -> io::Result<Self> {
        Ok(match coding {
            Coding::Gzip => Self::Gzip(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3))),
            Coding::Brotli => Self::Brotli(Box::new(brotli::CompressorWriter::new(Vec::new(), 4096, 4, WINDOW_LOG))),
            Coding::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), 3)?;
                encoder.window_log(WINDOW_LOG)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// The memory that it takes once its window is full.
    fn footprint(&self) -> usize {
        match self {
            Self::Gzip(_) => 384 << 10,
            Self::Brotli(_) | Self::Zstd(_) => 1536 << 10,
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Gzip(encoder) => encoder,
            Self::Brotli(encoder) => encoder,
            Self::Zstd(encoder) => encoder,
        }
    }

    fn take_output(&mut self) -> Vec<u8> {
        mem::take(match self {
            Self::Gzip(encoder) => encoder.get_mut(),
            Self::Brotli(encoder) => encoder.get_mut(),
            Self::Zstd(encoder) => encoder.get_mut(),
        })
    }

    /// Each of these three returns what has come out since the last call.
    fn write(&mut self, data: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(data)?;
        Ok(self.take_output())
    }

    fn flush(&mut self) -> io::Result<Vec<u8>> {
        self.writer().flush()?;
        Ok(self.take_output())
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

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
