//! A Function's timers and queues. They are those of the Serving that has the traffic.

mod addresses;
mod render;

use std::collections::BTreeSet;

use portico_api::{
    Name,
    function::{
        Serving,
        trigger::{Origin, Trigger, TriggerState, TriggerStatus},
    },
    status::{ConditionType, Reason},
};
use portico_reconcile::{Failure, Next, Stored, events::Event};
use portico_triggers::{Endpoint, Schedule, servers};
use serde_json::Value;

use super::{Pass, publish::Backends};
use crate::{gateway::ResolvedGateway, kinds::HttpRoute, runners::Plan};

/// A route has at most so many rules, and each trigger takes one.
const MOST_TRIGGERS: usize = 16;
const DISABLED: &str = "the administrator has not set functions.triggers.enabled";

/// What can be judged from the spec alone. A Serving with such a mistake never takes over.
pub(crate) fn check(serving: &Serving) -> Result<(), String> {
    let triggers = serving.triggers.events.all();
    if triggers.len() > MOST_TRIGGERS {
        return Err(format!(
            "triggers: there may be at most {MOST_TRIGGERS} timers and queues"
        ));
    }
    let mut names = BTreeSet::new();
    let mut positions = BTreeSet::new();
    for Trigger { name, field, origin } in &triggers {
        if !names.insert(name) {
            return Err(format!("{field}.name: another trigger is named {name} too"));
        }
        let broker = match origin {
            Origin::Broker(broker) => broker,
            Origin::Cron(cron) => {
                Schedule::parse(cron).map_err(|cause| format!("{field}.{cause}"))?;
                continue;
            }
        };
        let addresses: Vec<_> = servers(broker)
            .map_err(|cause| format!("{field}.{cause}"))?
            .into_iter()
            .map(|server| (server.host, server.port))
            .collect();
        let subscription = broker.subscription();
        let is_unnamed = subscription.delivery.name.is_none() && broker.group().is_none();
        if is_unnamed && !positions.insert((addresses, broker.queue())) {
            return Err(format!(
                "{field}.name: required, since another trigger reads {} too",
                broker.queue()
            ));
        }
        for (destination, value) in [
            ("deadLetter", &subscription.dead_letter),
            ("output", &subscription.output),
        ] {
            if value.as_deref().is_some_and(|value| broker.takes_from(value)) {
                return Err(format!(
                    "{field}.{destination}: the trigger itself reads it, so events would circle"
                ));
            }
        }
    }
    Ok(())
}

impl Pass<'_> {
    /// Returns whether every proxy sends events to the Serving that has the traffic.
    pub(super) async fn provide_triggers(&mut self) -> Result<bool, Failure> {
        let stage = self.saved.serving.clone().unwrap_or_default();
        let active = stage
            .last_successful_resource_ref
            .filter(|_| self.spec.serving.is_some());
        let found = active.and_then(|name| self.term.servings.get(&self.function.neighbour(&name)));
        let running = found
            .as_ref()
            .and_then(|found| Some((found, &found.spec.as_ref().ok()?.serving)));
        let Some((stored, serving)) = running.filter(|(_, serving)| !serving.triggers.events.is_empty()) else {
            self.withdraw_triggers().await?;
            // A Serving that has been deleted is made anew, and its timers must find their place again.
            if self
                .spec
                .serving
                .as_ref()
                .is_none_or(|own| own.triggers.events.is_empty())
            {
                self.status.triggers.clear();
            }
            return Ok(true);
        };
        let backends = Backends {
            active: stored.meta.name().into(),
            draining: stage.draining_resource_ref,
        };
        let triggers = serving.triggers.events.all();
        match self.run_triggers(serving, &stored.written, &triggers, &backends).await {
            Err(Failure::Refused(cause)) => {
                self.term.runners.stop(&self.function.key());
                self.term.deployments.sync(self.function, Vec::new()).await?;
                self.status.triggers = triggers.iter().map(|trigger| self.refused(trigger, &cause)).collect();
                self.next = Next::Retry;
                Ok(true)
            }
            outcome => outcome,
        }
    }

    async fn withdraw_triggers(&self) -> Result<(), Failure> {
        self.term.runners.stop(&self.function.key());
        self.term.deployments.sync(self.function, Vec::new()).await?;
        self.delete_route(&render::name(self.function)).await
    }

    async fn run_triggers(
        &mut self,
        serving: &Serving,
        written: &Value,
        triggers: &[Trigger],
        backends: &Backends,
    ) -> Result<bool, Failure> {
        let template = self.term.shared.options.consumer.as_ref();
        let template = template.ok_or(Failure::Refused(DISABLED.into()))?;
        let resolved = self
            .resolve_gateway(self.spec.gateway_ref())
            .map_err(Failure::Refused)?;
        let endpoint = self.endpoint(serving, &resolved);
        let route = self.event_route(triggers, &resolved, &endpoint, backends);
        let route = self.term.routes.apply(route).await?;

        let mut refusals = Vec::new();
        let mut subscribers = Vec::new();
        for trigger in triggers {
            if let Origin::Broker(broker) = &trigger.origin {
                match self.check_addresses(broker) {
                    Ok(()) => subscribers.push(trigger),
                    Err(cause) => refusals.push(self.refused(trigger, &format!("{}: {cause}", trigger.field))),
                }
            }
        }
        let refused: Vec<Name> = refusals.iter().map(|status| status.name.clone()).collect();
        let mut consumer = Vec::new();
        if !subscribers.is_empty() {
            let config = self.consumer_config(serving, written, refused, &endpoint);
            consumer.push(
                self.consumer(template, &config, &subscribers)
                    .map_err(Failure::Refused)?,
            );
        }
        self.term.deployments.sync(self.function, consumer).await?;

        let progress = RouteProgress::of(&route);
        let plan = Plan {
            function: self.function,
            triggers,
            endpoint,
            // A first tick would otherwise find no route, and leave an error for nothing.
            is_routed: progress == RouteProgress::Live,
            consumer: (!subscribers.is_empty()).then(|| self.term.find_consumer(self.function)),
            stored: &self.saved.triggers,
        };
        let mut statuses = self.term.runners.run(plan);
        for refusal in refusals {
            statuses.retain(|status| status.name != refusal.name);
            statuses.push(refusal);
        }
        if let RouteProgress::Refused(cause) = &progress {
            for status in &mut statuses {
                status.state = TriggerState::Refused;
                status.last_error = Some(format!("HTTPRoute {}: {cause}", route.meta.name()));
            }
        }
        statuses.sort_by_key(|status| triggers.iter().position(|trigger| trigger.name == status.name));
        self.status.triggers = statuses;
        Ok(progress != RouteProgress::Lagging)
    }

    fn endpoint(&self, serving: &Serving, resolved: &ResolvedGateway) -> Endpoint {
        let start_timeout = serving.scale_options.options.start_timeout;
        Endpoint {
            // The final dot spares the search domains.
            address: format!("{}.:80", resolved.internal_host()),
            // The route bypasses any guard on the function's own, so only those who can read the namespace learn its host.
            host: format!(
                "events-{}.{}.svc.{}",
                self.function.uid(),
                self.function.namespace(),
                resolved.cluster_domain
            ),
            start_timeout_ms: start_timeout.map_or(60_000, |timeout| timeout.millis),
        }
    }

    fn refused(&self, trigger: &Trigger, cause: &str) -> TriggerStatus {
        let stored = self.saved.triggers.iter().find(|stored| stored.name == trigger.name);
        TriggerStatus {
            name: trigger.name.clone(),
            state: TriggerState::Refused,
            backlog: None,
            last_error: Some(cause.into()),
            last_error_time: None,
            next_tick: None,
            ..stored.cloned().unwrap_or_default()
        }
    }

    /// An Event for each trigger that has stopped working, or has dropped another event.
    pub(super) async fn announce_triggers(&self) {
        for status in &self.status.triggers {
            let before = self.saved.triggers.iter().find(|before| before.name == status.name);
            let before = before.cloned().unwrap_or_default();
            let cause = status.last_error.as_deref().unwrap_or_default();
            let (reason, note) = match (status.state, &status.last_dropped) {
                (_, Some(id)) if before.last_dropped.as_ref() != Some(id) => (
                    "EventDropped",
                    format!("trigger {} has given up on event {id}", status.name),
                ),
                (TriggerState::Disconnected | TriggerState::Refused, _) if status.state != before.state => {
                    ("TriggerFailed", format!("trigger {}: {cause}", status.name))
                }
                _ => continue,
            };
            let event = Event {
                is_warning: true,
                reason,
                action: "Trigger",
                note: &note,
            };
            let key = self.function.key().of_kind(portico_api::Kind::Function);
            self.term.shared.recorder.record(&key, self.function.uid(), event).await;
        }
    }
}

#[derive(PartialEq)]
enum RouteProgress {
    /// Some proxy may still have an earlier generation.
    Lagging,
    /// The Gateway has no ready proxy.
    Unserved,
    Refused(String),
    Live,
}

impl RouteProgress {
    fn of(route: &Stored<HttpRoute>) -> Self {
        let generation = route.meta.generation();
        let Some(parent) = route.status.own_parents().next() else {
            return Self::Lagging;
        };
        if let Some(accepted) = parent.conditions.current(ConditionType::Accepted, generation)
            && !accepted.is_true()
        {
            return Self::Refused(accepted.message.clone());
        }
        match parent.conditions.current(ConditionType::Live, generation) {
            Some(live) if live.is_true() => Self::Live,
            Some(live) if !live.has_reason(Reason::ProxiesLagging) => Self::Unserved,
            _ => Self::Lagging,
        }
    }
}
