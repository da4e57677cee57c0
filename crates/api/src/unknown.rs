//! The fields of a newer Gateway API, which this release would otherwise drop in silence.

use std::fmt::{self, Write};

use serde::de::DeserializeOwned;
use serde_ignored::Path;
use serde_json::Value;

/// Nothing in these decides who gets through, or where to.
const HARMLESS: [&str; 4] = ["description", "retry", "sessionPersistence", "timeouts"];

/// A field that could guard something.
#[derive(Clone, Debug, PartialEq)]
pub struct UnknownField {
    /// Such as `spec.rules[0].auth`.
    pub path: String,
    pub owner: Owner,
}

/// What must close, since it cannot be served as it was written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Owner {
    Object,
    Listener(usize),
    Rule(usize),
}

impl fmt::Display for UnknownField {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}: this release of Portico does not know the field, and it could guard something",
            self.path
        )
    }
}

enum Step<'a> {
    Field(&'a str),
    Item(usize),
}

pub(crate) fn decode<Spec: DeserializeOwned>(spec: &Value) -> serde_json::Result<(Spec, Box<[UnknownField]>)> {
    let mut unknown = Vec::new();
    let decoded = serde_ignored::deserialize(spec, |path| unknown.extend(judge(spec, &steps(&path))))?;
    Ok((decoded, unknown.into()))
}

fn steps<'a>(path: &'a Path<'a>) -> Vec<Step<'a>> {
    let (parent, last) = match path {
        Path::Root => return Vec::new(),
        Path::Seq { parent, index } => (parent, Some(Step::Item(*index))),
        Path::Map { parent, key } => (parent, Some(Step::Field(key))),
        Path::Some { parent } | Path::NewtypeStruct { parent } | Path::NewtypeVariant { parent } => (parent, None),
    };
    let mut all = steps(parent);
    all.extend(last);
    all
}

fn judge(spec: &Value, steps: &[Step<'_>]) -> Option<UnknownField> {
    let mut path = String::from("spec");
    let mut value = spec;
    for step in steps {
        let _ = match step {
            Step::Field(name) if HARMLESS.contains(name) => return None,
            Step::Field(name) => {
                value = &value[name];
                write!(path, ".{name}")
            }
            Step::Item(index) => {
                value = &value[index];
                write!(path, "[{index}]")
            }
        };
    }
    if value.is_null() || value.as_array().is_some_and(Vec::is_empty) {
        return None;
    }
    let owner = match steps {
        [Step::Field("listeners"), Step::Item(index), ..] => Owner::Listener(*index),
        [Step::Field("rules"), Step::Item(index), ..] => Owner::Rule(*index),
        _ => Owner::Object,
    };
    Some(UnknownField { path, owner })
}
