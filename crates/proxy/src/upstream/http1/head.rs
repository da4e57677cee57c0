//! Writes request heads, and reads response heads with httparse.

use std::{io::Write, mem::MaybeUninit, net::SocketAddr, time::Duration};

use bytes::{Buf, Bytes};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Response, StatusCode, header, request::Parts};

use crate::{
    error::Error,
    framing::{Chunked, Framing},
    http::headers::{self, Role},
    limits,
};

pub(super) fn encode(request: &Parts, length: Option<u64>, endpoint: SocketAddr, output: &mut Vec<u8>) {
    let target = request.uri.path_and_query().map_or("/", |target| target.as_str());
    for part in [request.method.as_str(), " ", target, " HTTP/1.1\r\n"] {
        output.extend_from_slice(part.as_bytes());
    }
    let (mut has_host, mut had_length) = (false, false);
    for (name, value) in &request.headers {
        has_host |= name == header::HOST;
        had_length |= name == header::CONTENT_LENGTH;
        if name != header::CONTENT_LENGTH {
            encode_field(name, value, output);
        }
    }
    if !has_host {
        let _ = write!(output, "host: {endpoint}\r\n");
    }
    let _ = match length {
        Some(0) if !had_length && !matches!(request.method, Method::POST | Method::PUT | Method::PATCH) => Ok(()),
        Some(length) => write!(output, "content-length: {length}\r\n"),
        None => output.write_all(b"transfer-encoding: chunked\r\n"),
    };
    output.extend_from_slice(b"\r\n");
}

pub(super) fn encode_field(name: &HeaderName, value: &HeaderValue, output: &mut Vec<u8>) {
    output.extend_from_slice(name.as_str().as_bytes());
    output.extend_from_slice(b": ");
    output.extend_from_slice(value.as_bytes());
    output.extend_from_slice(b"\r\n");
}

pub(crate) struct Head {
    /// Without hop-by-hop headers.
    pub response: Response<()>,
    pub framing: Framing,
    pub keep_alive: Option<Duration>,
}

/// Takes one head off `input`, if all of it is there. Values stay in `input`'s buffer.
pub(crate) fn parse(input: &mut Bytes, is_head: bool) -> Result<Option<Head>, Error> {
    if input.is_empty() {
        return Ok(None);
    }
    let mut slots = [const { MaybeUninit::uninit() }; limits::RESPONSE_HEADERS];
    let mut parsed = httparse::Response::new(&mut []);
    let length =
        match httparse::ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, input, &mut slots) {
            Ok(httparse::Status::Complete(length)) if length <= limits::HEADER_BYTES => length,
            Ok(httparse::Status::Partial) if input.len() < limits::HEADER_BYTES => return Ok(None),
            _ => return Err(Error::InvalidResponse),
        };
    let mut response = Response::new(());
    *response.status_mut() = parsed
        .code
        .and_then(|code| StatusCode::from_u16(code).ok())
        .ok_or(Error::InvalidResponse)?;
    let (status, is_http10) = (response.status(), parsed.version == Some(0));
    // With room for the headers that the next request on the client's connection will get, since hyper reuses the map.
    let mut fields = HeaderMap::with_capacity(parsed.headers.len() + 4);
    let mut hop = HopByHop {
        closes: is_http10,
        idle: limits::POOL_IDLE,
        ..HopByHop::default()
    };
    for field in &*parsed.headers {
        let name = HeaderName::from_bytes(field.name.as_bytes()).map_err(|_| Error::InvalidResponse)?;
        if hop.keeps(&name, field.value, status)? {
            fields.append(
                name,
                HeaderValue::from_maybe_shared(input.slice_ref(field.value)).map_err(|_| Error::InvalidResponse)?,
            );
        }
    }
    hop.nominated.iter().for_each(|name| drop(fields.remove(name)));
    let framing = match (hop.is_chunked, hop.length) {
        _ if is_head || status.is_informational() || matches!(status.as_u16(), 204 | 304) => Framing::Length(0),
        (true, None) if !is_http10 => Framing::Chunked(Chunked::default()),
        (true, _) => return Err(Error::InvalidResponse),
        (false, Some(length)) => Framing::Length(length),
        (false, None) => Framing::UntilClose,
    };
    let keep_alive = (!hop.closes && !status.is_informational()).then_some(hop.idle);
    *response.headers_mut() = fields;
    input.advance(length);
    Ok(Some(Head {
        response,
        framing,
        keep_alive,
    }))
}

#[derive(Default)]
struct HopByHop {
    length: Option<u64>,
    is_chunked: bool,
    closes: bool,
    idle: Duration,
    nominated: Vec<HeaderName>,
}

impl HopByHop {
    /// Notes what a field says about the connection, and returns whether it is passed on.
    fn keeps(&mut self, name: &HeaderName, value: &[u8], status: StatusCode) -> Result<bool, Error> {
        match headers::role(name) {
            Role::ContentLength => {
                let length = number(value).filter(|length| self.length.is_none_or(|earlier| earlier == *length));
                return Ok(self.length.replace(length.ok_or(Error::InvalidResponse)?).is_none());
            }
            // Any other coding would be lost along with this header.
            Role::TransferEncoding if self.is_chunked || !value.eq_ignore_ascii_case(b"chunked") => {
                return Err(Error::InvalidResponse);
            }
            Role::TransferEncoding => self.is_chunked = true,
            Role::Connection => {
                self.closes |= headers::tokens(value).any(|token| token.eq_ignore_ascii_case(b"close"));
                self.nominated.extend(headers::nominated(value));
            }
            // Giving the connection up a little before the backend does avoids the race that fails a POST.
            Role::KeepAlive => {
                if let Some(seconds) = headers::tokens(value).find_map(|token| number(token.strip_prefix(b"timeout=")?))
                {
                    self.idle = self
                        .idle
                        .min(Duration::from_secs(seconds).saturating_sub(Duration::from_millis(500)));
                }
            }
            Role::Upgrade => return Ok(status == StatusCode::SWITCHING_PROTOCOLS),
            Role::Te | Role::ProxyConnection => {}
            _ => return Ok(true),
        }
        Ok(false)
    }
}

fn number(digits: &[u8]) -> Option<u64> {
    let add = |sum: u64, digit: &u8| {
        sum.checked_mul(10)?
            .checked_add(char::from(*digit).to_digit(10)?.into())
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty())
}

pub(crate) fn trailers(section: &[u8]) -> Result<HeaderMap, Error> {
    let mut slots = vec![httparse::EMPTY_HEADER; limits::RESPONSE_HEADERS];
    let Ok(httparse::Status::Complete((_, fields))) = httparse::parse_headers(section, &mut slots) else {
        return Err(Error::InvalidResponse);
    };
    let field = |field: &httparse::Header| Some((field.name.parse().ok()?, HeaderValue::from_bytes(field.value).ok()?));
    fields
        .iter()
        .map(field)
        .collect::<Option<_>>()
        .ok_or(Error::InvalidResponse)
}
