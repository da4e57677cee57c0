//! A Builder: one Job, and what came of it. A finished state is final.

mod job;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use portico_api::{
    Kind, NamespacedName,
    function::{
        BuilderSpec,
        status::{BuilderStatus, Commit, Output, Progress, Source, State},
    },
};
use portico_reconcile::{
    Failure, Next,
    json::{items, label_value, name_of, text, time},
};
use serde_json::{Value, json};

use crate::{BUILDER_LABEL, Term, deadline, pods, spec, status};

/// A Job reports a pod that is refused only in an Event, so it is given this long to get one.
const POD_CREATION: portico_api::policy::Duration = portico_api::policy::Duration { millis: 30_000 };

pub(crate) const DISABLED: &str = "the administrator has not set functions.builds.enabled";

impl Term<'_> {
    pub(crate) async fn reconcile_builder(&self, builder: Arc<Value>) -> Result<Next, Failure> {
        let mut status: BuilderStatus = status(&builder);
        let before = status.progress.state;
        if before.is_final() {
            return Ok(Next::Done);
        }
        let next;
        (status.progress, next) = match self.build(&builder, &mut status).await {
            Err(Failure::Refused(cause)) => (Progress::because(State::Failed, "InvalidBuild", cause), Next::Done),
            outcome => outcome?,
        };
        status.phase = "Build".into();
        if status.progress.state.is_final() {
            let age = time(&builder["metadata"]["creationTimestamp"])
                .map(|created| Timestamp::now().as_second() - created.as_second());
            status.build_duration = age.map(|seconds| format!("{seconds}s"));
        }
        if self.builders.set_status(&builder, json!(status)).await? && status.progress.state != before {
            let reason = match status.progress.state {
                State::Created => None,
                State::Building => Some("Started".into()),
                State::Succeeded => Some("Completed".into()),
                other => Some(format!("{other:?}")),
            };
            self.announce((Kind::Builder, &builder), "Build", reason.as_deref(), &status.progress)
                .await;
        }
        Ok(next)
    }

    async fn build(&self, builder: &Value, status: &mut BuilderStatus) -> Result<(Progress, Next), Failure> {
        let spec: BuilderSpec = spec(builder).map_err(Failure::Refused)?;
        let name = name_of(builder);
        let job = self.jobs.children(builder).pop();
        let mut pods = self.pods_of(builder, BUILDER_LABEL, label_value(&name.name));
        pods.retain(|pod| pod["metadata"]["labels"]["job-name"] == job::name(builder));
        if let Some(progress) = job.as_ref().and_then(|job| outcome(job, &pods, status)) {
            return Ok((progress, Next::Done));
        }
        let (limit, patience) = (
            deadline(builder, spec.build.timeout),
            job.as_ref().and_then(|job| deadline(job, Some(POD_CREATION))),
        );
        let has_no_pod = job.as_ref().is_some_and(|job| {
            ["active", "succeeded", "failed"]
                .iter()
                .all(|count| job["status"][count].is_null())
        });
        let has_passed = |time: Option<Timestamp>| time.is_some_and(|time| time <= Timestamp::now());
        let stop = if spec.state.is_some() {
            Some(Progress::because(
                State::Canceled,
                "Canceled",
                "the build was cancelled",
            ))
        } else if has_passed(limit) {
            Some(Progress::because(
                State::Timeout,
                "Timeout",
                "the build took longer than its timeout",
            ))
        } else if has_no_pod && pods.is_empty() && has_passed(patience) {
            Some(Progress::because(
                State::Failed,
                "PodNotCreated",
                "the Job got no pod; its Events say why, such as a quota or the Pod Security level",
            ))
        } else {
            pods::stuck(&pods)
        };
        if let Some(progress) = stop {
            self.jobs.sync(builder, Vec::new()).await?;
            // Its successor starts when this one has finished, and two must not push at once.
            let is_running = progress.state == State::Canceled && !pods.is_empty();
            return Ok((if is_running { status.progress.clone() } else { progress }, Next::Done));
        }
        let next = [limit, patience.filter(|_| has_no_pod)]
            .into_iter()
            .flatten()
            .min()
            .map_or(Next::Done, Next::at);
        if job.is_none() {
            let wanted = self
                .forbidden(builder)
                .and_then(|()| job::render(builder, &spec, self.strategy(&spec)?))
                .map_err(Failure::Refused)?;
            for secret in spec
                .image
                .image_credentials
                .iter()
                .chain(&spec.build.src_repo.credentials)
            {
                if self
                    .secrets
                    .fetch(&NamespacedName::new(name.namespace.clone(), secret.name.clone()))
                    .await?
                    .is_none()
                {
                    let waiting = Progress::because(
                        State::Created,
                        "SecretNotFound",
                        format!("waiting for Secret {}", secret.name),
                    );
                    return Ok((waiting, next.min(Next::After(Duration::from_secs(3)))));
                }
            }
            self.jobs.apply(wanted).await?;
        }
        status.resource_ref = [("job".into(), job::name(builder))].into();
        Ok((Progress::of(State::Building), next))
    }

    fn strategy(&self, spec: &BuilderSpec) -> Result<&Value, String> {
        let (all, name) = (
            self.shared.options.strategies.as_ref().ok_or(DISABLED)?,
            spec.build.strategy.as_deref().unwrap_or("dockerfile"),
        );
        let known = || all.keys().map(|name| &**name).collect::<Vec<_>>().join(", ");
        all.get(name)
            .ok_or_else(|| format!("there is no strategy {name}; the administrator has set up: {}", known()))
    }
}

/// `None` while it is running. Each container reports with lines of `key=value` in its termination message.
fn outcome(job: &Value, pods: &[Arc<Value>], status: &mut BuilderStatus) -> Option<Progress> {
    let ended = pods
        .iter()
        .find(|pod| matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"));
    let Some(pod) = ended else {
        let has_ended = items(&job["status"]["conditions"])
            .iter()
            .any(|c| (c["type"] == "Failed" || c["type"] == "Complete") && c["status"] == "True");
        return (has_ended && pods.is_empty())
            .then(|| Progress::because(State::Failed, "PodDeleted", "the build's pod was deleted"));
    };
    let endings =
        || pods::containers(pod).map(|container| (text(&container["name"]), &container["state"]["terminated"]));
    if pod["status"]["phase"] == "Failed" {
        let failed = endings().find(|(_, ending)| ending["exitCode"].as_i64().is_some_and(|code| code != 0));
        let message = failed.map_or_else(
            || text(&pod["status"]["message"]).into(),
            |(name, ending)| format!("step {name}: {}", pods::ending(ending)),
        );
        return Some(Progress::because(State::Failed, "StepFailed", message));
    }
    let result = |key: &str| {
        let mut lines = endings().flat_map(|(_, ending)| text(&ending["message"]).lines());
        lines
            .find_map(|line| line.strip_prefix(key)?.strip_prefix('='))
            .filter(|value| !value.is_empty())
            .map(|value| format!("{value:.200}"))
    };
    let is_digest = |digest: &String| {
        digest
            .strip_prefix("sha256:")
            .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
    };
    let Some(digest) = result("digest").filter(is_digest) else {
        return Some(Progress::because(
            State::Failed,
            "NoDigest",
            "the strategy reported no digest",
        ));
    };
    let git = Commit {
        commit_sha: result("commitSha"),
        commit_author: result("commitAuthor"),
        branch_name: result("branchName"),
    };
    (status.output, status.sources) = (
        Some(Output { digest }),
        vec![Source {
            name: "default".into(),
            git,
        }],
    );
    Some(Progress::of(State::Succeeded))
}
