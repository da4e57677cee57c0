//! Kubernetes' own kinds. Fields that Portico does not read are known by name only.

use std::net::IpAddr;

use portico_api::{Kind, core::decode_base64};
use serde_json::Value;

use super::names::{annotations, domain, labels, namespace, object_name, port};
use crate::schema::{
    Format, Schema, Violation, any, boolean, choice, formatted, ignored, int_or_text, items, list, map, object, text,
    violation,
};

static TIME: Format = Format::new(
    "time",
    "write it like 2026-01-31T09:00:00Z",
    r"[0-9]{4}(-[0-9]{2}){2}T[0-9:.]{8,18}(Z|[+-][0-9:]{5})",
);

pub(super) fn metadata(kind: Kind) -> Schema {
    let name = match kind {
        Kind::Service | Kind::Namespace => namespace(),
        // It may begin with its signer's, with colons.
        Kind::ClusterTrustBundle => object_name(),
        _ => domain(),
    };
    object([
        ("name", name.required()),
        (
            "namespace",
            if kind.is_namespaced() {
                namespace().or("default")
            } else {
                ignored()
            },
        ),
        ("labels", labels()),
        ("annotations", annotations(text())),
        ("creationTimestamp", formatted(&TIME, 64)),
        ("generation", crate::schema::int(0, i32::MAX).or(1)),
        ("uid", text()),
        ("managedFields", ignored()),
        ("ownerReferences", list(any())),
    ])
    .and_unread("generateName resourceVersion selfLink deletionTimestamp deletionGracePeriodSeconds")
    .and_unread("finalizers")
}

fn any_port() -> Schema {
    object([
        ("name", text()),
        ("protocol", choice(&["TCP", "UDP", "SCTP"]).or("TCP")),
        ("appProtocol", text()),
    ])
}

pub(super) fn service() -> Schema {
    let port = any_port().with([
        ("port", port().required()),
        ("targetPort", int_or_text()),
        ("nodePort", any()),
    ]);
    object([
        (
            "type",
            choice(&["ClusterIP", "NodePort", "LoadBalancer", "ExternalName"]),
        ),
        ("externalName", text().max(254)),
        ("ports", list(port).unique(&["name"]).unique(&["port", "protocol"])),
        ("selector", labels()),
        ("clusterIP", text()),
        ("clusterIPs", list(text())),
        ("ipFamilies", list(choice(&["IPv4", "IPv6"]))),
    ])
    .and_unread("externalIPs ipFamilyPolicy sessionAffinity sessionAffinityConfig")
    .and_unread("loadBalancerIP loadBalancerSourceRanges loadBalancerClass allocateLoadBalancerNodePorts")
    .and_unread("externalTrafficPolicy internalTrafficPolicy trafficDistribution healthCheckNodePort")
    .and_unread("publishNotReadyAddresses")
    .forbid(
        |spec| spec["type"] == "ExternalName" && spec["externalName"].as_str().is_none_or(str::is_empty),
        [
            "externalName",
            "required when type is ExternalName",
            "add the backend's DNS name",
        ],
    )
    .forbid(
        |spec| spec["type"] != "ExternalName" && spec["clusterIP"] != "None" && items(&spec["ports"]).is_empty(),
        ["ports", "required, but missing", "add the port that routes refer to"],
    )
}

pub(super) fn endpoint_slice(base: Schema) -> Schema {
    let conditions = object(["ready", "serving", "terminating"].map(|name| (name, boolean())));
    let endpoint = object([
        ("addresses", list(text()).min(1).max(100).required()),
        ("conditions", conditions),
    ])
    .and_unread("hostname targetRef deprecatedTopology nodeName zone hints");
    base.with([
        ("addressType", choice(&["IPv4", "IPv6", "FQDN"]).required()),
        ("endpoints", list(endpoint).max(1000)),
        ("ports", list(any_port().with([("port", port())])).unique(&["name"])),
    ])
    .rule(addresses_fit_their_type)
}

fn addresses_fit_their_type(slice: &Value) -> Vec<Violation> {
    let family = slice["addressType"].as_str().unwrap_or_default();
    let fits = |address: &Value| match address.as_str().and_then(|address| address.parse::<IpAddr>().ok()) {
        Some(address) => family == if address.is_ipv4() { "IPv4" } else { "IPv6" },
        None => family == "FQDN",
    };
    let wrong = items(&slice["endpoints"])
        .iter()
        .enumerate()
        .filter(|(_, e)| !items(&e["addresses"]).iter().all(fits));
    let advice = "write an address with no port; for a DNS name, use an ExternalName Service";
    wrong
        .map(|(at, _)| {
            violation(
                format!("endpoints/{at}/addresses"),
                format!("not an {family} address"),
                advice,
            )
        })
        .collect()
}

fn base64() -> Schema {
    text().forbid(
        |value| value.as_str().and_then(decode_base64).is_none(),
        [
            "",
            "not valid base64",
            "encode it; a Secret takes plain text under stringData",
        ],
    )
}

pub(super) fn secret(base: Schema) -> Schema {
    let data = [("data", map(None, base64())), ("stringData", map(None, text()))];
    base.with(data)
        .with([("type", text()), ("immutable", boolean())])
        .forbid(
            |secret| {
                let lacks = |key: &&str| secret["data"][key].is_null() && secret["stringData"][key].is_null();
                secret["type"] == "kubernetes.io/tls" && ["tls.crt", "tls.key"].iter().any(lacks)
            },
            [
                "data",
                "a kubernetes.io/tls Secret needs tls.crt and tls.key",
                "add the missing entry",
            ],
        )
}

pub(super) fn config_map(base: Schema) -> Schema {
    base.with([
        ("data", map(None, text())),
        ("binaryData", map(None, base64())),
        ("immutable", boolean()),
    ])
}
