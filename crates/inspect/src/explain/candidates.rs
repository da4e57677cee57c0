//! Which Gateway a request is most likely meant for, when several have its port.

use std::cmp::Reverse;

use portico_api::Name;
use portico_ir::hostname;
use portico_server::inspect::{Preview, Probe, Rivals};

use crate::{World, world::Config};

/// A Gateway that has the request's port.
pub(super) struct Candidate<'a> {
    pub name: &'a Name,
    pub config: &'a Config,
    pub preview: Preview,
}

impl Candidate<'_> {
    /// Of the hostname of the listener that would take the request.
    fn listener_specificity(&self) -> Option<usize> {
        let listener = self.config.listener(self.preview.listener.as_ref()?)?;
        Some(hostname::index_key(&listener.hostname).len())
    }

    /// Of the hostname by which a route would take the request.
    fn route_specificity(&self) -> Option<usize> {
        self.preview.rule.as_ref()?;
        let winner = self.preview.contenders.first()?;
        Some(hostname::index_key(&winner.hostname).len())
    }
}

/// The likeliest first.
pub(super) fn ranked<'a>(world: &'a World, probe: &Probe, is_asked: impl Fn(&str) -> bool) -> Vec<Candidate<'a>> {
    // The Gateways of a shared fleet have one address, so a request to one is a request to all.
    let asked_fleet = world
        .fleets
        .iter()
        .find(|(name, _)| is_asked(name))
        .map(|(_, fleet)| fleet);
    let is_in_asked_fleet = |name: &Name| asked_fleet.is_some() && world.fleets.get(name) == asked_fleet;
    let mut candidates = Vec::new();
    for (name, config) in &world.configs {
        let mut ports = config.listeners().map(|(_, own)| own.protocol.port(own.port));
        if (is_asked(name) || is_in_asked_fleet(name)) && ports.any(|port| port == probe.port) {
            let preview = config.inspector().preview(probe, Rivals::Find);
            candidates.push(Candidate { name, config, preview });
        }
    }
    candidates.sort_by_key(|candidate| {
        let created = world.gateway(candidate.name).map(|own| &own.meta.creation_timestamp);
        let has_own_address = world.is_cluster() && !world.fleets.contains_key(candidate.name);
        // Where Gateways share an address, the proxy chooses among them before it looks at any route.
        let route_specificity = if has_own_address {
            candidate.route_specificity()
        } else {
            Some(0)
        };
        (
            world.is_shut_out(candidate.name),
            Reverse(candidate.listener_specificity()),
            Reverse(route_specificity),
            created,
            candidate.name,
        )
    });
    candidates
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, path::Path};

    use http::Method;
    use portico_translate::Settings;

    use super::*;
    use crate::{Item, explain::probe};

    fn object(kind: &str, name: &str, spec: &str) -> String {
        format!(
            "---\n{{apiVersion: gateway.networking.k8s.io/v1, kind: {kind}, metadata: {{name: {name}}}, spec: {{{spec}}}}}\n"
        )
    }

    #[test]
    fn on_a_cluster_the_gateway_whose_route_names_the_host_comes_first() {
        let mut manifests = object("GatewayClass", "portico", "controllerName: portico.dev/gateway");
        let gateway = "gatewayClassName: portico, listeners: [{name: http, protocol: HTTP, port: 80}]";
        for (name, hostnames) in [
            ("a", "[other.test]"),
            ("b", "[]"),
            ("c", "['*.test']"),
            ("d", "[shop.test]"),
        ] {
            manifests += &object("Gateway", name, gateway);
            let route = format!("parentRefs: [{{name: {name}}}], hostnames: {hostnames}");
            manifests += &object("HTTPRoute", name, &route);
        }
        let mut items = BTreeMap::new();
        for document in portico_manifest::parse(Path::new("all.yaml"), manifests.as_bytes()).documents {
            let object = document.object;
            items.insert(document.key, Item { object, status: None });
        }
        let world = World::new(Settings::default(), None, items);

        let probe = probe("http://shop.test/", Method::GET, [], [127, 0, 0, 1].into()).unwrap();
        let candidates = ranked(&world, &probe, |_| true);
        let names: Vec<&str> = candidates.iter().map(|candidate| &**candidate.name).collect();
        assert_eq!(names, ["default/d", "default/c", "default/b", "default/a"]);
    }
}
