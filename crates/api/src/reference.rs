//! References between objects, and the grants that let them cross namespaces.

use portico_ir::names::{share, shared, shared_option};
use serde::{Deserialize, Serialize};

use crate::{GROUP, Kind, Name, NamespacedName, ObjectKey};

/// A reference to a Secret, ConfigMap, Service, parameters object or extension. Which kind is meant when none is
/// given depends on where it stands.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Reference {
    #[serde(deserialize_with = "shared")]
    pub group: Name,
    #[serde(deserialize_with = "shared_option")]
    pub kind: Option<Name>,
    pub namespace: Option<Name>,
    pub name: Name,
    pub port: Option<u16>,
    pub section_name: Option<Name>,
}

impl Reference {
    /// Whether this refers to `kind`, taking that to be the default.
    pub fn is(&self, kind: Kind) -> bool {
        kind.is(&self.group, self.kind.as_deref().unwrap_or(kind.name()))
    }

    /// For messages.
    pub fn qualified_kind(&self, default: Kind) -> String {
        describe_kind(&self.group, self.kind.as_deref().unwrap_or(default.name()))
    }

    pub fn target(&self, local: &Name) -> NamespacedName {
        NamespacedName::new(self.namespace.as_ref().unwrap_or(local).clone(), self.name.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ParentReference {
    #[serde(deserialize_with = "shared")]
    pub group: Name,
    #[serde(deserialize_with = "shared")]
    pub kind: Name,
    #[serde(deserialize_with = "shared_option", skip_serializing_if = "Option::is_none")]
    pub namespace: Option<Name>,
    #[serde(deserialize_with = "shared")]
    pub name: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub section_name: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
}

impl Default for ParentReference {
    fn default() -> Self {
        Self {
            group: share(GROUP),
            kind: share(Kind::Gateway.name()),
            namespace: None,
            name: Name::default(),
            section_name: None,
            port: None,
        }
    }
}

impl ParentReference {
    pub fn to_gateway(gateway: &NamespacedName) -> Self {
        Self {
            namespace: Some(gateway.namespace.clone()),
            name: gateway.name.clone(),
            ..Self::default()
        }
    }

    pub fn target(&self, local: &Name) -> NamespacedName {
        NamespacedName::new(self.namespace.as_ref().unwrap_or(local).clone(), self.name.clone())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct ReferenceGrantSpec {
    pub from: Vec<GrantFrom>,
    pub to: Vec<GrantTo>,
}

impl ReferenceGrantSpec {
    /// Whether objects of this kind and namespace may refer to the target. The grant must be in the target's namespace.
    pub fn permits(&self, kind: Kind, namespace: &str, target: &ObjectKey) -> bool {
        let is_source = |from: &GrantFrom| kind.is(&from.group, &from.kind) && &*from.namespace == namespace;
        let is_target = |to: &GrantTo| {
            target.kind.is(&to.group, &to.kind) && to.name.as_ref().is_none_or(|only| *only == target.name.name)
        };
        self.from.iter().any(is_source) && self.to.iter().any(is_target)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct GrantFrom {
    pub group: Name,
    pub kind: Name,
    pub namespace: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct GrantTo {
    pub group: Name,
    pub kind: Name,
    pub name: Option<Name>,
}

/// Names a kind that does not fit, so that a wrong group or a wrong case is not taken for a wrong kind.
pub fn describe_kind(group: &str, kind: &str) -> String {
    let written = if group.is_empty() {
        kind.to_owned()
    } else {
        format!("{kind}.{group}")
    };
    match Kind::ALL
        .into_iter()
        .find(|known| known.name().eq_ignore_ascii_case(kind))
    {
        Some(meant) if meant.name() != kind => format!("{written} (the kind is spelt {meant})"),
        Some(meant) if meant.group() != group => format!("{written} (its group must be \"{}\")", meant.group()),
        _ => written,
    }
}
