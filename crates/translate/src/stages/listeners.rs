//! Settles conflicts between listeners, and emits the listeners that won.

use portico_api::{
    INTERNAL_PORT, Kind, Name, ObjectKey,
    status::{Problem, Reason},
};
use portico_ir as ir;

use super::{
    Link, acme, backend, fleet, http3,
    parent::{Candidate, Claim, Listener, Parent},
    policies, tail, tenants,
};
use crate::engine::Cx;

/// One entry for each listener of the parent.
pub(crate) type Conflicts = Vec<Option<Problem>>;
/// Why all requests fail, by the listener's name. A listener may have several entries.
pub(crate) type Faults = Vec<(Name, Fault)>;

#[derive(PartialEq)]
pub(crate) enum Fault {
    Policy(policies::Fault),
    Closed,
}

pub(crate) struct Outcome {
    pub conflicts: Conflicts,
    pub faults: Faults,
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Outcome> {
    let parent = cx.get(&cx.db.parents, key)?;
    if key.kind == Kind::Gateway {
        let mut settings = policies::process_settings(cx, key);
        settings.tail_tickets = tail::tickets(cx, &key.name);
        let process = ir::Resource::Gateway(settings.into());
        cx.emit_resource(&key.name, ir::Kind::Gateway, Name::default(), process);
    }
    let mut outcome = Outcome {
        conflicts: Vec::new(),
        faults: Vec::new(),
    };
    for listener in &parent.listeners {
        let mut conflict = None;
        if let Some(candidate) = &listener.candidate {
            conflict = find_conflict(cx, parent, candidate);
            if conflict.is_none() {
                let faults = emit(cx, key, parent, listener, candidate);
                let named = faults.into_iter().map(|fault| (listener.section.name.clone(), fault));
                outcome.faults.extend(named);
                acme::ask_for_listener(cx, key, parent, listener);
            }
        }
        outcome.conflicts.push(conflict);
    }
    Some(outcome)
}

fn emit(cx: &Cx, key: &ObjectKey, parent: &Parent, listener: &Listener, candidate: &Candidate) -> Vec<Fault> {
    let gateway = &parent.gateway;
    let claim = &candidate.claim;
    let port_owner = if parent.fleet.is_shared() {
        fleet::lead(cx, gateway)
    } else {
        Some(cx.first(&cx.db.port_claims, &claim.key).unwrap_or(claim).gateway())
    };
    let place = policies::ListenerPlace {
        parent: key,
        gateway,
        section: &listener.section,
        port: claim.key.port,
        port_owner,
    };
    let (mut settings, mut faults) = policies::listener_settings(cx, &place);
    settings.is_broken |= candidate.closure.is_some();
    settings.has_certificates_by_host = candidate.ir.settings.has_certificates_by_host;
    settings.has_fallback_certificate = candidate.ir.settings.has_fallback_certificate;
    settings.filters = candidate.ir.settings.filters.clone();
    settings.http3 = settings
        .http3
        .and_then(|asked| http3::grant(cx, key, parent, claim, asked));
    // A port of its own is for the tenant's namespace alone, whoever has the hostname on the web.
    let is_contested = matches!(candidate.ir.port, 80 | 443) || key.kind == Kind::ListenerSet;
    if tenants::of_gateway(cx, gateway).is_some() && is_contested {
        settings.default_owner = Some(gateway.namespace.clone());
    }

    let name = listener.section.full_name.clone();
    if candidate.is_waiting {
        cx.hold(gateway, ir::Kind::Listener, name);
    } else {
        let mut resource = ir::Listener {
            settings,
            ..candidate.ir.clone()
        };
        if resource.protocol == ir::Protocol::Https && resource.client_validation.is_none() {
            resource.client_validation = policies::certificate_request(cx, &resource.settings.policies);
        }
        cx.emit_resource(
            gateway,
            ir::Kind::Listener,
            name,
            ir::Resource::Listener(resource.into()),
        );
    }

    cx.link(Link::FleetPort(parent.fleet.clone(), (claim.key.port, key.clone())));
    for secret in &candidate.secrets {
        cx.link(Link::CertificateUser(
            (gateway.clone(), secret.clone()).into(),
            key.clone(),
        ));
    }
    for policy in &candidate.policies {
        cx.link(Link::PolicyUser((gateway.clone(), policy.clone()).into(), key.clone()));
        faults.extend(policies::Fault::of(cx, &policy.of_kind(Kind::FilterPolicy)));
    }
    for server in &candidate.servers {
        backend::require(cx, gateway, server, key);
        faults.extend(backend::faults(cx, gateway, server));
    }
    if key.kind == Kind::ListenerSet && listener.can_serve() {
        cx.link(Link::ListenerSet(gateway.clone(), key.name.clone()));
    }

    let mut faults: Vec<_> = faults.into_iter().map(Fault::Policy).collect();
    if candidate.closure.is_some() {
        faults.push(Fault::Closed);
    }
    faults
}

fn find_conflict(cx: &Cx, parent: &Parent, own: &Candidate) -> Option<Problem> {
    let claim = &own.claim;
    let rival = find_rival(cx, parent, own)?;
    let port = claim.key.port;
    let name = rival.owner();
    if rival.family == claim.family && claim.family != ir::Family::Opaque && rival.hostname == claim.hostname {
        return Some(Reason::HostnameConflict.because(format!("{name} has the same hostname on port {port}")));
    }
    Some(Reason::ProtocolConflict.because(format!("port {port} cannot be shared with {name}")))
}

/// Between parents the senior one wins. Listeners of one parent have no order, so they all lose.
fn find_rival<'a>(cx: &Cx<'a>, parent: &'a Parent, own: &Candidate) -> Option<&'a Claim> {
    let claim = &own.claim;
    let port_owner = cx.first(&cx.db.port_claims, &claim.key)?;
    // A more specific hostname would take the calls that are meant for another Gateway's function.
    let is_for_one_gateway = parent.fleet.is_shared() && claim.key.port.number == INTERNAL_PORT;
    if port_owner.family != claim.family || (is_for_one_gateway && port_owner.gateway() != claim.gateway()) {
        return Some(port_owner);
    }
    for sibling in parent.listeners.iter().flat_map(|listener| &listener.candidate) {
        // A sibling of another protocol is no rival if it has lost the port to a senior parent anyway.
        let is_indistinct = if sibling.claim.family == claim.family {
            sibling.ir.hostname == own.ir.hostname
        } else {
            port_owner.is_sibling_of(claim)
        };
        if sibling.claim != *claim && sibling.claim.key == claim.key && is_indistinct {
            return Some(&sibling.claim);
        }
    }
    let host = (claim.key.clone(), claim.family, own.ir.hostname.clone());
    let host_owner = cx.first(&cx.db.host_claims, &host)?;
    if host_owner == claim { None } else { Some(host_owner) }
}
