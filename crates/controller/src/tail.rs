//! Follows a Gateway's requests in all of its proxies.

mod ticket;

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::Pod;
use kube::{Api, Client, api::ListParams};
use portico_api::{
    Kind, NamespacedName, Object,
    fleet::{Fleet, PROXY_LABEL},
    running::TailLine,
};
use portico_ir::tail::Filter;
use portico_reconcile::{
    backoff::{self, bounded},
    watch::{api, is_object_name, name_of, resource_of, to_json},
};
use tokio::{
    sync::mpsc,
    task::{AbortHandle, JoinSet},
    time::{Instant, interval, sleep},
};

use self::ticket::Ticket;
use crate::admin_port::{AdminPort, End, describe_failure};

const POD_CHECKS: Duration = Duration::from_secs(2);
/// A proxy refuses a token until the controller has told it of the Tail.
const TIME_FOR_TICKET: Duration = Duration::from_secs(3);
const QUICK_RETRY: Duration = Duration::from_millis(100);
const SLOW_RETRY: Duration = Duration::from_secs(1);
const NO_PROXY: &str = "No running proxy of this Gateway is found yet. If its class shares a fleet, finding that needs \
    the right to get the GatewayClass.";

/// Where the proxies are.
#[derive(Clone)]
pub enum Proxies {
    Local(AdminPort),
    Cluster(Client),
}

impl Proxies {
    pub async fn in_cluster(context: Option<String>) -> Result<Self, String> {
        let client = crate::connect(context).await.map_err(|error| error.to_string())?;
        Ok(Self::Cluster(client))
    }

    /// Runs until `stop`. In a cluster, a filter with no Gateway is for the only one in `namespace`.
    pub async fn tail(
        &self,
        namespace: Option<&str>,
        mut filter: Filter,
        lines: &mpsc::Sender<TailLine>,
        stop: impl Future<Output = ()>,
    ) -> Result<(), String> {
        let mut stop = std::pin::pin!(stop);
        let client = match self {
            Self::Cluster(client) => client,
            Self::Local(port) => {
                if let (Some(namespace), Some(name)) = (namespace, filter.gateway.as_mut())
                    && !name.contains('/')
                {
                    *name = format!("{namespace}/{name}");
                }
                return tokio::select! {
                    outcome = follow_local(port, &filter, lines) => outcome,
                    () = stop => Ok(()),
                };
            }
        };
        let namespace = namespace.unwrap_or(client.default_namespace());
        let (gateway, fleets) = find_gateway(client, namespace, filter.gateway.as_deref()).await?;
        filter.gateway = Some(gateway.to_string());
        loop {
            let ticket = Ticket::create(client, &gateway).await?;
            let outcome = tokio::select! {
                cause = follow_pods(client, &fleets, &ticket, &filter, lines) => Some(Err(cause)),
                () = &mut stop => Some(Ok(())),
                () = sleep(ticket::RENEWAL) => None,
            };
            ticket.delete().await;
            if let Some(outcome) = outcome {
                return outcome;
            }
            let note = "The right to watch is being checked again, so a moment's requests are missing.";
            let _ = lines.try_send(TailLine::Trouble(note.into()));
        }
    }
}

/// Only a first attempt that fails is an error. After that, the proxy may be starting again.
async fn follow_local(port: &AdminPort, filter: &Filter, lines: &mpsc::Sender<TailLine>) -> Result<(), String> {
    match port.tail(filter, "", lines).await {
        End::NeverStarted(error) => return Err(format!("cannot watch {}: {}", port.name, describe_failure(&error))),
        End::Interrupted(cause) => report_interruption(port, cause, lines).await,
    }
    Err(follow_proxy(port.clone(), filter.clone(), String::new(), lines.clone()).await)
}

async fn report_interruption(port: &AdminPort, cause: String, lines: &mpsc::Sender<TailLine>) {
    let proxy = port.name.clone();
    let _ = lines.send(TailLine::NotWatching { proxy, cause }).await;
}

/// Connects again and again. It returns only if the API server forbids it.
async fn follow_proxy(port: AdminPort, filter: Filter, token: String, lines: mpsc::Sender<TailLine>) -> String {
    let began = Instant::now();
    let mut reported = String::new();
    loop {
        let cause = match port.tail(&filter, &token, &lines).await {
            End::Interrupted(cause) => {
                reported.clear();
                cause
            }
            End::NeverStarted(kube::Error::Api(status)) if status.reason == "Forbidden" => return status.message,
            End::NeverStarted(_) if began.elapsed() < TIME_FOR_TICKET => {
                sleep(QUICK_RETRY).await;
                continue;
            }
            End::NeverStarted(error) => match backoff::code(&error) {
                Some(403) => "it has not heard of the Tail. Is a controller of this release running?".into(),
                Some(404) => "it has gone, or is of an older release".into(),
                _ => describe_failure(&error),
            },
        };
        if cause != reported {
            reported.clone_from(&cause);
            report_interruption(&port, cause, &lines).await;
        }
        sleep(SLOW_RETRY).await;
    }
}

/// Follows the pods as they come and go. It returns why it cannot go on.
async fn follow_pods(
    client: &Client,
    fleets: &[Fleet],
    ticket: &Ticket,
    filter: &Filter,
    lines: &mpsc::Sender<TailLine>,
) -> String {
    let mut tasks = JoinSet::new();
    let mut followed = BTreeMap::<NamespacedName, AbortHandle>::new();
    let mut trouble = None;
    let mut checks = interval(POD_CHECKS);
    loop {
        tokio::select! {
            Some(Ok(cause)) = tasks.join_next() => return cause,
            _ = checks.tick() => {}
        }
        if ticket.is_revoked().await {
            return "the Tail that allowed this has been deleted".into();
        }
        let found = match running_pods(client, fleets).await {
            Ok(pods) => {
                for (proxy, task) in followed.extract_if(.., |name, _| !pods.contains(name)) {
                    task.abort();
                    let proxy = proxy.name.to_string();
                    let _ = lines.send(TailLine::Gone { proxy }).await;
                }
                for pod in &pods {
                    followed.entry(pod.clone()).or_insert_with(|| {
                        let port = AdminPort::of_pod(client, pod);
                        tasks.spawn(follow_proxy(port, filter.clone(), ticket.token.clone(), lines.clone()))
                    });
                }
                pods.is_empty().then(|| NO_PROXY.to_owned())
            }
            Err(error) if backoff::code(&error) == Some(403) => return backoff::describe(&error),
            Err(error) => Some(format!("The proxies cannot be listed: {}", describe_failure(&error))),
        };
        if found != trouble {
            trouble = found;
            if let Some(text) = &trouble {
                let _ = lines.send(TailLine::Trouble(text.clone())).await;
            }
        }
    }
}

/// Of two pods that share a node's network, only the older one is listed, since they have one admin port.
async fn running_pods(client: &Client, fleets: &[Fleet]) -> kube::Result<Vec<NamespacedName>> {
    let mut pods = Vec::new();
    for fleet in fleets {
        let objects = fleet.objects();
        let selector = ListParams::default().labels(&format!("{PROXY_LABEL}={}", objects.name));
        let api = Api::<Pod>::namespaced(client.clone(), &objects.namespace);
        match bounded(api.list(&selector)).await {
            Ok(listed) => pods.extend(listed.items),
            // Its class has parameters, which need not ask for a shared fleet.
            Err(error) if backoff::code(&error) == Some(403) && !pods.is_empty() => {}
            Err(error) => return Err(error),
        }
    }
    pods.sort_by_key(|pod| pod.metadata.creation_timestamp.clone());
    let mut by_address = BTreeMap::new();
    for pod in pods {
        if let Some(status) = pod.status
            && status.phase.as_deref() == Some("Running")
        {
            by_address.entry(status.pod_ip).or_insert(name_of(&pod.metadata));
        }
    }
    Ok(by_address.into_values().collect())
}

/// Also returns the fleets that may serve it: its own, and that of its class.
async fn find_gateway(
    client: &Client,
    namespace: &str,
    asked: Option<&str>,
) -> Result<(NamespacedName, Vec<Fleet>), String> {
    let (namespace, name) = match asked {
        Some(asked) => asked
            .split_once('/')
            .map_or((namespace, Some(asked)), |(own, name)| (own, Some(name))),
        None => (namespace, None),
    };
    if !is_object_name(namespace) {
        return Err(format!("{namespace:?} is not the name of a namespace"));
    }
    let gateways = api(client, &resource_of(Kind::Gateway, "v1"), namespace);
    let listed = bounded(gateways.list(&ListParams::default())).await;
    let mut all = BTreeMap::new();
    for gateway in listed.map_err(|error| format!("cannot list Gateways: {}", describe_failure(&error)))? {
        all.insert(name_of(&gateway.metadata).name, gateway);
    }
    let choices = all.keys().cloned().collect::<Vec<_>>().join(", ");
    let found = match name {
        _ if all.is_empty() => return Err(format!("the namespace {namespace} has no Gateway")),
        Some(name) => all.remove(name),
        None if all.len() == 1 => all.into_values().next(),
        None => return Err(format!("name one of the Gateways of {namespace}: {choices}")),
    };
    let Some(found) = found else {
        let name = name.unwrap_or_default();
        return Err(format!(
            "there is no Gateway {namespace}/{name}. The namespace has: {choices}"
        ));
    };
    let gateway = name_of(&found.metadata);
    let mut fleets = vec![Fleet::Own(gateway.clone())];
    if let Ok(Object::Gateway(decoded)) = Object::decode(Kind::Gateway, &to_json(found)) {
        fleets.extend(fleet_of_class(client, &decoded.spec.gateway_class_name).await);
    }
    Ok((gateway, fleets))
}

async fn fleet_of_class(client: &Client, class: &str) -> Option<Fleet> {
    if !is_object_name(class) {
        return None;
    }
    let classes = api(client, &resource_of(Kind::GatewayClass, "v1"), "");
    let found = bounded(classes.get(class)).await.ok()?;
    match Object::decode(Kind::GatewayClass, &to_json(found)).ok()? {
        Object::GatewayClass(decoded) => Fleet::of_class(class, &decoded.spec),
        _ => None,
    }
}
