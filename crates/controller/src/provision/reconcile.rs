//! Brings one Gateway's objects in line, with server-side apply, so that other writers' fields stay.

use kube::api::{Patch, PatchParams};
use portico_api::{Kind, NamespacedName};
use portico_reconcile::{Body, Failure, Next, Objects, Wanted, backoff::bounded, lock};
use serde_json::json;

use super::{Assignment, Provisioner, names::CLASS, render::Renderer};

impl Provisioner {
    pub(super) async fn reconcile(&self, name: NamespacedName) -> Next {
        let assignment = lock(&self.assignments).get(&name).cloned();
        let outcome = match &assignment {
            Some(assignment) => self.provide(&name, assignment).await,
            None => self.withdraw(&name).await,
        };
        let refusal = match outcome {
            Ok(()) => None,
            Err(Failure::Refused(cause)) => Some(cause),
            Err(failure) => {
                tracing::warn!(objects = %name, %failure, "cannot provision");
                return Next::Retry;
            }
        };
        let next = if refusal.is_some() { Next::Retry } else { Next::Done };
        if let Some(assignment) = lock(&self.assignments).get_mut(&name)
            && assignment.refusal != refusal
        {
            assignment.refusal = refusal;
            self.to_report.mark(name.clone());
        }
        next
    }

    /// A refusal of one object does not keep the others from being made.
    async fn provide(&self, name: &NamespacedName, assignment: &Assignment) -> Result<(), Failure> {
        let workload = &assignment.workload;
        let Some(plan) = workload.plan.as_ref().filter(|_| !workload.ports.is_empty()) else {
            return Ok(());
        };
        let roots = self.roots.borrow().clone();
        let renderer = Renderer {
            container: &self.container,
            roots: &roots,
            name,
            gateway: &assignment.gateway,
            uid: &workload.uid,
            ports: &workload.ports,
            plan,
        };
        let generated = &self.generated;
        let uid = &*workload.uid;
        // Pods must not run as an account that is someone else's.
        generated.accounts.apply(renderer.account()).await?;

        let existing = generated.services.get(name);
        let service = renderer.service(existing.as_ref().and_then(|service| service.spec.as_ref()));
        let autoscaler = renderer.autoscaler();
        if autoscaler.is_some() && generated.autoscalers.get(name).is_none() {
            self.hand_over_replicas(name, uid).await?;
        }
        let outcomes = [
            set(&generated.services, name, uid, Some(service)).await,
            set(&generated.deployments, name, uid, Some(renderer.deployment())).await,
            set(&generated.autoscalers, name, uid, autoscaler).await,
            set(&generated.disruption_budgets, name, uid, renderer.disruption_budget()).await,
        ];
        outcomes.into_iter().collect()
    }

    /// Giving `replicas` up would reset it to 1 before a new autoscaler has acted. A second owner keeps the value.
    async fn hand_over_replicas(&self, name: &NamespacedName, gateway_uid: &str) -> Result<(), Failure> {
        let Some(deployment) = self.generated.deployments.get_controlled(name, gateway_uid) else {
            return Ok(());
        };
        let held = json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": name.name, "uid": deployment.meta.uid},
            "spec": {"replicas": deployment.spec.as_ref().and_then(|spec| spec.replicas)},
        });
        let api = self.generated.deployments.api(&name.namespace);
        let params = PatchParams::apply("portico-handover").force();
        bounded(api.patch(&name.name, &params, &Patch::Apply(held))).await?;
        Ok(())
    }

    /// Deletes the objects of a Gateway that has moved to another class. Kubernetes itself collects those of a deleted
    /// Gateway, and those of a Gateway whose class is merely missing go on serving.
    async fn withdraw(&self, name: &NamespacedName) -> Result<(), Failure> {
        let generated = &self.generated;
        let Some(object) = generated.any(name) else {
            return Ok(());
        };
        let (Some(owner), Some(class)) = (object.parent(Kind::Gateway), object.annotation(CLASS)) else {
            return Ok(());
        };
        let Some(gateway) = self.gateways.fetch(&owner).await? else {
            return Ok(());
        };
        let uid = gateway.meta.uid();
        let has_left = gateway
            .spec
            .as_ref()
            .is_ok_and(|spec| *spec.gateway_class_name != *class);
        if has_left && object.is_controlled_by(uid) {
            set(&generated.disruption_budgets, name, uid, None).await?;
            set(&generated.autoscalers, name, uid, None).await?;
            set(&generated.deployments, name, uid, None).await?;
            set(&generated.services, name, uid, None).await?;
            set(&generated.accounts, name, uid, None).await?;
        }
        Ok(())
    }
}

/// Applies the object, or with `None` deletes it if it is this Gateway's.
async fn set<T: Body>(
    objects: &Objects<T>,
    name: &NamespacedName,
    gateway_uid: &str,
    wanted: Option<Wanted>,
) -> Result<(), Failure> {
    if let Some(wanted) = wanted {
        objects.apply(wanted).await?;
    } else if let Some(existing) = objects.get_controlled(name, gateway_uid) {
        objects.delete(&existing.meta).await?;
    }
    Ok(())
}
