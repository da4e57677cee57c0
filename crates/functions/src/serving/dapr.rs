//! What a function framework and Dapr's sidecar are told: Components, annotations, and the two forms of the context.

use portico_api::{
    Labels,
    function::{DaprComponent, Serving, ServingSpec},
};
use portico_reconcile::json::name_of;
use serde_json::{Map, Value, json};

use super::render::metadata;
use crate::function_name;

pub(super) const NOT_INSTALLED: &str = "DaprNotInstalled";
const PROTOCOL: &str = "dapr.io/app-protocol";

pub(super) struct Dapr {
    pub is_enabled: bool,
    pub protocol: String,
    pub components: Vec<Value>,
    pub annotations: Labels,
    /// `FUNC_CONTEXT` and `FUNC_CONTEXT_V1BETA2`.
    pub contexts: [Value; 2],
}

fn protocol(serving: &Serving) -> &str {
    serving
        .annotations
        .get(PROTOCOL)
        .map_or(if serving.http().is_some() { "http" } else { "grpc" }, String::as_str)
}

pub(crate) fn is_called_over_http(serving: &Serving) -> bool {
    protocol(serving) == "http"
}

pub(super) fn plan(object: &Value, spec: &ServingSpec) -> Result<Dapr, String> {
    let (serving, name, function) = (&spec.serving, name_of(object), function_name(object));
    let (triggers, annotation) = (&serving.triggers, |key: &str| {
        serving.annotations.get(key).map(String::as_str)
    });
    let is_used = !(triggers.dapr.is_empty()
        && triggers.inputs.is_empty()
        && serving.outputs.is_empty()
        && serving.states.is_empty());
    let is_enabled = annotation("portico.dev/enable-dapr").map_or(is_used, |value| value == "true");
    let app_id = format!("{function}-{}", name.namespace);
    let states = serving
        .states
        .iter()
        .filter_map(|(key, store)| Some((key, store.spec.as_ref()?)));
    let defined: Vec<_> = (serving.bindings.iter().map(|one| ("binding", one)))
        .chain(serving.pubsub.iter().map(|one| ("pubsub", one)))
        .chain(states.map(|one| ("state", one)))
        .map(|(role, (key, spec))| {
            (
                role,
                key,
                format!("{}-{role}-{}", name.name, key.to_ascii_lowercase()),
                spec,
            )
        })
        .collect();
    let resolve = |key: &str, kind: Option<&str>, is_state: bool| {
        let own = defined
            .iter()
            .find(|(role, known, ..)| *known == key && (*role == "state") == is_state);
        let (name, kind) = own.map_or((key, kind), |(.., name, spec)| {
            (name, spec.get("type").and_then(Value::as_str))
        });
        let kind = kind
            .or(is_state.then_some("state"))
            .ok_or_else(|| format!("the Dapr component {key} needs a type"))?;
        Ok::<_, String>(json!({"componentName": name, "componentType": kind}))
    };
    let describe = |link: &DaprComponent| {
        let mut entry = resolve(&link.name, link.kind.as_deref(), false)?;
        (entry["topic"], entry["operation"], entry["metadata"]) =
            (json!(link.topic), json!(link.operation), json!(link.metadata));
        entry["uri"] = link
            .topic
            .as_ref()
            .map_or(entry["componentName"].clone(), |topic| json!(topic));
        Ok((
            link.input_name
                .as_ref()
                .or(link.output_name.as_ref())
                .unwrap_or(&link.name)
                .clone(),
            entry,
        ))
    };
    let all =
        |links: &mut dyn Iterator<Item = &DaprComponent>| links.map(describe).collect::<Result<Map<_, _>, String>>();
    let (events, inputs) = (
        all(&mut triggers.dapr.iter())?,
        all(&mut triggers.inputs.iter().map(|link| &link.dapr))?,
    );
    let outputs = all(&mut serving.outputs.iter().map(|link| &link.dapr))?;
    let states = serving
        .states
        .keys()
        .map(|key| Ok((key.clone(), resolve(key, None, true)?)))
        .collect::<Result<Map<_, _>, String>>()?;
    let (version, port) = (spec.version.as_deref().unwrap_or("latest"), serving.port());
    let callers: Vec<_> = events
        .values()
        .map(|event| json!({"name": event["componentName"], "type": event["componentType"], "topic": event["topic"]}))
        .collect();
    let mut contexts = [
        json!({
            "name": function, "version": version, "port": port.to_string(),
            // Frameworks know a function that is called over HTTP by this word.
            "runtime": if triggers.dapr.is_empty() { "Knative" } else { "Async" },
            "inputs": events.iter().chain(&inputs).map(|(key, entry)| (key, entry.clone())).collect::<Value>(),
            "outputs": outputs, "states": states,
        }),
        json!({
            "name": function, "version": version,
            "triggers": {"http": serving.http().map(|_| json!({"port": port})), "dapr": callers},
            "inputs": inputs, "outputs": outputs, "states": states,
        }),
    ];
    contexts.iter_mut().for_each(portico_reconcile::json::drop_nulls);
    let annotations = [
        ("enabled", "true"),
        ("app-id", &app_id),
        ("app-port", &port.to_string()),
        ("app-protocol", protocol(serving)),
    ];
    let component = |(.., name, spec): &(_, _, String, _)| json!({"metadata": metadata(object, name), "spec": spec, "scopes": [app_id]});
    Ok(Dapr {
        is_enabled,
        protocol: protocol(serving).into(),
        components: defined.iter().filter(|_| is_enabled).map(component).collect(),
        annotations: annotations
            .iter()
            .filter(|_| is_enabled)
            .map(|(key, value)| (format!("dapr.io/{key}"), value.to_string()))
            .collect(),
        contexts,
    })
}
