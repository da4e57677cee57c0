//! The directives that answer a request: `return`, `if`, `rewrite` and `location`.

use serde_json::{Value, json};

use super::syntax::Directive;
use crate::{
    draft::tidy,
    paths::{searching_pattern, with_escapes},
    variables::Known,
};

const REDIRECTS: [u16; 5] = [301, 302, 303, 307, 308];
/// The `default_type` of ingress-nginx.
const CONTENT_TYPE: &str = "text/html";

/// An entry of a policy's `answers`.
#[derive(Clone, Default)]
pub(crate) struct Answer {
    pub tests: Vec<Value>,
    pub status: u16,
    pub location: Option<String>,
    pub body: Option<String>,
    pub content_type: Option<String>,
}

impl Answer {
    pub fn to_json(&self) -> Value {
        let content_type = self
            .body
            .as_ref()
            .map(|_| self.content_type.as_deref().unwrap_or(CONTENT_TYPE));
        tidy(json!({
            "when": self.tests,
            "status": self.status,
            "location": self.location,
            "body": self.body,
            "contentType": content_type,
        }))
    }

    /// nginx makes a whole URL of a path, unless it is told not to.
    pub fn with_origin(mut self) -> Self {
        if let Some(path) = self.location.as_mut().filter(|location| location.starts_with('/')) {
            path.insert_str(0, "${scheme}://${host}");
        }
        self
    }
}

pub(crate) fn test(value: &str, pattern: &str, is_negated: bool) -> Value {
    tidy(json!({"value": value, "matches": pattern, "not": is_negated.then_some(true)}))
}

/// `groups` is how many the last test's pattern has.
pub(super) fn of_return(arguments: &[String], known: &Known, groups: Option<usize>) -> Result<Answer, String> {
    let (status, text) = match arguments {
        [url] if is_url(url) => (302, Some(url)),
        [status] => (status.parse().unwrap_or_default(), None),
        [status, text] => (status.parse().unwrap_or_default(), Some(text)),
        _ => (0, None),
    };
    if status == 444 {
        return Err("444 closes the connection, which no policy does".into());
    }
    if !(200..=599).contains(&status) {
        return Err("it needs a status from 200 to 599".into());
    }
    let mut answer = Answer {
        status,
        ..Answer::default()
    };
    match text {
        Some(url) if REDIRECTS.contains(&status) => answer.location = Some(location(url, known, groups)?),
        Some(body) if body.contains('$') => return Err("a body cannot have variables".into()),
        Some(body) if !body.is_empty() && !matches!(status, 204 | 304) => answer.body = Some(body.clone()),
        Some(_) | None => {}
    }
    Ok(answer)
}

pub(crate) fn is_url(text: &str) -> bool {
    ["http://", "https://", "$scheme"]
        .iter()
        .any(|start| text.starts_with(start))
}

pub(crate) fn location(url: &str, known: &Known, groups: Option<usize>) -> Result<String, String> {
    if url.is_empty() || url.len() > 2048 {
        return Err("its URL is empty or too long".into());
    }
    Ok(known.translate_with_groups(url, groups)?.0)
}

/// One test around a lone `return`.
pub(super) fn of_if(directive: &Directive, known: &Known) -> Result<Answer, String> {
    let mut words: Vec<&str> = directive.arguments.iter().map(String::as_str).collect();
    let malformed = "its condition is not in parentheses";
    let first = words.first_mut().ok_or(malformed)?;
    *first = first.strip_prefix('(').ok_or(malformed)?;
    let last = words.last_mut().ok_or(malformed)?;
    *last = last.strip_suffix(')').ok_or(malformed)?;
    words.pop_if(|last| last.is_empty());
    let words = words.strip_prefix(&[""]).unwrap_or(&words);

    let (variable, pattern, is_negated) = match *words {
        [variable] => (variable, "0?".into(), true),
        [_, "=" | "!=", text] if text.contains('$') => return Err("it compares two variables".into()),
        [variable, operator @ ("=" | "!="), text] => (variable, regex::escape(text), operator == "!="),
        [variable, operator @ ("~" | "~*" | "!~" | "!~*"), pattern] => {
            let pattern = searching_pattern(pattern, operator.ends_with('*'));
            (variable, pattern, operator.starts_with('!'))
        }
        _ => return Err("it has no such test".into()),
    };
    let is_for_path = matches!(variable, "$uri" | "$document_uri");
    let pattern = if is_for_path { with_escapes(&pattern) } else { pattern };
    if !variable.starts_with('$') {
        return Err("it tests no variable".into());
    }
    let groups = crate::paths::count_groups(&pattern)?;
    let mut answer = match directive.block.as_deref() {
        Some([only]) if only.name == "return" && only.block.is_none() => {
            of_return(&only.arguments, known, Some(groups))?
        }
        _ => return Err("only a lone return can stand in it".into()),
    };
    answer
        .tests
        .push(test(&known.translate(variable)?.0, &pattern, is_negated));
    Ok(answer)
}

/// A `rewrite` that redirects. The request's query follows the target's, unless the target ends with `?`.
pub(crate) fn of_redirect(pattern: &str, target: &str, status: u16, known: &Known) -> Result<Vec<Answer>, String> {
    let groups = crate::paths::count_groups(pattern)?;
    let url = location(target, known, Some(groups))?;
    let for_path = test("${path}", pattern, false);
    let answer = |tests: Vec<Value>, location: String| Answer {
        tests,
        status,
        location: Some(location),
        ..Answer::default()
    };
    Ok(match url.strip_suffix('?') {
        Some(without_query) => vec![answer(vec![for_path], without_query.into())],
        None if url.contains('?') => vec![
            answer(
                vec![test("${query}", ".+", false), for_path.clone()],
                format!("{url}&${{query}}"),
            ),
            answer(vec![for_path], url),
        ],
        None => vec![answer(vec![for_path], format!("{url}${{search}}"))],
    })
}

/// A `location` that only answers.
#[derive(Clone)]
pub(crate) struct Block {
    pub kind: BlockKind,
    /// Empty for a regular expression.
    pub path: String,
    pub answer: Answer,
}

/// In the order in which nginx prefers them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BlockKind {
    Exact,
    /// With `^~`, which outranks regular expressions.
    FirmPrefix,
    Regex,
    Prefix,
}

pub(super) fn of_location(directive: &Directive, known: &Known) -> Result<Block, String> {
    let words: Vec<&str> = directive.arguments.iter().map(String::as_str).collect();
    let literal = |path| regex::escape(&crate::paths::encode(path));
    let (kind, path, pattern) = match words[..] {
        ["=", path] => (BlockKind::Exact, path, literal(path)),
        ["^~", path] => (BlockKind::FirmPrefix, path, literal(path) + ".*"),
        [operator @ ("~" | "~*"), pattern] => (
            BlockKind::Regex,
            "",
            searching_pattern(&with_escapes(pattern), operator == "~*"),
        ),
        [path] if path.starts_with('/') => (BlockKind::Prefix, path, literal(path) + ".*"),
        _ => return Err("it has no path or pattern".into()),
    };
    let groups = crate::paths::count_groups(&pattern)?;
    let mut returned = None;
    let mut denied = None;
    let mut content_type = None;
    for inner in directive.block.iter().flatten() {
        let arguments: Vec<&str> = inner.arguments.iter().map(String::as_str).collect();
        match (inner.name.as_str(), &arguments[..]) {
            (name, _) if inner.block.is_some() => return Err(format!("{name:.40} cannot stand in it")),
            ("return", _) if returned.is_none() => returned = Some(of_return(&inner.arguments, known, Some(groups))?),
            ("deny", ["all"]) => denied = Some(of_return(&["403".into()], known, None)?),
            ("default_type", [value]) => content_type = Some(value.to_string()),
            ("add_header", [name, value]) if name.eq_ignore_ascii_case("content-type") => {
                content_type = Some(value.to_string());
            }
            ("access_log" | "auth_basic" | "log_not_found", ["off"]) => {}
            (name, _) => return Err(format!("{name:.40} cannot stand in it")),
        }
    }
    if content_type
        .as_ref()
        .is_some_and(|value| value.contains('$') || http::HeaderValue::from_str(value).is_err())
    {
        return Err("its content type cannot be used".into());
    }
    let mut answer = returned.or(denied).ok_or("it has neither return nor deny all")?;
    answer.content_type = content_type;
    answer.tests.push(test("${path}", &pattern, false));
    Ok(Block {
        kind,
        path: path.into(),
        answer,
    })
}
