//! The CustomResourceDefinitions of Portico's kinds, generated from their types.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Value, json};

use crate::{
    Kind,
    parameters::{GatewayParametersSpec, IntOrString},
    policy::{Duration, backend::BackendPolicySpec, filter::FilterPolicySpec, gateway::GatewayPolicySpec},
};

/// The OpenAPI schema of `spec`, for a kind of ours.
pub fn spec_schema(kind: Kind) -> Option<Value> {
    Some(match kind {
        Kind::GatewayParameters => schema_of::<GatewayParametersSpec>(),
        Kind::GatewayPolicy => schema_of::<GatewayPolicySpec>(),
        Kind::BackendPolicy => schema_of::<BackendPolicySpec>(),
        Kind::FilterPolicy => schema_of::<FilterPolicySpec>(),
        _ => return None,
    })
}

pub fn definition(kind: Kind) -> Option<Value> {
    let spec = spec_schema(kind)?;
    let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
    let mut version = json!({
        "name": kind.versions()[0],
        "served": true,
        "storage": true,
        "schema": {"openAPIV3Schema": {
            "type": "object",
            "description": spec["description"],
            "required": ["spec"],
            "properties": {"spec": spec},
        }},
    });
    let mut metadata = json!({"name": format!("{}.{}", kind.plural(), kind.group())});
    let [first, second] = if kind.is_policy() {
        metadata["labels"] = json!({"gateway.networking.k8s.io/policy": if kind == Kind::BackendPolicy { "Direct" } else { "Inherited" }});
        version["subresources"] = json!({"status": {}});
        version["schema"]["openAPIV3Schema"]["properties"]["status"] = policy_status();
        let reason = ".status.ancestors[0].conditions[?(@.type==\"Accepted\")].reason";
        [column("Target", "string", ".spec.targetRefs[0].name"), column("Status", "string", reason)]
    } else {
        [column("Replicas", "integer", ".spec.deployment.replicas"), column("Service", "string", ".spec.service.type")]
    };
    version["additionalPrinterColumns"] = json!([first, second, column("Age", "date", ".metadata.creationTimestamp")]);
    let names = json!({"kind": kind.name(), "plural": kind.plural(), "categories": ["portico"]});
    Some(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": {"group": kind.group(), "scope": "Namespaced", "names": names, "versions": [version]},
    }))
}

fn policy_status() -> Value {
    let object = |texts: &[&str], more: Value| {
        let mut properties = more;
        texts.iter().for_each(|name| properties[name] = json!({"type": "string"}));
        json!({"type": "object", "properties": properties})
    };
    let condition = object(
        &["type", "status", "reason", "message", "lastTransitionTime"],
        json!({"observedGeneration": {"type": "integer"}}),
    );
    let reference = object(&["group", "kind", "namespace", "name", "sectionName"], json!({}));
    let ancestor = object(
        &["controllerName"],
        json!({"ancestorRef": reference, "conditions": {"type": "array", "items": condition}}),
    );
    let description = "The policy's state for each Gateway that it affects, or for its target if there is none.";
    object(&[], json!({"ancestors": {"type": "array", "maxItems": 16, "description": description, "items": ancestor}}))
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<T>().to_value();
    make_structural(&mut schema);
    schema
}

/// Cuts a schema down to what the API server takes. Defaults go too: a stored default would hide "unset" from merging.
fn make_structural(schema: &mut Value) {
    let Some(fields) = schema.as_object_mut() else { return };
    fields.retain(|name, _| !matches!(name.as_str(), "$schema" | "title" | "nullable" | "default" | "format"));
    if let Some(Value::Array(choices)) = fields.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(description)) = fields.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    // The API server prunes unknown fields, and takes no other word on them.
    fields.retain(|name, value| name != "additionalProperties" || *value != false);
    if fields.get("additionalProperties").is_some_and(|values| *values == true || *values == json!({})) {
        fields.remove("additionalProperties");
        fields.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    for (name, child) in fields {
        match (name.as_str(), child) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", child) => make_structural(child),
            _ => {}
        }
    }
}

impl JsonSchema for IntOrString {
    fn schema_name() -> Cow<'static, str> {
        "IntOrString".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"x-kubernetes-int-or-string": true})
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": crate::duration::PATTERN})
    }
}
