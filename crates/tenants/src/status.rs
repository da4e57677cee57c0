//! A TenantGateway's status. Nothing in it is taken from an older generation of the Gateway.

use jiff::Timestamp;
use portico_api::{
    Kind, NamespacedName,
    crd::StoredCondition,
    tenant::{
        CertificateStatus, ListenerStatus, TenantGatewayStatus,
        plan::{Certificate, Layout, Listener, Plan, Tls},
    },
};
use portico_reconcile::{
    Failure, Next,
    events::Event,
    json::{self, condition, controller, current_condition, holds, items, name_of, stamp, text},
};
use serde_json::{Value, json};

use crate::{Term, ledger::Ledger};

/// Short, because a tenant can have a thousand.
const MAX_ERROR: usize = 400;

impl Term<'_> {
    /// Returns when a certificate will next expire.
    pub(crate) async fn report(
        &self,
        tenant: &Value,
        plan: &Plan,
        ledger: &Ledger,
        refusals: Vec<String>,
    ) -> Result<Next, Failure> {
        let (name, mut next) = (name_of(tenant), Next::Done);
        let (status, (reason, message)) = match &plan.layout {
            Ok(layout) => {
                let gateway = self
                    .gateways
                    .get(&name)
                    .filter(|gateway| controller(gateway)["uid"] == *plan.uid)
                    .unwrap_or_default();
                let certificates: Vec<_> = layout
                    .certificates
                    .iter()
                    .map(|wanted| self.certificate_status(&name, wanted, ledger))
                    .collect();
                let listeners: Vec<_> = layout
                    .listeners
                    .iter()
                    .map(|listener| listener_status(listener, layout, &gateway, &certificates))
                    .collect();
                let errors: Vec<_> = refusals
                    .into_iter()
                    .chain(self.unknown_issuer(plan))
                    .chain(layout.omissions.clone())
                    .collect();
                let class = self
                    .classes
                    .get(&NamespacedName::new("", layout.class.clone()))
                    .unwrap_or_default();
                let verdict = verdict(&errors, layout, &class, &gateway, &listeners);
                let expiries = layout
                    .certificates
                    .iter()
                    .flat_map(|wanted| &wanted.current)
                    .flat_map(|issued| Timestamp::from_second(issued.not_after));
                next = expiries
                    .filter(|expiry| *expiry > Timestamp::now())
                    .min()
                    .map_or(next, Next::at);
                let (observed_generation, conditions, hostnames) =
                    (plan.generation, Vec::<StoredCondition>::new(), layout.owners.clone());
                (
                    json!(TenantGatewayStatus {
                        observed_generation,
                        conditions,
                        listeners,
                        certificates,
                        hostnames
                    }),
                    verdict,
                )
            }
            // The rest stays, and with it the record of who has which hostname.
            Err(cause) => {
                let earlier = |field| json!(items(&tenant["status"][field]));
                let status = json!({"observedGeneration": plan.generation, "listeners": earlier("listeners"), "certificates": earlier("certificates"), "hostnames": earlier("hostnames")});
                (status, ("ReconcileError", cause.clone()))
            }
        };
        let (mut status, is_ready) = (status, reason == "Reconciled");
        status["conditions"] = json!([condition(tenant, "Ready", is_ready, reason, &message)]);
        let is_news = tenant["status"]["conditions"][0]["message"] != status["conditions"][0]["message"];
        if self.tenants.set_status(tenant, status).await?
            && is_news
            && matches!(reason, "ReconcileError" | "GatewayClassUnsupported")
        {
            let event = Event {
                is_warning: true,
                reason,
                action: "Reconcile",
                note: &message,
            };
            self.shared
                .recorder
                .record(&name.of_kind(Kind::TenantGateway), &plan.uid, event)
                .await;
        }
        Ok(next)
    }

    fn unknown_issuer(&self, plan: &Plan) -> Option<String> {
        self.issuer(plan)
            .err()
            .filter(|_| crate::reconcile::is_issued_here(plan))
    }

    fn certificate_status(&self, tenant: &NamespacedName, wanted: &Certificate, ledger: &Ledger) -> CertificateStatus {
        let expiry = wanted
            .current
            .as_ref()
            .ok()
            .and_then(|issued| Timestamp::from_second(issued.not_after).ok());
        let message = match &wanted.current {
            Err(cause) => Some(cause.clone()),
            Ok(issued) if !issued.uncovered.is_empty() => {
                Some(format!("it does not cover {}", issued.uncovered.join(", ")))
            }
            Ok(_) => (expiry <= Some(Timestamp::now())).then(|| "it has expired".into()),
        };
        let delegated = self
            .certificates
            .get(&NamespacedName::new(tenant.namespace.clone(), wanted.secret.clone()))
            .unwrap_or_default();
        let failed = items(&delegated["status"]["conditions"])
            .iter()
            .rfind(|condition| condition["status"] == "False");
        let last_error = ledger
            .entry(&wanted.secret)
            .error
            .or(failed.map(|condition| text(&condition["message"]).into()));
        CertificateStatus {
            name: wanted.secret.clone(),
            dns_names: wanted.dns_names.clone(),
            ready: message.is_none(),
            message: message.map(|message| json::bounded_message(&message).into()),
            not_after: expiry.map(stamp),
            last_error: last_error.map(|error| error[..error.floor_char_boundary(MAX_ERROR)].into()),
        }
    }
}

fn listener_status(
    listener: &Listener,
    layout: &Layout,
    gateway: &Value,
    certificates: &[CertificateStatus],
) -> ListenerStatus {
    let entry = items(&gateway["status"]["listeners"])
        .iter()
        .find(|entry| entry["name"] == *listener.name)
        .unwrap_or(&Value::Null);
    let is_used = |certificate: &&CertificateStatus| match &listener.tls {
        Tls::Secret(secret) => certificate.name == *secret,
        Tls::ByHostname => !layout
            .listeners
            .iter()
            .any(|other| matches!(&other.tls, Tls::Secret(own) if *own == certificate.name)),
        Tls::None | Tls::Passthrough => false,
    };
    let is_unresolved = current_condition(gateway, entry, "ResolvedRefs")["status"] == "False";
    let reasons = [
        ("Pending", current_condition(gateway, entry, "Accepted").is_null()),
        ("NotAccepted", !holds(gateway, entry, "Accepted")),
        ("NotProgrammed", !holds(gateway, entry, "Programmed")),
        (
            "CertificateNotReady",
            is_unresolved
                || certificates
                    .iter()
                    .filter(is_used)
                    .any(|certificate| !certificate.ready),
        ),
    ];
    let reason = reasons
        .into_iter()
        .find_map(|(reason, applies)| applies.then_some(reason));
    let certificate_name = if let Tls::Secret(secret) = &listener.tls {
        Some(secret.clone())
    } else {
        None
    };
    ListenerStatus {
        name: listener.name.clone(),
        hostname: listener.hostname.clone(),
        ready: reason.is_none(),
        reason,
        certificate_name,
    }
}

/// The reason and message of `Ready`.
fn verdict(
    errors: &[String],
    layout: &Layout,
    class: &Value,
    gateway: &Value,
    listeners: &[ListenerStatus],
) -> (&'static str, String) {
    let features = items(&class["status"]["supportedFeatures"]);
    // Older classes list plain names.
    let lacks_tls = !features.is_empty()
        && !features
            .iter()
            .any(|feature| feature["name"] == "TLSRoute" || *feature == "TLSRoute");
    let unready: Vec<_> = listeners
        .iter()
        .filter(|listener| !listener.ready)
        .map(|listener| &*listener.name)
        .collect();
    let unless = |kind: &str| {
        let found = current_condition(gateway, &gateway["status"], kind);
        (found["status"] != "True").then(|| {
            found["message"]
                .as_str()
                .unwrap_or("the Gateway's controller has not reported yet")
                .to_owned()
        })
    };
    if !errors.is_empty() {
        ("ReconcileError", errors.join("; "))
    } else if lacks_tls && layout.listeners.iter().any(|listener| listener.tls == Tls::Passthrough) {
        (
            "GatewayClassUnsupported",
            format!(
                "GatewayClass {} does not support TLSRoute, which passthrough needs",
                layout.class
            ),
        )
    } else if let Some(message) = unless("Accepted") {
        ("GatewayNotAccepted", message)
    } else if let Some(message) = unless("Programmed") {
        ("GatewayNotProgrammed", message)
    } else if !unready.is_empty() {
        (
            "ListenersNotReady",
            format!("these listeners are not ready: {}", unready.join(", ")),
        )
    } else {
        ("Reconciled", "The Gateway and all its listeners are ready".into())
    }
}
