//! The objects that a tenant owns.

use portico_api::{
    Kind, PORTICO_GROUP,
    tenant::{
        CERTIFICATES_BY_HOSTNAME, CHALLENGE_PATH, GATEWAY_LABEL, HTTP_LISTENER, IssuerRef,
        plan::{Certificate, Layout, Listener, Tls},
        redirect_name,
    },
};
use portico_reconcile::json::{child_of, text};
use serde_json::{Value, json};

/// Marks an object as a tenant's. Its value is the tenant's name.
pub(crate) const TENANT_LABEL: &str = "portico.dev/tenant";
/// On the objects that answer a challenge: the Secret that the order is for.
pub(crate) const CERTIFICATE: &str = "portico.dev/certificate";

pub(crate) fn metadata(tenant: &Value, name: &str) -> Value {
    let labels = json!({TENANT_LABEL: tenant["metadata"]["name"], "app.kubernetes.io/managed-by": "portico"});
    child_of(tenant, Kind::TenantGateway, name, labels)
}

fn name(tenant: &Value) -> &str {
    text(&tenant["metadata"]["name"])
}

pub(crate) fn gateway(tenant: &Value, layout: &Layout) -> Value {
    let home = &tenant["metadata"]["namespace"];
    let listener = |Listener {
                        name,
                        port,
                        hostname,
                        tls,
                        is_shared,
                    }: &Listener| {
        let (protocol, kind, tls) = match tls {
            Tls::None => ("HTTP", "HTTPRoute", Value::Null),
            Tls::Secret(secret) => (
                "HTTPS",
                "HTTPRoute",
                json!({"mode": "Terminate", "certificateRefs": [{"name": secret}]}),
            ),
            Tls::ByHostname => (
                "HTTPS",
                "HTTPRoute",
                json!({"mode": "Terminate", "options": {CERTIFICATES_BY_HOSTNAME: "true"}}),
            ),
            Tls::Passthrough => ("TLS", "TLSRoute", json!({"mode": "Passthrough"})),
        };
        let namespaces = match is_shared {
            true => json!({"from": "Selector", "selector": {"matchLabels": {GATEWAY_LABEL: home}}}),
            false => json!({"from": "Same"}),
        };
        let allowed = json!({"namespaces": namespaces, "kinds": [{"kind": kind}]});
        json!({"name": name, "port": port, "protocol": protocol, "hostname": hostname, "tls": tls, "allowedRoutes": allowed})
    };
    let listeners: Value = layout.listeners.iter().map(listener).collect();
    let mut metadata = metadata(tenant, name(tenant));
    metadata["labels"][GATEWAY_LABEL] = home.clone();
    json!({"metadata": metadata, "spec": {"gatewayClassName": layout.class, "listeners": listeners}})
}

fn on_port_80(tenant: &Value, metadata: Value, hostnames: Value, rule: Value) -> Value {
    let parent = json!({"name": name(tenant), "sectionName": HTTP_LISTENER});
    json!({"metadata": metadata, "spec": {"parentRefs": [parent], "hostnames": hostnames, "rules": [rule]}})
}

pub(crate) fn redirect(tenant: &Value, apex: &str) -> Value {
    let filter = json!({"type": "RequestRedirect", "requestRedirect": {"scheme": "https", "statusCode": 301}});
    let metadata = metadata(tenant, &redirect_name(name(tenant)));
    on_port_80(
        tenant,
        metadata,
        json!([apex, format!("*.{apex}")]),
        json!({"filters": [filter]}),
    )
}

/// The FilterPolicy and the HTTPRoute with which every proxy answers an HTTP-01 challenge.
pub(crate) fn challenge(tenant: &Value, secret: &str, hostname: &str, (token, answer): (&str, &str)) -> [Value; 2] {
    let name = format!(
        "{}-acme-{:016x}",
        name(tenant),
        portico_ir::digest(answer.as_bytes()) as u64
    );
    let mut metadata = metadata(tenant, &name);
    metadata["annotations"] = json!({CERTIFICATE: secret});
    let filter =
        json!({"type": "ExtensionRef", "extensionRef": {"group": PORTICO_GROUP, "kind": "FilterPolicy", "name": name}});
    let rule = json!({"matches": [{"path": {"type": "Exact", "value": format!("{CHALLENGE_PATH}{token}")}}], "filters": [filter]});
    [
        json!({"metadata": metadata, "spec": {"directResponse": {"status": 200, "body": answer}}}),
        on_port_80(tenant, metadata, json!([hostname]), rule),
    ]
}

/// For cert-manager.
pub(crate) fn certificate(
    tenant: &Value,
    Certificate { secret, dns_names, .. }: &Certificate,
    issuer: &IssuerRef,
) -> Value {
    json!({"metadata": metadata(tenant, secret), "spec": {"secretName": secret, "dnsNames": dns_names, "issuerRef": issuer}})
}
