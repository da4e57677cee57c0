//! From Gateways through listeners and routes to backends, with each problem beside its cause.

mod draw;

use std::collections::BTreeMap;

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey,
    reference::ParentReference,
    status::{Detail, ParentStatus},
};
use portico_ir as ir;
use portico_translate::route_key;
use serde::Serialize;
use serde_json::{Value, json};

pub use self::draw::{mermaid, text};
use crate::World;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Node {
    pub kind: &'static str,
    pub name: String,
    pub detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_endpoints: Option<usize>,
    pub problems: Vec<String>,
    pub children: Vec<Node>,
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn problems(holder: &Value) -> Vec<String> {
    let problem = |condition: &Value| {
        let [kind, status, reason, message] =
            ["type", "status", "reason", "message"].map(|field| condition[field].as_str().unwrap_or_default());
        let is_problem = match kind {
            "Conflicted" | "PartiallyInvalid" => status == "True",
            "InsecureFrontendValidationMode" | "OverlappingTLSConfig" => false,
            _ => status != "True",
        };
        is_problem.then(|| format!("{kind}={status} {reason}: {message}"))
    };
    items(&holder["conditions"]).iter().filter_map(problem).collect()
}

/// Routes by their parent and the listener's name in the IR. Those that attached to none have no listener.
type Routes = BTreeMap<(ObjectKey, Option<Name>), Vec<Node>>;

/// Gateways come first, then Services that have routes, and then all else that has a problem.
pub fn tree(world: &World) -> Vec<Node> {
    let (mut routes, mut sets) = (Routes::new(), BTreeMap::<_, Vec<_>>::new());
    for (key, status) in &world.statuses {
        let Detail::Route { parents } = &status.detail else {
            continue;
        };
        for parent in parents.iter().filter(|parent| !parent.is_tenants) {
            let target = parent.reference.target(&key.name.namespace);
            let target =
                target.of_kind(Kind::find(&parent.reference.group, &parent.reference.kind).unwrap_or(Kind::Gateway));
            for listener in parent
                .listeners
                .iter()
                .cloned()
                .map(Some)
                .chain(parent.listeners.is_empty().then_some(None))
            {
                routes
                    .entry((target.clone(), listener))
                    .or_default()
                    .push(route(world, key, parent));
            }
        }
    }
    for key in world.statuses.keys().filter(|key| key.kind == Kind::ListenerSet) {
        if let Some(Object::ListenerSet(set)) = world.items.get(key).map(|item| &item.object) {
            sets.entry(set.spec.parent_ref.target(&key.name.namespace))
                .or_default()
                .push(parent(world, key, &mut routes));
        }
    }
    let gateways = world.statuses.keys().filter(|key| key.kind == Kind::Gateway);
    let mut roots: Vec<_> = gateways
        .map(|key| {
            let mut gateway = parent(world, key, &mut routes);
            gateway.children.extend(sets.remove(&key.name).into_iter().flatten());
            gateway
        })
        .collect();
    for ((service, listener), children) in routes {
        let detail = listener
            .as_ref()
            .and_then(|name| name.rsplit_once(':'))
            .map(|(_, port)| format!("port {port}"))
            .unwrap_or_default();
        roots.push(Node {
            kind: service.kind.name(),
            name: service.name.to_string(),
            detail,
            children,
            ..Node::default()
        });
    }
    for key in world
        .items
        .keys()
        .filter(|key| !key.kind.is_route() && !matches!(key.kind, Kind::Gateway | Kind::ListenerSet))
    {
        let is_ours = world.statuses.contains_key(key) || key.kind.group() == portico_api::PORTICO_GROUP;
        let status = if is_ours { status(world, key) } else { continue };
        let mut found: Vec<_> = items(&status["ancestors"])
            .iter()
            .chain([&status, &status["route"]])
            .flat_map(problems)
            .collect();
        let failed = ["build", "serving"].into_iter().filter(|stage| {
            ["Failed", "Timeout"]
                .iter()
                .any(|state| status[stage]["state"] == *state)
        });
        found.extend(failed.map(|stage| format!("{stage}: {}", status[stage]["message"].as_str().unwrap_or_default())));
        found.dedup();
        roots.extend((!found.is_empty()).then(|| Node {
            kind: key.kind.name(),
            name: key.name.to_string(),
            problems: found,
            ..Node::default()
        }));
    }
    for key in world
        .items
        .keys()
        .filter(|key| key.kind.is_route() && !world.statuses.contains_key(key))
    {
        let is_unclaimed = items(&status(world, key)["parents"]).is_empty();
        let problems = vec!["none of its parents exists and is Portico's".into()];
        roots.extend(is_unclaimed.then(|| Node {
            kind: key.kind.name(),
            name: key.name.to_string(),
            problems,
            ..Node::default()
        }));
    }
    roots
}

/// In a cluster it is what the controller wrote, since only that knows of the proxies.
fn status(world: &World, key: &ObjectKey) -> Value {
    let stored = world.items.get(key).and_then(|item| item.status.clone());
    stored
        .or_else(|| world.statuses.get(key).map(|status| status.to_json()))
        .unwrap_or_default()
}

fn parent(world: &World, key: &ObjectKey, routes: &mut Routes) -> Node {
    let status = status(world, key);
    let listeners = match world.items.get(key).map(|item| &item.object) {
        Some(Object::Gateway(gateway)) => &gateway.spec.listeners[..],
        Some(Object::ListenerSet(set)) => &set.spec.listeners[..],
        _ => &[],
    };
    let mut children = Vec::new();
    for listener in listeners {
        let in_ir = if key.kind == Kind::Gateway {
            listener.name.clone()
        } else {
            format!("{}/{}", key.name, listener.name).into()
        };
        let own = items(&status["listeners"])
            .iter()
            .find(|own| own["name"] == *listener.name);
        children.push(Node {
            kind: "Listener",
            name: listener.name.to_string(),
            detail: format!(
                "{} {}:{}",
                format!("{:?}", listener.protocol).to_uppercase(),
                listener.hostname.as_deref().unwrap_or("*"),
                listener.port
            ),
            problems: own.map(problems).unwrap_or_default(),
            children: routes.remove(&(key.clone(), Some(in_ir))).unwrap_or_default(),
            ..Node::default()
        });
    }
    children.extend(routes.remove(&(key.clone(), None)).into_iter().flatten());
    let addresses: Vec<_> = items(&status["addresses"])
        .iter()
        .filter_map(|address| address["value"].as_str())
        .collect();
    Node {
        kind: key.kind.name(),
        name: key.name.to_string(),
        detail: addresses.join(", "),
        problems: problems(&status),
        children,
        ..Node::default()
    }
}

fn route(world: &World, key: &ObjectKey, parent: &ParentStatus) -> Node {
    let status = status(world, key);
    let is_for_parent = |entry: &&Value| {
        serde_json::from_value::<ParentReference>(entry["parentRef"].clone())
            .is_ok_and(|own| json!(own) == json!(parent.reference))
    };
    let entries: Vec<_> = items(&status["parents"]).iter().filter(is_for_parent).collect();
    let mut found: Vec<_> = entries
        .iter()
        .copied()
        .flat_map(problems)
        .chain(entries.is_empty().then(|| "it has no status yet".into()))
        .collect();
    let mut backends = BTreeMap::<(NamespacedName, u16), Node>::new();
    for (at, rule) in world.rules(key).iter().enumerate() {
        let helpers = rule.filters.iter().enumerate().filter_map(|(place, filter)| {
            let auth = filter.external_auth.as_ref().map(|auth| &auth.backend_ref);
            Some((
                format!("filters[{place}]"),
                auth.or(filter.request_mirror.as_ref().map(|mirror| &mirror.backend_ref))?,
            ))
        });
        let own = rule
            .backend_refs
            .iter()
            .enumerate()
            .map(|(place, one)| (format!("backendRefs[{place}]: "), &one.backend));
        for (field, reference) in own.chain(helpers) {
            let (service, port) = (
                reference.target(&key.name.namespace),
                reference.port.unwrap_or_default(),
            );
            let node = backends
                .entry((service.clone(), port))
                .or_insert_with(|| backend(world, &route_key(&parent.gateway, key), format!("{service}:{port}")));
            move_cause(&mut found, &format!("spec.rules[{at}].{field}"), node);
        }
    }
    let hostnames = match world.items.get(key).map(|item| &item.object) {
        Some(Object::Route(route)) => route.spec.hostnames.join(", "),
        _ => String::new(),
    };
    Node {
        kind: key.kind.name(),
        name: key.name.to_string(),
        detail: hostnames,
        problems: found,
        children: backends.into_values().collect(),
        ..Node::default()
    }
}

/// Takes the part about one backend out of the route's `ResolvedRefs`.
fn move_cause(problems: &mut Vec<String>, field: &str, backend: &mut Node) {
    for problem in problems
        .iter_mut()
        .filter(|problem| problem.starts_with("ResolvedRefs="))
    {
        let Some((condition, message)) = problem.split_once(": ") else {
            continue;
        };
        let (own, others): (Vec<_>, Vec<_>) = message.split("; ").partition(|part| part.starts_with(field));
        backend.problems.extend(own.into_iter().map(String::from));
        *problem = if others.is_empty() {
            String::new()
        } else {
            format!("{condition}: {}", others.join("; "))
        };
    }
    problems.retain(|problem| !problem.is_empty());
}

fn backend(world: &World, route: &ir::Key, name: String) -> Node {
    let start = route.sibling(ir::Kind::Backend, &format!("{name} ").into());
    let next = world
        .configs
        .get(&route.gateway)
        .and_then(|config| config.resources.range(start.clone()..).next());
    let node = Node {
        kind: "Service",
        name,
        ..Node::default()
    };
    let Some((_, ir::Resource::Backend(backend))) = next.filter(|(key, _)| key.name.starts_with(&*start.name)) else {
        return node;
    };
    let (ready, scales) = (
        backend.endpoints.addresses.len(),
        backend
            .settings
            .as_ref()
            .is_some_and(|settings| settings.scaling.is_some()),
    );
    let (detail, problem) = match (ready, &backend.endpoints.names[..]) {
        (_, [_, ..]) => {
            return Node {
                detail: format!("at {}", crate::world::endpoints(backend).join(", ")),
                ..node
            };
        }
        (0, _) if scales => ("asleep".into(), None),
        (0, _) => (String::new(), Some("no endpoint is ready".into())),
        _ => (format!("{ready} ready"), None),
    };
    Node {
        detail,
        ready_endpoints: Some(ready),
        problems: problem.into_iter().collect(),
        ..node
    }
}
