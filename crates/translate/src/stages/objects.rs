//! Typed reads of the input objects, and writes of the output.

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey, Resource, Unread,
    backend::XBackendSpec,
    core::{EndpointSlice, Namespace, Service},
    gateway::{FromNamespaces, GatewaySpec, Namespaces},
    route::RouteSpec,
    status::{Detail, Status},
};
use portico_ir as ir;

use crate::{
    Bundle, Mode,
    engine::{Cx, Emission},
};

impl<'a> Cx<'a> {
    pub(super) fn object(&self, key: &ObjectKey) -> Option<&'a Object> {
        let lowered = || Some(&*self.get(&self.db.lowered, key)?.object);
        match &self.settings.ingress {
            Some(_) if key.name.is_lowered() => lowered(),
            // In files, the Gateway for Ingresses may be made up.
            Some(_) if key.kind == Kind::Gateway && !self.in_cluster() => {
                self.get(&self.db.objects, key).map(AsRef::as_ref).or_else(lowered)
            }
            _ => self.get(&self.db.objects, key).map(AsRef::as_ref),
        }
    }

    pub(super) fn gateway(&self, name: &NamespacedName) -> Option<&'a Resource<GatewaySpec>> {
        match self.object(&name.of_kind(Kind::Gateway))? {
            Object::Gateway(gateway) => Some(gateway),
            _ => None,
        }
    }

    pub(super) fn route(&self, key: &ObjectKey) -> Option<&'a Resource<RouteSpec>> {
        match self.object(key)? {
            Object::Route(route) => Some(route),
            _ => None,
        }
    }

    pub(super) fn service(&self, name: &NamespacedName) -> Option<&'a Service> {
        match self.object(&name.of_kind(Kind::Service))? {
            Object::Service(service) => Some(service),
            _ => None,
        }
    }

    pub(super) fn namespace(&self, name: &Name) -> Option<&'a Namespace> {
        match self.object(&NamespacedName::new("", name.clone()).of_kind(Kind::Namespace))? {
            Object::Namespace(namespace) => Some(namespace),
            _ => None,
        }
    }

    /// Those of a Service, or of an XBackend under the name in their label.
    pub(super) fn slices(&self, owner: &ObjectKey) -> Vec<&'a EndpointSlice> {
        let mut slices = Vec::new();
        for name in self.members(&self.db.slices, owner) {
            let key = NamespacedName::new(owner.name.namespace.clone(), name.clone()).of_kind(Kind::EndpointSlice);
            if let Some(Object::EndpointSlice(slice)) = self.object(&key) {
                slices.push(slice.as_ref());
            }
        }
        slices
    }

    pub(super) fn xbackend(&self, name: &NamespacedName) -> Option<&'a Resource<XBackendSpec>> {
        match self.object(&name.of_kind(Kind::XBackend))? {
            Object::XBackend(backend) => Some(backend),
            _ => None,
        }
    }

    /// Files have none.
    pub(super) fn bundle(&self) -> Option<&'a Bundle> {
        self.get(&self.db.bundle, &())
    }

    /// Says why a Secret or a ConfigMap is not at hand, and takes note if that may only be for now.
    pub(super) fn absence(&self, key: &ObjectKey) -> String {
        if self.is_awaited(key) {
            self.note_unread();
        }
        match self.object(key) {
            Some(Object::Unread(Unread::Pending)) => format!("{key} has not been read yet"),
            Some(Object::Unread(Unread::Failing(cause) | Unread::Refused(cause))) => {
                format!("{key} cannot be read: {cause}")
            }
            _ => format!("{key} does not exist"),
        }
    }

    pub(super) fn is_awaited(&self, key: &ObjectKey) -> bool {
        matches!(
            self.object(key),
            Some(Object::Unread(Unread::Pending | Unread::Failing(_)))
        )
    }

    pub(super) fn in_cluster(&self) -> bool {
        self.settings.mode == Mode::Cluster
    }

    /// Whether `allowed`, written in namespace `home`, takes in `namespace`.
    pub(super) fn admits(&self, allowed: &Namespaces, default: FromNamespaces, home: &Name, namespace: &Name) -> bool {
        match (allowed.from.as_ref().unwrap_or(&default), &allowed.selector) {
            (FromNamespaces::All, _) => true,
            (FromNamespaces::Same, _) => home == namespace,
            (FromNamespaces::Selector, Some(selector)) => {
                let object = self.namespace(namespace);
                selector.matches(|label| match object {
                    // The API server sets this label. In files, the Namespace may not even be written down.
                    _ if label == "kubernetes.io/metadata.name" => Some(namespace),
                    Some(object) => object.labels.get(label).map(String::as_str),
                    _ => None,
                })
            }
            _ => false,
        }
    }

    pub(super) fn emit_resource(&self, gateway: &NamespacedName, kind: ir::Kind, name: Name, resource: ir::Resource) {
        self.emit(Emission::Resource(resource_key(gateway, kind, name), resource));
    }

    /// Has each proxy keep whatever version of the resource it has.
    pub(super) fn hold(&self, gateway: &NamespacedName, kind: ir::Kind, name: Name) {
        self.emit(Emission::Held(resource_key(gateway, kind, name)));
    }

    pub(super) fn emit_status(&self, key: &ObjectKey, generation: i64, detail: Detail) {
        let status = Status { generation, detail };
        if key.name.is_lowered() {
            super::ingress::note_problems(self, key, &status);
            if !self.settings.shows_lowered {
                return;
            }
        }
        self.emit(Emission::Status(key.clone(), status.into()));
    }
}

fn resource_key(gateway: &NamespacedName, kind: ir::Kind, name: Name) -> ir::Key {
    ir::Key {
        gateway: crate::gateway_name(gateway),
        kind,
        name,
    }
}

/// Whether one of an administrator's patterns takes in the namespace. A pattern may end with `*`.
pub(super) fn is_listed(patterns: &[Name], namespace: &str) -> bool {
    patterns.iter().any(|pattern| match pattern.strip_suffix('*') {
        Some(start) => namespace.starts_with(start),
        None => **pattern == *namespace,
    })
}
