//! A wanted status as the API's JSON, without `lastTransitionTime`.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::{Address, Condition, Detail, ListenerStatus, ParentStatus, Status, stored::Truth};
use crate::{CONTROLLER_NAME, GROUP, Name, TENANT_CONTROLLER_NAME};

impl Status {
    pub fn to_json(&self) -> Value {
        match &self.detail {
            Detail::GatewayClass {
                conditions,
                supported_features,
            } => {
                let features: Value = supported_features.iter().map(|name| json!({"name": name})).collect();
                json!({"conditions": self.conditions_json(conditions), "supportedFeatures": features})
            }
            Detail::Gateway {
                conditions,
                listeners,
                addresses,
                listener_sets,
            } => json!({
                "conditions": self.conditions_json(conditions),
                "listeners": self.listeners_json(listeners),
                "addresses": addresses.iter().map(address_json).collect::<Value>(),
                "attachedListenerSets": listener_sets,
            }),
            Detail::ListenerSet { conditions, listeners } => json!({
                "conditions": self.conditions_json(conditions),
                "listeners": self.listeners_json(listeners),
            }),
            Detail::Route { parents } | Detail::OldBackend { parents } => {
                json!({"parents": self.entries_json("parentRef", parents)})
            }
            Detail::Ingress(status) => ingress_json(status.addresses.as_deref()),
            Detail::Policy { ancestors } => json!({"ancestors": self.entries_json("ancestorRef", ancestors)}),
        }
    }

    fn conditions_json(&self, conditions: &[Condition]) -> Value {
        let to_json = |condition: &Condition| {
            json!({
                "type": condition.kind.as_str(),
                "status": Truth::from(condition.status),
                "reason": condition.reason.as_str(),
                "message": condition.message,
                "observedGeneration": self.generation,
            })
        };
        conditions.iter().map(to_json).collect()
    }

    fn listeners_json(&self, listeners: &[ListenerStatus]) -> Value {
        let mut all = Vec::new();
        for listener in listeners {
            let kinds = listener.supported_kinds.iter();
            all.push(json!({
                "name": listener.name,
                "supportedKinds": kinds.map(|kind| json!({"group": GROUP, "kind": kind.name()})).collect::<Value>(),
                "attachedRoutes": listener.attached_routes,
                "conditions": self.conditions_json(&listener.conditions),
            }));
        }
        all.into()
    }

    fn entries_json(&self, reference_field: &str, entries: &[ParentStatus]) -> Value {
        let mut all = Vec::new();
        for entry in entries {
            all.push(json!({
                reference_field: entry.reference,
                "controllerName": if entry.is_tenants { TENANT_CONTROLLER_NAME } else { CONTROLLER_NAME },
                "conditions": self.conditions_json(&entry.conditions),
            }));
        }
        all.into()
    }
}

fn ingress_json(addresses: Option<&[Name]>) -> Value {
    // Until Portico has an address, the one that is there may well be what DNS points to.
    let Some(addresses @ [_, ..]) = addresses else {
        return json!({});
    };
    let mut entries = Vec::new();
    for address in addresses {
        let field = if address.parse::<IpAddr>().is_ok() {
            "ip"
        } else {
            "hostname"
        };
        entries.push(json!({field: address}));
    }
    json!({"loadBalancer": {"ingress": entries}})
}

fn address_json(address: &Address) -> Value {
    let is_ip = address.value.parse::<IpAddr>().is_ok();
    let mut json = json!({"type": if is_ip { "IPAddress" } else { "Hostname" }, "value": address.value});
    if let Some(routability) = &address.routability {
        json["routability"] = routability.as_str().into();
    }
    json
}
