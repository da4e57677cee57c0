//! From a file's bytes to the objects in it.

use std::{path::Path, sync::Arc};

use portico_api::{EXPERIMENTAL_GROUP, GROUP, Kind, NamespacedName, Object, ObjectKey, PORTICO_GROUP};
use portico_ir::names;

use crate::{
    Channel, Diagnostic, Options, Place, Severity,
    cost::{self, FileCost},
    diagnostic::{Diagnostics, Mistake, suggest},
    kinds, salvage, text,
    yaml::{self, Node, Position, Value},
};

#[derive(Clone, Debug)]
pub struct Document {
    pub key: ObjectKey,
    pub place: Place,
    pub object: Arc<Object>,
    /// The object with its defaults, for kinds that get a status.
    pub json: Option<Box<str>>,
    /// It only stands in for a policy or an Ingress that was refused, and closes its targets or its paths.
    pub is_stand_in: bool,
}

#[derive(Debug, Default)]
pub struct Parsed {
    pub documents: Vec<Document>,
    /// Objects that an API server would refuse.
    pub refused: Vec<ObjectKey>,
    /// For the policies among those, unless they have a last good version.
    pub stand_ins: Vec<Document>,
    /// Whether some part was too broken to tell which object it is.
    pub unreadable: bool,
    /// Whether such a part seems to be a policy.
    pub hides_a_policy: bool,
    pub skipped_ingresses: usize,
    pub diagnostics: Vec<Diagnostic>,
}

pub fn parse(file: &Path, bytes: &[u8]) -> Parsed {
    parse_with(file, bytes, &Options::default())
}

pub fn parse_with(file: &Path, bytes: &[u8], options: &Options) -> Parsed {
    let mut reader = Reader {
        options,
        file: file.into(),
        parsed: Parsed::default(),
        diagnostics: Diagnostics::default(),
    };
    match text::decode(bytes) {
        Ok(text) => reader.read_text(&text),
        Err(mistake) => reader.unreadable(mistake),
    }
    reader.parsed.diagnostics = reader.diagnostics.into_sorted();
    reader.parsed
}

struct Reader<'a> {
    options: &'a Options,
    file: Arc<Path>,
    parsed: Parsed,
    diagnostics: Diagnostics,
}

impl Reader<'_> {
    fn close_targets(&mut self, node: &Node, mistake: &Mistake) {
        let line = mistake.at.in_file(&self.file).line;
        let cause = if mistake.field.is_empty() {
            format!("line {line}: {}", mistake.message)
        } else {
            format!("line {line}: {}: {}", mistake.field, mistake.message)
        };
        let namespace = &self.options.namespace;
        let stand_in = match salvage::closed_ingress(node, namespace, &cause) {
            Some(ingress) if self.options.reads_ingress => Some(ingress),
            _ => salvage::closed_policy(node, namespace, cause),
        };
        if let Some((key, object)) = stand_in {
            self.parsed.refused.push(key.clone());
            self.parsed.stand_ins.push(Document {
                key,
                place: node.at.in_file(&self.file),
                object: Arc::new(object),
                json: None,
                is_stand_in: true,
            });
        }
    }

    /// A key with no value counts as left out, so a half-written `jwt:` would guard nothing in silence.
    fn warn_of_empty_keys(&mut self, node: &Node, path: &str, object: &ObjectKey) {
        let Value::Map(entries) = &node.value else {
            return;
        };
        for entry in entries.iter() {
            let path = format!("{path}.{}", entry.key);
            if entry.node.is_null() {
                let mistake = Mistake::new(
                    entry.node.at,
                    "it has no value, so it has no effect",
                    "give it one, or remove it",
                );
                self.diagnostics.push(Diagnostic {
                    severity: Severity::Warning,
                    ..mistake.in_field(path).locate(&self.file, &object.to_string())
                });
            } else {
                self.warn_of_empty_keys(&entry.node, &path, object);
            }
        }
    }

    fn unreadable(&mut self, mistake: Mistake) {
        self.parsed.unreadable = true;
        self.diagnostics.push(mistake.locate(&self.file, ""));
    }

    fn read_text(&mut self, text: &str) {
        let documents = match text::documents(text) {
            Ok(documents) => documents,
            Err(mistake) => return self.unreadable(mistake),
        };
        let mut cost = FileCost::default();
        for (start, text) in documents {
            match yaml::parse(text, start, &mut cost) {
                Ok(tree) => {
                    for warning in tree.warnings {
                        self.diagnostics.push(Diagnostic {
                            severity: Severity::Warning,
                            ..warning.locate(&self.file, "")
                        });
                    }
                    for root in &tree.roots {
                        self.read(root);
                    }
                }
                Err(mistake) => {
                    self.parsed.hides_a_policy |= salvage::looks_like_a_policy(text);
                    self.unreadable(mistake);
                }
            }
            if cost.has_too_many_aliases() {
                return;
            }
        }
    }

    fn read(&mut self, node: &Node) {
        if node.is_null() {
            return;
        }
        let kind = node.get("kind").and_then(Node::text);
        if kind.is_some_and(|kind| kind.ends_with("List"))
            && let Some(items) = node.get("items")
            && let Value::List(items) = &items.value
        {
            for item in items.iter() {
                self.read(item);
            }
            return;
        }
        if !self.options.reads_ingress && kind == Some(Kind::Ingress.name()) {
            self.parsed.skipped_ingresses += 1;
            return;
        }
        match identify(node, self.options.reads_ingress) {
            Ok(Some((kind, version))) => self.object(node, kind, version),
            Ok(None) => {}
            Err(mistake) => {
                self.close_targets(node, &mistake);
                self.unreadable(mistake);
            }
        }
    }

    fn object(&mut self, node: &Node, kind: Kind, version: &str) {
        let meta = |field| node.get("metadata")?.get(field)?.text();
        let namespace = if kind.is_namespaced() {
            meta("namespace").unwrap_or(&self.options.namespace)
        } else {
            ""
        };
        let key = NamespacedName::new(names::share(namespace), meta("name").unwrap_or_default()).of_kind(kind);
        match decode(node, &key, version, self.options.channel) {
            Ok(Decoded { object, json }) => {
                if kind.is_policy()
                    && let Some(spec) = node.get("spec")
                {
                    self.warn_of_empty_keys(spec, "spec", &key);
                }
                self.parsed.documents.push(Document {
                    key,
                    place: node.at.in_file(&self.file),
                    object: Arc::new(object),
                    json,
                    is_stand_in: false,
                });
            }
            Err(mistakes) => {
                let name = if key.name.name.is_empty() {
                    kind.to_string()
                } else {
                    format!("{:.200}", key.to_string())
                };
                if let Some(first) = mistakes.first() {
                    self.close_targets(node, first);
                }
                for mistake in mistakes {
                    self.diagnostics.push(mistake.locate(&self.file, &name));
                }
                self.parsed.unreadable |= key.name.name.is_empty();
                self.parsed.refused.push(key);
            }
        }
    }
}

struct Decoded {
    object: Object,
    json: Option<Box<str>>,
}

fn decode(node: &Node, key: &ObjectKey, version: &str, channel: Channel) -> Result<Decoded, Vec<Mistake>> {
    let kind = key.kind;
    if channel == Channel::Standard && kind.group() == EXPERIMENTAL_GROUP {
        return Err(vec![Mistake::experimental(node.at).in_field("kind")]);
    }
    let Some(schema) = kinds::schema(kind, version) else {
        let at = node.get("apiVersion").map_or(node.at, |node| node.at);
        let suggestion = format!("use {}", kind.api_version(kind.versions()[0]));
        return Err(vec![
            Mistake::new(at, "this version is not served", suggestion).in_field("apiVersion"),
        ]);
    };
    cost::check_object(node.at, node.cost()).map_err(|mistake| vec![mistake])?;
    let mut json = schema.validate(node, channel)?;
    if kind.is_namespaced() {
        json["metadata"]["namespace"] = (*key.name.namespace).into();
    }
    let object =
        Object::decode(kind, &json).map_err(|cause| vec![Mistake::new(node.at, cause, "correct that field")])?;
    let json = if kind.has_status() {
        Some(json.to_string().into())
    } else {
        None
    };
    Ok(Decoded { object, json })
}

fn required_text<'a>(node: &'a Node, field: &str) -> Result<(&'a str, Position), Mistake> {
    if let Some(child) = node.get(field)
        && let Some(text) = child.text()
    {
        return Ok((text, child.at));
    }
    let message = format!("not a Kubernetes object: no {field}");
    Err(Mistake::new(node.at, message, "give apiVersion and kind"))
}

/// The kind and version, or `None` for a kind that is none of Portico's business.
fn identify(node: &Node, reads_ingress: bool) -> Result<Option<(Kind, &str)>, Mistake> {
    let (api_version, version_at) = required_text(node, "apiVersion")?;
    let (name, kind_at) = required_text(node, "kind")?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let kinds = || Kind::ALL.into_iter().filter(|kind| reads_ingress || !kind.is_ingress());
    if let Some(kind) = kinds().find(|kind| kind.is(group, name)) {
        return Ok(Some((kind, version)));
    }
    // Skipping a misspelt route in silence would look like success.
    let is_near = |kind: &Kind| group.is_empty() || (group.len() < 64 && strsim::levenshtein(group, kind.group()) <= 3);
    let has_moved = |kind: &Kind| *kind == Kind::Ingress && group == "extensions";
    if let Some(meant) = kinds().find(|kind| kind.name() == name && (is_near(kind) || has_moved(kind))) {
        let suggestion = format!("use {}", meant.api_version(meant.versions()[0]));
        return Err(Mistake::new(version_at, format!("this group has no {meant}"), suggestion).in_field("apiVersion"));
    }
    let known: Vec<_> = kinds().filter(|kind| kind.group() == group).map(Kind::name).collect();
    let is_misspelt = name.len() < 64 && known.iter().any(|known| strsim::damerau_levenshtein(known, name) == 1);
    if (is_misspelt || [GROUP, PORTICO_GROUP].contains(&group)) && !name.ends_with("List") {
        return Err(Mistake::new(kind_at, "unknown kind", suggest(name, &known)).in_field("kind"));
    }
    Ok(None)
}
