//! From a file's bytes to the texts of its documents.

use std::borrow::Cow;

use serde_json::{Deserializer, value::RawValue};

use crate::{cost::MAX_DOCUMENTS, diagnostic::Mistake, yaml::Position};

/// Takes UTF-8 and UTF-16, with or without a byte order mark.
pub(crate) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Mistake> {
    match bytes {
        [0xff, 0xfe, ..] | [1..=255, 0, ..] => utf16(bytes, u16::from_le_bytes).map(Cow::Owned),
        [0xfe, 0xff, ..] | [0, 1..=255, ..] => utf16(bytes, u16::from_be_bytes).map(Cow::Owned),
        _ => str::from_utf8(bytes)
            .map(Cow::Borrowed)
            .map_err(|error| not_text(&String::from_utf8_lossy(&bytes[..error.valid_up_to()]))),
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Mistake> {
    let (pairs, rest) = bytes.as_chunks();
    let mut text = String::with_capacity(pairs.len());
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| not_text(&text))?);
    }
    if rest.is_empty() {
        Ok(text)
    } else {
        Err(not_text(&text))
    }
}

fn not_text(before: &str) -> Mistake {
    Mistake::new(
        Position::START.after(before),
        "this is not UTF-8 or UTF-16 text",
        "save the file as UTF-8",
    )
}

/// Splits before parsing, as kubectl does, so that a syntax error hides no mistake in a later document.
pub(crate) fn documents(text: &str) -> Result<Vec<(Position, &str)>, Mistake> {
    let mut starts = json_starts(text).unwrap_or_else(|| yaml_starts(text));
    if starts.len() > MAX_DOCUMENTS {
        let message = format!("the file has more than {MAX_DOCUMENTS} documents");
        return Err(Mistake::new(Position::START, message, "split it"));
    }
    starts.push(text.len());
    let mut position = Position::START;
    let mut documents = Vec::new();
    for bounds in starts.windows(2) {
        let piece = text[bounds[0]..bounds[1]].trim_start_matches('\u{feff}');
        documents.push((position, piece));
        position = position.after(piece);
    }
    Ok(documents)
}

/// JSON objects may follow one another with nothing between them.
fn json_starts(text: &str) -> Option<Vec<usize>> {
    let json = text.trim_start_matches('\u{feff}').trim_start();
    if !json.starts_with('{') {
        return None;
    }
    let mut starts = vec![0];
    let mut values = Deserializer::from_str(json).into_iter::<&RawValue>();
    while starts.len() < MAX_DOCUMENTS + 2
        && let Some(value) = values.next()
    {
        value.ok()?;
        starts.push(text.len() - json.len() + values.byte_offset());
    }
    starts.pop();
    Some(starts)
}

fn yaml_starts(text: &str) -> Vec<usize> {
    let mut starts = vec![0];
    let mut offset = 0;
    let mut after_directive = false;
    for raw in text.split_inclusive('\n') {
        // Files that were joined with `cat` have a byte order mark in the middle.
        let line = raw.trim_start_matches('\u{feff}');
        let is_marker = line
            .strip_prefix("---")
            .is_some_and(|rest| rest.chars().next().is_none_or(char::is_whitespace));
        let is_directive = line.starts_with("%YAML ") || line.starts_with("%TAG ");
        let follows_marker = raw.len() > line.len() && text[..offset].trim_end().ends_with("\n---");
        if (is_marker || is_directive || follows_marker) && !after_directive {
            starts.push(offset);
        }
        after_directive = is_directive || (after_directive && !is_marker);
        offset += raw.len();
        if starts.len() > MAX_DOCUMENTS {
            break;
        }
    }
    starts
}
