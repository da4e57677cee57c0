//! `regexRewrite`: changes the path that the backend gets.

use portico_http::{Error, RequestHead};
use portico_ir::{self as ir, InField, InvalidSetting, Name};
use regex::bytes::Regex;

use crate::{
    Phase,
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

    pub fn apply(&self, head: &mut RequestHead) -> Result<(), Error> {
        if head.target.is_asterisk() {
            return Ok(());
        }
        let path = head.target.path();
        let Some(captures) = self.regex.captures(path.as_bytes()) else {
            return Ok(());
        };
        let mut expanded = Vec::new();
        captures.expand(self.replacement.as_bytes(), &mut expanded);
        let mut rewritten = String::from_utf8(expanded).map_err(|_| Error::InvalidPath)?;
        if !rewritten.starts_with('/') {
            rewritten.insert(0, '/');
        }
        // Parts of segments can be put together into a dot segment, which would lead out of the new prefix.
        if ir::path::normalize(&rewritten).as_deref() != Some(&rewritten) {
            return Err(Error::InvalidPath);
        }
        head.target = head.target.with_path(rewritten.as_bytes())?;
        Ok(())
    }
}
