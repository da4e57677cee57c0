//! Names and object metadata.

use std::{cmp::Ordering, collections::BTreeMap, fmt, sync::Arc};

use serde::{Deserialize, Deserializer};

use crate::{Kind, acme};

/// A string that is cheap to clone, because names are copied into many keys.
pub type Name = Arc<str>;
pub type Labels = BTreeMap<String, String>;

/// The namespace is empty for cluster-scoped kinds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct NamespacedName {
    pub namespace: Name,
    pub name: Name,
}

impl NamespacedName {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    pub fn of_kind(&self, kind: Kind) -> ObjectKey {
        ObjectKey {
            kind,
            name: self.clone(),
        }
    }

    /// Reads `namespace/name`, as `Display` writes it. `None` for a name with no namespace.
    pub fn parse(text: &str) -> Option<Self> {
        let (namespace, name) = text.split_once('/')?;
        Some(Self::new(namespace, name))
    }
}

impl Ord for NamespacedName {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        // Neighbours in a sorted map mostly share one copy of their namespace, whose text then need not be read.
        if Arc::ptr_eq(&self.namespace, &other.namespace) {
            return self.name.cmp(&other.name);
        }
        (&self.namespace, &self.name).cmp(&(&other.namespace, &other.name))
    }
}

impl PartialOrd for NamespacedName {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Display for NamespacedName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.namespace {
            "" => f.write_str(&self.name),
            namespace => write!(f, "{namespace}/{}", self.name),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectKey {
    pub kind: Kind,
    pub name: NamespacedName,
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub uid: Name,
    pub generation: i64,
    /// RFC 3339 in UTC, so that text order is time order. Empty when the object has none.
    #[serde(deserialize_with = "portico_ir::names::shared")]
    pub creation_timestamp: Name,
    pub deletion_timestamp: Option<Name>,
    /// The uid of the owner that controls it.
    #[serde(rename = "ownerReferences", deserialize_with = "controller")]
    pub controller: Option<Name>,
    #[serde(rename = "annotations", deserialize_with = "acme_annotations")]
    pub acme: Option<Box<acme::Annotations>>,
}

impl Meta {
    /// The issuer that its annotation names.
    pub fn issuer(&self) -> Option<&Name> {
        self.acme.as_ref()?.issuer.as_ref()
    }
}

fn acme_annotations<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Box<acme::Annotations>>, D::Error> {
    let annotations = Option::<acme::Annotations>::deserialize(deserializer)?;
    Ok(annotations
        .filter(|given| *given != acme::Annotations::default())
        .map(Box::new))
}

fn controller<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Name>, D::Error> {
    #[derive(Deserialize)]
    struct OwnerReference {
        uid: Option<Name>,
        controller: Option<bool>,
    }

    let owners = Vec::<OwnerReference>::deserialize(deserializer)?;
    let controller = owners.into_iter().find(|owner| owner.controller == Some(true));
    Ok(controller.and_then(|owner| owner.uid))
}
