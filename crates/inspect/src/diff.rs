//! What a change does: example requests whose outcome differs, and the conditions that do.

mod examples;
mod witnesses;

use std::collections::{BTreeMap, BTreeSet};

use portico_api::Name;
use portico_ir as ir;
use portico_proxy::inspect::{Preview, Probe};
use serde::Serialize;
use serde_json::{Value, json};

use self::examples::{Example, Examples};
use crate::{
    Style, World,
    explain::{self, Backend, Explanation},
    world::{Config, object_of},
};

#[derive(Default, Serialize)]
pub struct Diff {
    pub requests: Vec<RequestChange>,
    pub conditions: Vec<ConditionChange>,
    /// Changes that no example stands for.
    pub notes: Vec<String>,
}

#[derive(Serialize)]
pub struct RequestChange {
    pub gateway: Name,
    #[serde(flatten)]
    pub example: Example,
    /// Which parts of the outcome differ.
    pub changed: Vec<&'static str>,
    pub old: Side,
    pub new: Side,
}

#[derive(Serialize)]
pub struct Side {
    pub route: Option<String>,
    pub backends: Vec<Backend>,
    pub summary: String,
}

#[derive(Serialize)]
pub struct ConditionChange {
    pub object: String,
    /// The listener or parent. It is empty for the object's own.
    pub place: String,
    #[serde(rename = "type")]
    pub kind: String,
    pub old: Option<State>,
    pub new: Option<State>,
}

#[derive(Clone, Serialize)]
pub struct State {
    pub status: bool,
    pub reason: String,
    pub message: String,
}

pub fn diff(old: &World, new: &World) -> Result<Diff, String> {
    let (mut diff, none) = (Diff { conditions: conditions(old, new), ..Diff::default() }, Config::default());
    for gateway in old.configs.keys().chain(new.configs.keys()).collect::<BTreeSet<_>>() {
        let configs = [old, new].map(|world| world.configs.get(gateway).unwrap_or(&none));
        if configs[0].resources != configs[1].resources {
            diff.compare(gateway, [old, new], configs)?;
        }
    }
    Ok(diff)
}

impl Diff {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.conditions.is_empty() && self.notes.is_empty()
    }

    fn compare(&mut self, gateway: &Name, worlds: [&World; 2], configs: [&Config; 2]) -> Result<(), String> {
        let opened = configs.map(Config::with_mesh_ports);
        let configs = [0, 1].map(|at| opened[at].as_ref().unwrap_or(configs[at]));
        let (inspectors, mut seen) = ([configs[0].inspector()?, configs[1].inspector()?], BTreeSet::new());
        let is_complete = Examples::new(configs).for_each(|example: Example, probe: &Probe| {
            let previews = inspectors.each_ref().map(|inspector| inspector.preview(probe, false));
            let [old, new] = [0, 1].map(|at| Explanation::of(worlds[at], configs[at], &previews[at]));
            let [before, after] =
                [(0, &old), (1, &new)].map(|(at, explanation)| aspects(configs[at], &previews[at], explanation));
            let changed: Vec<_> = before
                .iter()
                .zip(&after)
                .filter(|(before, after)| before != after)
                .map(|((name, _), _)| *name)
                .collect();
            let places = previews
                .each_ref()
                .map(|preview| (preview.rule.clone(), preview.listener.clone().filter(|_| preview.rule.is_none())));
            // One example stands for all that go the same two ways.
            if !changed.is_empty() && seen.insert(places) {
                let [old, new] = [(old, &previews[0]), (new, &previews[1])].map(|(explanation, preview)| Side {
                    route: preview.rule.as_ref().map(|(route, index)| format!("{} rules[{index}]", object_of(route))),
                    summary: explanation.summary(),
                    backends: explanation.backends,
                });
                self.requests.push(RequestChange { gateway: gateway.clone(), example, changed, old, new });
            }
        });
        let key = ir::Key { gateway: gateway.clone(), kind: ir::Kind::Gateway, name: Name::default() };
        if configs[0].resources.get(&key).zip(configs[1].resources.get(&key)).is_some_and(|(old, new)| old != new) {
            self.notes.push(format!("Gateway {gateway}: its drain, log or tracing settings change."));
        }
        self.notes.extend(
            (!is_complete).then(|| format!("Gateway {gateway}: there were too many kinds of request to try them all.")),
        );
        Ok(())
    }

    pub fn text(&self, style: Style) -> String {
        let mut blocks = Vec::new();
        for RequestChange { gateway, example, changed, old, new } in &self.requests {
            let headers: String =
                example.headers.iter().map(|(name, value)| format!(" -H '{name}: {value}'")).collect();
            let [old, new] = [('-', old), ('+', new)].map(|(sign, Side { route, summary, .. })| {
                format!("  {sign} {summary}{}", route.as_ref().map(|route| format!(", by {route}")).unwrap_or_default())
            });
            let (request, note) = (
                format!("{} {}{headers}", example.method, example.url),
                format!("  on {gateway}; changed: {}", changed.join(", ")),
            );
            blocks.push([style.strong(request), style.faint(note), style.bad(old), style.good(new)].join("\n"));
        }
        for ConditionChange { object, place, kind, old, new } in &self.conditions {
            let [old, new] = [('-', old), ('+', new)].map(|(sign, state)| match state {
                Some(State { status, reason, message }) => {
                    format!("  {sign} {kind}={} {reason}: {message}", if *status { "True" } else { "False" })
                }
                None => format!("  {sign} no {kind}"),
            });
            blocks.push(
                [style.strong(format!("{object} {place}").trim_end()), style.bad(old), style.good(new)].join("\n"),
            );
        }
        blocks.extend(self.notes.iter().map(|note| style.plain(note)));
        if blocks.is_empty() { "No request or condition changes.".into() } else { blocks.join("\n\n") }
    }
}

/// All that decides what a client and a backend see, free of names and of orders that mean nothing.
fn aspects(config: &Config, preview: &Preview, explanation: &Explanation) -> [(&'static str, Value); 7] {
    let no_action = ir::Action::default();
    let action = preview.rule.as_ref().and_then(|rule| config.rule(rule)).map_or(&no_action, |(_, rule)| &rule.action);
    let divisor = action.backends.iter().map(|chosen| u64::from(chosen.weight)).fold(0, greatest_common_divisor).max(1);
    let each = |part: &dyn Fn(usize, Option<&ir::WeightedBackend>) -> Value| {
        let parts = (0..explanation.outcomes.len())
            .map(|at| (at, action.backends.get(at)))
            .map(|(at, chosen)| (part(at, chosen), chosen.map(|chosen| &chosen.backend)));
        let parts: Vec<_> = parts.map(|(part, backend)| (tidy(part), backend)).collect();
        // What all backends have alike is no change when only the backends change.
        match parts.iter().all(|(part, _)| *part == parts[0].0) {
            true => json!(parts.first().map(|(part, _)| part)),
            false => json!(parts.iter().map(|part| json!(part).to_string()).collect::<BTreeSet<_>>()),
        }
    };
    let mut shares = BTreeMap::<String, u64>::new();
    for chosen in &action.backends {
        *shares.entry(json!([chosen.backend, tidy(json!(chosen.filters))]).to_string()).or_default() +=
            u64::from(chosen.weight) / divisor;
    }
    let backend =
        |chosen: Option<&ir::WeightedBackend>| config.backend(preview.listener.as_ref()?, chosen?.backend.as_ref()?);
    let listener = preview.listener.as_ref().and_then(|key| config.listener(key)).filter(|_| preview.rule.is_some());
    let listener = listener.map(|own| {
        json!([
            own.protocol,
            own.certificates,
            own.client_validation,
            ir::ListenerSettings { policies: Vec::new(), ..own.settings.clone() }
        ])
    });
    let outcome = |at: usize| &explanation.outcomes[at];
    [
        ("backends", json!(shares)),
        ("response", each(&|at, _| json!([outcome(at).status, outcome(at).reason, outcome(at).headers]))),
        ("request", each(&|at, _| json!(outcome(at).request))),
        ("endpoints", each(&|_, chosen| json!(backend(chosen).map(|backend| &backend.endpoints)))),
        (
            "filters",
            each(&|_, chosen| {
                json!(
                    action
                        .filters
                        .iter()
                        .chain(chosen.into_iter().flat_map(|chosen| &chosen.filters))
                        .collect::<Vec<_>>()
                )
            }),
        ),
        (
            "policies",
            each(&|_, chosen| {
                json!([
                    explain::policies(config, preview, chosen)
                        .into_iter()
                        .map(|(_, policy)| policy)
                        .collect::<Vec<_>>(),
                    backend(chosen).map(|backend| (&backend.tls, &backend.settings))
                ])
            }),
        ),
        (
            "settings",
            tidy(json!([listener, action.request_timeout_ms, action.backend_timeout_ms, action.retry, action.session])),
        ),
    ]
}

fn greatest_common_divisor(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// Sorts the lists of headers, origins and the like.
fn tidy(mut value: Value) -> Value {
    const SETS: [&str; 9] =
        ["set", "add", "remove", "origins", "methods", "headers", "expose", "codes", "request_headers"];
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

/// Messages are not compared, since they name places in lists. Nor is a healthy object's coming or going a change.
fn conditions(old: &World, new: &World) -> Vec<ConditionChange> {
    let mut all = BTreeMap::<_, [Vec<(bool, State)>; 2]>::new();
    for (side, world) in [old, new].into_iter().enumerate() {
        for (key, status) in &world.statuses {
            for (place, condition) in status.conditions() {
                let state = State {
                    status: condition.status,
                    reason: format!("{:?}", condition.reason),
                    message: condition.message.to_string(),
                };
                all.entry((key.to_string(), place, format!("{:?}", condition.kind))).or_default()[side]
                    .push((condition.is_problem(), state));
            }
        }
    }
    let change = |((object, place, kind), sides): (_, [Vec<(bool, State)>; 2])| {
        let [old, new] = sides
            .map(|states| states.into_iter().max_by_key(|(is_problem, state)| (*is_problem, state.reason.clone())));
        let differs = match (&old, &new) {
            (Some((_, old)), Some((_, new))) => (old.status, &old.reason) != (new.status, &new.reason),
            _ => old.iter().chain(&new).any(|(is_problem, _)| *is_problem),
        };
        differs.then(|| ConditionChange {
            object,
            place,
            kind,
            old: old.map(|(_, state)| state),
            new: new.map(|(_, state)| state),
        })
    };
    all.into_iter().filter_map(change).collect()
}
