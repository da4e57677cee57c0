//! A request's path and query, as the client sent them.

use std::borrow::Cow;

use bytes::Bytes;
use percent_encoding::percent_encode_byte;

use crate::Error;

/// It may hold any byte but a control byte or a space, so it need not be UTF-8, nor a valid URI.
#[derive(Clone, Debug, PartialEq)]
pub struct Target {
    bytes: Bytes,
    /// Where the `?` is, or else the length.
    path_end: usize,
}

pub(crate) fn is_target_byte(byte: u8) -> bool {
    byte > b' ' && byte != 0x7f
}

impl Default for Target {
    fn default() -> Self {
        Self {
            bytes: Bytes::from_static(b"/"),
            path_end: 1,
        }
    }
}

impl Target {
    /// A fragment is dropped, since backends do not agree on where a path with one ends.
    pub fn new(bytes: impl Into<Bytes>) -> Result<Self, Error> {
        let mut bytes = bytes.into();
        if !is_target(&bytes) {
            return Err(Error::InvalidPath);
        }
        if let Some(fragment) = memchr::memchr(b'#', &bytes) {
            bytes.truncate(fragment);
        }
        let path_end = memchr::memchr(b'?', &bytes).unwrap_or(bytes.len());
        Ok(Self { bytes, path_end })
    }

    /// The same query after another path.
    pub fn with_path(&self, path: &[u8]) -> Result<Self, Error> {
        Self::new([path, &self.bytes[self.path_end..]].concat())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub(crate) fn to_shared(&self) -> Bytes {
        self.bytes.clone()
    }

    /// Whether it is the `*` of `OPTIONS *`, which asks about the server as a whole.
    pub fn is_asterisk(&self) -> bool {
        self.as_bytes() == b"*"
    }

    /// The path's bytes. For `*` they are `/`.
    pub fn raw_path(&self) -> &[u8] {
        if self.is_asterisk() {
            b"/"
        } else {
            &self.bytes[..self.path_end]
        }
    }

    /// The path as matches and policies see it.
    ///
    /// Bytes that are not UTF-8 are percent-encoded. Otherwise `.` in a pattern would not match them, and a client could
    /// step around a rule for `/admin/.*`.
    pub fn path(&self) -> Cow<'_, str> {
        to_text(self.raw_path())
    }

    /// What follows the `?`.
    pub fn query(&self) -> Option<&[u8]> {
        self.bytes.get(self.path_end + 1..)
    }

    /// The path and the query, with the bytes that are not UTF-8 percent-encoded.
    pub fn to_text(&self) -> Cow<'_, str> {
        to_text(&self.bytes)
    }
}

fn is_target(bytes: &[u8]) -> bool {
    // With no early exit, the loop takes many bytes at a time.
    let mut is_valid = true;
    for byte in bytes {
        is_valid &= is_target_byte(*byte);
    }
    is_valid
}

fn to_text(bytes: &[u8]) -> Cow<'_, str> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Cow::Borrowed(text);
    }
    let mut text = String::new();
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            text.push_str(percent_encode_byte(*byte));
        }
    }
    Cow::Owned(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_stay_and_only_the_text_is_escaped() {
        let target = Target::new(&b"/caf\xe9/\xc3\xa9<`?q=\xff#top"[..]).unwrap();
        assert_eq!(target.as_bytes(), b"/caf\xe9/\xc3\xa9<`?q=\xff");
        assert_eq!(target.path(), "/caf%E9/é<`");
        assert_eq!(target.query(), Some(&b"q=\xff"[..]));
        assert_eq!(target.with_path(b"/b").unwrap().as_bytes(), b"/b?q=\xff");
    }

    #[test]
    fn no_control_byte_or_space_gets_in() {
        for byte in (0..=b' ').chain([0x7f]) {
            assert_eq!(Target::new(vec![b'/', byte]), Err(Error::InvalidPath));
        }
    }
}
