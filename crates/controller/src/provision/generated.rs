//! The objects that exist for Gateways, and what they say of each.

use std::collections::BTreeSet;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{Service, ServiceSpec},
    discovery::v1::{EndpointConditions, EndpointSlice},
};
use kube::Client;
use portico_api::{Kind, Name, NamespacedName};
use portico_ir::{Port, Transport};
use portico_reconcile::{Body, Followed, Meta, Objects, Opaque, watch::resource, workloads};
use portico_translate::Observation;

/// The API's limit on a Gateway's `status.addresses`.
const MAX_ADDRESSES: usize = 16;

pub(super) struct Generated {
    pub accounts: Objects<Opaque>,
    pub services: Objects<Service>,
    pub deployments: Objects<Deployment>,
    pub autoscalers: Objects<Opaque>,
    pub disruption_budgets: Objects<Opaque>,
    /// Kubernetes makes these, and they inherit their Service's labels.
    pub slices: Objects<EndpointSlice>,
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
            autoscalers: Objects::new(client, autoscalers),
            disruption_budgets: Objects::new(client, budgets),
            slices: Objects::of_kind(client, Kind::EndpointSlice),
        }
    }

    pub fn written(&self) -> [&dyn Followed; 5] {
        [
            &self.accounts,
            &self.services,
            &self.deployments,
            &self.autoscalers,
            &self.disruption_budgets,
        ]
    }

    /// The metadata of one of the objects of this name.
    pub fn any(&self, name: &NamespacedName) -> Option<Meta> {
        fn meta<T: Body>(objects: &Objects<T>, name: &NamespacedName) -> Option<Meta> {
            objects.get(name).map(|object| object.meta.clone())
        }
        meta(&self.deployments, name)
            .or_else(|| meta(&self.services, name))
            .or_else(|| meta(&self.accounts, name))
            .or_else(|| meta(&self.autoscalers, name))
            .or_else(|| meta(&self.disruption_budgets, name))
    }

    /// An account is made first and deleted last, so every Gateway that has an object has one.
    pub fn names(&self) -> Vec<NamespacedName> {
        self.accounts.all().iter().map(|account| account.meta.key()).collect()
    }

    /// With the names of the pods that the Service sends traffic to.
    pub fn observe(&self, name: &NamespacedName, gateway_uid: &str) -> (Observation, Vec<Name>) {
        let Some(service) = self.services.get_controlled(name, gateway_uid) else {
            return Default::default();
        };
        let spec = service.spec.clone().unwrap_or_default();
        let has_ready_proxy = !self.pods(name, |conditions| conditions.ready).is_empty();
        let mut pods = Vec::new();
        if has_ready_proxy {
            // Load balancers go on sending to a terminating proxy for a while, so it counts until it has stopped.
            pods = self.pods(name, |conditions| conditions.serving.or(conditions.ready));
        }
        let deployment = self.deployments.get(name);
        let observation = Observation {
            addresses: addresses(&service, &spec),
            cluster_ips: cluster_ips(&spec),
            has_ready_proxy,
            ports: Some(ports(&spec)),
            refusal: None,
            pod_failure: deployment.and_then(|deployment| workloads::pod_refusal(&deployment)),
        };
        (observation, pods)
    }

    /// Those whose condition holds. One that is not given does.
    fn pods(&self, service: &NamespacedName, condition: fn(&EndpointConditions) -> Option<bool>) -> Vec<Name> {
        let mut pods = BTreeSet::new();
        let slices = self.slices.select(&service.namespace, |slice| {
            slice.meta.label(SERVICE_LABEL) == Some(&service.name)
        });
        for endpoint in slices.iter().flat_map(|slice| &slice.endpoints) {
            if endpoint.conditions.as_ref().and_then(condition) != Some(false)
                && let Some(pod) = endpoint.target_ref.as_ref().and_then(|target| target.name.as_deref())
            {
                pods.insert(Name::from(pod));
            }
        }
        pods.into_iter().collect()
    }
}

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

pub(super) fn service_of(slice: &Meta) -> Option<NamespacedName> {
    Some(slice.neighbour(slice.label(SERVICE_LABEL)?))
}

fn ports(service: &ServiceSpec) -> BTreeSet<Port> {
    let mut ports = BTreeSet::new();
    for entry in service.ports.iter().flatten() {
        let transport = match entry.protocol.as_deref() {
            Some("UDP") => Transport::Udp,
            _ => Transport::Tcp,
        };
        if let Ok(number) = entry.port.try_into() {
            ports.insert(Port { number, transport });
        }
    }
    ports
}

fn cluster_ips(service: &ServiceSpec) -> Vec<String> {
    let all = service.cluster_ips.iter().flatten();
    all.filter(|address| *address != "None").cloned().collect()
}

pub(super) fn is_balanced(service: &ServiceSpec) -> bool {
    service.type_.as_deref() == Some("LoadBalancer")
}

fn addresses(service: &Service, spec: &ServiceSpec) -> Vec<String> {
    if !is_balanced(spec) {
        return cluster_ips(spec);
    }
    let balancer = service.status.as_ref().and_then(|status| status.load_balancer.as_ref());
    let mut addresses = Vec::new();
    for entry in balancer.iter().flat_map(|balancer| balancer.ingress.iter().flatten()) {
        if let Some(address) = entry.ip.as_ref().or(entry.hostname.as_ref()) {
            addresses.push(address.trim_end_matches('.').to_ascii_lowercase());
        }
    }
    addresses.truncate(MAX_ADDRESSES);
    addresses
}
