//! Gives lowered objects the shape and the names that a person would, for `portico migrate`.

mod selection;
mod yaml;

use std::collections::{BTreeMap, BTreeSet};

use portico_api::{Kind, Name, NamespacedName, Object, ObjectKey, acme::ISSUER_ANNOTATION, ingress::LOWERED_MARK};
use serde_json::{Value, json};

pub use self::{
    selection::{needed_by, serving_hosts},
    yaml::to_yaml,
};
use crate::{Manifest, draft::DIGEST_MARK};

/// The API's limits.
const MOST_LISTENERS: usize = 64;
const MOST_HOSTNAMES: usize = 16;
const LONGEST_NAME: usize = 240;

pub struct Document {
    /// `None` for what several Ingresses share.
    pub ingress: Option<NamespacedName>,
    pub json: Value,
}

struct Item {
    key: ObjectKey,
    spec: Value,
    issuer: Option<Name>,
    /// The lowered names of those that have been merged into it.
    merged: Vec<Name>,
}

/// `existing` has the objects that someone has written. Of the result, those that no Ingress owns come first.
pub fn migrate<'a>(
    manifests: impl IntoIterator<Item = (&'a ObjectKey, &'a Manifest)>,
    existing: BTreeMap<&ObjectKey, &Object>,
) -> Vec<Document> {
    let mut groups = BTreeMap::<Option<NamespacedName>, Vec<Item>>::new();
    for (key, manifest) in manifests {
        groups.entry(key.name.ingress()).or_default().push(Item {
            key: key.clone(),
            spec: manifest.spec.clone(),
            issuer: manifest.issuer.clone().filter(|_| key.kind == Kind::ListenerSet),
            merged: Vec::new(),
        });
    }
    let mut names = Names {
        taken: existing.keys().copied().cloned().collect(),
        existing,
        given: BTreeMap::new(),
    };
    // Routes are named last, since they can be merged only once what they refer to has its name.
    for items in groups.values_mut() {
        merge_listener_sets(items);
        names.give(items, |kind| kind != Kind::HttpRoute);
    }
    let mut documents = Vec::new();
    for (ingress, mut items) in groups {
        for item in &mut items {
            names.rename(&mut item.spec, &item.key.name.namespace);
        }
        merge_routes(&mut items);
        names.give(&mut items, |kind| kind == Kind::HttpRoute);
        // kubectl applies them in this order, and a route fails its requests while its policy is missing.
        items.sort_by_key(|item| (item.key.kind.is_route(), item.key.kind));
        for Item { key, spec, issuer, .. } in items {
            let mut json = json!({
                "apiVersion": key.kind.api_version(key.kind.versions()[0]),
                "kind": key.kind.name(),
                "metadata": {"name": key.name.name, "namespace": key.name.namespace},
                "spec": spec,
            });
            if let Some(issuer) = issuer {
                json["metadata"]["annotations"] = json!({ISSUER_ANNOTATION: issuer});
            }
            let ingress = ingress.clone();
            documents.push(Document { ingress, json });
        }
    }
    documents
}

fn length(list: &Value) -> usize {
    list.as_array().map_or(0, Vec::len)
}

fn append(list: &mut Value, more: &Value) {
    if let (Value::Array(items), Value::Array(more)) = (list, more) {
        items.extend_from_slice(more);
    }
}

/// One ListenerSet holds all of an Ingress's hosts, except those that a policy or a TLSRoute singles out.
fn merge_listener_sets(items: &mut Vec<Item>) {
    let mut singled_out = BTreeSet::new();
    for item in items.iter() {
        let reference = match item.key.kind {
            Kind::TlsRoute => item.spec.pointer("/parentRefs/0/name"),
            _ => item.spec.pointer("/targetRefs/0/name"),
        };
        singled_out.extend(reference.and_then(Value::as_str).map(Name::from));
    }
    let mut kept: Vec<Item> = Vec::new();
    let mut open: Option<usize> = None;
    for item in std::mem::take(items) {
        let is_plain = item.key.kind == Kind::ListenerSet
            && item.key.name.ingress().is_some()
            && !singled_out.contains(&item.key.name.name);
        match open.map(|index| &mut kept[index]) {
            Some(first) if is_plain && length(&first.spec["listeners"]) < MOST_LISTENERS => {
                append(&mut first.spec["listeners"], &item.spec["listeners"]);
                first.merged.push(item.key.name.name);
            }
            _ => {
                open = if is_plain { Some(kept.len()) } else { open };
                kept.push(item);
            }
        }
    }
    for set in kept.iter_mut().filter(|item| !item.merged.is_empty()) {
        let mut taken = BTreeSet::new();
        for listener in set.spec["listeners"].as_array_mut().into_iter().flatten() {
            let base = listener["hostname"]
                .as_str()
                .unwrap_or_default()
                .replace('*', "wildcard");
            listener["name"] = (*numbered(&base, |name| taken.insert(name.clone()))).into();
        }
    }
    *items = kept;
}

/// Hosts that have the same rules share a route.
fn merge_routes(items: &mut Vec<Item>) {
    let mut kept: Vec<Item> = Vec::new();
    for item in std::mem::take(items) {
        let has_room = |own: &Item| {
            own.key.kind == Kind::HttpRoute && (1..MOST_HOSTNAMES).contains(&length(&own.spec["hostnames"]))
        };
        let is_alike = |earlier: &&mut Item| {
            let is_same = |field: &str| earlier.spec[field] == item.spec[field];
            has_room(earlier) && has_room(&item) && is_same("parentRefs") && is_same("rules")
        };
        match kept.iter_mut().find(is_alike) {
            Some(earlier) => append(&mut earlier.spec["hostnames"], &item.spec["hostnames"]),
            None => kept.push(item),
        }
    }
    *items = kept;
}

/// The first of `base`, `base-2` and so on that `take` accepts.
fn numbered(base: &str, mut take: impl FnMut(&Name) -> bool) -> Name {
    let base = base[..base.floor_char_boundary(LONGEST_NAME)].trim_end_matches(['-', '.']);
    let mut name = Name::from(base);
    let mut count = 1;
    while !take(&name) {
        count += 1;
        name = format!("{base}-{count}").into();
    }
    name
}

struct Names<'a> {
    existing: BTreeMap<&'a ObjectKey, &'a Object>,
    taken: BTreeSet<ObjectKey>,
    /// By lowered name. Only ListenerSets and policies are referred to, and theirs never coincide.
    given: BTreeMap<NamespacedName, Name>,
}

impl Names<'_> {
    fn give(&mut self, items: &mut [Item], is_due: fn(Kind) -> bool) {
        let kinds: Vec<_> = items.iter().map(|item| item.key.kind).collect();
        for item in items
            .iter_mut()
            .filter(|item| is_due(item.key.kind) && item.key.name.is_lowered())
        {
            let kind = item.key.kind;
            let is_alone = kinds.iter().filter(|other| **other == kind).count() == 1;
            let name = self.free_name(item, is_alone);
            if !kind.is_route() {
                for lowered in item.merged.iter().chain([&item.key.name.name]) {
                    let lowered = NamespacedName::new(item.key.name.namespace.clone(), lowered.clone());
                    self.given.insert(lowered, name.clone());
                }
            }
            item.key.name.name = name;
        }
    }

    fn free_name(&mut self, item: &Item, is_alone: bool) -> Name {
        let key = &item.key;
        let (owner, suffix) = key.name.name.split_once(LOWERED_MARK).unwrap_or_default();
        let purpose = suffix.split(DIGEST_MARK).next().unwrap_or_default();
        let purpose = purpose.replace('*', "wildcard").replace('.', "-");
        let base = match (owner, &*purpose) {
            ("", "") => "default-backend".into(),
            ("", _) => purpose,
            (_, "") => owner.into(),
            _ if is_alone && !key.kind.is_policy() => owner.into(),
            _ => format!("{owner}-{purpose}"),
        };
        numbered(&base, |name| {
            let wanted = NamespacedName::new(key.name.namespace.clone(), name.clone()).of_kind(key.kind);
            let is_found = owner.is_empty() && self.is_from_earlier_migration(&wanted, &item.spec);
            is_found || self.taken.insert(wanted)
        })
    }

    /// What is shared has the same name in every migration, so that a later one finds it there.
    fn is_from_earlier_migration(&self, key: &ObjectKey, spec: &Value) -> bool {
        match self.existing.get(key) {
            None => false,
            // Its name is a common word, and to replace another's policy could remove a guard.
            Some(Object::FilterPolicy(existing)) => {
                let own = Object::decode(key.kind, &json!({"metadata": {}, "spec": spec}));
                matches!(own, Ok(Object::FilterPolicy(own)) if own.spec == existing.spec)
            }
            Some(_) => key.kind != Kind::ReferenceGrant,
        }
    }

    fn rename(&self, value: &mut Value, home: &Name) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.rename(item, home)),
            Value::Object(fields) => {
                let text = |field| fields.get(field).and_then(Value::as_str);
                let lowered = NamespacedName::new(text("namespace").unwrap_or(home), text("name").unwrap_or_default());
                if let Some(name) = self.given.get(&lowered) {
                    fields.insert("name".into(), (**name).into());
                }
                fields.values_mut().for_each(|field| self.rename(field, home));
            }
            _ => {}
        }
    }
}
