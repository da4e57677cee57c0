//! From the paths that Ingresses declare, to the matches that give each the requests that it would get.

use std::{cmp::Reverse, collections::BTreeSet};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use portico_ir::template::Variable;
use serde_json::{Value, json};

use crate::variables::Known;

/// The API's limit on a match's value.
const LONGEST: usize = 1024;
const SPECIAL: &str = r"\.+*?()|[]{}^$";
/// All but what RFC 3986 allows in a path.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'/')
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~')
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b'+')
    .remove(b',')
    .remove(b';')
    .remove(b'=')
    .remove(b':')
    .remove(b'@');

#[derive(Clone, PartialEq)]
pub(crate) enum PathMatch {
    Exact(String),
    Prefix(String),
    Regex(String),
}

impl PathMatch {
    pub fn to_json(&self) -> Value {
        let (kind, value) = match self {
            Self::Exact(path) => ("Exact", path),
            Self::Prefix(path) => ("PathPrefix", path),
            Self::Regex(pattern) => ("RegularExpression", pattern),
        };
        json!({"type": kind, "value": value})
    }
}

/// nginx compares decoded paths, and the proxy compares them escaped.
pub(crate) fn encode(path: &str) -> String {
    utf8_percent_encode(path, ESCAPED).to_string()
}

/// `path` is as a client would send it.
pub(crate) fn literal(path: &str, is_exact: bool) -> Result<PathMatch, &'static str> {
    if !path.starts_with('/') || path.contains("//") || path.split('/').any(|part| matches!(part, "." | "..")) {
        return Err("no request has such a path");
    }
    if path.len() > LONGEST {
        return Err("it is too long");
    }
    Ok(match path.trim_end_matches('/') {
        _ if is_exact => PathMatch::Exact(path.into()),
        "" => PathMatch::Prefix("/".into()),
        prefix => PathMatch::Prefix(prefix.into()),
    })
}

/// Whether a `|` stands outside every group.
fn has_open_alternatives(pattern: &str) -> bool {
    let mut depth = 0_usize;
    let mut is_in_class = false;
    let mut characters = pattern.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => drop(characters.next()),
            '[' => is_in_class = true,
            ']' => is_in_class = false,
            _ if is_in_class => {}
            '(' => depth += 1,
            ')' => depth = depth.saturating_sub(1),
            '|' if depth == 0 => return true,
            _ => {}
        }
    }
    false
}

/// A policy's patterns match a whole text. This gives one that does so wherever nginx's would be found in it.
pub(crate) fn searching_pattern(pattern: &str, ignores_case: bool) -> String {
    let flags = if ignores_case { "(?i)" } else { "" };
    if has_open_alternatives(pattern) {
        return format!("{flags}.*?(?:{pattern}).*");
    }
    match pattern.strip_prefix('^') {
        Some(anchored) => format!("{flags}{anchored}.*"),
        None => format!("{flags}.*?{pattern}.*"),
    }
}

/// For a path of a host that is in regex mode.
pub(crate) fn pattern_of(path: &str) -> String {
    searching_pattern(&with_escapes(&format!("^{path}")), true)
}

/// A pattern for decoded paths, made to fit the proxy's, in which spaces and all that is not ASCII are escaped.
pub(crate) fn with_escapes(pattern: &str) -> String {
    let mut escaped = String::new();
    let mut is_in_class = false;
    let mut is_quoted = false;
    for character in pattern.chars() {
        if !is_in_class && (character == ' ' || !character.is_ascii()) {
            if is_quoted {
                escaped.pop();
            }
            escaped += &format!("(?:{})", encode(&character.to_string()));
        } else {
            escaped.push(character);
        }
        match character {
            '[' if !is_quoted => is_in_class = true,
            ']' if !is_quoted => is_in_class = false,
            _ => {}
        }
        is_quoted = character == '\\' && !is_quoted;
    }
    escaped
}

/// It is also the check that the pattern is one that Portico can use.
pub(crate) fn count_groups(pattern: &str) -> Result<usize, String> {
    match portico_ir::pattern::compile(pattern) {
        Ok(_) if pattern.len() > 8 * LONGEST => Err("its regular expression is too long".into()),
        Ok(regex) => Ok(regex.captures_len() - 1),
        Err(cause) => Err(format!("its regular expression cannot be used: {cause}")),
    }
}

/// For `regexRewrite`.
pub(crate) fn replacement(pattern: &str, target: &str, known: &Known) -> Result<String, String> {
    let template = known.translate_with_groups(target, Some(count_groups(pattern)?))?;
    if !template.has_only(|variable| matches!(variable, Variable::Capture(_))) {
        return Err("a new path can have no variables but $1 to $9".into());
    }
    const IN_REPLACEMENT: &AsciiSet = &ESCAPED.remove(b'{').remove(b'}').remove(b'?');
    // nginx escapes the new path, and sends its query as it is written.
    let (path, query) = template.0.split_at(template.0.find('?').unwrap_or(template.0.len()));
    let path = utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), IN_REPLACEMENT);
    const IN_QUERY: &AsciiSet = &IN_REPLACEMENT.remove(b'%');
    let replacement = format!("/{path}{}", utf8_percent_encode(query, IN_QUERY));
    if replacement.len() > LONGEST || pattern.len() > LONGEST {
        return Err("it is too long".into());
    }
    Ok(replacement)
}

/// What every path that the pattern takes begins with, in lower case.
pub(crate) fn certain_start(path: &str) -> String {
    if has_open_alternatives(path) {
        return String::new();
    }
    let (start, rest) = path.split_at(path.find(|c| SPECIAL.contains(c)).unwrap_or(path.len()));
    let mut start = start.to_ascii_lowercase();
    // A quantifier may make the last character optional.
    if rest.starts_with(['?', '*', '{']) {
        start.pop();
    }
    start
}

pub(crate) fn checked_pattern(path: &str) -> Result<String, String> {
    let pattern = pattern_of(path);
    count_groups(&pattern)?;
    // Some room is left for `order_patterns`.
    if pattern.len() > LONGEST - 64 {
        return Err("it is too long".into());
    }
    Ok(pattern)
}

/// nginx tries the longest declared path first, and then the greatest. The proxy tries the longest pattern first, so
/// one that must win against an overlapping one that is as long is padded with empty groups.
///
/// Each pair is a declared path and its pattern.
pub(crate) fn order_patterns(patterns: &mut [(&str, &mut String)]) {
    patterns.sort_by_key(|(path, _)| Reverse((path.len(), *path)));
    // The length of each pattern that comes later in nginx's order, with its start.
    let mut later = BTreeSet::<(usize, String)>::new();
    for (path, pattern) in patterns.iter_mut().rev() {
        let start = certain_start(path);
        let overlaps = |other: &String| other.starts_with(&start) || start.starts_with(other);
        let mut rivals = later.range((pattern.len(), String::new())..).rev();
        if let Some((longest, _)) = rivals.find(|(_, other)| overlaps(other)) {
            let padding = (longest - pattern.len()) / "(?:)".len() + 1;
            pattern.push_str(&"(?:)".repeat(padding));
        }
        later.insert((pattern.len(), start));
    }
}
