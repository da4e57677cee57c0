//! A Serving: a Deployment, its Service, and the policy that scales it.

mod dapr;
mod render;
mod template;

use std::sync::Arc;

use jiff::Timestamp;
use portico_api::{
    Kind,
    function::{
        ServingSpec,
        status::{Progress, ServingStatus, State},
    },
};
use portico_reconcile::{
    Failure, Next,
    json::{is_deleting, items, name_of, stamp, text},
};
use serde_json::{Value, json};

pub(crate) use self::dapr::is_called_over_http;
use crate::{SERVING_LABEL, Term, deadline, pods, spec, status};

/// An annotation: how many pods the Serving before this one had.
pub(crate) const INITIAL_REPLICAS: &str = "portico.dev/initial-replicas";

impl Term<'_> {
    pub(crate) async fn reconcile_serving(&self, serving: Arc<Value>) -> Result<Next, Failure> {
        let mut status: ServingStatus = status(&serving);
        let (before, name) = (status.progress.state, name_of(&serving).name.to_string());
        let spec = spec::<ServingSpec>(&serving);
        let limit = spec
            .as_ref()
            .ok()
            .and_then(|spec| deadline(&serving, spec.serving.timeout))
            .filter(|_| status.running_since.is_none());
        if before == State::Timeout {
            return self.deployments.sync(&serving, Vec::new()).await.map(|()| Next::Done);
        }
        let outcome = match &spec {
            Ok(spec) => self.run(&serving, spec, status.running_since.is_some()).await,
            Err(cause) => Ok(Progress::because(State::Failed, "InvalidSpec", cause)),
        };
        let mut next = limit.map_or(Next::Done, Next::at);
        status.progress = match outcome {
            Err(Failure::Refused(cause)) => {
                next = Next::Retry;
                Progress::because(State::Failed, "CreationFailure", cause)
            }
            outcome => outcome?,
        };
        match status.progress.state {
            State::Running => drop(status.running_since.get_or_insert_with(|| stamp(Timestamp::now()))),
            _ if limit.is_some_and(|limit| limit <= Timestamp::now()) => {
                let cause = status
                    .progress
                    .message
                    .map(|message| format!(": {message}"))
                    .unwrap_or_default();
                status.progress =
                    Progress::because(State::Timeout, "Timeout", format!("no pod was ready in time{cause}"));
            }
            // A pod that keeps failing is between two failures much of the time.
            State::Starting if before == State::Failed && !self.pods_of(&serving, SERVING_LABEL, &name).is_empty() => {
                return Ok(next);
            }
            // A CRD that is installed later brings no news of its own.
            State::Failed if status.progress.reason.as_deref() == Some(dapr::NOT_INSTALLED) => next = Next::Retry,
            _ => {}
        }
        status.resource_ref = ["deployment", "service"].map(|kind| (kind.into(), name.clone())).into();
        (status.phase, status.url) = ("Serving".into(), Some(name));
        if self.servings.set_status(&serving, json!(status)).await? && status.progress.state != before {
            self.announce(
                (Kind::Serving, &serving),
                "Serving",
                Some(&format!("{:?}", status.progress.state)),
                &status.progress,
            )
            .await;
        }
        Ok(next)
    }

    async fn run(&self, serving: &Value, spec: &ServingSpec, has_run: bool) -> Result<Progress, Failure> {
        let failed = |reason, cause: String| Ok(Progress::because(State::Failed, reason, cause));
        if let Err(cause) = self.forbidden(serving).and_then(|()| template::check(&spec.serving)) {
            return failed("InvalidTemplate", cause);
        }
        let dapr = match dapr::plan(serving, spec) {
            Ok(dapr) if dapr.is_enabled && !self.components.is_installed() => {
                return failed(
                    dapr::NOT_INSTALLED,
                    "this function needs Dapr, and the cluster lacks Dapr's CRD components.dapr.io".into(),
                );
            }
            Ok(dapr) => dapr,
            Err(cause) => return failed("InvalidSpec", cause),
        };
        self.components.sync(serving, dapr.components.clone()).await?;
        self.services.apply(render::service(serving, spec)).await?;
        let mut deployment = self.deployments.apply(render::deployment(serving, spec, &dapr)).await?;
        let initial = if has_run || spec.serving.http().is_none() {
            1
        } else {
            render::initial_replicas(serving, spec)
        };
        if initial > 1 && deployment["spec"]["replicas"].as_u64() < Some(initial) {
            deployment = self
                .deployments
                .patch(&deployment, json!({"spec": {"replicas": initial}}))
                .await?;
        }
        let (trouble, ready) = (
            self.trouble(serving, &deployment),
            deployment["status"]["readyReplicas"].as_u64(),
        );
        // It takes the traffic with as many pods as its predecessor had, or with those that can be had.
        let is_ready = ready >= Some(if trouble.is_some() { 1 } else { initial });
        // It is scaled only once it has run, or a slow start could be taken for idleness.
        let policy = match render::policy(serving, spec).filter(|_| is_ready || has_run) {
            Some(policy) => Some(self.policies.apply(policy).await?),
            None => None,
        };
        // Traffic may come only when the proxies know to hold it.
        if let Some(verdict) = policy
            .as_ref()
            .map(|policy| &policy["status"]["ancestors"][0]["conditions"][0])
        {
            match text(&verdict["reason"]) {
                "Invalid" => {
                    return failed(
                        "InvalidSpec",
                        text(&verdict["message"]).replace("spec.scaleToZero", "scaleOptions"),
                    );
                }
                reason if reason != "Accepted" && !has_run => return Ok(Progress::of(State::Starting)),
                _ => {}
            }
        }
        Ok(trouble
            .filter(|_| !is_ready)
            .unwrap_or(Progress::of(if is_ready || has_run {
                State::Running
            } else {
                State::Starting
            })))
    }

    fn trouble(&self, serving: &Value, deployment: &Value) -> Option<Progress> {
        let mut pods = self.pods_of(serving, SERVING_LABEL, &name_of(serving).name);
        pods.retain(|pod| !is_deleting(pod));
        let refusal = items(&deployment["status"]["conditions"])
            .iter()
            .find(|c| c["type"] == "ReplicaFailure" && c["status"] == "True");
        // The message begins with a pod's random name, which would make each attempt a change of status.
        let refusal = refusal
            .map(|condition| text(&condition["message"]))
            .map(|message| message.split_once("\" ").map_or(message, |(_, cause)| cause));
        let is = |holder: &'_ Value, reason: &str| {
            items(&holder["status"]["conditions"])
                .iter()
                .find(|c| c["reason"] == reason)
                .map(|found| Progress::because(State::Failed, reason, text(&found["message"])))
        };
        pods::stuck(&pods)
            .or(refusal.map(|cause| Progress::because(State::Failed, "PodNotCreated", format!("a pod {cause}"))))
            .or_else(|| pods.iter().find_map(|pod| is(pod, "Unschedulable")))
            .or_else(|| is(deployment, "ProgressDeadlineExceeded"))
    }
}
