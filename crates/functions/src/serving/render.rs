//! A Serving's objects.

use portico_api::{Kind, function::ServingSpec};
use portico_reconcile::json::{child_of, items, label_value, text};
use serde_json::{Value, json};

use super::{INITIAL_REPLICAS, dapr::Dapr};
use crate::{
    FUNCTION_LABEL, SERVING_LABEL, function_name,
    pods::{merge, variable},
};

const CONTAINER: &str = "function";

fn labels(serving: &Value) -> Value {
    json!({FUNCTION_LABEL: function_name(serving), SERVING_LABEL: serving["metadata"]["name"]})
}

pub(super) fn metadata(serving: &Value, name: &str) -> Value {
    child_of(serving, Kind::Serving, name, labels(serving))
}

fn named_alike(serving: &Value, spec: Value) -> Value {
    json!({"metadata": metadata(serving, text(&serving["metadata"]["name"])), "spec": spec})
}

pub(super) fn service(serving: &Value, spec: &ServingSpec) -> Value {
    named_alike(
        serving,
        json!({"selector": labels(serving), "ports": [{"name": "http", "port": 80, "targetPort": spec.serving.port()}]}),
    )
}

/// Events pass no Gateway, so a function that has Dapr triggers keeps a pod.
fn least_replicas(spec: &ServingSpec) -> u32 {
    spec.serving
        .scale_options
        .options
        .min_replicas
        .unwrap_or(0)
        .max((!spec.serving.triggers.dapr.is_empty()).into())
}

pub(super) fn initial_replicas(serving: &Value, spec: &ServingSpec) -> u64 {
    let inherited: u32 = text(&serving["metadata"]["annotations"][INITIAL_REPLICAS])
        .parse()
        .unwrap_or(1);
    inherited
        .min(spec.serving.scale_options.options.max_replicas.unwrap_or(10))
        .max(least_replicas(spec))
        .max(1)
        .into()
}

pub(super) fn policy(serving: &Value, spec: &ServingSpec) -> Option<Value> {
    let mut scale = spec.serving.http().map(|_| serving["spec"]["scaleOptions"].clone())?;
    scale["minReplicas"] = least_replicas(spec).into();
    Some(named_alike(
        serving,
        json!({"targetRefs": [{"group": "", "kind": "Service", "name": serving["metadata"]["name"]}], "scaleToZero": scale}),
    ))
}

pub(super) fn deployment(serving: &Value, spec: &ServingSpec, dapr: &Dapr) -> Value {
    let mut pod = Value::Object(spec.serving.template.clone());
    let own = items(&pod["containers"])
        .iter()
        .find(|container| container["name"] == CONTAINER);
    let container = container(own.cloned().unwrap_or_else(|| json!({"name": CONTAINER})), spec, dapr);
    merge(&mut pod["containers"], &[container]);
    merge(
        &mut pod["imagePullSecrets"],
        &spec
            .image
            .image_credentials
            .iter()
            .map(|secret| json!(secret))
            .collect::<Vec<_>>(),
    );
    // Dapr's sidecar reads secrets with the pod's own token.
    let needs_token = dapr.is_enabled || pod["serviceAccountName"].is_string();
    default(&mut pod["automountServiceAccountToken"], needs_token.into());
    default(&mut pod["enableServiceLinks"], false.into());
    default(
        &mut pod["securityContext"]["seccompProfile"],
        json!({"type": "RuntimeDefault"}),
    );
    let mut pod_labels = json!(spec.serving.labels);
    pod_labels["app.kubernetes.io/version"] = label_value(spec.version.as_deref().unwrap_or("latest")).into();
    labels(serving)
        .as_object()
        .into_iter()
        .flatten()
        .for_each(|(key, value)| pod_labels[key] = value.clone());
    let annotations: Value = dapr
        .annotations
        .iter()
        .chain(&spec.serving.annotations)
        .map(|(key, value)| (key, &**value))
        .collect();
    named_alike(
        serving,
        json!({
            // Left out, it is 1 at first and the scaler's from then on.
            "replicas": spec.serving.http().is_none().then(|| least_replicas(spec)),
            "selector": {"matchLabels": labels(serving)},
            "template": {"metadata": {"labels": pod_labels, "annotations": annotations}, "spec": pod},
        }),
    )
}

fn default(field: &mut Value, value: Value) {
    if field.is_null() {
        *field = value;
    }
}

fn container(mut container: Value, spec: &ServingSpec, dapr: &Dapr) -> Value {
    let port = spec.serving.port();
    container["image"] = spec.image.image.clone().into();
    let field = |name, path| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": path}}});
    let mut variables = vec![
        field("POD_NAME", "metadata.name"),
        field("POD_NAMESPACE", "metadata.namespace"),
    ];
    let own = [("PORT", port.to_string()), ("APP_PROTOCOL", dapr.protocol.clone())];
    let [old, new] = &dapr.contexts;
    let own = own.into_iter().chain([
        ("FUNC_CONTEXT", old.to_string()),
        ("FUNC_CONTEXT_V1BETA2", new.to_string()),
    ]);
    variables.extend(own.map(|(name, value)| variable(name, &value)));
    merge(
        &mut container["env"],
        &spec
            .serving
            .params
            .iter()
            .map(|(name, value)| variable(name, value))
            .collect::<Vec<_>>(),
    );
    merge(&mut container["env"], &variables);
    if !items(&container["ports"])
        .iter()
        .any(|listed| listed["containerPort"] == port)
    {
        merge(
            &mut container["ports"],
            &[json!({"name": "function-port", "containerPort": port, "protocol": "TCP"})],
        );
    }
    default(
        &mut container["readinessProbe"],
        json!({"tcpSocket": {"port": port}, "periodSeconds": 1}),
    );
    // Time for the proxies to hear that a pod is leaving, when it is not the last.
    default(&mut container["lifecycle"]["preStop"], json!({"sleep": {"seconds": 2}}));
    default(
        &mut container["securityContext"]["allowPrivilegeEscalation"],
        false.into(),
    );
    default(
        &mut container["terminationMessagePolicy"],
        "FallbackToLogsOnError".into(),
    );
    container
}
