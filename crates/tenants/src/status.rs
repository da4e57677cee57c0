//! A TenantGateway's status. Nothing in it is taken from an older generation of the Gateway.

use jiff::Timestamp;
use portico_api::{
    Kind, NamespacedName,
    acme::{Setback, format_time},
    status::{
        ConditionType,
        stored::{Condition, Conditions, Truth},
    },
    tenant::{
        CertificateStatus, ListenerReason, ListenerStatus, ReadyReason, TenantGatewayStatus,
        plan::{Certificate, Layout, Listener, Plan, Tls},
    },
};
use portico_reconcile::{
    Failure, Meta, Next, Stored,
    conditions::{READY, WantedCondition, bounded_message},
    events::Event,
    json::stamp,
};

use crate::{
    Term,
    kinds::{Reported, Tenant},
};

/// Short, because a tenant can have a thousand.
const MAX_ERROR: usize = 400;

struct Readiness {
    reason: ReadyReason,
    message: String,
}

fn because(reason: ReadyReason, message: impl Into<String>) -> Readiness {
    Readiness {
        reason,
        message: message.into(),
    }
}

/// The tenant's Gateway, if it has one.
#[derive(Clone, Copy)]
struct Gateway<'a>(Option<&'a Stored<Reported>>);

impl<'a> Gateway<'a> {
    fn condition(self, kind: ConditionType) -> Option<&'a Condition> {
        let gateway = self.0?;
        gateway.status.conditions.current(kind, gateway.meta.generation())
    }

    fn listener_truth(self, listener: &str, kind: ConditionType) -> Option<Truth> {
        let gateway = self.0?;
        let conditions = &gateway.status.listener(listener)?.conditions;
        Some(conditions.current(kind, gateway.meta.generation())?.status)
    }

    fn why_not(self, kind: ConditionType) -> Option<&'a str> {
        match self.condition(kind) {
            Some(condition) if condition.is_true() => None,
            Some(condition) => Some(&condition.message),
            None => Some("the Gateway's controller has not reported yet"),
        }
    }
}

impl Term<'_> {
    /// Returns when a certificate will next expire.
    pub(crate) async fn report(&self, tenant: &Tenant, plan: &Plan, refusals: Vec<String>) -> Result<Next, Failure> {
        // With no layout, the rest stays, and with it the record of who has which hostname.
        let mut status = tenant.status.clone();
        let readiness = match &plan.layout {
            Ok(layout) => self.describe(&tenant.meta, plan, layout, refusals, &mut status),
            Err(cause) => because(ReadyReason::ReconcileError, cause),
        };
        let condition = WantedCondition {
            kind: READY,
            holds: readiness.reason == ReadyReason::Reconciled,
            reason: readiness.reason.as_str(),
            message: &readiness.message,
        };
        let ready = condition.on(&tenant.meta, &tenant.status.conditions);
        let earlier = tenant.status.conditions.named(READY);
        let is_news = earlier.is_none_or(|earlier| earlier.message != ready.message);
        status.observed_generation = plan.generation;
        status.conditions = Conditions(vec![ready]);
        if let Some(message) = plan.layout.as_ref().ok().and_then(|layout| layout.warning.as_ref()) {
            let warning = WantedCondition {
                kind: ConditionType::Warning.as_str(),
                holds: true,
                reason: "TooManyHostnames",
                message,
            };
            status
                .conditions
                .0
                .push(warning.on(&tenant.meta, &tenant.status.conditions));
        }

        let has_changed = self.tenants.set_status(tenant, &status).await?;
        let is_mistake = matches!(
            readiness.reason,
            ReadyReason::ReconcileError | ReadyReason::GatewayClassUnsupported
        );
        if has_changed && is_news && is_mistake {
            let event = Event {
                is_warning: true,
                reason: readiness.reason.as_str(),
                action: "Reconcile",
                note: &readiness.message,
            };
            let key = tenant.meta.key().of_kind(Kind::TenantGateway);
            self.shared.recorder.record(&key, &plan.uid, event).await;
        }
        Ok(plan.layout.as_ref().map_or(Next::Done, next_expiry))
    }

    fn describe(
        &self,
        tenant: &Meta,
        plan: &Plan,
        layout: &Layout,
        mut errors: Vec<String>,
        status: &mut TenantGatewayStatus,
    ) -> Readiness {
        let gateway = self.gateways.get_controlled(&tenant.key(), &plan.uid);
        let gateway = Gateway(gateway.as_deref());
        status.hostnames = layout.owners.clone();
        status.certificates.clear();
        for wanted in &layout.certificates {
            status.certificates.push(self.certificate_status(tenant, wanted));
        }
        status.listeners.clear();
        for listener in &layout.listeners {
            status
                .listeners
                .push(listener_status(listener, layout, gateway, &status.certificates));
        }

        errors.extend(layout.omissions.clone());
        if !errors.is_empty() {
            return because(ReadyReason::ReconcileError, errors.join("; "));
        }
        let class = self.classes.get(&NamespacedName::new("", layout.class.clone()));
        let has_passthrough = layout.listeners.iter().any(|listener| listener.tls == Tls::Passthrough);
        if has_passthrough && class.is_some_and(|class| class.status.lacks("TLSRoute")) {
            let message = format!(
                "GatewayClass {} does not support TLSRoute, which passthrough needs",
                layout.class
            );
            return because(ReadyReason::GatewayClassUnsupported, message);
        }
        readiness(gateway, &status.listeners)
    }

    fn certificate_status(&self, tenant: &Meta, wanted: &Certificate) -> CertificateStatus {
        let expiry = expiry(wanted);
        let mut uncovered = wanted.dns_names.clone();
        uncovered.retain(|name| !wanted.current.as_ref().is_ok_and(|issued| issued.covers(name)));
        let message = match &wanted.current {
            Err(cause) => Some(cause.clone()),
            Ok(_) if !uncovered.is_empty() => Some(format!("it does not cover {}", uncovered.join(", "))),
            Ok(_) => (expiry <= Some(Timestamp::now())).then(|| "it has expired".into()),
        };
        let mut last_error = wanted.setback.as_ref().map(|setback| {
            let cause = shorten(&setback.cause);
            Setback { cause, ..*setback }.to_string()
        });
        if last_error.is_none()
            && let Some(delegated) = self.certificates.get(&tenant.neighbour(&wanted.secret))
        {
            let mut conditions = delegated.status.conditions.0.iter();
            let failed = conditions.rfind(|condition| condition.status == Truth::False);
            last_error = failed.map(|condition| shorten(&condition.message));
        }
        CertificateStatus {
            name: wanted.secret.clone(),
            dns_names: wanted.dns_names.clone(),
            ready: message.is_none(),
            message: message.map(|message| bounded_message(&message).into()),
            not_after: expiry.map(stamp),
            last_error,
            next_attempt: wanted
                .setback
                .as_ref()
                .and_then(|setback| setback.next_try)
                .map(format_time),
        }
    }
}

fn shorten(error: &str) -> String {
    error[..error.floor_char_boundary(MAX_ERROR)].into()
}

fn expiry(certificate: &Certificate) -> Option<Timestamp> {
    Timestamp::from_second(certificate.current.as_ref().ok()?.not_after).ok()
}

fn next_expiry(layout: &Layout) -> Next {
    let expiries = layout.certificates.iter().filter_map(expiry);
    let next = expiries.filter(|expiry| *expiry > Timestamp::now()).min();
    next.map_or(Next::Done, Next::at)
}

fn listener_status(
    listener: &Listener,
    layout: &Layout,
    gateway: Gateway,
    certificates: &[CertificateStatus],
) -> ListenerStatus {
    let truth = |kind| gateway.listener_truth(&listener.name, kind);
    let mut used = certificates
        .iter()
        .filter(|certificate| uses(listener, layout, certificate));
    let reason = if truth(ConditionType::Accepted).is_none() {
        Some(ListenerReason::Pending)
    } else if truth(ConditionType::Accepted) != Some(Truth::True) {
        Some(ListenerReason::NotAccepted)
    } else if truth(ConditionType::Programmed) != Some(Truth::True) {
        Some(ListenerReason::NotProgrammed)
    } else if truth(ConditionType::ResolvedRefs) == Some(Truth::False) || used.any(|certificate| !certificate.ready) {
        Some(ListenerReason::CertificateNotReady)
    } else {
        None
    };
    ListenerStatus {
        name: listener.name.clone(),
        hostname: listener.hostname.clone(),
        ready: reason.is_none(),
        reason: reason.map(|reason| reason.as_str().into()),
        certificate_name: match &listener.tls {
            Tls::Secret(secret) => Some(secret.clone()),
            _ => None,
        },
    }
}

fn uses(listener: &Listener, layout: &Layout, certificate: &CertificateStatus) -> bool {
    let names_it = |listener: &Listener| matches!(&listener.tls, Tls::Secret(own) if *own == certificate.name);
    match listener.tls {
        Tls::Secret(_) => names_it(listener),
        Tls::ByHostname => !layout.listeners.iter().any(names_it),
        Tls::None | Tls::Passthrough => false,
    }
}

fn readiness(gateway: Gateway, listeners: &[ListenerStatus]) -> Readiness {
    if let Some(message) = gateway.why_not(ConditionType::Accepted) {
        return because(ReadyReason::GatewayNotAccepted, message);
    }
    if let Some(message) = gateway.why_not(ConditionType::Programmed) {
        return because(ReadyReason::GatewayNotProgrammed, message);
    }
    let unready = listeners.iter().filter(|listener| !listener.ready);
    let unready: Vec<_> = unready.map(|listener| &*listener.name).collect();
    if !unready.is_empty() {
        let message = format!("these listeners are not ready: {}", unready.join(", "));
        return because(ReadyReason::ListenersNotReady, message);
    }
    because(ReadyReason::Reconciled, "The Gateway and all its listeners are ready")
}
