//! A Function's HTTPRoute, and its name inside the cluster.

mod addresses;
mod render;

use std::sync::Arc;

use portico_api::{
    function::{NamespacedRef, Route, gateway::ReadyReason, status::RouteStatus},
    status::{
        ConditionType, Reason,
        stored::{Condition, Conditions},
    },
};
use portico_reconcile::{
    Failure, Next, Stored, Wanted,
    conditions::{READY, WantedCondition},
};

pub(super) use self::render::Backends;
use self::render::OwnService;
use super::Pass;
use crate::{gateway::ResolvedGateway, kinds::HttpRoute};

const CREATION_FAILURE: &str = "CreationFailure";
const INTERNAL_NAME: &str = "portico.dev/InternalName";

impl Pass<'_> {
    /// Returns whether every proxy that serves the route has its current backends.
    pub(super) async fn publish(&mut self) -> Result<bool, Failure> {
        let stage = self.saved.serving.clone().unwrap_or_default();
        let (Some(serving), Some(active)) = (&self.spec.serving, stage.last_successful_resource_ref) else {
            return self.withdraw(None).await;
        };
        // The triggers are those of the Serving that runs, since its successor may never do so.
        let found = self.term.servings.get(&self.function.neighbour(&active));
        let running = found.as_ref().and_then(|found| found.spec.as_ref().ok());
        let running = running.map_or(serving, |spec| &spec.serving);
        if running.http().is_none() {
            let is_for_dapr = !running.triggers.dapr.is_empty();
            return self
                .withdraw(is_for_dapr.then(|| self.dapr_service(running, &active)))
                .await;
        }
        let Some(http) = serving.http() else {
            return Ok(true);
        };
        let backends = Backends {
            active,
            draining: stage.draining_resource_ref,
        };
        match self.resolve_gateway(self.spec.gateway_ref()) {
            Err(cause) => self.refuse("GatewayNotFound", &cause),
            Ok(resolved) => match self.provide_route(&http.route, &resolved, &backends).await {
                Err(Failure::Refused(cause)) => self.refuse(CREATION_FAILURE, &cause),
                outcome => return outcome,
            },
        }
        // A route from before stays as it is, so that a mistake loses no traffic.
        Ok(self.own_route(self.function.name()).is_none())
    }

    fn own_route(&self, name: &str) -> Option<Arc<Stored<HttpRoute>>> {
        self.term
            .routes
            .get_controlled(&self.function.neighbour(name), self.function.uid())
    }

    pub(super) async fn delete_route(&self, name: &str) -> Result<(), Failure> {
        match self.own_route(name) {
            Some(route) => self.term.routes.delete(&route.meta).await,
            None => Ok(()),
        }
    }

    fn false_condition(&self, kind: &str, reason: &str, message: &str) -> Condition {
        let earlier = self.saved.route.clone().unwrap_or_default().conditions;
        let condition = WantedCondition {
            kind,
            holds: false,
            reason,
            message,
        };
        condition.on(self.function, &earlier)
    }

    fn refuse(&mut self, reason: &str, cause: &str) {
        let refusal = self.false_condition(ConditionType::Accepted.as_str(), reason, cause);
        self.status.route = Some(RouteStatus {
            conditions: Conditions(vec![refusal]),
            ..RouteStatus::default()
        });
        self.status.addresses.clear();
        self.next = Next::Retry;
    }

    async fn withdraw(&mut self, service: Option<OwnService>) -> Result<bool, Failure> {
        self.status.route = None;
        self.status.addresses.clear();
        self.delete_route(self.function.name()).await?;
        match self.provide_service(service).await {
            Err(Failure::Refused(cause)) => self.refuse(CREATION_FAILURE, &cause),
            outcome => outcome?,
        }
        Ok(true)
    }

    async fn provide_service(&self, service: Option<OwnService>) -> Result<(), Failure> {
        let services = &self.term.services;
        let Some(service) = service else {
            return services.sync(self.function, Vec::new()).await;
        };
        // Whether a Service has a cluster IP is fixed when it is made.
        for old in services.children(self.function) {
            let cluster_ip = old.spec.as_ref().and_then(|spec| spec.cluster_ip.as_deref());
            if service.is_headless != (cluster_ip == Some("None")) {
                return services.delete(&old.meta).await;
            }
        }
        let wanted = Wanted::with_spec(self.metadata(self.function.name()), service.spec);
        services.sync(self.function, vec![wanted]).await
    }

    pub(super) fn resolve_gateway(&self, named: Option<&NamespacedRef>) -> Result<ResolvedGateway, String> {
        let default = self.term.shared.options.default_gateway.as_ref();
        let Some(reference) = named.or(default) else {
            return Err("there is no gatewayRef, and the administrator has not set functions.defaultGateway".into());
        };
        let name = reference.target();
        let Some(gateway) = self.term.function_gateways.get(&name) else {
            return Err(format!("FunctionGateway {name} does not exist"));
        };
        let ready = gateway.status.conditions.named(READY);
        // A route must not attach to listeners that merely have the names of this one's.
        let resolved = match ready.filter(|ready| ready.observed_generation == gateway.meta.generation) {
            None => Err("waiting for its status".into()),
            Some(ready) => match ReadyReason::parse(&ready.reason) {
                Some(ReadyReason::Ready | ReadyReason::Pending) => self.term.resolve_gateway(&gateway),
                _ => Err(ready.message.clone()),
            },
        };
        resolved.map_err(|cause| format!("FunctionGateway {name}: {cause}"))
    }

    async fn provide_route(
        &mut self,
        spec: &Route,
        resolved: &ResolvedGateway,
        backends: &Backends,
    ) -> Result<bool, Failure> {
        let route = self.term.routes.apply(self.route(spec, resolved, backends)).await?;
        let alias_refusal = match self.provide_service(Some(render::alias(resolved))).await {
            Err(Failure::Refused(cause)) => Some(cause),
            outcome => outcome.map(|()| None)?,
        };
        Ok(self.report(&route, resolved, alias_refusal))
    }

    /// The status stays as it is until this generation of the route has been reported on.
    fn report(&mut self, route: &Stored<HttpRoute>, resolved: &ResolvedGateway, alias_refusal: Option<String>) -> bool {
        let generation = route.meta.generation();
        let parents: Vec<_> = route.status.own_parents().collect();
        let (Some(first), Ok(spec)) = (parents.first(), &route.spec) else {
            if !self.saved.addresses.is_empty() {
                self.status.route = None;
                self.status.addresses.clear();
            }
            return false;
        };
        let mut has_moved = true;
        let mut live_listeners = Vec::new();
        // A parent with a problem says more than one without.
        let mut troubled = None;
        for parent in &parents {
            let Some(live) = parent.conditions.current(ConditionType::Live, generation) else {
                return false;
            };
            has_moved &= !live.has_reason(Reason::ProxiesLagging);
            if live.is_true() {
                live_listeners.extend(parent.reference.section_name.as_deref());
            } else {
                troubled.get_or_insert(parent);
            }
        }

        let mut status = RouteStatus {
            hosts: spec.hostnames.iter().map(ToString::to_string).collect(),
            paths: addresses::paths(spec),
            conditions: troubled.unwrap_or(first).conditions.clone(),
        };
        self.status.addresses = addresses::external(&status, resolved, &live_listeners);
        match alias_refusal {
            None => self
                .status
                .addresses
                .extend(addresses::internal(&status, resolved, &live_listeners)),
            Some(cause) => {
                status
                    .conditions
                    .0
                    .push(self.false_condition(INTERNAL_NAME, CREATION_FAILURE, &cause));
                self.next = Next::Retry;
            }
        }
        self.status.route = Some(status);
        has_moved
    }
}
