//! What Builders and Servings both read of their pods.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, Pod};
use portico_api::function::status::{Progress, State};
use portico_reconcile::{Meta, Stored};

use crate::Term;

const CRASH_LOOP: &str = "CrashLoopBackOff";
/// Reasons for waiting that only a change would end.
const STUCK: [&str; 7] = [
    CRASH_LOOP,
    "CreateContainerConfigError",
    "CreateContainerError",
    "ErrImageNeverPull",
    "ImagePullBackOff",
    "InvalidImageName",
    "RunContainerError",
];
const MAX_LOG: usize = 2048;

pub(crate) type Pods = Vec<Arc<Stored<Pod>>>;

impl Term<'_> {
    pub(crate) fn pods_of(&self, owner: &Meta, label: &str, value: &str) -> Pods {
        self.pods
            .select(owner.namespace(), |pod| pod.meta.label(label) == Some(value))
    }
}

pub(crate) fn containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    pod.status.iter().flat_map(|status| {
        let lists = status.init_container_statuses.iter().chain(&status.container_statuses);
        lists.flatten()
    })
}

pub(crate) fn stuck(pods: &Pods) -> Option<Progress> {
    pods.iter().flat_map(|pod| containers(pod)).find_map(why_stuck)
}

fn why_stuck(container: &ContainerStatus) -> Option<Progress> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    let reason = waiting.reason.as_deref().filter(|reason| STUCK.contains(reason))?;
    let last_end = container
        .last_state
        .as_ref()
        .and_then(|state| state.terminated.as_ref());
    let cause = match last_end {
        Some(crash) if reason == CRASH_LOOP => ending(crash),
        _ => waiting.message.clone().unwrap_or_default(),
    };
    Some(Progress::because(
        State::Failed,
        reason,
        format!("container {}: {cause}", container.name),
    ))
}

/// How a container ended, with the end of its log.
pub(crate) fn ending(terminated: &ContainerStateTerminated) -> String {
    let mut log = terminated.message.clone().unwrap_or_default();
    log.retain(|character| character == '\n' || !character.is_control());
    let reason = terminated.reason.as_deref().unwrap_or_default();
    let text = format!(
        "{reason} with code {}\n{}",
        terminated.exit_code,
        tail(log.trim(), MAX_LOG)
    );
    text.trim().into()
}

pub(crate) fn tail(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}
