//! GatewayParameters. The comments on these types become the descriptions in its CRD.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Labels;

/// How a Gateway's proxies are run and exposed. A GatewayClass, a Gateway, or both may refer to one.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct GatewayParametersSpec {
    /// Which side wins a field that both the class and the Gateway set. Only the class's value counts.
    /// The default is `prefer-gateway-class`.
    pub merging_mode: Option<MergingMode>,
    /// The proxies' Deployment.
    pub deployment: Deployment,
    /// The Service in front of the proxies.
    pub service: Service,
    /// Scales the proxies by their CPU use. `deployment.replicas` is then ignored.
    pub horizontal_pod_autoscaler: Option<Autoscaler>,
    /// Limits how many proxies an eviction may stop at once. Several replicas get one that allows one at a time.
    pub pod_disruption_budget: Option<DisruptionBudget>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum MergingMode {
    PreferGatewayClass,
    PreferGateway,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Deployment {
    /// With DaemonSet, each node that fits runs one proxy. Only the class may set it. The default is Deployment.
    pub kind: Option<WorkloadKind>,
    /// Has the proxies listen on their nodes' own addresses. Only the class may set it.
    pub host_network: Option<bool>,
    /// Has each node forward the listeners' ports to its proxy. Only the class may set it.
    pub host_ports: Option<bool>,
    /// It is laid over the pods' template. Lists of named items merge by name. Only the class may set it.
    pub pod_template: Option<Map<String, Value>>,
    /// Has one set of proxies and one Service, in this object's namespace, serve all the class's Gateways. Only the
    /// class may set it.
    pub shared: Option<bool>,
    /// The number of proxies. When unset, Portico starts one and leaves the field to others.
    #[schemars(range(max = 1000))]
    pub replicas: Option<u32>,
    /// The proxy image. Only the class may set it. The default is the controller's image.
    #[schemars(length(min = 1, max = 1024))]
    pub image: Option<String>,
    /// The pull policy of the proxy image.
    pub image_pull_policy: Option<PullPolicy>,
    /// Secrets in the Gateway's namespace that give access to the image.
    pub image_pull_secrets: Option<Vec<PullSecret>>,
    /// The proxy container's requests and limits.
    pub resources: Resources,
    /// Labels that a node must have. Merged key by key.
    pub node_selector: Labels,
    /// As in a pod's spec.
    pub tolerations: Option<Vec<Map<String, Value>>>,
    /// As in a pod's spec. The default prefers to keep the proxies on different nodes.
    pub affinity: Option<Map<String, Value>>,
    /// As in a pod's spec. The default prefers to spread the proxies over zones.
    pub topology_spread_constraints: Option<Vec<Map<String, Value>>>,
    /// As in a pod's spec.
    pub priority_class_name: Option<String>,
}

impl Deployment {
    pub fn is_daemon_set(&self) -> bool {
        self.kind == Some(WorkloadKind::DaemonSet)
    }

    pub fn has_host_network(&self) -> bool {
        self.host_network == Some(true)
    }

    /// Whether clients reach the proxies at their nodes' addresses.
    pub fn is_on_nodes(&self) -> bool {
        self.has_host_network() || self.has_host_ports()
    }

    pub fn has_host_ports(&self) -> bool {
        self.host_ports == Some(true)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
pub enum WorkloadKind {
    Deployment,
    DaemonSet,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PullSecret {
    /// The name of the Secret.
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Resources {
    /// Merged key by key. The defaults are 10m of CPU and 32Mi of memory.
    pub requests: BTreeMap<String, IntOrString>,
    /// Merged key by key. There are none by default.
    pub limits: BTreeMap<String, IntOrString>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum IntOrString {
    Int(i64),
    String(String),
}

impl IntOrString {
    /// The value of a Kubernetes quantity, such as `100m` or `64Mi`.
    pub fn quantity(&self) -> Option<f64> {
        let text = match self {
            IntOrString::Int(amount) => return (*amount >= 0).then_some(*amount as f64),
            IntOrString::String(text) => text,
        };
        let binary = (1..)
            .zip(["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"])
            .map(|(power, unit)| (unit, 1024_f64.powi(power)));
        let decimal = (-3..)
            .zip(["n", "u", "m", "", "k", "M", "G", "T", "P", "E"])
            .map(|(power, unit)| (unit, 1000_f64.powi(power)));
        let value = binary
            .chain(decimal)
            .find_map(|(unit, scale)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * scale));
        value.filter(|value| value.is_finite() && *value >= 0.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    /// The default is LoadBalancer, or ClusterIP with hostNetwork or hostPorts.
    #[serde(rename = "type")]
    pub kind: Option<ServiceType>,
    /// Annotations for the Service alone. Merged key by key.
    pub annotations: Labels,
    /// Chooses the load balancer implementation. Changing it replaces the Service.
    pub load_balancer_class: Option<String>,
    /// The CIDRs that the load balancer lets in.
    pub load_balancer_source_ranges: Option<Vec<String>>,
    /// `Local` keeps the client's address.
    pub external_traffic_policy: Option<TrafficPolicy>,
    /// The IP families, the primary one first.
    #[schemars(length(max = 2))]
    pub ip_families: Option<Vec<IpFamily>>,
    /// Whether the Service is dual-stack.
    pub ip_family_policy: Option<IpFamilyPolicy>,
    /// Fixes the node ports of a NodePort or LoadBalancer Service. Kubernetes chooses those that are not listed.
    #[schemars(length(max = 64))]
    pub node_ports: Option<Vec<NodePort>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePort {
    /// A listener's port, of TCP or UDP.
    #[schemars(range(min = 1))]
    pub port: u16,
    /// The nodes' port for it. It must be in the cluster's range, which is usually 30000 to 32767.
    #[schemars(range(min = 1))]
    pub node_port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    LoadBalancer,
    NodePort,
    ClusterIP,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TrafficPolicy {
    Cluster,
    Local,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum IpFamily {
    IPv4,
    IPv6,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum IpFamilyPolicy {
    SingleStack,
    PreferDualStack,
    RequireDualStack,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Autoscaler {
    /// The default is 1.
    #[schemars(range(min = 1, max = 1000))]
    pub min_replicas: Option<u32>,
    /// The class or the Gateway must set it.
    #[schemars(range(min = 1, max = 1000))]
    pub max_replicas: Option<u32>,
    /// A percentage of the CPU request. The default is 80.
    #[serde(rename = "targetCPUUtilizationPercentage")]
    #[schemars(range(min = 1, max = 100_000))]
    pub target_cpu_utilization_percentage: Option<u32>,
}

/// Its limits exclude each other, so the whole block comes from one side.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DisruptionBudget {
    /// With false, there is none.
    pub enabled: Option<bool>,
    /// A number or a percentage.
    pub min_available: Option<IntOrString>,
    /// A number or a percentage. It is 1 when neither field is set.
    pub max_unavailable: Option<IntOrString>,
}
