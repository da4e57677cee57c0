//! Which Builder a Function has. Its result is kept in the Function, so deleting a finished one starts nothing.

use std::cmp::Reverse;

use portico_api::function::{
    Build,
    status::{Progress, Revision, Stage, State},
};
use portico_reconcile::{Failure, Next, Wanted};
use serde_json::json;

use super::{Pass, hash_of};
use crate::{deadline, has_passed, pod_spec::Fields};

/// They say how long a build is waited for and kept, and not what is built.
const HOUSEKEEPING: [&str; 4] = [
    "timeout",
    "successfulBuildsHistoryLimit",
    "failedBuildsHistoryLimit",
    "builderMaxAge",
];

impl Pass<'_> {
    pub(super) async fn build(&mut self) -> Result<(), Failure> {
        let mut stage = Stage::default();
        if let Some(build) = &self.spec.build {
            stage = self.saved.build.clone().unwrap_or_default();
            self.advance_build(build, &mut stage).await?;
        } else {
            stage.progress = Progress::of(State::Skipped);
            self.status.revision = None;
            self.status.sources.clear();
        }
        self.status.build = Some(stage);
        self.prune_builders().await
    }

    async fn advance_build(&mut self, build: &Build, stage: &mut Stage) -> Result<(), Failure> {
        let spec = self.child_spec("build", &["image", "imageCredentials"]);
        let mut essence = spec.clone();
        essence.retain(|field, _| !HOUSEKEEPING.contains(&field.as_str()));
        let hash = hash_of(&essence.into());
        let is_for_this_spec = stage.resource_hash.as_ref() == Some(&hash);
        match stage.resource_ref.clone().filter(|_| is_for_this_spec) {
            Some(_) if stage.progress.state.is_final() => {}
            Some(name) => self.follow_builder(&name, spec, stage).await?,
            // With no hash, it starts as soon as it may.
            None if let Some(cause) = self.term.shared.options.why_disabled(build) => {
                stage.resource_ref = None;
                stage.resource_hash = None;
                stage.progress = Progress::because(State::Failed, "BuildsDisabled", cause);
            }
            None => self.restart(stage, "-build", hash),
        }
        Ok(())
    }

    async fn follow_builder(&mut self, name: &str, spec: Fields, stage: &mut Stage) -> Result<(), Failure> {
        let builders = &self.term.builders;
        for other in builders.children(self.function) {
            if other.meta.name() != name && !other.status.progress.state.is_final() {
                return Ok(());
            }
        }
        let builder = match builders.apply(Wanted::with_spec(self.metadata(name), spec)).await {
            Err(Failure::Refused(cause)) => {
                self.note_refusal(stage, cause);
                return Ok(());
            }
            outcome => outcome?,
        };
        let reported = builder.status.clone();
        stage.progress = reported.progress;
        stage.build_duration = reported.build_duration;
        if let Some(output) = reported.output {
            stage.last_successful_resource_ref = Some(name.into());
            self.status.revision = Some(Revision {
                image_digest: output.digest,
            });
            self.status.sources = reported.sources;
        }
        Ok(())
    }

    /// Cancels those that are no longer wanted, and deletes finished ones past the limits.
    async fn prune_builders(&mut self) -> Result<(), Failure> {
        let builders = &self.term.builders;
        let build = self.spec.build.as_ref();
        let current = self.status.build.as_ref().and_then(|stage| stage.resource_ref.clone());
        let is_result_saved = self
            .saved
            .build
            .as_ref()
            .is_some_and(|stage| stage.progress.state.is_final());
        let mut room_for_failed = build.and_then(|build| build.failed_builds_history_limit).unwrap_or(1);
        let mut room_for_successful = build
            .and_then(|build| build.successful_builds_history_limit)
            .unwrap_or(0);

        let mut all = builders.children(self.function);
        all.sort_by_key(|builder| Reverse(builder.meta.created()));
        for builder in all {
            let state = builder.status.progress.state;
            let is_current = builder.meta.name == current;
            if !state.is_final() {
                let is_cancelled = builder.spec.as_ref().is_ok_and(|spec| spec.state.is_some());
                if !is_current && !is_cancelled {
                    builders
                        .patch(&builder.meta, json!({"spec": {"state": "Cancelled"}}))
                        .await?;
                }
                continue;
            }
            if is_current && !is_result_saved {
                continue;
            }
            let room = match state {
                State::Succeeded => &mut room_for_successful,
                _ => &mut room_for_failed,
            };
            let expiry = deadline(&builder.meta, build.and_then(|build| build.builder_max_age));
            if *room == 0 || has_passed(expiry) {
                builders.delete(&builder.meta).await?;
            } else {
                *room -= 1;
                self.next = self.next.min(expiry.map_or(Next::Done, Next::at));
            }
        }
        Ok(())
    }
}
