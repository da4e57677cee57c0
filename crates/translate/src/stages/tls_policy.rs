//! BackendTLSPolicy. A broken policy still governs its target, so that TLS never falls back to cleartext.

use std::collections::BTreeMap;

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey, Resource,
    policy::{BackendTlsPolicySpec, SubjectAltNameType, Validation, WellKnownCa},
    reference::{ParentReference, Reference},
    status::{Condition, Detail, ParentStatus, Problem, Reason},
};
use portico_ir as ir;

use super::{Link, certificate::resolve_roots};
use crate::engine::Cx;

/// The API's limit on `status.ancestors`.
const MAX_ANCESTORS: usize = 16;

#[derive(PartialEq)]
pub(crate) struct TlsPolicy {
    pub settings: Result<ir::BackendTls, Problem>,
    unresolved: Option<Problem>,
}

fn policy<'a>(cx: &Cx<'a>, key: &ObjectKey) -> Option<&'a Resource<BackendTlsPolicySpec>> {
    if let Object::BackendTlsPolicy(policy) = cx.object(key)? { Some(policy) } else { None }
}

fn targets<'a>(
    key: &'a ObjectKey,
    spec: &'a BackendTlsPolicySpec,
) -> impl Iterator<Item = (NamespacedName, &'a Reference)> {
    let services = spec.target_refs.iter().filter(|target| target.is(Kind::Service));
    services.map(|target| (NamespacedName::new(key.name.namespace.clone(), target.name.clone()), target))
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<TlsPolicy> {
    let policy = policy(cx, key)?;
    for (service, target) in targets(key, &policy.spec) {
        let seniority = (policy.meta.creation_timestamp.clone(), key.name.clone());
        cx.link(Link::PolicyTarget(service, (seniority, target.section_name.clone()).into()));
    }
    let validation = &policy.spec.validation;
    let (roots, unresolved) = resolve_roots(cx, (key, key), &validation.ca_certificate_refs, Reason::InvalidKind);
    let settings = match &policy.undecodable {
        Some(cause) => Err(Reason::Invalid.because(cause)),
        None => settings(validation, roots),
    };
    Some(TlsPolicy { settings, unresolved })
}

fn settings(validation: &Validation, roots: Vec<ir::Der>) -> Result<ir::BackendTls, Problem> {
    let roots = match &validation.well_known_ca_certificates {
        Some(WellKnownCa::System) => ir::Roots::System,
        Some(WellKnownCa::Unknown(name)) => {
            return Err(Reason::Invalid.because(format!("wellKnownCACertificates: {name} is not System")));
        }
        None if roots.is_empty() => {
            return Err(Reason::NoValidCACertificate.because("none of caCertificateRefs is usable"));
        }
        None => ir::Roots::Bundle(roots),
    };
    if rustls::pki_types::ServerName::try_from(&*validation.hostname).is_err() {
        return Err(Reason::Invalid.because("validation.hostname is not a DNS name"));
    }
    let names = validation.subject_alt_names.iter().map(|name| match &name.kind {
        SubjectAltNameType::Hostname => Ok(ir::SubjectAltName::Dns(name.hostname.clone())),
        SubjectAltNameType::Uri => Ok(ir::SubjectAltName::Uri(name.uri.clone())),
        SubjectAltNameType::Unknown(kind) => {
            Err(Reason::Invalid.because(format!("subjectAltNames: {kind} is not Hostname or URI")))
        }
    });
    let subject_alt_names = names.collect::<Result<_, _>>()?;
    Ok(ir::BackendTls { server_name: validation.hostname.clone(), roots, subject_alt_names, client_certificate: None })
}

fn oldest<'a>(cx: &Cx<'a>, service: &NamespacedName, section: Option<&Name>) -> Option<&'a NamespacedName> {
    let found = cx.members(&cx.db.policy_targets, service).iter().find(|member| member.1.as_ref() == section);
    found.map(|member| &member.0.1)
}

/// A policy for the one port outranks a policy for the whole Service.
pub(super) fn governing<'a>(cx: &Cx<'a>, service: &NamespacedName, port: &Name) -> Option<&'a NamespacedName> {
    oldest(cx, service, Some(port)).or_else(|| oldest(cx, service, None))
}

/// The ancestors are the Gateways that reach a target.
pub(super) fn report(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let (policy, row) = (policy(cx, key)?, cx.get(&cx.db.tls_policies, &key.name)?);
    let mut problems = BTreeMap::<&NamespacedName, Option<Problem>>::new();
    for (service, target) in targets(key, &policy.spec) {
        let section = target.section_name.as_ref();
        let has_port =
            |name: &Name| cx.service(&service).is_some_and(|s| s.ports.iter().any(|port| port.name == *name));
        let problem = match (section.filter(|name| !has_port(name)), oldest(cx, &service, section)) {
            (Some(name), _) => {
                Some(Reason::TargetNotFound.because(format!("Service {service} has no port named {name}")))
            }
            (_, Some(winner)) if *winner != key.name => {
                Some(Reason::Conflicted.because(format!("the older policy {winner} governs Service {service}")))
            }
            _ => None,
        };
        for user in cx.members(&cx.db.service_users, &service) {
            let entry = problems.entry(&user.gateway).or_default();
            *entry = entry.take().or(problem.clone());
        }
    }
    let status = |(gateway, problem): (&NamespacedName, Option<Problem>)| ParentStatus {
        reference: ParentReference::to_gateway(gateway),
        gateway: gateway.clone(),
        conditions: vec![
            Condition::accepted(problem.as_ref().or(row.settings.as_ref().err())),
            Condition::resolved_refs(row.unresolved.as_ref()),
        ],
    };
    let ancestors: Vec<_> = problems.into_iter().take(MAX_ANCESTORS).map(status).collect();
    (!ancestors.is_empty()).then(|| cx.emit_status(key, policy.meta.generation, Detail::Policy { ancestors }))
}
