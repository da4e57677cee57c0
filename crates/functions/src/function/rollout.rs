//! Which Servings a Function has. The last good one keeps the traffic until its successor runs. Then the route moves,
//! is confirmed live, drains, and only then is the old one deleted.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use portico_api::{
    Labels,
    function::status::{Progress, Stage, State},
};
use portico_reconcile::{Failure, Next, Stored, Wanted, json::stamp};
use serde_json::{Value, json};

use super::{Pass, hash_of};
use crate::{kinds, serving::INITIAL_REPLICAS, staying};

const HASH: &str = "portico.dev/spec-hash";
/// Longer than a proxy takes to report a request, and a new leader to hear from every proxy.
const SHORTEST_DRAIN: Duration = Duration::from_secs(3);
const GATHERING: Duration = Duration::from_secs(6);
const LONGEST_DRAIN: Duration = Duration::from_secs(300);

type Serving = Arc<Stored<kinds::Serving>>;

/// What the spec asks of the Servings, beside those that exist.
enum Step {
    /// There is nothing new to run, or it exists, or it must wait for a drain.
    Follow,
    /// The spec has gone back to that of the Serving that has the traffic.
    Return {
        hash: String,
    },
    /// The new Serving's name must be stored first.
    Name {
        hash: String,
    },
    Create {
        name: String,
        hash: String,
        spec: Value,
    },
}

impl Pass<'_> {
    pub(super) async fn roll_out(&mut self) -> Result<(), Failure> {
        if self.spec.serving.is_none() {
            self.status.serving = Some(Stage {
                progress: Progress::of(State::Skipped),
                ..Stage::default()
            });
            return Ok(());
        }
        let mut stage = self.saved.serving.clone().unwrap_or_default();
        let mut newest = self.find_serving(&stage.resource_ref);
        let active = self.find_serving(&stage.last_successful_resource_ref);
        match self.next_step(&stage, newest.is_some(), active.as_ref()) {
            Step::Follow => {}
            Step::Return { hash } => {
                stage.resource_ref = stage.last_successful_resource_ref.clone();
                stage.resource_hash = Some(hash);
                newest = active.clone();
            }
            Step::Name { hash } => {
                self.restart(&mut stage, "", hash);
                newest = None;
            }
            Step::Create { name, hash, spec } => {
                let mut metadata = self.metadata(&name);
                metadata.annotations = Some(self.annotations(hash, active.as_ref()));
                match self.term.servings.apply(Wanted::with_spec(metadata, spec)).await {
                    Err(Failure::Refused(cause)) => self.note_refusal(&mut stage, cause),
                    outcome => newest = Some(outcome?),
                }
            }
        }
        if let Some(newest) = newest {
            stage.progress = newest.status.progress.clone();
            if stage.progress.state == State::Running && stage.last_successful_resource_ref != stage.resource_ref {
                stage.draining_resource_ref = active.and(stage.last_successful_resource_ref.take());
                stage.last_successful_resource_ref = stage.resource_ref.clone();
                stage.service = stage.resource_ref.clone();
            }
        }
        self.status.serving = Some(stage).filter(|stage| stage.resource_ref.is_some());
        Ok(())
    }

    fn find_serving(&self, name: &Option<String>) -> Option<Serving> {
        staying(&self.term.servings, &self.function.neighbour(name.as_ref()?))
    }

    fn next_step(&self, stage: &Stage, newest_exists: bool, active: Option<&Serving>) -> Step {
        let Some(spec) = self.wanted_serving() else {
            return Step::Follow;
        };
        let hash = hash_of(&spec);
        if stage.resource_hash.as_ref() != Some(&hash) {
            if active.is_some_and(|active| active.meta.annotation(HASH) == Some(&hash)) {
                return Step::Return { hash };
            }
            return Step::Name { hash };
        }
        if newest_exists {
            return Step::Follow;
        }
        // It has existed, and someone has deleted it.
        if stage.progress.state != State::Created {
            return Step::Name { hash };
        }
        match (stage.resource_ref.clone(), &stage.draining_resource_ref) {
            (Some(name), None) => Step::Create { name, hash, spec },
            _ => Step::Follow,
        }
    }

    /// `None` while there is nothing new to run: during a build, and after one that failed.
    fn wanted_serving(&self) -> Option<Value> {
        let mut spec = self.child_spec("serving", &["image", "imageCredentials", "version"]);
        if let Some(triggers) = spec.get_mut("triggers") {
            if let Value::Object(triggers) = triggers {
                triggers.remove("gatewayRef");
            }
            if let Some(Value::Object(http)) = triggers.get_mut("http") {
                http.remove("route");
            }
            // An HTTP trigger that says nothing is the same as none, where that is implied.
            if *triggers == json!({"http": {}}) {
                spec.remove("triggers");
            }
        }
        if self.spec.build.is_some() {
            if self.status.build.as_ref()?.progress.state != State::Succeeded {
                return None;
            }
            let digest = &self.status.revision.as_ref()?.image_digest;
            let repository = self.spec.image.image.split('@').next()?;
            spec.insert("image".into(), format!("{repository}@{digest}").into());
        }
        Some(spec.into())
    }

    fn annotations(&self, hash: String, active: Option<&Serving>) -> Labels {
        let mut annotations = self.function.annotations.clone().unwrap_or_default();
        annotations.retain(|key, _| !key.starts_with("kubectl.") && !key.starts_with("argocd."));
        annotations.insert(HASH.into(), hash);
        let predecessor = active.and_then(|active| self.term.deployments.get(&active.meta.key()));
        match predecessor.and_then(|old| old.spec.as_ref()?.replicas) {
            Some(replicas) => annotations.insert(INITIAL_REPLICAS.into(), replicas.to_string()),
            None => annotations.remove(INITIAL_REPLICAS),
        };
        annotations
    }

    /// `has_moved` says that no proxy sends the old Serving anything new.
    pub(super) async fn retire(&mut self, has_moved: bool) -> Result<(), Failure> {
        for serving in self.term.servings.children(self.function) {
            let mut stages = self.saved.serving.iter().chain(&self.status.serving);
            if !stages.any(|stage| names(stage, &serving.meta.name)) {
                self.term.servings.delete(&serving.meta).await?;
            }
        }
        let draining = self
            .saved
            .serving
            .as_ref()
            .and_then(|stage| stage.draining_resource_ref.as_ref());
        let (Some(old), Some(stage), true) = (draining, &mut self.status.serving, has_moved) else {
            return Ok(());
        };
        let since = stage.draining_since.get_or_insert_with(|| stamp(Timestamp::now()));
        let since = since.parse().unwrap_or(Timestamp::UNIX_EPOCH);
        let elapsed = Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default();
        let is_quiet = elapsed >= SHORTEST_DRAIN
            && self.term.began.elapsed() >= GATHERING
            && !(self.term.shared.has_requests)(&self.function.neighbour(old));
        if is_quiet || elapsed >= LONGEST_DRAIN {
            stage.draining_resource_ref = None;
            stage.draining_since = None;
        }
        self.next = self.next.min(Next::After(Duration::from_secs(1)));
        Ok(())
    }
}

fn names(stage: &Stage, serving: &Option<String>) -> bool {
    [
        &stage.resource_ref,
        &stage.last_successful_resource_ref,
        &stage.draining_resource_ref,
    ]
    .contains(&serving)
}
