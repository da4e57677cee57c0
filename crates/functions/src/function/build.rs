//! Which Builder a Function has. Its result is kept in the Function, so deleting a finished one starts nothing.

use jiff::Timestamp;
use portico_api::function::status::{BuilderStatus, Progress, Revision, Stage, State};
use portico_reconcile::{Failure, Next, json::text};
use serde_json::{Value, json};

use super::{Pass, hash_of};
use crate::{builder::DISABLED, deadline, status};

/// They say how long a build is waited for and kept, and not what is built.
const HOUSEKEEPING: [&str; 4] = [
    "timeout",
    "successfulBuildsHistoryLimit",
    "failedBuildsHistoryLimit",
    "builderMaxAge",
];

fn state(builder: &Value) -> State {
    status::<BuilderStatus>(builder).progress.state
}

impl Pass<'_> {
    pub(super) async fn build(&mut self) -> Result<(), Failure> {
        let mut stage = self.saved.build.clone().unwrap_or_default();
        if self.spec.build.is_none() {
            stage = Stage {
                progress: Progress::of(State::Skipped),
                ..Stage::default()
            };
            (self.status.revision, self.status.sources) = (None, Vec::new());
        } else {
            let spec = self.child_spec("build", &["image", "imageCredentials"]);
            let mut essence = spec.clone();
            HOUSEKEEPING.iter().for_each(|field| essence[field] = Value::Null);
            let hash = hash_of(&essence);
            match stage
                .resource_ref
                .clone()
                .filter(|_| stage.resource_hash.as_ref() == Some(&hash))
            {
                Some(_) if stage.progress.state.is_final() => {}
                Some(name) => self.follow_builder(&name, spec, &mut stage).await?,
                // With no hash, it starts as soon as it may.
                None if self.term.shared.options.strategies.is_none() => {
                    (stage.resource_ref, stage.resource_hash) = (None, None);
                    stage.progress = Progress::because(State::Failed, "BuildsDisabled", DISABLED);
                }
                None => self.restart(&mut stage, "-build", hash),
            }
        }
        self.status.build = Some(stage);
        self.prune_builders().await
    }

    async fn follow_builder(&mut self, name: &str, spec: Value, stage: &mut Stage) -> Result<(), Failure> {
        let builders = &self.term.builders;
        if builders
            .children(self.function)
            .iter()
            .any(|other| other["metadata"]["name"] != name && !state(other).is_final())
        {
            return Ok(());
        }
        let reported: BuilderStatus = match builders
            .apply(json!({"metadata": self.metadata(name), "spec": spec}))
            .await
        {
            Err(Failure::Refused(cause)) => {
                (stage.progress, self.next) =
                    (Progress::because(State::Created, "CreationFailure", cause), Next::Retry);
                return Ok(());
            }
            builder => status(&*builder?),
        };
        (stage.progress, stage.build_duration) = (reported.progress, reported.build_duration);
        if let Some(output) = reported.output {
            stage.last_successful_resource_ref = Some(name.into());
            (self.status.revision, self.status.sources) = (
                Some(Revision {
                    image_digest: output.digest,
                }),
                reported.sources,
            );
        }
        Ok(())
    }

    /// Cancels those that are no longer wanted, and deletes finished ones past the limits.
    async fn prune_builders(&mut self) -> Result<(), Failure> {
        let (builders, build) = (&self.term.builders, self.spec.build.as_ref());
        let current = self.status.build.as_ref().and_then(|stage| stage.resource_ref.clone());
        let is_saved = self
            .saved
            .build
            .as_ref()
            .is_some_and(|stage| stage.progress.state.is_final());
        let mut room = [
            build.and_then(|build| build.failed_builds_history_limit).unwrap_or(1),
            build
                .and_then(|build| build.successful_builds_history_limit)
                .unwrap_or(0),
        ];
        let mut all = builders.children(self.function);
        all.sort_by(|a, b| text(&b["metadata"]["creationTimestamp"]).cmp(text(&a["metadata"]["creationTimestamp"])));
        for builder in all {
            let (state, is_current) = (
                state(&builder),
                builder["metadata"]["name"].as_str() == current.as_deref(),
            );
            if !state.is_final() && !is_current && builder["spec"]["state"].is_null() {
                builders
                    .patch(&builder, json!({"spec": {"state": "Cancelled"}}))
                    .await?;
            }
            if !state.is_final() || (is_current && !is_saved) {
                continue;
            }
            let (room, expiry) = (
                &mut room[usize::from(state == State::Succeeded)],
                deadline(&builder, build.and_then(|build| build.builder_max_age)),
            );
            if *room == 0 || expiry.is_some_and(|expiry| expiry <= Timestamp::now()) {
                builders.delete(&builder).await?;
            } else {
                (*room, self.next) = (*room - 1, expiry.map_or(self.next, Next::at).min(self.next));
            }
        }
        Ok(())
    }
}
