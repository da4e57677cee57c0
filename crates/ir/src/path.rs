//! Path normalisation (RFC 3986, section 6.2.2), for requests and for the matches that they are compared with.

use std::borrow::Cow;

/// Decodes escapes of unreserved characters and resolves dot segments. Everything else stays as it is, `%2F` and `//`
/// included. Returns `None` for a malformed escape, which a second decoding could turn into anything.
pub fn normalize(path: &str) -> Option<Cow<'_, str>> {
    let bytes = path.as_bytes();
    if !bytes.contains(&b'%') && !bytes.windows(2).any(|pair| pair == b"/.") {
        return Some(path.into());
    }
    let decoded = decode_unreserved(path)?;
    let mut segments = Vec::new();
    let mut parts = decoded.split('/').skip(1).peekable();
    while let Some(segment) = parts.next() {
        if segment == ".." {
            segments.pop();
        }
        if !matches!(segment, "." | "..") {
            segments.push(segment);
        } else if parts.peek().is_none() {
            segments.push("");
        }
    }
    let normal = format!("/{}", segments.join("/"));
    Some(if normal == path { path.into() } else { normal.into() })
}

fn decode_unreserved(path: &str) -> Option<String> {
    let mut pieces = path.split('%');
    let mut decoded = pieces.next()?.to_owned();
    for piece in pieces {
        let hex = piece
            .get(..2)
            .filter(|hex| hex.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
        let byte = u8::from_str_radix(hex, 16).ok()?;
        if byte.is_ascii_alphanumeric() || b"-._~".contains(&byte) {
            decoded.push(byte.into());
            decoded.push_str(&piece[2..]);
        } else {
            decoded.push('%');
            decoded.push_str(piece);
        }
    }
    Some(decoded)
}

#[cfg(test)]
mod tests {
    use super::normalize;

    #[test]
    fn only_dot_segments_and_needless_escapes_change() {
        for same in [
            "/",
            "/a%2Fb",
            "/a//b",
            "/a%252Fb",
            "/.well-known/x",
            "/a/...",
            "/caf%c3%a9",
        ] {
            assert_eq!(normalize(same).unwrap(), same);
        }
        for (path, normal) in [
            ("/open/../private", "/private"),
            ("/open/%2e%2E/private", "/private"),
            ("/../../a", "/a"),
            ("/a/b/..", "/a/"),
            ("/a/./b/.", "/a/b/"),
            ("/%61dmin", "/admin"),
        ] {
            assert_eq!(normalize(path).unwrap(), normal);
        }
    }

    #[test]
    fn malformed_escapes_are_refused() {
        for path in ["/%", "/%2", "/%%32%65", "/%+1", "/%é"] {
            assert_eq!(normalize(path), None, "{path}");
        }
    }
}
