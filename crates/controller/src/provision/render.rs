//! The objects that run a Gateway's proxies. The pod template holds no config, so no config change restarts a pod.

use portico_api::{GROUP, Labels, NamespacedName, parameters::ServiceType};
use portico_delivery::AUDIENCE;
use portico_ir::{Port, Transport};
use portico_reconcile::json::{drop_nulls, label_value};
use portico_translate::Plan;
use serde_json::{Value, json};

use super::{
    ProxyContainer,
    inventory::Part,
    names::{CLASS, PROXY_LABEL},
};

pub(super) struct Renderer<'a> {
    pub container: &'a ProxyContainer,
    pub roots: &'a str,
    pub name: &'a NamespacedName,
    pub gateway: &'a NamespacedName,
    pub uid: &'a str,
    pub ports: &'a std::collections::BTreeSet<Port>,
    pub plan: &'a Plan,
}

impl Renderer<'_> {
    /// `None` for a part that the Gateway does not have.
    pub fn render(&self, part: Part) -> Option<Value> {
        let mut annotations = self.plan.annotations.clone();
        let (field, content) = match part {
            Part::ServiceAccount => ("automountServiceAccountToken", false.into()),
            Part::Service => {
                annotations.extend(self.plan.parameters.service.annotations.clone());
                ("spec", self.service())
            }
            Part::Deployment => ("spec", self.deployment()),
            Part::Autoscaler => ("spec", self.autoscaler()?),
            Part::DisruptionBudget => ("spec", self.disruption_budget()?),
            Part::EndpointSlice => return None,
        };
        annotations.insert(CLASS.into(), self.plan.class.to_string());
        let owner = json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Gateway", "name": self.gateway.name, "uid": self.uid, "controller": true});
        let resource = part.resource();
        let mut object = json!({
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "metadata": {
                "name": self.name.name,
                "namespace": self.name.namespace,
                "labels": self.labels(),
                "annotations": annotations,
                "ownerReferences": [owner],
            },
            field: content,
        });
        drop_nulls(&mut object);
        Some(object)
    }

    fn selector(&self) -> Value {
        json!({PROXY_LABEL: self.name.name})
    }

    /// The user's labels may replace the descriptive ones, but not those that identify the Gateway.
    fn labels(&self) -> Labels {
        let owned = |(key, value): (&str, &str)| (key.to_owned(), value.to_owned());
        let descriptive = [
            ("app.kubernetes.io/name", "portico-proxy"),
            ("app.kubernetes.io/managed-by", "portico"),
        ]
        .map(owned);
        let identifying = [
            (PROXY_LABEL, &*self.name.name),
            (
                "gateway.networking.k8s.io/gateway-name",
                label_value(&self.gateway.name),
            ),
            (
                "gateway.networking.k8s.io/gateway-class-name",
                label_value(&self.plan.class),
            ),
        ];
        descriptive
            .into_iter()
            .chain(self.plan.labels.clone())
            .chain(identifying.map(owned))
            .collect()
    }

    fn service(&self) -> Value {
        let service = &self.plan.parameters.service;
        let exposure = &self.plan.exposure;
        let kind = if exposure.is_internal {
            ServiceType::ClusterIP
        } else {
            service.kind.unwrap_or(ServiceType::LoadBalancer)
        };
        let is_balanced = kind == ServiceType::LoadBalancer;
        let port = |port: &Port| {
            let protocol = if port.transport == Transport::Tcp { "TCP" } else { "UDP" };
            json!({"name": format!("{}-{}", protocol.to_lowercase(), port.number), "protocol": protocol, "port": port.number, "targetPort": port.number})
        };
        json!({
            "type": kind,
            "selector": self.selector(),
            "ports": self.ports.iter().map(port).collect::<Value>(),
            "clusterIP": exposure.cluster_ip,
            "loadBalancerIP": exposure.load_balancer_ip.as_ref().filter(|_| is_balanced),
            "loadBalancerClass": service.load_balancer_class.as_ref().filter(|_| is_balanced),
            "loadBalancerSourceRanges": service.load_balancer_source_ranges.as_ref().filter(|_| is_balanced),
            "externalTrafficPolicy": service.external_traffic_policy.filter(|_| kind != ServiceType::ClusterIP),
            "ipFamilies": service.ip_families,
            "ipFamilyPolicy": service.ip_family_policy,
        })
    }

    fn deployment(&self) -> Value {
        let parameters = &self.plan.parameters;
        let deployment = &parameters.deployment;
        json!({
            "replicas": deployment.replicas.filter(|_| parameters.horizontal_pod_autoscaler.is_none()),
            "selector": {"matchLabels": self.selector()},
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxUnavailable": 0, "maxSurge": "25%"}},
            "template": {
                "metadata": {"labels": self.labels(), "annotations": Some(&self.plan.annotations).filter(|all| !all.is_empty())},
                "spec": {
                    "serviceAccountName": self.name.name,
                    "automountServiceAccountToken": false,
                    "enableServiceLinks": false,
                    // The longest drain that a policy can ask for, with a margin. The proxy exits when it is done.
                    "terminationGracePeriodSeconds": 730,
                    "securityContext": {
                        "runAsNonRoot": true,
                        "runAsUser": 65532,
                        "runAsGroup": 65532,
                        "seccompProfile": {"type": "RuntimeDefault"},
                        // Lets it listen on 80 and 443 with no capability.
                        "sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": "0"}],
                    },
                    "containers": [self.container()],
                    "volumes": ProxyContainer::volumes(AUDIENCE),
                    "imagePullSecrets": deployment.image_pull_secrets,
                    "nodeSelector": Some(&deployment.node_selector).filter(|all| !all.is_empty()),
                    "tolerations": deployment.tolerations,
                    "affinity": deployment.affinity,
                    "topologySpreadConstraints": deployment.topology_spread_constraints,
                    "priorityClassName": deployment.priority_class_name,
                },
            },
        })
    }

    fn container(&self) -> Value {
        let deployment = &self.plan.parameters.deployment;
        let mut container = self.container.render("proxy", self.roots, &[]);
        deployment
            .image
            .iter()
            .for_each(|image| container["image"] = json!(image));
        deployment
            .image_pull_policy
            .iter()
            .for_each(|policy| container["imagePullPolicy"] = json!(policy));
        let resources = &deployment.resources;
        let mut requests = json!({"cpu": "10m", "memory": "32Mi"});
        resources
            .requests
            .iter()
            .for_each(|(name, amount)| requests[name] = json!(amount));
        container["resources"] =
            json!({"requests": requests, "limits": Some(&resources.limits).filter(|all| !all.is_empty())});
        container
    }

    fn autoscaler(&self) -> Option<Value> {
        let autoscaler = self.plan.parameters.horizontal_pod_autoscaler.as_ref()?;
        let target = json!({"type": "Utilization", "averageUtilization": autoscaler.target_cpu_utilization_percentage.unwrap_or(80)});
        Some(json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name.name},
            "minReplicas": autoscaler.min_replicas,
            "maxReplicas": autoscaler.max_replicas,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        }))
    }

    fn disruption_budget(&self) -> Option<Value> {
        let budget = self.plan.parameters.pod_disruption_budget.as_ref()?;
        let is_unset = budget.min_available.is_none() && budget.max_unavailable.is_none();
        Some(json!({
            "selector": {"matchLabels": self.selector()},
            "minAvailable": budget.min_available,
            "maxUnavailable": if is_unset { json!(1) } else { json!(budget.max_unavailable) },
        }))
    }
}
