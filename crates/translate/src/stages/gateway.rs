//! Which Gateways are ours, and the parts of each that concern all of its listeners.

use std::sync::Arc;

use portico_api::{
    ObjectKey, Resource,
    fleet::Fleet,
    gateway::{DefaultScope, GatewaySpec},
    parameters::GatewayParametersSpec,
    status::{Condition, ConditionType, Problem, Reason},
};
use portico_ir as ir;

use super::{
    Link, addresses, certificate::resolve_key_pair, class::Class, fleet, ingress, objects::is_listed, parameters,
};
use crate::{
    Mode,
    engine::{Cx, Emission},
};

#[derive(PartialEq)]
pub(crate) struct Gateway {
    /// The error is why the Gateway is not accepted. Its traffic goes on all the same.
    pub parameters: Result<GatewayParametersSpec, Problem>,
    pub fleet: Fleet,
    pub client_certificate: Result<Option<Arc<ir::Certificate>>, Problem>,
    /// Whether the client certificate's Secret is not read yet.
    pub is_waiting: bool,
    pub default_scope: Option<Condition>,
}

pub(super) fn run(cx: &Cx, key: &ObjectKey) -> Option<Gateway> {
    let gateway = cx.gateway(&key.name)?;
    let spec = &gateway.spec;
    let class = cx.get(&cx.db.classes, &spec.gateway_class_name);
    let is_ours = match &cx.settings.mode {
        Mode::Cluster => class.is_some(),
        Mode::Files { class, .. } => {
            class.as_ref().is_none_or(|class| *class == spec.gateway_class_name)
                || cx.get(&cx.db.objects, key).is_none()
        }
    };
    if !is_ours {
        return None;
    }
    ingress::offer_entrance(cx, key, spec);
    let mut fleet = Fleet::Own(key.name.clone());
    if let Some(shared) = class.and_then(|class| class.shared_fleet.as_ref())
        && fleet::refusal(spec).is_none()
    {
        fleet = shared.clone();
        cx.emit(Emission::Membership(key.name.clone(), shared.clone()));
        if *shared.namespace() == key.name.namespace {
            let seniority = (gateway.meta.creation_timestamp.clone(), key.name.clone());
            cx.link(Link::FleetLead(shared.clone(), seniority));
        }
    }

    let default_scope = judge_default_scope(cx, key, gateway);
    if spec.default_scope == DefaultScope::All && default_scope.as_ref().is_none_or(|verdict| verdict.status) {
        cx.link(Link::DefaultGateway((), key.name.clone()));
    }
    let client_certificate = match &spec.tls.backend.client_certificate_ref {
        Some(reference) => resolve_key_pair(cx, key, reference, Reason::InvalidClientCertificateRef)
            .map(Some)
            .map_err(|problem| problem.at("tls.backend.clientCertificateRef")),
        None => Ok(None),
    };
    Some(Gateway {
        is_waiting: cx.take_unread(),
        parameters: accept(cx, key, gateway, class),
        fleet,
        client_certificate,
        default_scope,
    })
}

fn accept(
    cx: &Cx,
    key: &ObjectKey,
    gateway: &Resource<GatewaySpec>,
    class: Option<&Class>,
) -> Result<GatewayParametersSpec, Problem> {
    let spec = &gateway.spec;
    if let Some(cause) = &gateway.undecodable {
        return Err(Reason::Invalid.because(cause));
    }
    addresses::check_types(spec)?;
    if class.is_some_and(|class| class.shared_fleet.is_some())
        && let Some(problem) = fleet::refusal(spec)
    {
        return Err(problem);
    }
    let of_class = match class {
        Some(class) => class
            .parameters
            .clone()
            .map_err(|problem| problem.at(format_args!("GatewayClass {}", spec.gateway_class_name)))?,
        None => GatewayParametersSpec::default(),
    };
    let reference = spec.infrastructure.parameters_ref.as_ref();
    let own = parameters::resolve(cx, reference, Some(&key.name.namespace))?;
    if of_class.deployment.is_on_nodes() {
        check_fit_for_nodes(spec, &own)?;
    }
    parameters::merge(of_class, own)
}

/// The nodes' ports are open to all, so a Gateway that is meant to keep clients out must not be served from them.
fn check_fit_for_nodes(spec: &GatewaySpec, own: &GatewayParametersSpec) -> Result<(), Problem> {
    let cause = format!("class {} serves from the nodes' own ports", spec.gateway_class_name);
    if addresses::exposure(spec).is_internal {
        let message = format!("addresses: {cause}, so none can be for the cluster alone");
        return Err(Reason::UnsupportedAddress.because(message));
    }
    let message = if own.service.load_balancer_source_ranges.is_some() {
        format!("service.loadBalancerSourceRanges: {cause}, which it would not guard. Use a FilterPolicy's ipAccess")
    } else if own.deployment.tolerations.is_some() {
        format!("deployment.tolerations: {cause}, so only its parameters may set it")
    } else {
        return Ok(());
    };
    Err(Reason::InvalidParameters.because(message).at("parametersRef"))
}

/// A default Gateway gets other namespaces' routes, with the secrets of their policies.
fn judge_default_scope(cx: &Cx, key: &ObjectKey, gateway: &Resource<GatewaySpec>) -> Option<Condition> {
    if gateway.spec.default_scope != DefaultScope::All || !cx.in_cluster() {
        return None;
    }
    let namespace = &key.name.namespace;
    let (is_allowed, verdict) = if is_listed(&cx.settings.default_gateway_namespaces, namespace) {
        (true, Reason::Allowed.because("The namespace may have default Gateways"))
    } else if gateway.keeps_earlier_rule {
        let message = "It was a default Gateway before that needed the chart's defaultGatewayNamespaces";
        (true, Reason::AllowedEarlier.because(message))
    } else {
        let message = format!("spec.defaultScope: the chart's defaultGatewayNamespaces does not list {namespace}");
        (false, Reason::NotAllowed.because(message))
    };
    Some(Condition::new(ConditionType::DefaultScope, is_allowed, &verdict))
}
