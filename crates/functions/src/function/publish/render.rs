//! A Function's route, and the Service that has its name.

use portico_api::{
    filter::FilterType,
    function::{Route, Serving},
    route::Rule,
};
use portico_ir::hostname;
use portico_reconcile::{Wanted, label_value};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    FUNCTION_LABEL, SERVING_LABEL,
    function::Pass,
    gateway::{INTERNAL_LISTENER, ResolvedGateway},
    pod_spec::Fields,
    serving::is_called_over_http,
};

/// The names of Servings.
pub(in crate::function) struct Backends {
    pub active: String,
    pub draining: Option<String>,
}

impl Backends {
    pub fn references(&self) -> Vec<Value> {
        let mut references = vec![json!({"name": self.active, "port": 80, "weight": 1})];
        // With no weight, the old one stays known to the proxies, which go on reporting its requests.
        if let Some(draining) = &self.draining {
            references.push(json!({"name": draining, "port": 80, "weight": 0}));
        }
        references
    }
}

pub(super) struct OwnService {
    pub spec: Value,
    pub is_headless: bool,
}

/// It leads to the Gateway, which can wake the function.
pub(super) fn alias(resolved: &ResolvedGateway) -> OwnService {
    let ports = json!([{"name": "http", "port": 80}]);
    OwnService {
        spec: json!({"type": "ExternalName", "externalName": resolved.internal_host(), "ports": ports}),
        is_headless: false,
    }
}

impl Pass<'_> {
    pub(super) fn dapr_service(&self, serving: &Serving, active: &str) -> OwnService {
        let is_headless = !is_called_over_http(serving);
        let spec = json!({
            "clusterIP": is_headless.then_some("None"),
            "selector": {FUNCTION_LABEL: self.function.name(), SERVING_LABEL: active},
            "ports": [{"name": "function", "port": 8080, "targetPort": serving.port()}],
        });
        OwnService { spec, is_headless }
    }

    pub(super) fn route(&self, spec: &Route, resolved: &ResolvedGateway, backends: &Backends) -> Wanted {
        let name = self.function.key();
        let (mut hosts, prefix) = if spec.hostnames.is_empty() {
            (vec![resolved.host(&name)], "/".into())
        } else {
            (spec.hostnames.clone(), resolved.path(&name))
        };
        // No function may take another's name inside the cluster.
        hosts.retain(|host| !hostname::intersect(host, &format!("*.{}", resolved.cluster_domain)));
        hosts.push(format!(
            "{}.{}.svc.{}",
            name.name, name.namespace, resolved.cluster_domain
        ));

        let mut parents = Vec::new();
        for section in resolved
            .own_listeners()
            .map(|listener| &*listener.name)
            .chain([INTERNAL_LISTENER])
        {
            parents.push(
                json!({"name": resolved.gateway.name, "namespace": resolved.gateway.namespace, "sectionName": section}),
            );
        }

        let key = match resolved.spec.http_route_label_key.as_deref() {
            None | Some(FUNCTION_LABEL) => "app.kubernetes.io/managed-by",
            Some(key) => key,
        };
        let gateway = format!("{}.{}", resolved.name.namespace, resolved.name.name);
        let mut metadata = self.metadata(self.function.name());
        metadata
            .labels
            .get_or_insert_default()
            .insert(key.into(), label_value(&gateway).into());

        let rules = rules(spec, &prefix, backends);
        Wanted::with_spec(
            metadata,
            json!({"parentRefs": parents, "hostnames": hosts, "rules": rules}),
        )
    }
}

/// The user's own rules are passed on as they were written.
fn rules(spec: &Route, prefix: &str, backends: &Backends) -> Vec<Fields> {
    let mut rules = spec.rules.clone();
    if rules.is_empty() {
        let matches = json!([{"path": {"type": "PathPrefix", "value": prefix}}]);
        rules.push(Fields::from_iter([("matches".into(), matches)]));
    }
    for rule in &mut rules {
        rule.remove("backendRefs");
        let filters = Rule::deserialize(&*rule).map(|rule| rule.filters).unwrap_or_default();
        if !filters.iter().any(|filter| filter.kind == FilterType::RequestRedirect) {
            rule.insert("backendRefs".into(), json!(backends.references()));
        }
    }
    rules
}
