//! Waits for a route to be live, for deploy pipelines.

use std::time::Duration;

use kube::{
    Client,
    api::{ApiResource, ListParams},
};
use portico_api::{
    CONTROLLER_NAME, Kind, NamespacedName, ObjectKey,
    status::{ConditionType, stored},
};
use portico_reconcile::{
    Meta, backoff,
    watch::{Watcher, api, is_object_name, resource_of},
};
use prometheus_client::registry::Registry;
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::watch, time};

use crate::survey::installation::Installation;

const CONTROLLER_CHECKS: Duration = Duration::from_secs(1);

pub struct Wait {
    pub context: Option<String>,
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
    pub strictness: Strictness,
    pub timeout: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Strictness {
    /// A live route is enough, even one that fails its requests.
    Live,
    Working,
}

#[derive(Debug, thiserror::Error)]
pub enum WaitError {
    #[error(transparent)]
    Connect(#[from] crate::Error),
    #[error("{0}")]
    Unreadable(String),
    #[error("timed out: {}", .0.join("; "))]
    TimedOut(Vec<String>),
}

#[derive(Clone, Debug, PartialEq)]
enum Progress {
    Waiting(String),
    /// With what makes its requests fail.
    Live(Vec<String>),
}

impl Wait {
    /// Returns once every parent that is Portico's reports the route's current generation as live, with any warnings.
    pub async fn until_live(self) -> Result<Vec<String>, WaitError> {
        let client = crate::connect(self.context).await?;
        let namespace = self.namespace.unwrap_or_else(|| client.default_namespace().into());
        let key = NamespacedName::new(namespace, self.name).of_kind(self.kind);
        let resource = find_resource(&client, &key).await.map_err(WaitError::Unreadable)?;

        let progress = watch::Sender::new(Progress::Waiting("no answer from the cluster".into()));
        let watcher = Watcher::new(client.clone(), &mut Registry::default());
        let follow = watcher.follow(&resource, &key.name, |route| {
            progress.send_replace(match route {
                Some(route) => judge(&route),
                None => Progress::Waiting(format!("{key} does not exist")),
            });
            std::future::ready(())
        });
        tokio::select! {
            warnings = until_good(&client, progress.subscribe(), self.strictness) => return Ok(warnings),
            _ = time::timeout(self.timeout, follow) => {}
        }

        let mut causes = match progress.borrow().clone() {
            Progress::Waiting(cause) => vec![cause],
            Progress::Live(faults) => faults,
        };
        causes.extend(Installation::find(&client).await.controller().problem());
        Err(WaitError::TimedOut(causes))
    }
}

async fn until_good(client: &Client, mut progress: watch::Receiver<Progress>, strictness: Strictness) -> Vec<String> {
    loop {
        let current = progress.borrow_and_update().clone();
        if let Progress::Live(mut warnings) = current {
            warnings.extend(Installation::find(client).await.controller().problem());
            if warnings.is_empty() || strictness == Strictness::Live {
                return warnings;
            }
        }
        // A controller that comes back changes nothing in a route that is live already.
        let _ = time::timeout(CONTROLLER_CHECKS, progress.changed()).await;
    }
}

/// A watch would try again for ever, so a refusal or a missing kind is found out first.
async fn find_resource(client: &Client, key: &ObjectKey) -> Result<ApiResource, String> {
    if !is_object_name(&key.name.name) || !is_object_name(&key.name.namespace) {
        return Err(format!("\"{}\" is not the name of an object", key.name));
    }
    let one = ListParams::default().fields(&format!("metadata.name={}", key.name.name));
    for version in key.kind.versions() {
        let resource = resource_of(key.kind, version);
        match backoff::bounded(api(client, &resource, &key.name.namespace).list_metadata(&one)).await {
            Ok(_) => return Ok(resource),
            Err(error) if backoff::code(&error) == Some(404) => {}
            Err(error) => return Err(backoff::describe(&error)),
        }
    }
    Err(format!("the cluster does not serve {}", key.kind))
}

fn judge(route: &Value) -> Progress {
    let generation = Meta::of(route).generation();
    let mut parents = stored::Status::deserialize(&route["status"])
        .unwrap_or_default()
        .parents;
    parents.retain(|parent| parent.controller_name == CONTROLLER_NAME);
    if parents.is_empty() {
        return Progress::Waiting("no Gateway of Portico's has reported on the route; check its parentRefs".into());
    }
    let mut faults = Vec::new();
    for parent in &parents {
        let place = format!("parent \"{}\"", parent.reference.name);
        match parent.conditions.current(ConditionType::Live, generation) {
            Some(live) if live.is_true() => {}
            Some(live) => return Progress::Waiting(format!("{place}: {}", live.message)),
            None => return Progress::Waiting(format!("{place}: this generation has not been reported on")),
        }
        for condition in parent.conditions.problems() {
            faults.push(format!("{place}: {condition}"));
        }
    }
    Progress::Live(faults)
}
