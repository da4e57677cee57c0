//! A problem or a warning: its cause, its field, and what to do about it.

mod fixes;

use std::fmt;

use portico_api::{
    ObjectKey,
    ingress::{Level, Note},
    status::{Reason, stored::Condition},
};
use serde::{Serialize, Serializer};

/// `status` prints it as one line. The console shows its parts.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    line: String,
    /// The condition that reports it, such as `Accepted=False NotAllowed`.
    pub label: Option<String>,
    pub cause: String,
    pub field: Option<String>,
    pub fix: String,
    /// The object to change, if that is not the one that it is shown beside.
    pub object: Option<ObjectKey>,
    /// Another finding of the tree says the same, so a list of problems leaves this one out.
    pub is_repeat: bool,
}

impl Finding {
    pub fn new(line: impl Into<String>, fix: impl Into<String>) -> Self {
        let line = line.into();
        Self {
            cause: line.clone(),
            line,
            fix: fix.into(),
            ..Self::default()
        }
    }

    pub fn in_field(mut self, field: impl Into<String>) -> Self {
        self.field = Some(field.into());
        self
    }

    /// For a message that may begin with its field, as [`portico_api::status::Problem::at`] writes it.
    pub fn of_message(message: &str, fix: impl Into<String>) -> Self {
        let mut finding = Self::new(message, fix);
        if let Some((field, cause)) = message.split_once(": ")
            && is_field_path(field)
        {
            finding.field = Some(field.into());
            finding.cause = cause.into();
        }
        finding
    }

    /// `message` is all of the condition's, or a part.
    pub(crate) fn of_reason(reason: &str, message: &str) -> Self {
        let advice = fixes::advice(Reason::parse(reason));
        let mut finding = Self::of_message(message, advice.fix);
        finding.field = finding.field.or(advice.field.map(String::from));
        finding
    }

    pub(crate) fn of_condition(condition: &Condition) -> Self {
        Self {
            line: condition.to_string(),
            label: Some(format!("{}={} {}", condition.kind, condition.status, condition.reason)),
            ..Self::of_reason(&condition.reason, &condition.message)
        }
    }

    pub(crate) fn of_note(note: &Note) -> Self {
        let fix = match note.level {
            Level::Closed => {
                "Remove the setting, or put a policy in its place. Until then, the paths that it may guard answer 503."
            }
            Level::Unresolved => "Create what the Ingress refers to, or correct the reference.",
            Level::Differs => {
                "Check that the application can do with this difference. `portico migrate` shows what is served."
            }
            Level::Warning => "Check the setting. If it is a mistake, correct it or remove it.",
        };
        Self {
            label: Some(note.level.to_string()),
            cause: note.message.clone(),
            field: Some(note.subject.clone()).filter(|subject| !subject.is_empty()),
            ..Self::new(format!("{}: {note}", note.level), fix)
        }
    }
}

fn is_field_path(text: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || "._[]".contains(character);
    text.starts_with(|first: char| first.is_ascii_lowercase()) && text.chars().all(is_allowed)
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.line)
    }
}
