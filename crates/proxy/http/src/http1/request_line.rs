//! The request line. httparse is not used for it, since it takes only targets that are UTF-8.

use std::ops::Range;

use bytes::Bytes;
use http::{HeaderValue, Method, Version};

use crate::{Error, RequestHead, Target, target::is_target_byte};

/// Where the parts of a request line are.
pub(super) struct RequestLine {
    method: Range<usize>,
    target: Range<usize>,
    version: Version,
    pub end: usize,
}

const ENDINGS: [(&[u8], Version); 4] = [
    (b"HTTP/1.1\r\n", Version::HTTP_11),
    (b"HTTP/1.0\r\n", Version::HTTP_10),
    (b"HTTP/1.1\n", Version::HTTP_11),
    (b"HTTP/1.0\n", Version::HTTP_10),
];

impl RequestLine {
    /// It is `None` while `input` could still become one.
    pub fn parse(input: &[u8]) -> Result<Option<Self>, Error> {
        let Some(method) = word(input, 0, is_token_byte)? else {
            return Ok(None);
        };
        let Some(target) = word(input, method.end + 1, is_target_byte)? else {
            return Ok(None);
        };
        let version_start = target.end + 1;
        let rest = &input[version_start..];
        for (ending, version) in ENDINGS {
            if rest.starts_with(ending) {
                return Ok(Some(Self {
                    method,
                    target,
                    version,
                    end: version_start + ending.len(),
                }));
            }
        }
        if ENDINGS.iter().any(|(ending, _)| ending.starts_with(rest)) {
            return Ok(None);
        }
        Err(Error::InvalidRequestLine)
    }

    /// A head with no fields yet. `source` holds the bytes that were parsed.
    pub fn to_head(&self, source: &Bytes) -> Result<RequestHead, Error> {
        let method = Method::from_bytes(&source[self.method.clone()]).map_err(|_| Error::InvalidRequestLine)?;
        let mut head = RequestHead {
            method,
            version: self.version,
            ..RequestHead::default()
        };
        let target = source.slice(self.target.clone());
        match authority_range(&target) {
            None => head.target = Target::new(target)?,
            Some(authority) => {
                head.target = target_after_authority(target.slice(authority.end..))?;
                head.authority =
                    Some(HeaderValue::from_maybe_shared(target.slice(authority)).map_err(|_| Error::InvalidHost)?);
            }
        }
        Ok(head)
    }
}

/// One or more allowed bytes, which a single space must follow.
fn word(input: &[u8], start: usize, is_allowed: impl Fn(u8) -> bool) -> Result<Option<Range<usize>>, Error> {
    let Some(length) = input[start..].iter().position(|byte| !is_allowed(*byte)) else {
        return Ok(None);
    };
    let end = start + length;
    if length == 0 || input[end] != b' ' {
        return Err(Error::InvalidRequestLine);
    }
    Ok(Some(start..end))
}

/// RFC 9110, section 5.6.2.
fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte)
}

/// Where the authority is, if the target is an absolute one such as `http://shop.test/cart`.
fn authority_range(target: &[u8]) -> Option<Range<usize>> {
    let is_scheme_byte = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.');
    let scheme_length = target.iter().position(|byte| !is_scheme_byte(byte))?;
    if scheme_length == 0 {
        return None;
    }
    let rest = target[scheme_length..].strip_prefix(b"://")?;
    let start = target.len() - rest.len();
    let length = rest
        .iter()
        .position(|byte| matches!(byte, b'/' | b'?' | b'#'))
        .unwrap_or(rest.len());
    Some(start..start + length)
}

/// An absolute target may lack even the slash.
fn target_after_authority(rest: Bytes) -> Result<Target, Error> {
    if rest.starts_with(b"/") {
        return Target::new(rest);
    }
    Target::new([b"/", &rest[..]].concat())
}
