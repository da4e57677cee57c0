//! Fills in a page's placeholders. Whatever a client has chosen stays text.

use std::{borrow::Cow, fmt::Write};

use http::{HeaderValue, StatusCode};

use super::FailedRequest;

/// Of each value, so that a long path does not multiply a page's size.
const MOST_CHARACTERS: usize = 256;

/// Any other `${…}` stays as it is, since a page's own script may have some.
pub(super) fn fill(
    template: &str,
    content_type: &HeaderValue,
    request: &FailedRequest<'_>,
    status: StatusCode,
) -> String {
    let content_type = String::from_utf8_lossy(content_type.as_bytes()).to_ascii_lowercase();
    let mut page = String::with_capacity(template.len());
    let mut parts = template.split("${");
    page.extend(parts.next());
    for part in parts {
        let filled = part
            .split_once('}')
            .and_then(|(name, rest)| Some((value_of(name, request, &status)?, rest)));
        match filled {
            Some((value, rest)) => {
                push_escaped(&value, &content_type, &mut page);
                page.push_str(rest);
            }
            None => page.extend(["${", part]),
        }
    }
    page
}

fn value_of<'a>(name: &str, request: &FailedRequest<'a>, status: &'a StatusCode) -> Option<Cow<'a, str>> {
    Some(match name {
        "status" => status.as_str().into(),
        "reason" => request.error.map_or("", |error| error.reason()).into(),
        "host" => String::from_utf8_lossy(request.asked.host.as_ref().map_or(&[], HeaderValue::as_bytes)),
        "path" => request.asked.target.path(),
        "requestId" => String::from_utf8_lossy(request.id.map_or(&[], HeaderValue::as_bytes)),
        _ => return None,
    })
}

/// Only what is harmless in any place of a page stays as it is. That includes an attribute and a script's string.
fn push_escaped(value: &str, content_type: &str, page: &mut String) {
    for character in value.chars().take(MOST_CHARACTERS) {
        let is_harmless = character.is_ascii_alphanumeric() || matches!(character, '/' | '.' | '-' | '_');
        if is_harmless || content_type.starts_with("text/plain") {
            page.push(character);
        } else if content_type.contains("json") || content_type.contains("javascript") {
            for unit in character.encode_utf16(&mut [0; 2]) {
                let _ = write!(page, "\\u{unit:04x}");
            }
        } else {
            let _ = write!(page, "&#{};", u32::from(character));
        }
    }
}
