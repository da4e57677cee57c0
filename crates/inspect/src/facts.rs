//! What the console shows of single objects, beside the tree.

use std::{collections::BTreeMap, net::IpAddr};

use jiff::Timestamp;
use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey, filter::Filter, function::status::FunctionStatus,
    status::stored::Condition,
};
use portico_ir::Validity;
use serde::Deserialize;

use crate::{
    World,
    certificates::{self, Age},
    conceal::Values,
    explain::{self, Backend},
    steps,
    tree::Reported,
    world::{as_written, object_of},
};

/// A policy on one target.
#[derive(Clone, PartialEq)]
pub struct Attachment {
    pub policy: ObjectKey,
    pub target: ObjectKey,
    /// A listener, a named rule or a named port.
    pub section: Option<Name>,
}

pub struct Rule {
    pub index: u16,
    pub name: Option<Name>,
    pub matches: Vec<String>,
    pub filters: Vec<String>,
    pub backends: Vec<Backend>,
}

pub struct Endpoint {
    pub address: IpAddr,
    pub pod: Option<Name>,
    pub zone: Option<Name>,
    pub is_ready: bool,
}

pub struct ServedCertificate {
    pub secret: Name,
    pub names: Vec<String>,
    pub validity: Validity,
    pub age: Age,
    /// Each with its Gateway.
    pub listeners: Vec<(ObjectKey, Name)>,
}

pub struct Function {
    /// `None` in files, where functions do not run.
    pub status: Option<FunctionStatus>,
    pub ready_pods: usize,
}

impl World {
    /// The objects that someone wrote, without those that Ingresses are lowered to.
    pub fn written_keys(&self) -> impl Iterator<Item = &ObjectKey> {
        self.items.keys().filter(|key| !key.name.is_lowered())
    }

    pub fn has(&self, key: &ObjectKey) -> bool {
        self.items.contains_key(key)
    }

    /// By `targetRefs`, and by the `ExtensionRef` filters of routes.
    pub fn attachments(&self) -> Vec<Attachment> {
        let mut all = Vec::new();
        for key in self.written_keys() {
            let namespace = &key.name.namespace;
            for target in self.object(key).map_or(&[][..], Object::target_refs) {
                let Some(kind) = Kind::find(&target.group, &target.kind) else {
                    continue;
                };
                let home = if kind.is_namespaced() { namespace } else { &"".into() };
                all.push(Attachment {
                    policy: key.clone(),
                    target: NamespacedName::new(home.clone(), target.name.clone()).of_kind(kind),
                    section: target.section_name.clone(),
                });
            }
            for rule in self.rules(key) {
                let of_backends = rule.backend_refs.iter().flat_map(|backend| &backend.filters);
                for filter in rule.filters.iter().chain(of_backends) {
                    if let Some(reference) = &filter.extension_ref
                        && let Some(kind) = Kind::find(&reference.group, reference.kind.as_deref().unwrap_or_default())
                    {
                        all.push(Attachment {
                            policy: reference.target(namespace).of_kind(kind),
                            target: key.clone(),
                            section: rule.name.clone(),
                        });
                    }
                }
            }
        }
        all
    }

    /// Each with the listener or parent that it is about. That is empty for the object's own.
    pub fn conditions(&self, key: &ObjectKey) -> Vec<(String, Condition)> {
        let status = Reported::of(self, key).common;
        let mut places = vec![(String::new(), status.conditions)];
        for listener in status.listeners {
            places.push((format!("listener {}", listener.name), listener.conditions));
        }
        for parent in status.parents.into_iter().chain(status.ancestors) {
            let mut place = format!("{} {}", parent.reference.kind, parent.reference.name);
            if let Some(section) = &parent.reference.section_name {
                place += &format!(", {section}");
            }
            places.push((place, parent.conditions));
        }
        let mut all = Vec::new();
        for (place, conditions) in places {
            all.extend(conditions.0.into_iter().map(|condition| (place.clone(), condition)));
        }
        all
    }

    /// Those of a route or an Ingress that some Gateway serves.
    pub fn served_rules(&self, key: &ObjectKey) -> Vec<Rule> {
        let mut routes = BTreeMap::new();
        for (ir_key, route) in self.configs.values().flat_map(|config| config.routes()) {
            if ir_key.route_as_written() == [&*key.name.namespace, &*key.name.name, key.kind.name()] {
                routes.insert(object_of(ir_key), route);
            }
        }
        let mut all = Vec::new();
        for (object, route) in routes {
            let hostnames = self.route(&object).filter(|_| as_written(&object) != object);
            let prefix = hostnames
                .and_then(|spec| spec.hostnames.first())
                .map(|host| format!("host {host}, "));
            for rule in route.rules.iter() {
                let describe =
                    |one| prefix.clone().unwrap_or_default() + &steps::describe_match(one, Values::Concealed);
                let written = self.rules(&object).get(usize::from(rule.index));
                let filters = written.iter().flat_map(|rule| &rule.filters);
                all.push(Rule {
                    index: rule.index,
                    name: rule.name.clone(),
                    matches: rule.matches.iter().map(describe).collect(),
                    filters: filters.flat_map(|filter| self.filter_names(&object, filter)).collect(),
                    backends: explain::written_backends(self, &object, rule.index),
                });
            }
        }
        all
    }

    /// A policy that is lowered from an Ingress has no name that its user knows, so its fields stand for it.
    fn filter_names(&self, route: &ObjectKey, filter: &Filter) -> Vec<String> {
        let Some(reference) = &filter.extension_ref else {
            return vec![filter.kind.as_str().into()];
        };
        let policy = reference.target(&route.name.namespace).of_kind(Kind::FilterPolicy);
        match self.manifests.get(&policy).and_then(|own| own.spec.as_object()) {
            Some(fields) => fields.keys().cloned().collect(),
            None => vec![policy.to_string()],
        }
    }

    /// Those of a Service or an XBackend.
    pub fn endpoints_of(&self, owner: &ObjectKey) -> Vec<Endpoint> {
        let mut all = Vec::new();
        for key in self.keys_of(Kind::EndpointSlice) {
            let Some(Object::EndpointSlice(slice)) = self.object(key) else {
                continue;
            };
            let name = if owner.kind == Kind::XBackend {
                &slice.backend
            } else {
                &slice.service
            };
            if key.name.namespace != owner.name.namespace || name.as_ref() != Some(&owner.name.name) {
                continue;
            }
            for endpoint in &slice.endpoints {
                all.push(Endpoint {
                    address: endpoint.address,
                    pod: endpoint.pod.clone(),
                    zone: endpoint.zone.clone(),
                    is_ready: endpoint.ready,
                });
            }
        }
        all
    }

    /// The one that expires first comes first.
    pub fn served_certificates(&self, now: Timestamp) -> Vec<ServedCertificate> {
        let mut by_secret = BTreeMap::new();
        for used in certificates::in_use(self.configs.values().flat_map(|config| &config.resources)) {
            let served = by_secret.entry(used.secret).or_insert_with(|| ServedCertificate {
                secret: used.secret.clone(),
                names: used.certificate.dns_names(),
                validity: used.validity,
                age: used.age(now),
                listeners: Vec::new(),
            });
            if let Some((namespace, name)) = used.listener.gateway.split_once('/') {
                let gateway = NamespacedName::new(namespace, name).of_kind(Kind::Gateway);
                served.listeners.push((gateway, used.listener.name.clone()));
            }
        }
        let mut all: Vec<_> = by_secret.into_values().collect();
        all.sort_by_key(|certificate| certificate.validity.not_after);
        all
    }

    pub fn function(&self, key: &ObjectKey) -> Function {
        let stored = self.items.get(key).and_then(|item| item.status.as_deref());
        let status = stored.map(|stored| FunctionStatus::deserialize(stored).unwrap_or_default());
        let serving = status.as_ref().and_then(|status| status.serving.as_ref());
        let mut pods = Vec::new();
        if let Some(service) = serving.and_then(|serving| serving.service.as_deref()) {
            let service = NamespacedName::new(key.name.namespace.clone(), service);
            let ready = self.endpoints_of(&service.of_kind(Kind::Service)).into_iter();
            pods.extend(ready.filter(|endpoint| endpoint.is_ready).map(|endpoint| endpoint.pod));
        }
        // A dual-stack pod is listed twice.
        pods.sort();
        pods.dedup();
        Function {
            status,
            ready_pods: pods.len(),
        }
    }

    pub fn ingress_hosts(&self, key: &ObjectKey) -> Vec<Name> {
        let Some(Object::Ingress(ingress)) = self.object(key) else {
            return Vec::new();
        };
        let mut hosts: Vec<_> = ingress.spec.rules.iter().map(|rule| rule.host.clone()).collect();
        hosts.retain(|host| !host.is_empty());
        hosts.sort();
        hosts.dedup();
        hosts
    }
}
