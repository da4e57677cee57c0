//! Whether a route may use a tenant's Gateway, and with which of its hostnames.

use portico_api::{
    Kind, Name, NamespacedName, ObjectKey, Quoted, Resource,
    acme::CHALLENGE_PATH,
    reference::ParentReference,
    route::{Match, PathMatchType, RouteSpec, Rule},
    status::{Problem, Reason},
    tenant::{CertMode, GATEWAY_LABEL, HTTP_APEX_LISTENER, HTTP_LISTENER, redirect_name},
};
use portico_ir::Standing;

use super::{Tenant, apex_of, claims::Claimant, is_at_or_below, is_trusted, label, of_gateway, undelegated};
use crate::engine::Cx;

/// What a tenant lets one route have.
pub(in crate::stages) struct Verdict {
    pub standing: Standing,
    pub may_use_port_80: bool,
    /// The route's hostnames that it does not get.
    pub refused: Vec<Name>,
    pub problem: Option<Problem>,
    /// Whether the route is one that the tenant should report on.
    pub is_reported: bool,
}

/// Makes the route's claims, and says what comes of them. `None` if the Gateway is no tenant's.
pub(in crate::stages) fn judge(
    cx: &Cx,
    key: &ObjectKey,
    route: &Resource<RouteSpec>,
    reference: &ParentReference,
    gateway: &NamespacedName,
) -> Option<Verdict> {
    let tenant = of_gateway(cx, gateway)?;
    let claimant = Claimant {
        cx,
        key,
        route,
        reference,
        gateway,
        tenant,
    };
    let namespace = &key.name.namespace;
    let asks_for_80 = names_http_listener(reference) || reference.port == Some(80);
    let mut verdict = Verdict {
        standing: Standing::Owner(namespace.clone()),
        may_use_port_80: asks_for_80 || tenant.spec.cert_mode == CertMode::Edge,
        refused: Vec::new(),
        problem: None,
        is_reported: true,
    };
    if let Some(standing) = exempt_standing(&claimant) {
        verdict.may_use_port_80 |= standing == Standing::Challenge;
        verdict.standing = standing;
        verdict.is_reported = false;
        return Some(verdict);
    }
    let mut own_apex = apex_of(cx, namespace);
    if own_apex.is_some() && (claimant.is_home() || is_trusted(cx, namespace)) {
        own_apex = None;
    }
    match why_not_admitted(&claimant) {
        Some(cause) => {
            // The empty name stands for a route with no hostnames.
            verdict.refused.push(Name::default());
            verdict.refused.extend_from_slice(&route.spec.hostnames);
            verdict.problem = Some(Reason::NotAllowedByListeners.because(cause));
        }
        None => claim_hostnames(&claimant, own_apex.as_deref(), &mut verdict),
    }
    Some(verdict)
}

fn names_http_listener(reference: &ParentReference) -> bool {
    matches!(
        reference.section_name.as_deref(),
        Some(HTTP_LISTENER | HTTP_APEX_LISTENER)
    )
}

/// The tenant's redirect to HTTPS and the answers to ACME challenges claim no hostname.
fn exempt_standing(claimant: &Claimant) -> Option<Standing> {
    let key = claimant.key;
    let spec = &claimant.route.spec;
    if key.kind != Kind::HttpRoute {
        return None;
    }
    let has_redirect_name = claimant.is_home() && *key.name.name == redirect_name(&claimant.gateway.name);
    if has_redirect_name && names_http_listener(claimant.reference) && is_redirect(spec, claimant.tenant) {
        return Some(Standing::Open);
    }
    if (claimant.is_home() || is_trusted(claimant.cx, &key.name.namespace)) && is_challenge(spec) {
        return Some(Standing::Challenge);
    }
    None
}

fn why_not_admitted(claimant: &Claimant) -> Option<String> {
    let namespace = &claimant.key.name.namespace;
    let home = &claimant.gateway.namespace;
    let is_attached = match label(claimant.cx, namespace, GATEWAY_LABEL) {
        Some(attached_to) => attached_to == &**home,
        None => claimant.is_home(),
    };
    if !is_attached {
        return Some(format!("namespace {namespace} is not attached to the TenantGateway"));
    }
    let kind = claimant.key.kind;
    if !matches!(kind, Kind::HttpRoute | Kind::TlsRoute) {
        return Some(format!("a TenantGateway takes no {kind}"));
    }
    undelegated(claimant.cx, home, &claimant.tenant.spec.apex)
}

/// `own_apex` confines the route's namespace further than the tenant's apex does.
fn claim_hostnames(claimant: &Claimant, own_apex: Option<&str>, verdict: &mut Verdict) {
    let mut conflicts = Vec::new();
    let mut others = Vec::new();
    for hostname in &claimant.route.spec.hostnames {
        let Err(problem) = claim_below_apexes(claimant, own_apex, hostname) else {
            continue;
        };
        verdict.refused.push(hostname.clone());
        if problem.reason == Reason::HostnameConflict {
            conflicts.push(problem.at(hostname));
        } else {
            others.push(problem.at(hostname));
        }
    }
    for list in [&mut conflicts, &mut others] {
        list.sort_by(|a, b| a.message.cmp(&b.message));
        list.dedup();
    }
    verdict.problem = Problem::join(conflicts.into_iter().chain(others));
}

fn claim_below_apexes(claimant: &Claimant, own_apex: Option<&str>, hostname: &Name) -> Result<(), Problem> {
    for apex in own_apex.into_iter().chain([&*claimant.tenant.spec.apex]) {
        if !is_at_or_below(hostname, apex) {
            return Err(Reason::NoMatchingListenerHostname.because(format!("it is not at or below {}", Quoted(apex))));
        }
    }
    claimant.claim(hostname)
}

/// It is told by what it does, since the tenant's own team could give any route its name and owner.
fn is_redirect(spec: &RouteSpec, tenant: &Tenant) -> bool {
    let [rule] = &*spec.rules else {
        return false;
    };
    let [filter] = &*rule.filters else {
        return false;
    };
    let Some(to) = &filter.request_redirect else {
        return false;
    };
    let apex = &tenant.spec.apex;
    tenant.spec.cert_mode != CertMode::Edge
        && *spec.hostnames == [apex.clone(), format!("*.{apex}").into()]
        && rule.matches.iter().all(matches_everything)
        && to.scheme.as_deref() == Some("https")
        && to.hostname.is_none()
        && to.path.is_none()
        && to.port.is_none()
}

fn matches_everything(found: &Match) -> bool {
    found.path.kind == PathMatchType::PathPrefix
        && found.path.value.as_deref().is_none_or(|path| path == "/")
        && found.method.is_none()
        && found.headers.is_empty()
        && found.query_params.is_empty()
}

/// Such a route is how any ACME client answers a challenge. It can take no other request.
fn is_challenge(spec: &RouteSpec) -> bool {
    let has_only_tokens = |rule: &Rule| !rule.matches.is_empty() && rule.matches.iter().all(matches_one_token);
    !spec.rules.is_empty() && spec.rules.iter().all(has_only_tokens)
}

fn matches_one_token(found: &Match) -> bool {
    let Some(path) = found.path.value.as_deref() else {
        return false;
    };
    let Some(token) = path.strip_prefix(CHALLENGE_PATH) else {
        return false;
    };
    found.path.kind == PathMatchType::Exact
        && !token.is_empty()
        && token.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(&b))
}
