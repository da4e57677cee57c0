//! TenantGateways: who may claim which hostnames, who has them, and what the tenant's Gateway must look like.
//!
//! One verdict gives a route its status and its traffic, and gives the tenant its listeners and certificates.

mod claims;
mod plan;
mod spec;
mod verdict;

use std::sync::Arc;

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey, Quoted,
    fleet::Fleet,
    tenant::{APEX_LABEL, GATEWAY_LABEL, HTTP_APEX_LISTENER, HTTP_LISTENER, TenantGatewaySpec},
};

pub(crate) use self::claims::{Claim, Host};
pub(super) use self::{
    claims::settle,
    plan::emit_plan,
    spec::is_hostname,
    verdict::{Verdict, judge},
};
use super::{Link, objects::is_listed};
use crate::engine::Cx;

/// A tenant, and one of its hostnames.
pub(crate) type HostKey = Arc<(NamespacedName, Name)>;

#[derive(PartialEq)]
pub(crate) struct Tenant {
    uid: Name,
    spec: TenantGatewaySpec,
    is_our_class: bool,
    has_shared_fleet: bool,
    /// A Gateway of its name exists and is not its own. That one is then served like any other.
    is_displaced: bool,
}

impl Tenant {
    fn http_listener(&self, hostname: &str) -> &'static str {
        if self.has_shared_fleet && *hostname == *self.spec.apex {
            HTTP_APEX_LISTENER
        } else {
            HTTP_LISTENER
        }
    }
}

pub(super) fn index_namespace(cx: &Cx, key: &ObjectKey) -> Option<()> {
    if let Some(apex) = apex_of(cx, &key.name.name) {
        cx.link(Link::Delegation(apex.into(), key.name.name.clone()));
    }
    cx.link(Link::Labelled(
        label(cx, &key.name.name, GATEWAY_LABEL)?.into(),
        key.name.name.clone(),
    ));
    Some(())
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Tenant> {
    cx.settings.trusted_namespaces.as_ref()?;
    let Object::TenantGateway(tenant) = cx.object(key)? else {
        return None;
    };
    for owner in &tenant.owners {
        cx.link(Link::RecordedOwner(
            (key.name.clone(), owner.hostname.clone()).into(),
            owner.namespace.clone(),
        ));
    }
    let uid = tenant.resource.meta.uid.clone();
    let spec = tenant.resource.spec.clone();
    let is_displaced = cx
        .gateway(&key.name)
        .is_some_and(|gateway| gateway.meta.controller.as_ref() != Some(&uid));
    let class = cx.get(&cx.db.classes, &class_name(&spec));
    let shared_fleet = class.and_then(|class| class.shared_fleet.as_ref());
    if let Some(fleet) = shared_fleet
        && undelegated(cx, &key.name.namespace, &spec.apex).is_none()
    {
        let apex = (fleet.clone(), spec.apex.clone());
        cx.link(Link::TenantApex(apex.into(), key.name.namespace.clone()));
    }
    Some(Tenant {
        is_our_class: class.is_some(),
        has_shared_fleet: shared_fleet.is_some(),
        uid,
        spec,
        is_displaced,
    })
}

/// The tenant that a Gateway of this name belongs to, or would.
pub(super) fn of_gateway<'a>(cx: &Cx<'a>, gateway: &NamespacedName) -> Option<&'a Tenant> {
    cx.settings.trusted_namespaces.as_ref()?;
    cx.get(&cx.db.tenants, gateway).filter(|tenant| !tenant.is_displaced)
}

/// Why a listener of this namespace may not have the hostname: it is in the domain of another of the fleet's tenants.
pub(super) fn why_reserved(cx: &Cx, fleet: &Fleet, hostname: &str, namespace: &Name) -> Option<String> {
    if fleet.namespace() == namespace || !fleet.is_shared() {
        return None;
    }
    let mut domain = hostname;
    loop {
        let owners = cx.members(&cx.db.tenant_apexes, &Box::new((fleet.clone(), domain.into())));
        if owners.contains(namespace) {
            return None;
        }
        if let Some(owner) = owners.first() {
            return Some(format!(
                "on these shared proxies, {domain} belongs to the tenant in namespace {owner}"
            ));
        }
        (_, domain) = domain.split_once('.')?;
    }
}

/// Why the namespace may have no certificate for the name: the closest apex above it is another's.
pub(super) fn why_delegated_elsewhere(cx: &Cx, name: &str, namespace: &Name, is_tenant: bool) -> Option<String> {
    if is_trusted(cx, namespace) {
        return None;
    }
    let mut domain = name.trim_start_matches("*.");
    loop {
        let holders = cx.members(&cx.db.delegations, &domain.into());
        let is_child = |holder: &Name| is_tenant && label(cx, holder, GATEWAY_LABEL) == Some(namespace);
        if holders.iter().any(|holder| holder == namespace || is_child(holder)) {
            return None;
        }
        if let Some(holder) = holders.first() {
            return Some(format!("{domain} is delegated to namespace {holder}"));
        }
        (_, domain) = domain.split_once('.')?;
    }
}

/// Why the name is beyond the apex of a namespace that has one.
pub(super) fn why_beyond_apex(cx: &Cx, name: &str, namespace: &Name) -> Option<String> {
    apex_of(cx, namespace)?;
    undelegated(cx, namespace, name)
}

fn class_name(spec: &TenantGatewaySpec) -> Name {
    spec.gateway_class_name.clone().unwrap_or_else(|| "portico".into())
}

fn namespace<'a>(cx: &Cx<'a>, name: &Name) -> Option<&'a portico_api::Labels> {
    let object = cx.object(&NamespacedName::new("", name.clone()).of_kind(Kind::Namespace))?;
    if let Object::Namespace(namespace) = object {
        Some(&namespace.labels)
    } else {
        None
    }
}

fn label<'a>(cx: &Cx<'a>, name: &Name, key: &str) -> Option<&'a str> {
    namespace(cx, name)?.get(key).map(String::as_str)
}

/// `Some("")` delegates nothing.
fn apex_of(cx: &Cx, namespace: &Name) -> Option<String> {
    label(cx, namespace, APEX_LABEL).map(str::to_ascii_lowercase)
}

fn is_trusted(cx: &Cx, namespace: &str) -> bool {
    is_listed(cx.settings.trusted_namespaces.as_deref().unwrap_or_default(), namespace)
}

fn is_at_or_below(hostname: &str, apex: &str) -> bool {
    !apex.is_empty()
        && hostname
            .strip_suffix(apex)
            .is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Why the tenant's own namespace may not have this apex.
fn undelegated(cx: &Cx, home: &Name, apex: &str) -> Option<String> {
    match apex_of(cx, home) {
        _ if is_trusted(cx, home) => None,
        Some(delegated) if is_at_or_below(apex, &delegated) => None,
        Some(delegated) => Some(format!(
            "{apex} is not at or below {}, which is delegated to namespace {home}",
            Quoted(&delegated)
        )),
        None => Some(format!(
            "namespace {home} has no label {APEX_LABEL}, so no domain is delegated to it"
        )),
    }
}

/// A name for a hostname's listener and Secret: readable, short, and of its own.
fn tag(hostname: &str) -> String {
    let first = hostname.split('.').next().unwrap_or_default();
    format!("{first:.63}-{:08x}", portico_ir::digest(hostname.as_bytes()) >> 96)
}

fn certificate_name(tenant: &NamespacedName, hostname: &str) -> Name {
    format!("{}-{}-tls", tenant.name, tag(hostname)).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn names_are_compared_by_whole_labels_and_tagged_by_their_digest() {
        assert!(
            ["acme.example", "a.acme.example", "*.acme.example"]
                .iter()
                .all(|name| super::is_at_or_below(name, "acme.example"))
        );
        assert!(
            !["notacme.example", "example", "*.example"]
                .iter()
                .any(|name| super::is_at_or_below(name, "acme.example"))
        );
        assert_eq!(super::tag("shop.acme.example"), "shop-d8122176");
    }
}
