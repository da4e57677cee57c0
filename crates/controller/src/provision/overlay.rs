//! Lays a class's `podTemplate` over the generated one.

use serde_json::Value;

/// Objects merge by key, and lists of named items by name. Anything else is replaced, and a null removes a field.
pub(super) fn apply(base: &mut Value, overlay: &Value) {
    match (base, overlay) {
        (Value::Object(fields), Value::Object(changes)) => {
            for (name, change) in changes {
                apply(fields.entry(name).or_insert(Value::Null), change);
            }
        }
        (Value::Array(items), Value::Array(changes)) if are_named(changes) => {
            for change in changes {
                match items.iter_mut().find(|item| item.get("name") == change.get("name")) {
                    Some(item) => apply(item, change),
                    None => items.push(change.clone()),
                }
            }
        }
        (base, overlay) => *base = overlay.clone(),
    }
}

fn are_named(items: &[Value]) -> bool {
    !items.is_empty() && items.iter().all(|item| item.get("name").is_some())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn named_items_merge_and_other_lists_are_replaced() {
        let mut pod =
            json!({"containers": [{"name": "proxy", "args": ["a"], "image": "x"}], "sysctls": [{"name": "a"}]});
        let overlay = json!({"containers": [{"name": "proxy", "args": ["b"]}, {"name": "helper"}], "sysctls": [], "hostPID": true});
        apply(&mut pod, &overlay);
        let containers = json!([{"name": "proxy", "args": ["b"], "image": "x"}, {"name": "helper"}]);
        assert_eq!(pod, json!({"containers": containers, "sysctls": [], "hostPID": true}));
    }
}
