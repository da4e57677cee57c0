//! Which Servings a Function has. The last good one keeps the traffic until its successor runs. Then the route moves,
//! is confirmed live, drains, and only then is the old one deleted.

use std::time::Duration;

use jiff::Timestamp;
use portico_api::function::status::{Progress, ServingStatus, Stage, State};
use portico_reconcile::{
    Failure, Next,
    json::{is_deleting, name_of, stamp, text},
};
use serde_json::{Value, json};

use super::{Pass, hash_of};
use crate::{serving::INITIAL_REPLICAS, status};

const HASH: &str = "portico.dev/spec-hash";
/// Longer than a proxy takes to report a request, and a new leader to hear from every proxy.
const SHORTEST_DRAIN: Duration = Duration::from_secs(3);
const GATHERING: Duration = Duration::from_secs(6);
const LONGEST_DRAIN: Duration = Duration::from_secs(300);

impl Pass<'_> {
    /// `None` while there is nothing new to run: during a build, and after one that failed.
    fn wanted_serving(&self) -> Option<Value> {
        let mut spec = self.child_spec("serving", &["image", "imageCredentials", "version"]);
        if let Some(Value::Object(http)) = spec.pointer_mut("/triggers/http") {
            http.remove("route");
        }
        // An HTTP trigger that says nothing is the same as none, where that is implied.
        if spec["triggers"] == json!({"http": {}}) {
            spec["triggers"] = Value::Null;
        }
        if self.spec.build.is_some() {
            let digest = self
                .status
                .build
                .as_ref()
                .filter(|build| build.progress.state == State::Succeeded)
                .and(self.status.revision.as_ref())?;
            spec["image"] = format!("{}@{}", self.spec.image.image.split('@').next()?, digest.image_digest).into();
        }
        Some(spec)
    }

    pub(super) async fn roll_out(&mut self) -> Result<(), Failure> {
        if self.spec.serving.is_none() {
            self.status.serving = Some(Stage {
                progress: Progress::of(State::Skipped),
                ..Stage::default()
            });
            return Ok(());
        }
        let (servings, mut stage) = (&self.term.servings, self.saved.serving.clone().unwrap_or_default());
        let find = |name: &Option<String>| {
            servings
                .get(&self.local(name.as_ref()?))
                .filter(|serving| !is_deleting(serving))
        };
        let (mut current, active) = (find(&stage.resource_ref), find(&stage.last_successful_resource_ref));
        if let Some((hash, spec)) = self.wanted_serving().map(|spec| (hash_of(&spec), spec)) {
            let is_named = stage.resource_hash.as_ref() == Some(&hash);
            if !is_named
                && active
                    .as_ref()
                    .is_some_and(|active| active["metadata"]["annotations"][HASH] == hash)
            {
                (stage.resource_ref, stage.resource_hash, current) =
                    (stage.last_successful_resource_ref.clone(), Some(hash), active.clone());
            } else if !is_named || (current.is_none() && stage.progress.state != State::Created) {
                self.restart(&mut stage, "", hash);
                current = None;
            } else if let Some(name) = stage
                .resource_ref
                .clone()
                .filter(|_| current.is_none() && stage.draining_resource_ref.is_none())
            {
                let mut metadata = self.metadata(&name);
                let inherited = self.function["metadata"]["annotations"]
                    .as_object()
                    .into_iter()
                    .flatten();
                metadata["annotations"] = inherited
                    .filter(|(key, _)| !key.starts_with("kubectl.") && !key.starts_with("argocd."))
                    .map(|(key, value)| (key, value.clone()))
                    .collect();
                metadata["annotations"][HASH] = hash.into();
                let predecessor = active
                    .as_ref()
                    .and_then(|active| self.term.deployments.get(&name_of(active)));
                metadata["annotations"][INITIAL_REPLICAS] =
                    json!(predecessor.map(|old| old["spec"]["replicas"].to_string()));
                match servings.apply(json!({"metadata": metadata, "spec": spec})).await {
                    Err(Failure::Refused(cause)) => {
                        (stage.progress, self.next) =
                            (Progress::because(State::Created, "CreationFailure", cause), Next::Retry)
                    }
                    serving => current = Some(serving?),
                }
            }
        }
        if let Some(current) = current {
            stage.progress = status::<ServingStatus>(&current).progress;
            if stage.progress.state == State::Running && stage.last_successful_resource_ref != stage.resource_ref {
                stage.draining_resource_ref = active.and(stage.last_successful_resource_ref.take());
                (stage.last_successful_resource_ref, stage.service) =
                    (stage.resource_ref.clone(), stage.resource_ref.clone());
            }
        }
        self.status.serving = Some(stage).filter(|stage| stage.resource_ref.is_some());
        Ok(())
    }

    /// `has_moved` says that no proxy sends the old Serving anything new.
    pub(super) async fn retire(&mut self, has_moved: bool) -> Result<(), Failure> {
        let kept: Vec<_> = [&self.saved.serving, &self.status.serving]
            .into_iter()
            .flatten()
            .flat_map(|stage| {
                [
                    &stage.resource_ref,
                    &stage.last_successful_resource_ref,
                    &stage.draining_resource_ref,
                ]
            })
            .flatten()
            .collect();
        for serving in self.term.servings.children(self.function) {
            if !kept.iter().any(|name| *name == text(&serving["metadata"]["name"])) {
                self.term.servings.delete(&serving).await?;
            }
        }
        let Some(old) = self
            .saved
            .serving
            .as_ref()
            .and_then(|stage| stage.draining_resource_ref.as_ref())
            .map(|name| self.local(name))
        else {
            return Ok(());
        };
        let Some(stage) = self.status.serving.as_mut().filter(|_| has_moved) else {
            return Ok(());
        };
        let since = stage
            .draining_since
            .get_or_insert_with(|| stamp(Timestamp::now()))
            .parse()
            .unwrap_or(Timestamp::UNIX_EPOCH);
        let elapsed = Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default();
        let is_quiet = elapsed >= SHORTEST_DRAIN
            && self.term.began.elapsed() >= GATHERING
            && !(self.term.shared.has_requests)(&old);
        if is_quiet || elapsed >= LONGEST_DRAIN {
            (stage.draining_resource_ref, stage.draining_since) = (None, None);
        }
        self.next = self.next.min(Next::After(Duration::from_secs(1)));
        Ok(())
    }
}
