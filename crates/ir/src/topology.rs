//! Which endpoints are near which proxies. The controller works it out for each proxy, as kube-proxy does for a node.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};

use crate::{Endpoints, Name};

/// Where a proxy runs.
#[derive(Clone, Debug, Default)]
pub struct Locality {
    pub node: Option<Name>,
    pub zone: Option<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Topology {
    /// Sorted.
    pub placements: Vec<Placement>,
    /// Whether a proxy may use only the endpoints that are for its node.
    pub is_node_only: bool,
}

/// Whose traffic one endpoint should get.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Placement {
    pub address: SocketAddr,
    pub nodes: Vec<Name>,
    pub zones: Vec<Name>,
}

impl Topology {
    /// Hints that some endpoints lack count for nothing, since those endpoints would get no traffic.
    fn hinted_for(&self, name: Option<&Name>, hints: fn(&Placement) -> &[Name]) -> Vec<SocketAddr> {
        let mut addresses = Vec::new();
        for placement in &self.placements {
            if hints(placement).is_empty() && !self.is_node_only {
                return Vec::new();
            }
            if name.is_some_and(|name| hints(placement).contains(name)) {
                addresses.push(placement.address);
            }
        }
        addresses.dedup();
        addresses
    }
}

impl Endpoints {
    /// Replaces `topology` with what it means for one proxy.
    pub fn localize(&mut self, locality: &Locality) {
        let Some(topology) = self.topology.take() else {
            return;
        };
        let on_node = topology.hinted_for(locality.node.as_ref(), |placement| &placement.nodes);
        if topology.is_node_only {
            if locality.node.is_some() {
                self.addresses = on_node;
            }
            return;
        }
        let in_zone = topology.hinted_for(locality.zone.as_ref(), |placement| &placement.zones);
        for tier in [on_node, in_zone] {
            if !tier.is_empty() && tier.len() < self.addresses.len() && !self.nearby.contains(&tier) {
                self.nearby.push(tier);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each endpoint has a port of its place in the list. Gives the ports of all, and of each tier.
    fn seen_from(node: &str, zone: &str, hints: &[(&str, &str)], is_node_only: bool) -> Vec<Vec<u16>> {
        let names = |text: &str| text.split_whitespace().map(Name::from).collect();
        let mut placements = Vec::new();
        for (port, (nodes, zones)) in (0..).zip(hints) {
            placements.push(Placement {
                address: ([192, 0, 2, 1], port).into(),
                nodes: names(nodes),
                zones: names(zones),
            });
        }
        let mut endpoints = Endpoints {
            addresses: placements.iter().map(|placement| placement.address).collect(),
            topology: Some(Box::new(Topology {
                placements,
                is_node_only,
            })),
            ..Endpoints::default()
        };
        endpoints.localize(&Locality {
            node: Some(node.into()),
            zone: Some(zone.into()),
        });
        assert_eq!(endpoints.topology, None);
        let lists = [&endpoints.addresses].into_iter().chain(&endpoints.nearby);
        lists.map(|list| list.iter().map(SocketAddr::port).collect()).collect()
    }

    #[test]
    fn the_node_comes_before_the_zone_and_the_zone_before_the_rest() {
        let hints = [("one", "a"), ("two", "a"), ("three", "b")];
        assert_eq!(
            seen_from("two", "a", &hints, false),
            [vec![0, 1, 2], vec![1], vec![0, 1]]
        );
        assert_eq!(seen_from("four", "b", &hints, false), [vec![0, 1, 2], vec![2]]);
        assert_eq!(seen_from("five", "c", &hints, false), [vec![0, 1, 2]]);
    }

    #[test]
    fn hints_that_some_endpoints_lack_are_ignored() {
        assert_eq!(seen_from("one", "a", &[("", "a"), ("", "")], false), [vec![0, 1]]);
    }

    #[test]
    fn a_service_for_the_node_alone_has_no_other_endpoints() {
        let hints = [("one", ""), ("two", ""), ("", "")];
        assert_eq!(seen_from("two", "a", &hints, true), [vec![1]]);
        assert_eq!(seen_from("three", "a", &hints, true), [Vec::<u16>::new()]);
    }
}
