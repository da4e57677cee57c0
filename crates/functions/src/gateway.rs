//! A FunctionGateway: its listeners on a real Gateway, and the Service by which the cluster reaches the internal one.

mod outlet;

use std::sync::Arc;

use kube::api::{Patch, PatchParams};
use portico_api::{
    CONTROLLER_NAME, GROUP, INTERNAL_PORT, Kind, NamespacedName,
    crd::StoredCondition,
    function::{NamespacedRef, gateway::FunctionGatewayStatus},
};
use portico_reconcile::{
    Failure, Next, Objects,
    backoff::{self, bounded},
    json::{child_of, condition, current_condition, drop_nulls, is_deleting, items, label_value, name_of, text},
};
use serde_json::{Value, json};

pub(crate) use self::outlet::{INTERNAL_LISTENER, Outlet};
use crate::{FUNCTION_LABEL, Term, status};

const FINALIZER: &str = "portico.dev/function-gateway";

impl Term<'_> {
    pub(crate) async fn reconcile_gateway(&self, object: Arc<Value>) -> Result<Next, Failure> {
        let mut status: FunctionGatewayStatus = status(&object);
        let held = status.gateway.as_ref().map(NamespacedRef::target);
        if is_deleting(&object) {
            self.give_back(&object, held.as_ref()).await?;
            return self
                .function_gateways
                .set_finalizer(object, FINALIZER, false)
                .await
                .map(|_| Next::Done);
        }
        let object = self.function_gateways.set_finalizer(object, FINALIZER, true).await?;
        let problem = match self.outlet(&object) {
            Err(cause) => Some(("NotReconciled", cause)),
            // The target is stored before it is touched, so that it can always be given back.
            Ok(outlet) if held.as_ref() != Some(&outlet.gateway) || !self.is_permitted(&outlet) => {
                self.give_back(&object, held.as_ref()).await?;
                let NamespacedName { namespace, name } = outlet.gateway.clone();
                let message = format!(
                    "no ReferenceGrant lets a FunctionGateway in namespace {} refer to Gateway {}",
                    outlet.name.namespace, outlet.gateway
                );
                status.gateway = self.is_permitted(&outlet).then_some(NamespacedRef { name, namespace });
                Some(if status.gateway.is_some() {
                    ("Pending", "waiting for the Gateway".into())
                } else {
                    ("RefNotPermitted", message)
                })
            }
            Ok(outlet) => match self.provide(&object, &outlet).await {
                Err(Failure::Refused(cause)) => Some(("CreationFailure", cause)),
                outcome => outcome?,
            },
        };
        let gateway = status
            .gateway
            .as_ref()
            .and_then(|held| self.gateways.get(&held.target()))
            .unwrap_or_default();
        let is_ours = |entry: &&Value| {
            entry["name"] == INTERNAL_LISTENER
                || items(&object["spec"]["gatewaySpec"]["listeners"])
                    .iter()
                    .any(|own| own["name"] == entry["name"])
        };
        let listeners: Vec<_> = items(&gateway["status"]["listeners"]).iter().filter(is_ours).collect();
        let unprogrammed = [&gateway["status"]]
            .into_iter()
            .chain(listeners.iter().copied())
            .find_map(|holder| {
                let found = current_condition(&gateway, holder, "Programmed");
                (found["status"] != "True").then(|| {
                    (
                        "Pending",
                        found["message"]
                            .as_str()
                            .unwrap_or("waiting for the Gateway")
                            .to_owned(),
                    )
                })
            });
        let next = if problem.as_ref().is_some_and(|(reason, _)| *reason == "CreationFailure") {
            Next::Retry
        } else {
            Next::Done
        };
        let (reason, message) = problem
            .or(unprogrammed)
            .unwrap_or(("Ready", "The Gateway is ready for functions".into()));
        let mirrored = items(&gateway["status"]["conditions"]).iter().map(|mirrored| {
            let mut mirrored = mirrored.clone();
            mirrored["observedGeneration"] = object["metadata"]["generation"].clone();
            mirrored
        });
        status.conditions = [condition(&object, "Ready", reason == "Ready", reason, &message)]
            .into_iter()
            .chain(mirrored)
            .map(StoredCondition)
            .collect();
        status.addresses = items(&gateway["status"]["addresses"])
            .iter()
            .filter_map(Value::as_object)
            .cloned()
            .collect();
        status.listeners = listeners.into_iter().filter_map(Value::as_object).cloned().collect();
        self.function_gateways
            .set_status(&object, json!(status))
            .await
            .map(|_| next)
    }

    fn is_permitted(&self, Outlet { name, gateway, .. }: &Outlet) -> bool {
        let is_of = |kind: Kind, entry: &Value| kind.is(text(&entry["group"]), text(&entry["kind"]));
        let permits = |grant: &Value| {
            items(&grant["spec"]["from"])
                .iter()
                .any(|from| is_of(Kind::FunctionGateway, from) && from["namespace"] == *name.namespace)
                && items(&grant["spec"]["to"])
                    .iter()
                    .any(|to| is_of(Kind::Gateway, to) && to["name"].as_str().is_none_or(|only| *only == *gateway.name))
        };
        name.namespace == gateway.namespace || !self.grants.select(&gateway.namespace, permits).is_empty()
    }

    /// Returns the reason and message, if something is missing.
    async fn provide(&self, object: &Value, outlet: &Outlet) -> Result<Option<(&'static str, String)>, Failure> {
        let existing = self.gateways.get(&outlet.gateway);
        let class = match (&outlet.spec.gateway_def, &existing) {
            (Some(definition), _) => definition.gateway_class_name.as_deref().unwrap_or("portico"),
            (None, Some(gateway)) => text(&gateway["spec"]["gatewayClassName"]),
            (None, None) => return Ok(Some(("NotFound", format!("Gateway {} does not exist", outlet.gateway)))),
        };
        if self
            .classes
            .get(&NamespacedName::new("", class))
            .is_none_or(|class| class["spec"]["controllerName"] != CONTROLLER_NAME)
        {
            return Ok(Some((
                "NotReconciled",
                format!("GatewayClass {class} is not Portico's, so it could not wake a function"),
            )));
        }
        // An owner reference cannot cross namespaces.
        let metadata = |name: &str| {
            let mut metadata = child_of(object, Kind::FunctionGateway, name, json!({FUNCTION_LABEL: ""}));
            (metadata["namespace"], metadata["annotations"]) = (
                json!(outlet.gateway.namespace),
                json!({Objects::OWNER: object["metadata"]["uid"]}),
            );
            if outlet.gateway.namespace != outlet.name.namespace {
                metadata["ownerReferences"] = Value::Null;
            }
            metadata
        };
        match existing.as_ref().filter(|_| outlet.spec.gateway_def.is_none()) {
            Some(borrowed) => self.merge_listeners(object, borrowed, outlet.listeners()).await?,
            None => {
                let spec = json!({"gatewayClassName": class, "listeners": outlet.listeners()});
                self.gateways
                    .apply(json!({"metadata": metadata(&outlet.gateway.name), "spec": spec}))
                    .await?;
            }
        }
        let selector = json!({"gateway.networking.k8s.io/gateway-name": label_value(&outlet.gateway.name)});
        let spec = json!({"selector": selector, "ports": [{"name": "http", "port": 80, "targetPort": INTERNAL_PORT}]});
        self.services
            .apply(json!({"metadata": metadata(&outlet.service()), "spec": spec}))
            .await
            .map(|_| None)
    }

    /// As a field manager of its own, and without force: the Gateway's other listeners stay, and ours can be taken back.
    async fn merge_listeners(&self, object: &Value, gateway: &Value, listeners: Vec<Value>) -> Result<(), Failure> {
        let (name, spec) = (
            name_of(gateway),
            (!listeners.is_empty()).then(|| json!({"listeners": listeners})),
        );
        let metadata = json!({"name": name.name, "uid": gateway["metadata"]["uid"]});
        // Giving it a hostname is no conflict to the API server, but would take every other host from it.
        let is_ours = |name: &Value| {
            spec.iter()
                .flat_map(|spec| items(&spec["listeners"]))
                .any(|own| own["name"] == *name)
        };
        if let Some(theirs) = items(&gateway["spec"]["listeners"])
            .iter()
            .find(|one| one["hostname"].is_null() && is_ours(&one["name"]))
        {
            return Err(Failure::Refused(format!(
                "Gateway {name} has a listener {} already",
                text(&theirs["name"])
            )));
        }
        let mut patch =
            json!({"apiVersion": format!("{GROUP}/v1"), "kind": "Gateway", "metadata": metadata, "spec": spec});
        drop_nulls(&mut patch);
        let params = PatchParams::apply(&format!("portico-functions-{}", text(&object["metadata"]["uid"])));
        match bounded(
            self.gateways
                .api(&name.namespace)
                .patch(&name.name, &params, &Patch::Apply(patch)),
        )
        .await
        {
            Err(error) if backoff::code(&error) == Some(409) => Err(Failure::Refused(format!(
                "Gateway {name}: {}",
                backoff::describe(&error)
            ))),
            outcome => Ok(outcome.map(drop)?),
        }
    }

    /// A Gateway that we made is deleted. A borrowed one loses only our listeners.
    async fn give_back(&self, object: &Value, held: Option<&NamespacedName>) -> Result<(), Failure> {
        let Some(held) = held else { return Ok(()) };
        let is_ours = |other: &Value| other["metadata"]["annotations"][Objects::OWNER] == object["metadata"]["uid"];
        for service in self.services.select(&held.namespace, is_ours) {
            self.services.delete(&service).await?;
        }
        match self.gateways.get(held) {
            Some(gateway) if is_ours(&gateway) => self.gateways.delete(&gateway).await,
            Some(gateway) => self.merge_listeners(object, &gateway, Vec::new()).await,
            None => Ok(()),
        }
    }
}
