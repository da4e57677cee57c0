//! Why a route has no parent.

use portico_api::{Kind, NamespacedName, ObjectKey, gateway::DefaultScope};
use portico_manifest::near_match;

use crate::World;

pub(crate) const FIX: &str = "Correct the parent's name and namespace, or create that Gateway.";

pub(crate) struct Missing<'a> {
    /// In `parentRefs`.
    pub index: usize,
    pub parent: ObjectKey,
    pub near_match: Option<&'a NamespacedName>,
}

impl Missing<'_> {
    pub fn suggestion(&self) -> Option<String> {
        Some(format!("did you mean {}?", self.near_match?))
    }
}

/// The Gateways and ListenerSets that the route names, and that do not exist.
pub(crate) fn missing<'a>(world: &'a World, route: &ObjectKey) -> Vec<Missing<'a>> {
    let Some(spec) = world.route(route) else {
        return Vec::new();
    };
    let mut all = Vec::new();
    for (index, reference) in spec.parent_refs.iter().enumerate() {
        let Some(kind @ (Kind::Gateway | Kind::ListenerSet)) = Kind::find(&reference.group, &reference.kind) else {
            continue;
        };
        let parent = reference.target(&route.name.namespace).of_kind(kind);
        if !world.items.contains_key(&parent) {
            all.push(Missing {
                index,
                near_match: nearest(world, &parent),
                parent,
            });
        }
    }
    all
}

/// A similar name in the same namespace, or else the same name in another.
fn nearest<'a>(world: &'a World, wanted: &ObjectKey) -> Option<&'a NamespacedName> {
    let names = || world.keys_of(wanted.kind).map(|key| &key.name);
    let neighbours = || names().filter(|name| name.namespace == wanted.name.namespace);
    match near_match(&wanted.name.name, neighbours().map(|name| &*name.name)) {
        Some(similar) => neighbours().find(|name| *name.name == *similar),
        None => names().find(|name| name.name == wanted.name.name),
    }
}

/// For a route that got no status.
pub(crate) fn why_unclaimed(world: &World, route: &ObjectKey) -> String {
    let mut cause = String::from("none of its parents exists and is Portico's");
    if let Some(suggestion) = missing(world, route).iter().find_map(Missing::suggestion) {
        cause += &format!("; {suggestion}");
    }
    if world
        .route(route)
        .is_some_and(|spec| spec.use_default_gateways == DefaultScope::All)
    {
        cause += "; no Gateway has a defaultScope that the chart's defaultGatewayNamespaces allows";
    }
    cause
}
