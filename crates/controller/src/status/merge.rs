//! Merges the status that we want into the one that is stored. What belongs to others stays as it is, and where it is.

use portico_api::{
    CONTROLLER_NAME, Kind, TENANT_CONTROLLER_NAME,
    status::{ConditionType, PROGRAMMED},
};
use serde_json::{Map, Value, json};

// Other controllers' entries must come back byte for byte, so the merge works on JSON and not on our types.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The fields of `status` that must change, if any.
pub(super) fn patch(kind: Kind, stored: &Value, wanted: Option<Value>, now: &str) -> Option<Value> {
    let Value::Object(wanted) = wanted.or_else(|| withdrawn(kind, stored))? else {
        return None;
    };
    let merge = |(field, wanted): (String, Value)| {
        let stored = &stored[&field];
        let merged = match &*field {
            "conditions" => conditions(stored, &wanted, now),
            "listeners" => items(&wanted)
                .iter()
                .map(|listener| {
                    entry(
                        items(stored).iter().find(|old| old["name"] == listener["name"]),
                        listener,
                        now,
                    )
                })
                .collect(),
            "parents" => shared(stored, &wanted, "parentRef", 32, now),
            "ancestors" if kind == Kind::XBackend => shared(stored, &wanted, "ancestorRef", 32, now),
            "ancestors" => shared(stored, &wanted, "ancestorRef", 16, now),
            _ => wanted,
        };
        let is_unset = stored.is_null() && merged == json!([]);
        (merged != *stored && !is_unset).then_some((field, merged))
    };
    let changed: Map<_, _> = wanted.into_iter().filter_map(merge).collect();
    (!changed.is_empty()).then_some(changed.into())
}

/// The status for an object that is not ours, or not any more.
fn withdrawn(kind: Kind, stored: &Value) -> Option<Value> {
    let claims_traffic = |condition: &Value| {
        condition["message"]
            .as_str()
            .is_some_and(|message| message.starts_with(PROGRAMMED))
    };
    match kind {
        Kind::XBackend => Some(json!({"ancestors": [], "parents": []})),
        _ if kind.is_policy() => Some(json!({"ancestors": []})),
        _ if kind.is_route() => Some(json!({"parents": []})),
        // Only while its next controller has not written: back to what the CRD starts with.
        Kind::Gateway | Kind::ListenerSet if items(&stored["conditions"]).iter().any(claims_traffic) => {
            let pending = |kind| json!({"type": kind, "status": "Unknown", "reason": "Pending", "message": "Waiting for controller"});
            Some(json!({"conditions": [pending("Accepted"), pending("Programmed")], "listeners": [], "addresses": []}))
        }
        _ => None,
    }
}

fn conditions(stored: &Value, wanted: &Value, now: &str) -> Value {
    let stamp = |condition: &Value| {
        let old = items(stored)
            .iter()
            .find(|old| old["type"] == condition["type"] && old["status"] == condition["status"]);
        let mut condition = condition.clone();
        condition["lastTransitionTime"] = old.map_or(now.into(), |old| old["lastTransitionTime"].clone());
        condition
    };
    let is_foreign = |old: &Value| old["type"].as_str().and_then(ConditionType::parse).is_none();
    in_place(
        stored,
        wanted,
        |old, new| old["type"] == new["type"],
        is_foreign,
        |_, new| stamp(new),
    )
    .into()
}

fn entry(stored: Option<&Value>, wanted: &Value, now: &str) -> Value {
    let mut entry = wanted.clone();
    entry["conditions"] = conditions(
        stored.map_or(&Value::Null, |stored| &stored["conditions"]),
        &wanted["conditions"],
        now,
    );
    entry
}

/// A list that has entries of several controllers, and room for `limit`.
fn shared(stored: &Value, wanted: &Value, reference: &str, limit: usize, now: &str) -> Value {
    let is_foreign =
        |old: &Value| old["controllerName"] != CONTROLLER_NAME && old["controllerName"] != TENANT_CONTROLLER_NAME;
    let mut merged = in_place(
        stored,
        wanted,
        |old, new| old[reference] == new[reference] && old["controllerName"] == new["controllerName"],
        is_foreign,
        |old, new| entry(old, new, now),
    );
    merged.truncate(limit.max(items(stored).len()));
    merged.into()
}

/// Keeps foreign items, replaces or drops ours, and appends the new.
fn in_place(
    stored: &Value,
    wanted: &Value,
    is_same: impl Fn(&Value, &Value) -> bool,
    is_foreign: impl Fn(&Value) -> bool,
    update: impl Fn(Option<&Value>, &Value) -> Value,
) -> Vec<Value> {
    let mut new: Vec<_> = items(wanted).iter().collect();
    let keep = |old: &Value| match is_foreign(old) {
        true => Some(old.clone()),
        false => Some(update(
            Some(old),
            new.remove(new.iter().position(|new| is_same(old, new))?),
        )),
    };
    let mut merged: Vec<_> = items(stored).iter().filter_map(keep).collect();
    merged.extend(new.into_iter().map(|new| update(None, new)));
    merged
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ours(gateway: &str, status: &str, message: &str) -> Value {
        json!({"controllerName": CONTROLLER_NAME, "parentRef": {"name": gateway},
               "conditions": [{"type": "Accepted", "status": status, "message": message}]})
    }

    fn apply(stored: &Value, parents: Value, now: &str) -> Option<Value> {
        patch(Kind::HttpRoute, stored, Some(json!({"parents": parents})), now)
    }

    #[test]
    fn foreign_entries_keep_their_content_and_place() {
        let theirs = json!({"controllerName": "example.test/other", "parentRef": {"name": "a"}, "unknown": 1});
        let stored = json!({"parents": [ours("old", "True", ""), theirs, ours("a", "True", "")]});
        let merged = apply(&stored, json!([ours("new", "True", ""), ours("a", "False", "")]), "t1").unwrap();
        let names: Vec<_> = items(&merged["parents"])
            .iter()
            .map(|entry| &entry["parentRef"]["name"])
            .collect();
        assert_eq!(names, ["a", "a", "new"]);
        assert_eq!(merged["parents"][0], theirs);
        assert_eq!(
            patch(Kind::HttpRoute, &merged, None, "t2"),
            Some(json!({"parents": [theirs]}))
        );
    }

    #[test]
    fn the_time_moves_only_when_the_status_flips() {
        let time = |status: &Value| status["parents"][0]["conditions"][0]["lastTransitionTime"].clone();
        let first = apply(&Value::Null, json!([ours("a", "True", "one")]), "t1").unwrap();
        assert_eq!(apply(&first, json!([ours("a", "True", "one")]), "t2"), None);
        assert_eq!(
            time(&apply(&first, json!([ours("a", "True", "two")]), "t2").unwrap()),
            "t1"
        );
        assert_eq!(
            time(&apply(&first, json!([ours("a", "False", "one")]), "t2").unwrap()),
            "t2"
        );
    }

    #[test]
    fn objects_of_other_controllers_are_not_written() {
        let programmed = json!({"conditions": [{"type": "Programmed", "status": "True", "message": "fine"}]});
        assert_eq!(patch(Kind::Gateway, &programmed, None, "t"), None);
        assert_eq!(patch(Kind::HttpRoute, &Value::Null, None, "t"), None);
    }
}
