//! Removes what the controller has made, once it is gone. An object that a user has written is never deleted.
//!
//! Each step is worked out from what the cluster has now, so a run that was interrupted can simply be repeated.

use std::{fmt, time::Duration};

use kube::{
    Client,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams, Preconditions},
};
use portico_api::{
    CONTROLLER_NAME, Kind, TENANT_CONTROLLER_NAME, backend::SLICE_LABEL, fleet::PROXY_LABEL, running::Controller,
    tenant::GATEWAY_LABEL,
};
use portico_reconcile::{
    FIELD_MANAGER, Meta, OWNER,
    backoff::{self, bounded},
    json::stamp,
    watch::{api, resource, resource_of},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::survey::{installation::Installation, list_all};

const POLL: Duration = Duration::from_secs(1);
/// It differs from the controller's, so a Gateway's status is cleared only once.
const MANAGER: &str = "portico-uninstall";
/// What these own is Portico's.
const OWNERS: [Kind; 7] = [
    Kind::GatewayClass,
    Kind::Gateway,
    Kind::TenantGateway,
    Kind::FunctionGateway,
    Kind::Function,
    Kind::Serving,
    Kind::XBackend,
];

pub struct Uninstaller {
    client: Client,
}

pub struct Step {
    resource: ApiResource,
    object: Meta,
    action: Action,
}

enum Action {
    Delete,
    RemoveFinalizer(&'static str),
    /// Gives up the fields of this manager: a namespace's label, or listeners on a user's Gateway.
    GiveUpFields(String),
    ResetStatus,
    /// Takes the controller's entries out of a route's status, and leaves those of other controllers.
    RemoveParentStatus,
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let action = match self.action {
            Action::Delete => "delete",
            Action::RemoveFinalizer(_) => "remove the finalizer of",
            Action::GiveUpFields(_) => "take back what Portico added to",
            Action::ResetStatus | Action::RemoveParentStatus => "clear the status of",
        };
        write!(f, "{action} {}", describe(&self.resource, &self.object))
    }
}

fn describe(resource: &ApiResource, object: &Meta) -> String {
    match &object.namespace {
        Some(namespace) => format!("{} {namespace}/{}", resource.kind, object.name()),
        None => format!("{} {}", resource.kind, object.name()),
    }
}

fn of_kind(kind: Kind) -> ApiResource {
    resource_of(kind, kind.versions()[0])
}

fn is_generated(object: &Meta) -> bool {
    OWNERS.iter().any(|kind| object.parent(*kind).is_some()) || object.annotation(OWNER).is_some()
}

/// Each kind that the controller makes, with the label that it gives it.
fn generated_kinds() -> Vec<(ApiResource, &'static str)> {
    let deployments = resource("apps", "v1", "Deployment", "deployments");
    let autoscalers = resource(
        "autoscaling",
        "v2",
        "HorizontalPodAutoscaler",
        "horizontalpodautoscalers",
    );
    let mut kinds = vec![
        (of_kind(Kind::Service), PROXY_LABEL),
        (autoscalers, PROXY_LABEL),
        (
            resource("policy", "v1", "PodDisruptionBudget", "poddisruptionbudgets"),
            PROXY_LABEL,
        ),
        (deployments.clone(), PROXY_LABEL),
        (resource("apps", "v1", "DaemonSet", "daemonsets"), PROXY_LABEL),
        (resource("", "v1", "ServiceAccount", "serviceaccounts"), PROXY_LABEL),
        (of_kind(Kind::Service), SLICE_LABEL),
        (deployments, portico_functions::FUNCTION_LABEL),
    ];
    for kind in [Kind::Gateway, Kind::HttpRoute, Kind::FilterPolicy] {
        kinds.push((of_kind(kind), portico_tenants::TENANT_LABEL));
    }
    for kind in [Kind::Gateway, Kind::HttpRoute, Kind::BackendPolicy, Kind::Service] {
        kinds.push((of_kind(kind), portico_functions::FUNCTION_LABEL));
    }
    kinds
}

impl Uninstaller {
    pub async fn connect(context: Option<String>) -> Result<Self, String> {
        let client = crate::connect(context).await.map_err(|error| error.to_string())?;
        Ok(Self { client })
    }

    /// It would make everything again, and it shows that the administrator means to stop all traffic.
    pub async fn check_controller_is_gone(&self) -> Result<(), String> {
        match Installation::find(&self.client).await.controller() {
            Controller::Absent => Ok(()),
            Controller::Unknown => Err("cannot list Deployments, to see whether the controller is gone".into()),
            Controller::Running | Controller::Stopped(_) => {
                Err("the controller is still installed; run helm uninstall first".into())
            }
        }
    }

    pub async fn plan(&self) -> Result<Vec<Step>, String> {
        let mut steps = self.plan_changes_to_gateways().await?;
        steps.extend(self.plan_changes_to_routes().await?);
        let namespaces = of_kind(Kind::Namespace);
        for namespace in self.list(&namespaces, GATEWAY_LABEL).await? {
            steps.extend(give_up_fields(&namespaces, &namespace, portico_tenants::LABEL_MANAGER));
        }
        for (resource, label) in generated_kinds() {
            for object in self.list(&resource, label).await? {
                if is_generated(&object) && !object.is_deleting() {
                    steps.push(Step::new(&resource, object, Action::Delete));
                }
            }
        }
        for (kind, finalizer) in [
            (Kind::TenantGateway, portico_tenants::FINALIZER),
            (Kind::FunctionGateway, portico_functions::FINALIZER),
        ] {
            let resource = of_kind(kind);
            for object in self.list(&resource, "").await? {
                if object.finalizers.iter().flatten().any(|own| own == finalizer) {
                    steps.push(Step::new(&resource, object, Action::RemoveFinalizer(finalizer)));
                }
            }
        }
        Ok(steps)
    }

    /// The users' own Gateways stay, but must not go on showing addresses that DNS controllers would publish.
    async fn plan_changes_to_gateways(&self) -> Result<Vec<Step>, String> {
        let gateways = of_kind(Kind::Gateway);
        let mut steps = Vec::new();
        for gateway in self.list(&gateways, "").await? {
            if is_generated(&gateway) {
                continue;
            }
            steps.extend(give_up_fields(&gateways, &gateway, portico_functions::LISTENER_MANAGER));
            if has_our_status(&gateway) {
                steps.push(Step::new(&gateways, gateway, Action::ResetStatus));
            }
        }
        Ok(steps)
    }

    /// They must not go on saying that they are live.
    async fn plan_changes_to_routes(&self) -> Result<Vec<Step>, String> {
        let mut steps = Vec::new();
        for kind in Kind::ALL.into_iter().filter(|kind| kind.is_route()) {
            for version in kind.versions() {
                let resource = resource_of(kind, version);
                let routes = self.list_whole(&resource, "").await?;
                let is_served = !routes.is_empty();
                for route in routes {
                    let is_reported = parent_statuses(&route).any(is_our_entry);
                    let route = Meta(route.metadata);
                    if is_reported && !is_generated(&route) {
                        steps.push(Step::new(&resource, route, Action::RemoveParentStatus));
                    }
                }
                if is_served {
                    break;
                }
            }
        }
        Ok(steps)
    }

    async fn list(&self, resource: &ApiResource, label: &str) -> Result<Vec<Meta>, String> {
        let objects = self.list_whole(resource, label).await?;
        Ok(objects.into_iter().map(|object| Meta(object.metadata)).collect())
    }

    /// A kind that is not installed has no objects.
    async fn list_whole(&self, resource: &ApiResource, label: &str) -> Result<Vec<DynamicObject>, String> {
        let api = api(&self.client, resource, "");
        match list_all(&api, ListParams::default().labels(label)).await {
            Ok(objects) => Ok(objects),
            Err(error) if backoff::code(&error) == Some(404) => Ok(Vec::new()),
            Err(error) => Err(format!(
                "cannot list {}: {}",
                resource.plural,
                backoff::describe(&error)
            )),
        }
    }

    pub async fn take(&self, step: &Step) -> Result<(), String> {
        match self.try_to_take(step).await {
            Err(error) if backoff::code(&error) != Some(404) => {
                Err(format!("cannot {step}: {}", backoff::describe(&error)))
            }
            _ => Ok(()),
        }
    }

    async fn try_to_take(
        &self,
        Step {
            resource,
            object,
            action,
        }: &Step,
    ) -> kube::Result<()> {
        let api = api(&self.client, resource, object.namespace());
        let name = object.name();
        let ours = PatchParams {
            field_manager: Some(MANAGER.into()),
            ..PatchParams::default()
        };
        match action {
            Action::Delete => {
                let params = DeleteParams::background().preconditions(Preconditions {
                    uid: object.uid.clone(),
                    resource_version: None,
                });
                bounded(api.delete(name, &params)).await?;
            }
            Action::RemoveFinalizer(finalizer) => {
                let others: Vec<_> = object
                    .finalizers
                    .iter()
                    .flatten()
                    .filter(|own| own != finalizer)
                    .collect();
                let patch = json!({"metadata": {"finalizers": others, "resourceVersion": object.resource_version}});
                bounded(api.patch(name, &ours, &Patch::Merge(patch))).await?;
            }
            Action::GiveUpFields(manager) => {
                let mut nothing = DynamicObject::new(name, resource);
                nothing.metadata.uid = object.uid.clone();
                bounded(api.patch(name, &PatchParams::apply(manager), &Patch::Apply(nothing))).await?;
            }
            Action::RemoveParentStatus => {
                let route = bounded(api.get(name)).await?;
                let others: Vec<_> = parent_statuses(&route).filter(|entry| !is_our_entry(entry)).collect();
                let version = &route.metadata.resource_version;
                let patch = json!({"metadata": {"resourceVersion": version}, "status": {"parents": others}});
                bounded(api.patch_status(name, &ours, &Patch::Merge(patch))).await?;
            }
            Action::ResetStatus => {
                bounded(api.patch_status(name, &ours, &Patch::Merge(unserved_status()))).await?;
            }
        }
        Ok(())
    }

    /// Waits for the proxies to drain, and for the cloud to release their balancers. Returns one that is left in the end.
    pub async fn wait(&self, timeout: Duration) -> Result<Option<String>, String> {
        let deadline = Instant::now() + timeout;
        loop {
            let leftover = self.find_leftover().await?;
            if leftover.is_none() || Instant::now() >= deadline {
                return Ok(leftover);
            }
            sleep(POLL).await;
        }
    }

    async fn find_leftover(&self) -> Result<Option<String>, String> {
        let services = of_kind(Kind::Service);
        if let Some(service) = self
            .list(&services, PROXY_LABEL)
            .await?
            .iter()
            .find(|service| is_generated(service))
        {
            return Ok(Some(describe(&services, service)));
        }
        let pods = resource("", "v1", "Pod", "pods");
        Ok(self
            .list(&pods, PROXY_LABEL)
            .await?
            .first()
            .map(|pod| describe(&pods, pod)))
    }
}

impl Step {
    fn new(resource: &ApiResource, object: Meta, action: Action) -> Self {
        Self {
            resource: resource.clone(),
            object,
            action,
        }
    }
}

/// A step for each of the object's field managers whose name begins so.
fn give_up_fields(resource: &ApiResource, object: &Meta, prefix: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for record in object.managed_fields.iter().flatten() {
        if let Some(manager) = record.manager.as_ref().filter(|manager| manager.starts_with(prefix)) {
            steps.push(Step::new(
                resource,
                object.clone(),
                Action::GiveUpFields(manager.clone()),
            ));
        }
    }
    steps
}

/// Whether the controller was the last to write the Gateway's conditions and listeners.
fn has_our_status(gateway: &Meta) -> bool {
    gateway.managed_fields.iter().flatten().any(|record| {
        let listeners = record
            .fields_v1
            .as_ref()
            .and_then(|fields| fields.0.pointer("/f:status/f:listeners"));
        let has_listeners = listeners
            .and_then(Value::as_object)
            .is_some_and(|fields| fields.len() > 1);
        record.manager.as_deref() == Some(FIELD_MANAGER) && has_listeners
    })
}

fn parent_statuses(route: &DynamicObject) -> impl Iterator<Item = &Value> {
    let parents = route.data.pointer("/status/parents").and_then(Value::as_array);
    parents.into_iter().flatten()
}

fn is_our_entry(entry: &Value) -> bool {
    let controller = entry.get("controllerName").and_then(Value::as_str);
    matches!(controller, Some(CONTROLLER_NAME | TENANT_CONTROLLER_NAME))
}

fn unserved_status() -> Value {
    let now = stamp(jiff::Timestamp::now());
    let conditions = ["Accepted", "Programmed"].map(|kind| {
        json!({"type": kind, "status": "Unknown", "reason": "Pending", "message": "Waiting for controller", "lastTransitionTime": now})
    });
    json!({"status": {"conditions": conditions, "listeners": [], "addresses": []}})
}
