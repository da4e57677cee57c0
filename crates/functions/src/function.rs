//! A Function: its build, its Serving and its route, each a step behind the status that names them.

mod build;
mod publish;
mod rollout;
pub(crate) mod triggers;

use kube::api::ObjectMeta;
use portico_api::{
    Kind, Labels, NamespacedName,
    function::{
        FunctionSpec,
        status::{FunctionStatus, Progress, Stage, State},
    },
};
use portico_reconcile::{Failure, Meta, Next, Stored};
use serde_json::{Value, json};

use crate::{FUNCTION_LABEL, Term, kinds::Function, pod_spec::Fields};

/// One pass over one Function.
struct Pass<'a> {
    term: &'a Term<'a>,
    function: &'a Meta,
    spec: &'a FunctionSpec,
    written: &'a Value,
    /// As stored. Children are made and deleted by this one.
    saved: &'a FunctionStatus,
    status: FunctionStatus,
    next: Next,
}

impl Term<'_> {
    pub(crate) async fn reconcile_function(&self, function: &Stored<Function>) -> Result<Next, Failure> {
        let saved = &function.status;
        let mut pass = Pass {
            term: self,
            function: &function.meta,
            spec: function
                .spec
                .as_ref()
                .map_err(|cause| Failure::Refused(cause.clone()))?,
            written: &function.written,
            saved,
            status: saved.clone(),
            next: Next::Done,
        };
        pass.status.observed_generation = function.meta.generation();
        pass.build().await?;
        pass.roll_out().await?;
        let have_requests_moved = pass.publish().await?;
        let have_events_moved = pass.provide_triggers().await?;
        pass.retire(have_requests_moved && have_events_moved).await?;
        if self.functions.set_status(function, &pass.status).await? {
            pass.announce("Build", &saved.build, &pass.status.build).await;
            pass.announce("Serving", &saved.serving, &pass.status.serving).await;
            pass.announce_triggers().await;
        }
        Ok(pass.next)
    }

    pub(crate) fn mark_functions_on(&self, gateway: &NamespacedName) {
        for function in self.functions.all() {
            let named = function.spec.as_ref().ok().and_then(FunctionSpec::gateway_ref);
            let used = named.or(self.shared.options.default_gateway.as_ref());
            if used.is_some_and(|used| used.target() == *gateway) {
                self.queue.mark(function.meta.key().of_kind(Kind::Function));
            }
        }
    }
}

impl Pass<'_> {
    fn metadata(&self, name: &str) -> ObjectMeta {
        let labels = Labels::from([(FUNCTION_LABEL.into(), self.function.name().into())]);
        self.function.child(Kind::Function, name, labels)
    }

    async fn announce(&self, action: &str, before: &Option<Stage>, after: &Option<Stage>) {
        let Some(Stage { progress, .. }) = after else {
            return;
        };
        if before
            .as_ref()
            .is_some_and(|before| before.progress.state == progress.state)
        {
            return;
        }
        let reason = match progress.state {
            State::Created | State::Skipped => return,
            State::Building => "BuildStarted".into(),
            State::Succeeded => "BuildCompleted".into(),
            State::Starting | State::Running => progress.state.name().into(),
            State::Canceled | State::Failed | State::Timeout => format!("{action}{}", progress.state.name()),
        };
        self.term
            .announce(Kind::Function, self.function, action, &reason, progress)
            .await;
    }

    /// Starts a stage over. The version keeps the new child's name apart from that of an earlier one for the same spec.
    fn restart(&self, stage: &mut Stage, infix: &str, hash: String) {
        let salted = hash_of(&json!([self.function.uid, self.function.resource_version, hash]));
        let stem = format!("{:.36}", self.function.name());
        stage.resource_ref = Some(format!("{}{infix}-{salted:.10}", stem.trim_end_matches('-')));
        stage.progress = Progress::default();
        stage.resource_hash = Some(hash);
        stage.build_duration = None;
    }

    fn note_refusal(&mut self, stage: &mut Stage, cause: String) {
        stage.progress = Progress::because(State::Created, "CreationFailure", cause);
        self.next = Next::Retry;
    }

    /// A child's spec: one block of the Function's as it was written, with some of the fields around it.
    fn child_spec(&self, block: &str, fields: &[&str]) -> Fields {
        let block = self.written.get(block).and_then(Value::as_object);
        let mut spec = block.cloned().unwrap_or_default();
        for field in fields {
            if let Some(value) = self.written.get(field) {
                spec.insert((*field).into(), value.clone());
            }
        }
        spec
    }
}

/// Of the spec as the user wrote it, so that no release of ours changes it and starts a rollout.
fn hash_of(spec: &Value) -> String {
    let mut spec = spec.clone();
    portico_reconcile::json::drop_nulls(&mut spec);
    spec.sort_all_objects();
    format!("{:016x}", portico_ir::digest(spec.to_string().as_bytes()) >> 64)
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_hash_is_that_of_sorted_json_and_must_never_change() {
        // The start of `printf '{"a":{"c":1},"image":"i"}' | sha256sum`.
        assert_eq!(
            super::hash_of(&serde_json::json!({"image": "i", "a": {"c": 1, "b": null}})),
            "bd08a332075cf352"
        );
    }
}
