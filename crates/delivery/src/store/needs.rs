//! What a proxy must have, beside a route itself, before it serves the route.

use portico_ir::{Key, Kind, Listener, Name, Resource, Route};

use super::Scope;

impl Scope {
    /// `None` if none of these listeners serves the route.
    pub(super) fn needs(&self, key: &Key, route: &Route, listeners: &[Name]) -> Option<Vec<Key>> {
        let hostnames = route.attachments.iter().flat_map(|attachment| &attachment.hostnames);
        let hosts: Vec<_> = hostnames.map(|name| key.sibling(Kind::Host, name)).collect();
        let mut needs = Vec::new();
        for name in listeners {
            let listener_key = key.sibling(Kind::Listener, name);
            let Some(Resource::Listener(listener)) = self.get(&listener_key) else {
                continue;
            };
            let mut certificates: Vec<_> = (listener.certificates.iter())
                .map(|name| key.sibling(Kind::Certificate, name))
                .collect();
            certificates.retain(|certificate| self.get(certificate).is_some());
            let can_shake_hands = !certificates.is_empty()
                || listener.settings.has_fallback_certificate
                || self.certifies(listener, &hosts);
            if !listener.protocol.terminates_tls() || can_shake_hands {
                needs.extend(certificates);
                needs.push(listener_key);
            }
        }
        if needs.is_empty() {
            return None;
        }
        needs.extend(hosts);
        for rule in route.rules.iter() {
            let backends = rule.action.backends.iter().flat_map(|weighted| &weighted.backend);
            needs.extend(backends.map(|name| key.sibling(Kind::Backend, name)));
            needs.extend(rule.action.policies.iter().map(|name| key.sibling(Kind::Policy, name)));
        }
        Some(needs)
    }

    fn get(&self, key: &Key) -> Option<&Resource> {
        self.resources.get(key).map(|(_, resource)| resource)
    }

    /// Whether the listener takes its certificates from the hosts, and one of these has one.
    fn certifies(&self, listener: &Listener, hosts: &[Key]) -> bool {
        let has_certificate = |key| matches!(self.get(key), Some(Resource::Host(host)) if host.certificate.is_some());
        listener.settings.has_certificates_by_host && hosts.iter().any(has_certificate)
    }
}
