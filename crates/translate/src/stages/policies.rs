//! All kinds of policy take this one path for targets, conflicts and status.
//!
//! A broken policy still governs its target, which then fails: a mistake never lifts a rule.

mod backend;
mod filter;
mod gateway;
mod scaling;
mod status;
mod tls;

use std::sync::Arc;

use ipnet::IpNet;
use portico_api::{
    Kind, Meta, Name, NamespacedName, Object, ObjectKey,
    policy::{Duration, TargetRef},
    status::{Problem, Reason},
};
use portico_ir::{self as ir, policy::Networks};

pub(super) use self::{
    gateway::{listener_settings, process_settings},
    scaling::emit_scaler,
    status::report,
};
use super::{
    Link, Seniority,
    backend::BackendKey,
    destination::{Place, Target},
    mesh::is_mesh_scope,
};
use crate::engine::Cx;

#[derive(PartialEq)]
pub(crate) struct Policy {
    pub compiled: Result<Compiled, Problem>,
    unresolved: Option<Problem>,
}

#[derive(PartialEq)]
pub(crate) enum Compiled {
    Tls(ir::BackendTls),
    Gateway(Box<gateway::Settings>),
    /// With the places and ports that replace the Service's endpoints.
    Backend(Arc<ir::BackendSettings>, Option<Vec<(Place, Option<u16>)>>),
    Filter {
        policy: Arc<ir::policy::Policy>,
        servers: Vec<Target>,
        has_secrets: bool,
    },
}

/// A policy, as its target sees it. The oldest sorts first.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Attached {
    seniority: Seniority,
    kind: Kind,
    section: Option<Name>,
    /// Empty for all.
    gateways: Vec<NamespacedName>,
}

/// What all kinds of policy have.
struct Common<'a> {
    meta: &'a Meta,
    targets: &'a [TargetRef],
    gateways: Vec<NamespacedName>,
    undecodable: Option<&'a String>,
}

fn common<'a>(key: &ObjectKey, object: &'a Object) -> Option<Common<'a>> {
    macro_rules! of {
        ($policy:ident) => {
            Common {
                meta: &$policy.meta,
                targets: &$policy.spec.target_refs,
                gateways: Vec::new(),
                undecodable: $policy.undecodable.as_ref(),
            }
        };
    }
    Some(match object {
        Object::BackendTlsPolicy(policy) => of!(policy),
        Object::GatewayPolicy(policy) => of!(policy),
        Object::FilterPolicy(policy) => of!(policy),
        Object::BackendPolicy(policy) => {
            let gateways = policy.spec.gateways.iter().map(|gateway| {
                NamespacedName::new(
                    gateway.namespace.as_ref().unwrap_or(&key.name.namespace).clone(),
                    gateway.name.clone(),
                )
            });
            Common {
                gateways: gateways.collect(),
                ..of!(policy)
            }
        }
        _ => return None,
    })
}

/// `None` for a kind that the policy cannot have as its target.
fn target_key(policy: &ObjectKey, target: &TargetRef) -> Option<ObjectKey> {
    let is_ours = policy.kind != Kind::BackendTlsPolicy;
    let group = if is_ours && target.group.is_empty() && &*target.kind != "Service" {
        portico_api::GROUP
    } else {
        &target.group
    };
    let fits = |kind: &Kind| match policy.kind {
        Kind::GatewayPolicy => *kind == Kind::Gateway,
        Kind::FilterPolicy => kind.is_route() || matches!(kind, Kind::Gateway | Kind::ListenerSet),
        _ => *kind == Kind::Service,
    };
    Some(
        NamespacedName::new(policy.name.namespace.clone(), target.name.clone())
            .of_kind(Kind::find(group, &target.kind).filter(fits)?),
    )
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Policy> {
    let object = cx.object(key)?;
    let Common {
        meta,
        targets,
        gateways,
        undecodable,
    } = common(key, object)?;
    for (target, reference) in targets
        .iter()
        .filter_map(|reference| Some((target_key(key, reference)?, reference)))
    {
        let (seniority, section) = (
            (meta.creation_timestamp.clone(), key.name.clone()),
            reference.section_name.clone(),
        );
        cx.link(Link::PolicyTarget(
            target,
            Attached {
                seniority,
                kind: key.kind,
                section,
                gateways: gateways.clone(),
            }
            .into(),
        ));
    }
    let compiled = match object {
        _ if undecodable.is_some() => Err(undecodable.cloned().unwrap_or_default()),
        Object::BackendTlsPolicy(policy) => return Some(tls::compile(cx, key, &policy.spec.validation)),
        Object::GatewayPolicy(policy) => return Some(gateway::compile(cx, key, &policy.spec)),
        Object::BackendPolicy(policy) => backend::compile(cx, key, policy),
        Object::FilterPolicy(policy) => filter::compile(cx, key, &policy.spec),
        _ => return None,
    };
    Some(Policy {
        compiled: compiled.map_err(|cause| Reason::Invalid.because(cause)),
        unresolved: None,
    })
}

/// The policy that holds for exactly this section, or for the whole target.
pub(super) fn oldest(
    cx: &Cx,
    kind: Kind,
    target: &ObjectKey,
    section: Option<&Name>,
    gateway: Option<&NamespacedName>,
) -> Option<ObjectKey> {
    let applies = |attached: &Attached| {
        gateway.is_none_or(|gateway| attached.gateways.is_empty() || attached.gateways.contains(gateway))
    };
    let mut all = cx.members(&cx.db.policy_targets, target).iter();
    all.find(|attached| attached.kind == kind && attached.section.as_ref() == section && applies(attached))
        .map(|attached| attached.seniority.1.of_kind(kind))
}

/// A policy for the one port outranks a policy for the whole Service.
pub(super) fn governing(
    cx: &Cx,
    kind: Kind,
    service: &ObjectKey,
    port: &Name,
    gateway: Option<&NamespacedName>,
) -> Option<ObjectKey> {
    oldest(cx, kind, service, Some(port), gateway).or_else(|| oldest(cx, kind, service, None, gateway))
}

/// Sends a FilterPolicy to a Gateway that uses it. A broken one is not sent, which makes its users fail.
pub(super) fn emit_filter(cx: &Cx, gateway: &NamespacedName, name: &NamespacedName) -> Option<()> {
    cx.link(Link::PolicyGateway(name.clone(), gateway.clone()));
    let key = name.of_kind(Kind::FilterPolicy);
    let Ok(Compiled::Filter {
        policy,
        servers,
        has_secrets,
    }) = &cx.get(&cx.db.policies, &key)?.compiled
    else {
        return None;
    };
    if *has_secrets && is_mesh_scope(gateway) {
        return None;
    }
    for target in servers {
        cx.link(Link::BackendUser(
            BackendKey {
                gateway: gateway.clone(),
                target: target.clone(),
            }
            .into(),
            key.clone(),
        ));
    }
    cx.emit_resource(
        gateway,
        ir::Kind::Policy,
        name.to_string().into(),
        ir::Resource::Policy(policy.clone()),
    );
    Some(())
}

pub(super) fn refusal_in_mesh(cx: &Cx, policy: &ObjectKey) -> Option<Problem> {
    matches!(
        cx.get(&cx.db.policies, policy)?.compiled,
        Ok(Compiled::Filter { has_secrets: true, .. })
    )
    .then(|| Reason::Invalid.because("it needs a secret, and the sidecars that serve a Service parent hold none"))
}

/// Puts the field in front of an error.
fn at<T>(field: &str, result: Result<T, impl std::fmt::Display>) -> Result<T, String> {
    result.map_err(|cause| format!("spec.{field}: {cause}"))
}

fn positive(duration: Option<Duration>, field: &str) -> Result<Option<u64>, String> {
    at(
        field,
        duration
            .map(|duration| {
                Some(duration.millis)
                    .filter(|millis| *millis > 0)
                    .ok_or("must be more than 0s")
            })
            .transpose(),
    )
}

fn networks(texts: &[Name], field: &str) -> Result<Networks, String> {
    let parse = |text: &Name| {
        let network = text.parse().ok().or_else(|| {
            text.parse::<std::net::IpAddr>()
                .ok()
                .map(|address| IpNet::from(address.to_canonical()))
        });
        network.ok_or_else(|| format!("{text:?} is not a CIDR or an IP address"))
    };
    Ok(Networks::new(&at(field, texts.iter().map(parse).collect())?))
}
