//! All that decides what a client and a backend see of one request, free of names and of orders that mean nothing.

use std::collections::{BTreeMap, BTreeSet};

use portico_ir::{self as ir, Filter, Private, WeightedBackend};
use portico_server::inspect::Preview;
use serde_json::{Value, json};

use crate::{
    explain::{self, Explanation},
    world::{Config, endpoints},
};

pub(super) struct Aspect {
    pub name: &'static str,
    pub value: Value,
}

/// A request's way through one version of a Gateway.
struct Way<'a> {
    config: &'a Config,
    preview: &'a Preview,
    explanation: &'a Explanation,
    action: &'a ir::Action,
}

type Chosen<'a> = Option<&'a WeightedBackend>;

pub(super) fn aspects(config: &Config, preview: &Preview, explanation: &Explanation) -> Vec<Aspect> {
    let no_action = ir::Action::default();
    let rule = preview.rule.as_ref().and_then(|rule| config.rule(rule));
    let way = Way {
        config,
        preview,
        explanation,
        action: rule.map_or(&no_action, |(_, rule)| &rule.action),
    };
    let response = way.for_each_backend(
        |outcome, _| json!({"status": outcome.status, "reason": outcome.reason, "headers": outcome.headers}),
    );
    let values = [
        ("backends", way.shares()),
        ("response", response),
        ("request", way.for_each_backend(|outcome, _| json!(outcome.request))),
        ("endpoints", way.for_each_backend(|_, chosen| way.endpoints(chosen))),
        ("filters", way.for_each_backend(|_, chosen| way.filters(chosen))),
        ("policies", way.for_each_backend(|_, chosen| way.policies(chosen))),
        ("settings", way.settings()),
    ];
    values.into_iter().map(|(name, value)| Aspect { name, value }).collect()
}

impl Way<'_> {
    /// What all backends have alike is given once, so that it is no change when only the backends change.
    fn for_each_backend(&self, part: impl Fn(&explain::Outcome, Chosen) -> Value) -> Value {
        let mut parts = Vec::new();
        for (index, outcome) in self.explanation.outcomes.iter().enumerate() {
            let chosen = self.action.backends.get(index);
            parts.push((
                tidy(part(outcome, chosen)),
                chosen.map(|chosen| chosen.backend.as_deref().map(ir::service_of)),
            ));
        }
        match parts.first() {
            None => Value::Null,
            Some((first, _)) if parts.iter().all(|(part, _)| part == first) => first.clone(),
            Some(_) => tidy(json!({"set": parts})),
        }
    }

    /// The weights in lowest terms.
    fn shares(&self) -> Value {
        let weights = self.action.backends.iter().map(|chosen| chosen.weight);
        let divisor = weights.fold(0, greatest_common_divisor).max(1);
        let mut shares = BTreeMap::<String, u64>::new();
        for chosen in &self.action.backends {
            let name = chosen.backend.as_deref().map_or("none", ir::service_of);
            let filters = tidy(json!(chosen.filters));
            *shares.entry(format!("{name} {filters}")).or_default() += u64::from(chosen.weight / divisor);
        }
        json!(shares)
    }

    fn filters(&self, chosen: Chosen) -> Value {
        let mut all: Vec<_> = self.action.filters.iter().collect();
        if let Some(chosen) = chosen {
            all.extend(&chosen.filters);
        }
        all.sort_by_key(|filter| !matches!(filter, Filter::ResponseHeaders(_) | Filter::Cors(_)));
        json!(all)
    }

    fn filter_policies(&self, chosen: Chosen) -> Value {
        let named = explain::policies(self.config, self.preview, chosen);
        named.into_iter().map(|(_, policy)| json!(policy)).collect()
    }

    fn policies(&self, chosen: Chosen) -> Value {
        let mut connections = Vec::new();
        for backend in self.reached(chosen).into_iter().flatten() {
            connections.push(json!({"protocol": backend.protocol, "tls": backend.tls, "settings": backend.settings}));
        }
        json!({"filter": self.filter_policies(chosen), "backend": connections})
    }

    fn endpoints(&self, chosen: Chosen) -> Value {
        let reached = self.reached(chosen).into_iter();
        reached.map(|backend| json!(backend.map(endpoints))).collect()
    }

    /// The backend itself, and then the mirrors and servers that are called on the way.
    fn reached(&self, chosen: Chosen) -> Vec<Option<&ir::Backend>> {
        let mut names = Vec::new();
        if let Some(name) = chosen.and_then(|chosen| chosen.backend.as_deref()) {
            names.push(name.to_owned());
        }
        find_backend_names(&self.filters(chosen), &mut names);
        find_backend_names(&self.filter_policies(chosen), &mut names);
        let listener = self.preview.listener.as_ref();
        let find = |name: String| self.config.backend(listener?, &name.into());
        names.into_iter().map(find).collect()
    }

    /// Of the listener and the rule, without what the other aspects cover.
    fn settings(&self) -> Value {
        let mut listener = None;
        if self.preview.rule.is_some()
            && let Some(key) = &self.preview.listener
        {
            listener = self.config.listener(key).cloned();
        }
        if let Some(listener) = &mut listener {
            listener.hostname = Default::default();
            listener.settings.policies.clear();
        }
        let rule = ir::Action {
            filters: Vec::new(),
            backends: Vec::new(),
            policies: Vec::new(),
            ..self.action.clone()
        };
        tidy(json!({"listener": listener, "rule": rule}))
    }
}

fn find_backend_names(value: &Value, names: &mut Vec<String>) {
    match value {
        Value::Array(items) => {
            for item in items {
                find_backend_names(item, names);
            }
        }
        Value::Object(fields) => {
            if let Some(Value::String(name)) = fields.get("backend") {
                names.push(name.clone());
            }
            for field in fields.values() {
                find_backend_names(field, names);
            }
        }
        _ => {}
    }
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Sorts the lists of headers, origins and the like.
fn tidy(mut value: Value) -> Value {
    const SETS: [&str; 9] = [
        "set",
        "add",
        "remove",
        "origins",
        "methods",
        "headers",
        "expose",
        "codes",
        "request_headers",
    ];
    match &mut value {
        Value::Array(items) => {
            for item in items {
                *item = tidy(item.take());
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                match field {
                    Value::Array(items) if SETS.contains(&&**name) => items.sort_by_cached_key(Value::to_string),
                    _ => *field = tidy(field.take()),
                }
            }
        }
        _ => {}
    }
    value
}

/// The smallest parts that differ, with no secret in them.
pub(super) fn differences(path: &str, old: &Value, new: &Value) -> Vec<String> {
    let is_plain = |value: &Value| value.is_null() || (value.is_object() && value.get("secret").is_none());
    let shown = |value: &Value| {
        let mut value = value.clone();
        Private::redact(&mut value);
        format!("{:.200}", value.to_string())
    };
    let mut found = Vec::new();
    match (old, new) {
        _ if old == new => {}
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (old, new) in old.iter().zip(new) {
                found.extend(differences(path, old, new));
            }
        }
        _ if is_plain(old) && is_plain(new) => {
            let mut names = BTreeSet::new();
            for fields in [old, new].into_iter().filter_map(Value::as_object) {
                names.extend(fields.keys());
            }
            for name in names {
                found.extend(differences(&format!("{path}.{name}"), &old[name], &new[name]));
            }
        }
        _ => found.push(format!("{path}: {} -> {}", shown(old), shown(new))),
    }
    found
}
