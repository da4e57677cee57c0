//! A Function: its build, its Serving and its route, each a step behind the status that names them.

mod build;
mod publish;
mod rollout;

use std::sync::Arc;

use portico_api::{
    Kind, NamespacedName,
    function::{
        FunctionSpec,
        status::{FunctionStatus, Stage, State},
    },
};
use portico_reconcile::{
    Failure, Next,
    json::{child_of, name_of, text},
};
use serde_json::{Value, json};

use crate::{FUNCTION_LABEL, Term, spec, status};

/// One pass over one Function.
struct Pass<'a> {
    term: &'a Term<'a>,
    function: &'a Value,
    spec: FunctionSpec,
    /// As stored. Children are made and deleted by this one.
    saved: FunctionStatus,
    status: FunctionStatus,
    next: Next,
}

impl Term<'_> {
    pub(crate) async fn reconcile_function(&self, function: Arc<Value>) -> Result<Next, Failure> {
        let (spec, saved) = (
            spec(&function).map_err(Failure::Refused)?,
            status::<FunctionStatus>(&function),
        );
        let mut pass = Pass {
            term: self,
            function: &function,
            spec,
            status: saved.clone(),
            saved,
            next: Next::Done,
        };
        pass.status.observed_generation = function["metadata"]["generation"].as_i64().unwrap_or_default();
        pass.build().await?;
        pass.roll_out().await?;
        let has_moved = pass.publish().await?;
        pass.retire(has_moved).await?;
        let Pass {
            saved, status, next, ..
        } = pass;
        if self.functions.set_status(&function, json!(status)).await? {
            for (action, before, after) in [
                ("Build", saved.build, status.build),
                ("Serving", saved.serving, status.serving),
            ] {
                let Some(after) =
                    after.filter(|after| before.is_none_or(|before| before.progress.state != after.progress.state))
                else {
                    continue;
                };
                let reason = match after.progress.state {
                    State::Created | State::Skipped => None,
                    State::Building => Some("BuildStarted".into()),
                    State::Succeeded => Some("BuildCompleted".into()),
                    state @ (State::Starting | State::Running) => Some(format!("{state:?}")),
                    state => Some(format!("{action}{state:?}")),
                };
                self.announce((Kind::Function, &function), action, reason.as_deref(), &after.progress)
                    .await;
            }
        }
        Ok(next)
    }

    pub(crate) fn mark_functions_on(&self, gateway: &NamespacedName) {
        let default = json!(self.shared.options.default_gateway);
        for function in self.functions.all() {
            let named = &function["spec"]["serving"]["triggers"]["http"]["route"]["gatewayRef"];
            let used = if named.is_null() { &default } else { named };
            if used["name"] == *gateway.name && used["namespace"] == *gateway.namespace {
                self.queue.mark(name_of(&function).of_kind(Kind::Function));
            }
        }
    }
}

impl Pass<'_> {
    fn name(&self) -> &str {
        text(&self.function["metadata"]["name"])
    }

    fn metadata(&self, name: &str) -> Value {
        child_of(
            self.function,
            Kind::Function,
            name,
            json!({FUNCTION_LABEL: self.name()}),
        )
    }

    fn local(&self, name: &str) -> NamespacedName {
        NamespacedName::new(name_of(self.function).namespace, name)
    }

    /// Starts a stage over. The version keeps the new child's name apart from that of an earlier one for the same spec.
    fn restart(&self, stage: &mut Stage, infix: &str, hash: String) {
        let salted = hash_of(&json!([
            self.function["metadata"]["uid"],
            self.function["metadata"]["resourceVersion"],
            hash
        ]));
        stage.resource_ref = Some(format!(
            "{}{infix}-{salted:.10}",
            format!("{:.36}", self.name()).trim_end_matches('-')
        ));
        (stage.progress, stage.resource_hash, stage.build_duration) = (Default::default(), Some(hash), None);
    }

    /// A child's spec: one block of the Function's, with some of the fields around it.
    fn child_spec(&self, block: &str, fields: &[&str]) -> Value {
        let mut spec = self.function["spec"][block].clone();
        fields
            .iter()
            .for_each(|field| spec[field] = self.function["spec"][field].clone());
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
