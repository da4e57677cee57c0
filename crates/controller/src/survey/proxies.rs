//! Asks each proxy and sidecar how it is. The API server relays the question, so no controller is needed.

use std::{collections::BTreeMap, time::Duration};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use kube::{Api, Client, ResourceExt, api::ListParams};
use portico_api::{
    Kind, NamespacedName, Object, ObjectKey,
    fleet::{Fleet, PROXY_LABEL},
    running::{ProxyPod, ProxyReport, ProxyState},
};
use portico_reconcile::{Meta, backoff, watch::name_of};
use serde_json::Value;
use tokio::time::{Instant, timeout_at};

use super::list_all;
use crate::{PROXY_ADMIN_PORT, mesh};

const AT_ONCE: usize = 32;
const ONE_ANSWER: Duration = Duration::from_secs(3);
const ALL_ANSWERS: Duration = Duration::from_secs(15);

pub(super) async fn ask_all(
    client: &Client,
    objects: &BTreeMap<ObjectKey, Value>,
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
        let cause = match timeout_at(deadline, ask(client, &pod.name)).await {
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
        } else if key.kind == Kind::Namespace && Meta::of(object).label(mesh::LABEL).is_some() {
            mesh_namespaces.push(&key.name.name);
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
    for namespace in mesh_namespaces {
        for pod in list_all(
            &Api::<Pod>::namespaced(client.clone(), namespace),
            ListParams::default(),
        )
        .await?
        {
            if is_meant_to_run(&pod) && has_running_sidecar(&pod) {
                found.push(ProxyPod {
                    name: name_of(&pod.metadata),
                    gateways: Vec::new(),
                    state: ProxyState::Unasked,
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

async fn ask(client: &Client, pod: &NamespacedName) -> kube::Result<ProxyReport> {
    let path = format!(
        "/api/v1/namespaces/{}/pods/{}:{PROXY_ADMIN_PORT}/proxy/status",
        pod.namespace, pod.name
    );
    let request = http::Request::get(path)
        .body(Vec::new())
        .map_err(kube::Error::HttpError)?;
    client.request(request).await
}

fn is_meant_to_run(pod: &Pod) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    pod.metadata.deletion_timestamp.is_none() && !matches!(phase, Some("Succeeded" | "Failed"))
}

fn has_running_sidecar(pod: &Pod) -> bool {
    let statuses = pod
        .status
        .as_ref()
        .and_then(|status| status.init_container_statuses.as_ref());
    let is_running =
        |container: &ContainerStatus| container.state.as_ref().is_some_and(|state| state.running.is_some());
    let mut containers = statuses.into_iter().flatten();
    containers.any(|container| container.name == mesh::SIDECAR && is_running(container))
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
