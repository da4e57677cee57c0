//! A small language for saying what the API server accepts.

mod openapi;
mod validate;

use std::sync::{Arc, OnceLock};

use regex::Regex;
use serde_json::Value;

#[derive(Clone)]
pub(crate) struct Schema {
    shape: Shape,
    required: bool,
    /// The standard channel lacks it.
    is_experimental: bool,
    /// An empty text passes, whatever else is asked.
    may_be_empty: bool,
    default: Option<Value>,
    /// Bounds on an integer's value, or on the length of anything else.
    min: i64,
    max: i64,
    rules: Vec<Rule>,
}

#[derive(Clone)]
enum Shape {
    /// Accepted unread, and left out of the result.
    Ignored,
    Any,
    Bool,
    Int,
    IntOrText,
    Text(Option<&'static Format>),
    Choice(Vec<String>),
    List(Box<Schema>),
    Map(Option<&'static Format>, Box<Schema>),
    Object(Vec<(String, Schema)>),
}

/// A check across fields. It sees a value that has its defaults, and is valid in every part.
type Rule = Arc<dyn Fn(&Value) -> Vec<Violation> + Send + Sync>;

pub(crate) struct Violation {
    /// Leads from the checked value to the wrong one, such as `2/name`.
    path: String,
    message: String,
    suggestion: String,
}

pub(crate) fn violation(path: impl ToString, message: impl Into<String>, suggestion: impl Into<String>) -> Violation {
    Violation {
        path: path.to_string(),
        message: message.into(),
        suggestion: suggestion.into(),
    }
}

pub(crate) struct Format {
    noun: &'static str,
    advice: &'static str,
    pattern: &'static str,
    compiled: OnceLock<Option<Regex>>,
}

pub(crate) static DURATION: Format = Format::new(
    "duration",
    "write it like 500ms, 10s or 1h30m",
    portico_api::duration::PATTERN,
);

impl Format {
    pub const fn new(noun: &'static str, advice: &'static str, pattern: &'static str) -> Self {
        Self {
            noun,
            advice,
            pattern,
            compiled: OnceLock::new(),
        }
    }

    pub fn check(&self, path: impl ToString, text: &str) -> Option<Violation> {
        let regex = self
            .compiled
            .get_or_init(|| Regex::new(&format!("^(?:{})$", self.pattern)).ok());
        let is_valid = regex.as_ref().is_some_and(|regex| regex.is_match(text));
        (!is_valid).then(|| violation(path, format!("not a valid {}", self.noun), self.advice))
    }
}

fn of(shape: Shape) -> Schema {
    Schema {
        shape,
        required: false,
        is_experimental: false,
        may_be_empty: false,
        default: None,
        min: 0,
        max: i64::MAX,
        rules: Vec::new(),
    }
}

pub(crate) fn ignored() -> Schema {
    of(Shape::Ignored)
}

pub(crate) fn any() -> Schema {
    of(Shape::Any)
}

pub(crate) fn boolean() -> Schema {
    of(Shape::Bool)
}

pub(crate) fn int(min: i32, max: i32) -> Schema {
    of(Shape::Int).min(min.into()).max(max.into())
}

pub(crate) fn int_or_text() -> Schema {
    of(Shape::IntOrText)
}

pub(crate) fn text() -> Schema {
    of(Shape::Text(None))
}

pub(crate) fn formatted(format: &'static Format, max: i64) -> Schema {
    of(Shape::Text(Some(format))).max(max)
}

pub(crate) fn choice(choices: &[&str]) -> Schema {
    of(Shape::Choice(choices.iter().map(|&choice| choice.into()).collect()))
}

pub(crate) fn list(item: Schema) -> Schema {
    of(Shape::List(item.into()))
}

pub(crate) fn map(keys: Option<&'static Format>, values: Schema) -> Schema {
    of(Shape::Map(keys, values.into()))
}

pub(crate) fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Schema)>) -> Schema {
    of(Shape::Object(Vec::new())).with(fields)
}

pub(crate) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

impl Schema {
    pub fn required(self) -> Self {
        Self { required: true, ..self }
    }

    pub fn experimental(self) -> Self {
        Self {
            is_experimental: true,
            ..self
        }
    }

    pub fn or_empty(self) -> Self {
        Self {
            may_be_empty: true,
            ..self
        }
    }

    pub fn or(self, default: impl Into<Value>) -> Self {
        Self {
            default: Some(default.into()),
            ..self
        }
    }

    pub fn min(self, min: i64) -> Self {
        Self { min, ..self }
    }

    pub fn max(self, max: i64) -> Self {
        Self { max, ..self }
    }

    /// Adds fields to an object.
    pub fn with<'a>(mut self, more: impl IntoIterator<Item = (&'a str, Schema)>) -> Self {
        if let Shape::Object(fields) = &mut self.shape {
            fields.extend(more.into_iter().map(|(name, schema)| (name.to_owned(), schema)));
        }
        self
    }

    /// Adds fields that Portico does not read, named with spaces between them.
    pub fn and_unread(self, names: &str) -> Self {
        self.with(names.split_whitespace().map(|name| (name, any())))
    }

    pub fn rule<V>(mut self, rule: impl Fn(&Value) -> V + Send + Sync + 'static) -> Self
    where
        V: IntoIterator<Item = Violation>,
    {
        self.rules
            .push(Arc::new(move |value| rule(value).into_iter().collect()));
        self
    }

    /// Refuses a value for which `is_wrong` holds.
    pub fn forbid(self, is_wrong: fn(&Value) -> bool, [path, message, suggestion]: [&'static str; 3]) -> Self {
        self.rule(move |value| is_wrong(value).then(|| violation(path, message, suggestion)))
    }

    /// No two items of a list are equal in all of `fields`, or equal outright if there are none.
    pub fn unique(self, fields: &'static [&'static str]) -> Self {
        let key = move |item: &Value| match fields {
            [] => Some(item.to_string()),
            _ if fields.iter().all(|field| item[field].is_null()) => None,
            _ => Some(fields.iter().map(|field| format!("{},", item[field])).collect()),
        };
        self.rule(move |list| {
            let mut first = std::collections::HashMap::new();
            let repeat = |(index, item)| {
                let earlier = *first.entry(key(item)?).or_insert(index);
                let what = if fields.is_empty() {
                    "value".into()
                } else {
                    fields.join(", ")
                };
                let message = || format!("has the same {what} as item {earlier}");
                (earlier != index).then(|| violation(index, message(), "remove or change one of the two"))
            };
            items(list).iter().enumerate().filter_map(repeat).collect::<Vec<_>>()
        })
    }

    /// Adds a `tag` field that says which one of the other fields is set.
    pub fn union(self, tag: &'static str, variants: Vec<(&'static str, &'static str, Schema)>) -> Self {
        let names: Vec<_> = variants.iter().map(|(name, field, _)| (*name, *field)).collect();
        let tags: Vec<_> = names.iter().map(|(name, _)| *name).collect();
        let fields = variants.into_iter().map(|(_, field, schema)| (field, schema));
        self.with([(tag, choice(&tags).required())])
            .with(fields)
            .rule(move |value| {
                let check = |&(name, field): &(&str, &str)| match (value[tag] == name, value[field].is_null()) {
                    (true, true) => Some(violation(
                        field,
                        format!("required when {tag} is {name}"),
                        format!("add {field}"),
                    )),
                    (false, false) => Some(violation(
                        field,
                        format!("allowed only when {tag} is {name}"),
                        format!("remove it, or change {tag}"),
                    )),
                    _ => None,
                };
                names.iter().filter_map(check).collect::<Vec<_>>()
            })
    }
}
