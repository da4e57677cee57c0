//! YAML as a tree that remembers positions.
//!
//! An alias shares its anchor's nodes, so what it would expand to is counted and never built.

mod builder;
mod scalar;

use std::{path::Path, rc::Rc, sync::Arc};

pub(crate) use self::builder::parse;
use crate::{Place, cost};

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

    /// With its aliases expanded. The file's own limit bounds the time that this takes.
    pub fn cost(&self) -> usize {
        let of_entry = |entry: &Entry| cost::of_value(entry.key.len()) + entry.node.cost();
        cost::of_value(match &self.value {
            Value::Text(text) => text.len(),
            Value::List(nodes) => nodes.iter().map(Node::cost).sum(),
            Value::Map(entries) => entries.iter().map(of_entry).sum(),
            Value::Null | Value::Bool(_) | Value::Int(_) | Value::Float(_) => 0,
        })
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
