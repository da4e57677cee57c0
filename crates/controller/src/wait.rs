//! Waits for a route to be live, for deploy pipelines.

use std::{cell::RefCell, time::Duration};

use portico_api::{CONTROLLER_NAME, Kind, NamespacedName};
use prometheus_client::registry::Registry;
use serde_json::Value;
use tokio::sync::Notify;

use crate::{
    backoff,
    status::LIVE,
    watch::{Watcher, api, is_object_name, resource_of},
};

#[derive(Debug, thiserror::Error)]
pub enum WaitError {
    #[error(transparent)]
    Connect(#[from] crate::Error),
    #[error("{0}")]
    Unreadable(String),
    #[error("timed out: {0}")]
    TimedOut(String),
}

/// Returns once every parent that is Portico's reports the route's current generation as live.
pub async fn wait_until_live(
    kind: Kind,
    namespace: Option<String>,
    name: &str,
    timeout: Duration,
) -> Result<(), WaitError> {
    let client = crate::connect().await?;
    let name = NamespacedName::new(namespace.unwrap_or_else(|| client.default_namespace().into()), name);
    if !is_object_name(&name.name) || !is_object_name(&name.namespace) {
        return Err(WaitError::Unreadable(format!(
            "{:?} is not the name of an object",
            name.to_string()
        )));
    }
    // A watch would try again for ever, so a refusal or a missing kind is found out first.
    let mut served = Err(format!("the cluster does not serve {kind}"));
    let one = kube::api::ListParams::default().fields(&format!("metadata.name={}", name.name));
    for resource in kind.versions().iter().map(|version| resource_of(kind, version)) {
        match backoff::bounded(api(&client, &resource, &name.namespace).list_metadata(&one)).await {
            Err(error) if backoff::code(&error) == Some(404) => continue,
            found => served = found.map(|_| resource).map_err(|error| backoff::describe(&error)),
        }
        break;
    }
    let resource = served.map_err(WaitError::Unreadable)?;
    let (obstacle, is_live) = (RefCell::new(String::from("no answer from the cluster")), Notify::new());
    let watcher = Watcher::new(client, &mut Registry::default());
    let follow = watcher.follow(&resource, &name, |route| {
        match route.map_or(Some(format!("{} does not exist", name.of_kind(kind))), |route| {
            find_obstacle(&route)
        }) {
            Some(found) => drop(obstacle.replace(found)),
            None => is_live.notify_one(),
        }
        std::future::ready(())
    });
    tokio::select! {
        () = is_live.notified() => Ok(()),
        _ = tokio::time::timeout(timeout, follow) => Err(WaitError::TimedOut(obstacle.take())),
    }
}

fn find_obstacle(route: &Value) -> Option<String> {
    let entries = route["status"]["parents"].as_array().into_iter().flatten();
    let mut ours = entries
        .filter(|entry| entry["controllerName"] == CONTROLLER_NAME)
        .peekable();
    if ours.peek().is_none() {
        return Some("no Gateway of Portico's has reported on the route".into());
    }
    ours.find_map(|entry| {
        let live = entry["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .find(|condition| condition["type"] == LIVE);
        let cause = match live.filter(|live| live["observedGeneration"] == route["metadata"]["generation"]) {
            Some(live) if live["status"] == "True" => return None,
            Some(live) => live["message"].as_str().unwrap_or_default(),
            None => "this generation has not been reported on",
        };
        Some(format!(
            "parent {}: {}",
            entry["parentRef"]["name"],
            cause.escape_debug()
        ))
    })
}
