//! Short ways to write objects. A name may be `namespace/name`, and the rest is YAML in flow style.

use std::net::SocketAddr;

use serde_json::json;

use crate::pki::Pair;

pub fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    let metadata = name.split_once('/').map_or(
        json!({"name": name}),
        |(namespace, name)| json!({"namespace": namespace, "name": name}),
    );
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
    let slices = endpoints.iter().enumerate().map(|(at, endpoint)| {
        let family = if endpoint.is_ipv4() { "IPv4" } else { "IPv6" };
        let address = endpoint.ip();
        let port = endpoint.port();
        slice(
            &format!("{name}-{at}"),
            name,
            &format!("addressType: {family}\nports: [{{port: {port}}}]\nendpoints: [{{addresses: ['{address}']}}]"),
        )
    });
    object(
        "v1",
        "Service",
        name,
        &format!("spec: {{ports: [{{port: 80, {port_fields}}}]}}"),
    ) + &slices.collect::<String>()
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
    let targets = target.split_once('/').map(|(kind, rest)| {
        let (name, section) = rest
            .split_once('#')
            .map_or((rest, None), |(name, section)| (name, Some(section)));
        let group = if kind == "Service" {
            ""
        } else {
            "gateway.networking.k8s.io"
        };
        let mut target = json!({"group": group, "kind": kind, "name": name});
        section
            .iter()
            .for_each(|section| target["sectionName"] = json!(section));
        target
    });
    let spec = format!(
        "spec: {{targetRefs: {}, {}}}",
        json!(targets.as_slice()),
        fields.replace('\n', " ")
    );
    object("portico.dev/v1alpha1", kind, name, &spec)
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
