//! The CustomResourceDefinitions of Portico's kinds, generated from their types.

mod rules;

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings, json_schema};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    Kind,
    function::{
        BuilderSpec, FunctionSpec, ServingSpec,
        gateway::{FunctionGatewaySpec, FunctionGatewayStatus},
        status::{BuilderStatus, FunctionStatus, ServingStatus},
    },
    parameters::{GatewayParametersSpec, IntOrString},
    policy::{Duration, backend::BackendPolicySpec, filter::FilterPolicySpec, gateway::GatewayPolicySpec},
    tail::TailSpec,
    tenant::{TenantGatewaySpec, TenantGatewayStatus},
};

pub const DNS_LABEL: &str = "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$";
pub const DNS_NAME: &str = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";
pub const HOSTNAME: &str = r"^(\*\.)?[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

/// A field that other products have and Portico does not. Left undeclared, it could be pruned in silence.
#[derive(Clone, Debug, Deserialize)]
pub struct LeftOut<T = serde_json::Map<String, Value>>(pub T);

/// The OpenAPI schema of `spec`, for a kind of ours.
pub fn spec_schema(kind: Kind) -> Option<Value> {
    Some(match kind {
        Kind::GatewayParameters => schema_of::<GatewayParametersSpec>(),
        Kind::GatewayPolicy => schema_of::<GatewayPolicySpec>(),
        Kind::BackendPolicy => schema_of::<BackendPolicySpec>(),
        Kind::FilterPolicy => schema_of::<FilterPolicySpec>(),
        Kind::TenantGateway => schema_of::<TenantGatewaySpec>(),
        Kind::Function => schema_of::<FunctionSpec>(),
        Kind::Builder => schema_of::<BuilderSpec>(),
        Kind::Serving => schema_of::<ServingSpec>(),
        Kind::FunctionGateway => schema_of::<FunctionGatewaySpec>(),
        Kind::Tail => schema_of::<TailSpec>(),
        _ => return None,
    })
}

fn status_schema(kind: Kind) -> Option<Value> {
    Some(match kind {
        Kind::TenantGateway => schema_of::<TenantGatewayStatus>(),
        Kind::Function => schema_of::<FunctionStatus>(),
        Kind::Builder => schema_of::<BuilderStatus>(),
        Kind::Serving => schema_of::<ServingStatus>(),
        Kind::FunctionGateway => schema_of::<FunctionGatewayStatus>(),
        _ if kind.is_policy() => policy_status(),
        _ => return None,
    })
}

/// The short names, and the columns of `kubectl get`.
fn listing(kind: Kind) -> (&'static [&'static str], Vec<(&'static str, &'static str)>) {
    const READY: (&str, &str) = ("Ready", ".status.conditions[?(@.type==\"Ready\")].status");
    const ACCEPTED: &str = ".status.ancestors[0].conditions[?(@.type==\"Accepted\")].reason";
    match kind {
        Kind::TenantGateway => (
            &["tgw"],
            vec![("Apex", ".spec.apex"), ("Mode", ".spec.certMode"), READY],
        ),
        Kind::Function => (
            &["fn"],
            vec![
                ("Build", ".status.build.state"),
                ("Serving", ".status.serving.state"),
                ("URL", ".status.addresses[0].value"),
            ],
        ),
        Kind::Builder => (
            &["fb"],
            vec![
                ("State", ".status.state"),
                ("Reason", ".status.reason"),
                ("Duration", ".status.buildDuration"),
            ],
        ),
        Kind::Serving => (
            &[],
            vec![
                ("State", ".status.state"),
                ("Reason", ".status.reason"),
                ("Image", ".spec.image"),
            ],
        ),
        Kind::FunctionGateway => (
            &[],
            vec![
                ("Domain", ".spec.domain"),
                ("Address", ".status.addresses[0].value"),
                READY,
            ],
        ),
        Kind::GatewayParameters => (
            &[],
            vec![
                ("Replicas", ".spec.deployment.replicas"),
                ("Service", ".spec.service.type"),
            ],
        ),
        Kind::Tail => (&[], vec![("Gateway", ".spec.gateway")]),
        _ => (&[], vec![("Target", ".spec.targetRefs[0].name"), ("Status", ACCEPTED)]),
    }
}

pub fn definition(kind: Kind) -> Option<Value> {
    let mut spec = spec_schema(kind)?;
    let (short_names, columns) = listing(kind);
    rules::add(kind, &mut spec);
    if kind == Kind::TenantGateway {
        spec["properties"]["certMode"]["default"] = "http01".into();
    }
    let column =
        |(name, path)| json!({"name": name, "type": if name == "Age" { "date" } else { "string" }, "jsonPath": path});
    let mut version = json!({
        "name": kind.versions()[0],
        "served": true,
        "storage": true,
        "additionalPrinterColumns": columns.into_iter().chain([("Age", ".metadata.creationTimestamp")]).map(column).collect::<Value>(),
        "schema": {"openAPIV3Schema": {
            "type": "object",
            "description": spec["description"],
            "required": ["spec"],
            "properties": {"spec": spec},
        }},
    });
    // A Service gets its name.
    if matches!(kind, Kind::Function | Kind::Serving) {
        let name = json!({"type": "string", "maxLength": 63, "pattern": "^[a-z]([-a-z0-9]*[a-z0-9])?$"});
        version["schema"]["openAPIV3Schema"]["properties"]["metadata"] =
            json!({"type": "object", "properties": {"name": name}});
    }
    if let Some(mut status) = status_schema(kind) {
        status["description"] = "What Portico has made of the spec. Only Portico writes it.".into();
        version["subresources"] = json!({"status": {}});
        version["schema"]["openAPIV3Schema"]["properties"]["status"] = status;
    }
    let mut metadata = json!({"name": format!("{}.{}", kind.plural(), kind.group())});
    if kind.is_policy() {
        metadata["labels"] = json!({"gateway.networking.k8s.io/policy": if kind == Kind::BackendPolicy { "Direct" } else { "Inherited" }});
    }
    let mut names = json!({"kind": kind.name(), "plural": kind.plural(), "categories": ["portico"]});
    // The API server stores no empty list, so with server-side apply each writer of one would conflict with the last.
    if !short_names.is_empty() {
        names["shortNames"] = json!(short_names);
    }
    Some(json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": metadata,
        "spec": {"group": kind.group(), "scope": "Namespaced", "names": names, "versions": [version]},
    }))
}

fn text(description: &str) -> Value {
    json!({"type": "string", "description": description})
}

fn condition() -> Value {
    let properties = json!({
        "type": text("What the condition is about, such as Accepted."),
        "status": text("True, False or Unknown."),
        "reason": text("One word for why it has that status."),
        "message": text("The same for people, with the field at fault if there is one."),
        "lastTransitionTime": text("When the status last changed."),
        "observedGeneration": {"type": "integer", "description": "The generation of the spec that was judged."},
    });
    json!({"type": "object", "properties": properties})
}

fn policy_status() -> Value {
    let reference = json!({
        "group": text("Its API group."),
        "kind": text("Its kind, which is usually Gateway."),
        "namespace": text("Its namespace."),
        "name": text("Its name."),
        "sectionName": text("Its listener, rule or port, if the entry is for just that."),
    });
    let ancestor = json!({
        "controllerName": text("The controller that wrote this entry."),
        "ancestorRef": {"type": "object", "description": "The object that this entry is for.", "properties": reference},
        "conditions": {"type": "array", "description": "Whether the policy is accepted there, and why not.", "items": condition()},
    });
    let ancestors = json!({
        "type": "array",
        "maxItems": 16,
        "description": "The policy's state for each Gateway that it affects, or for its target if there is none.",
        "items": {"type": "object", "properties": ancestor},
    });
    json!({"type": "object", "properties": {"ancestors": ancestors}})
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
    if fields
        .get("additionalProperties")
        .is_some_and(|values| *values == true || *values == json!({}))
    {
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

impl JsonSchema for crate::status::stored::Conditions {
    fn schema_name() -> Cow<'static, str> {
        "Conditions".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let list = json!({"type": "array", "items": condition()});
        list.try_into().unwrap_or_default()
    }
}

impl<T: JsonSchema> JsonSchema for LeftOut<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("LeftOut{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = T::json_schema(generator);
        schema.insert(
            "x-kubernetes-validations".into(),
            json!([{"rule": "false", "message": "Portico does not support this field"}]),
        );
        schema
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_undescribed(schema: &Value, path: &str, found: &mut Vec<String>) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            if !field["description"].is_string() {
                found.push(path.clone());
            }
            for inner in [field, &field["items"], &field["additionalProperties"]] {
                find_undescribed(inner, &path, found);
            }
        }
    }

    #[test]
    fn kubectl_explain_describes_every_field() {
        let mut found = Vec::new();
        let mut kinds = 0;
        for (kind, mut definition) in Kind::ALL.iter().filter_map(|kind| Some((kind, definition(*kind)?))) {
            let schema = &mut definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
            // The API server describes this one itself, and takes no description of it.
            schema["properties"].as_object_mut().unwrap().remove("metadata");
            find_undescribed(schema, kind.name(), &mut found);
            kinds += 1;
        }
        assert!(kinds > 0 && found.is_empty(), "{found:#?}");
    }
}
