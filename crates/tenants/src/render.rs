//! The objects that a tenant owns.

use kube::api::ObjectMeta;
use portico_api::{
    Kind, Labels, PORTICO_GROUP,
    tenant::{
        CERTIFICATES_BY_HOSTNAME, CHALLENGE_PATH, GATEWAY_LABEL, HTTP_APEX_LISTENER, HTTP_LISTENER, IssuerRef,
        plan::{Certificate, Layout, Listener, Tls},
        redirect_name,
    },
};
use portico_reconcile::{Meta, Wanted};
use serde_json::{Value, json};

/// Marks an object as a tenant's. Its value is the tenant's name.
pub const TENANT_LABEL: &str = "portico.dev/tenant";
/// On the objects that answer a challenge: the Secret that the order is for.
pub(crate) const CERTIFICATE: &str = "portico.dev/certificate";

fn labels(tenant: &Meta) -> Labels {
    Labels::from([
        (TENANT_LABEL.into(), tenant.name().into()),
        ("app.kubernetes.io/managed-by".into(), "portico".into()),
    ])
}

pub(crate) fn metadata(tenant: &Meta, name: &str) -> ObjectMeta {
    tenant.child(Kind::TenantGateway, name, labels(tenant))
}

pub(crate) fn gateway(tenant: &Meta, layout: &Layout) -> Wanted {
    let home = tenant.namespace();
    let mut labels = labels(tenant);
    labels.insert(GATEWAY_LABEL.into(), home.into());
    let listeners: Vec<_> = layout.listeners.iter().map(|one| listener(home, one)).collect();
    let mut spec = json!({"gatewayClassName": layout.class, "listeners": listeners});
    if let Some(name) = &layout.parameters {
        spec["infrastructure"] =
            json!({"parametersRef": {"group": PORTICO_GROUP, "kind": "GatewayParameters", "name": name}});
    }
    Wanted::with_spec(tenant.child(Kind::TenantGateway, tenant.name(), labels), spec)
}

fn listener(home: &str, listener: &Listener) -> Value {
    let (protocol, kind) = match listener.tls {
        Tls::None => ("HTTP", Kind::HttpRoute),
        Tls::Secret(_) | Tls::ByHostname => ("HTTPS", Kind::HttpRoute),
        Tls::Passthrough => ("TLS", Kind::TlsRoute),
    };
    let tls = match &listener.tls {
        Tls::None => Value::Null,
        Tls::Secret(secret) => json!({"mode": "Terminate", "certificateRefs": [{"name": secret}]}),
        Tls::ByHostname => json!({"mode": "Terminate", "options": {CERTIFICATES_BY_HOSTNAME: "true"}}),
        Tls::Passthrough => json!({"mode": "Passthrough"}),
    };
    let namespaces = if listener.is_shared {
        json!({"from": "Selector", "selector": {"matchLabels": {GATEWAY_LABEL: home}}})
    } else {
        json!({"from": "Same"})
    };
    json!({
        "name": listener.name,
        "port": listener.port,
        "protocol": protocol,
        "hostname": listener.hostname,
        "tls": tls,
        "allowedRoutes": {"namespaces": namespaces, "kinds": [{"kind": kind.name()}]},
    })
}

fn route_on_port_80(tenant: &Meta, layout: &Layout, metadata: ObjectMeta, hostnames: &[&str], rule: Value) -> Wanted {
    let mut parents = Vec::new();
    for listener in &layout.listeners {
        let own = listener.hostname.as_deref().unwrap_or_default();
        if matches!(&*listener.name, HTTP_LISTENER | HTTP_APEX_LISTENER)
            && hostnames
                .iter()
                .any(|hostname| portico_ir::hostname::intersect(own, hostname))
        {
            parents.push(json!({"name": tenant.name(), "sectionName": listener.name}));
        }
    }
    Wanted::with_spec(
        metadata,
        json!({"parentRefs": parents, "hostnames": hostnames, "rules": [rule]}),
    )
}

pub(crate) fn redirect(tenant: &Meta, layout: &Layout, apex: &str) -> Wanted {
    let filter = json!({"type": "RequestRedirect", "requestRedirect": {"scheme": "https", "statusCode": 301}});
    let metadata = metadata(tenant, &redirect_name(tenant.name()));
    route_on_port_80(
        tenant,
        layout,
        metadata,
        &[apex, &format!("*.{apex}")],
        json!({"filters": [filter]}),
    )
}

/// With these, every proxy answers an HTTP-01 challenge.
pub(crate) struct Challenge {
    pub policy: Wanted,
    pub route: Wanted,
}

pub(crate) fn challenge(
    tenant: &Meta,
    layout: &Layout,
    secret: &str,
    hostname: &str,
    token: &str,
    answer: &str,
) -> Challenge {
    let name = format!(
        "{}-acme-{:016x}",
        tenant.name(),
        portico_ir::digest(answer.as_bytes()) as u64
    );
    let mut metadata = metadata(tenant, &name);
    metadata.annotations = Some([(CERTIFICATE.into(), secret.into())].into());
    let reference = json!({"group": PORTICO_GROUP, "kind": "FilterPolicy", "name": name});
    let rule = json!({
        "matches": [{"path": {"type": "Exact", "value": format!("{CHALLENGE_PATH}{token}")}}],
        "filters": [{"type": "ExtensionRef", "extensionRef": reference}],
    });
    Challenge {
        policy: Wanted::with_spec(
            metadata.clone(),
            json!({"directResponse": {"status": 200, "body": answer}}),
        ),
        route: route_on_port_80(tenant, layout, metadata, &[hostname], rule),
    }
}

/// For cert-manager.
pub(crate) fn certificate(tenant: &Meta, certificate: &Certificate, issuer: &IssuerRef) -> Wanted {
    let spec = json!({"secretName": certificate.secret, "dnsNames": certificate.dns_names, "issuerRef": issuer});
    Wanted::with_spec(metadata(tenant, &certificate.secret), spec)
}
