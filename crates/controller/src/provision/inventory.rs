//! What exists in the cluster for one Gateway.

use std::collections::{BTreeMap, BTreeSet};

use kube::api::ApiResource;
use portico_api::{GROUP, Name};
use portico_ir::{Port, Transport};
use portico_reconcile::json::{fingerprint, items};
use portico_translate::Observation;
use serde_json::Value;

use super::names::CLASS;
use crate::watch::resource;

/// The API's limit on a Gateway's `status.addresses`.
const MAX_ADDRESSES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part {
    ServiceAccount,
    Service,
    Deployment,
    Autoscaler,
    DisruptionBudget,
    EndpointSlice,
}

impl Part {
    /// In the order of their creation.
    pub const GENERATED: [Part; 5] = [
        Part::ServiceAccount,
        Part::Service,
        Part::Deployment,
        Part::Autoscaler,
        Part::DisruptionBudget,
    ];
    pub const WATCHED: [Part; 6] = [
        Part::ServiceAccount,
        Part::Service,
        Part::Deployment,
        Part::Autoscaler,
        Part::DisruptionBudget,
        Part::EndpointSlice,
    ];

    pub fn resource(self) -> ApiResource {
        match self {
            Part::ServiceAccount => resource("", "v1", "ServiceAccount", "serviceaccounts"),
            Part::Service => resource("", "v1", "Service", "services"),
            Part::Deployment => resource("apps", "v1", "Deployment", "deployments"),
            Part::Autoscaler => resource(
                "autoscaling",
                "v2",
                "HorizontalPodAutoscaler",
                "horizontalpodautoscalers",
            ),
            Part::DisruptionBudget => resource("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            Part::EndpointSlice => resource("discovery.k8s.io", "v1", "EndpointSlice", "endpointslices"),
        }
    }
}

#[derive(Clone)]
pub(super) struct Existing {
    pub uid: String,
    /// The name and uid of the Gateway that controls it.
    pub owner: Option<(String, String)>,
    pub class: String,
    pub replicas: Option<i64>,
    pub fingerprint: u128,
}

impl Existing {
    pub fn new(object: &Value) -> Self {
        let (metadata, text) = (&object["metadata"], |value: &Value| {
            value.as_str().unwrap_or_default().to_owned()
        });
        let is_gateway = |owner: &&Value| {
            owner["controller"] == true && owner["kind"] == "Gateway" && text(&owner["apiVersion"]).starts_with(GROUP)
        };
        Self {
            uid: text(&metadata["uid"]),
            owner: items(&metadata["ownerReferences"])
                .iter()
                .find(is_gateway)
                .map(|owner| (text(&owner["name"]), text(&owner["uid"]))),
            class: text(&metadata["annotations"][CLASS]),
            replicas: object["spec"]["replicas"].as_i64(),
            fingerprint: fingerprint(object),
        }
    }

    pub fn is_owned_by(&self, gateway_uid: &str) -> bool {
        self.owner.as_ref().is_some_and(|(_, uid)| uid == gateway_uid)
    }
}

#[derive(Default)]
pub(super) struct Inventory {
    pub objects: BTreeMap<Part, Existing>,
    /// The digest of what we last applied, and the fingerprint that the object had then.
    pub applied: BTreeMap<Part, (u128, u128)>,
    addresses: Vec<String>,
    cluster_ips: Vec<String>,
    ports: Option<BTreeSet<Port>>,
    pod_failure: Option<String>,
    /// By EndpointSlice. These are the pods that the Service sends traffic to.
    ready_pods: BTreeMap<Name, Vec<Name>>,
}

impl Inventory {
    /// Returns whether anything is left.
    pub fn record(&mut self, part: Part, name: &Name, object: Option<&Value>) -> bool {
        match (part, object) {
            (Part::EndpointSlice, Some(slice)) => drop(self.ready_pods.insert(name.clone(), ready_pods(slice))),
            (Part::EndpointSlice, None) => drop(self.ready_pods.remove(name)),
            (_, Some(object)) => drop(self.objects.insert(part, Existing::new(object))),
            (_, None) => drop(self.objects.remove(&part)),
        }
        match part {
            Part::Service => {
                self.addresses = object.map(addresses).unwrap_or_default();
                self.cluster_ips = object.map(cluster_ips).unwrap_or_default();
                self.ports = object.map(ports);
            }
            Part::Deployment => self.pod_failure = object.and_then(pod_failure),
            _ => {}
        }
        !(self.objects.is_empty() && self.ready_pods.is_empty())
    }

    pub fn owned(&self, part: Part, gateway_uid: &str) -> Option<&Existing> {
        self.objects
            .get(&part)
            .filter(|existing| existing.is_owned_by(gateway_uid))
    }

    pub fn observe(&self, gateway_uid: &str) -> (Observation, Vec<Name>) {
        if self.owned(Part::Service, gateway_uid).is_none() {
            return Default::default();
        }
        let mut pods: Vec<_> = self.ready_pods.values().flatten().cloned().collect();
        pods.sort();
        pods.dedup();
        let (addresses, pod_failure) = (self.addresses.clone(), self.pod_failure.clone());
        (
            Observation {
                addresses,
                cluster_ips: self.cluster_ips.clone(),
                has_ready_proxy: !pods.is_empty(),
                ports: self.ports.clone(),
                refusal: None,
                pod_failure,
            },
            pods,
        )
    }
}

fn ready_pods(slice: &Value) -> Vec<Name> {
    let ready = items(&slice["endpoints"])
        .iter()
        .filter(|endpoint| endpoint["conditions"]["ready"] != false);
    ready
        .filter_map(|endpoint| endpoint["targetRef"]["name"].as_str())
        .map(Name::from)
        .collect()
}

fn ports(service: &Value) -> BTreeSet<Port> {
    let port = |entry: &Value| {
        let transport = if entry["protocol"] == "UDP" {
            Transport::Udp
        } else {
            Transport::Tcp
        };
        Some(Port {
            number: entry["port"].as_u64()?.try_into().ok()?,
            transport,
        })
    };
    items(&service["spec"]["ports"]).iter().filter_map(port).collect()
}

fn cluster_ips(service: &Value) -> Vec<String> {
    let all = items(&service["spec"]["clusterIPs"]).iter().filter_map(Value::as_str);
    all.filter(|address| *address != "None").map(String::from).collect()
}

fn addresses(service: &Value) -> Vec<String> {
    if service["spec"]["type"] != "LoadBalancer" {
        return cluster_ips(service);
    }
    items(&service["status"]["loadBalancer"]["ingress"])
        .iter()
        .filter_map(|entry| entry["ip"].as_str().or(entry["hostname"].as_str()))
        .take(MAX_ADDRESSES)
        .map(|address| address.trim_end_matches('.').to_ascii_lowercase())
        .collect()
}

fn pod_failure(deployment: &Value) -> Option<String> {
    let failure = items(&deployment["status"]["conditions"])
        .iter()
        .find(|c| c["type"] == "ReplicaFailure" && c["status"] == "True")?;
    // The message begins with a pod's random name, which would make each attempt a change of status.
    let message = failure["message"].as_str()?;
    Some(
        message
            .strip_prefix("pods \"")
            .and_then(|rest| rest.split_once("\" "))
            .map_or(message.into(), |(_, cause)| format!("a pod {cause}")),
    )
}
