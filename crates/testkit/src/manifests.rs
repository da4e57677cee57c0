//! Short ways to write objects. A name may be `namespace/name`, and the rest is YAML in flow style.

use std::net::SocketAddr;

use serde_json::json;

use crate::pki::Pair;

pub fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    let metadata = match name.split_once('/') {
        Some((namespace, name)) => json!({"namespace": namespace, "name": name}),
        None => json!({"name": name}),
    };
    format!("---\napiVersion: {api_version}\nkind: {kind}\nmetadata: {metadata}\n{rest}\n")
}

/// An object of Gateway API.
pub fn spec(kind: &str, name: &str, fields: &str) -> String {
    object(
        "gateway.networking.k8s.io/v1",
        kind,
        name,
        &format!("spec: {{{}}}", fields.replace('\n', " ")),
    )
}

/// An object of Gateway API's experimental group.
pub fn experimental(kind: &str, name: &str, fields: &str) -> String {
    spec(kind, name, fields).replacen(
        "gateway.networking.k8s.io/v1",
        "gateway.networking.x-k8s.io/v1alpha1",
        1,
    )
}

/// The Gateway `edge`.
pub fn gateway(listeners: &str, more: &str) -> String {
    spec(
        "Gateway",
        "edge",
        &format!("gatewayClassName: portico, listeners: [{listeners}], {more}"),
    )
}

/// A route on the Gateway `edge`.
pub fn route(kind: &str, name: &str, fields: &str) -> String {
    spec(kind, name, &format!("parentRefs: [{{name: edge}}], {fields}"))
}

/// A route on a Service. `parent` is its name, and any further fields of the reference.
pub fn mesh_route(kind: &str, name: &str, parent: &str, rules: &str) -> String {
    spec(
        kind,
        name,
        &format!("parentRefs: [{{group: '', kind: Service, name: {parent}}}], rules: [{rules}]"),
    )
}

pub fn http_route(name: &str, rules: &str) -> String {
    route("HTTPRoute", name, &format!("rules: [{rules}]"))
}

/// The `backendRefs` of a rule, for port 80 of one Service.
pub fn to(service: &str) -> String {
    format!("backendRefs: [{{name: {service}, port: 80}}]")
}

/// A Service with port 80, and a slice for each endpoint.
pub fn service(name: &str, endpoints: &[SocketAddr]) -> String {
    service_with(name, "", endpoints)
}

pub fn service_with(name: &str, port_fields: &str, endpoints: &[SocketAddr]) -> String {
    let spec = format!("spec: {{ports: [{{port: 80, {port_fields}}}]}}");
    let mut manifest = object("v1", "Service", name, &spec);
    for (index, endpoint) in endpoints.iter().enumerate() {
        let family = if endpoint.is_ipv4() { "IPv4" } else { "IPv6" };
        let address = endpoint.ip();
        let port = endpoint.port();
        let rest =
            format!("addressType: {family}\nports: [{{port: {port}}}]\nendpoints: [{{addresses: ['{address}']}}]");
        manifest += &slice(&format!("{name}-{index}"), name, &rest);
    }
    manifest
}

pub fn slice(name: &str, service: &str, rest: &str) -> String {
    let labels = json!({"kubernetes.io/service-name": service.rsplit('/').next()});
    object("discovery.k8s.io/v1", "EndpointSlice", name, rest).replacen(
        "metadata: {",
        &format!("metadata: {{\"labels\": {labels}, "),
        1,
    )
}

pub fn secret(name: &str, pair: &Pair) -> String {
    let data = json!({"tls.crt": pair.certificate, "tls.key": pair.key});
    object(
        "v1",
        "Secret",
        name,
        &format!("type: kubernetes.io/tls\nstringData: {data}"),
    )
}

pub fn ca_bundle(name: &str, pem: &str) -> String {
    object("v1", "ConfigMap", name, &format!("data: {}", json!({"ca.crt": pem})))
}

/// Gives the first object of `manifest` a creation time in that year.
pub fn created(year: u16, manifest: &str) -> String {
    manifest.replacen(
        "metadata: {",
        &format!("metadata: {{\"creationTimestamp\": \"{year}-01-01T00:00:00Z\", "),
        1,
    )
}

/// Gives the first object of `manifest` these annotations.
pub fn annotated(annotations: &serde_json::Value, manifest: &str) -> String {
    manifest.replacen(
        "metadata: {",
        &format!("metadata: {{\"annotations\": {annotations}, "),
        1,
    )
}

/// One of Portico's policies. `target` is `Kind/name` or `Kind/name#section`, or empty for none.
pub fn policy(kind: &str, name: &str, target: &str, fields: &str) -> String {
    let mut targets = Vec::new();
    if let Some((target_kind, target_name)) = target.split_once('/') {
        targets.push(target_ref(target_kind, target_name));
    }
    own(kind, name, &format!("targetRefs: {}, {fields}", json!(targets)))
}

fn target_ref(kind: &str, name: &str) -> serde_json::Value {
    let group = if kind == "Service" {
        ""
    } else {
        "gateway.networking.k8s.io"
    };
    match name.split_once('#') {
        Some((name, section)) => json!({"group": group, "kind": kind, "name": name, "sectionName": section}),
        None => json!({"group": group, "kind": kind, "name": name}),
    }
}

/// One of Portico's other kinds.
pub fn own(kind: &str, name: &str, fields: &str) -> String {
    object(
        "portico.dev/v1alpha1",
        kind,
        name,
        &format!("spec: {{{}}}", fields.replace('\n', " ")),
    )
}

/// A CRD that stores anything. It takes another product's place only so far as to show what is rendered for it.
pub fn any_crd(group: &str, version: &str, kind: &str) -> String {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let version = json!({"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("{plural}.{group}"),
        &format!("spec: {spec}"),
    )
}

/// A Secret with one entry.
pub fn opaque(name: &str, content: &str) -> String {
    object(
        "v1",
        "Secret",
        name,
        &format!("stringData: {}", json!({"entry": content})),
    )
}
