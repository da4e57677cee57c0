//! The objects that run a Gateway's proxies. The pod template holds no config, so no config change restarts a pod.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::{Container, ServiceSpec};
use kube::api::ObjectMeta;
use portico_api::{Kind, Labels, NamespacedName, parameters::ServiceType};
use portico_delivery::AUDIENCE;
use portico_ir::Port;
use portico_reconcile::{Wanted, controlled_by, label_value};
use portico_translate::Plan;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    ProxyContainer,
    generated::is_balanced,
    names::{CLASS, PROXY_LABEL},
};

/// A container, with the settings that are passed on as the user wrote them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TunedContainer {
    #[serde(flatten)]
    container: Container,
    image_pull_policy: Value,
    resources: Value,
}

pub(super) struct Renderer<'a> {
    pub container: &'a ProxyContainer,
    pub roots: &'a str,
    pub name: &'a NamespacedName,
    pub gateway: &'a NamespacedName,
    pub uid: &'a str,
    pub ports: &'a BTreeSet<Port>,
    pub plan: &'a Plan,
}

impl Renderer<'_> {
    fn metadata(&self, more_annotations: &Labels) -> ObjectMeta {
        let mut annotations = self.plan.annotations.clone();
        annotations.extend(more_annotations.clone());
        annotations.insert(CLASS.into(), self.plan.class.to_string());
        ObjectMeta {
            name: Some(self.name.name.to_string()),
            namespace: Some(self.name.namespace.to_string()),
            labels: Some(self.labels()),
            annotations: Some(annotations),
            owner_references: Some(vec![controlled_by(Kind::Gateway, &self.gateway.name, self.uid)]),
            ..ObjectMeta::default()
        }
    }

    fn with_spec(&self, spec: Value) -> Wanted {
        Wanted::with_spec(self.metadata(&Labels::new()), spec)
    }

    pub fn account(&self) -> Wanted {
        Wanted::new(
            self.metadata(&Labels::new()),
            json!({"automountServiceAccountToken": false}),
        )
    }

    fn selector(&self) -> Value {
        json!({PROXY_LABEL: self.name.name})
    }

    /// The user's labels may replace the descriptive ones, but not those that identify the Gateway.
    fn labels(&self) -> Labels {
        let mut labels = Labels::new();
        labels.insert("app.kubernetes.io/name".into(), "portico-proxy".into());
        labels.insert("app.kubernetes.io/managed-by".into(), "portico".into());
        labels.extend(self.plan.labels.clone());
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
        for (key, value) in identifying {
            labels.insert(key.into(), value.into());
        }
        labels
    }

    pub fn service(&self, existing: Option<&ServiceSpec>) -> Wanted {
        let service = &self.plan.parameters.service;
        let exposure = &self.plan.exposure;
        let kind = if exposure.is_internal {
            ServiceType::ClusterIP
        } else {
            service.kind.unwrap_or(ServiceType::LoadBalancer)
        };
        let wants_balancer = kind == ServiceType::LoadBalancer;
        let mut ports = Vec::new();
        for port in self.ports {
            let protocol = port.transport.to_string();
            let name = format!("{}-{}", protocol.to_lowercase(), port.number);
            ports.push(json!({"name": name, "protocol": protocol, "port": port.number, "targetPort": port.number}));
        }
        let spec = json!({
            "type": kind,
            "selector": self.selector(),
            "ports": ports,
            "clusterIP": exposure.cluster_ip,
            "loadBalancerIP": exposure.load_balancer_ip.as_ref().filter(|_| wants_balancer),
            "loadBalancerClass": service.load_balancer_class.as_ref().filter(|_| wants_balancer),
            "loadBalancerSourceRanges": service.load_balancer_source_ranges.as_ref().filter(|_| wants_balancer),
            "externalTrafficPolicy": service.external_traffic_policy.filter(|_| kind != ServiceType::ClusterIP),
            "ipFamilies": service.ip_families,
            "ipFamilyPolicy": service.ip_family_policy,
        });

        let mut fixed_changes = Vec::new();
        if let Some(existing) = existing {
            if wants_balancer && is_balanced(existing) && existing.load_balancer_class != service.load_balancer_class {
                fixed_changes.push("spec.loadBalancerClass");
            }
            if exposure.cluster_ip.is_some() && exposure.cluster_ip.as_deref() != existing.cluster_ip.as_deref() {
                fixed_changes.push("spec.clusterIPs[0]");
            }
        }
        Wanted::with_spec(self.metadata(&service.annotations), spec).replacing_for(fixed_changes)
    }

    pub fn deployment(&self) -> Wanted {
        let parameters = &self.plan.parameters;
        let deployment = &parameters.deployment;
        self.with_spec(json!({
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
        }))
    }

    fn container(&self) -> TunedContainer {
        let deployment = &self.plan.parameters.deployment;
        let mut container = self.container.render("proxy", self.roots, &[]);
        container
            .env
            .get_or_insert_default()
            .extend(self.container.outbound_proxy.clone());
        container.image = deployment.image.clone().or(container.image);
        let usual_policy = container.image_pull_policy.take();
        let image_pull_policy = match &deployment.image_pull_policy {
            Some(policy) => json!(policy),
            None => json!(usual_policy),
        };
        let resources = &deployment.resources;
        let mut requests = json!({"cpu": "10m", "memory": "32Mi"});
        for (name, amount) in &resources.requests {
            requests[name] = json!(amount);
        }
        let limits = Some(&resources.limits).filter(|all| !all.is_empty());
        TunedContainer {
            container,
            image_pull_policy,
            resources: json!({"requests": requests, "limits": limits}),
        }
    }

    pub fn autoscaler(&self) -> Option<Wanted> {
        let autoscaler = self.plan.parameters.horizontal_pod_autoscaler.as_ref()?;
        let target = json!({"type": "Utilization", "averageUtilization": autoscaler.target_cpu_utilization_percentage.unwrap_or(80)});
        Some(self.with_spec(json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.name.name},
            "minReplicas": autoscaler.min_replicas,
            "maxReplicas": autoscaler.max_replicas,
            "metrics": [{"type": "Resource", "resource": {"name": "cpu", "target": target}}],
        })))
    }

    pub fn disruption_budget(&self) -> Option<Wanted> {
        let budget = self.plan.parameters.pod_disruption_budget.as_ref()?;
        let is_unset = budget.min_available.is_none() && budget.max_unavailable.is_none();
        Some(self.with_spec(json!({
            "selector": {"matchLabels": self.selector()},
            "minAvailable": budget.min_available,
            "maxUnavailable": if is_unset { json!(1) } else { json!(budget.max_unavailable) },
        })))
    }
}
