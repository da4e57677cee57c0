//! The status of Gateways and ListenerSets, and the workload that a Gateway needs.

use std::net::IpAddr;

use portico_api::{
    INTERNAL_PORT, Kind, Name, ObjectKey, Resource,
    gateway::GatewaySpec,
    parameters::GatewayParametersSpec,
    status::{Condition, ConditionType, Detail, ListenerStatus, PROGRAMMED, Problem, Reason},
};
use portico_ir::{Family, hostname};

use super::{
    listeners::can_serve,
    parent::{Listener, Parent},
};
use crate::{
    Observation, Plan, Workload,
    engine::{Cx, Emission},
};

type Judged<'a> = (&'a Listener, Option<&'a Problem>);

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let parent = cx.get(&cx.db.parents, key)?;
    let conflicts = cx.get(&cx.db.conflicts, key)?;
    let judged: Vec<Judged> = parent
        .listeners
        .iter()
        .zip(conflicts.iter().map(Option::as_ref))
        .collect();
    let (gateway, row) = (cx.gateway(&parent.gateway)?, cx.get(&cx.db.gateways, &parent.gateway)?);
    let observation = cx.get(&cx.db.observations, &parent.gateway);
    let not_running = match (not_running(cx, &gateway.spec, observation), &row.parameters) {
        (Some(_), Err(_)) => Some(Reason::Invalid.because("the Gateway is not accepted")),
        (problem, _) => problem,
    };
    let exposed = observation.and_then(|seen| seen.ports.as_ref());
    let is_pending = |(listener, _): &Judged| {
        not_running.is_some()
            || exposed
                .zip(listener.candidate.as_ref())
                .is_some_and(|(ports, (_, claim))| {
                    !ports.contains(&claim.port.1) && claim.port.1.number != INTERNAL_PORT
                })
    };
    let listeners = judged
        .iter()
        .map(|one| listener_status(cx, key, *one, &judged, is_pending(one)))
        .collect();
    let detail = match key.kind {
        Kind::ListenerSet => {
            let conditions = listener_set_conditions(parent, &judged, row.parameters.is_ok(), not_running.is_some());
            Detail::ListenerSet { conditions, listeners }
        }
        _ => {
            let accepted = acceptance(row.parameters.as_ref().err(), &judged, |(l, conflict)| {
                l.unaccepted.is_none() && conflict.is_none()
            });
            if cx.in_cluster() {
                emit_workload(cx, key, gateway, row.parameters.as_ref().ok());
            }
            let nothing_valid = (accepted.reason == Reason::ListenersNotValid && !accepted.status)
                .then(|| Reason::Invalid.because("no listener is valid"));
            let mut programmed = Condition::programmed(nothing_valid.or(not_running).as_ref());
            if let Some(failure) = observation
                .and_then(|seen| seen.pod_failure.as_ref())
                .filter(|_| programmed.status)
            {
                let note =
                    Reason::Programmed.because(format!("{PROGRAMMED}, but more proxies cannot start: {failure}"));
                programmed = Condition::new(ConditionType::Programmed, true, &note);
            }
            let mut conditions = vec![
                accepted,
                programmed,
                resolved_refs(row.client_certificate.as_ref().err(), &judged),
            ];
            if gateway.spec.tls.frontend.allows_insecure_fallback() {
                let note = Reason::ConfigurationChanged.because("Clients without a valid certificate are let in");
                conditions.push(Condition::new(
                    ConditionType::InsecureFrontendValidationMode,
                    true,
                    &note,
                ));
            }
            let addresses = observation.map(|seen| seen.addresses.clone()).unwrap_or_default();
            Detail::Gateway {
                conditions,
                listeners,
                addresses,
                listener_sets: cx.members(&cx.db.listener_sets, &key.name).len(),
            }
        }
    };
    cx.emit_status(key, parent.generation, detail);
    Some(())
}

fn requested_addresses(spec: &GatewaySpec) -> impl Iterator<Item = &Name> {
    spec.addresses
        .iter()
        .map(|address| &address.value)
        .filter(|value| !value.is_empty())
}

/// Why the Gateway lacks a ready proxy or an address.
fn not_running(cx: &Cx, spec: &GatewaySpec, observation: Option<&Observation>) -> Option<Problem> {
    if !cx.in_cluster() {
        return None;
    }
    let Some(seen) = observation else {
        return Some(Reason::Pending.because("waiting for the proxies to be created"));
    };
    let is_assigned = |wanted: &&Name| {
        seen.addresses
            .iter()
            .any(|given| given.parse::<IpAddr>().is_ok_and(|given| wanted.parse() == Ok(given)))
    };
    Some(
        if let Some(cause) = seen
            .refusal
            .as_ref()
            .or(seen.pod_failure.as_ref().filter(|_| !seen.has_ready_proxy))
        {
            Reason::NoResources.because(cause)
        } else if let Some(address) = requested_addresses(spec).find(|address| !is_assigned(address)) {
            Reason::AddressNotUsable.because(format!("the load balancer has not assigned {address}"))
        } else if seen.addresses.is_empty() {
            Reason::AddressNotAssigned.because("the load balancer has not assigned an address yet")
        } else if !seen.has_ready_proxy {
            Reason::Pending.because("no proxy is ready")
        } else {
            return None;
        },
    )
}

fn emit_workload(
    cx: &Cx,
    key: &ObjectKey,
    gateway: &Resource<GatewaySpec>,
    parameters: Option<&GatewayParametersSpec>,
) {
    let spec = &gateway.spec;
    let ports = cx
        .members(&cx.db.gateway_ports, &key.name)
        .iter()
        .map(|(port, _)| *port)
        .filter(|port| port.number != INTERNAL_PORT)
        .collect();
    let plan = parameters.map(|parameters| Plan {
        class: spec.gateway_class_name.clone(),
        labels: spec.infrastructure.labels.clone(),
        annotations: spec.infrastructure.annotations.clone(),
        addresses: requested_addresses(spec).cloned().collect(),
        parameters: parameters.clone(),
    });
    cx.emit(Emission::Workload(
        key.name.clone(),
        Box::new(Workload {
            uid: gateway.meta.uid.clone(),
            ports,
            plan,
        }),
    ));
}

fn names(judged: &[Judged], include: impl Fn(Judged) -> bool) -> Vec<Name> {
    judged
        .iter()
        .filter(|one| include(**one))
        .map(|(listener, _)| listener.section.name.clone())
        .collect()
}

fn acceptance(problem: Option<&Problem>, judged: &[Judged], is_valid: impl Fn(Judged) -> bool) -> Condition {
    let invalid = names(judged, |one| !is_valid(one));
    if problem.is_some() || invalid.is_empty() {
        return Condition::accepted(problem);
    }
    let problem = Reason::ListenersNotValid.because(format!("these listeners are not valid: {}", invalid.join(", ")));
    Condition::new(ConditionType::Accepted, invalid.len() < judged.len(), &problem)
}

fn resolved_refs(own: Option<&Problem>, judged: &[Judged]) -> Condition {
    let unresolved = names(judged, |(listener, _)| listener.unresolved.is_some());
    let of_listeners = (!unresolved.is_empty()).then(|| {
        Reason::ListenersNotResolved.because(format!(
            "these listeners have unresolved references: {}",
            unresolved.join(", ")
        ))
    });
    Condition::resolved_refs(own.or(of_listeners.as_ref()))
}

fn listener_set_conditions(
    set: &Parent,
    judged: &[Judged],
    gateway_is_accepted: bool,
    is_pending: bool,
) -> Vec<Condition> {
    let gateway = &set.gateway;
    let parent_problem =
        (!gateway_is_accepted).then(|| Reason::ParentNotAccepted.because(format!("Gateway {gateway} is not accepted")));
    let problem = set.refusal.as_ref().or(parent_problem.as_ref());
    let accepted = acceptance(problem, judged, |(listener, conflict)| {
        can_serve(listener) && conflict.is_none()
    });
    let unprogrammed = if !accepted.status && accepted.reason != Reason::ParentNotAccepted {
        Some(accepted.reason.because(accepted.message.clone()))
    } else {
        is_pending.then(|| Reason::ParentNotProgrammed.because(format!("Gateway {gateway} is not programmed")))
    };
    vec![accepted, Condition::programmed(unprogrammed.as_ref())]
}

fn listener_status(
    cx: &Cx,
    key: &ObjectKey,
    (listener, conflict): Judged,
    all: &[Judged],
    is_pending: bool,
) -> ListenerStatus {
    let unprogrammed = match conflict {
        Some(conflict) => Some(conflict.clone()),
        None if !can_serve(listener) => {
            Some(Reason::Invalid.because("the listener's other conditions say why it cannot serve"))
        }
        None => {
            is_pending.then(|| Reason::Pending.because("the Gateway is not programmed, or its Service lacks the port"))
        }
    };
    let no_conflicts = Reason::NoConflicts.because("No conflicts");
    let mut conditions = vec![
        Condition::accepted(listener.unaccepted.as_ref().or(conflict)),
        Condition::programmed(unprogrammed.as_ref()),
        Condition::resolved_refs(listener.unresolved.as_ref()),
        Condition::new(
            ConditionType::Conflicted,
            conflict.is_some(),
            conflict.unwrap_or(&no_conflicts),
        ),
    ];
    let own = &listener.section;
    let is_tls = |listener: &Listener| {
        listener
            .section
            .protocol
            .is_some_and(|protocol| protocol.family() == Family::Tls)
    };
    let overlapping = names(all, |(other, _)| {
        let section = &other.section;
        section.name != own.name
            && section.port == own.port
            && is_tls(other)
            && hostname::intersect(&section.hostname, &own.hostname)
    });
    if is_tls(listener) && !overlapping.is_empty() {
        let note =
            Reason::OverlappingHostnames.because(format!("The hostname overlaps with: {}", overlapping.join(", ")));
        conditions.push(Condition::new(ConditionType::OverlappingTLSConfig, true, &note));
    }
    let attached_routes = cx
        .members(&cx.db.attached_routes, &(key.clone(), own.name.clone()))
        .len();
    ListenerStatus {
        name: own.name.clone(),
        supported_kinds: own.kinds.clone(),
        attached_routes,
        conditions,
    }
}
