//! What can be made out of a policy or an Ingress that is refused: whom it was meant to guard.
//!
//! The mistake may be in the very fields that say so, which is why each name here may be slightly misspelt.

use portico_api::{Kind, NamespacedName, Object, ObjectKey};
use serde_json::{Value as Json, json};

use crate::{
    diagnostic::near_match,
    yaml::{Node, Value},
};

fn field<'a>(node: &'a Node, name: &str) -> Option<&'a Node> {
    let Value::Map(entries) = &node.value else {
        return None;
    };
    let near = || entries.iter().find(|entry| near_match(&entry.key, [name]).is_some());
    node.get(name).or_else(|| near().map(|entry| &entry.node))
}

fn text<'a>(node: &'a Node, name: &str) -> Option<&'a str> {
    field(node, name)?.text()
}

fn kind(node: &Node) -> Option<Kind> {
    let name = near_match(text(node, "kind")?, Kind::ALL.map(Kind::name))?;
    Kind::ALL.into_iter().find(|kind| kind.name() == name)
}

/// A policy of the same kind and targets that is invalid, and so closes them. `None` for anything else.
pub(crate) fn closed_policy(node: &Node, default_namespace: &str, cause: String) -> Option<(ObjectKey, Object)> {
    let kind = kind(node).filter(|kind| kind.is_policy())?;
    let written = field(field(node, "spec").unwrap_or(node), "targetRefs").or_else(|| field(node, "targetRefs"))?;
    let targets: Vec<_> = match &written.value {
        Value::List(items) => items.iter().filter_map(target).collect(),
        _ => target(written).into_iter().collect(),
    };
    let key = key(node, kind, default_namespace);
    let json = json!({"metadata": {}, "spec": {"targetRefs": targets}});
    Some((key, Object::refused(kind, &json, cause).ok()?))
}

fn key(node: &Node, kind: Kind, default_namespace: &str) -> ObjectKey {
    let metadata = |name| text(field(node, "metadata")?, name);
    let namespace = metadata("namespace").unwrap_or(default_namespace);
    NamespacedName::new(namespace, metadata("name").unwrap_or("(unnamed)")).of_kind(kind)
}

fn items<'a>(node: Option<&'a Node>, name: &str) -> &'a [Node] {
    match node.and_then(|node| field(node, name)).map(|list| &list.value) {
        Some(Value::List(items)) => items,
        _ => &[],
    }
}

/// An Ingress with the same class, hosts and paths, which closes them. Otherwise they would fall to a broader one.
pub(crate) fn closed_ingress(node: &Node, default_namespace: &str, cause: &str) -> Option<(ObjectKey, Object)> {
    let kind = kind(node).filter(|kind| *kind == Kind::Ingress)?;
    let spec = field(node, "spec")?;
    let mut rules = Vec::new();
    for rule in items(Some(spec), "rules") {
        let mut paths = Vec::new();
        for path in items(field(rule, "http"), "paths") {
            let kind = text(path, "pathType").unwrap_or_default();
            paths.push(json!({"path": text(path, "path").unwrap_or("/"), "pathType": kind}));
        }
        rules.push(
            json!({"host": text(rule, "host").unwrap_or_default().to_ascii_lowercase(), "http": {"paths": paths}}),
        );
    }
    let mut annotations = serde_json::Map::new();
    if let Some(Value::Map(entries)) = field(field(node, "metadata")?, "annotations").map(|all| &all.value) {
        for entry in entries.iter() {
            let value = match &entry.node.value {
                Value::Bool(flag) => flag.to_string(),
                _ => entry.node.text().unwrap_or_default().into(),
            };
            annotations.insert(entry.key.to_string(), value.into());
        }
    }
    let json = json!({
        "metadata": {"annotations": annotations},
        "spec": {"ingressClassName": text(spec, "ingressClassName"), "rules": rules},
    });
    Some((
        key(node, kind, default_namespace),
        Object::refused(kind, &json, cause.into()).ok()?,
    ))
}

/// For a document that is not even YAML, and so names no target that could be closed.
pub(crate) fn looks_like_a_policy(text: &str) -> bool {
    let mut policies = Kind::ALL.into_iter().filter(|kind| kind.is_policy());
    policies.any(|kind| text.contains(kind.name()))
}

fn target(node: &Node) -> Option<Json> {
    let kind = kind(node)?;
    let mut target = json!({"group": kind.group(), "kind": kind.name(), "name": text(node, "name")?});
    if let Some(section) = text(node, "sectionName") {
        target["sectionName"] = section.into();
    }
    Some(target)
}
