//! Builds, runs and publishes functions, as ordinary Jobs, Deployments, Services, routes and policies. Only the leader
//! does. Every deadline comes from a stored time, and every child's name is stored before the child is made.

mod builder;
mod function;
mod gateway;
mod kinds;
mod pod_spec;
mod pods;
mod runners;
mod serving;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::{
    apps::v1::Deployment,
    batch::v1::Job,
    core::v1::{Pod, Secret, Service},
};
use portico_api::{
    Kind, Name, NamespacedName, ObjectKey,
    function::{
        Build, NamespacedRef, Runtime,
        status::{Progress, State},
    },
    policy,
    reference::ReferenceGrantSpec,
};
use portico_reconcile::{
    Body, Failure, Followed, Meta, Next, Objects, Opaque, Queue, Stored,
    events::{Event, Recorder},
    label_value,
    watch::{Watcher, resource, resource_of},
};
use serde::Deserialize;
use serde_json::Value;
use tokio::sync::Notify;

pub use self::gateway::{FINALIZER, LISTENER_MANAGER};
use self::runners::Runners;

const RESTRICTED: &str = "pod-security.kubernetes.io/enforce=restricted";
/// On all that is made for a function. Its value is the Function's name, or empty on a FunctionGateway's objects.
pub const FUNCTION_LABEL: &str = "portico.dev/function";
pub const BUILDER_LABEL: &str = "portico.dev/builder";
pub const SERVING_LABEL: &str = "portico.dev/serving";
pub const CONSUMER_LABEL: &str = "portico.dev/consumer";
const PARALLEL_OBJECTS: usize = 8;
const MAX_NOTE: usize = 1000;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Options {
    pub default_gateway: Option<NamespacedRef>,
    /// Pod templates by name. `None` turns such builds off.
    pub strategies: Option<BTreeMap<Name, Value>>,
    /// `None` turns builds of plain source off.
    pub source_builds: Option<SourceBuilds>,
    /// A container that rewrites a Docker configuration so that every program can read it.
    pub credentials_step: Option<Value>,
    /// The pod template for reading brokers. `None` turns timers and queues off.
    pub consumer: Option<Value>,
}

/// Pod templates.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SourceBuilds {
    /// It reports `runtime`. A pod's images cannot depend on its own steps, so this is a pod of its own.
    pub detection: Value,
    pub runtimes: BTreeMap<Runtime, Value>,
}

impl Options {
    fn why_disabled(&self, build: &Build) -> Option<&'static str> {
        if build.is_from_plain_source() {
            let cause = "the administrator has not set functions.sourceBuilds.enabled";
            self.source_builds.is_none().then_some(cause)
        } else {
            let cause = "the administrator has not set functions.builds.enabled";
            self.strategies.is_none().then_some(cause)
        }
    }
}

/// Whether any proxy has a request for this Deployment.
pub type HasRequests = Box<dyn Fn(&NamespacedName) -> bool + Send + Sync>;

pub struct Functions {
    pub options: Options,
    /// The controller's own. A pod there could read its keys.
    pub namespace: String,
    pub cluster_domain: String,
    pub watcher: Watcher,
    pub recorder: Recorder,
    pub has_requests: HasRequests,
    /// Where brokers may be, beyond the cluster's Services.
    pub outside_hosts: portico_ir::OutsideHosts,
    pub trigger_metrics: portico_triggers::Metrics,
}

/// What one term as the leader knows.
struct Term<'a> {
    shared: &'a Functions,
    began: Instant,
    queue: Arc<Queue<ObjectKey>>,
    runners: Runners,
    functions: Objects<kinds::Function>,
    builders: Objects<kinds::Builder>,
    servings: Objects<kinds::Serving>,
    function_gateways: Objects<kinds::FunctionGateway>,
    jobs: Objects<Job>,
    deployments: Objects<Deployment>,
    pods: Objects<Pod>,
    services: Objects<Service>,
    routes: Objects<kinds::HttpRoute>,
    policies: Objects<kinds::Policy>,
    /// Dapr's.
    components: Objects<Opaque>,
    gateways: Objects<kinds::Gateway>,
    classes: Objects<kinds::Class>,
    parameters: Objects<kinds::Parameters>,
    grants: Objects<kinds::Grant>,
    /// Only those that enforce the `restricted` Pod Security level.
    restricted_namespaces: Objects<Opaque>,
    /// Not followed.
    secrets: Objects<Secret>,
}

impl Functions {
    /// Never returns. It watches only its own kinds until there is an object of one.
    pub async fn lead(self: Arc<Self>) {
        let term = &Term::new(&self);
        let watcher = &self.watcher;
        let is_used = &Notify::new();
        let own: [(Kind, &dyn Followed); 4] = [
            (Kind::Function, &term.functions),
            (Kind::Builder, &term.builders),
            (Kind::Serving, &term.servings),
            (Kind::FunctionGateway, &term.function_gateways),
        ];
        let follow_own = own.map(|(kind, objects)| async move {
            let on_change = |object: &Meta| {
                is_used.notify_one();
                term.mark_own(kind, object);
            };
            objects.follow(watcher, "", &on_change).await;
        });

        let children: [&dyn Followed; 5] = [&term.jobs, &term.pods, &term.services, &term.routes, &term.policies];
        let surroundings: [&dyn Followed; 3] = [&term.gateways, &term.classes, &term.parameters];
        let on_child = |child: &Meta| term.mark_owners(child);
        let on_part_of_app = |child: &Meta| {
            term.mark_owners(child);
            term.mark_neighbours(child);
        };
        let on_surrounding = |_: &Meta| term.mark_function_gateways();
        let on_grant = |_: &Meta| {
            term.mark_function_gateways();
            term.mark_functions_with_triggers();
        };
        let on_namespace = |namespace: &Meta| {
            for serving in term.servings.select(namespace.name(), |_| true) {
                term.queue.mark(serving.meta.key().of_kind(Kind::Serving));
            }
        };
        let work = async {
            term.restricted_namespaces.listed().await;
            term.grants.listed().await;
            term.deployments.listed().await;
            term.components.listed().await;
            join_all(own.map(|(_, objects)| objects.listed())).await;
            join_all(children.iter().chain(&surroundings).map(|objects| objects.listed())).await;
            term.queue.run(PARALLEL_OBJECTS, |key| term.reconcile(key)).await;
        };
        let once_used = async {
            is_used.notified().await;
            tokio::join!(
                work,
                term.restricted_namespaces.follow(watcher, RESTRICTED, &on_namespace),
                term.grants.follow(watcher, "", &on_grant),
                term.deployments.follow(watcher, FUNCTION_LABEL, &on_part_of_app),
                term.components.follow(watcher, FUNCTION_LABEL, &on_part_of_app),
                join_all(children.map(|objects| objects.follow(watcher, FUNCTION_LABEL, &on_child))),
                join_all(surroundings.map(|objects| objects.follow(watcher, "", &on_surrounding))),
            )
        };
        tokio::join!(join_all(follow_own), once_used);
    }
}

impl<'a> Term<'a> {
    fn new(shared: &'a Functions) -> Self {
        let client = &shared.watcher.client;
        let queue = Arc::new(Queue::default());
        Self {
            shared,
            began: Instant::now(),
            runners: Runners::new(queue.clone(), shared.trigger_metrics.clone()),
            queue,
            functions: Objects::of_kind(client, Kind::Function),
            builders: Objects::of_kind(client, Kind::Builder),
            servings: Objects::of_kind(client, Kind::Serving),
            function_gateways: Objects::of_kind(client, Kind::FunctionGateway),
            jobs: Objects::new(client, resource("batch", "v1", "Job", "jobs")),
            deployments: Objects::new(client, resource("apps", "v1", "Deployment", "deployments")),
            pods: Objects::new(client, resource("", "v1", "Pod", "pods")),
            services: Objects::of_kind(client, Kind::Service),
            routes: Objects::of_kind(client, Kind::HttpRoute),
            policies: Objects::of_kind(client, Kind::BackendPolicy),
            components: Objects::new(client, resource("dapr.io", "v1alpha1", "Component", "components")),
            gateways: Objects::of_kind(client, Kind::Gateway),
            classes: Objects::of_kind(client, Kind::GatewayClass),
            parameters: Objects::of_kind(client, Kind::GatewayParameters),
            // Every release of Gateway API serves this version.
            grants: Objects::new(client, resource_of(Kind::ReferenceGrant, "v1beta1")),
            restricted_namespaces: Objects::of_kind(client, Kind::Namespace),
            secrets: Objects::of_kind(client, Kind::Secret),
        }
    }

    fn mark_own(&self, kind: Kind, object: &Meta) {
        self.queue.mark(object.key().of_kind(kind));
        self.mark_owners(object);
        if kind == Kind::FunctionGateway {
            self.mark_functions_on(&object.key());
        }
    }

    fn mark_owners(&self, child: &Meta) {
        if let Some(function) = child.parent(Kind::Function) {
            self.queue.mark(function.of_kind(Kind::Function));
        }
        for (label, kind) in [
            (BUILDER_LABEL, Kind::Builder),
            (SERVING_LABEL, Kind::Serving),
            (CONSUMER_LABEL, Kind::Function),
        ] {
            let labelled = child.label(label).map(|name| child.neighbour(name));
            if let Some(owner) = child.parent(kind).or(labelled) {
                self.queue.mark(owner.of_kind(kind));
            }
        }
        if child.label(FUNCTION_LABEL) == Some("") {
            self.mark_function_gateways();
        }
    }

    fn mark_function_gateways(&self) {
        for gateway in self.function_gateways.all() {
            self.queue.mark(gateway.meta.key().of_kind(Kind::FunctionGateway));
        }
    }

    fn mark_functions_with_triggers(&self) {
        for function in self.functions.all() {
            if !function.status.triggers.is_empty() {
                self.queue.mark(function.meta.key().of_kind(Kind::Function));
            }
        }
    }

    /// Whether objects of this kind and namespace may refer to the target.
    fn is_granted(&self, kind: Kind, namespace: &str, target: &ObjectKey) -> bool {
        let permits = |grant: &ReferenceGrantSpec| grant.permits(kind, namespace, target);
        let home = &target.name.namespace;
        &**home == namespace
            || !self
                .grants
                .select(home, |grant| grant.spec.as_ref().is_ok_and(permits))
                .is_empty()
    }

    async fn reconcile(&self, key: ObjectKey) -> Next {
        self.try_to_reconcile(&key).await.unwrap_or_else(|failure| {
            if !failure.is_race() {
                tracing::warn!(object = %key, %failure, "cannot reconcile");
            }
            Next::Retry
        })
    }

    async fn try_to_reconcile(&self, key: &ObjectKey) -> Result<Next, Failure> {
        let name = &key.name;
        match key.kind {
            Kind::Function if let Some(function) = staying(&self.functions, name) => {
                self.reconcile_function(&function).await
            }
            Kind::Function => {
                self.runners.stop(name);
                Ok(Next::Done)
            }
            Kind::Builder if let Some(builder) = staying(&self.builders, name) => {
                self.reconcile_builder(&builder).await
            }
            Kind::Serving if let Some(serving) = staying(&self.servings, name) => {
                self.reconcile_serving(&serving).await
            }
            Kind::FunctionGateway if let Some(gateway) = self.function_gateways.get(name) => {
                self.reconcile_gateway(gateway).await
            }
            _ => Ok(Next::Done),
        }
    }

    /// One Event for a change of state.
    async fn announce(&self, kind: Kind, object: &Meta, action: &str, reason: &str, progress: &Progress) {
        let note = progress.message.as_deref().unwrap_or(progress.state.name());
        let event = Event {
            is_warning: matches!(progress.state, State::Failed | State::Timeout | State::Canceled),
            reason,
            action,
            note: pods::tail(note, MAX_NOTE),
        };
        let key = object.key().of_kind(kind);
        self.shared.recorder.record(&key, object.uid(), event).await;
    }

    fn may_make_pods_for(&self, object: &Meta) -> Result<(), String> {
        if object.namespace() == self.shared.namespace {
            return Err("functions cannot be built or run in Portico's own namespace".into());
        }
        Ok(())
    }
}

/// The object, unless it is being deleted.
fn staying<T: Body>(objects: &Objects<T>, name: &NamespacedName) -> Option<Arc<Stored<T>>> {
    objects.get(name).filter(|object| !object.meta.is_deleting())
}

/// The Function that a Builder or Serving is for. One that stands alone goes by its own name.
fn function_name(child: &Meta) -> String {
    let function = child.parent(Kind::Function).unwrap_or_else(|| child.key());
    label_value(&function.name).into()
}

/// So long after the object's creation. A duration of zero gives none.
fn deadline(object: &Meta, after: Option<policy::Duration>) -> Option<Timestamp> {
    let after = after.filter(|after| after.millis > 0)?;
    object.created()?.checked_add(Duration::from_millis(after.millis)).ok()
}

fn has_passed(deadline: Option<Timestamp>) -> bool {
    deadline.is_some_and(|deadline| deadline <= Timestamp::now())
}
