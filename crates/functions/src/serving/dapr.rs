//! What a function framework and Dapr's sidecar are told: Components, annotations, and the two forms of the context.

use std::collections::BTreeMap;

use portico_api::{
    Labels,
    function::{DaprComponent, Serving, ServingSpec},
};
use portico_reconcile::{Meta, Wanted, json::drop_nulls};
use serde::Serialize;
use serde_json::{Value, json};

use super::render::metadata;
use crate::{function_name, pod_spec::Fields};

pub(super) const NOT_INSTALLED: &str = "DaprNotInstalled";
const PROTOCOL: &str = "dapr.io/app-protocol";

pub(super) struct Dapr {
    pub is_enabled: bool,
    pub protocol: String,
    pub components: Vec<Wanted>,
    pub annotations: Labels,
    /// In JSON. They are in the pod's template, so a change to their text would restart every function.
    pub context: String,
    pub context_v1beta2: String,
}

/// A Component that the function defines itself.
struct Defined<'a> {
    role: Role,
    key: &'a str,
    name: String,
    spec: &'a Fields,
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Binding,
    PubSub,
    State,
}

/// An input, an output or a state store, as the context has it.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Link {
    component_name: String,
    component_type: String,
    topic: Option<String>,
    operation: Option<String>,
    metadata: Option<Labels>,
    uri: Option<String>,
}

type Links = BTreeMap<String, Link>;

fn protocol(serving: &Serving) -> &str {
    match serving.annotations.get(PROTOCOL) {
        Some(protocol) => protocol,
        None if serving.is_behind_gateway() => "http",
        None => "grpc",
    }
}

pub(crate) fn is_called_over_http(serving: &Serving) -> bool {
    protocol(serving) == "http"
}

fn is_enabled(serving: &Serving) -> bool {
    if let Some(choice) = serving.annotations.get("portico.dev/enable-dapr") {
        return choice == "true";
    }
    let triggers = &serving.triggers;
    !(triggers.dapr.is_empty() && triggers.inputs.is_empty() && serving.outputs.is_empty() && serving.states.is_empty())
}

pub(super) fn plan(object: &Meta, spec: &ServingSpec) -> Result<Dapr, String> {
    let serving = &spec.serving;
    let function = function_name(object);
    let defined = defined(object, serving);
    let events = links(&defined, &serving.triggers.dapr)?;
    let inputs = links(&defined, serving.triggers.inputs.iter().map(|link| &link.dapr))?;
    let outputs = links(&defined, serving.outputs.iter().map(|link| &link.dapr))?;
    let states = states(&defined, serving);

    let version = spec.version.as_deref().unwrap_or("latest");
    let port = serving.port();
    let mut all_inputs = events.clone();
    all_inputs.extend(inputs.clone());
    let context = json!({
        "name": function,
        "version": version,
        "port": port.to_string(),
        // Frameworks know a function that is called over HTTP by this word.
        "runtime": if events.is_empty() { "Knative" } else { "Async" },
        "inputs": all_inputs,
        "outputs": outputs,
        "states": states,
    });
    let mut callers = Vec::new();
    for event in events.values() {
        callers.push(json!({"name": event.component_name, "type": event.component_type, "topic": event.topic}));
    }
    let context_v1beta2 = json!({
        "name": function,
        "version": version,
        "triggers": {"http": serving.http().map(|_| json!({"port": port})), "dapr": callers},
        "inputs": inputs,
        "outputs": outputs,
        "states": states,
    });

    let mut dapr = Dapr {
        is_enabled: is_enabled(serving),
        protocol: protocol(serving).into(),
        components: Vec::new(),
        annotations: Labels::new(),
        context: to_text(context),
        context_v1beta2: to_text(context_v1beta2),
    };
    if dapr.is_enabled {
        let app_id = format!("{function}-{}", object.namespace());
        for component in defined {
            let fields = json!({"spec": component.spec, "scopes": [app_id]});
            dapr.components
                .push(Wanted::new(metadata(object, &component.name), fields));
        }
        dapr.annotations = Labels::from([
            ("dapr.io/enabled".into(), "true".into()),
            ("dapr.io/app-id".into(), app_id),
            ("dapr.io/app-port".into(), port.to_string()),
            (PROTOCOL.into(), protocol(serving).into()),
        ]);
    }
    Ok(dapr)
}

fn to_text(mut context: Value) -> String {
    drop_nulls(&mut context);
    context.to_string()
}

fn defined<'a>(object: &Meta, serving: &'a Serving) -> Vec<Defined<'a>> {
    let mut all = Vec::new();
    let mut add = |role, word: &str, key: &'a String, spec| {
        let name = format!("{}-{word}-{}", object.name(), key.to_ascii_lowercase());
        all.push(Defined { role, key, name, spec });
    };
    for (key, spec) in &serving.bindings {
        add(Role::Binding, "binding", key, spec);
    }
    for (key, spec) in &serving.pubsub {
        add(Role::PubSub, "pubsub", key, spec);
    }
    for (key, store) in &serving.states {
        if let Some(spec) = &store.spec {
            add(Role::State, "state", key, spec);
        }
    }
    all
}

impl Defined<'_> {
    fn kind(&self) -> Option<&str> {
        self.spec.get("type")?.as_str()
    }
}

fn links<'a>(defined: &[Defined], written: impl IntoIterator<Item = &'a DaprComponent>) -> Result<Links, String> {
    let mut links = Links::new();
    for link in written {
        let own = defined
            .iter()
            .find(|own| own.key == link.name && own.role != Role::State);
        let (name, kind) = match own {
            Some(own) => (&own.name, own.kind()),
            None => (&link.name, link.kind.as_deref()),
        };
        let kind = kind.ok_or_else(|| format!("the Dapr component {} needs a type", link.name))?;
        let key = link
            .input_name
            .as_ref()
            .or(link.output_name.as_ref())
            .unwrap_or(&link.name);
        let entry = Link {
            component_name: name.clone(),
            component_type: kind.into(),
            topic: link.topic.clone(),
            operation: link.operation.clone(),
            metadata: link.metadata.clone(),
            uri: Some(link.topic.as_ref().unwrap_or(name).clone()),
        };
        links.insert(key.clone(), entry);
    }
    Ok(links)
}

fn states(defined: &[Defined], serving: &Serving) -> Links {
    let mut states = Links::new();
    for key in serving.states.keys() {
        let own = defined.iter().find(|own| own.key == key && own.role == Role::State);
        let entry = Link {
            component_name: own.map_or(key, |own| &own.name).clone(),
            component_type: own.and_then(Defined::kind).unwrap_or("state").into(),
            ..Link::default()
        };
        states.insert(key.clone(), entry);
    }
    states
}
