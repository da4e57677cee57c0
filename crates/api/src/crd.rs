//! The CustomResourceDefinitions of Portico's kinds, generated from their types.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde_json::{Value, json};

use crate::{
    Kind,
    parameters::{GatewayParametersSpec, IntOrString},
};

/// The OpenAPI schema of `spec`, for a kind of ours.
pub fn spec_schema(kind: Kind) -> Option<Value> {
    (kind == Kind::GatewayParameters).then(schema_of::<GatewayParametersSpec>)
}

pub fn definition(kind: Kind) -> Option<Value> {
    let spec = spec_schema(kind)?;
    let column = |name, kind, path| json!({"name": name, "type": kind, "jsonPath": path});
    Some(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{}", kind.plural(), kind.group())},
        "spec": {
            "group": kind.group(),
            "scope": "Namespaced",
            "names": {"kind": kind.name(), "plural": kind.plural(), "categories": ["portico"]},
            "versions": [{
                "name": kind.versions()[0],
                "served": true,
                "storage": true,
                "additionalPrinterColumns": [
                    column("Replicas", "integer", ".spec.deployment.replicas"),
                    column("Service", "string", ".spec.service.type"),
                    column("Age", "date", ".metadata.creationTimestamp"),
                ],
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "description": spec["description"],
                    "required": ["spec"],
                    "properties": {"spec": spec},
                }},
            }],
        },
    }))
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
