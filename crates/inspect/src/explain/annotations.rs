//! Puts an explanation in the terms of the Ingress that a route is lowered from.

use portico_api::{Kind, NamespacedName, ObjectKey, route::BackendRef};

use super::Explanation;
use crate::{
    World,
    steps::{Step, setting},
};

const BACKEND_FIELDS: [&str; 5] = ["protocol", "tls", "loadBalancer", "affinity", "useClusterIP"];

impl Explanation {
    pub(super) fn name_annotations(&mut self, world: &World, route: &ObjectKey, rule: u16) {
        for step in &mut self.steps {
            name_origins(world, route, step);
        }
        if !route.name.is_lowered() {
            return;
        }
        let references = world
            .rules(route)
            .get(usize::from(rule))
            .map_or(&[][..], |rule| &rule.backend_refs);
        for (outcome, reference) in self.outcomes.iter_mut().zip(references) {
            outcome.filters.extend(backend_settings(world, route, reference));
        }
        if references.len() > 1 {
            let mut step = setting("backendRefs", "by weight, among those that have endpoints".into());
            step.annotations = origins(world, route, "backendRefs");
            self.steps.push(step);
        }
        if let Some(status) = route
            .name
            .ingress()
            .and_then(|name| world.status(&name.of_kind(Kind::Ingress))?.ingress())
        {
            self.notes = status
                .notes
                .iter()
                .map(|note| format!("{}: {note}", note.level))
                .collect();
        }
    }
}

fn origins(world: &World, object: &ObjectKey, field: &str) -> Vec<String> {
    let found = world.manifests.get(object).map(|manifest| manifest.origins_of(field));
    found.into_iter().flatten().map(String::from).collect()
}

/// A policy that many Ingresses share does not know why this one has it, so then the route says.
fn name_origins(world: &World, route: &ObjectKey, step: &mut Step) {
    let policy = step.policy.as_ref().and_then(|name| name.split_once('/'));
    match policy.map(|(namespace, name)| NamespacedName::new(namespace, name)) {
        Some(policy) if !policy.is_lowered() => return,
        Some(policy) => step.annotations = origins(world, &policy.of_kind(Kind::FilterPolicy), step.kind),
        None => {}
    }
    step.policy = None;
    if step.annotations.is_empty() {
        step.annotations = origins(world, route, step.kind);
    }
}

fn backend_settings(world: &World, route: &ObjectKey, reference: &BackendRef) -> Vec<Step> {
    let mut steps = Vec::new();
    for extension in reference
        .filters
        .iter()
        .filter_map(|filter| filter.extension_ref.as_ref())
    {
        let policy = extension.target(&route.name.namespace).of_kind(Kind::BackendPolicy);
        for field in BACKEND_FIELDS {
            if let Some(value) = world
                .manifests
                .get(&policy)
                .and_then(|manifest| manifest.spec.get(field))
            {
                let mut step = setting(field, value.to_string().replace('"', ""));
                step.annotations = origins(world, &policy, field);
                steps.push(step);
            }
        }
    }
    steps
}
