//! What Kubernetes says of pods that do not come.

use k8s_openapi::api::{
    apps::v1::{Deployment, DeploymentCondition},
    core::v1::{ContainerStatus, Event, Pod},
};

pub fn conditions(deployment: &Deployment) -> impl Iterator<Item = &DeploymentCondition> {
    deployment
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten())
}

/// Why a quota or admission refuses the Deployment's pods.
pub fn pod_refusal(deployment: &Deployment) -> Option<String> {
    let failure = conditions(deployment).find(|found| found.type_ == "ReplicaFailure" && found.status == "True")?;
    failure.message.as_deref().map(without_pod_name)
}

/// The same, from an Event of a DaemonSet.
pub fn creation_failure(event: &Event) -> Option<String> {
    if event.reason.as_deref() != Some("FailedCreate") {
        return None;
    }
    event.message.as_deref().map(without_pod_name)
}

/// The name is random, and would make each attempt a change of status.
fn without_pod_name(message: &str) -> String {
    match message
        .split_once("pods \"")
        .and_then(|(_, rest)| rest.split_once("\" "))
    {
        Some((_, cause)) => format!("a pod {cause}"),
        None => message.into(),
    }
}

/// Why a pod will not become ready by waiting. The words stay the same while the kubelet tries and backs off in turn.
pub fn why_stuck(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    for condition in status.conditions.iter().flatten() {
        if condition.type_ == "PodScheduled" && condition.reason.as_deref() == Some("Unschedulable") {
            let cause = condition.message.as_deref().unwrap_or("no node fits");
            return Some(format!("a pod cannot be scheduled: {cause}"));
        }
    }
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses);
    containers.flatten().find_map(why_not_started)
}

fn why_not_started(container: &ContainerStatus) -> Option<String> {
    let waiting = container.state.as_ref()?.waiting.as_ref()?;
    match waiting.reason.as_deref()? {
        "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => Some(format!(
            "the image {} cannot be pulled; the pod's Events say why",
            container.image
        )),
        "CrashLoopBackOff" => Some(format!(
            "the container {} keeps exiting; its log says why",
            container.name
        )),
        "CreateContainerConfigError" | "CreateContainerError" => waiting.message.clone(),
        _ => None,
    }
}
