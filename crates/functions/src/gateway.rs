//! A FunctionGateway: its listeners on a real Gateway, and the Service by which the cluster reaches the internal one.

mod resolved;
mod status;

use std::sync::Arc;

use kube::api::{ObjectMeta, Patch, PatchParams};
use portico_api::{
    CONTROLLER_NAME, GROUP, INTERNAL_PORT, Kind, Labels, NamespacedName,
    fleet::PROXY_LABEL,
    function::{NamespacedRef, gateway::ReadyReason},
};
use portico_reconcile::{
    Failure, Meta, Next, OWNER, Stored, Wanted,
    backoff::{self, bounded},
    json::drop_nulls,
};
use serde_json::{Value, json};

pub(crate) use self::resolved::{INTERNAL_LISTENER, ResolvedGateway};
use self::status::Obstacle;
use crate::{
    FUNCTION_LABEL, Term,
    kinds::{FunctionGateway, Gateway},
};

pub const FINALIZER: &str = "portico.dev/function-gateway";
/// With a FunctionGateway's uid after it, this is the field manager of its listeners on a borrowed Gateway.
pub const LISTENER_MANAGER: &str = "portico-functions-";

impl Term<'_> {
    pub(crate) async fn reconcile_gateway(&self, object: Arc<Stored<FunctionGateway>>) -> Result<Next, Failure> {
        if object.meta.is_deleting() {
            self.give_back(&object).await?;
            self.function_gateways.remove_finalizer(&object.meta, FINALIZER).await?;
            return Ok(Next::Done);
        }
        let object = self.function_gateways.add_finalizer(object, FINALIZER).await?;
        let mut held = object.status.gateway.clone();
        let obstacle = match self.resolve_gateway(&object) {
            Ok(resolved) => self.advance(&object, &resolved, &mut held).await?,
            Err(cause) => Some(Obstacle::new(ReadyReason::NotReconciled, cause)),
        };
        let is_refused = obstacle
            .as_ref()
            .is_some_and(|obstacle| obstacle.reason == ReadyReason::CreationFailure);
        let gateway = held.as_ref().and_then(|held| self.gateways.get(&held.target()));
        let status = status::of(&object, held, gateway.as_deref(), obstacle);
        self.function_gateways.set_status(&object, &status).await?;
        Ok(if is_refused { Next::Retry } else { Next::Done })
    }

    /// A Gateway's name is stored before it is touched, so that it can always be given back.
    async fn advance(
        &self,
        object: &Stored<FunctionGateway>,
        resolved: &ResolvedGateway,
        held: &mut Option<NamespacedRef>,
    ) -> Result<Option<Obstacle>, Failure> {
        if !self.is_permitted(resolved) {
            self.give_back(object).await?;
            *held = None;
            let message = format!(
                "no ReferenceGrant lets a FunctionGateway in namespace {} refer to Gateway {}",
                resolved.name.namespace, resolved.gateway
            );
            return Ok(Some(Obstacle::new(ReadyReason::RefNotPermitted, message)));
        }
        if held.as_ref().is_none_or(|held| held.target() != resolved.gateway) {
            self.give_back(object).await?;
            let NamespacedName { namespace, name } = resolved.gateway.clone();
            *held = Some(NamespacedRef { name, namespace });
            return Ok(Some(Obstacle::waiting()));
        }
        match self.provide(&object.meta, resolved).await {
            Err(Failure::Refused(cause)) => Ok(Some(Obstacle::new(ReadyReason::CreationFailure, cause))),
            outcome => outcome,
        }
    }

    fn is_permitted(&self, resolved: &ResolvedGateway) -> bool {
        let ResolvedGateway { name, gateway, .. } = resolved;
        self.is_granted(Kind::FunctionGateway, &name.namespace, &gateway.of_kind(Kind::Gateway))
    }

    async fn provide(&self, object: &Meta, resolved: &ResolvedGateway) -> Result<Option<Obstacle>, Failure> {
        let existing = self.gateways.get(&resolved.gateway);
        let Some(class) = &resolved.class else {
            let message = format!("Gateway {} does not exist", resolved.gateway);
            return Ok(Some(Obstacle::new(ReadyReason::NotFound, message)));
        };
        if !self.is_our_class(class) {
            let message = format!("GatewayClass {class} is not Portico's, so it could not wake a function");
            return Ok(Some(Obstacle::new(ReadyReason::NotReconciled, message)));
        }

        if let (None, Some(borrowed)) = (&resolved.spec.gateway_def, &existing) {
            check_names_are_free(borrowed, resolved)?;
            self.merge_listeners(object, &borrowed.meta, Some(resolved.listeners()))
                .await?;
        } else {
            let spec = json!({"gatewayClassName": class, "listeners": resolved.listeners()});
            let metadata = metadata(object, &resolved.gateway);
            self.gateways.apply(Wanted::with_spec(metadata, spec)).await?;
        }
        let spec = json!({
            "selector": {PROXY_LABEL: resolved.fleet.objects().name},
            "ports": [{"name": "http", "port": 80, "targetPort": INTERNAL_PORT}],
        });
        let service = NamespacedName::new(resolved.fleet.namespace().clone(), resolved.service());
        self.services
            .apply(Wanted::with_spec(metadata(object, &service), spec))
            .await?;
        self.delete_services(object, Some(&service)).await?;
        Ok(None)
    }

    async fn delete_services(&self, owner: &Meta, except: Option<&NamespacedName>) -> Result<(), Failure> {
        for service in self.services.all() {
            if service.meta.annotation(OWNER) == Some(owner.uid()) && except != Some(&service.meta.key()) {
                self.services.delete(&service.meta).await?;
            }
        }
        Ok(())
    }

    fn is_our_class(&self, name: &str) -> bool {
        let Some(class) = self.classes.get(&NamespacedName::new("", name)) else {
            return false;
        };
        class
            .spec
            .as_ref()
            .is_ok_and(|spec| &*spec.controller_name == CONTROLLER_NAME)
    }

    /// As a field manager of its own, and without force: the Gateway's other listeners stay, and ours can be taken back.
    async fn merge_listeners(
        &self,
        object: &Meta,
        gateway: &Meta,
        listeners: Option<Vec<Value>>,
    ) -> Result<(), Failure> {
        let mut patch = json!({
            "apiVersion": format!("{GROUP}/v1"),
            "kind": "Gateway",
            "metadata": {"name": gateway.name, "uid": gateway.uid},
            "spec": listeners.map(|listeners| json!({"listeners": listeners})),
        });
        drop_nulls(&mut patch);
        let api = self.gateways.api(gateway.namespace());
        let params = PatchParams::apply(&format!("{LISTENER_MANAGER}{}", object.uid()));
        match bounded(api.patch(gateway.name(), &params, &Patch::Apply(patch))).await {
            Ok(_) => Ok(()),
            Err(error) if backoff::code(&error) == Some(409) => Err(Failure::Refused(format!(
                "Gateway {}: {}",
                gateway.key(),
                backoff::describe(&error)
            ))),
            Err(error) => Err(error.into()),
        }
    }

    /// A Gateway that we made is deleted. A borrowed one loses only our listeners.
    async fn give_back(&self, object: &Stored<FunctionGateway>) -> Result<(), Failure> {
        let Some(held) = object.status.gateway.as_ref().map(NamespacedRef::target) else {
            return Ok(());
        };
        let is_ours = |other: &Meta| other.annotation(OWNER) == Some(object.meta.uid());
        self.delete_services(&object.meta, None).await?;
        match self.gateways.get(&held) {
            Some(gateway) if is_ours(&gateway.meta) => self.gateways.delete(&gateway.meta).await,
            Some(gateway) => self.merge_listeners(&object.meta, &gateway.meta, None).await,
            None => Ok(()),
        }
    }
}

fn metadata(object: &Meta, child: &NamespacedName) -> ObjectMeta {
    let labels = Labels::from([(FUNCTION_LABEL.into(), String::new())]);
    let mut metadata = object.child(Kind::FunctionGateway, &child.name, labels);
    metadata.namespace = Some(child.namespace.to_string());
    metadata.annotations = Some([(OWNER.into(), object.uid().into())].into());
    // An owner reference cannot cross namespaces.
    if *child.namespace != *object.namespace() {
        metadata.owner_references = None;
    }
    metadata
}

/// Giving a listener a hostname is no conflict to the API server, but would take every other host from it.
fn check_names_are_free(gateway: &Stored<Gateway>, resolved: &ResolvedGateway) -> Result<(), Failure> {
    for theirs in gateway.spec.iter().flat_map(|spec| &spec.listeners) {
        if theirs.hostname.is_none() && resolved::has_listener(&resolved.spec, &theirs.name) {
            let message = format!("Gateway {} has a listener {} already", resolved.gateway, theirs.name);
            return Err(Failure::Refused(message));
        }
    }
    Ok(())
}
