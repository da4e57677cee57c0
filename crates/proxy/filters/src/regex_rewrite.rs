//! `regexRewrite`: changes the path that the backend gets.

use percent_encoding::{AsciiSet, percent_encode};
use portico_http::{Error, Target, tidy};
use portico_ir::{self as ir, InField, InvalidSetting, Name};
use regex::bytes::{Captures, Regex};
use regex_automata::util::interpolate;

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

const QUERY_DELIMITERS: &AsciiSet = &AsciiSet::EMPTY.add(b'&').add(b'+').add(b';');

pub(crate) struct RegexRewrite {
    regex: Regex,
    pattern: Name,
    replacement: Name,
}

impl Declare for RegexRewrite {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "regexRewrite",
            phase: Phase::RegexRewrite,
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        format!("{} to {}", self.pattern, self.replacement)
    }

    fn describe_without_values(&self) -> String {
        match self.replacement.split_once('?') {
            Some((path, _)) => format!("{} to {path}, with a query", self.pattern),
            None => self.describe(),
        }
    }
}

impl RegexRewrite {
    pub fn new(pattern: &Name, replacement: &Name) -> Result<Self, InvalidSetting> {
        let regex = ir::pattern::compile(pattern).in_field("regexRewrite.pattern")?;
        Ok(Self {
            regex,
            pattern: pattern.clone(),
            replacement: replacement.clone(),
        })
    }

    /// In a decoded path, `&`, `+` and `;` may have been escaped, so they must not gain a meaning in the query.
    fn expand(&self, captures: &Captures<'_>, is_decoded: bool) -> Vec<u8> {
        let mut expanded = Vec::new();
        let query_start = self.replacement.find('?').filter(|_| is_decoded);
        let (path, query) = self.replacement.split_at(query_start.unwrap_or(self.replacement.len()));
        captures.expand(path.as_bytes(), &mut expanded);
        let push_group = |index: usize, expanded: &mut Vec<u8>| {
            let group = captures.get(index).map(|group| group.as_bytes());
            expanded.extend(percent_encode(group.unwrap_or_default(), QUERY_DELIMITERS).flat_map(str::bytes));
        };
        let find_group = |name: &str| self.regex.capture_names().position(|own| own == Some(name));
        interpolate::bytes(query.as_bytes(), push_group, find_group, &mut expanded);
        expanded
    }

    pub fn apply(&self, context: &mut FilterContext<'_>) -> Result<(), Error> {
        let target = &context.head.target;
        if target.is_asterisk() {
            return Ok(());
        }
        let mut path = target.path();
        if context.is_nginx {
            path = tidy::decoded(&path).into();
        }
        let Some(captures) = self.regex.captures(path.as_bytes()) else {
            // If only its decoding leads out of the pattern, it would reach the backend without the new prefix.
            if context.is_nginx && self.regex.is_match(target.path().as_bytes()) {
                return Err(Error::InvalidPath);
            }
            return Ok(());
        };
        let expanded = self.expand(&captures, context.is_nginx);
        let mut rewritten = String::from_utf8(expanded).map_err(|_| Error::InvalidPath)?;
        if !rewritten.starts_with('/') {
            rewritten.insert(0, '/');
        }
        // A path has no `?`, so one can come only from the replacement.
        let (new_path, new_query) = match rewritten.split_once('?') {
            Some((path, query)) => (path, Some(query)),
            None => (&*rewritten, None),
        };
        // Parts of segments can be put together into a dot segment, which would lead out of the new prefix.
        if ir::path::normalize(new_path).as_deref() != Some(new_path) {
            return Err(Error::InvalidPath);
        }
        context.head.target = match (new_query, target.query()) {
            (None, _) => target.with_path(new_path.as_bytes())?,
            (Some(""), _) => Target::new(new_path.to_owned())?,
            (Some(_), None | Some(b"")) => Target::new(rewritten)?,
            (Some(_), Some(query)) => Target::new([rewritten.as_bytes(), b"&", query].concat())?,
        };
        Ok(())
    }
}
