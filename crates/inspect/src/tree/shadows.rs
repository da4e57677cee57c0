//! Finds the hostnames that a route has on one listener, and whose requests go to another.

use std::collections::BTreeMap;

use portico_api::Name;
use portico_ir::{self as ir, Port, hostname};

use crate::{Finding, World};

pub(super) struct Shadows<'a> {
    world: &'a World,
    /// The listeners that have a hostname, by Gateway, port and the hostname's index key.
    listeners: BTreeMap<(&'a str, Port, &'a str), &'a Name>,
}

impl<'a> Shadows<'a> {
    pub fn new(world: &'a World) -> Self {
        let mut listeners = BTreeMap::new();
        for (key, listener) in world.configs.values().flat_map(|config| config.listeners()) {
            if !listener.hostname.is_empty() {
                let port = listener.protocol.port(listener.port);
                let index_key = hostname::index_key(&listener.hostname);
                listeners.insert((&*key.gateway, port, index_key), &key.name);
            }
        }
        Self { world, listeners }
    }

    pub fn find(&self, route_key: &ir::Key, listener_name: &Name) -> Option<Finding> {
        let config = self.world.configs.get(&route_key.gateway)?;
        let ir::Resource::Route(route) = config.resources.get(route_key)? else {
            return None;
        };
        let attachment_to = |name: &Name| route.attachments.iter().find(|own| own.listener == *name);
        let listener = config.listener(&route_key.sibling(ir::Kind::Listener, listener_name))?;
        let port = listener.protocol.port(listener.port);
        let own_length = hostname::index_key(&listener.hostname).len();
        for host in attachment_to(listener_name)?.hostnames.iter() {
            let mut closer = hostname::candidates(hostname::index_key(host)).filter(|key| key.len() > own_length);
            let winner = closer.find_map(|key| self.listeners.get(&(&*route_key.gateway, port, key)));
            if let Some(winner) = winner
                && attachment_to(winner).is_none()
            {
                let cause = format!(
                    "requests for {host} on port {} go to the more specific listener {winner}, which lacks this route",
                    port.number
                );
                let fix = "Add that listener's Gateway or ListenerSet to the route's parents.";
                return Some(Finding::new(cause, fix).in_field("spec.parentRefs"));
            }
        }
        None
    }
}
