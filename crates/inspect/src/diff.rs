//! What a change does: example requests whose outcome differs, and the conditions that do.

mod aspects;
mod conditions;
mod examples;
mod text;
mod witnesses;

use std::collections::{BTreeMap, BTreeSet};

use portico_api::Name;
use portico_ir as ir;
use portico_server::inspect::{Inspector, Preview, Probe, Rivals};
use serde::Serialize;

pub use self::conditions::{ConditionChange, State};
use self::{
    aspects::{Aspect, aspects, differences},
    examples::Examples,
};
pub(crate) use self::{examples::Example, text::request_lines};
use portico_api::core::Namespace;

use crate::{
    World,
    explain::{Backend, Explanation},
    world::{Config, as_written, mesh_namespace, object_of},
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

pub fn diff(old: &World, new: &World) -> Diff {
    let mut diff = Diff {
        conditions: conditions::changes(old, new),
        ..Diff::default()
    };
    let no_config = Config::default();
    let gateways: BTreeSet<_> = old.configs.keys().chain(new.configs.keys()).collect();
    for gateway in gateways {
        if let (Some(before), Some(after)) = (old.gateway(gateway), new.gateway(gateway))
            && (before.spec.gateway_class_name != after.spec.gateway_class_name
                || before.spec.addresses != after.spec.addresses)
        {
            diff.note(gateway, "its class or addresses change");
        }
        let before = old.configs.get(gateway).unwrap_or(&no_config);
        let after = new.configs.get(gateway).unwrap_or(&no_config);
        if before.resources == after.resources {
            continue;
        }
        if let Some(namespace) = mesh_namespace(gateway) {
            let before = old.sidecar(namespace);
            let after = new.sidecar(namespace);
            diff.compare(gateway, &Version::new(old, &before), &Version::new(new, &after));
        } else {
            diff.compare(gateway, &Version::new(old, before), &Version::new(new, after));
        }
    }
    note_inbound_changes(&mut diff, old, new);
    diff
}

/// Who is let in depends on the caller, so these get no example.
fn note_inbound_changes(diff: &mut Diff, old: &World, new: &World) {
    let before = old.service_policies();
    let after = new.service_policies();
    for service in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
        if before.get(service) != after.get(service) {
            diff.notes.push(format!(
                "Service {service}: its policies change. explain --from gives a caller's verdict."
            ));
        }
    }
    for key in new.keys_of(portico_api::Kind::Namespace) {
        let [before, after] = [old, new].map(|world| {
            world
                .namespace(&key.name.name)
                .map(Namespace::tls_mode)
                .unwrap_or_default()
        });
        if before != after {
            diff.notes
                .push(format!("{key}: its mode goes from {before:?} to {after:?}."));
        }
    }
}

/// One Gateway, before or after the change.
pub(crate) struct Version<'a> {
    world: &'a World,
    pub config: &'a Config,
    pub inspector: &'a Inspector,
}

/// What one version does with one request.
pub(crate) struct Outcome {
    preview: Preview,
    explanation: Explanation,
    aspects: Vec<Aspect>,
}

impl<'a> Version<'a> {
    pub fn new(world: &'a World, config: &'a Config) -> Self {
        Self {
            world,
            config,
            inspector: config.inspector(),
        }
    }

    pub fn outcome(&self, probe: &Probe) -> Outcome {
        let preview = self.inspector.preview(probe, Rivals::Skip);
        let explanation = Explanation::of(self.world, self.config, &preview);
        Outcome {
            aspects: aspects(self.config, &preview, &explanation),
            preview,
            explanation,
        }
    }

    fn settings(&self, gateway: &Name) -> Option<&ir::Resource> {
        self.config.resources.get(&ir::Key {
            gateway: gateway.clone(),
            kind: ir::Kind::Gateway,
            name: Name::default(),
        })
    }
}

impl Outcome {
    /// The names of the aspects that differ.
    pub fn changes_to(&self, new: &Self) -> Vec<&'static str> {
        let mut changed = Vec::new();
        for (was, is) in self.aspects.iter().zip(&new.aspects) {
            if was.value != is.value {
                changed.push(was.name);
            }
        }
        changed
    }

    fn is_on(&self, gateway: &Name) -> bool {
        let listener = self.preview.listener.as_ref();
        listener.is_some_and(|key| key.gateway == *gateway)
    }

    fn place(&self) -> (Option<(ir::Key, u16)>, Option<ir::Key>) {
        (self.preview.rule.clone(), self.preview.listener.clone())
    }

    fn into_side(self) -> Side {
        let rule = self.preview.rule.as_ref();
        Side {
            route: rule.map(|(route, index)| match object_of(route) {
                lowered if lowered.name.is_lowered() => as_written(&lowered).to_string(),
                route => format!("{route} rules[{index}]"),
            }),
            summary: self.explanation.summary(),
            backends: self.explanation.backends,
        }
    }
}

impl RequestChange {
    pub(crate) fn new(
        gateway: &Name,
        example: Example,
        changed: Vec<&'static str>,
        old: Outcome,
        new: Outcome,
    ) -> Self {
        let mut details = Vec::new();
        if old.explanation.summary() == new.explanation.summary() {
            for (before, after) in old.aspects.iter().zip(&new.aspects) {
                details.extend(differences(before.name, &before.value, &after.value));
            }
        }
        Self {
            gateway: gateway.clone(),
            example,
            also: BTreeSet::new(),
            changed,
            details,
            old: old.into_side(),
            new: new.into_side(),
        }
    }
}

impl Diff {
    pub fn is_empty(&self) -> bool {
        self.requests.is_empty() && self.conditions.is_empty() && self.notes.is_empty()
    }

    fn note(&mut self, gateway: &Name, note: &str) {
        self.notes.push(format!("Gateway {gateway}: {note}."));
    }

    fn compare(&mut self, gateway: &Name, old: &Version, new: &Version) {
        // Requests that move between the same rules, and change in the same respects, share one entry.
        let mut entries = BTreeMap::new();
        let is_complete = Examples::new([old.config, new.config]).for_each(|example: Example, probe: &Probe| {
            let before = old.outcome(probe);
            let after = new.outcome(probe);
            let changed = before.changes_to(&after);
            // A consumer's scope has the producers' routes too, and those are reported once.
            if changed.is_empty() || !(before.is_on(gateway) || after.is_on(gateway)) {
                return;
            }
            let likeness = (before.place(), after.place(), changed.clone());
            let index = *entries.entry(likeness).or_insert(self.requests.len());
            match self.requests.get_mut(index) {
                Some(first) if first.example.url == example.url => {}
                Some(first) => {
                    first.also.insert(example.url);
                }
                None => {
                    let change = RequestChange::new(gateway, example, changed, before, after);
                    self.requests.push(change);
                }
            }
        });
        if let (Some(before), Some(after)) = (old.settings(gateway), new.settings(gateway))
            && before != after
        {
            self.note(gateway, "its drain, log or tracing settings change");
        }
        if !is_complete {
            self.note(gateway, "there were too many kinds of request to try them all");
        }
    }
}
