//! Builds the tree of one document from the parser's events.

use std::{
    collections::{HashMap, hash_map},
    rc::Rc,
};

use granit_parser::{Event, Marker, Options, Parser, ScalarStyle};

use super::{Entry, Node, Position, Value, scalar};
use crate::{
    MAX_NESTING,
    cost::{self, FileCost},
    diagnostic::Mistake,
};

/// Charts often include a helper twice under these keys. Helm lets the last value win.
const KEYS_WITH_REPEATS: [&str; 3] = ["labels", "annotations", "matchLabels"];

/// A rule without this key always holds. So one that has lost all or part of its value is made empty, which is invalid.
const CONDITION_KEY: &str = "when";

#[derive(Default)]
pub(crate) struct Tree {
    pub roots: Vec<Node>,
    pub warnings: Vec<Mistake>,
}

/// What a node would come to with its aliases expanded.
#[derive(Clone, Copy, Default)]
struct Extent {
    bytes: usize,
    depth: usize,
}

/// A list or a mapping whose end has not come yet.
#[derive(Default)]
struct Collection {
    at: Position,
    anchor: usize,
    is_mapping: bool,
    /// In a mapping, keys and values in turn.
    children: Vec<Node>,
    extent: Extent,
}

struct Builder<'a> {
    tree: Tree,
    open: Vec<Collection>,
    anchors: HashMap<usize, (Node, Extent)>,
    cost: &'a mut FileCost,
}

/// Parses text that begins at `start` in its file.
pub(crate) fn parse(text: &str, start: Position, cost: &mut FileCost) -> Result<Tree, Mistake> {
    let position = |marker: &Marker| start.advance(marker.line().saturating_sub(1), marker.col());
    let mut options = Options::default();
    options.strict_indentation = false;
    cost.begin_document();
    let mut builder = Builder {
        tree: Tree::default(),
        open: Vec::new(),
        anchors: HashMap::new(),
        cost,
    };
    for event in Parser::new_from_str_with_options(text, options) {
        let (event, span) = event.map_err(|error| syntax_error(position(error.marker()), &error.info(), text))?;
        builder.take(event, position(&span.start))?;
    }
    Ok(builder.tree)
}

impl Builder<'_> {
    fn take(&mut self, event: Event<'_>, at: Position) -> Result<(), Mistake> {
        match event {
            Event::Scalar {
                value,
                style,
                anchor_id,
                tag,
                ..
            } => {
                let bytes = cost::of_value(value.len());
                self.cost.add_written(at, bytes)?;
                let is_text = !matches!(style, ScalarStyle::Plain { .. })
                    || tag.as_ref().is_some_and(|tag| tag.core_suffix() == Some("str"));
                let mut value = if is_text {
                    Value::Text(value.into())
                } else {
                    scalar::resolve(&value)
                };
                let has_own_tag = tag.is_some_and(|tag| tag.core_suffix().is_none());
                if has_own_tag {
                    let message =
                        "YAML takes a first word that begins with ! for a tag, and not for a part of the value";
                    self.tree
                        .warnings
                        .push(Mistake::new(at, message, "put the whole value in quotes"));
                }
                if self.current_key() == Some(CONDITION_KEY) && (has_own_tag || matches!(value, Value::Null)) {
                    value = Value::Text("".into());
                }
                self.add(Node { at, value }, Extent { bytes, depth: 0 }, anchor_id);
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.cost.add_written(at, cost::of_value(0))?;
                self.open.push(Collection {
                    at,
                    anchor: anchor_id,
                    is_mapping: matches!(event, Event::MappingStart { .. }),
                    ..Collection::default()
                });
                check_depth(at, self.open.len())?;
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.close()?,
            Event::Alias { anchor_id, .. } => {
                let cycle = || Mistake::new(at, "this alias is inside its own anchor", "write the value out");
                let (node, extent) = self.anchors.get(&anchor_id).cloned().ok_or_else(cycle)?;
                check_depth(at, self.open.len() + extent.depth)?;
                self.cost.add_alias(at, extent.bytes)?;
                self.add(node, extent, 0);
            }
            _ => {}
        }
        Ok(())
    }

    fn close(&mut self) -> Result<(), Mistake> {
        let collection = self.open.pop().unwrap_or_default();
        let value = if collection.is_mapping {
            Value::Map(self.entries(collection.children)?.into())
        } else {
            Value::List(collection.children.into())
        };
        let extent = Extent {
            bytes: cost::of_value(collection.extent.bytes),
            depth: collection.extent.depth + 1,
        };
        let at = collection.at;
        self.add(Node { at, value }, extent, collection.anchor);
        Ok(())
    }

    /// The anchor 0 is none.
    fn add(&mut self, node: Node, extent: Extent, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), extent));
        }
        let Some(parent) = self.open.last_mut() else {
            return self.tree.roots.push(node);
        };
        parent.children.push(node);
        parent.extent.bytes += extent.bytes;
        parent.extent.depth = parent.extent.depth.max(extent.depth);
    }

    /// The key whose value is being read, if it is one.
    fn current_key(&self) -> Option<&str> {
        let parent = self.open.last()?;
        if !parent.is_mapping || parent.children.len() % 2 == 0 {
            return None;
        }
        parent.children.last()?.text()
    }

    /// Pairs keys with values, and applies merge keys (`<<`), which never override.
    fn entries(&mut self, children: Vec<Node>) -> Result<Vec<Entry>, Mistake> {
        let allows_repeats = self.current_key().is_some_and(|key| KEYS_WITH_REPEATS.contains(&key));
        let mut entries = Vec::with_capacity(children.len() / 2);
        let mut indexes = HashMap::new();
        let mut merged = Vec::new();
        let mut children = children.into_iter();
        while let (Some(key), Some(node)) = (children.next(), children.next()) {
            let at = key.at;
            let key = key_text(key)?;
            match (&*key, &node.value, indexes.entry(key.clone())) {
                ("<<", Value::List(sources), _) => merged.extend(sources.iter().cloned()),
                ("<<", _, _) => merged.push(node),
                (_, _, hash_map::Entry::Vacant(index)) => {
                    index.insert(entries.len());
                    entries.push(Entry { key, at, node });
                }
                (_, _, hash_map::Entry::Occupied(index)) if allows_repeats => {
                    self.warn_of_repeat(at, &key);
                    entries[*index.get()] = Entry { key, at, node };
                }
                _ => {
                    let suggestion = "remove one; between two objects, put a line with ---";
                    return Err(Mistake::new(at, "this key is given twice", suggestion).in_field(format!("{key:.100}")));
                }
            }
        }
        for source in merged {
            let Value::Map(more) = source.value else {
                let suggestion = "point << at a mapping's anchor";
                return Err(Mistake::new(source.at, "only mappings can be merged", suggestion));
            };
            for entry in more.iter() {
                if let hash_map::Entry::Vacant(index) = indexes.entry(entry.key.clone()) {
                    index.insert(entries.len());
                    entries.push(entry.clone());
                }
            }
        }
        Ok(entries)
    }

    fn warn_of_repeat(&mut self, at: Position, key: &str) {
        // One more than is shown tells that there are more.
        if self.tree.warnings.len() <= cost::MAX_DIAGNOSTICS {
            let warning = Mistake::new(at, "this key is given twice, and the last value counts", "remove one");
            self.tree.warnings.push(warning.in_field(format!("{key:.100}")));
        }
    }
}

fn key_text(key: Node) -> Result<Rc<str>, Mistake> {
    match key.value {
        Value::Text(text) => Ok(text),
        Value::Bool(value) => Ok(value.to_string().into()),
        Value::Int(value) => Ok(value.to_string().into()),
        Value::Float(value) => Ok(value.to_string().into()),
        Value::Null | Value::List(_) | Value::Map(_) => Err(Mistake::new(
            key.at,
            "a key must be text",
            "if this is a template, render it first",
        )),
    }
}

fn check_depth(at: Position, depth: usize) -> Result<(), Mistake> {
    if depth <= MAX_NESTING {
        return Ok(());
    }
    let message = format!("nested more than {MAX_NESTING} levels deep");
    Err(Mistake::new(at, message, "flatten the document"))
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
