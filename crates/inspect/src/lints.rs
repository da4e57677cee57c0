//! What is valid, and very likely not what its author meant.

use std::collections::BTreeMap;

use jiff::Timestamp;
use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey,
    filter::Filter,
    policy::login::AuthorizationMode,
    reference::describe_kind,
    route::{PathMatchType, RouteSpec, Rule},
    status::Detail,
};
use portico_ir::{self as ir, Protocol, Resource, expression::Expression};
use portico_manifest::near_match;
use portico_server::inspect::{DeadRule, Inspector};
use portico_translate::gateway_name;

use crate::{
    World, certificates, parents,
    world::{as_written, object_of},
};

pub struct Lint {
    pub object: ObjectKey,
    /// The path of a field, or else the name of a listener.
    pub place: String,
    pub message: String,
    pub suggestion: String,
}

pub fn lints(world: &World, now: Timestamp) -> Vec<Lint> {
    let mut lints = of_objects(world);
    old_certificates(world, now, &mut lints);
    lints
}

/// Those that do not depend on the time.
pub fn of_objects(world: &World) -> Vec<Lint> {
    let mut lints = Vec::new();
    dead_rules(world, &mut lints);
    for (key, route) in world.routes() {
        misspelt_parents(world, key, &mut lints);
        capture_groups(key, route, &mut lints);
    }
    misspelt_tls_targets(world, &mut lints);
    missing_audiences(world, &mut lints);
    broken_audits(world, &mut lints);
    plain_http(world, &mut lints);
    // An Ingress's notes say what is wrong with its paths, in its own terms.
    lints.retain(|lint| !lint.object.name.is_lowered());
    lints
}

fn dead_rules(world: &World, lints: &mut Vec<Lint>) {
    let resources = world.configs.values().flat_map(|config| &config.resources);
    let routes = resources.filter(|(_, resource)| matches!(resource, Resource::Route(_)));
    let inspector = Inspector::new(routes.map(|(key, route)| (key.clone(), route.clone())));
    for DeadRule { rule, cause } in inspector.dead_rules() {
        lints.push(Lint {
            object: object_of(&rule.route),
            place: format!("spec.rules[{}]", rule.rule.index),
            message: format!("can never match, because {cause}"),
            suggestion: "remove it, or change its matches".into(),
        });
    }
}

fn misspelt_parents(world: &World, route: &ObjectKey, lints: &mut Vec<Lint>) {
    for missing in parents::missing(world, route) {
        // Without a near match, the parent is probably in other files.
        if let Some(suggestion) = missing.suggestion() {
            lints.push(Lint {
                object: route.clone(),
                place: format!("spec.parentRefs[{}]", missing.index),
                message: format!("{} does not exist", missing.parent),
                suggestion,
            });
        }
    }
}

/// Such a policy gets no status, since its target could be another controller's. Its Service is called in cleartext.
fn misspelt_tls_targets(world: &World, lints: &mut Vec<Lint>) {
    for key in world.keys_of(Kind::BackendTlsPolicy) {
        let Some(Object::BackendTlsPolicy(policy)) = world.object(key) else {
            continue;
        };
        for (index, target) in policy.spec.target_refs.iter().enumerate() {
            if !Kind::Service.is(&target.group, &target.kind) && near_match(&target.kind, ["Service"]).is_some() {
                lints.push(Lint {
                    object: key.clone(),
                    place: format!("spec.targetRefs[{index}]"),
                    message: format!(
                        "{} is not a Service, so no TLS is used",
                        describe_kind(&target.group, &target.kind)
                    ),
                    suggestion: "write group: \"\" and kind: Service".into(),
                });
            }
        }
    }
}

/// In any other mode, such a rule makes its policy invalid.
fn broken_audits(world: &World, lints: &mut Vec<Lint>) {
    for key in world.keys_of(Kind::FilterPolicy) {
        let Some(Object::FilterPolicy(policy)) = world.object(key) else {
            continue;
        };
        let audit = policy
            .spec
            .authorization
            .iter()
            .filter(|own| own.mode == Some(AuthorizationMode::Audit));
        for (index, rule) in audit.flat_map(|own| &own.rules).enumerate() {
            if let Some(Err(cause)) = rule.when.as_deref().map(Expression::compile) {
                lints.push(Lint {
                    object: key.clone(),
                    place: format!("spec.authorization.rules[{index}].when"),
                    message: format!("does not compile, so nothing is audited: {cause}"),
                    suggestion: "correct it before you remove mode: Audit".into(),
                });
            }
        }
    }
}

fn missing_audiences(world: &World, lints: &mut Vec<Lint>) {
    for key in world.keys_of(Kind::FilterPolicy) {
        let Some(Object::FilterPolicy(policy)) = world.object(key) else {
            continue;
        };
        for (index, provider) in policy.spec.jwt.iter().flat_map(|jwt| &jwt.providers).enumerate() {
            if provider.audiences.is_empty() {
                lints.push(Lint {
                    object: key.clone(),
                    place: format!("spec.jwt.providers[{index}]"),
                    message: "has no audiences, so a token that its issuer made for any application passes".into(),
                    suggestion: "list this application's own under audiences".into(),
                });
            }
        }
    }
}

fn capture_groups(key: &ObjectKey, route: &RouteSpec, lints: &mut Vec<Lint>) {
    let mut check = |filters: &[Filter], holder: String| {
        for (index, filter) in filters.iter().enumerate() {
            let (field, path) = match (&filter.url_rewrite, &filter.request_redirect) {
                (Some(rewrite), _) => ("urlRewrite", &rewrite.path),
                (_, Some(redirect)) => ("requestRedirect", &redirect.path),
                _ => continue,
            };
            let Some(path) = path else {
                continue;
            };
            let replacements = [
                ("replaceFullPath", &path.replace_full_path),
                ("replacePrefixMatch", &path.replace_prefix_match),
            ];
            for (name, replacement) in replacements {
                if let Some(group) = replacement.as_deref().and_then(find_capture_group) {
                    lints.push(Lint {
                        object: key.clone(),
                        place: format!("{holder}.filters[{index}].{field}.path.{name}"),
                        message: format!("{group} is sent as it is written, because Gateway API has no capture groups"),
                        suggestion: "match a PathPrefix, and use replacePrefixMatch to keep the rest of the path"
                            .into(),
                    });
                }
            }
        }
    };
    for (index, rule) in route.rules.iter().enumerate() {
        check(&rule.filters, format!("spec.rules[{index}]"));
        for (place, backend) in rule.backend_refs.iter().enumerate() {
            check(&backend.filters, format!("spec.rules[{index}].backendRefs[{place}]"));
        }
    }
}

fn find_capture_group(replacement: &str) -> Option<&str> {
    for (at, _) in replacement.match_indices('$') {
        if replacement[at + 1..].starts_with(|next: char| next.is_ascii_digit()) {
            return Some(&replacement[at..at + 2]);
        }
    }
    None
}

/// A route with a hostname or a longer path beats the redirect, unless it names only the HTTPS listener.
fn plain_http(world: &World, lints: &mut Vec<Lint>) {
    for ((gateway, listener), routes) in routes_on_http_listeners(world) {
        let mut redirects = routes.clone();
        redirects.retain(|(_, route)| route.rules.iter().any(redirects_all_to_https));
        for (key, route) in &routes {
            let Some(index) = route.rules.iter().position(serves_content) else {
                continue;
            };
            let beaten = redirects
                .iter()
                .find(|(other, redirect)| other != key && share_a_hostname(route, redirect));
            if let Some((redirect, _)) = beaten {
                lints.push(Lint {
                    object: (*key).clone(),
                    place: format!("spec.rules[{index}]"),
                    message: format!(
                        "is attached to the plain HTTP listener {listener} of Gateway {gateway}, where {redirect} redirects to HTTPS"
                    ),
                    suggestion: "give its parentRef the sectionName of the HTTPS listener".into(),
                });
            }
        }
    }
}

type Attached<'a> = Vec<(&'a ObjectKey, &'a RouteSpec)>;

fn routes_on_http_listeners(world: &World) -> BTreeMap<(&NamespacedName, &Name), Attached<'_>> {
    let mut attached = BTreeMap::<_, Attached>::new();
    for (key, route) in world.routes() {
        let Some(Detail::Route { parents }) = world.status(key).map(|status| &status.detail) else {
            continue;
        };
        for parent in parents {
            let gateway = gateway_name(&parent.gateway);
            let Some(config) = world.configs.get(&gateway) else {
                continue;
            };
            for name in &parent.listeners {
                let listener = config.listener(&ir::Key {
                    gateway: gateway.clone(),
                    kind: ir::Kind::Listener,
                    name: name.clone(),
                });
                if listener.is_some_and(|listener| listener.protocol == Protocol::Http && listener.frontend.is_none()) {
                    attached.entry((&parent.gateway, name)).or_default().push((key, route));
                }
            }
        }
    }
    attached
}

fn redirects_all_to_https(rule: &Rule) -> bool {
    let mut redirects = rule
        .filters
        .iter()
        .filter_map(|filter| filter.request_redirect.as_ref());
    let takes_all = rule.matches.is_empty()
        || rule.matches.iter().any(|one| {
            one.path.kind == PathMatchType::PathPrefix && one.path.value.as_deref().is_none_or(|path| path == "/")
        });
    takes_all && redirects.any(|redirect| redirect.scheme.as_deref() == Some("https"))
}

fn serves_content(rule: &Rule) -> bool {
    let mut paths = rule.matches.iter().map(|one| one.path.value.as_deref().unwrap_or("/"));
    let is_challenge = !rule.matches.is_empty() && paths.all(|path| path.starts_with("/.well-known/acme-challenge"));
    !rule.backend_refs.is_empty() && !is_challenge
}

fn share_a_hostname(one: &RouteSpec, other: &RouteSpec) -> bool {
    if one.hostnames.is_empty() || other.hostnames.is_empty() {
        return true;
    }
    one.hostnames.iter().any(|own| {
        let mut others = other.hostnames.iter();
        others.any(|theirs| ir::hostname::intersect(own, theirs))
    })
}

fn old_certificates(world: &World, now: Timestamp, lints: &mut Vec<Lint>) {
    for certificate in certificates::in_use(world.configs.values().flat_map(|config| &config.resources)) {
        let Some(message) = certificate.complaint(now) else {
            continue;
        };
        let Some(gateway) = NamespacedName::parse(&certificate.listener.gateway) else {
            continue;
        };
        lints.push(Lint {
            object: as_written(&gateway.of_kind(Kind::Gateway)),
            place: format!("listener {}", certificate.listener.name),
            message,
            suggestion: "replace it with one that is valid now and for longer".into(),
        });
    }
}
