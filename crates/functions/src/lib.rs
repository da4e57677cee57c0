//! Builds, runs and publishes functions, as ordinary Jobs, Deployments, Services, routes and policies. Only the leader
//! does. Every deadline comes from a stored time, and every child's name is stored before the child is made.

mod builder;
mod function;
mod gateway;
mod pods;
mod serving;

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use futures::future::join_all;
use portico_api::{
    Kind, Name, NamespacedName, ObjectKey,
    function::{
        NamespacedRef,
        status::{Progress, State},
    },
};
use portico_reconcile::{
    Failure, Next, Objects, Queue, backoff,
    events::{Event, Recorder},
    json::{is_deleting, name_of, parent, text},
    watch::{Watcher, resource, resource_of},
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::sync::Notify;

/// On all that is made for a function. Its value is the Function's name.
const FUNCTION_LABEL: &str = "portico.dev/function";
const BUILDER_LABEL: &str = "portico.dev/builder";
const SERVING_LABEL: &str = "portico.dev/serving";
const PARALLEL_OBJECTS: usize = 8;

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Options {
    pub default_gateway: Option<NamespacedRef>,
    /// Pod templates by name. `None` turns builds off.
    pub strategies: Option<BTreeMap<Name, Value>>,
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
}

/// What one term as the leader knows.
struct Term<'a> {
    shared: &'a Functions,
    began: Instant,
    queue: Queue<ObjectKey>,
    functions: Objects,
    builders: Objects,
    servings: Objects,
    function_gateways: Objects,
    jobs: Objects,
    deployments: Objects,
    pods: Objects,
    services: Objects,
    routes: Objects,
    policies: Objects,
    /// Dapr's.
    components: Objects,
    gateways: Objects,
    classes: Objects,
    grants: Objects,
    /// Not followed.
    secrets: Objects,
}

impl Functions {
    /// Never returns. It watches only its own kinds until there is an object of one.
    pub async fn lead(self: Arc<Self>) {
        let (term, is_used) = (&Term::new(&self), &Notify::new());
        let own = [
            (Kind::Function, &term.functions),
            (Kind::Builder, &term.builders),
            (Kind::Serving, &term.servings),
            (Kind::FunctionGateway, &term.function_gateways),
        ];
        let follow_own = own.map(|(kind, objects)| {
            objects.follow(&self.watcher, "", move |object| {
                is_used.notify_one();
                term.queue.mark(name_of(object).of_kind(kind));
                term.mark_owner(object);
                if kind == Kind::FunctionGateway {
                    term.mark_functions_on(&name_of(object));
                }
            })
        });
        let children = [
            &term.jobs,
            &term.deployments,
            &term.pods,
            &term.services,
            &term.routes,
            &term.policies,
            &term.components,
        ];
        let surroundings = [&term.gateways, &term.classes, &term.grants];
        let work = async {
            join_all(
                children
                    .iter()
                    .chain(&surroundings)
                    .chain(own.iter().map(|(_, objects)| objects))
                    .map(|objects| objects.listed()),
            )
            .await;
            term.queue.run(PARALLEL_OBJECTS, |key| term.reconcile(key)).await;
        };
        let rest = async {
            is_used.notified().await;
            tokio::join!(
                work,
                join_all(
                    children
                        .map(|objects| objects.follow(&self.watcher, FUNCTION_LABEL, |child| term.mark_owner(child)))
                ),
                join_all(
                    surroundings.map(|objects| objects.follow(&self.watcher, "", |_| term.mark_function_gateways()))
                ),
            )
        };
        tokio::join!(join_all(follow_own), rest);
    }
}

impl<'a> Term<'a> {
    fn new(shared: &'a Functions) -> Self {
        let client = &shared.watcher.client;
        let of = |kind: Kind| Objects::new(client, resource_of(kind, kind.versions()[0]));
        let other = |group, version, kind, plural| Objects::new(client, resource(group, version, kind, plural));
        Self {
            shared,
            began: Instant::now(),
            queue: Queue::default(),
            functions: of(Kind::Function),
            builders: of(Kind::Builder),
            servings: of(Kind::Serving),
            function_gateways: of(Kind::FunctionGateway),
            jobs: other("batch", "v1", "Job", "jobs"),
            deployments: other("apps", "v1", "Deployment", "deployments"),
            pods: other("", "v1", "Pod", "pods"),
            services: of(Kind::Service),
            routes: of(Kind::HttpRoute),
            policies: of(Kind::BackendPolicy),
            components: other("dapr.io", "v1alpha1", "Component", "components"),
            gateways: of(Kind::Gateway),
            classes: of(Kind::GatewayClass),
            // Every release of Gateway API serves this version.
            grants: Objects::new(client, resource_of(Kind::ReferenceGrant, "v1beta1")),
            secrets: of(Kind::Secret),
        }
    }

    fn mark_owner(&self, child: &Value) {
        let (namespace, labels) = (name_of(child).namespace, &child["metadata"]["labels"]);
        parent(child, Kind::Function)
            .into_iter()
            .for_each(|name| self.queue.mark(name.of_kind(Kind::Function)));
        for (label, kind) in [(BUILDER_LABEL, Kind::Builder), (SERVING_LABEL, Kind::Serving)] {
            let owner = parent(child, kind).or(labels[label]
                .as_str()
                .map(|name| NamespacedName::new(namespace.clone(), name)));
            owner.into_iter().for_each(|name| self.queue.mark(name.of_kind(kind)));
        }
        if labels[FUNCTION_LABEL] == "" {
            self.mark_function_gateways();
        }
    }

    fn mark_function_gateways(&self) {
        self.function_gateways
            .all()
            .iter()
            .for_each(|gateway| self.queue.mark(name_of(gateway).of_kind(Kind::FunctionGateway)));
    }

    async fn reconcile(&self, key: ObjectKey) -> Next {
        let live = |objects: &Objects| objects.get(&key.name).filter(|object| !is_deleting(object));
        let outcome = match key.kind {
            Kind::Function => or_done(live(&self.functions).map(|object| self.reconcile_function(object))).await,
            Kind::Builder => or_done(live(&self.builders).map(|object| self.reconcile_builder(object))).await,
            Kind::Serving => or_done(live(&self.servings).map(|object| self.reconcile_serving(object))).await,
            _ => {
                or_done(
                    self.function_gateways
                        .get(&key.name)
                        .map(|object| self.reconcile_gateway(object)),
                )
                .await
            }
        };
        outcome.unwrap_or_else(|failure| {
            if !matches!(&failure, Failure::Transient(error) if matches!(backoff::code(error), Some(404 | 409))) {
                tracing::warn!(object = %key, %failure, "cannot reconcile");
            }
            Next::Retry
        })
    }

    /// One Event for a change of state, if that state has a reason for it.
    async fn announce(&self, (kind, object): (Kind, &Value), action: &str, reason: Option<&str>, progress: &Progress) {
        let Some(reason) = reason else { return };
        let is_warning = matches!(progress.state, State::Failed | State::Timeout | State::Canceled);
        let state = format!("{:?}", progress.state);
        let event = Event {
            is_warning,
            reason,
            action,
            note: pods::tail(progress.message.as_deref().unwrap_or(&state), 1000),
        };
        self.shared
            .recorder
            .record(&name_of(object).of_kind(kind), text(&object["metadata"]["uid"]), event)
            .await;
    }

    /// Why no pod may be made for this object.
    fn forbidden(&self, object: &Value) -> Result<(), String> {
        let is_ours = object["metadata"]["namespace"] == *self.shared.namespace;
        if is_ours {
            Err("functions cannot be built or run in Portico's own namespace".into())
        } else {
            Ok(())
        }
    }
}

async fn or_done(pass: Option<impl Future<Output = Result<Next, Failure>>>) -> Result<Next, Failure> {
    match pass {
        Some(pass) => pass.await,
        None => Ok(Next::Done),
    }
}

fn spec<T: DeserializeOwned>(object: &Value) -> Result<T, String> {
    T::deserialize(&object["spec"]).map_err(|error| format!("spec: {error}"))
}

fn status<T: DeserializeOwned + Default>(object: &Value) -> T {
    T::deserialize(&object["status"]).unwrap_or_default()
}

/// The Function that a Builder or Serving is for. One that stands alone goes by its own name.
fn function_name(child: &Value) -> String {
    portico_reconcile::json::label_value(&parent(child, Kind::Function).unwrap_or_else(|| name_of(child)).name).into()
}

/// So long after the object's creation.
fn deadline(object: &Value, after: Option<portico_api::policy::Duration>) -> Option<jiff::Timestamp> {
    let (created, millis) = (
        portico_reconcile::json::time(&object["metadata"]["creationTimestamp"])?,
        after?.millis,
    );
    created
        .checked_add(std::time::Duration::from_millis(millis))
        .ok()
        .filter(|_| millis > 0)
}
