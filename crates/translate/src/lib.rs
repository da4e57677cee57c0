//! Objects in; IR changes and wanted status out. No I/O, clock or async.
//!
//! The work follows the change: each task records what it read, and runs again only when that changes. The output
//! depends on the current inputs alone, never on their order, because every controller replica translates.

mod engine;
mod features;
mod pem;
mod stages;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use portico_api::{
    Kind, Labels, Name, NamespacedName, Object, ObjectKey, acme, fleet::Fleet, parameters::GatewayParametersSpec,
    status::Status, tenant,
};
use portico_ir as ir;

pub use engine::Translator;
pub use features::{Bundle, Release};
pub use stages::{
    acme::answer_key,
    mesh::{is_mesh_scope, mesh_scopes, peers_scope, pod_scope},
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    pub mode: Mode,
    /// Whether backends and policies may name IP addresses and outside hosts. Files always may.
    pub allow_external_addresses: bool,
    /// Those that they may name even without that: names, wildcards and IP addresses, in lower case.
    pub allowed_external_hosts: Vec<Name>,
    /// Ends the full name of a Service. Empty stands for `cluster.local`.
    pub cluster_domain: Name,
    /// The admin port, which no listener may take.
    pub reserved_port: Option<u16>,
    /// Whether routes may have Services as parents, and pods have identities.
    pub mesh: bool,
    /// Of those identities. Empty stands for `cluster.local`.
    pub trust_domain: Name,
    /// `None` ignores TenantGateways. A name may end with `*`.
    pub trusted_namespaces: Option<Vec<Name>>,
    /// Where a Gateway may be a default one. A name may end with `*`. In files, any may.
    pub default_gateway_namespaces: Vec<Name>,
    /// `None` ignores Ingresses.
    pub ingress: Option<portico_ingress::Options>,
    /// `None` has no issuers.
    pub acme: Option<Arc<acme::Options>>,
    /// For the tools that read files: a Secret that an annotation asks for is taken to be issued.
    pub assumes_certificates: bool,
    /// For the tools: what Ingresses are lowered to is kept as manifests, and has its status reported.
    pub shows_lowered: bool,
}

impl Settings {
    pub fn trust_domain(&self) -> &str {
        if self.trust_domain.is_empty() {
            "cluster.local"
        } else {
            &self.trust_domain
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Mode {
    /// Gateways of our classes, each with proxies of its own unless its class shares them.
    #[default]
    Cluster,
    /// Gateways of one class, or of any. With `shared_ports`, one process serves them all, so their listeners can clash.
    Files { class: Option<Name>, shared_ports: bool },
}

/// What the cluster shows of a Gateway's proxies.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Observation {
    /// The load balancer's, the ready nodes', or else the same as `cluster_ips`.
    pub addresses: Vec<String>,
    /// Whether they are the nodes'.
    pub is_on_nodes: bool,
    pub cluster_ips: Vec<String>,
    pub has_ready_proxy: bool,
    /// The Service's, if there is one.
    pub ports: Option<BTreeSet<ir::Port>>,
    /// Why one of the Gateway's objects could not be written.
    pub refusal: Option<String>,
    /// Why its Service goes without the ports for HTTP/3.
    pub udp_refusal: Option<String>,
    /// Why some proxies cannot be created, scheduled or started.
    pub pod_failure: Option<String>,
    /// Why some proxies on the host's network lack a port.
    pub port_failure: Option<String>,
    /// The listeners, by their names in the IR, whose port no ready proxy has.
    pub unopened: BTreeSet<Name>,
}

/// What should run for a fleet.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    /// Of its Gateway, or of the class that shares it.
    pub uid: Name,
    pub ports: BTreeSet<ir::Port>,
    /// Further ones, for HTTP/3. The Gateway can do without them.
    pub quic_ports: BTreeSet<ir::Port>,
    /// `None` while that owner is not accepted: what runs is left as it is.
    pub plan: Option<Plan>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    pub class: Name,
    pub labels: Labels,
    pub annotations: Labels,
    pub exposure: Exposure,
    pub parameters: GatewayParametersSpec,
}

/// What a Gateway's `addresses` ask of its Service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exposure {
    pub load_balancer_ip: Option<Name>,
    pub cluster_ip: Option<Name>,
    /// No address of a load balancer would satisfy any of them, so there must be none.
    pub is_internal: bool,
}

/// An XBackend that selects pods. Kubernetes lists their endpoints only for a Service.
#[derive(Clone, Debug, PartialEq)]
pub struct Selection {
    pub uid: Name,
    pub labels: Labels,
    pub port: u16,
}

/// How a Deployment is scaled.
#[derive(Clone, Debug, PartialEq)]
pub struct Scaler {
    /// The BackendPolicy that says so, and its uid.
    pub policy: (ObjectKey, Name),
    pub min_replicas: u32,
    pub max_replicas: u32,
    pub target_concurrency: u32,
    pub idle_timeout: std::time::Duration,
}

/// What changed since it was last taken. `None` means that the thing is gone, or no longer ours.
#[derive(Debug, Default, PartialEq)]
pub struct Output {
    pub resources: BTreeMap<ir::Key, Option<ir::Resource>>,
    /// `true` for a resource that cannot be worked out at present, so that each proxy must keep the version that it has.
    /// Meanwhile it is missing from `resources`.
    pub held: BTreeMap<ir::Key, bool>,
    /// By XBackend.
    pub selections: BTreeMap<NamespacedName, Option<Selection>>,
    pub statuses: BTreeMap<ObjectKey, Option<Arc<Status>>>,
    pub workloads: BTreeMap<Fleet, Option<Workload>>,
    /// By Gateway: the shared fleet that serves it.
    pub memberships: BTreeMap<NamespacedName, Option<Fleet>>,
    /// By Deployment.
    pub scalers: BTreeMap<NamespacedName, Option<Scaler>>,
    pub tenants: BTreeMap<NamespacedName, Option<tenant::plan::Plan>>,
    /// By Secret.
    pub certificates: BTreeMap<NamespacedName, Option<Arc<acme::Request>>>,
}

/// The name of a Gateway in the IR.
pub fn gateway_name(gateway: &NamespacedName) -> Name {
    ir::names::share(&gateway.to_string())
}

/// Where a route stands in the IR of one Gateway. The name sorts as the specification's tie-break does.
pub fn route_key(gateway: &NamespacedName, route: &ObjectKey) -> ir::Key {
    let is_of_ingress = route.kind == Kind::HttpRoute && route.name.is_lowered();
    let name = format!(
        "{} {}",
        route.name,
        if is_of_ingress { Kind::Ingress } else { route.kind }
    )
    .into();
    ir::Key {
        gateway: gateway_name(gateway),
        kind: ir::Kind::Route,
        name,
    }
}

/// How the IR's names for a Service's port, or for an XBackend, begin.
pub fn backend_name_prefix(backend: &ObjectKey, port: u16) -> String {
    match backend.kind {
        Kind::XBackend => format!("XBackend/{}:", backend.name),
        _ => format!("{}:{port} ", backend.name),
    }
}

impl Translator {
    pub fn set(&mut self, key: ObjectKey, object: Option<Object>) {
        self.share(key, object.map(Arc::new));
    }

    /// Like [`Self::set`], for a caller that keeps the object too.
    pub fn share(&mut self, key: ObjectKey, object: Option<Arc<Object>>) {
        self.update(|db| db.objects.set(key.clone(), object), stages::Task::rooted_in(&key));
    }

    /// Like [`Self::set`], but a Secret that turns bad leaves its last good certificate to the listeners that use it.
    /// That is the one input that depends on what came before.
    pub fn replace(&mut self, key: ObjectKey, object: Option<Arc<Object>>) {
        if key.kind == Kind::Secret {
            self.update(|db| db.note_last_good(&key, object.as_deref()), []);
        }
        self.share(key, object);
    }

    pub fn observe(&mut self, gateway: NamespacedName, observation: Option<Observation>) {
        self.update(|db| db.observations.set(gateway, observation), []);
    }

    pub fn set_progress(&mut self, secret: NamespacedName, progress: acme::Progress) {
        let progress = Some(progress).filter(|progress| *progress != acme::Progress::default());
        self.update(|db| db.acme_progress.set(secret, progress), []);
    }

    /// Has the proxies give these answers for a Secret's names, in place of any earlier ones.
    pub fn set_answers(&mut self, secret: NamespacedName, answers: Vec<acme::Answer>) {
        let answers = Some(answers).filter(|answers| !answers.is_empty());
        self.update(|db| db.acme_answers.set(secret, answers), []);
    }

    /// What Ingresses are lowered to. It is empty without [`Settings::shows_lowered`].
    pub fn lowered(&self) -> impl Iterator<Item = (&ObjectKey, &Arc<Object>, &portico_ingress::Manifest)> {
        let all = self.db().lowered.iter();
        all.filter_map(|(key, row)| Some((key, &row.object, row.manifest.as_deref()?)))
    }

    /// The Gateway that serves the Ingresses.
    pub fn ingress_gateway(&self) -> Option<&NamespacedName> {
        Some(&self.db().ingress_setup.peek(&())?.entrance.gateway)
    }

    pub fn set_bundle(&mut self, bundle: Bundle) {
        self.update(|db| db.bundle.set((), Some(bundle)), []);
    }
}
