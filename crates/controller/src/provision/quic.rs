//! Gives a Service the UDP ports for HTTP/3, without putting its TCP ports at risk.
//!
//! Some load balancers cannot have both protocols, and then take no change at all. So the ports are added to a Service
//! that already works, and are taken away again at the first sign of trouble. The Service's annotations hold the state.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Service;
use portico_api::{Labels, parameters::ServiceType};
use portico_reconcile::{Failure, Next, Stored, json::stamp};

use super::{
    Provisioner,
    generated::is_balanced,
    observe::{balancer_addresses, ports},
    render::{Renderer, ServiceExtras},
};

/// When the ports were added.
const ADDED: &str = "portico.dev/udp-added";
/// Why they were taken away. They stay away for as long as it is there.
const REFUSED: &str = "portico.dev/udp-refused";
/// Some balancers tell of a failure only in Events, which are not watched. Those are read for so long, at this interval.
const PROBATION: SignedDuration = SignedDuration::from_mins(5);
const EVENT_INTERVAL: Duration = Duration::from_secs(5);

/// For status.
pub(super) fn refusal(service: &Stored<Service>) -> Option<String> {
    let cause = service.meta.annotation(REFUSED)?;
    Some(format!(
        "{cause}. To try again, remove the annotation {REFUSED} from Service {}",
        service.meta.key()
    ))
}

impl Provisioner {
    pub(super) async fn provide_service(&self, renderer: &Renderer<'_>) -> Result<Next, Failure> {
        let existing = self.generated.services.get(renderer.name);
        let spec = existing.as_ref().and_then(|service| service.spec.as_ref());
        let apply = async |has_quic_ports: bool, annotations: Labels| {
            let extras = ServiceExtras {
                has_quic_ports,
                annotations,
            };
            self.generated.services.apply(renderer.service(spec, extras)).await
        };
        let Some(service) = existing.as_deref().filter(|service| is_due(renderer, service)) else {
            apply(false, Labels::new()).await?;
            return Ok(Next::Done);
        };

        let added = service.meta.annotation(ADDED).and_then(|time| time.parse().ok());
        let has_all = spec.is_some_and(|spec| ports(spec).is_superset(renderer.quic_ports));
        let added: Option<Timestamp> = added.filter(|_| has_all);
        let is_on_probation = spec.is_some_and(is_balanced)
            && added.is_none_or(|added| Timestamp::now().duration_since(added) < PROBATION);
        let mut cause = service.meta.annotation(REFUSED).map(String::from);
        if let (None, Some(added)) = (&cause, added) {
            cause = complaint_in_status(service);
            if cause.is_none() && is_on_probation {
                cause = self.complaint_in_events(service, added).await;
            }
        }

        let cause = match cause {
            Some(cause) => cause,
            None => {
                // Events have whole seconds.
                let added = stamp(added.unwrap_or_else(Timestamp::now));
                match apply(true, [(ADDED.into(), added)].into()).await {
                    Ok(_) if is_on_probation => return Ok(Next::After(EVENT_INTERVAL)),
                    Ok(_) => return Ok(Next::Done),
                    Err(Failure::Refused(cause)) => cause,
                    Err(failure) => return Err(failure),
                }
            }
        };
        // If the fault lies elsewhere, this is refused too, and the ports are not blamed.
        apply(false, [(REFUSED.into(), cause)].into()).await?;
        Ok(Next::Done)
    }

    async fn complaint_in_events(&self, service: &Stored<Service>, since: Timestamp) -> Option<String> {
        for event in self.events_of(&service.meta).await.ok()? {
            let is_new = event.last_timestamp.is_some_and(|time| time.0 >= since);
            let message = event.message.unwrap_or_default();
            let words = message.to_lowercase();
            let is_about_udp = words.contains("protocol") || words.contains("udp");
            if is_new && is_about_udp && event.type_.as_deref() == Some("Warning") {
                return Some(format!("its load balancer says {message:?}"));
            }
        }
        None
    }
}

/// Whether the ports are wanted, and the Service has come far enough to be given them.
fn is_due(renderer: &Renderer<'_>, service: &Stored<Service>) -> bool {
    let has_balancer = service.spec.as_ref().is_some_and(is_balanced);
    let is_type_changing = has_balancer != (renderer.service_type() == ServiceType::LoadBalancer);
    let has_been_tried = [ADDED, REFUSED]
        .iter()
        .any(|name| service.meta.annotation(name).is_some());
    let awaits_address = has_balancer && balancer_addresses(service).is_empty();
    !renderer.quic_ports.is_empty() && !is_type_changing && (has_been_tried || !awaits_address)
}

/// The two places that the Service API has for it.
fn complaint_in_status(service: &Service) -> Option<String> {
    let status = service.status.as_ref()?;
    for condition in status.conditions.iter().flatten() {
        if condition.type_ == "LoadBalancerPortsError" && condition.status == "True" {
            return Some(format!("its load balancer says {}", condition.reason));
        }
    }
    for ingress in status.load_balancer.as_ref()?.ingress.iter().flatten() {
        for port in ingress.ports.iter().flatten() {
            if let (Some(error), "UDP") = (&port.error, &*port.protocol) {
                return Some(format!("its load balancer says {error}"));
            }
        }
    }
    None
}
