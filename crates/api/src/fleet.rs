//! Fleets of proxies, and the names of the objects that run them.

use crate::{Name, NamespacedName, gateway::GatewayClassSpec, parameters::GatewayParametersSpec};

/// Marks an object as a fleet's, and selects its pods. Its value is the objects' name.
pub const PROXY_LABEL: &str = "portico.dev/proxy";

const MAX_LABEL: usize = 63;

/// One workload of proxies, with its Service.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fleet {
    /// Of this Gateway alone.
    Own(NamespacedName),
    /// Of all the Gateways of a class. It runs in the namespace of the class's parameters.
    Shared { class: Name, namespace: Name },
}

impl Fleet {
    /// The class's, if its parameters ask for one.
    pub fn shared_by(name: &str, class: &GatewayClassSpec, parameters: &GatewayParametersSpec) -> Option<Self> {
        if parameters.deployment.shared != Some(true) {
            return None;
        }
        Self::of_class(name, class)
    }

    /// The one that the class would have.
    pub fn of_class(name: &str, class: &GatewayClassSpec) -> Option<Self> {
        Some(Self::Shared {
            class: name.into(),
            namespace: class.parameters()?.namespace,
        })
    }

    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Shared { .. })
    }

    pub fn namespace(&self) -> &Name {
        match self {
            Self::Own(gateway) => &gateway.namespace,
            Self::Shared { namespace, .. } => namespace,
        }
    }

    /// Names the config that its proxies get. A shared fleet's sorts before those of its Gateways.
    pub fn scope(&self) -> Name {
        match self {
            Self::Own(gateway) => portico_ir::names::share(&gateway.to_string()),
            Self::Shared { class, namespace } => format!("(shared) {namespace} {class}").into(),
        }
    }

    /// The name that all its objects have.
    pub fn objects(&self) -> NamespacedName {
        let name = match self {
            Self::Own(gateway) => service_name(&gateway.name, "portico"),
            Self::Shared { class, .. } => service_name(class, "fleet"),
        };
        NamespacedName::new(self.namespace().clone(), name)
    }
}

/// A name that a Service may have. Hashed names end differently from plain ones, so the two cannot meet.
fn service_name(owner: &str, suffix: &str) -> String {
    let plain = format!("{owner}-{suffix}");
    if plain.len() <= MAX_LABEL && !owner.contains('.') && owner.starts_with(|c: char| c.is_ascii_lowercase()) {
        return plain;
    }
    let readable = owner
        .trim_start_matches(|c: char| !c.is_ascii_lowercase())
        .replace('.', "-");
    let hash = portico_ir::digest(owner.as_bytes()) as u64;
    format!("{readable:.38}-{suffix}-{hash:016x}")
        .trim_start_matches('-')
        .to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_valid_and_distinct() {
        let long = "a".repeat(252);
        let mut names = Vec::new();
        for owner in [
            "edge",
            "edge-fleet",
            "a.b",
            "a-b",
            "1a",
            "2a",
            "123",
            &format!("{long}a"),
            &format!("{long}b"),
        ] {
            let shared = Fleet::Shared {
                class: owner.into(),
                namespace: "ns".into(),
            };
            for fleet in [Fleet::Own(NamespacedName::new("ns", owner)), shared] {
                let name = fleet.objects().name;
                assert!(
                    name.len() <= MAX_LABEL && name.starts_with(char::is_lowercase),
                    "{name}"
                );
                assert!(!name.contains('.') && !names.contains(&name), "{name}");
                names.push(name);
            }
        }
        assert_eq!(names[..2], ["edge-portico".into(), "edge-fleet".into()]);
    }
}
