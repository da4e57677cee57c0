//! The paths that a backend might take a request's path for.
//!
//! Servers differ in whether they merge slashes, decode `%2F` and drop `;` parameters, in the order in which they do
//! it, and in whether they resolve dot segments afterwards. So every combination is tried. Nearly all decode
//! the other escapes too, so to them `/%40a` is `/@a`, and `%c3` is `%C3`.

use std::collections::BTreeSet;

use percent_encoding::percent_decode_str;

const UPPER_HEX: &[u8; 16] = b"0123456789ABCDEF";
const LOWER_HEX: &[u8; 16] = b"0123456789abcdef";

#[derive(Clone, Copy, PartialEq)]
enum Step {
    MergeSlashes,
    DecodeSlashes,
    DropParameters,
    ResolveDots,
}

const STEPS: [Step; 4] = [
    Step::MergeSlashes,
    Step::DecodeSlashes,
    Step::DropParameters,
    Step::ResolveDots,
];

/// By byte, whether every backend reads it alike.
static IS_TIDY: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = needs_no_escape(byte as u8);
        byte += 1;
    }
    table[b'/' as usize] = true;
    table[b';' as usize] = false;
    table
};

/// Whether [`readings`] could find any. It is quick, and false for nearly every path.
pub fn is_untidy(path: &[u8]) -> bool {
    let mut previous = 0;
    for &byte in path {
        if !IS_TIDY[usize::from(byte)] || (byte == b'/' && previous == b'/') {
            return true;
        }
        previous = byte;
    }
    false
}

/// All that differ from `path`, which is normalised.
pub fn readings(path: &str) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    let spellings = BTreeSet::from([path.into(), respell(path, UPPER_HEX), respell(path, LOWER_HEX)]);
    for spelling in spellings {
        add_readings(&spelling, &STEPS, &mut found);
        found.insert(spelling);
    }
    found.remove(path);
    found
}

/// The one that nginx goes by: all escapes decoded, slashes merged and dots resolved. What must be is escaped again.
pub fn decoded(path: &str) -> String {
    let mut decoded = respell(path, UPPER_HEX);
    for step in [Step::DecodeSlashes, Step::MergeSlashes, Step::ResolveDots] {
        decoded = step.apply(&decoded);
    }
    decoded
}

/// RFC 3986, section 3.3.
const fn needs_no_escape(byte: u8) -> bool {
    match byte {
        b'-' | b'.' | b'_' | b'~' | b':' | b'@' => true,
        b'!' | b'$' | b'&' | b'\'' | b'(' | b')' | b'*' | b'+' | b',' | b';' | b'=' => true,
        _ => byte.is_ascii_alphanumeric(),
    }
}

/// The path as a route's author would write it: with an escape only where there must be one.
fn respell(path: &str, hex_digits: &[u8; 16]) -> String {
    let mut respelt = String::with_capacity(path.len());
    for segment in path.split('/').skip(1) {
        respelt.push('/');
        for byte in percent_decode_str(segment) {
            if needs_no_escape(byte) {
                respelt.push(byte.into());
            } else {
                let digits = [byte >> 4, byte & 0xf].map(|half| char::from(hex_digits[usize::from(half)]));
                respelt.push('%');
                respelt.extend(digits);
            }
        }
    }
    respelt
}

fn add_readings(path: &str, steps: &[Step], found: &mut BTreeSet<String>) {
    for &step in steps {
        let tidied = step.apply(path);
        if tidied != path {
            let others: Vec<_> = steps.iter().copied().filter(|other| *other != step).collect();
            add_readings(&tidied, &others, found);
            found.insert(tidied);
        }
    }
}

impl Step {
    fn apply(self, path: &str) -> String {
        match self {
            Self::MergeSlashes => {
                let mut merged = String::with_capacity(path.len());
                for character in path.chars() {
                    if character != '/' || !merged.ends_with('/') {
                        merged.push(character);
                    }
                }
                merged
            }
            Self::DecodeSlashes => path.replace("%2F", "/").replace("%2f", "/"),
            Self::DropParameters => {
                let names = path
                    .split('/')
                    .map(|segment| segment.split(';').next().unwrap_or_default());
                names.collect::<Vec<_>>().join("/")
            }
            Self::ResolveDots => portico_ir::path::normalize(path).unwrap_or(path.into()).into_owned(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_tidying_is_found_alone_and_with_the_others() {
        for path in [
            "//admin",
            "/x/..%2Fadmin",
            "/x/..;/admin",
            "/admin;v=1",
            "/admin%3Bv=1",
            "/%2fadmin",
            "/;a/admin",
            "/x//..%2fadmin",
            "/x/..;a%2F/admin",
        ] {
            assert!(is_untidy(path.as_bytes()), "{path}");
            assert!(readings(path).contains("/admin"), "{path}: {:?}", readings(path));
        }
    }

    #[test]
    fn another_spelling_of_a_byte_is_another_reading() {
        for (path, reading) in [
            ("/%40admin", "/@admin"),
            ("/caf%c3%a9", "/caf%C3%A9"),
            ("/caf%C3%A9", "/caf%c3%a9"),
            ("//café", "/caf%C3%A9"),
            ("/{id}", "/%7Bid%7D"),
        ] {
            assert!(is_untidy(path.as_bytes()), "{path}");
            assert!(readings(path).contains(reading), "{path}: {:?}", readings(path));
        }
        assert!(readings("/a%252Fb%20").is_empty());
    }

    #[test]
    fn a_tidy_path_has_no_other_reading() {
        for path in ["/", "/a/b/", "/@a/b:c,d"] {
            assert!(!is_untidy(path.as_bytes()), "{path}");
            assert!(readings(path).is_empty(), "{path}");
        }
    }
}
