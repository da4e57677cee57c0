//! What follows from a TenantGateway's spec alone. The CRD checks much of this too, but it may be an older one.

use portico_api::{
    Name, ObjectKey,
    tenant::{
        CertMode, TenantGatewaySpec,
        plan::{Listener, Tls},
    },
};
use portico_ir::hostname;

use super::{Tenant, is_at_or_below, undelegated};
use crate::{engine::Cx, stages::acme};

/// It leaves room in the names of the Secrets, and fits in a label.
const MAX_NAME: usize = 63;

pub(in crate::stages) fn is_hostname(text: &str) -> bool {
    let is_label = |label: &str| {
        let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
        (1..=63).contains(&label.len()) && label.bytes().all(is_allowed) && label.trim_matches('-') == label
    };
    text.len() <= 253 && text.strip_prefix("*.").unwrap_or(text).split('.').all(is_label)
}

pub(super) fn passthrough(spec: &TenantGatewaySpec) -> Vec<Listener> {
    if spec.cert_mode == CertMode::Edge {
        return Vec::new();
    }
    let listener = |name: &Name, port, hostname| Listener {
        name: format!("tls-{name}").into(),
        port,
        hostname: Some(hostname),
        tls: Tls::Passthrough,
        is_shared: port == 443,
    };
    let mut listeners = Vec::new();
    for name in &spec.tls_passthrough_services {
        listeners.push(listener(name, 443, format!("{name}.{}", spec.apex).into()));
    }
    for own in &spec.tls_passthrough_listeners {
        listeners.push(listener(&own.name, own.port, own.hostname.clone()));
    }
    listeners
}

pub(super) fn check(cx: &Cx, key: &ObjectKey, tenant: &Tenant) -> Result<(), String> {
    let spec = &tenant.spec;
    let fail = |field: &str, cause: String| Err(format!("spec.{field}: {cause}"));
    if key.name.name.len() > MAX_NAME {
        return Err(format!("metadata.name: it is longer than {MAX_NAME} characters"));
    }
    if !is_hostname(&format!("*.{}", spec.apex)) {
        return fail("apex", "not a DNS name in lower case".into());
    }
    if let Some(cause) = undelegated(cx, &key.name.namespace, &spec.apex) {
        return fail("apex", cause);
    }
    if tenant.has_shared_fleet && spec.parameters_ref.is_some() {
        return fail(
            "parametersRef",
            "the class's Gateways share their proxies, so none can have parameters of its own".into(),
        );
    }
    match spec.cert_mode {
        CertMode::ExistingSecret if spec.wildcard_secret_ref.is_none() => {
            return fail("wildcardSecretRef", "the certMode existingSecret needs it".into());
        }
        CertMode::Dns01 if spec.issuer_ref.is_none() => match &spec.dns01 {
            Some(dns01) => acme::check_dns01(cx, key, dns01).map_err(|cause| format!("spec.{cause}"))?,
            None => return fail("dns01", "the certMode dns01 needs it".into()),
        },
        CertMode::Http01 if spec.issuer_ref.is_none() && !tenant.is_our_class => {
            return fail(
                "gatewayClassName",
                "only a class of Portico's answers HTTP-01; use issuerRef or dns01".into(),
            );
        }
        _ => {}
    }
    check_passthrough(spec).or_else(|cause| fail("tlsPassthroughServices, tlsPassthroughListeners", cause))
}

fn check_passthrough(spec: &TenantGatewaySpec) -> Result<(), String> {
    let listeners = passthrough(spec);
    for (at, listener) in listeners.iter().enumerate() {
        let Listener {
            name, port, hostname, ..
        } = listener;
        let hostname = hostname.as_deref().unwrap_or_default();
        if !is_hostname(name) || !is_hostname(hostname) || !is_at_or_below(hostname, &spec.apex) {
            return Err(format!(
                "{name} needs a valid name, and a valid hostname at or below the apex"
            ));
        }
        let is_own_port = at >= spec.tls_passthrough_services.len();
        if is_own_port && matches!(port, 0 | 80 | 443) {
            return Err(format!("{name} cannot have port {port}"));
        }
        let clashes = |other: &&Listener| {
            other.name == *name
                || (is_own_port && other.port == *port)
                || hostname::intersect(other.hostname.as_deref().unwrap_or_default(), hostname)
        };
        if let Some(other) = listeners[..at].iter().find(clashes) {
            return Err(format!(
                "{} and {name} have a name, a port or hostnames in common",
                other.name
            ));
        }
    }
    Ok(())
}
