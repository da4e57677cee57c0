//! One match of a rule: what it tests, and how it ranks.

use std::cmp::Reverse;

use http::{HeaderMap, HeaderName, Method, request::Parts};
use portico_ir::{self as ir, Name};
use regex::bytes::Regex;

use super::optional;
use crate::http::is_grpc;

/// In order of precedence.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum PathKind {
    Exact,
    Regex,
    #[default]
    Prefix,
}

#[derive(Default)]
pub(crate) struct Matcher {
    pub(super) kind: PathKind,
    /// The whole path, or the whole segments that it must begin with.
    pub literal: Name,
    /// Most matches have none.
    tests: Option<Box<Tests>>,
}

struct Tests {
    path: Option<Regex>,
    method: Option<Method>,
    headers: Vec<(HeaderName, Value)>,
    query: Vec<(Name, Value)>,
    /// The service and the method.
    grpc: Option<[Option<Value>; 2]>,
}

enum Value {
    Exact(Name),
    Regex(Regex),
}

impl Value {
    fn new(spec: &ir::ValueMatch) -> Option<Self> {
        match spec {
            ir::ValueMatch::Exact(text) => Some(Value::Exact(text.clone())),
            ir::ValueMatch::Regex(pattern) => ir::pattern::compile(pattern).ok().map(Value::Regex),
        }
    }

    fn matches(&self, value: &[u8]) -> bool {
        match self {
            Value::Exact(text) => text.as_bytes() == value,
            Value::Regex(regex) => regex.is_match(value),
        }
    }

    fn len(&self) -> usize {
        match self {
            Value::Exact(text) => text.len(),
            Value::Regex(regex) => regex.as_str().len() - "^(?:)$".len(),
        }
    }
}

impl Matcher {
    pub(super) fn new(spec: &ir::Match) -> Option<Self> {
        let (kind, literal, pattern) = match &spec.path {
            ir::PathMatch::Exact(path) => (PathKind::Exact, path.clone(), None),
            ir::PathMatch::Prefix(path) => (PathKind::Prefix, path.clone(), None),
            ir::PathMatch::Regex(pattern) => (PathKind::Regex, literal_segments(pattern).into(), Some(pattern)),
        };
        let part = |spec: &Option<ir::ValueMatch>| optional(spec.as_ref(), Value::new);
        let tests = Tests {
            path: optional(pattern, |pattern| ir::pattern::compile(pattern).ok())?,
            method: optional(spec.method.as_ref(), |method| method.parse().ok())?,
            headers: spec
                .headers
                .iter()
                .map(|(name, v)| Some((name.parse().ok()?, Value::new(v)?)))
                .collect::<Option<_>>()?,
            query: spec
                .query
                .iter()
                .map(|(name, value)| Some((name.clone(), Value::new(value)?)))
                .collect::<Option<_>>()?,
            grpc: optional(spec.grpc.as_ref(), |grpc| {
                Some([part(&grpc.service)?, part(&grpc.method)?])
            })?,
        };
        let is_plain = pattern.is_none()
            && *spec
                == ir::Match {
                    path: spec.path.clone(),
                    ..ir::Match::default()
                };
        Some(Self {
            kind,
            literal,
            tests: (!is_plain).then(|| tests.into()),
        })
    }

    pub(super) fn is_plain(&self) -> bool {
        self.tests.is_none()
    }

    /// Among matches of one kind and literal, the least ranks first.
    pub(super) fn rank(&self) -> impl Ord {
        Reverse(self.tests.as_ref().map(|tests| {
            let grpc = tests
                .grpc
                .as_ref()
                .map(|parts| parts.each_ref().map(|part| part.as_ref().map(Value::len)));
            (
                tests.path.as_ref().map(|regex| regex.as_str().len()),
                grpc,
                tests.method.is_some(),
                tests.headers.len(),
                tests.query.len(),
            )
        }))
    }

    /// The first test that the request fails. The table has compared the literal already.
    pub(super) fn mismatch(&self, request: &Parts) -> Option<Mismatch<'_>> {
        let tests = self.tests.as_ref()?;
        let parameter = |name: &str| {
            let mut all = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
            all.find(|(key, _)| key == name).map(|(_, value)| value)
        };
        let is_call = |parts: &[Option<Value>; 2]| {
            let given = request
                .uri
                .path()
                .trim_start_matches('/')
                .split_once('/')
                .map_or(["", ""], <[_; 2]>::from);
            let fits =
                |(part, given): (&Option<Value>, &str)| part.as_ref().is_none_or(|part| part.matches(given.as_bytes()));
            is_grpc(&request.headers) && parts.iter().zip(given).all(fits)
        };
        let lacks_header = |(name, value): &&(HeaderName, Value)| !header_matches(&request.headers, name, value);
        let lacks_parameter =
            |(name, value): &&(Name, Value)| !parameter(name).is_some_and(|given| value.matches(given.as_bytes()));
        (tests
            .method
            .as_ref()
            .filter(|method| **method != request.method)
            .map(|_| Mismatch::Method))
        .or_else(|| {
            tests
                .headers
                .iter()
                .find(lacks_header)
                .map(|(name, _)| Mismatch::Header(name))
        })
        .or_else(|| {
            tests
                .query
                .iter()
                .find(lacks_parameter)
                .map(|(name, _)| Mismatch::Parameter(name))
        })
        .or_else(|| {
            tests
                .path
                .as_ref()
                .filter(|regex| !regex.is_match(request.uri.path().as_bytes()))
                .map(|_| Mismatch::Path)
        })
        .or_else(|| {
            tests
                .grpc
                .as_ref()
                .filter(|parts| !is_call(parts))
                .map(|_| Mismatch::Call)
        })
    }
}

pub(super) enum Mismatch<'a> {
    Path,
    Method,
    Header(&'a HeaderName),
    Parameter(&'a str),
    Call,
}

/// A repeated header is compared as one value with commas (RFC 9110, section 5.3).
fn header_matches(headers: &HeaderMap, name: &HeaderName, value: &Value) -> bool {
    let all = headers.get_all(name);
    let mut given = all.iter();
    match (given.next(), given.next()) {
        (None, _) => false,
        (Some(only), None) => value.matches(only.as_bytes()),
        _ => value.matches(&all.iter().map(|one| one.as_bytes()).collect::<Vec<_>>().join(&b',')),
    }
}

/// The segments that every path which fits the pattern begins with.
fn literal_segments(pattern: &str) -> &str {
    let pattern = pattern.strip_prefix('^').unwrap_or(pattern);
    let plain = pattern
        .find(|c: char| !c.is_ascii_alphanumeric() && !"/-_~".contains(c))
        .unwrap_or(pattern.len());
    // A quantifier may make the last plain character optional, and an alternative may start anywhere.
    let certain = if pattern[plain..].starts_with(['?', '*', '{']) {
        plain.saturating_sub(1)
    } else {
        plain
    };
    if pattern.contains('|') {
        ""
    } else {
        &pattern[..pattern[..certain].rfind('/').unwrap_or(0)]
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_certain_segments_of_a_pattern_are_indexed() {
        for (pattern, segments) in [
            ("/api/v[0-9]+/x", "/api"),
            ("^/a/b/.*", "/a/b"),
            ("/a/b/?c", "/a"),
            ("/a/x|/b", ""),
            ("(?i)/a/b", ""),
            ("/a", ""),
        ] {
            assert_eq!(super::literal_segments(pattern), segments, "{pattern}");
        }
    }
}
