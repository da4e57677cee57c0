//! Reads nginx's configuration language into directives.

use std::{iter::Peekable, str::Chars};

/// Nothing that can be translated is nested more deeply.
const DEEPEST: usize = 4;

pub(super) struct Directive {
    pub name: String,
    pub arguments: Vec<String>,
    pub block: Option<Vec<Directive>>,
}

pub(super) fn parse(text: &str) -> Result<Vec<Directive>, String> {
    block(&mut text.chars().peekable(), 0)
}

fn block(input: &mut Peekable<Chars<'_>>, depth: usize) -> Result<Vec<Directive>, String> {
    let mut directives = Vec::new();
    let mut words = Vec::new();
    loop {
        let inner = match input.next() {
            None if depth == 0 && words.is_empty() => return Ok(directives),
            None if words.is_empty() => return Err("a { is not closed".into()),
            Some('}') if depth > 0 && words.is_empty() => return Ok(directives),
            Some('}') if words.is_empty() => return Err("a } closes nothing".into()),
            None | Some('}') => return Err("a directive does not end with a semicolon".into()),
            Some('#') => {
                while input.next_if(|next| *next != '\n').is_some() {}
                continue;
            }
            Some(';') => None,
            Some('{') if depth < DEEPEST => Some(block(input, depth + 1)?),
            Some('{') => return Err("its blocks are nested too deeply".into()),
            Some(space) if space.is_ascii_whitespace() => continue,
            Some(quote @ ('"' | '\'')) => {
                words.push(quoted(input, quote)?);
                continue;
            }
            Some(first) => {
                words.push(bare(input, first));
                continue;
            }
        };
        let mut all = std::mem::take(&mut words).into_iter();
        directives.push(Directive {
            name: all.next().ok_or("a directive has no name")?,
            arguments: all.collect(),
            block: inner,
        });
    }
}

fn quoted(input: &mut Peekable<Chars<'_>>, quote: char) -> Result<String, String> {
    let mut word = String::new();
    loop {
        match input.next().ok_or("a quote is not closed")? {
            '\\' => unescape(input, &mut word),
            end if end == quote => break,
            other => word.push(other),
        }
    }
    match input.peek() {
        Some(next) if !next.is_ascii_whitespace() && !matches!(next, ';' | '{' | ')') => {
            Err("a quoted word runs into the next".into())
        }
        _ => Ok(word),
    }
}

fn bare(input: &mut Peekable<Chars<'_>>, first: char) -> String {
    let mut word = String::new();
    let mut next = Some(first);
    while let Some(character) = next {
        match character {
            '\\' => unescape(input, &mut word),
            other => word.push(other),
        }
        let may_have_brace = word.ends_with('$');
        next = input.next_if(|next| !next.is_ascii_whitespace() && *next != ';' && (*next != '{' || may_have_brace));
    }
    word
}

/// Any other backslash stays, as regular expressions need.
fn unescape(input: &mut Peekable<Chars<'_>>, word: &mut String) {
    match input.next() {
        Some(itself @ ('"' | '\'' | '\\')) => word.push(itself),
        Some('t') => word.push('\t'),
        Some('r') => word.push('\r'),
        Some('n') => word.push('\n'),
        other => word.extend(['\\'].into_iter().chain(other)),
    }
}
