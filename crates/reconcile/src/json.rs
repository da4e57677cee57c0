//! Reading and writing the parts that all objects have, in their JSON form.

use jiff::Timestamp;
use kube::api::ObjectMeta;
use portico_api::{Kind, NamespacedName};
use serde::Deserialize;
use serde_json::{Value, json};

/// Far below the API's limit.
const MAX_MESSAGE: usize = 2048;

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

pub fn stamp(time: Timestamp) -> String {
    time.strftime("%FT%TZ").to_string()
}

pub fn metadata(object: &Value) -> ObjectMeta {
    ObjectMeta::deserialize(&object["metadata"]).unwrap_or_default()
}

pub fn name_of(object: &Value) -> NamespacedName {
    NamespacedName::new(
        text(&object["metadata"]["namespace"]),
        text(&object["metadata"]["name"]),
    )
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

/// The owner reference of its controller, or null.
pub fn controller(object: &Value) -> &Value {
    let owners = items(&object["metadata"]["ownerReferences"]);
    owners
        .iter()
        .find(|owner| owner["controller"] == true)
        .unwrap_or(&Value::Null)
}

/// The name of its controller, if that is of this kind.
pub fn parent(object: &Value, kind: Kind) -> Option<NamespacedName> {
    let owner = Some(controller(object)).filter(|owner| owner["kind"] == kind.name())?;
    Some(NamespacedName::new(
        text(&object["metadata"]["namespace"]),
        text(&owner["name"]),
    ))
}

/// The metadata of an object that `owner` controls.
pub fn child_of(owner: &Value, kind: Kind, name: &str, labels: Value) -> Value {
    let metadata = &owner["metadata"];
    let reference = json!({
        "apiVersion": kind.api_version(kind.versions()[0]),
        "kind": kind.name(),
        "name": metadata["name"],
        "uid": metadata["uid"],
        "controller": true,
    });
    json!({"name": name, "namespace": metadata["namespace"], "labels": labels, "ownerReferences": [reference]})
}

/// The condition of this type in `holder`, if it is about the object's current generation. Otherwise null.
pub fn current_condition<'a>(object: &Value, holder: &'a Value, kind: &str) -> &'a Value {
    let is_it =
        |found: &&Value| found["type"] == kind && found["observedGeneration"] == object["metadata"]["generation"];
    items(&holder["conditions"]).iter().find(is_it).unwrap_or(&Value::Null)
}

pub fn holds(object: &Value, holder: &Value, kind: &str) -> bool {
    current_condition(object, holder, kind)["status"] == "True"
}

/// A condition for the object. Its time moves only when its status does.
pub fn condition(object: &Value, kind: &str, holds: bool, reason: &str, message: &str) -> Value {
    let status = if holds { "True" } else { "False" };
    let earlier = items(&object["status"]["conditions"])
        .iter()
        .find(|old| old["type"] == kind && old["status"] == status);
    json!({
        "type": kind,
        "status": status,
        "reason": reason,
        "message": bounded_message(message),
        "observedGeneration": object["metadata"]["generation"],
        "lastTransitionTime": earlier.map_or_else(|| stamp(Timestamp::now()).into(), |old| old["lastTransitionTime"].clone()),
    })
}

pub fn bounded_message(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE)]
}

/// An object's name can be longer than a label's value.
pub fn label_value(name: &str) -> &str {
    name[..name.floor_char_boundary(63)].trim_matches(|c: char| !c.is_ascii_alphanumeric())
}

/// To server-side apply, a null is an opinion about the field.
pub fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// Covers all that we may have set, and no status.
pub fn fingerprint(object: &Value) -> u128 {
    let metadata = ["uid", "labels", "annotations", "ownerReferences"].map(|field| &object["metadata"][field]);
    portico_ir::digest(
        json!([metadata, object["spec"], object["automountServiceAccountToken"]])
            .to_string()
            .as_bytes(),
    )
}
