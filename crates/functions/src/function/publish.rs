//! A Function's HTTPRoute, its name inside the cluster, and the addresses that answer.

use portico_api::{
    CONTROLLER_NAME,
    crd::StoredCondition,
    function::{
        Route, Serving, ServingSpec,
        gateway::Protocol,
        status::{Address, PathStatus, RouteStatus},
    },
};
use portico_ir::hostname;
use portico_reconcile::{
    Failure, Next,
    json::{condition, current_condition, holds, items, label_value, name_of, text},
};
use serde_json::{Value, json};

use super::Pass;
use crate::{
    FUNCTION_LABEL, SERVING_LABEL,
    gateway::{INTERNAL_LISTENER, Outlet},
    serving::is_called_over_http,
};

const LIVE: &str = "portico.dev/Live";

impl Pass<'_> {
    /// Returns whether every proxy that serves the route has its current backends.
    pub(super) async fn publish(&mut self) -> Result<bool, Failure> {
        let stage = self.saved.serving.clone().unwrap_or_default();
        let Some((serving, active)) = self.spec.serving.clone().zip(stage.last_successful_resource_ref) else {
            return self.withdraw(Vec::new()).await;
        };
        // The triggers are those of the Serving that runs, since its successor may never do so.
        let running = self
            .term
            .servings
            .get(&self.local(&active))
            .and_then(|found| crate::spec::<ServingSpec>(&found).ok());
        let running = running.map_or_else(|| serving.clone(), |spec| spec.serving);
        let http = match (running.http(), serving.http()) {
            (None, _) => return self.withdraw(vec![self.dapr_service(&running, &active)]).await,
            (Some(_), None) => return Ok(true),
            (Some(_), Some(http)) => http,
        };
        // With no weight, the old one stays known to the proxies, which go on reporting its requests.
        let backends = [(Some(active), 1), (stage.draining_resource_ref, 0)];
        let backends: Value = backends
            .into_iter()
            .filter_map(|(name, weight)| Some(json!({"name": name?, "port": 80, "weight": weight})))
            .collect();
        let (reason, cause) = match self.outlet(&http.route) {
            Err(cause) => ("GatewayNotFound", cause),
            Ok(outlet) => match self.route(&http.route, &outlet, backends).await {
                Err(Failure::Refused(cause)) => ("CreationFailure", cause),
                outcome => return outcome,
            },
        };
        // A route from before stays as it is, so that a mistake loses no traffic.
        let has_route = !self.term.routes.children(self.function).is_empty();
        self.refuse(reason, &cause);
        Ok(!has_route)
    }

    fn refuse(&mut self, reason: &str, cause: &str) {
        let holder = json!({"metadata": self.function["metadata"], "status": self.function["status"]["route"]});
        let conditions = vec![StoredCondition(condition(&holder, "Accepted", false, reason, cause))];
        (self.status.route, self.next) = (
            Some(RouteStatus {
                conditions,
                ..RouteStatus::default()
            }),
            Next::Retry,
        );
        self.status.addresses.clear();
    }

    async fn withdraw(&mut self, services: Vec<Value>) -> Result<bool, Failure> {
        (self.status.route, self.status.addresses) = (None, Vec::new());
        self.term.routes.sync(self.function, Vec::new()).await?;
        match self.provide_service(services).await {
            Err(Failure::Refused(cause)) => self.refuse("CreationFailure", &cause),
            outcome => outcome?,
        }
        Ok(true)
    }

    /// Whether a Service has a cluster IP is fixed when it is made.
    async fn provide_service(&self, wanted: Vec<Value>) -> Result<(), Failure> {
        let is_headless = |service: &Value| service["spec"]["clusterIP"] == "None";
        for old in self.term.services.children(self.function) {
            if wanted.iter().any(|new| is_headless(new) != is_headless(&old)) {
                return self.term.services.delete(&old).await;
            }
        }
        self.term.services.sync(self.function, wanted).await
    }

    fn dapr_service(&self, serving: &Serving, active: &str) -> Value {
        let spec = json!({
            "clusterIP": (!is_called_over_http(serving)).then_some("None"),
            "selector": {FUNCTION_LABEL: self.name(), SERVING_LABEL: active},
            "ports": [{"name": "function", "port": 8080, "targetPort": serving.port()}],
        });
        json!({"metadata": self.metadata(self.name()), "spec": spec})
    }

    fn outlet(&self, route: &Route) -> Result<Outlet, String> {
        let named = route
            .gateway_ref
            .as_ref()
            .or(self.term.shared.options.default_gateway.as_ref());
        let name = named
            .ok_or("there is no gatewayRef, and the administrator has not set functions.defaultGateway")?
            .target();
        let gateway = self
            .term
            .function_gateways
            .get(&name)
            .ok_or_else(|| format!("FunctionGateway {name} does not exist"))?;
        let ready = current_condition(&gateway, &gateway["status"], "Ready");
        // A route must not attach to listeners that merely have the names of this one's.
        let outlet = match text(&ready["reason"]) {
            "Ready" | "Pending" => self.term.outlet(&gateway),
            _ => Err(ready["message"].as_str().unwrap_or("waiting for its status").into()),
        };
        outlet.map_err(|cause| format!("FunctionGateway {name}: {cause}"))
    }

    async fn route(&mut self, spec: &Route, outlet: &Outlet, backends: Value) -> Result<bool, Failure> {
        let (name, is_custom) = (name_of(self.function), !spec.hostnames.is_empty());
        let internal = format!("{}.{}.svc.{}", name.name, name.namespace, outlet.cluster_domain);
        let mut hosts = if is_custom {
            spec.hostnames.clone()
        } else {
            vec![outlet.host(&name)]
        };
        // No function may take another's name inside the cluster.
        hosts.retain(|host| !hostname::intersect(host, &format!("*.{}", outlet.cluster_domain)));
        hosts.push(internal.clone());
        let default = json!({"matches": [{"path": {"type": "PathPrefix", "value": if is_custom { outlet.path(&name) } else { "/".into() }}}]});
        let mut rules: Vec<_> = if spec.rules.is_empty() {
            vec![default]
        } else {
            spec.rules.iter().cloned().map(Value::Object).collect()
        };
        for rule in &mut rules {
            let redirects = items(&rule["filters"])
                .iter()
                .any(|filter| filter["type"] == "RequestRedirect");
            rule["backendRefs"] = if redirects { Value::Null } else { backends.clone() };
        }
        let sections = outlet
            .spec
            .gateway_spec
            .listeners
            .iter()
            .map(|listener| &*listener.name)
            .filter(|name| *name != INTERNAL_LISTENER);
        let parent = |section| json!({"name": outlet.gateway.name, "namespace": outlet.gateway.namespace, "sectionName": section});
        let parents: Value = sections.chain([INTERNAL_LISTENER]).map(parent).collect();
        let mut metadata = self.metadata(self.name());
        let label = outlet
            .spec
            .http_route_label_key
            .as_deref()
            .filter(|key| *key != FUNCTION_LABEL)
            .unwrap_or("app.kubernetes.io/managed-by");
        metadata["labels"][label] = label_value(&format!("{}.{}", outlet.name.namespace, outlet.name.name)).into();
        let route = json!({"metadata": metadata, "spec": {"parentRefs": parents, "hostnames": hosts, "rules": rules}});
        let route = self.term.routes.apply(route).await?;
        let alias = json!({"type": "ExternalName", "externalName": outlet.internal_host(), "ports": [{"name": "http", "port": 80}]});
        let alias = self
            .provide_service(vec![json!({"metadata": self.metadata(self.name()), "spec": alias})])
            .await;
        self.report(
            &route,
            outlet,
            alias
                .as_ref()
                .err()
                .filter(|failure| matches!(failure, Failure::Refused(_))),
        )
        .map_or(Ok(false), |has_moved| match alias {
            Err(Failure::Transient(error)) => Err(Failure::Transient(error)),
            _ => Ok(has_moved),
        })
    }

    /// `None`, and the status stays, until this generation of the route has been reported on.
    fn report(&mut self, route: &Value, outlet: &Outlet, no_alias: Option<&Failure>) -> Option<bool> {
        let entries: Vec<_> = items(&route["status"]["parents"])
            .iter()
            .filter(|entry| entry["controllerName"] == CONTROLLER_NAME)
            .collect();
        let verdicts: Vec<_> = entries
            .iter()
            .map(|entry| current_condition(route, entry, LIVE))
            .collect();
        if entries.is_empty() && !self.saved.addresses.is_empty() {
            (self.status.route, self.status.addresses) = (None, Vec::new());
        }
        if entries.is_empty() || verdicts.iter().any(|live| live.is_null()) {
            return None;
        }
        let hosts: Vec<String> = items(&route["spec"]["hostnames"])
            .iter()
            .map(|host| text(host).into())
            .collect();
        let matches = items(&route["spec"]["rules"])
            .iter()
            .flat_map(|rule| items(&rule["matches"]));
        let mut paths = Vec::new();
        for path in matches.map(|found| PathStatus {
            kind: text(&found["path"]["type"]).into(),
            value: text(&found["path"]["value"]).into(),
        }) {
            paths.extend((!paths.contains(&path)).then_some(path));
        }
        let entry = |section: &str| {
            entries
                .iter()
                .find(|entry| entry["parentRef"]["sectionName"] == section)
        };
        let external = outlet
            .spec
            .gateway_spec
            .listeners
            .iter()
            .filter(|listener| outlet.has_address && listener.name != INTERNAL_LISTENER);
        let external = external.map(|listener| {
            (
                "External",
                &*listener.name,
                listener.protocol,
                listener.port,
                &*outlet.spec.domain,
            )
        });
        let internal = no_alias.is_none().then_some((
            "Internal",
            INTERNAL_LISTENER,
            Protocol::Http,
            80,
            &*outlet.cluster_domain,
        ));
        self.status.addresses.clear();
        for (kind, _, protocol, port, domain) in external
            .chain(internal)
            .filter(|(_, section, ..)| entry(section).is_some_and(|entry| holds(route, entry, LIVE)))
        {
            let (scheme, usual) = if protocol == Protocol::Https {
                ("https", 443)
            } else {
                ("http", 80)
            };
            let port = if port == usual {
                String::new()
            } else {
                format!(":{port}")
            };
            for host in hosts
                .iter()
                .filter(|host| !host.starts_with('*') && hostname::covers(&format!("*.{domain}"), host))
            {
                let served = paths.iter().filter(|path| path.kind != "RegularExpression");
                self.status.addresses.extend(served.map(|path| Address {
                    kind: kind.into(),
                    value: format!("{scheme}://{host}{port}{}", path.value),
                }));
            }
        }
        // A parent with a problem says more than one without.
        let shown = entries
            .iter()
            .find(|entry| !holds(route, entry, LIVE))
            .unwrap_or(&entries[0]);
        let mut conditions: Vec<_> = items(&shown["conditions"])
            .iter()
            .cloned()
            .map(StoredCondition)
            .collect();
        if let Some(failure) = no_alias {
            let holder = json!({"metadata": self.function["metadata"], "status": self.function["status"]["route"]});
            conditions.push(StoredCondition(condition(
                &holder,
                "portico.dev/InternalName",
                false,
                "CreationFailure",
                &failure.to_string(),
            )));
            self.next = Next::Retry;
        }
        self.status.route = Some(RouteStatus {
            hosts,
            paths,
            conditions,
        });
        Some(verdicts.iter().all(|live| live["reason"] != "ProxiesLagging"))
    }
}
