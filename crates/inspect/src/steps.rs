//! Matches, policies and filters in words.

use portico_ir::{self as ir, Name, PathMatch, ValueMatch};
use portico_server::inspect::StepDescription;
use serde::Serialize;

use crate::conceal::{self, HIDDEN, Values};

#[derive(Serialize)]
pub struct Step {
    /// The field of a FilterPolicy or a rule, or the type of a filter.
    pub kind: &'static str,
    pub detail: String,
    #[serde(skip)]
    pub(crate) concealed_detail: String,
    pub policy: Option<Name>,
    /// For an Ingress, the annotations or the keys of the ConfigMap that the step is from.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub annotations: Vec<String>,
    /// Whether it could refuse the request, and is taken to let it pass.
    pub assumed: bool,
}

impl From<&StepDescription> for Step {
    fn from(step: &StepDescription) -> Self {
        Self {
            kind: step.name,
            detail: step.detail.clone(),
            concealed_detail: step.detail_without_values.clone(),
            policy: step.policy.clone(),
            annotations: Vec::new(),
            assumed: step.is_assumed,
        }
    }
}

pub(crate) fn describe_match(spec: &ir::Match, values: Values) -> String {
    let value = |value: &ValueMatch| match value {
        ValueMatch::Exact(text) => format!("= {text}"),
        ValueMatch::Regex(pattern) => format!("~ {pattern}"),
    };
    let mut parts = vec![match &spec.path {
        PathMatch::Exact(path) => format!("path = {path}"),
        PathMatch::Prefix(path) => format!("prefix {}", if path.is_empty() { "/" } else { path }),
        PathMatch::Regex(pattern) => format!("path ~ {pattern}"),
    }];
    parts.extend(spec.method.iter().map(|method| format!("method {method}")));
    for (name, wanted) in &spec.headers {
        parts.push(match values {
            Values::Concealed if !conceal::is_harmless_match(name) => format!("header {name} {HIDDEN}"),
            _ => format!("header {name} {}", value(wanted)),
        });
    }
    for (name, wanted) in &spec.query {
        parts.push(match values {
            Values::Concealed => format!("query {name} {HIDDEN}"),
            Values::Shown => format!("query {name} {}", value(wanted)),
        });
    }
    if let Some(grpc) = &spec.grpc {
        let named = [("service", &grpc.service), ("method", &grpc.method)]
            .map(|(part, wanted)| wanted.as_ref().map(|wanted| format!(" {part} {}", value(wanted))));
        parts.push(format!("gRPC{}", named.into_iter().flatten().collect::<String>()));
    }
    parts.join(", ")
}

/// The filters in the order in which the proxy runs them, with the rule's settings where the request is forwarded.
pub(crate) fn of_rule(filters: &[StepDescription], action: &ir::Action) -> Vec<Step> {
    let (request, response) = filters.split_at(filters.partition_point(|filter| !filter.phase.is_for_response()));
    let mut steps: Vec<Step> = request.iter().map(Step::from).collect();
    if let Some(session) = &action.session {
        steps.push(setting("sessionPersistence", session.name.to_string()));
    }
    if let Some(millis) = action.request_timeout_ms {
        steps.push(setting("timeouts.request", format!("{millis} ms")));
    }
    if let Some(millis) = action.backend_timeout_ms {
        steps.push(setting("timeouts.backendRequest", format!("{millis} ms")));
    }
    if let Some(retry) = &action.retry {
        steps.push(setting(
            "retry",
            format!("{} times, on {:?}", retry.attempts, retry.codes),
        ));
    }
    steps.extend(response.iter().map(Step::from));
    steps
}

pub(crate) fn setting(kind: &'static str, detail: String) -> Step {
    Step {
        kind,
        concealed_detail: detail.clone(),
        detail,
        policy: None,
        annotations: Vec::new(),
        assumed: false,
    }
}
