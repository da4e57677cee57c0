//! Turns heads into the types that h2 takes, and back. What HTTP/2 cannot carry is escaped or refused.

use std::net::SocketAddr;

use http::{
    HeaderValue, Request, Response, Uri, Version,
    header::{CONTENT_LENGTH, DATE, EXPECT, HOST, TE},
    uri::{self, Authority, PathAndQuery},
};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use crate::{Error, RequestHead, ResponseHead, Scheme, Target, date, fields::decimal};

/// The bytes that h2 refuses in a path, and in a query.
const IN_PATH: &AsciiSet = &CONTROLS.add(b'<').add(b'>').add(b'`');
const IN_QUERY: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>');

/// Makes heads of one connection's requests.
#[derive(Default)]
pub struct RequestDecoder {
    /// Nearly all of a connection's requests have the same, so they share one copy.
    last_authority: Option<HeaderValue>,
}

impl RequestDecoder {
    /// Nothing in it is judged yet.
    pub fn decode(&mut self, parts: http::request::Parts) -> RequestHead {
        // h2 has checked both more strictly than we would.
        let authority = parts
            .uri
            .authority()
            .and_then(|authority| self.authority(authority.as_str()));
        let path_and_query = parts.uri.path_and_query().map_or("", PathAndQuery::as_str);
        let target = Target::new(path_and_query.to_owned()).unwrap_or_default();
        RequestHead {
            method: parts.method,
            authority,
            target,
            version: Version::HTTP_2,
            fields: parts.headers.into(),
        }
    }

    fn authority(&mut self, text: &str) -> Option<HeaderValue> {
        if self.last_authority.as_ref().is_none_or(|last| last != text) {
            self.last_authority = HeaderValue::from_str(text).ok();
        }
        self.last_authority.clone()
    }
}

/// The length that a client has declared for its body. h2 holds it to that.
pub fn declared_length(head: &RequestHead) -> Result<Option<u64>, Error> {
    let mut lengths = head.fields.get_all(&CONTENT_LENGTH);
    match (lengths.next(), lengths.next()) {
        (only, None) => Ok(only.and_then(decimal)),
        (_, Some(_)) => Err(Error::AmbiguousFraming),
    }
}

pub struct RequestOptions {
    pub scheme: Scheme,
    /// It stands in for a `Host` that the request lacks.
    pub endpoint: SocketAddr,
    pub expects_continue: bool,
}

/// Makes one backend connection's requests.
#[derive(Default)]
pub struct RequestEncoder {
    /// Most of a connection's requests have the same, so it is parsed once.
    last_authority: Option<Authority>,
}

impl RequestEncoder {
    /// The head must have been normalised.
    pub fn encode(&mut self, head: &RequestHead, options: &RequestOptions) -> Result<Request<()>, Error> {
        let authority = match head.fields.get(&HOST) {
            Some(host) => self.authority(host)?,
            None => self.authority(options.endpoint.to_string().as_bytes())?,
        };
        encode_request(head, authority, options)
    }

    fn authority(&mut self, host: &[u8]) -> Result<Authority, Error> {
        if let Some(last) = &self.last_authority
            && last.as_str().as_bytes() == host
        {
            return Ok(last.clone());
        }
        let authority = Authority::try_from(host).map_err(|_| Error::InvalidHost)?;
        Ok(self.last_authority.insert(authority).clone())
    }
}

fn encode_request(head: &RequestHead, authority: Authority, options: &RequestOptions) -> Result<Request<()>, Error> {
    let mut parts = uri::Parts::default();
    parts.scheme = Some(match options.scheme {
        Scheme::Http => uri::Scheme::HTTP,
        Scheme::Https => uri::Scheme::HTTPS,
    });
    parts.authority = Some(authority);
    parts.path_and_query = Some(path_and_query(&head.target)?);

    let mut headers = head.fields.to_header_map_without(&HOST).ok_or(Error::HeadTooLarge)?;
    if options.expects_continue {
        headers
            .try_insert(EXPECT, HeaderValue::from_static("100-continue"))
            .map_err(|_| Error::HeadTooLarge)?;
    }
    let mut request = Request::new(());
    *request.method_mut() = head.method.clone();
    *request.uri_mut() = Uri::from_parts(parts).map_err(|_| Error::InvalidHost)?;
    *request.version_mut() = Version::HTTP_2;
    *request.headers_mut() = headers;
    Ok(request)
}

/// The target as it is, if h2 takes it. Otherwise the bytes that it refuses, and all that are not ASCII, are escaped.
fn path_and_query(target: &Target) -> Result<PathAndQuery, Error> {
    if let Ok(unchanged) = PathAndQuery::from_maybe_shared(target.to_shared()) {
        return Ok(unchanged);
    }
    let mut escaped = percent_encode(target.raw_path(), IN_PATH).to_string();
    if let Some(query) = target.query() {
        escaped.push('?');
        escaped.extend(percent_encode(query, IN_QUERY));
    }
    // Only the length is left to be refused.
    PathAndQuery::try_from(escaped).map_err(|_| Error::TargetTooLong)
}

/// A backend's response, final or interim.
pub fn decode_response(parts: http::response::Parts) -> ResponseHead {
    let mut head = ResponseHead::new(parts.status);
    head.fields = parts.headers.into();
    // The one hop-by-hop field that h2 lets through.
    head.fields.remove(&TE);
    head.remove_forbidden_length();
    head
}

/// A response for a client, final or interim.
pub fn encode_response(head: ResponseHead) -> Result<Response<()>, Error> {
    let needs_date = !head.status.is_informational() && !head.fields.contains(&DATE);
    let mut headers = head.fields.into_header_map().ok_or(Error::InvalidResponse)?;
    if needs_date {
        headers
            .try_insert(DATE, date::now())
            .map_err(|_| Error::InvalidResponse)?;
    }
    let mut response = Response::new(());
    *response.status_mut() = head.status;
    *response.headers_mut() = headers;
    Ok(response)
}

#[cfg(test)]
mod tests {
    use percent_encoding::percent_decode;

    use super::*;

    #[test]
    fn every_byte_that_a_target_may_hold_keeps_its_meaning() {
        for byte in (b'!'..=u8::MAX).filter(|byte| !matches!(byte, b'#' | 0x7f)) {
            let sent = vec![b'/', byte, b'?', byte];
            let carried = path_and_query(&Target::new(sent.clone()).unwrap()).unwrap();
            assert_eq!(percent_decode(carried.as_str().as_bytes()).collect::<Vec<_>>(), sent);
        }
    }
}
