//! GatewayParameters: finding them, checking them, and merging a class's with a Gateway's.

use std::collections::BTreeMap;

use portico_api::{
    Kind, Name, NamespacedName, Object, Quoted,
    parameters::{Autoscaler, Deployment, GatewayParametersSpec, MergingMode, Resources, Service},
    reference::Reference,
    status::{Problem, Reason},
};

use crate::engine::Cx;

/// `home` is the namespace of a Gateway. A class has none, so its reference must give one.
pub(super) fn resolve(
    cx: &Cx,
    reference: Option<&Reference>,
    home: Option<&Name>,
) -> Result<GatewayParametersSpec, Problem> {
    let Some(reference) = reference else {
        return Ok(GatewayParametersSpec::default());
    };
    let invalid = |message: String| Reason::InvalidParameters.because(message).at("parametersRef");
    let kind = Kind::GatewayParameters;
    if !reference.is(kind) {
        return Err(invalid(format!(
            "{} is not {kind}.{}",
            reference.qualified_kind(kind),
            kind.group()
        )));
    }
    let namespace = home
        .or(reference.namespace.as_ref())
        .ok_or_else(|| invalid("namespace is required".into()))?;
    let key = NamespacedName::new(namespace.clone(), reference.name.clone()).of_kind(kind);
    let Some(Object::GatewayParameters(spec)) = cx.object(&key) else {
        return Err(invalid(format!("{key} does not exist")));
    };
    let spec = spec
        .as_deref()
        .map_err(|cause| invalid(format!("{key}: spec.{cause}")))?;
    match mistake(spec, home.is_some()) {
        Some(mistake) => Err(invalid(format!("{key}: spec.{mistake}"))),
        None => Ok(spec.clone()),
    }
}

fn mistake(spec: &GatewayParametersSpec, is_gateways: bool) -> Option<String> {
    if is_gateways && spec.deployment.image.is_some() {
        return Some("deployment.image: only the GatewayClass's parameters may set it".into());
    }
    let Resources { requests, limits } = &spec.deployment.resources;
    if let Some((name, _)) = requests
        .iter()
        .chain(limits)
        .find(|(_, amount)| amount.quantity().is_none())
    {
        return Some(format!(
            "deployment.resources: {name} is not a quantity, such as 100m or 64Mi"
        ));
    }
    if let Some(range) = spec
        .service
        .load_balancer_source_ranges
        .iter()
        .flatten()
        .find(|range| range.parse::<ipnet::IpNet>().is_err())
    {
        return Some(format!(
            "service.loadBalancerSourceRanges: {} is not a CIDR, such as 192.0.2.0/24",
            Quoted(range)
        ));
    }
    let budget = spec.pod_disruption_budget.as_ref()?;
    (budget.min_available.is_some() && budget.max_unavailable.is_some())
        .then(|| "podDisruptionBudget: set minAvailable or maxUnavailable, not both".into())
}

/// Each field comes from the winning side if it is set there. Maps merge by key, and lists are taken whole.
pub(super) fn merge(
    class: GatewayParametersSpec,
    gateway: GatewayParametersSpec,
) -> Result<GatewayParametersSpec, Problem> {
    let (winner, other) = if class.merging_mode == Some(MergingMode::PreferGateway) {
        (gateway, class)
    } else {
        (class, gateway)
    };
    let autoscaler = match (winner.horizontal_pod_autoscaler, other.horizontal_pod_autoscaler) {
        (Some(a), Some(b)) => Some(Autoscaler {
            min_replicas: a.min_replicas.or(b.min_replicas),
            max_replicas: a.max_replicas.or(b.max_replicas),
            target_cpu_utilization_percentage: a
                .target_cpu_utilization_percentage
                .or(b.target_cpu_utilization_percentage),
        }),
        (a, b) => a.or(b),
    };
    if autoscaler
        .as_ref()
        .is_some_and(|scaler| scaler.max_replicas < scaler.min_replicas.or(Some(1)))
    {
        let message = "horizontalPodAutoscaler.maxReplicas must be set, and be at least minReplicas";
        return Err(Reason::InvalidParameters.because(message));
    }
    Ok(GatewayParametersSpec {
        merging_mode: None,
        deployment: merge_deployment(winner.deployment, other.deployment),
        service: merge_service(winner.service, other.service),
        horizontal_pod_autoscaler: autoscaler,
        pod_disruption_budget: winner.pod_disruption_budget.or(other.pod_disruption_budget),
    })
}

fn by_key<V>(winner: BTreeMap<String, V>, other: BTreeMap<String, V>) -> BTreeMap<String, V> {
    other.into_iter().chain(winner).collect()
}

fn merge_deployment(a: Deployment, b: Deployment) -> Deployment {
    Deployment {
        replicas: a.replicas.or(b.replicas),
        image: a.image.or(b.image),
        image_pull_policy: a.image_pull_policy.or(b.image_pull_policy),
        image_pull_secrets: a.image_pull_secrets.or(b.image_pull_secrets),
        resources: Resources {
            requests: by_key(a.resources.requests, b.resources.requests),
            limits: by_key(a.resources.limits, b.resources.limits),
        },
        node_selector: by_key(a.node_selector, b.node_selector),
        tolerations: a.tolerations.or(b.tolerations),
        affinity: a.affinity.or(b.affinity),
        topology_spread_constraints: a.topology_spread_constraints.or(b.topology_spread_constraints),
        priority_class_name: a.priority_class_name.or(b.priority_class_name),
    }
}

fn merge_service(a: Service, b: Service) -> Service {
    Service {
        kind: a.kind.or(b.kind),
        annotations: by_key(a.annotations, b.annotations),
        load_balancer_class: a.load_balancer_class.or(b.load_balancer_class),
        load_balancer_source_ranges: a.load_balancer_source_ranges.or(b.load_balancer_source_ranges),
        external_traffic_policy: a.external_traffic_policy.or(b.external_traffic_policy),
        ip_families: a.ip_families.or(b.ip_families),
        ip_family_policy: a.ip_family_policy.or(b.ip_family_policy),
    }
}
