//! What a change does: example requests whose outcome differs, and the conditions that do.

mod aspects;
mod examples;
mod witnesses;

use std::collections::{BTreeMap, BTreeSet};

use portico_api::Name;
use portico_ir as ir;
use portico_server::inspect::{Probe, Rivals};
use serde::Serialize;

use self::{
    aspects::{aspects, differences},
    examples::{Example, Examples},
};
use crate::{
    Style, World,
    explain::{Backend, Explanation},
    world::{Config, mesh_namespace, object_of},
};

const ALSO_SHOWN: usize = 4;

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
    /// Further URLs at which the same happens.
    pub also: BTreeSet<String>,
    /// Which parts of the outcome differ.
    pub changed: Vec<&'static str>,
    /// The values that differ, where the summaries do not show them.
    pub details: Vec<String>,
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
    let (mut diff, none) = (
        Diff {
            conditions: conditions(old, new),
            ..Diff::default()
        },
        Config::default(),
    );
    for gateway in old.configs.keys().chain(new.configs.keys()).collect::<BTreeSet<_>>() {
        let configs = [old, new].map(|world| world.configs.get(gateway).unwrap_or(&none));
        if let [Some(old), Some(new)] = [old, new].map(|world| world.gateway(gateway).map(|gateway| &gateway.spec))
            && (&old.gateway_class_name, &old.addresses) != (&new.gateway_class_name, &new.addresses)
        {
            diff.notes
                .push(format!("Gateway {gateway}: its class or addresses change."));
        }
        match mesh_namespace(gateway) {
            _ if configs[0].resources == configs[1].resources => {}
            Some(namespace) => diff.compare(gateway, [old, new], [&old.sidecar(namespace), &new.sidecar(namespace)])?,
            None => diff.compare(gateway, [old, new], configs)?,
        }
    }
    Ok(diff)
}

impl Diff {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.conditions.is_empty() && self.notes.is_empty()
    }

    fn compare(&mut self, gateway: &Name, worlds: [&World; 2], configs: [&Config; 2]) -> Result<(), String> {
        let (inspectors, mut seen) = ([configs[0].inspector()?, configs[1].inspector()?], BTreeMap::new());
        let is_complete = Examples::new(configs).for_each(|example: Example, probe: &Probe| {
            let previews = inspectors.map(|inspector| inspector.preview(probe, Rivals::Skip));
            let [old, new] = [0, 1].map(|at| Explanation::of(worlds[at], configs[at], &previews[at]));
            let [before, after] =
                [(0, &old), (1, &new)].map(|(at, explanation)| aspects(configs[at], &previews[at], explanation));
            let differing: Vec<_> = before
                .iter()
                .zip(&after)
                .filter(|(before, after)| before != after)
                .collect();
            // A consumer's scope has the producers' routes too, and those are reported once.
            if differing.is_empty()
                || !previews
                    .iter()
                    .flat_map(|preview| &preview.listener)
                    .any(|key| key.gateway == *gateway)
            {
                return;
            }
            let changed: Vec<_> = differing.iter().map(|((name, _), _)| *name).collect();
            let places = previews
                .each_ref()
                .map(|preview| (preview.rule.clone(), preview.listener.clone()));
            let at = *seen.entry((places, changed.clone())).or_insert(self.requests.len());
            if let Some(first) = self.requests.get_mut(at) {
                return first
                    .also
                    .extend((first.example.url != example.url).then_some(example.url));
            }
            let [old, new] = [(old, &previews[0]), (new, &previews[1])].map(|(explanation, preview)| Side {
                route: preview
                    .rule
                    .as_ref()
                    .map(|(route, index)| format!("{} rules[{index}]", object_of(route))),
                summary: explanation.summary(),
                backends: explanation.backends,
            });
            let unsaid = differing.iter().filter(|_| old.summary == new.summary);
            let details = unsaid
                .flat_map(|((name, before), (_, after))| differences(name, before, after))
                .collect();
            self.requests.push(RequestChange {
                gateway: gateway.clone(),
                example,
                also: BTreeSet::new(),
                changed,
                details,
                old,
                new,
            });
        });
        let key = ir::Key {
            gateway: gateway.clone(),
            kind: ir::Kind::Gateway,
            name: Name::default(),
        };
        if configs[0]
            .resources
            .get(&key)
            .zip(configs[1].resources.get(&key))
            .is_some_and(|(old, new)| old != new)
        {
            self.notes
                .push(format!("Gateway {gateway}: its drain, log or tracing settings change."));
        }
        self.notes.extend(
            (!is_complete).then(|| format!("Gateway {gateway}: there were too many kinds of request to try them all.")),
        );
        Ok(())
    }

    pub fn text(&self, style: Style) -> String {
        let mut blocks = Vec::new();
        for RequestChange {
            gateway,
            example,
            also,
            changed,
            details,
            old,
            new,
        } in &self.requests
        {
            let headers: String = example
                .headers
                .iter()
                .map(|(name, value)| format!(" -H '{name}: {value}'"))
                .collect();
            let [old, new] = [('-', old), ('+', new)].map(|(sign, Side { route, summary, .. })| {
                format!(
                    "  {sign} {summary}{}",
                    route.as_ref().map(|route| format!(", by {route}")).unwrap_or_default()
                )
            });
            let (request, note) = (
                format!("{} {}{headers}", example.method, example.url),
                format!("  on {gateway}; changed: {}", changed.join(", ")),
            );
            let mut lines = vec![
                style.strong(request),
                style.faint(note),
                style.bad(old),
                style.good(new),
            ];
            lines.extend(details.iter().map(|detail| style.plain(format!("    {detail}"))));
            lines.extend(
                also.iter()
                    .take(ALSO_SHOWN)
                    .map(|url| style.faint(format!("  also at {url}"))),
            );
            lines.extend(
                (also.len() > ALSO_SHOWN).then(|| style.faint(format!("  and at {} more", also.len() - ALSO_SHOWN))),
            );
            blocks.push(lines.join("\n"));
        }
        for ConditionChange {
            object,
            place,
            kind,
            old,
            new,
        } in &self.conditions
        {
            let [old, new] = [('-', old), ('+', new)].map(|(sign, state)| match state {
                Some(State {
                    status,
                    reason,
                    message,
                }) => {
                    format!(
                        "  {sign} {kind}={} {reason}: {message}",
                        if *status { "True" } else { "False" }
                    )
                }
                None => format!("  {sign} no {kind}"),
            });
            blocks.push(
                [
                    style.strong(format!("{object} {place}").trim_end()),
                    style.bad(old),
                    style.good(new),
                ]
                .join("\n"),
            );
        }
        blocks.extend(self.notes.iter().map(|note| style.plain(note)));
        if blocks.is_empty() {
            "No request or condition changes.".into()
        } else {
            blocks.join("\n\n")
        }
    }
}

/// Messages are not compared, since they name places in lists. Nor is a healthy object's coming or going a change.
fn conditions(old: &World, new: &World) -> Vec<ConditionChange> {
    let mut all = BTreeMap::<_, [Vec<(bool, State)>; 2]>::new();
    for (side, world) in [old, new].into_iter().enumerate() {
        for (key, status) in &world.statuses {
            for (place, condition) in status.conditions() {
                let state = State {
                    status: condition.status,
                    reason: condition.reason.to_string(),
                    message: condition.message.to_string(),
                };
                all.entry((key.to_string(), place, condition.kind.to_string()))
                    .or_default()[side]
                    .push((condition.is_problem(), state));
            }
        }
    }
    let change = |((object, place, kind), sides): (_, [Vec<(bool, State)>; 2])| {
        let [old, new] = sides.map(|states| {
            states
                .into_iter()
                .max_by_key(|(is_problem, state)| (*is_problem, state.reason.clone()))
        });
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
