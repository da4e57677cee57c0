//! What came of a build's Job. Each container reports with lines of `key=value` in its termination message.

use k8s_openapi::api::{
    batch::v1::Job,
    core::v1::{ContainerStateTerminated, Pod},
};
use portico_api::function::{
    Runtime,
    status::{BuilderStatus, Commit, Output, Progress, Source, State},
};

use super::job::Purpose;
use crate::pods::{self, Pods};

pub(super) enum Outcome {
    Detected(Runtime),
    Built {
        digest: String,
        commit: Commit,
        warning: Option<String>,
    },
    Failed {
        reason: &'static str,
        message: String,
    },
}

impl Outcome {
    fn failed(reason: &'static str, message: impl Into<String>) -> Self {
        Self::Failed {
            reason,
            message: message.into(),
        }
    }

    pub fn record_in(self, status: &mut BuilderStatus) {
        match self {
            Self::Detected(runtime) => status.runtime = Some(runtime),
            Self::Built {
                digest,
                commit,
                warning,
            } => {
                status.progress = match warning {
                    Some(warning) => Progress::because(State::Succeeded, "Warning", warning),
                    None => Progress::of(State::Succeeded),
                };
                status.output = Some(Output { digest });
                status.sources = vec![Source {
                    name: "default".into(),
                    git: commit,
                }];
            }
            Self::Failed { reason, message } => status.progress = Progress::because(State::Failed, reason, message),
        }
    }

    /// `None` while it is running.
    pub fn of(job: &Job, pods: &Pods, purpose: Purpose) -> Option<Self> {
        for pod in pods {
            match pod.status.as_ref().and_then(|status| status.phase.as_deref()) {
                Some("Succeeded") if purpose == Purpose::Detection => return Some(detection(pod)),
                Some("Succeeded") => return Some(success(pod)),
                Some("Failed") => return Some(Outcome::failed("StepFailed", why_failed(pod))),
                _ => {}
            }
        }
        let mut conditions = job.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let has_ended =
            conditions.any(|found| matches!(&*found.type_, "Failed" | "Complete") && found.status == "True");
        (has_ended && pods.is_empty()).then(|| Outcome::failed("PodDeleted", "the build's pod was deleted"))
    }
}

/// With the container's name.
fn endings(pod: &Pod) -> impl Iterator<Item = (&str, &ContainerStateTerminated)> {
    pods::containers(pod).filter_map(|container| {
        let ending = container.state.as_ref()?.terminated.as_ref()?;
        Some((&*container.name, ending))
    })
}

fn why_failed(pod: &Pod) -> String {
    match endings(pod).find(|(_, ending)| ending.exit_code != 0) {
        Some((name, ending)) => match result(pod, "warning") {
            Some(warning) => format!("step {name}: {}\nEarlier, {warning}", pods::ending(ending)),
            None => format!("step {name}: {}", pods::ending(ending)),
        },
        None => pod
            .status
            .as_ref()
            .and_then(|status| status.message.clone())
            .unwrap_or_default(),
    }
}

fn detection(pod: &Pod) -> Outcome {
    match Runtime::parse(&result(pod, "runtime").unwrap_or_default()) {
        Ok(runtime) => Outcome::Detected(runtime),
        Err(_) => Outcome::failed("NoRuntime", "the step that finds the runtime reported none"),
    }
}

fn success(pod: &Pod) -> Outcome {
    let Some(digest) = result(pod, "digest").filter(|digest| is_digest(digest)) else {
        return Outcome::failed("NoDigest", "the strategy reported no digest");
    };
    let commit = Commit {
        commit_sha: result(pod, "commitSha"),
        commit_author: result(pod, "commitAuthor"),
        branch_name: result(pod, "branchName"),
    };
    Outcome::Built {
        digest,
        commit,
        warning: result(pod, "warning"),
    }
}

fn result(pod: &Pod, key: &str) -> Option<String> {
    // The last step's word counts, since an earlier one may have run the author's code.
    let endings: Vec<_> = endings(pod).collect();
    let messages = endings.iter().rev().filter_map(|(_, ending)| ending.message.as_deref());
    let mut lines = messages.flat_map(str::lines);
    let value = lines.find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
    (!value.is_empty()).then(|| format!("{value:.200}"))
}

fn is_digest(text: &str) -> bool {
    let hex = text.strip_prefix("sha256:");
    hex.is_some_and(|hex| hex.len() == 64 && hex.bytes().all(|digit| digit.is_ascii_hexdigit()))
}
