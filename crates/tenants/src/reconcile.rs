//! One pass over one tenant. A step that fails keeps no independent step from being taken.

use std::sync::Arc;

use portico_api::{
    NamespacedName,
    tenant::{
        CertMode,
        plan::{Layout, Plan},
    },
};
use portico_reconcile::{Failure, Meta, Next, lock};
use serde_json::json;

use crate::{
    Term,
    kinds::Tenant,
    ledger::Ledger,
    render::{self, CERTIFICATE, TENANT_LABEL},
};

pub const FINALIZER: &str = "portico.dev/tenant";

fn needs_issuing(plan: &Plan) -> bool {
    matches!(plan.spec.cert_mode, CertMode::Http01 | CertMode::Dns01)
}

/// Whether we are the ones to get the certificates.
pub(crate) fn is_issued_here(plan: &Plan) -> bool {
    needs_issuing(plan) && plan.spec.issuer_ref.is_none()
}

impl Term<'_> {
    pub(crate) async fn reconcile(&self, name: NamespacedName) -> Next {
        let Some((tenant, plan)) = self.current(&name) else {
            return Next::Done;
        };
        let outcome = if tenant.meta.is_deleting() {
            self.finalize(&tenant.meta, &plan).await.map(|()| Next::Done)
        } else {
            self.provide(tenant, &plan).await
        };
        outcome.unwrap_or_else(|failure| {
            if !failure.is_race() {
                tracing::warn!(tenant = %name, %failure, "cannot reconcile");
            }
            Next::Retry
        })
    }

    async fn provide(&self, tenant: Arc<Tenant>, plan: &Plan) -> Result<Next, Failure> {
        let tenant = self.tenants.add_finalizer(tenant, FINALIZER).await?;
        let ledger = self.ledger(&plan.uid).await?;
        let mut failures = Vec::new();
        if let Ok(layout) = &plan.layout {
            let home = tenant.meta.namespace();
            failures.extend(self.labeller.label(home, plan, &layout.members).await.err());
            failures.extend(self.provide_gateway(&tenant.meta, plan, layout, &ledger).await.err());
        }
        let next = if failures.is_empty() { Next::Done } else { Next::Retry };
        let mut refusals = Vec::new();
        for failure in failures {
            match failure {
                Failure::Refused(cause) => refusals.push(cause),
                Failure::Transient(_) => tracing::warn!(tenant = %tenant.meta.key(), %failure, "cannot reconcile"),
            }
        }
        Ok(next.min(self.report(&tenant, plan, &ledger, refusals).await?))
    }

    async fn provide_gateway(
        &self,
        tenant: &Meta,
        plan: &Plan,
        layout: &Layout,
        ledger: &Ledger,
    ) -> Result<(), Failure> {
        let mut delegated = Vec::new();
        if needs_issuing(plan) {
            for certificate in &layout.certificates {
                match &plan.spec.issuer_ref {
                    Some(issuer) => delegated.push(render::certificate(tenant, certificate, issuer)),
                    // Renewals go on even while the Gateway cannot be written.
                    None => self.orders.mark((tenant.key(), certificate.secret.clone())),
                }
            }
        }
        self.gateways.apply(render::gateway(tenant, layout)).await?;
        let outcomes = [
            self.provide_routes(tenant, plan, layout, ledger).await,
            self.certificates.sync(tenant, delegated).await,
            self.release_secrets(tenant, plan, layout, ledger).await,
        ];
        outcomes.into_iter().collect()
    }

    /// The objects of a challenge stay for as long as its order does, through a change of leader too.
    async fn provide_routes(
        &self,
        tenant: &Meta,
        plan: &Plan,
        layout: &Layout,
        ledger: &Ledger,
    ) -> Result<(), Failure> {
        let redirect =
            (plan.spec.cert_mode != CertMode::Edge).then(|| render::redirect(tenant, layout, &plan.spec.apex));
        for objects in [&self.routes, &self.policies] {
            for child in objects.children(tenant) {
                let is_redirect = redirect
                    .as_ref()
                    .is_some_and(|redirect| redirect.meta.name == child.meta.name);
                let secret = child.meta.annotation(CERTIFICATE).unwrap_or_default();
                if !is_redirect && ledger.entry(secret).order.is_none() {
                    objects.delete(&child.meta).await?;
                }
            }
        }
        if let Some(redirect) = redirect {
            self.routes.apply(redirect).await?;
        }
        Ok(())
    }

    /// Deletes the Secrets that we made and nothing uses. One that is now in other hands is given up instead.
    async fn release_secrets(
        &self,
        tenant: &Meta,
        plan: &Plan,
        layout: &Layout,
        ledger: &Ledger,
    ) -> Result<(), Failure> {
        for secret in ledger.idle_secrets() {
            let supplied = plan.spec.wildcard_secret_ref.as_ref();
            let is_supplied = supplied.is_some_and(|supplied| supplied.name == secret);
            let is_used = layout
                .certificates
                .iter()
                .any(|certificate| certificate.secret == secret);
            if is_used && is_issued_here(plan) {
                continue;
            }
            let found = self.secrets.fetch(&tenant.neighbour(&secret)).await?;
            if let Some(found) = found.filter(|found| found.meta.is_controlled_by(&plan.uid)) {
                if is_used || is_supplied {
                    let disown = json!({"metadata": {"ownerReferences": null, "labels": {TENANT_LABEL: null}}});
                    self.secrets.patch(&found.meta, disown).await?;
                } else {
                    self.secrets.delete(&found.meta).await?;
                }
            }
            ledger.set_entry(&secret, None).await?;
        }
        Ok(())
    }

    /// Kubernetes collects what the tenant owns. The Gateway goes first, since nothing would guard its hostnames.
    async fn finalize(&self, tenant: &Meta, plan: &Plan) -> Result<(), Failure> {
        self.gateways.sync(tenant, Vec::new()).await?;
        self.labeller.label(tenant.namespace(), plan, &[]).await?;
        self.ledger(&plan.uid).await?.close().await?;
        self.tenants.remove_finalizer(tenant, FINALIZER).await?;
        lock(&self.ledgers).remove(&plan.uid);
        self.labeller.forget(&plan.uid);
        Ok(())
    }
}
