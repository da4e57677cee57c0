//! All that decides what a client and a backend see of one request, free of names and of orders that mean nothing.

use std::collections::{BTreeMap, BTreeSet};

use portico_ir::{self as ir, Filter, Private, WeightedBackend};
use portico_server::inspect::Preview;
use serde_json::{Value, json};

use crate::{
    explain::{self, Explanation},
    world::Config,
};

pub(super) fn aspects(config: &Config, preview: &Preview, explanation: &Explanation) -> [(&'static str, Value); 7] {
    let no_action = ir::Action::default();
    let action = preview
        .rule
        .as_ref()
        .and_then(|rule| config.rule(rule))
        .map_or(&no_action, |(_, rule)| &rule.action);
    let each = |part: &dyn Fn(usize, Option<&WeightedBackend>) -> Value| {
        let parts = (0..explanation.outcomes.len()).map(|at| (at, action.backends.get(at)));
        let parts: Vec<_> = parts
            .map(|(at, chosen)| (tidy(part(at, chosen)), chosen.map(|chosen| &chosen.backend)))
            .collect();
        // What all backends have alike is no change when only the backends change.
        match parts.iter().all(|(part, _)| *part == parts[0].0) {
            true => json!(parts.first().map(|(part, _)| part)),
            false => tidy(json!({"set": parts})),
        }
    };
    let (divisor, mut shares) = (
        action
            .backends
            .iter()
            .map(|chosen| chosen.weight)
            .fold(0, greatest_common_divisor)
            .max(1),
        BTreeMap::<_, u64>::new(),
    );
    for chosen in &action.backends {
        let name = chosen.backend.as_deref().map_or("none", ir::service_of);
        *shares
            .entry(format!("{name} {}", tidy(json!(chosen.filters))))
            .or_default() += u64::from(chosen.weight / divisor);
    }
    let filters = |chosen: Option<&WeightedBackend>| {
        let mut all: Vec<_> = action
            .filters
            .iter()
            .chain(chosen.into_iter().flat_map(|chosen| &chosen.filters))
            .collect();
        all.sort_by_key(|filter| !matches!(filter, Filter::ResponseHeaders(_) | Filter::Cors(_)));
        json!(all)
    };
    let policies = |chosen: Option<&WeightedBackend>| {
        json!(
            explain::policies(config, preview, chosen)
                .into_iter()
                .map(|(_, policy)| policy)
                .collect::<Vec<_>>()
        )
    };
    // The backend itself, and then the mirrors and servers that are called on the way.
    let reached = |chosen: Option<&WeightedBackend>| -> Vec<_> {
        let names = backends_named(
            &json!([{"backend": chosen.map(|chosen| &chosen.backend)}, filters(chosen), policies(chosen)]),
        );
        names
            .into_iter()
            .map(|name| config.backend(preview.listener.as_ref()?, &name.into()))
            .collect()
    };
    let listener = preview
        .listener
        .as_ref()
        .and_then(|key| config.listener(key))
        .filter(|_| preview.rule.is_some())
        .map(|own| {
            let settings = ir::ListenerSettings {
                policies: Vec::new(),
                ..own.settings.clone()
            };
            ir::Listener {
                hostname: Default::default(),
                settings,
                ..own.clone()
            }
        });
    let outcome = |at: usize| &explanation.outcomes[at];
    let connection =
        |backend: &ir::Backend| json!({"protocol": backend.protocol, "tls": backend.tls, "settings": backend.settings});
    let rule = ir::Action {
        filters: Vec::new(),
        backends: Vec::new(),
        policies: Vec::new(),
        ..action.clone()
    };
    [
        ("backends", json!(shares)),
        (
            "response",
            each(
                &|at, _| json!({"status": outcome(at).status, "reason": outcome(at).reason, "headers": outcome(at).headers}),
            ),
        ),
        ("request", each(&|at, _| json!(outcome(at).request))),
        (
            "endpoints",
            each(&|_, chosen| {
                reached(chosen)
                    .into_iter()
                    .map(|backend| json!(backend.map(crate::world::endpoints)))
                    .collect()
            }),
        ),
        ("filters", each(&|_, chosen| filters(chosen))),
        (
            "policies",
            each(
                &|_, chosen| json!({"filter": policies(chosen), "backend": reached(chosen).into_iter().flatten().map(connection).collect::<Value>()}),
            ),
        ),
        ("settings", tidy(json!({"listener": listener, "rule": rule}))),
    ]
}

fn backends_named(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(backends_named).collect(),
        Value::Object(fields) => value["backend"]
            .as_str()
            .map(String::from)
            .into_iter()
            .chain(fields.values().flat_map(backends_named))
            .collect(),
        _ => Vec::new(),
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
        Value::Array(items) => items.iter_mut().for_each(|item| *item = tidy(item.take())),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| match field {
            Value::Array(items) if SETS.contains(&&**name) => items.sort_by_cached_key(Value::to_string),
            _ => *field = tidy(field.take()),
        }),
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
    match (old, new) {
        _ if old == new => Vec::new(),
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => old
            .iter()
            .zip(new)
            .flat_map(|(old, new)| differences(path, old, new))
            .collect(),
        _ if is_plain(old) && is_plain(new) => {
            let names: BTreeSet<_> = [old, new]
                .into_iter()
                .filter_map(Value::as_object)
                .flat_map(|fields| fields.keys())
                .collect();
            names
                .into_iter()
                .flat_map(|name| differences(&format!("{path}.{name}"), &old[name], &new[name]))
                .collect()
        }
        _ => vec![format!("{path}: {} -> {}", shown(old), shown(new))],
    }
}
