//! The metadata that all objects have.

use std::ops::Deref;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::ObjectMeta;
use portico_api::{Kind, Labels, NamespacedName};
use serde::Deserialize;
use serde_json::Value;

/// An annotation. It stands for an owner reference on an object in another namespace than its owner's.
pub const OWNER: &str = "portico.dev/owner-uid";

const MAX_LABEL: usize = 63;

#[derive(Clone, Debug, Default)]
pub struct Meta(pub ObjectMeta);

impl Deref for Meta {
    type Target = ObjectMeta;

    fn deref(&self) -> &ObjectMeta {
        &self.0
    }
}

impl Meta {
    pub fn of(object: &Value) -> Self {
        Self(ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default())
    }

    pub fn key(&self) -> NamespacedName {
        NamespacedName::new(portico_ir::names::share(self.namespace()), self.name())
    }

    pub fn name(&self) -> &str {
        self.name.as_deref().unwrap_or_default()
    }

    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or_default()
    }

    pub fn uid(&self) -> &str {
        self.uid.as_deref().unwrap_or_default()
    }

    pub fn generation(&self) -> i64 {
        self.generation.unwrap_or_default()
    }

    pub fn created(&self) -> Option<Timestamp> {
        self.creation_timestamp.as_ref().map(|time| time.0)
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.as_ref()?.get(key).map(String::as_str)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.as_ref()?.get(key).map(String::as_str)
    }

    pub fn controller(&self) -> Option<&OwnerReference> {
        let mut owners = self.owner_references.iter().flatten();
        owners.find(|owner| owner.controller == Some(true))
    }

    pub fn is_controlled_by(&self, uid: &str) -> bool {
        self.controller().is_some_and(|owner| owner.uid == uid)
    }

    /// The uid of its controller, or else of its owner in another namespace.
    pub fn owner(&self) -> Option<&str> {
        self.controller().map(|owner| &*owner.uid).or(self.annotation(OWNER))
    }

    /// The name of its controller, if that is of this kind.
    pub fn parent(&self, kind: Kind) -> Option<NamespacedName> {
        let owner = self.controller().filter(|owner| owner.kind == kind.name())?;
        Some(self.neighbour(&owner.name))
    }

    /// The name of another object in its namespace.
    pub fn neighbour(&self, name: &str) -> NamespacedName {
        NamespacedName::new(self.namespace(), name)
    }

    /// The metadata of an object that this one controls. `kind` is this one's.
    pub fn child(&self, kind: Kind, name: &str, labels: Labels) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            namespace: self.namespace.clone(),
            labels: Some(labels),
            owner_references: Some(vec![controlled_by(kind, self.name(), self.uid())]),
            ..ObjectMeta::default()
        }
    }
}

pub fn controlled_by(kind: Kind, name: &str, uid: &str) -> OwnerReference {
    OwnerReference {
        api_version: kind.api_version(kind.versions()[0]),
        kind: kind.name().into(),
        name: name.into(),
        uid: uid.into(),
        controller: Some(true),
        ..OwnerReference::default()
    }
}

/// An object's name can be longer than a label's value.
pub fn label_value(name: &str) -> &str {
    name[..name.floor_char_boundary(MAX_LABEL)].trim_matches(|c: char| !c.is_ascii_alphanumeric())
}
