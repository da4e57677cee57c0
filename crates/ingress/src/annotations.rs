//! Reads an Ingress's annotations, and says what becomes of those that are not honoured.

mod table;

use portico_api::ingress::{Ingress, Level, Note};

pub use self::table::{ANNOTATIONS, Support};
use crate::{Dialect, values};

pub const PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// Each older name, with the one that it stands for.
pub const ALIASES: [(&str, &str); 2] = [
    ("whitelist-source-range", "allowlist-source-range"),
    ("limit-whitelist", "limit-allowlist"),
];
/// An Ingress of Portico's own class that has one of these is closed, since its author expects a guard.
const GUARDS: [&str; 12] = [
    "allowlist-source-range",
    "auth-secret",
    "auth-tls-secret",
    "auth-type",
    "auth-url",
    "configuration-snippet",
    "denylist-source-range",
    "enable-modsecurity",
    "enable-owasp-core-rules",
    "modsecurity-snippet",
    "server-snippet",
    "whitelist-source-range",
];

#[derive(Clone, Copy)]
pub(crate) struct Annotations<'a>(pub &'a Ingress);

impl<'a> Annotations<'a> {
    /// Even if it is empty.
    pub fn written(self, name: &str) -> Option<&'a str> {
        let mut all = self.0.annotations.iter();
        let (_, value) = all.find(|(own, _)| own.strip_prefix(PREFIX) == Some(name))?;
        Some(value.trim())
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        self.written(name).filter(|value| !value.is_empty())
    }

    pub fn is_true(self, name: &str) -> bool {
        self.get(name).is_some_and(|value| values::boolean(value) == Ok(true))
    }

    fn is_false(self, name: &str) -> bool {
        self.get(name).is_some_and(|value| values::boolean(value) == Ok(false))
    }

    /// The name under which the Ingress has this annotation.
    pub fn spelling(self, name: &'static str) -> &'static str {
        match ALIASES.iter().find(|(_, current)| *current == name) {
            Some((older, _)) if self.get(name).is_none() && self.written(older).is_some() => older,
            _ => name,
        }
    }

    pub fn guard(self) -> Option<&'static str> {
        GUARDS
            .into_iter()
            .find(|name| self.get(name).is_some() && !self.is_false(name))
    }
}

/// What can be said of an Ingress without looking at its paths, or at any other object.
pub fn survey(ingress: &Ingress, dialect: Dialect) -> Vec<Note> {
    let annotations = Annotations(ingress);
    let mut notes = Vec::new();
    if let Some(cause) = &ingress.refusal {
        notes.push(Level::Closed.note("", format!("the API server would refuse it: {cause}")));
    }
    if dialect == Dialect::Specification {
        notes.extend(survey_for_specification(annotations));
        return notes;
    }
    let is_canary = annotations.is_true("canary");
    if let Some(guard) = annotations.guard().filter(|_| is_canary) {
        notes.push(Level::Warning.note(
            guard,
            "it has no effect on a canary, which has its primary's annotations",
        ));
    }
    for (written, value) in &ingress.annotations {
        let Some(name) = written.strip_prefix(PREFIX) else {
            notes.push(Level::Warning.note(written, foreign(written)));
            continue;
        };
        let current = ALIASES
            .iter()
            .find(|(older, _)| *older == name)
            .map_or(name, |(_, current)| current);
        match ANNOTATIONS.iter().find(|(known, ..)| *known == current) {
            None => {
                let message = format!(
                    "there is no such annotation, so it has no effect. The nearest is {}",
                    nearest(name)
                );
                notes.push(Level::Warning.note(name, message));
            }
            Some(_) if is_canary || value.trim().is_empty() => {}
            Some((_, Support::Closes, _)) if annotations.is_false(name) => {}
            // The firewall's other settings do nothing while it is switched off.
            Some((_, Support::Closes, _)) if name != "stream-snippet" && annotations.is_false("enable-modsecurity") => {
            }
            Some((_, Support::Closes, remark)) => notes.push(Level::Closed.note(name, *remark)),
            Some((_, Support::Differs(unless), remark)) if value.trim() != *unless => {
                notes.push(Level::Differs.note(name, *remark));
            }
            Some((_, Support::Honoured | Support::Harmless | Support::Differs(_), _)) => {}
        }
    }
    notes
}

fn survey_for_specification(annotations: Annotations<'_>) -> Option<Note> {
    const ADVICE: &str = "this class does not read ingress-nginx's annotations; use a class of ingress.nginx.classes";
    if let Some(guard) = annotations.guard() {
        return Some(Level::Closed.note(guard, ADVICE));
    }
    let name = annotations
        .0
        .annotations
        .iter()
        .find_map(|(name, _)| name.strip_prefix(PREFIX))?;
    Some(Level::Warning.note(name, ADVICE))
}

fn foreign(written: &str) -> String {
    let name = written.rsplit('/').next().unwrap_or(written);
    format!(
        "it has no effect with this prefix. The nearest annotation is {PREFIX}{}",
        nearest(name)
    )
}

fn nearest(name: &str) -> &'static str {
    let name = name[..name.floor_char_boundary(64)].to_ascii_lowercase();
    // The first measure knows misspellings, and the second words in another order.
    let likeness =
        |known: &str| strsim::normalized_damerau_levenshtein(&name, known) + strsim::sorensen_dice(&name, known);
    let known = ANNOTATIONS
        .iter()
        .map(|(name, ..)| *name)
        .chain(ALIASES.map(|(older, _)| older));
    known
        .max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
        .unwrap_or_default()
}
