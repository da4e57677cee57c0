//! Compresses a body as it streams. Whenever its source pauses, what there is goes out.

use std::{
    io::{self, Write},
    mem,
    task::{Context, Poll},
};

use portico_http::{Chunk, Error};
use portico_ir::policy::Coding;

use crate::{ResponseBody, response::Transform};

/// A window of 256 KiB bounds each response's memory.
const WINDOW_LOG: u32 = 18;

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
    is_flushed: bool,
    trailers: Option<Chunk>,
}

impl Compressor {
    pub fn new(source: ResponseBody, encoder: Encoder) -> Self {
        Self {
            source,
            encoder: Some(encoder),
            is_flushed: true,
            trailers: None,
        }
    }

    fn finish(&mut self) -> io::Result<Vec<u8>> {
        match self.encoder.take() {
            Some(encoder) => encoder.finish(),
            None => Ok(Vec::new()),
        }
    }
}

impl Transform for Compressor {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Chunk>, Error>> {
        while let Some(encoder) = &mut self.encoder {
            let output = match self.source.poll_chunk(cx)? {
                Poll::Pending if self.is_flushed => return Poll::Pending,
                Poll::Pending => {
                    self.is_flushed = true;
                    encoder.flush()
                }
                Poll::Ready(Some(Chunk::Data(data))) => {
                    self.is_flushed = false;
                    encoder.write(&data)
                }
                Poll::Ready(trailers) => {
                    self.trailers = trailers;
                    self.finish()
                }
            };
            let output = output.map_err(|_| Error::InvalidResponse)?;
            if !output.is_empty() {
                return Poll::Ready(Ok(Some(Chunk::Data(output.into()))));
            }
        }
        Poll::Ready(Ok(self.trailers.take()))
    }
}
