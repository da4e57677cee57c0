//! The objects that exist for Gateways, and those of others that bear on them.

use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::{NodeAddress, Pod, Service, ServiceSpec},
    discovery::v1::EndpointSlice,
};
use kube::Client;
use portico_api::{Kind, NamespacedName, selector::LabelSelector};
use portico_reconcile::{Body, Followed, Meta, Objects, Opaque, watch::resource};
use serde::Deserialize;
use serde_json::Value;

pub(super) const SERVICE_LABEL: &str = "kubernetes.io/service-name";

pub(super) struct Generated {
    pub accounts: Objects<Opaque>,
    pub services: Objects<Service>,
    pub deployments: Objects<Deployment>,
    pub daemon_sets: Objects<DaemonSet>,
    pub autoscalers: Objects<Opaque>,
    pub disruption_budgets: Objects<Opaque>,
    /// Kubernetes makes these two, and they inherit our labels.
    pub slices: Objects<EndpointSlice>,
    pub pods: Objects<Pod>,
    pub nodes: Objects<Node>,
    /// Those that are not ours.
    pub other_budgets: Objects<Budget>,
}

pub(super) struct Node {
    /// Its external ones, or else its internal ones.
    pub addresses: Vec<String>,
}

impl Body for Node {
    fn decode(object: &Value) -> Self {
        let all = Vec::<NodeAddress>::deserialize(&object["status"]["addresses"]).unwrap_or_default();
        let has_external = all.iter().any(|entry| entry.type_ == "ExternalIP");
        let wanted = if has_external { "ExternalIP" } else { "InternalIP" };
        let chosen = all.into_iter().filter(|entry| entry.type_ == wanted);
        Self {
            addresses: chosen.map(|entry| entry.address).collect(),
        }
    }
}

pub(super) struct Budget {
    /// `None` selects no pod.
    pub selector: Option<LabelSelector>,
}

impl Body for Budget {
    fn decode(object: &Value) -> Self {
        Self {
            selector: LabelSelector::deserialize(&object["spec"]["selector"]).ok(),
        }
    }
}

impl Generated {
    pub fn new(client: &Client) -> Self {
        let autoscalers = resource(
            "autoscaling",
            "v2",
            "HorizontalPodAutoscaler",
            "horizontalpodautoscalers",
        );
        let budgets = resource("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets");
        Self {
            accounts: Objects::new(client, resource("", "v1", "ServiceAccount", "serviceaccounts")),
            services: Objects::of_kind(client, Kind::Service),
            deployments: Objects::new(client, resource("apps", "v1", "Deployment", "deployments")),
            daemon_sets: Objects::new(client, resource("apps", "v1", "DaemonSet", "daemonsets")),
            autoscalers: Objects::new(client, autoscalers),
            disruption_budgets: Objects::new(client, budgets.clone()),
            slices: Objects::of_kind(client, Kind::EndpointSlice),
            pods: Objects::new(client, resource("", "v1", "Pod", "pods")),
            nodes: Objects::new(client, resource("", "v1", "Node", "nodes")),
            other_budgets: Objects::new(client, budgets),
        }
    }

    pub fn written(&self) -> [&dyn Followed; 6] {
        [
            &self.accounts,
            &self.services,
            &self.deployments,
            &self.daemon_sets,
            &self.autoscalers,
            &self.disruption_budgets,
        ]
    }

    pub fn observed(&self) -> [&dyn Followed; 4] {
        [&self.slices, &self.pods, &self.nodes, &self.other_budgets]
    }

    /// The metadata of one of the objects of this name.
    pub fn any(&self, name: &NamespacedName) -> Option<Meta> {
        fn meta<T: Body>(objects: &Objects<T>, name: &NamespacedName) -> Option<Meta> {
            objects.get(name).map(|object| object.meta.clone())
        }
        meta(&self.deployments, name)
            .or_else(|| meta(&self.daemon_sets, name))
            .or_else(|| meta(&self.services, name))
            .or_else(|| meta(&self.accounts, name))
            .or_else(|| meta(&self.autoscalers, name))
            .or_else(|| meta(&self.disruption_budgets, name))
    }

    /// An account is made first and deleted last, so every Gateway that has an object has one.
    pub fn names(&self) -> Vec<NamespacedName> {
        self.accounts.all().iter().map(|account| account.meta.key()).collect()
    }
}

pub(super) fn is_balanced(service: &ServiceSpec) -> bool {
    service.type_.as_deref() == Some("LoadBalancer")
}
