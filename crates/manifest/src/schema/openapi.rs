//! Reads the OpenAPI schemas of Portico's own CRDs, so that files and clusters validate them alike.

use serde_json::Value;

use super::{DURATION, Schema, any, boolean, choice, formatted, int, int_or_text, items, list, map, object, text};

impl Schema {
    pub fn from_openapi(source: &Value) -> Self {
        let property = |name: &String, property| {
            let schema = Self::from_openapi(property);
            if items(&source["required"]).iter().any(|required| required == name) {
                schema.required()
            } else {
                schema
            }
        };
        let schema = match source["type"].as_str() {
            _ if source["x-kubernetes-int-or-string"] == true => int_or_text(),
            _ if source["enum"].is_array() => choice(
                &items(&source["enum"])
                    .iter()
                    .filter_map(Value::as_str)
                    .collect::<Vec<_>>(),
            ),
            Some("boolean") => boolean(),
            Some("integer") => int(i32::MIN, i32::MAX),
            Some("string") if source["pattern"] == DURATION.pattern => formatted(&DURATION, 32),
            Some("string") => text(),
            Some("array") => list(Self::from_openapi(&source["items"])),
            Some("object") => match source["properties"].as_object() {
                Some(properties) => object(
                    properties
                        .iter()
                        .filter(|(_, p)| p["x-kubernetes-validations"][0]["rule"] != "false")
                        .map(|(name, p)| (name.as_str(), property(name, p))),
                ),
                None => map(None, Self::from_openapi(&source["additionalProperties"])),
            },
            _ => any(),
        };
        let bound = |names: [&str; 3]| names.into_iter().find_map(|name| source[name].as_i64());
        let min = bound(["minimum", "minLength", "minItems"]).unwrap_or(schema.min);
        let max = bound(["maximum", "maxLength", "maxItems"]).unwrap_or(schema.max);
        schema.min(min).max(max)
    }
}
