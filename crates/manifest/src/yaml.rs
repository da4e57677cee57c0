//! YAML as a tree that remembers positions. Scalars resolve as in kubectl, which reads YAML 1.1.
//!
//! An alias shares its anchor's nodes, so what it would expand to is counted and never built.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    rc::Rc,
    sync::Arc,
};

use granit_parser::{Event, Marker, Options, Parser, ScalarStyle};

use crate::{MAX_FILE_BYTES, MAX_NESTING, Place, diagnostic::Mistake};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Position {
    line: u32,
    column: u32,
}

impl Position {
    pub const START: Self = Self { line: 1, column: 1 };

    pub fn after(self, text: &str) -> Self {
        let last = text.rsplit('\n').next().unwrap_or_default();
        self.advance(text.bytes().filter(|byte| *byte == b'\n').count(), last.chars().count())
    }

    fn advance(self, lines: usize, columns: usize) -> Self {
        Self {
            line: self.line + lines as u32,
            column: if lines == 0 { self.column } else { 1 } + columns as u32,
        }
    }

    pub fn in_file(self, file: &Arc<Path>) -> Place {
        Place {
            file: file.clone(),
            line: self.line,
            column: self.column,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub at: Position,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub(crate) enum Value {
    Null,
    Bool(bool),
    Int(i64),
    Float(f64),
    Text(Rc<str>),
    List(Rc<[Node]>),
    Map(Rc<[Entry]>),
}

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub key: Rc<str>,
    pub at: Position,
    pub node: Node,
}

impl Node {
    /// A null counts as absent, as it does for the API server.
    pub fn get(&self, key: &str) -> Option<&Node> {
        let Value::Map(entries) = &self.value else { return None };
        entries
            .iter()
            .find(|entry| &*entry.key == key)
            .map(|entry| &entry.node)
            .filter(|node| !node.is_null())
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn text(&self) -> Option<&str> {
        if let Value::Text(text) = &self.value {
            Some(text)
        } else {
            None
        }
    }
}

/// What a node would come to with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Extent {
    bytes: usize,
    depth: usize,
}

const NODE_BYTES: usize = 32;

#[derive(Default)]
struct Collection {
    at: Position,
    anchor: usize,
    children: Vec<Node>,
    extent: Extent,
}

/// Parses text that begins at `start` in its file. `expanded` counts the bytes that the file's aliases stand for.
pub(crate) fn parse(text: &str, start: Position, expanded: &mut usize) -> Result<Vec<Node>, Mistake> {
    let position = |marker: &Marker| start.advance(marker.line().saturating_sub(1), marker.col());
    let mut options = Options::default();
    options.strict_indentation = false;
    let (mut roots, mut open) = (Vec::new(), Vec::<Collection>::new());
    let mut anchors = HashMap::<usize, (Node, Extent)>::new();
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| syntax_error(position(error.marker()), &error.info(), text))?;
        let at = position(&span.start);
        let (node, extent, anchor) = match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.is_some_and(|tag| tag.core_suffix() == Some("str"));
                let extent = Extent {
                    bytes: NODE_BYTES + value.len(),
                    depth: 0,
                };
                (
                    Node {
                        at,
                        value: if is_text {
                            Value::Text(value.into())
                        } else {
                            resolve(&value)
                        },
                    },
                    extent,
                    anchor_id,
                )
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                open.push(Collection {
                    at,
                    anchor: anchor_id,
                    ..Collection::default()
                });
                within_limits(at, open.len(), *expanded)?;
                continue;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Collection {
                    at,
                    anchor,
                    children,
                    extent,
                } = open.pop().unwrap_or_default();
                let is_map = matches!(event, Event::MappingEnd { .. });
                let value = if is_map {
                    Value::Map(entries(children)?.into())
                } else {
                    Value::List(children.into())
                };
                (
                    Node { at, value },
                    Extent {
                        bytes: extent.bytes + NODE_BYTES,
                        depth: extent.depth + 1,
                    },
                    anchor,
                )
            }
            Event::Alias { anchor_id, .. } => {
                let cycle = || Mistake::new(at, "this alias is inside its own anchor", "write the value out");
                let (node, extent) = anchors.get(&anchor_id).cloned().ok_or_else(cycle)?;
                *expanded = expanded.saturating_add(extent.bytes);
                within_limits(at, open.len() + extent.depth, *expanded)?;
                (node, extent, 0)
            }
            _ => continue,
        };
        if anchor != 0 {
            anchors.insert(anchor, (node.clone(), extent));
        }
        match open.last_mut() {
            Some(Collection {
                children,
                extent: total,
                ..
            }) => {
                children.push(node);
                *total = Extent {
                    bytes: total.bytes + extent.bytes,
                    depth: total.depth.max(extent.depth),
                };
            }
            None => roots.push(node),
        }
    }
    Ok(roots)
}

fn within_limits(at: Position, depth: usize, expanded: usize) -> Result<(), Mistake> {
    if depth > MAX_NESTING {
        return Err(Mistake::new(
            at,
            format!("nested more than {MAX_NESTING} levels deep"),
            "flatten the document",
        ));
    }
    if expanded > MAX_FILE_BYTES {
        let message = format!("the file's aliases expand to more than {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Mistake::new(at, message, "use fewer aliases, or split the file"));
    }
    Ok(())
}

fn syntax_error(at: Position, cause: &str, text: &str) -> Mistake {
    let suggestion = if cause.contains("tab") {
        "indent with spaces"
    } else if text.contains('\u{a0}') {
        "replace the no-break spaces in this document with plain ones"
    } else if text.contains("```") {
        "remove the Markdown fence around the document"
    } else if text.contains("{{") {
        "if this is a template, render it first"
    } else if cause.contains("anchor") || cause.contains("alias") {
        "quote text that starts with * or &; an alias needs an earlier anchor in the same document"
    } else {
        "check the indentation, quotes and brackets here and just above"
    };
    Mistake::new(at, format!("invalid YAML: {cause}"), suggestion)
}

/// Pairs keys with values, and applies merge keys (`<<`), which never override.
fn entries(children: Vec<Node>) -> Result<Vec<Entry>, Mistake> {
    let (mut entries, mut merged) = (Vec::with_capacity(children.len() / 2), Vec::new());
    let mut seen = HashSet::new();
    let mut children = children.into_iter();
    while let (Some(Node { at, value: key }), Some(node)) = (children.next(), children.next()) {
        let key: Rc<str> = match key {
            Value::Text(text) => text,
            Value::Bool(value) => value.to_string().into(),
            Value::Int(value) => value.to_string().into(),
            Value::Float(value) => value.to_string().into(),
            _ => {
                return Err(Mistake::new(
                    at,
                    "a key must be text",
                    "if this is a template, render it first",
                ));
            }
        };
        match (&*key, &node.value) {
            ("<<", Value::List(sources)) => merged.extend(sources.iter().cloned()),
            ("<<", _) => merged.push(node),
            _ if seen.insert(key.clone()) => entries.push(Entry { key, at, node }),
            _ => {
                let suggestion = "remove one; between two objects, put a line with ---";
                return Err(Mistake::new(at, "this key is given twice", suggestion).in_field(key));
            }
        }
    }
    for source in merged {
        let Value::Map(more) = source.value else {
            return Err(Mistake::new(
                source.at,
                "only mappings can be merged",
                "point << at a mapping's anchor",
            ));
        };
        entries.extend(more.iter().filter(|entry| seen.insert(entry.key.clone())).cloned());
    }
    Ok(entries)
}

fn resolve(plain: &str) -> Value {
    match plain {
        "" | "~" | "null" | "Null" | "NULL" => Value::Null,
        "true" | "True" | "TRUE" | "yes" | "Yes" | "YES" | "y" | "Y" | "on" | "On" | "ON" => Value::Bool(true),
        "false" | "False" | "FALSE" | "no" | "No" | "NO" | "n" | "N" | "off" | "Off" | "OFF" => Value::Bool(false),
        _ => number(plain).unwrap_or_else(|| Value::Text(plain.into())),
    }
}

fn number(plain: &str) -> Option<Value> {
    let unsigned = plain.strip_prefix(['-', '+']).unwrap_or(plain);
    if !unsigned.starts_with(|c: char| c.is_ascii_digit() || c == '.') {
        return None;
    }
    let unsigned = unsigned.replace('_', "");
    let sign = if plain.starts_with('-') { -1 } else { 1 };
    let (digits, radix) = [("0x", 16), ("0o", 8), ("0b", 2), ("0", 8), ("", 10)]
        .into_iter()
        .find_map(|(prefix, radix)| Some((unsigned.strip_prefix(prefix)?, radix)))?;
    if let Some(int) = i64::from_str_radix(digits, radix)
        .ok()
        .filter(|_| !digits.starts_with(['-', '+']))
    {
        return Some(Value::Int(sign * int));
    }
    let float = unsigned.parse::<f64>().ok().filter(|float| float.is_finite())? * sign as f64;
    // JSON does not tell 80.0 from 80, and JSON is what kubectl sends.
    Some(if float.fract() == 0.0 && float.abs() < 1e15 {
        Value::Int(float as i64)
    } else {
        Value::Float(float)
    })
}
