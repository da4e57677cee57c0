//! A Builder: its Job, and what came of it. A Job that finds the runtime may come first. A finished state is final.

mod job;
mod outcome;

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::batch::v1::Job;
use portico_api::{
    Kind, Name,
    function::{
        BuilderSpec,
        logins::{Logins, SECRET_KEY},
        status::{BuilderStatus, Progress, State},
    },
    policy,
};
use portico_reconcile::{Failure, Meta, Next, Stored, label_value};
use serde_json::Value;

use self::{job::Purpose, outcome::Outcome};
use crate::{BUILDER_LABEL, Term, deadline, has_passed, kinds::Builder, pods};

/// A Job reports a pod that is refused only in an Event, so it is given this long to get one.
const POD_CREATION: policy::Duration = policy::Duration { millis: 30_000 };
const SECRET_CHECKS: Duration = Duration::from_secs(3);

impl Term<'_> {
    pub(crate) async fn reconcile_builder(&self, builder: &Stored<Builder>) -> Result<Next, Failure> {
        let before = builder.status.progress.state;
        if before.is_final() {
            return Ok(Next::Done);
        }
        let mut status = builder.status.clone();
        let next = match self.build(builder, &mut status).await {
            Err(Failure::Refused(cause)) => {
                status.progress = Progress::because(State::Failed, "InvalidBuild", cause);
                Next::Done
            }
            outcome => outcome?,
        };
        status.phase = "Build".into();
        let state = status.progress.state;
        if state.is_final()
            && let Some(created) = builder.meta.created()
        {
            let seconds = Timestamp::now().as_second() - created.as_second();
            status.build_duration = Some(format!("{seconds}s"));
        }
        let has_changed = self.builders.set_status(builder, &status).await?;
        if has_changed && state != before && state != State::Created {
            let reason = match state {
                State::Building => "Started",
                State::Succeeded => "Completed",
                other => other.name(),
            };
            self.announce(Kind::Builder, &builder.meta, "Build", reason, &status.progress)
                .await;
        }
        Ok(next)
    }

    async fn build(&self, builder: &Stored<Builder>, status: &mut BuilderStatus) -> Result<Next, Failure> {
        let spec = builder.spec.as_ref().map_err(|cause| Failure::Refused(cause.clone()))?;
        let builder = &builder.meta;
        let purpose = Purpose::of(&spec.build, status.runtime);
        let job_name = job::name(builder, purpose);
        let job = self
            .jobs
            .children(builder)
            .into_iter()
            .find(|job| job.meta.name() == job_name);
        let mut pods = self.pods_of(builder, BUILDER_LABEL, label_value(builder.name()));
        pods.retain(|pod| pod.meta.label("job-name") == Some(&job_name));
        if let Some(outcome) = job.as_ref().and_then(|job| Outcome::of(job, &pods, purpose)) {
            outcome.record_in(status);
            return Ok(Next::Done);
        }

        let timeout = deadline(builder, spec.build.timeout);
        let podless = job.as_ref().filter(|job| !has_had_a_pod(job));
        let pod_deadline = podless.and_then(|job| deadline(&job.meta, Some(POD_CREATION)));
        let stop = if spec.state.is_some() {
            Some(Progress::because(
                State::Canceled,
                "Canceled",
                "the build was cancelled",
            ))
        } else if has_passed(timeout) {
            Some(Progress::because(
                State::Timeout,
                "Timeout",
                "the build took longer than its timeout",
            ))
        } else if pods.is_empty() && has_passed(pod_deadline) {
            let message = "the Job got no pod; its Events say why, such as a quota or the Pod Security level";
            Some(Progress::because(State::Failed, "PodNotCreated", message))
        } else {
            pods::stuck(&pods)
        };
        if let Some(progress) = stop {
            self.jobs.sync(builder, Vec::new()).await?;
            // Its successor starts when this one has finished, and two must not push at once.
            if progress.state != State::Canceled || pods.is_empty() {
                status.progress = progress;
            }
            return Ok(Next::Done);
        }

        let next = timeout
            .into_iter()
            .chain(pod_deadline)
            .min()
            .map_or(Next::Done, Next::at);
        if job.is_none() {
            self.may_make_pods_for(builder).map_err(Failure::Refused)?;
            let template = self.template(spec, purpose).map_err(Failure::Refused)?;
            let mut pod = job::pod(builder, spec, template).map_err(Failure::Refused)?;
            if let Some(secret) = self.missing_secret(builder, spec).await? {
                status.progress =
                    Progress::because(State::Created, "SecretNotFound", format!("waiting for Secret {secret}"));
                return Ok(next.min(Next::After(SECRET_CHECKS)));
            }
            if purpose == Purpose::Strategy
                && let Some(step) = &self.shared.options.credentials_step
                && self.credentials_lack_auth(builder, spec).await?
            {
                job::rewrite_credentials(&mut pod, step).map_err(Failure::Refused)?;
            }
            self.jobs.apply(job::render(builder, purpose, pod)).await?;
        }
        status.resource_ref = [("job".into(), job_name)].into();
        status.progress = Progress::of(State::Building);
        Ok(next)
    }

    async fn missing_secret<'a>(&self, builder: &Meta, spec: &'a BuilderSpec) -> Result<Option<&'a str>, Failure> {
        for secret in spec
            .image
            .image_credentials
            .iter()
            .chain(&spec.build.src_repo.credentials)
        {
            if self.secrets.fetch(&builder.neighbour(&secret.name)).await?.is_none() {
                return Ok(Some(&secret.name));
            }
        }
        Ok(None)
    }

    async fn credentials_lack_auth(&self, builder: &Meta, spec: &BuilderSpec) -> Result<bool, Failure> {
        let Some(reference) = &spec.image.image_credentials else {
            return Ok(false);
        };
        let secret = self.secrets.fetch(&builder.neighbour(&reference.name)).await?;
        let content = secret.as_ref().and_then(|secret| secret.data.as_ref()?.get(SECRET_KEY));
        Ok(content.is_some_and(|content| Logins::parse(&content.0).is_ok_and(|logins| logins.lacks_auth())))
    }

    fn template(&self, spec: &BuilderSpec, purpose: Purpose) -> Result<&Value, String> {
        let options = &self.shared.options;
        let disabled = options.why_disabled(&spec.build).unwrap_or_default();
        match purpose {
            Purpose::Detection => Ok(&options.source_builds.as_ref().ok_or(disabled)?.detection),
            Purpose::Source(runtime) => {
                let template = options.source_builds.as_ref().ok_or(disabled)?.runtimes.get(&runtime);
                template.ok_or_else(|| format!("the administrator has not set up the runtime {}", runtime.name()))
            }
            Purpose::Strategy => strategy(options.strategies.as_ref().ok_or(disabled)?, spec),
        }
    }
}

fn strategy<'a>(all: &'a BTreeMap<Name, Value>, spec: &BuilderSpec) -> Result<&'a Value, String> {
    let name = spec.build.strategy.as_deref().unwrap_or("dockerfile");
    all.get(name).ok_or_else(|| {
        let known: Vec<_> = all.keys().map(|name| &**name).collect();
        format!(
            "there is no strategy {name}; the administrator has set up: {}",
            known.join(", ")
        )
    })
}

fn has_had_a_pod(job: &Job) -> bool {
    let status = job.status.as_ref();
    status.is_some_and(|status| status.active.or(status.succeeded).or(status.failed).is_some())
}
