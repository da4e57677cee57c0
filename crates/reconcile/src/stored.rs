//! Objects as the API server has them. Reading one never fails, so that no object can stall a watch.

use std::ops::Deref;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Meta;

pub struct Stored<T> {
    pub meta: Meta,
    body: T,
    /// Covers all that we may have set, and no status.
    pub(crate) fingerprint: u128,
}

impl<T: Body> Stored<T> {
    pub fn decode(object: &Value) -> Self {
        let meta = Meta::of(object);
        let settable = json!([
            meta.uid,
            meta.labels,
            meta.annotations,
            meta.owner_references,
            object.get("spec"),
            object.get("automountServiceAccountToken"),
        ]);
        Self {
            meta,
            body: T::decode(object),
            fingerprint: portico_ir::digest(settable.to_string().as_bytes()),
        }
    }
}

impl<T> Deref for Stored<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.body
    }
}

/// What a reconciler reads of a kind, beyond its metadata.
pub trait Body {
    fn decode(object: &Value) -> Self;
}

/// Kubernetes' own kinds.
impl<T: k8s_openapi::Resource + DeserializeOwned + Default> Body for T {
    fn decode(object: &Value) -> Self {
        // The error is left out, since it would quote a Secret's value.
        T::deserialize(object).unwrap_or_else(|_| {
            tracing::warn!(kind = T::KIND, object = %Meta::of(object).key(), "taken as empty, as it cannot be read");
            T::default()
        })
    }
}

/// For a kind of which only the metadata matters.
pub struct Opaque;

impl Body for Opaque {
    fn decode(_: &Value) -> Self {
        Self
    }
}

/// An object of a CRD.
pub struct Custom<Spec, Status> {
    /// The error names the field that could not be read.
    pub spec: Result<Spec, String>,
    /// The default, if there is none that can be read.
    pub status: Status,
    /// The spec as its author wrote it, with none of our defaults.
    pub written: Value,
    pub(crate) stored_status: Value,
}

impl<Spec, Status> Custom<Spec, Status> {
    pub fn has_status(&self) -> bool {
        !self.stored_status.is_null()
    }
}

impl<Spec: DeserializeOwned, Status: DeserializeOwned + Default> Body for Custom<Spec, Status> {
    fn decode(object: &Value) -> Self {
        let written = object.get("spec").cloned().unwrap_or_default();
        let stored_status = object.get("status").cloned().unwrap_or_default();
        Self {
            spec: Spec::deserialize(&written).map_err(|error| format!("spec: {error}")),
            status: Status::deserialize(&stored_status).unwrap_or_default(),
            written,
            stored_status,
        }
    }
}
