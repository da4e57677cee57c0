//! Merges the status that we want into the one that is stored. What belongs to others stays as it is, and where it is.

use portico_api::{
    CONTROLLER_NAME, Kind, TENANT_CONTROLLER_NAME,
    status::{ConditionType, stored},
};
use serde_json::{Map, Value, json};

// Other controllers' entries must come back byte for byte, so the merge works on JSON and not on our types.
fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The fields of `status` that must change, if any.
pub(super) fn patch(kind: Kind, stored: &Value, wanted: Value, now: &str) -> Option<Value> {
    let Value::Object(wanted) = wanted else {
        return None;
    };
    let mut changed = Map::new();
    for (field, wanted) in wanted {
        let stored = &stored[&field];
        let merged = match &*field {
            "conditions" => conditions(stored, &wanted, now),
            "listeners" => listeners(stored, &wanted, now),
            "parents" => shared(stored, &wanted, "parentRef", 32, now),
            "ancestors" if kind == Kind::XBackend => shared(stored, &wanted, "ancestorRef", 32, now),
            "ancestors" => shared(stored, &wanted, "ancestorRef", 16, now),
            _ => wanted,
        };
        let stays_unset = stored.is_null() && merged == json!([]);
        if merged != *stored && !stays_unset {
            changed.insert(field, merged);
        }
    }
    (!changed.is_empty()).then_some(changed.into())
}

/// The status for an object that is not ours, or not any more.
pub(super) fn withdrawn(kind: Kind, stored: &stored::Status, has_our_programmed: bool) -> Option<Value> {
    let programmed = stored.conditions.find(ConditionType::Programmed);
    let looks_reachable = programmed.is_some_and(stored::Condition::is_true) || !stored.addresses.is_empty();
    let claims_traffic = has_our_programmed && looks_reachable;
    match kind {
        Kind::XBackend => Some(json!({"ancestors": [], "parents": []})),
        _ if kind.is_policy() => Some(json!({"ancestors": []})),
        _ if kind.is_route() => Some(json!({"parents": []})),
        // Only while its next controller has not written: back to what the CRD starts with.
        Kind::Gateway | Kind::ListenerSet if claims_traffic => {
            let conditions = [pending(ConditionType::Accepted), pending(ConditionType::Programmed)];
            Some(json!({"conditions": conditions, "listeners": [], "addresses": []}))
        }
        _ => None,
    }
}

fn pending(kind: ConditionType) -> Value {
    json!({"type": kind.as_str(), "status": "Unknown", "reason": "Pending", "message": "Waiting for controller"})
}

fn conditions(stored: &Value, wanted: &Value, now: &str) -> Value {
    let is_same = |old: &Value, new: &Value| old["type"] == new["type"];
    let is_foreign = |old: &Value| old["type"].as_str().and_then(ConditionType::parse).is_none();
    let stamp = |old: Option<&Value>, new: &Value| {
        let mut condition = new.clone();
        condition["lastTransitionTime"] = match old {
            Some(old) if old["status"] == new["status"] => old["lastTransitionTime"].clone(),
            _ => now.into(),
        };
        condition
    };
    in_place(stored, wanted, is_same, is_foreign, stamp).into()
}

fn listeners(stored: &Value, wanted: &Value, now: &str) -> Value {
    let mut merged = Vec::new();
    for listener in items(wanted) {
        let old = items(stored).iter().find(|old| old["name"] == listener["name"]);
        merged.push(entry(old, listener, now));
    }
    merged.into()
}

fn entry(stored: Option<&Value>, wanted: &Value, now: &str) -> Value {
    let old_conditions = stored.map_or(&Value::Null, |stored| &stored["conditions"]);
    let mut entry = wanted.clone();
    entry["conditions"] = conditions(old_conditions, &wanted["conditions"], now);
    entry
}

/// A list that has entries of several controllers, and room for `limit`.
fn shared(stored: &Value, wanted: &Value, reference: &str, limit: usize, now: &str) -> Value {
    let is_same =
        |old: &Value, new: &Value| old[reference] == new[reference] && old["controllerName"] == new["controllerName"];
    let is_foreign =
        |old: &Value| old["controllerName"] != CONTROLLER_NAME && old["controllerName"] != TENANT_CONTROLLER_NAME;
    let mut merged = in_place(stored, wanted, is_same, is_foreign, |old, new| entry(old, new, now));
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
    let mut unplaced: Vec<_> = items(wanted).iter().collect();
    let mut merged = Vec::new();
    for old in items(stored) {
        if is_foreign(old) {
            merged.push(old.clone());
        } else if let Some(index) = unplaced.iter().position(|new| is_same(old, new)) {
            merged.push(update(Some(old), unplaced.remove(index)));
        }
    }
    for new in unplaced {
        merged.push(update(None, new));
    }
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
        patch(Kind::HttpRoute, stored, json!({"parents": parents}), now)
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
        assert_eq!(apply(&merged, json!([]), "t2"), Some(json!({"parents": [theirs]})));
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
        let programmed = serde_json::from_value(programmed).unwrap();
        assert_eq!(withdrawn(Kind::Gateway, &programmed, false), None);
        assert!(withdrawn(Kind::Gateway, &programmed, true).is_some());
        assert_eq!(apply(&Value::Null, json!([]), "t"), None);
    }
}
