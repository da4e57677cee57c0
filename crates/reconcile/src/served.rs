//! What a CRD serves, and when a watch of its objects must start afresh.

use std::time::Duration;

use portico_api::status::stored::{self, Condition};
use serde::Deserialize;
use serde_json::Value;
use tokio::{sync::watch::Receiver, time::timeout};

/// After a CRD changes, an API server feeds open watches by the old schema for a second or more, and strips the new
/// fields from what they get. Only a later list has them. Kubernetes gives its own replicas this long to see a CRD.
const SCHEMA_SETTLES: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Served {
    version: &'static str,
    /// It grows whenever the CRD's schema changes.
    generation: i64,
}

impl Served {
    /// `None` if `choose` picks none of the versions that the CRD serves.
    pub(crate) fn of(crd: &Value, choose: impl Fn(&[&str]) -> Option<&'static str>) -> Option<Self> {
        let crd = Crd::deserialize(crd).ok()?;
        Some(Self {
            version: choose(&crd.served_versions())?,
            generation: crd.metadata.generation,
        })
    }
}

/// It holds `None` until the CRD has been looked for.
pub(crate) type Updates = Receiver<Option<Option<Served>>>;

/// The version to watch now. It marks the last update as seen.
pub(crate) fn take_version(updates: &mut Updates) -> Option<&'static str> {
    let served = updates.borrow_and_update().flatten()?;
    Some(served.version)
}

/// Returns at once when another version is to be watched, and otherwise when a new schema has settled.
pub(crate) async fn until_outdated(updates: &mut Updates, watched: Option<&'static str>) {
    let _ = updates.changed().await;
    while take_version(updates) == watched {
        let Ok(Ok(())) = timeout(SCHEMA_SETTLES, updates.changed()).await else {
            return;
        };
    }
}

/// The little that matters of a CRD. k8s-openapi's type would decode all of its schema too.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Crd {
    metadata: CrdMetadata,
    spec: CrdSpec,
    status: stored::Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CrdMetadata {
    generation: i64,
}

#[derive(Default, Deserialize)]
struct CrdSpec {
    versions: Vec<CrdVersion>,
}

#[derive(Deserialize)]
struct CrdVersion {
    name: String,
    served: bool,
}

impl Crd {
    fn served_versions(&self) -> Vec<&str> {
        let established = self.status.conditions.named("Established");
        if !established.is_some_and(Condition::is_true) {
            return Vec::new();
        }
        let served = self.spec.versions.iter().filter(|version| version.served);
        served.map(|version| &*version.name).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use futures::FutureExt;
    use serde_json::json;
    use tokio::{sync::watch::channel, time::advance};

    use super::*;

    fn crd(version: &'static str, generation: i64) -> Option<Option<Served>> {
        let crd = json!({
            "metadata": {"generation": generation},
            "spec": {"versions": [{"name": version, "served": true}]},
            "status": {"conditions": [{"type": "Established", "status": "True"}]},
        });
        Some(Served::of(&crd, |served| served.contains(&version).then_some(version)))
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_is_outdated_once_the_last_new_schema_has_settled() {
        assert!(crd("v1", 1) != crd("v1", 2));
        let (sender, mut updates) = channel(crd("v1", 1));
        let mut outdated = pin!(until_outdated(&mut updates, Some("v1")));
        assert!(timeout(SCHEMA_SETTLES * 2, &mut outdated).await.is_err());
        for generation in [2, 3] {
            sender.send_replace(crd("v1", generation));
            assert!(timeout(SCHEMA_SETTLES * 3 / 4, &mut outdated).await.is_err());
        }
        advance(SCHEMA_SETTLES / 2).await;
        assert!(outdated.now_or_never().is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn a_watch_is_outdated_at_once_by_another_version_or_none() {
        for latest in [crd("v2", 2), Some(None)] {
            let (sender, mut updates) = channel(crd("v1", 1));
            sender.send_replace(latest);
            assert!(until_outdated(&mut updates, Some("v1")).now_or_never().is_some());
        }
    }
}
