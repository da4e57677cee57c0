//! `compression`: decides whether a response is compressed, and how.

mod compressor;
mod encoder;

use std::mem;

use http::{
    HeaderValue, Method, StatusCode,
    header::{
        ACCEPT_ENCODING, ACCEPT_RANGES, CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_RANGE, CONTENT_TYPE,
        ETAG, RANGE, VARY,
    },
};
use portico_http::{Fields, RequestHead};
use portico_ir::policy::{self as ir, Coding};
use portico_net::budget::{self, Pressure};

pub(crate) use self::encoder::free_spare_encoder;
use self::{compressor::Compressor, encoder::Encoder};
use crate::{
    Phase, Response, ResponseBody,
    declaration::{Declaration, Declare, DryRun, Levels},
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

pub(crate) struct Compression(pub ir::Compression);

impl Declare for Compression {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "compression",
            phase: Phase::Compression,
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        if self.0.codings.is_empty() {
            return "off".into();
        }
        self.0.codings.iter().copied().map(token).collect::<Vec<_>>().join(", ")
    }
}

impl Compression {
    pub fn apply(&self, request: &RequestHead, response: &mut Response) {
        if !self.is_eligible(response) {
            return;
        }
        let fields = &mut response.head.fields;
        if !fields.has_token(&VARY, "accept-encoding") {
            fields.append(&VARY, ACCEPT_ENCODING.into());
        }
        let has_whole_body = request.method != Method::HEAD
            && response.head.status != StatusCode::NOT_MODIFIED
            && !request.fields.contains(&RANGE);
        if has_whole_body
            && let Some(coding) = self.choose(&request.fields)
            && budget::memory_pressure() == Pressure::Low
            && let Ok(encoder) = Encoder::new(coding, response.body.remaining())
        {
            mark_as_encoded(fields, coding);
            let original = mem::replace(&mut response.body, ResponseBody::EMPTY);
            response.body = ResponseBody::Transformed(Box::new(Compressor::new(original, encoder)));
        }
    }

    /// Whether it would be compressed for a client that asked.
    fn is_eligible(&self, response: &Response) -> bool {
        let fields = &response.head.fields;
        let status = response.head.status;
        let has_no_whole_body = status.is_informational()
            || status == StatusCode::NO_CONTENT
            || status == StatusCode::PARTIAL_CONTENT
            || fields.contains(&CONTENT_RANGE);
        if self.0.codings.is_empty() || has_no_whole_body {
            return false;
        }
        if fields.contains(&CONTENT_ENCODING) || fields.has_token(&CACHE_CONTROL, "no-transform") {
            return false;
        }
        if let Some(length) = response.declared_length()
            && length < self.0.min_bytes.max(1)
        {
            return false;
        }
        is_compressible(fields.get(&CONTENT_TYPE).unwrap_or_default())
    }

    /// The coding that the client weighs highest. Ours is the order among equals.
    fn choose(&self, request: &Fields) -> Option<Coding> {
        let mut best = None;
        let mut best_weight = 0.0;
        for &coding in &self.0.codings {
            let weight = weight(request, token(coding))
                .or_else(|| weight(request, "*"))
                .unwrap_or(0.0);
            if weight > best_weight {
                best = Some(coding);
                best_weight = weight;
            }
        }
        best
    }
}

fn token(coding: Coding) -> &'static str {
    match coding {
        Coding::Gzip => "gzip",
        Coding::Brotli => "br",
        Coding::Zstd => "zstd",
    }
}

fn is_compressible(content_type: &[u8]) -> bool {
    let content_type = content_type.to_ascii_lowercase();
    content_type.starts_with(b"image/svg")
        || !LEFT_ALONE
            .iter()
            .any(|start| content_type.starts_with(start.as_bytes()))
}

/// The `q` that `Accept-Encoding` gives a coding, if it names it.
fn weight(request: &Fields, coding: &str) -> Option<f32> {
    for entry in request.tokens(&ACCEPT_ENCODING) {
        let entry = str::from_utf8(entry).unwrap_or_default();
        let (name, parameter) = entry.split_once(';').unwrap_or((entry, "q=1"));
        if name.trim().eq_ignore_ascii_case(coding) {
            let (_, number) = parameter.split_once('=').unwrap_or_default();
            return Some(number.trim().parse().unwrap_or(0.0));
        }
    }
    None
}

fn mark_as_encoded(fields: &mut Fields, coding: Coding) {
    fields.append(&CONTENT_ENCODING, HeaderValue::from_static(token(coding)));
    fields.remove(&CONTENT_LENGTH);
    fields.remove(&ACCEPT_RANGES);
    // The bytes are no longer those that a strong validator stands for.
    if let Some(tag) = fields.get(&ETAG)
        && !tag.starts_with(b"W/")
        && let Ok(weak) = HeaderValue::try_from([b"W/", tag].concat())
    {
        fields.set(&ETAG, weak);
    }
}
