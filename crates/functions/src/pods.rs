//! What Builders and Servings both read of their pods, and put into them.

use std::sync::Arc;

use portico_api::function::status::{Progress, State};
use portico_reconcile::json::{items, name_of, text};
use serde_json::{Value, json};

use crate::Term;

/// Reasons for waiting that only a change would end.
const STUCK: [&str; 7] = [
    "CrashLoopBackOff",
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];

impl Term<'_> {
    pub(crate) fn pods_of(&self, owner: &Value, label: &str, value: &str) -> Vec<Arc<Value>> {
        self.pods.select(&name_of(owner).namespace, |pod| {
            pod["metadata"]["labels"][label] == value
        })
    }
}

pub(crate) fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    items(&pod["status"]["initContainerStatuses"])
        .iter()
        .chain(items(&pod["status"]["containerStatuses"]))
}

pub(crate) fn stuck(pods: &[Arc<Value>]) -> Option<Progress> {
    pods.iter().flat_map(|pod| containers(pod)).find_map(|container| {
        let waiting = &container["state"]["waiting"];
        let reason = STUCK.into_iter().find(|reason| waiting["reason"] == *reason)?;
        let crash = Some(&container["lastState"]["terminated"]).filter(|_| reason == "CrashLoopBackOff");
        let cause = crash.map_or_else(|| text(&waiting["message"]).into(), ending);
        Some(Progress::because(
            State::Failed,
            reason,
            format!("container {}: {cause}", text(&container["name"])),
        ))
    })
}

/// How a container ended, with the end of its log.
pub(crate) fn ending(terminated: &Value) -> String {
    let log: String = text(&terminated["message"])
        .chars()
        .filter(|c| *c == '\n' || !c.is_control())
        .collect();
    format!(
        "{} with code {}\n{}",
        text(&terminated["reason"]),
        terminated["exitCode"],
        tail(log.trim(), 2048)
    )
    .trim()
    .into()
}

pub(crate) fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

/// The kubelet would expand `$(NAME)` in the value.
pub(crate) fn variable(name: &str, value: &str) -> Value {
    json!({"name": name, "value": value.replace('$', "$$")})
}

/// Adds to a list of named things. These take the place of any with the same names.
pub(crate) fn merge(list: &mut Value, more: &[Value]) {
    let kept = items(list)
        .iter()
        .filter(|old| !more.iter().any(|new| new["name"] == old["name"]));
    *list = more.iter().chain(kept).cloned().collect();
}
