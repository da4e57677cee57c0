//! Checks a node against a schema, and gives its JSON with the defaults filled in.
//!
//! Messages never repeat a value, which could be a secret.

use std::fmt;

use serde_json::{Map, Value as Json};

use super::{Schema, Shape, Violation, violation};
use crate::{
    Channel,
    cost::MAX_DIAGNOSTICS,
    diagnostic::{Mistake, suggest},
    yaml::{Entry, Node, Position, Value},
};

#[derive(Clone, Copy)]
enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Path::Root => Ok(()),
            Path::Field(Path::Root, name) => write!(f, "{name:.100}"),
            Path::Field(parent, name) => write!(f, "{parent}.{name:.100}"),
            Path::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}

impl Schema {
    pub fn validate(&self, node: &Node, channel: Channel) -> Result<Json, Vec<Mistake>> {
        let mut walk = Walk {
            channel,
            mistakes: Vec::new(),
        };
        let json = walk.value(self, node, &Path::Root);
        if walk.mistakes.is_empty() {
            Ok(json)
        } else {
            Err(walk.mistakes)
        }
    }
}

struct Walk {
    channel: Channel,
    mistakes: Vec<Mistake>,
}

impl Walk {
    /// One more than is shown tells that there are more.
    fn has_enough_mistakes(&self) -> bool {
        self.mistakes.len() > MAX_DIAGNOSTICS
    }

    fn value(&mut self, schema: &Schema, node: &Node, path: &Path) -> Json {
        if self.has_enough_mistakes() {
            return Json::Null;
        }
        if schema.may_be_empty && node.text() == Some("") {
            return "".into();
        }
        let before = self.mistakes.len();
        if schema.is_experimental && self.channel == Channel::Standard {
            self.mistakes.push(Mistake::experimental(node.at).in_field(path));
        }
        let json = match (&schema.shape, &node.value) {
            (Shape::Ignored, _) => Json::Null,
            (Shape::Any, _) | (Shape::Bool, Value::Bool(_)) | (Shape::IntOrText, Value::Int(_) | Value::Text(_)) => {
                to_json(node)
            }
            (Shape::Int, Value::Int(number)) => {
                self.bounds(schema, *number, "", node, path);
                to_json(node)
            }
            (Shape::Text(format), Value::Text(text)) => {
                self.bounds(schema, text.chars().count() as i64, " characters", node, path);
                self.report(format.and_then(|format| format.check("", text)), node, path);
                to_json(node)
            }
            (Shape::Choice(choices), Value::Text(text)) => {
                if !choices.iter().any(|choice| **choice == **text) {
                    let choices: Vec<_> = choices.iter().map(String::as_str).collect();
                    self.add(node.at, path, "not one of the allowed values", suggest(text, &choices));
                }
                to_json(node)
            }
            (Shape::List(item), Value::List(nodes)) => {
                self.bounds(schema, nodes.len() as i64, " items", node, path);
                nodes
                    .iter()
                    .enumerate()
                    .map(|(index, node)| self.value(item, node, &Path::Index(path, index)))
                    .collect()
            }
            (Shape::Map(keys, values), Value::Map(entries)) => {
                self.bounds(schema, entries.len() as i64, " entries", node, path);
                let entry = |Entry { key, at, node }: &Entry| {
                    let path = Path::Field(path, key);
                    if let Some(wrong) = keys.and_then(|format| format.check("", key)) {
                        self.add(*at, &path, wrong.message, wrong.suggestion);
                    }
                    (key.to_string(), self.value(values, node, &path))
                };
                entries
                    .iter()
                    .filter(|entry| !entry.node.is_null())
                    .map(entry)
                    .collect()
            }
            (Shape::Object(fields), Value::Map(entries)) => self.object(fields, entries, node, path).into(),
            (shape, _) => {
                self.report(Some(mismatch(shape, &node.value)), node, path);
                Json::Null
            }
        };
        if self.mistakes.len() == before {
            self.report(schema.rules.iter().flat_map(|rule| rule(&json)), node, path);
        }
        json
    }

    fn object(
        &mut self,
        fields: &[(String, Schema)],
        entries: &[Entry],
        node: &Node,
        path: &Path,
    ) -> Map<String, Json> {
        for Entry { key, at, .. } in entries
            .iter()
            .filter(|entry| !fields.iter().any(|(name, _)| **name == *entry.key))
        {
            if self.has_enough_mistakes() {
                break;
            }
            let names: Vec<_> = fields.iter().map(|(name, _)| name.as_str()).collect();
            self.add(*at, &Path::Field(path, key), "unknown field", suggest(key, &names));
        }
        let mut object = Map::new();
        for (name, schema) in fields {
            let path = Path::Field(path, name);
            let json = node
                .get(name)
                .map(|child| self.value(schema, child, &path))
                .or_else(|| schema.default.clone());
            match json {
                None if schema.required => self.add(node.at, &path, "required, but missing", format!("add {name}")),
                None | Some(Json::Null) => {}
                Some(json) => drop(object.insert(name.clone(), json)),
            }
        }
        object
    }

    fn bounds(&mut self, Schema { min, max, .. }: &Schema, size: i64, unit: &str, node: &Node, path: &Path) {
        let (message, suggestion) = match unit {
            _ if (*min..=*max).contains(&size) => return,
            "" => ("out of range".into(), format!("use a number from {min} to {max}")),
            _ if size > *max => (format!("has {size}{unit}"), format!("use at most {max}")),
            _ => (format!("has {size}{unit}"), format!("give at least {min}")),
        };
        self.add(node.at, path, message, suggestion);
    }

    /// Follows each violation's path as far as the document has it.
    fn report(&mut self, violations: impl IntoIterator<Item = Violation>, node: &Node, path: &Path) {
        for Violation {
            path: steps,
            message,
            suggestion,
        } in violations
        {
            let mut node = node;
            let mut field = path.to_string();
            for step in steps.split('/').filter(|step| !step.is_empty()) {
                let (child, name) = match (&node.value, step.parse::<usize>()) {
                    (Value::List(nodes), Ok(index)) => (nodes.get(index), format!("[{index}]")),
                    _ => (node.get(step), format!(".{step}")),
                };
                node = child.unwrap_or(node);
                field += &name;
            }
            self.mistakes
                .push(Mistake::new(node.at, message, suggestion).in_field(field.trim_start_matches('.')));
        }
    }

    fn add(&mut self, at: Position, path: &Path, message: impl Into<String>, suggestion: impl Into<String>) {
        self.mistakes.push(Mistake::new(at, message, suggestion).in_field(path));
    }
}

fn mismatch(shape: &Shape, found: &Value) -> Violation {
    let choose;
    let (expected, suggestion) = match (shape, found) {
        (Shape::Choice(choices), _) => {
            choose = format!("use one of \"{}\", in quotes", choices.join("\", \""));
            ("text", &*choose)
        }
        (Shape::Text(_), Value::Int(_) | Value::Float(_)) => {
            ("text", "put it in quotes; if it is a duration or a size, add its unit")
        }
        (Shape::Text(_), Value::Bool(_)) => ("text", "put it in quotes"),
        (Shape::Text(_), _) => ("text", "give a single value"),
        (Shape::Bool, _) => ("a boolean", "write true or false, without quotes"),
        (Shape::IntOrText, _) => ("a whole number or text", "put it in quotes"),
        (Shape::Int, _) => ("a whole number", "write digits, without quotes"),
        (Shape::List(_), _) => ("a list", "start each item with \"- \""),
        _ => ("a mapping", "write \"field: value\" lines, indented alike"),
    };
    let found = match found {
        Value::Null => "nothing",
        Value::Bool(_) => "a boolean",
        Value::Int(_) | Value::Float(_) => "a number",
        Value::Text(_) => "text",
        Value::List(_) => "a list",
        Value::Map(_) => "a mapping",
    };
    violation("", format!("expected {expected}, found {found}"), suggestion)
}

fn to_json(node: &Node) -> Json {
    match &node.value {
        Value::Null => Json::Null,
        Value::Bool(value) => (*value).into(),
        Value::Int(value) => (*value).into(),
        Value::Float(value) => (*value).into(),
        Value::Text(text) => (**text).into(),
        Value::List(nodes) => nodes.iter().map(to_json).collect(),
        Value::Map(entries) => entries
            .iter()
            .map(|entry| (entry.key.to_string(), to_json(&entry.node)))
            .collect(),
    }
}
