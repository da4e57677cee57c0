//! One pass over one tenant. A step that fails keeps no independent step from being taken.

use std::sync::Arc;

use kube::api::{Patch, PatchParams};
use portico_api::{
    Kind, Name, NamespacedName,
    tenant::{
        CertMode, GATEWAY_LABEL,
        plan::{Layout, Plan},
    },
};
use portico_reconcile::{
    Failure, Next,
    backoff::{self, bounded},
    json::{controller, is_deleting, name_of, text},
    lock,
    watch::{api, resource_of},
};
use serde_json::{Value, json};

use crate::{
    Term,
    ledger::Ledger,
    render::{self, CERTIFICATE, TENANT_LABEL},
};

const FINALIZER: &str = "portico.dev/tenant";
const ATTACHED_BY: &str = "portico.dev/gateway-attached-by";

/// Whether we are the ones to get the certificates.
pub(crate) fn is_issued_here(plan: &Plan) -> bool {
    matches!(plan.spec.cert_mode, CertMode::Http01 | CertMode::Dns01) && plan.spec.issuer_ref.is_none()
}

impl Term<'_> {
    pub(crate) async fn reconcile(&self, name: NamespacedName) -> Next {
        let Some((tenant, plan)) = self.current(&name) else {
            return Next::Done;
        };
        let outcome = match is_deleting(&tenant) {
            true => self.finalize(tenant, &plan).await.map(|()| Next::Done),
            false => self.provide(tenant, &plan).await,
        };
        outcome.unwrap_or_else(|failure| {
            if !matches!(&failure, Failure::Transient(error) if matches!(backoff::code(error), Some(404 | 409))) {
                tracing::warn!(tenant = %name, %failure, "cannot reconcile");
            }
            Next::Retry
        })
    }

    async fn provide(&self, tenant: Arc<Value>, plan: &Plan) -> Result<Next, Failure> {
        let tenant = self.tenants.set_finalizer(tenant, FINALIZER, true).await?;
        let ledger = self.ledger(&plan.uid).await?;
        let outcomes = match &plan.layout {
            Ok(layout) => vec![
                self.label_namespaces(&tenant, plan, &layout.members).await,
                self.provide_gateway(&tenant, plan, layout, &ledger).await,
            ],
            Err(_) => Vec::new(),
        };
        let (mut refusals, mut next) = (Vec::new(), Next::Done);
        for failure in outcomes.into_iter().filter_map(Result::err) {
            next = Next::Retry;
            match failure {
                Failure::Refused(cause) => refusals.push(cause),
                Failure::Transient(_) => tracing::warn!(tenant = %name_of(&tenant), %failure, "cannot reconcile"),
            }
        }
        Ok(next.min(self.report(&tenant, plan, &ledger, refusals).await?))
    }

    async fn provide_gateway(
        &self,
        tenant: &Value,
        plan: &Plan,
        layout: &Layout,
        ledger: &Ledger,
    ) -> Result<(), Failure> {
        let is_issued = matches!(plan.spec.cert_mode, CertMode::Http01 | CertMode::Dns01);
        let delegated = plan.spec.issuer_ref.iter().filter(|_| is_issued).flat_map(|issuer| {
            layout
                .certificates
                .iter()
                .map(move |certificate| render::certificate(tenant, certificate, issuer))
        });
        // Renewals go on even while the Gateway cannot be written.
        if is_issued_here(plan) {
            layout
                .certificates
                .iter()
                .for_each(|certificate| self.orders.mark((name_of(tenant), certificate.secret.clone())));
        }
        self.gateways.apply(render::gateway(tenant, layout)).await?;
        let outcomes = [
            self.provide_routes(tenant, plan, ledger).await,
            self.certificates.sync(tenant, delegated.collect()).await,
            self.release_secrets(tenant, plan, layout, ledger).await,
        ];
        outcomes.into_iter().collect()
    }

    /// The objects of a challenge stay for as long as its order does, through a change of leader too.
    async fn provide_routes(&self, tenant: &Value, plan: &Plan, ledger: &Ledger) -> Result<(), Failure> {
        let redirect = (plan.spec.cert_mode != CertMode::Edge).then(|| render::redirect(tenant, &plan.spec.apex));
        for objects in [&self.routes, &self.policies] {
            for child in objects.children(tenant) {
                let is_redirect = redirect
                    .as_ref()
                    .is_some_and(|redirect| name_of(redirect) == name_of(&child));
                if !is_redirect
                    && ledger
                        .entry(text(&child["metadata"]["annotations"][CERTIFICATE]))
                        .order
                        .is_none()
                {
                    objects.delete(&child).await?;
                }
            }
        }
        match redirect {
            Some(redirect) => self.routes.apply(redirect).await.map(drop),
            None => Ok(()),
        }
    }

    /// Deletes the Secrets that we made and nothing uses. One that is now in other hands is given up instead.
    async fn release_secrets(
        &self,
        tenant: &Value,
        plan: &Plan,
        layout: &Layout,
        ledger: &Ledger,
    ) -> Result<(), Failure> {
        for secret in ledger.idle_secrets() {
            let is_supplied = plan
                .spec
                .wildcard_secret_ref
                .as_ref()
                .is_some_and(|supplied| supplied.name == secret);
            let is_used = layout
                .certificates
                .iter()
                .any(|certificate| certificate.secret == secret);
            if is_used && is_issued_here(plan) {
                continue;
            }
            let found = self
                .secrets
                .fetch(&NamespacedName::new(name_of(tenant).namespace, secret.clone()))
                .await?;
            match found.filter(|found| controller(found)["uid"] == *plan.uid) {
                Some(found) if is_used || is_supplied => {
                    let disown = json!({"metadata": {"ownerReferences": null, "labels": {TENANT_LABEL: null}}});
                    self.secrets.patch(&found, disown).await?;
                }
                Some(found) => self.secrets.delete(&found).await?,
                None => {}
            }
            ledger.set_entry(&secret, None).await?;
        }
        Ok(())
    }

    /// Each tenant is a field manager of its own. So a label that someone else set too stays when we give it up, and
    /// one with another value is never overwritten.
    async fn label_namespaces(&self, tenant: &Value, plan: &Plan, members: &[Name]) -> Result<(), Failure> {
        let home = name_of(tenant).namespace;
        let (api, mut outcome) = (
            api(&self.shared.watcher.client, &resource_of(Kind::Namespace, "v1"), ""),
            Ok(()),
        );
        lock(&self.labels)
            .retain(|(uid, namespace), is_set| *uid != plan.uid || *is_set || plan.labelled.contains(namespace));
        let applied: Vec<_> = lock(&self.labels)
            .keys()
            .filter(|(uid, _)| *uid == plan.uid)
            .map(|(_, name)| name.clone())
            .collect();
        for namespace in members.iter().chain(
            plan.labelled
                .iter()
                .chain(&applied)
                .filter(|other| !members.contains(other)),
        ) {
            let (key, is_wanted) = ((plan.uid.clone(), namespace.clone()), members.contains(namespace));
            if lock(&self.labels).get(&key) == Some(&is_wanted) && (!is_wanted || plan.labelled.contains(namespace)) {
                continue;
            }
            let mut object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
            if is_wanted {
                object["metadata"]["labels"] = json!({GATEWAY_LABEL: home});
                object["metadata"]["annotations"] = json!({ATTACHED_BY: home});
            }
            let params = PatchParams::apply(&format!("portico-tenant-{}", plan.uid));
            match bounded(api.patch(namespace, &params, &Patch::Apply(object))).await {
                // For a namespace that is gone, this would be a creation, which we may not do.
                Err(error) if is_wanted || !matches!(backoff::code(&error), Some(403 | 404)) => {
                    outcome = Err(error.into())
                }
                _ => drop(lock(&self.labels).insert(key, is_wanted)),
            }
        }
        outcome
    }

    /// Kubernetes collects what the tenant owns. The Gateway goes first, since nothing would guard its hostnames.
    async fn finalize(&self, tenant: Arc<Value>, plan: &Plan) -> Result<(), Failure> {
        self.gateways.sync(&tenant, Vec::new()).await?;
        self.label_namespaces(&tenant, plan, &[]).await?;
        self.ledger(&plan.uid).await?.close().await?;
        self.tenants.set_finalizer(tenant, FINALIZER, false).await?;
        lock(&self.ledgers).remove(&plan.uid);
        lock(&self.labels).retain(|(uid, _), _| *uid != plan.uid);
        Ok(())
    }
}
