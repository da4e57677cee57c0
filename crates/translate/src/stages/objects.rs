//! Typed reads of the input objects, and writes of the output.

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey, Resource,
    core::Service,
    gateway::{FromNamespaces, GatewaySpec, Namespaces},
    route::RouteSpec,
    status::{Detail, Status},
};
use portico_ir as ir;

use crate::{
    Mode,
    engine::{Cx, Emission},
};

impl<'a> Cx<'a> {
    pub(super) fn object(&self, key: &ObjectKey) -> Option<&'a Object> {
        self.get(&self.db.objects, key).map(Box::as_ref)
    }

    pub(super) fn gateway(&self, name: &NamespacedName) -> Option<&'a Resource<GatewaySpec>> {
        if let Object::Gateway(gateway) = self.object(&name.of_kind(Kind::Gateway))? {
            Some(gateway)
        } else {
            None
        }
    }

    pub(super) fn route(&self, key: &ObjectKey) -> Option<&'a Resource<RouteSpec>> {
        if let Object::Route(route) = self.object(key)? {
            Some(route)
        } else {
            None
        }
    }

    pub(super) fn service(&self, name: &NamespacedName) -> Option<&'a Service> {
        if let Object::Service(service) = self.object(&name.of_kind(Kind::Service))? {
            Some(service)
        } else {
            None
        }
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
                let object = self.object(&NamespacedName::new("", namespace.clone()).of_kind(Kind::Namespace));
                selector.matches(|label| match object {
                    // The API server sets this label. In files, the Namespace may not even be written down.
                    _ if label == "kubernetes.io/metadata.name" => Some(namespace),
                    Some(Object::Namespace(object)) => object.labels.get(label).map(String::as_str),
                    _ => None,
                })
            }
            _ => false,
        }
    }

    pub(super) fn emit_resource(&self, gateway: &NamespacedName, kind: ir::Kind, name: Name, resource: ir::Resource) {
        self.emit(Emission::Resource(
            ir::Key {
                gateway: crate::gateway_name(gateway),
                kind,
                name,
            },
            resource,
        ));
    }

    pub(super) fn emit_status(&self, key: &ObjectKey, generation: i64, detail: Detail) {
        self.emit(Emission::Status(key.clone(), Status { generation, detail }.into()));
    }
}
