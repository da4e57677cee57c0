//! Mistakes in manifests, each with its place.

use std::{fmt, path::Path, sync::Arc};

use crate::{cost::MAX_DIAGNOSTICS, yaml::Position};

/// Lines and columns count from 1. Line 0 stands for the whole file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub file: Arc<Path>,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => write!(f, "{}", self.file.display()),
            line => write!(f, "{}:{line}:{}", self.file.display(), self.column),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Diagnostic {
    pub place: Place,
    pub severity: Severity,
    /// The object and the field, as far as they are known.
    pub subject: String,
    pub message: String,
    pub suggestion: String,
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let severity = if self.severity == Severity::Error {
            "error"
        } else {
            "warning"
        };
        let separator = if self.subject.is_empty() { "" } else { ": " };
        let line = format!(
            "{}: {severity}: {}{separator}{}",
            self.place, self.subject, self.message
        );
        write!(f, "{}\n  help: {}", printable(&line), printable(&self.suggestion))
    }
}

/// Keeps the first of each severity, and then one that says that there are more.
#[derive(Default)]
pub(crate) struct Diagnostics {
    errors: Vec<Diagnostic>,
    warnings: Vec<Diagnostic>,
}

impl Diagnostics {
    pub fn push(&mut self, diagnostic: Diagnostic) {
        let (kept, noun) = match diagnostic.severity {
            Severity::Error => (&mut self.errors, "errors"),
            Severity::Warning => (&mut self.warnings, "warnings"),
        };
        if kept.len() < MAX_DIAGNOSTICS {
            kept.push(diagnostic);
        } else if kept.len() == MAX_DIAGNOSTICS {
            kept.push(Diagnostic {
                subject: String::new(),
                message: format!("more than {MAX_DIAGNOSTICS} {noun}; the rest are not shown"),
                suggestion: "fix those above first".into(),
                ..diagnostic
            });
        }
    }

    pub fn into_sorted(mut self) -> Vec<Diagnostic> {
        self.errors.append(&mut self.warnings);
        self.errors.sort();
        self.errors
    }
}

/// Users' text must not forge a line or drive the terminal.
pub fn printable(text: &str) -> String {
    let replace = |c: char| match c {
        '\n' | '\r' | '\t' => ' ',
        // These reorder the text around them.
        '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}' => char::REPLACEMENT_CHARACTER,
        _ if c.is_control() => char::REPLACEMENT_CHARACTER,
        _ => c,
    };
    text.chars().map(replace).collect()
}

/// A diagnostic that does not know its file or object yet.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Mistake {
    pub at: Position,
    pub field: String,
    pub message: String,
    pub suggestion: String,
}

impl Mistake {
    pub fn new(at: Position, message: impl Into<String>, suggestion: impl Into<String>) -> Self {
        Self {
            at,
            field: String::new(),
            message: message.into(),
            suggestion: suggestion.into(),
        }
    }

    pub fn experimental(at: Position) -> Self {
        let advice = "remove it, or install the experimental CRDs";
        Self::new(at, "the standard channel of Gateway API does not have this", advice)
    }

    pub fn in_field(self, field: impl ToString) -> Self {
        Self {
            field: field.to_string(),
            ..self
        }
    }

    pub fn locate(self, file: &Arc<Path>, object: &str) -> Diagnostic {
        let subject = [object, &self.field]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join(": ");
        let Self {
            at,
            message,
            suggestion,
            ..
        } = self;
        Diagnostic {
            place: at.in_file(file),
            severity: Severity::Error,
            subject,
            message,
            suggestion,
        }
    }
}

/// The choice that `given` is most likely a misspelling of.
pub fn near_match<'a>(given: &str, choices: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given: String = given.chars().take(100).flat_map(char::to_lowercase).collect();
    let distance = |choice: &str| {
        let choice = choice.to_lowercase();
        let edits = strsim::damerau_levenshtein(&given, &choice);
        if given.len() > 4 && choice.contains(&given) {
            edits.min(2)
        } else {
            edits
        }
    };
    // Two edits turn a short word into quite another.
    let most_edits = if given.len() <= 4 { 1 } else { (given.len() / 3).max(2) };
    let closest = choices.into_iter().min_by_key(|choice| distance(choice))?;
    (distance(closest) <= most_edits.min(given.len() / 2)).then_some(closest)
}

/// Names the closest choice, or all of them when none is close.
pub(crate) fn suggest(given: &str, choices: &[&str]) -> String {
    match near_match(given, choices.iter().copied()) {
        Some(closest) => format!("did you mean {closest:?}?"),
        None => format!("use one of: {}", choices.join(", ")),
    }
}
