//! GatewayParameters: finding them, checking them, and merging a class's with a Gateway's.

use std::collections::BTreeMap;

use portico_api::{
    Kind, Name, NamespacedName, Object, Quoted,
    gateway::GatewayClassSpec,
    parameters::{Autoscaler, Deployment, GatewayParametersSpec, MergingMode, NodePort, Resources, Service},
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

/// Those of a shared fleet must be complete, since no Gateway adds to them.
pub(super) fn of_class(cx: &Cx, class: &GatewayClassSpec) -> Result<GatewayParametersSpec, Problem> {
    let spec = resolve(cx, class.parameters_ref.as_ref(), None)?;
    if spec.deployment.shared == Some(true) {
        return merge(spec, GatewayParametersSpec::default());
    }
    Ok(spec)
}

/// A class's, unchecked.
pub(super) fn find<'a>(cx: &Cx<'a>, class: &GatewayClassSpec) -> Option<&'a GatewayParametersSpec> {
    match cx.object(&class.parameters()?.of_kind(Kind::GatewayParameters))? {
        Object::GatewayParameters(spec) => spec.as_deref().ok(),
        _ => None,
    }
}

fn mistake(spec: &GatewayParametersSpec, is_gateways: bool) -> Option<String> {
    let deployment = &spec.deployment;
    if is_gateways && let Some(field) = privileged_field(deployment) {
        return Some(format!(
            "deployment.{field}: only the GatewayClass's parameters may set it"
        ));
    }
    if deployment.has_host_network() && deployment.has_host_ports() {
        return Some("deployment: set hostNetwork or hostPorts, not both".into());
    }
    if deployment.shared == Some(true) && deployment.has_host_ports() {
        let cause = "any Gateway's new port would restart the shared proxies, so use hostNetwork";
        return Some(format!("deployment.hostPorts: {cause}"));
    }
    let pod = deployment
        .pod_template
        .as_ref()
        .and_then(|template| template.get("spec"));
    if pod.is_some_and(|pod| pod.get("hostNetwork").is_some()) {
        return Some("deployment.podTemplate.spec.hostNetwork: set deployment.hostNetwork instead".into());
    }
    let mut template_fields = deployment.pod_template.iter().flatten();
    if let Some((field, _)) = template_fields.find(|(field, value)| !is_template_part(field, value)) {
        return Some(format!(
            "deployment.podTemplate.{field}: a template has only the objects metadata and spec"
        ));
    }
    if let Some(port) = repeated_port(spec.service.node_ports.as_deref().unwrap_or_default()) {
        return Some(format!("service.nodePorts: {port} is listed twice"));
    }
    let Resources { requests, limits } = &deployment.resources;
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

/// The first that is set, of those that reach beyond the Gateway's own namespace.
fn privileged_field(deployment: &Deployment) -> Option<&'static str> {
    let fields = [
        ("image", deployment.image.is_some()),
        ("kind", deployment.kind.is_some()),
        ("hostNetwork", deployment.host_network.is_some()),
        ("hostPorts", deployment.host_ports.is_some()),
        ("podTemplate", deployment.pod_template.is_some()),
        ("shared", deployment.shared.is_some()),
    ];
    let (name, _) = fields.into_iter().find(|(_, is_set)| *is_set)?;
    Some(name)
}

fn is_template_part(field: &str, value: &serde_json::Value) -> bool {
    matches!(field, "metadata" | "spec") && value.is_object()
}

fn repeated_port(entries: &[NodePort]) -> Option<u16> {
    for (index, entry) in entries.iter().enumerate() {
        for earlier in &entries[..index] {
            if earlier.port == entry.port {
                return Some(entry.port);
            }
            if earlier.node_port == entry.node_port {
                return Some(entry.node_port);
            }
        }
    }
    None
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
        kind: a.kind.or(b.kind),
        host_network: a.host_network.or(b.host_network),
        host_ports: a.host_ports.or(b.host_ports),
        pod_template: a.pod_template.or(b.pod_template),
        shared: a.shared.or(b.shared),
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
        node_ports: a.node_ports.or(b.node_ports),
    }
}
