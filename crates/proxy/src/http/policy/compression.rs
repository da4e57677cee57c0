//! Compresses a backend's response as it streams. Whenever the backend pauses, what there is goes out.

use std::{
    io::{self, Write},
    task::{Context, Poll},
};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, StatusCode, header::*, request::Parts};
use http_body::Frame;
use portico_ir::policy::{Coding, Compression};

use crate::{
    error::Error,
    http::{
        headers::{has_token, tokens},
        response::{Content, Response},
    },
    upstream::Exchange,
};

/// Streams that must not be held up or reframed, and formats that are compressed already.
const LEFT_ALONE: [&str; 13] = [
    "application/grpc",
    "text/event-stream",
    "multipart/byteranges",
    "image/",
    "audio/",
    "video/",
    "font/woff",
    "application/zip",
    "application/gzip",
    "application/x-gzip",
    "application/zstd",
    "application/pdf",
    "application/octet-stream",
];
/// A window of 256 KiB bounds each response's memory.
const WINDOW_LOG: u32 = 18;

fn token(coding: Coding) -> &'static str {
    match coding {
        Coding::Gzip => "gzip",
        Coding::Brotli => "br",
        Coding::Zstd => "zstd",
    }
}

pub(super) fn apply(spec: &Compression, request: &Parts, response: &mut Response) {
    let (headers, status) = (response.headers(), response.status());
    let kind = headers
        .get(CONTENT_TYPE)
        .map(|kind| kind.as_bytes().to_ascii_lowercase())
        .unwrap_or_default();
    let length = headers
        .get(CONTENT_LENGTH)
        .and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
    let is_eligible = matches!(response.body(), Content::Backend(_))
        && !spec.codings.is_empty()
        && !(status.is_informational() || matches!(status, StatusCode::NO_CONTENT | StatusCode::PARTIAL_CONTENT))
        && (kind.starts_with(b"image/svg") || !LEFT_ALONE.iter().any(|start| kind.starts_with(start.as_bytes())))
        && length.is_none_or(|length| length >= spec.min_bytes.max(1))
        && ![CONTENT_ENCODING, CONTENT_RANGE]
            .iter()
            .any(|name| headers.contains_key(name))
        && !has_token(headers, CACHE_CONTROL, "no-transform");
    if !is_eligible {
        return;
    }
    if !has_token(headers, VARY, "accept-encoding") {
        response.headers_mut().append(VARY, ACCEPT_ENCODING.into());
    }
    let has_whole_body =
        request.method != Method::HEAD && status != StatusCode::NOT_MODIFIED && !request.headers.contains_key(RANGE);
    let chosen = choose(&spec.codings, &request.headers).filter(|_| has_whole_body);
    let Some((coding, Ok(encoder))) = chosen.map(|coding| (coding, Encoder::new(coding))) else {
        return;
    };
    let headers = response.headers_mut();
    headers.insert(CONTENT_ENCODING, HeaderValue::from_static(token(coding)));
    [CONTENT_LENGTH, ACCEPT_RANGES]
        .iter()
        .for_each(|name| drop(headers.remove(name)));
    // The bytes are no longer those that a strong validator stands for.
    let strong = headers.get(ETAG).filter(|tag| !tag.as_bytes().starts_with(b"W/"));
    if let Some(Ok(weak)) = strong.map(|tag| HeaderValue::from_bytes(&[b"W/", tag.as_bytes()].concat())) {
        headers.insert(ETAG, weak);
    }
    if let Content::Backend(exchange) = std::mem::replace(response.body_mut(), Content::Fixed(Bytes::new())) {
        *response.body_mut() = Content::Compressed(
            Compressor {
                exchange,
                encoder: Some(encoder),
                is_flushed: true,
                trailers: None,
            }
            .into(),
        );
    }
}

/// The one that the client weighs highest. Ours is the order among equals.
fn choose(codings: &[Coding], request: &HeaderMap) -> Option<Coding> {
    let weight = |name: &str| {
        request
            .get_all(ACCEPT_ENCODING)
            .iter()
            .flat_map(|list| tokens(list.as_bytes()))
            .find_map(|entry| {
                let entry = str::from_utf8(entry).ok()?;
                let (given, weight) = entry.split_once(';').unwrap_or((entry, "q=1"));
                let weight = weight
                    .split_once('=')
                    .and_then(|(_, number)| number.trim().parse::<f32>().ok())
                    .unwrap_or(0.0);
                given
                    .trim()
                    .eq_ignore_ascii_case(name)
                    .then_some((weight * 1000.0) as u32)
            })
    };
    let weighed = codings
        .iter()
        .rev()
        .filter_map(|coding| Some((*coding, weight(token(*coding)).or_else(|| weight("*"))?)));
    weighed
        .filter(|(_, weight)| *weight > 0)
        .max_by_key(|(_, weight)| *weight)
        .map(|(coding, _)| coding)
}

enum Encoder {
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
}

impl Encoder {
    /// Levels that are quick enough for a traffic thread.
    fn new(coding: Coding) -> io::Result<Self> {
        Ok(match coding {
            Coding::Gzip => Self::Gzip(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(3))),
            Coding::Brotli => Self::Brotli(brotli::CompressorWriter::new(Vec::new(), 4096, 4, WINDOW_LOG).into()),
            Coding::Zstd => {
                let mut encoder = zstd::Encoder::new(Vec::new(), 3)?;
                encoder.window_log(WINDOW_LOG)?;
                Self::Zstd(encoder)
            }
        })
    }

    /// Flushes if there is no data. Returns what has come out so far.
    fn feed(&mut self, data: Option<&[u8]>) -> io::Result<Vec<u8>> {
        let write = |writer: &mut dyn Write| match data {
            Some(data) => writer.write_all(data),
            None => writer.flush(),
        };
        match self {
            Self::Gzip(encoder) => write(encoder).map(|()| std::mem::take(encoder.get_mut())),
            Self::Brotli(encoder) => write(encoder).map(|()| std::mem::take(encoder.get_mut())),
            Self::Zstd(encoder) => write(encoder).map(|()| std::mem::take(encoder.get_mut())),
        }
    }

    fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Gzip(encoder) => encoder.finish(),
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Zstd(encoder) => encoder.finish(),
        }
    }
}

pub(crate) struct Compressor {
    exchange: Box<Exchange>,
    /// `None` once all the data is out.
    encoder: Option<Encoder>,
    is_flushed: bool,
    trailers: Option<Frame<Bytes>>,
}

impl Compressor {
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<Option<Frame<Bytes>>, Error>> {
        while let Some(encoder) = &mut self.encoder {
            let output = match self.exchange.poll_frame(cx)? {
                Poll::Pending if std::mem::replace(&mut self.is_flushed, true) => return Poll::Pending,
                Poll::Pending => encoder.feed(None),
                Poll::Ready(Some(frame)) if frame.is_data() => {
                    self.is_flushed = false;
                    encoder.feed(frame.data_ref().map(|data| &**data))
                }
                Poll::Ready(trailers) => {
                    self.trailers = trailers;
                    self.encoder.take().map_or(Ok(Vec::new()), Encoder::finish)
                }
            };
            let output = output.map_err(|_| Error::InvalidResponse)?;
            if !output.is_empty() {
                return Poll::Ready(Ok(Some(Frame::data(output.into()))));
            }
        }
        Poll::Ready(Ok(self.trailers.take()))
    }
}
