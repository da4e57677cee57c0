//! Asks each proxy and sidecar how it is.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use portico_api::{
    Kind, NamespacedName, Object, ObjectKey,
    core::Namespace,
    fleet::{Fleet, PROXY_LABEL},
    pod::{MESH_LABEL, SIDECAR, SIDECAR_LABEL},
    running::{ProxyPod, ProxyState},
};
use portico_ir::mesh::TlsMode;
use portico_reconcile::{backoff, watch::name_of};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::list_all;
use crate::admin_port::{AdminPort, Question};

const AT_ONCE: usize = 32;
const ONE_ANSWER: Duration = Duration::from_secs(3);
const ALL_ANSWERS: Duration = Duration::from_secs(15);

pub(super) async fn ask_all(
    client: &Client,
    objects: &BTreeMap<ObjectKey, Value>,
    question: Question,
    warnings: &mut Vec<String>,
) -> Vec<ProxyPod> {
    let mut pods = match find(client, objects).await {
        Ok(pods) => pods,
        Err(error) => {
            let cause = backoff::describe(&error);
            warnings.push(format!("cannot list pods, so the proxies were not asked: {cause}"));
            return Vec::new();
        }
    };
    let deadline = Instant::now() + ALL_ANSWERS;
    let running = pods.iter_mut().filter(|pod| matches!(pod.state, ProxyState::Unasked));
    let questions = stream::iter(running).map(async |pod| {
        let deadline = deadline.min(Instant::now() + ONE_ANSWER);
        let port = AdminPort::of_pod(client, &pod.name);
        let cause = match timeout_at(deadline, port.report(question)).await {
            Ok(Ok(report)) => {
                pod.state = ProxyState::Running(report);
                return None;
            }
            Ok(Err(error)) if backoff::code(&error) == Some(404) => "it is of an older release".into(),
            Ok(Err(error)) => backoff::describe(&error),
            Err(_) => "it did not answer in time".into(),
        };
        Some(format!("{}: {cause}", pod.name))
    });
    let answers: Vec<Option<String>> = questions.buffered(AT_ONCE).collect().await;
    let failures: Vec<String> = answers.into_iter().flatten().collect();
    if let Some(first) = failures.first() {
        let count = failures.len();
        warnings.push(format!(
            "{count} of the proxies could not be asked, so their problems are not shown; the first is {first}"
        ));
    }
    pods
}

async fn find(client: &Client, objects: &BTreeMap<ObjectKey, Value>) -> kube::Result<Vec<ProxyPod>> {
    let mut gateways = BTreeMap::<NamespacedName, Vec<NamespacedName>>::new();
    let mut mesh_namespaces = Vec::new();
    for (key, object) in objects {
        if key.kind == Kind::Gateway {
            // Its own proxies may still be running beside the shared ones.
            for fleet in [Some(Fleet::Own(key.name.clone())), shared_fleet(objects, key)]
                .iter()
                .flatten()
            {
                gateways.entry(fleet.objects()).or_default().push(key.name.clone());
            }
        } else if key.kind == Kind::Namespace
            && let Ok(Object::Namespace(namespace)) = Object::decode(key.kind, object)
            && (namespace.labels.contains_key(MESH_LABEL) || namespace.tls_mode() == TlsMode::Strict)
        {
            mesh_namespaces.push((&key.name.name, namespace));
        }
    }

    let mut found = Vec::new();
    for pod in list_all(
        &Api::<Pod>::all(client.clone()),
        ListParams::default().labels(PROXY_LABEL),
    )
    .await?
    {
        let label = pod.labels().get(PROXY_LABEL).map_or("", String::as_str);
        let objects = NamespacedName::new(pod.namespace().unwrap_or_default(), label);
        if let Some(served) = gateways.get(&objects)
            && is_meant_to_run(&pod)
        {
            found.push(ProxyPod {
                name: name_of(&pod.metadata),
                gateways: served.clone(),
                state: why_not_running(&pod).map_or(ProxyState::Unasked, ProxyState::NotRunning),
            });
        }
    }
    for (name, namespace) in mesh_namespaces {
        for pod in list_all(&Api::<Pod>::namespaced(client.clone(), name), ListParams::default()).await? {
            if let Some(state) = state_in_mesh(&pod, &namespace) {
                found.push(ProxyPod {
                    name: name_of(&pod.metadata),
                    gateways: Vec::new(),
                    state,
                });
            }
        }
    }
    Ok(found)
}

fn shared_fleet(objects: &BTreeMap<ObjectKey, Value>, gateway: &ObjectKey) -> Option<Fleet> {
    let decode = |key: &ObjectKey| Object::decode(key.kind, objects.get(key)?).ok();
    let Object::Gateway(gateway) = decode(gateway)? else {
        return None;
    };
    let name = &gateway.spec.gateway_class_name;
    let Object::GatewayClass(class) = decode(&NamespacedName::new("", name.clone()).of_kind(Kind::GatewayClass))?
    else {
        return None;
    };
    let Object::GatewayParameters(Ok(parameters)) = decode(&class.spec.parameters()?.of_kind(Kind::GatewayParameters))?
    else {
        return None;
    };
    Fleet::shared_by(name, &class.spec, &parameters)
}

fn is_meant_to_run(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Succeeded" | "Failed"))
}

/// `None` for a pod of which there is nothing to ask or to say.
fn state_in_mesh(pod: &Pod, namespace: &Namespace) -> Option<ProxyState> {
    if !is_meant_to_run(pod) || pod.labels().contains_key(PROXY_LABEL) {
        return None;
    }
    let mut containers = pod.status.as_ref()?.init_container_statuses.iter().flatten();
    let sidecar = containers.clone().find(|container| container.name == SIDECAR);
    if namespace.tls_mode() == TlsMode::Strict {
        let cause = match sidecar {
            _ if !namespace.is_enrolled() => Some("the namespace lacks the label portico.dev/mesh=enabled"),
            _ if pod.labels().contains_key(SIDECAR_LABEL) => None,
            Some(_) => Some("its sidecar is of an older release; restart it"),
            None if pod.labels().contains_key(MESH_LABEL) => {
                Some("its label portico.dev/mesh takes it out of the mesh")
            }
            None => Some("it has no sidecar; restart it, unless it is on the host's network"),
        };
        if let Some(cause) = cause {
            return Some(ProxyState::Unguarded(cause));
        }
    }
    if sidecar?.state.as_ref()?.running.is_some() {
        return Some(ProxyState::Unasked);
    }
    let failure = containers.find_map(own_failure)?;
    Some(ProxyState::NotRunning(format!("it cannot start: {failure}")))
}

/// The last line that the sidecar, or the step before it, logged before it failed.
fn own_failure(container: &ContainerStatus) -> Option<&str> {
    let ended = container.last_state.as_ref()?.terminated.as_ref()?;
    let has_failed = container.name.starts_with("portico-") && !container.ready && ended.exit_code != 0;
    ended.message.as_ref().filter(|_| has_failed)?.lines().last()
}

fn why_not_running(pod: &Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    for condition in status.conditions.iter().flatten() {
        if condition.type_ == "PodScheduled" && condition.status == "False" {
            let cause = condition.message.as_deref().unwrap_or("no node fits");
            return Some(format!("it cannot be scheduled: {cause}"));
        }
    }
    for container in status.container_statuses.iter().flatten() {
        if let Some(waiting) = container.state.as_ref().and_then(|state| state.waiting.as_ref()) {
            let details: Vec<&str> = waiting
                .reason
                .iter()
                .chain(&waiting.message)
                .map(String::as_str)
                .collect();
            return Some(format!("it is not running: {}", details.join(": ")));
        }
    }
    (status.phase.as_deref() != Some("Running")).then(|| "it has not started yet".into())
}
