//! `regexRewrite`: changes the path that the backend gets.

use portico_http::{Error, Target, tidy};
use portico_ir::{self as ir, InField, InvalidSetting, Name};
use regex::bytes::Regex;

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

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
            return Ok(());
        };
        let mut expanded = Vec::new();
        captures.expand(self.replacement.as_bytes(), &mut expanded);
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
