//! The three codings, behind one interface.

use std::{
    cell::Cell,
    io::{self, Write},
    mem,
};

use portico_ir::policy::Coding;
use zstd::stream::{
    raw::{self, CParameter, Operation},
    zio,
};

/// A window of 256 KiB bounds each response's memory.
const WINDOW_LOG: u32 = 18;

thread_local! {
    /// Setting up its tables takes many times as long as compressing a page does.
    static SPARE_ZSTD: Cell<Option<raw::Encoder<'static>>> = const { Cell::new(None) };
}

pub(crate) fn free_spare_encoder() {
    SPARE_ZSTD.take();
}

pub(super) enum Encoder {
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(zio::Writer<Vec<u8>, raw::Encoder<'static>>),
}

/// Told the body's length, it uses only as much of its tables as that needs.
fn zstd_encoder(length: Option<u64>) -> io::Result<raw::Encoder<'static>> {
    let mut encoder = match SPARE_ZSTD.take() {
        Some(spare) => spare,
        None => raw::Encoder::new(3)?,
    };
    encoder.reinit()?;
    encoder.set_parameter(CParameter::WindowLog(WINDOW_LOG))?;
    encoder.set_pledged_src_size(length)?;
    Ok(encoder)
}

impl Encoder {
    /// The levels are quick enough for a traffic thread. `length` is the body's, if that is certain.
    pub fn new(coding: Coding, length: Option<u64>) -> io::Result<Self> {
        Ok(match coding {
            Coding::Gzip => Self::Gzip(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3))),
            Coding::Brotli => Self::Brotli(Box::new(brotli::CompressorWriter::new(Vec::new(), 4096, 4, WINDOW_LOG))),
            Coding::Zstd => Self::Zstd(zio::Writer::new(Vec::new(), zstd_encoder(length)?)),
        })
    }

    /// The memory that it takes once its window is full.
    pub fn footprint(&self) -> usize {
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
            Self::Zstd(encoder) => encoder.writer_mut(),
        })
    }

    /// Each of these three returns what has come out since the last call.
    pub fn write(&mut self, data: &[u8]) -> io::Result<Vec<u8>> {
        self.writer().write_all(data)?;
        Ok(self.take_output())
    }

    pub fn flush(&mut self) -> io::Result<Vec<u8>> {
        self.writer().flush()?;
        Ok(self.take_output())
    }

    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Zstd(mut writer) => {
                writer.finish()?;
                let (output, encoder) = writer.into_inner();
                SPARE_ZSTD.set(Some(encoder));
                Ok(output)
            }
        }
    }
}
