//! What Kubernetes says of pods that do not come.

use k8s_openapi::api::apps::v1::{Deployment, DeploymentCondition};

pub fn conditions(deployment: &Deployment) -> impl Iterator<Item = &DeploymentCondition> {
    deployment
        .status
        .iter()
        .flat_map(|status| status.conditions.iter().flatten())
}

/// Why a quota or admission refuses the Deployment's pods.
pub fn pod_refusal(deployment: &Deployment) -> Option<String> {
    let failure = conditions(deployment).find(|found| found.type_ == "ReplicaFailure" && found.status == "True")?;
    let message = failure.message.as_deref()?;
    // The message begins with a pod's random name, which would make each attempt a change of status.
    match message.strip_prefix("pods \"").and_then(|rest| rest.split_once("\" ")) {
        Some((_, cause)) => Some(format!("a pod {cause}")),
        None => Some(message.into()),
    }
}
