//! Brings one Gateway's objects in line, with server-side apply, so that other writers' fields stay.

use kube::{
    Api,
    api::{DeleteParams, DynamicObject, Patch, PatchParams, Preconditions},
};
use portico_api::{Kind, NamespacedName};
use portico_reconcile::{FIELD_MANAGER, Failure};
use portico_translate::{Plan, Workload};
use serde_json::{Value, json};

use super::{
    Provisioner,
    inventory::{Existing, Part},
    render::Renderer,
};
use crate::{
    backoff::{self, bounded},
    lock,
    pipeline::Event,
    watch::{api, is_object_name, resource_of, to_json},
};

impl Provisioner {
    /// Returns whether there is nothing to try again.
    pub(super) async fn reconcile(&self, name: &NamespacedName) -> bool {
        let workload = lock(&self.state).workloads.get(name).cloned();
        let outcome = match &workload {
            Some((gateway, workload)) => match workload.plan.as_ref().filter(|_| !workload.ports.is_empty()) {
                Some(plan) => self.provide(name, gateway, workload, plan).await,
                None => Ok(()),
            },
            None => self.withdraw(name).await,
        };
        let refusal = match outcome {
            Ok(()) => None,
            Err(Failure::Refused(cause)) => Some(cause),
            Err(Failure::Transient(error)) => {
                tracing::warn!(objects = %name, error = backoff::describe(&error), "cannot provision");
                return false;
            }
        };
        let Some((gateway, _)) = workload else {
            return refusal.is_none();
        };
        let earlier = {
            let mut state = lock(&self.state);
            match refusal.clone().filter(|_| state.workloads.contains_key(name)) {
                Some(cause) => state.refusals.insert(name.clone(), cause),
                None => state.refusals.remove(name),
            }
        };
        if earlier != refusal {
            let _ = self.events.send(Event::Observed(gateway)).await;
        }
        refusal.is_none()
    }

    fn api(&self, part: Part, name: &NamespacedName) -> Api<DynamicObject> {
        api(&self.client, &part.resource(), &name.namespace)
    }

    fn existing(&self, part: Part, name: &NamespacedName) -> Option<Existing> {
        lock(&self.state).inventories.get(name)?.objects.get(&part).cloned()
    }

    async fn provide(
        &self,
        name: &NamespacedName,
        gateway: &NamespacedName,
        Workload { uid, ports, .. }: &Workload,
        plan: &Plan,
    ) -> Result<(), Failure> {
        let roots = self.roots.borrow().clone();
        let renderer = Renderer {
            container: &self.container,
            roots: &roots,
            name,
            gateway,
            uid,
            ports,
            plan,
        };
        let mut refusal = None;
        for part in Part::GENERATED {
            let outcome = match (renderer.render(part), self.existing(part, name)) {
                (Some(wanted), existing) => self.apply(part, name, uid, wanted, existing).await,
                (None, Some(existing)) if existing.is_owned_by(uid) => self.delete(part, name, &existing).await,
                (None, _) => Ok(()),
            };
            match outcome {
                Err(Failure::Refused(cause)) => {
                    refusal = refusal.or(Some(format!("{} {name}: {cause}", part.resource().kind)))
                }
                other => other?,
            }
            // Pods must not run as an account that is someone else's.
            if part == Part::ServiceAccount && refusal.is_some() {
                break;
            }
        }
        refusal.map_or(Ok(()), |cause| Err(Failure::Refused(cause)))
    }

    async fn apply(
        &self,
        part: Part,
        name: &NamespacedName,
        owner: &str,
        mut wanted: Value,
        watched: Option<Existing>,
    ) -> Result<(), Failure> {
        let (api, digest) = (self.api(part, name), portico_ir::digest(wanted.to_string().as_bytes()));
        let applied = lock(&self.state)
            .inventories
            .get(name)
            .and_then(|inventory| inventory.applied.get(&part).copied());
        if watched
            .as_ref()
            .is_some_and(|watched| applied == Some((digest, watched.fingerprint)))
        {
            return Ok(());
        }
        // The watch sees only objects that have our label.
        let existing = match watched {
            Some(watched) => Some(watched),
            None => bounded(api.get_opt(&name.name))
                .await?
                .map(|object| Existing::new(&to_json(object))),
        };
        if let Some(existing) = &existing {
            if !existing.is_owned_by(owner) {
                return Err(Failure::Refused("it exists and does not belong to this Gateway".into()));
            }
            wanted["metadata"]["uid"] = existing.uid.clone().into();
            if part == Part::Deployment && wanted["spec"]["replicas"].is_null() {
                self.hand_over_replicas(name, existing).await?;
            }
        }
        let object = match (
            bounded(api.patch(
                &name.name,
                &PatchParams::apply(FIELD_MANAGER).force(),
                &Patch::Apply(&wanted),
            ))
            .await,
            existing,
        ) {
            (Err(error), Some(existing)) if part == Part::Service && needs_new_service(&error) => {
                self.delete(part, name, &existing).await?;
                return Err(Failure::Transient(error));
            }
            (outcome, _) => to_json(outcome?),
        };
        let mut state = lock(&self.state);
        state
            .inventories
            .entry(name.clone())
            .or_default()
            .applied
            .insert(part, (digest, Existing::new(&object).fingerprint));
        Ok(())
    }

    /// Giving `replicas` up would reset it to 1 before a new autoscaler has acted. A second owner keeps the value.
    async fn hand_over_replicas(&self, name: &NamespacedName, deployment: &Existing) -> Result<(), Failure> {
        let wants_autoscaler = |plan: &Plan| plan.parameters.horizontal_pod_autoscaler.is_some();
        let is_wanted = lock(&self.state)
            .workloads
            .get(name)
            .is_some_and(|(_, workload)| workload.plan.as_ref().is_some_and(wants_autoscaler));
        if is_wanted && self.existing(Part::Autoscaler, name).is_none() {
            let metadata = json!({"name": name.name, "uid": deployment.uid});
            let held = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": {"replicas": deployment.replicas}});
            let params = PatchParams::apply("portico-handover").force();
            bounded(
                self.api(Part::Deployment, name)
                    .patch(&name.name, &params, &Patch::Apply(held)),
            )
            .await?;
        }
        Ok(())
    }

    /// Deletes the objects of a Gateway that has moved to another class. Kubernetes itself collects those of a deleted
    /// Gateway, and those of a Gateway whose class is merely missing go on serving.
    async fn withdraw(&self, name: &NamespacedName) -> Result<(), Failure> {
        let gateways = api(&self.client, &resource_of(Kind::Gateway, "v1"), &name.namespace);
        for (part, existing) in Part::GENERATED
            .into_iter()
            .rev()
            .filter_map(|part| Some((part, self.existing(part, name)?)))
        {
            let Some((owner, uid)) = existing
                .owner
                .as_ref()
                .filter(|(owner, _)| is_object_name(owner) && !existing.class.is_empty())
            else {
                continue;
            };
            let Some(gateway) = bounded(gateways.get_opt(owner)).await?.map(to_json) else {
                return Ok(());
            };
            if gateway["metadata"]["uid"] != *uid || gateway["spec"]["gatewayClassName"] == existing.class {
                return Ok(());
            }
            self.delete(part, name, &existing).await?;
        }
        Ok(())
    }

    async fn delete(&self, part: Part, name: &NamespacedName, existing: &Existing) -> Result<(), Failure> {
        let params = DeleteParams::background().preconditions(Preconditions {
            uid: Some(existing.uid.clone()),
            resource_version: None,
        });
        match bounded(self.api(part, name).delete(&name.name, &params)).await {
            Err(error) if !matches!(backoff::code(&error), Some(404 | 409)) => Err(error.into()),
            _ => Ok(()),
        }
    }
}

/// Whether the only thing wrong is a change to a field that is fixed at creation.
fn needs_new_service(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    let causes = status.details.as_ref().map_or(&[][..], |details| &details.causes);
    !causes.is_empty()
        && causes.iter().all(|cause| {
            matches!(&*cause.field, "spec.loadBalancerClass" | "spec.clusterIPs[0]")
                && cause.message.contains("may not change")
        })
}
