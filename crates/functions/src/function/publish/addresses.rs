//! The addresses at which a Function answers.

use portico_api::{
    function::{
        gateway::Protocol,
        status::{Address, PathStatus, RouteStatus},
    },
    route::{PathMatchType, RouteSpec},
};
use portico_ir::hostname;

use crate::gateway::{INTERNAL_LISTENER, ResolvedGateway};

const REGULAR_EXPRESSION: &str = "RegularExpression";

pub(super) fn paths(route: &RouteSpec) -> Vec<PathStatus> {
    let mut paths = Vec::new();
    for found in route.rules.iter().flat_map(|rule| &rule.matches) {
        let kind = match &found.path.kind {
            PathMatchType::Exact => "Exact",
            PathMatchType::PathPrefix => "PathPrefix",
            PathMatchType::RegularExpression => REGULAR_EXPRESSION,
            PathMatchType::Unknown(name) => name,
        };
        let path = PathStatus {
            kind: kind.into(),
            value: found.path.value.as_deref().unwrap_or_default().into(),
        };
        if !paths.contains(&path) {
            paths.push(path);
        }
    }
    paths
}

pub(super) fn external(route: &RouteStatus, resolved: &ResolvedGateway, live_listeners: &[&str]) -> Vec<Address> {
    let mut addresses = Vec::new();
    for listener in resolved.own_listeners() {
        if resolved.has_address && live_listeners.contains(&&*listener.name) {
            addresses.extend(urls(
                "External",
                route,
                &resolved.spec.domain,
                listener.protocol,
                listener.port,
            ));
        }
    }
    addresses
}

pub(super) fn internal(route: &RouteStatus, resolved: &ResolvedGateway, live_listeners: &[&str]) -> Vec<Address> {
    if !live_listeners.contains(&INTERNAL_LISTENER) {
        return Vec::new();
    }
    urls("Internal", route, &resolved.cluster_domain, Protocol::Http, 80)
}

fn urls(kind: &str, route: &RouteStatus, domain: &str, protocol: Protocol, port: u16) -> Vec<Address> {
    let (scheme, usual_port) = match protocol {
        Protocol::Http => ("http", 80),
        Protocol::Https => ("https", 443),
    };
    let port = if port == usual_port {
        String::new()
    } else {
        format!(":{port}")
    };
    let mut addresses = Vec::new();
    for host in &route.hosts {
        if host.starts_with('*') || !hostname::covers(&format!("*.{domain}"), host) {
            continue;
        }
        for path in route.paths.iter().filter(|path| path.kind != REGULAR_EXPRESSION) {
            addresses.push(Address {
                kind: kind.into(),
                value: format!("{scheme}://{host}{port}{}", path.value),
            });
        }
    }
    addresses
}
