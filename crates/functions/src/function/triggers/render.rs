//! The route that a Function's events take, and the Deployment of its consumer.

use std::collections::BTreeSet;

use portico_api::{
    Labels, Name,
    function::{
        NamespacedRef, Serving,
        trigger::{Origin, Trigger},
    },
};
use portico_reconcile::{Meta, Wanted, label_value};
use portico_triggers::{ConsumerConfig, Endpoint, TRIGGER_HEADER};
use serde_json::{Value, json};

use crate::{
    CONSUMER_LABEL, FUNCTION_LABEL,
    function::{Pass, publish::Backends},
    gateway::{INTERNAL_LISTENER, ResolvedGateway},
    pod_spec::{self, Named, PodTemplate, put_first},
};

const MOST_IN_PROGRESS: u32 = 1000;

/// Of both. The uid keeps it apart from the name of any other Function.
pub(super) fn name(function: &Meta) -> String {
    let stem = format!("{:.36}", function.name());
    format!("{}-events-{:.8}", label_value(&stem), function.uid())
}

/// Enough to call for `maxReplicas` pods, and no more than a proxy would hold.
fn usual_concurrency(serving: &Serving) -> u32 {
    let options = &serving.scale_options.options;
    let for_each_pod = options
        .target_concurrency
        .unwrap_or(100)
        .min(options.max_concurrency.unwrap_or(u32::MAX));
    let for_all = for_each_pod.saturating_mul(options.max_replicas.unwrap_or(10));
    for_all
        .min(options.max_pending_requests.unwrap_or(MOST_IN_PROGRESS))
        .min(MOST_IN_PROGRESS)
}

/// A route's duration has at most five digits for each unit.
fn route_duration(duration: std::time::Duration) -> String {
    let seconds = duration.as_secs();
    format!(
        "{}h{}s{}ms",
        (seconds / 3600).min(99_999),
        seconds % 3600,
        duration.subsec_millis()
    )
}

impl Pass<'_> {
    pub(super) fn event_route(
        &self,
        triggers: &[Trigger],
        resolved: &ResolvedGateway,
        endpoint: &Endpoint,
        backends: &Backends,
    ) -> Wanted {
        let mut rules = Vec::new();
        for trigger in triggers {
            let delivery = trigger.origin.delivery();
            let only = json!({
                "method": "POST",
                "path": {"type": "Exact", "value": delivery.path()},
                "headers": [{"name": TRIGGER_HEADER, "value": trigger.name}],
            });
            rules.push(json!({
                "matches": [only],
                "backendRefs": backends.references(),
                "timeouts": {"backendRequest": route_duration(delivery.timeout())},
            }));
        }
        let gateway = &resolved.gateway;
        let parent = json!({"name": gateway.name, "namespace": gateway.namespace, "sectionName": INTERNAL_LISTENER});
        Wanted::with_spec(
            self.metadata(&name(self.function)),
            json!({"parentRefs": [parent], "hostnames": [endpoint.host], "rules": rules}),
        )
    }

    /// It is in the pod's template, so it has nothing that changes with each rollout.
    pub(super) fn consumer_config(
        &self,
        serving: &Serving,
        written: &Value,
        refused: Vec<Name>,
        endpoint: &Endpoint,
    ) -> ConsumerConfig {
        let mut triggers = written.get("triggers").cloned().unwrap_or_default();
        if let Value::Object(lists) = &mut triggers {
            lists.retain(|kind, _| matches!(kind.as_str(), "nats" | "redis" | "kafka"));
        }
        ConsumerConfig {
            function: NamespacedRef {
                name: self.function.name().into(),
                namespace: self.function.namespace().into(),
            },
            endpoint: endpoint.clone(),
            triggers,
            refused,
            concurrency: usual_concurrency(serving),
            allows_local_addresses: false,
        }
    }

    pub(super) fn consumer(
        &self,
        template: &Value,
        config: &ConsumerConfig,
        triggers: &[&Trigger],
    ) -> Result<Wanted, String> {
        let mut template: PodTemplate =
            pod_spec::decode(template.clone()).map_err(|error| format!("the consumer's template: {error}"))?;
        let selector = Labels::from([
            (FUNCTION_LABEL.into(), self.function.name().into()),
            (CONSUMER_LABEL.into(), self.function.name().into()),
        ]);
        template.metadata.labels.extend(selector.clone());

        let mut secrets = BTreeSet::new();
        for trigger in triggers {
            if let Origin::Broker(broker) = &trigger.origin {
                secrets.extend(broker.subscription().secrets());
            }
        }
        let mut volumes = Vec::new();
        let mut mounts = Vec::new();
        for (index, secret) in secrets.into_iter().enumerate() {
            let volume = Named::new(&format!("secret-{index}"));
            mounts.push(
                volume
                    .clone()
                    .with("mountPath", format!("/secrets/{secret}"))
                    .with("readOnly", true),
            );
            // One that is missing stops only the trigger that needs it.
            volumes.push(volume.with("secret", json!({"secretName": secret, "optional": true})));
        }
        put_first(&mut template.spec.volumes, volumes);
        let variable = Named::variable("PORTICO_CONSUMER", &json!(config).to_string());
        for container in &mut template.spec.containers {
            put_first(&mut container.env, vec![variable.clone()]);
            put_first(&mut container.volume_mounts, mounts.clone());
        }
        Ok(Wanted::with_spec(
            self.metadata(&name(self.function)),
            json!({"replicas": 1, "selector": {"matchLabels": selector}, "template": template}),
        ))
    }
}
