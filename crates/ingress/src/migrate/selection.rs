//! The part of a migration that some hosts need.

use std::collections::BTreeSet;

use portico_api::{Name, NamespacedName, ingress::IngressSpec};
use serde_json::Value;

use super::Document;

/// Ingresses merge by host, so those that share one can only be migrated together.
pub fn serving_hosts(ingresses: &[(&NamespacedName, &IngressSpec)], hosts: &[String]) -> BTreeSet<NamespacedName> {
    let mut hosts: BTreeSet<Name> = hosts.iter().map(|host| host.to_ascii_lowercase().into()).collect();
    let mut chosen = BTreeSet::new();
    loop {
        let count = chosen.len();
        for (name, spec) in ingresses {
            if spec.rules.iter().any(|rule| hosts.contains(&rule.host)) {
                chosen.insert((*name).clone());
                hosts.extend(spec.rules.iter().map(|rule| rule.host.clone()));
            }
        }
        if chosen.len() == count {
            return chosen;
        }
    }
}

/// Their own objects, the policies that those name, and what holds for the whole Gateway.
pub fn needed_by(chosen: &BTreeSet<NamespacedName>, mut documents: Vec<Document>) -> Vec<Document> {
    let is_wanted = |document: &Document| match &document.ingress {
        Some(owner) => chosen.contains(owner),
        None => !is_named_by_filters(&document.json),
    };
    let mut named = BTreeSet::new();
    for document in documents.iter().filter(|document| is_wanted(document)) {
        let namespace = text(&document.json["metadata"]["namespace"]);
        collect_extensions(&document.json["spec"], &namespace, &mut named);
    }
    documents.retain_mut(|document| {
        if is_wanted(document) {
            return true;
        }
        // That of a canary for another host, say, which is then printed with what is shared.
        document.ingress = None;
        let metadata = &document.json["metadata"];
        named.contains(&[&document.json["kind"], &metadata["namespace"], &metadata["name"]].map(text))
    });
    documents
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().into()
}

fn is_named_by_filters(object: &Value) -> bool {
    matches!(object["kind"].as_str(), Some("FilterPolicy" | "BackendPolicy")) && object["spec"]["targetRefs"].is_null()
}

/// Each as its kind, namespace and name.
fn collect_extensions(value: &Value, namespace: &str, named: &mut BTreeSet<[String; 3]>) {
    match value {
        Value::Array(items) => {
            for item in items {
                collect_extensions(item, namespace, named);
            }
        }
        Value::Object(fields) => {
            if let Some(reference) = fields.get("extensionRef") {
                named.insert([text(&reference["kind"]), namespace.into(), text(&reference["name"])]);
            }
            for field in fields.values() {
                collect_extensions(field, namespace, named);
            }
        }
        _ => {}
    }
}
