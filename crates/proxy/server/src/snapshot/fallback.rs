//! What a port does with the handshakes and the requests that are for none of its listeners.

use std::{collections::BTreeMap, sync::Arc};

use portico_filters::PolicyRef;
use portico_ir::{self as ir, Key, Port};
use portico_net::{Id, tls};

#[derive(Default)]
pub(crate) struct Fallback {
    /// Those that every listener of the port has, such as the Gateway's own.
    pub policies: Box<[PolicyRef]>,
    pub tls: Option<DefaultTls>,
}

pub(crate) struct DefaultTls {
    pub terminator: tls::Terminator,
    pub certificate: Id,
}

/// Follows the listeners of every port.
#[derive(Default)]
pub(super) struct FallbackBuilder {
    listeners: BTreeMap<Port, BTreeMap<Key, Arc<ir::Listener>>>,
    changed: Vec<Port>,
}

impl FallbackBuilder {
    pub fn insert(&mut self, key: &Key, spec: &Arc<ir::Listener>) {
        let port = spec.protocol.port(spec.port);
        self.listeners
            .entry(port)
            .or_default()
            .insert(key.clone(), spec.clone());
        self.changed.push(port);
    }

    pub fn remove(&mut self, key: &Key, spec: &ir::Listener) {
        let port = spec.protocol.port(spec.port);
        self.listeners.entry(port).or_default().remove(key);
        self.changed.push(port);
    }

    /// The fallback of each port whose listeners have changed since the last call.
    pub fn take_changed(&mut self, ticket_keys: &tls::TicketKeys) -> Vec<(Port, Fallback)> {
        self.listeners.retain(|_, listeners| !listeners.is_empty());
        let mut ports = std::mem::take(&mut self.changed);
        ports.sort();
        ports.dedup();
        let mut fallbacks = Vec::new();
        for port in ports {
            if let Some(listeners) = self.listeners.get(&port) {
                let fallback = Fallback {
                    policies: common_policies(listeners),
                    tls: default_tls(listeners, ticket_keys),
                };
                fallbacks.push((port, fallback));
            }
        }
        fallbacks
    }
}

fn common_policies(listeners: &BTreeMap<Key, Arc<ir::Listener>>) -> Box<[PolicyRef]> {
    let Some((first, spec)) = listeners.first_key_value() else {
        return Box::default();
    };
    let mut names = spec.settings.policies.clone();
    for (key, other) in listeners {
        names.retain(|name| key.gateway == first.gateway && other.settings.policies.contains(name));
    }
    PolicyRef::all(&first.gateway, &names)
}

/// Any of the listeners can lend its settings, since each request is held to those of its own listener.
fn default_tls(listeners: &BTreeMap<Key, Arc<ir::Listener>>, ticket_keys: &tls::TicketKeys) -> Option<DefaultTls> {
    for (key, spec) in listeners {
        if let Some(name) = &spec.settings.default_certificate
            && let Ok(terminator) = tls::Terminator::new(spec, ticket_keys)
        {
            return Some(DefaultTls {
                terminator,
                certificate: Id::of(&key.gateway, name),
            });
        }
    }
    None
}
