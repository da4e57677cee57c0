//! Matches, policies and filters in words.

use portico_ir::{
    self as ir, Filter, Name, PathMatch, PathModifier, ValueMatch,
    policy::{Policy, RateKey},
};
use serde::Serialize;

#[derive(Serialize)]
pub struct Step {
    /// The field of a FilterPolicy or a rule, or the type of a filter.
    pub kind: &'static str,
    pub detail: String,
    pub policy: Option<Name>,
    /// Whether it could refuse the request, and is taken to let it pass.
    pub assumed: bool,
}

fn step(kind: &'static str, detail: impl ToString) -> Step {
    Step {
        kind,
        detail: detail.to_string(),
        policy: None,
        assumed: kind == "ExternalAuth",
    }
}

pub(crate) fn describe_match(spec: &ir::Match) -> String {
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
    parts.extend(
        spec.headers
            .iter()
            .map(|(name, wanted)| format!("header {name} {}", value(wanted))),
    );
    parts.extend(
        spec.query
            .iter()
            .map(|(name, wanted)| format!("query {name} {}", value(wanted))),
    );
    if let Some(grpc) = &spec.grpc {
        let named = [("service", &grpc.service), ("method", &grpc.method)]
            .map(|(part, wanted)| wanted.as_ref().map(|wanted| format!(" {part} {}", value(wanted))));
        parts.push(format!("gRPC{}", named.into_iter().flatten().collect::<String>()));
    }
    parts.join(", ")
}

/// A backend's name in the IR goes on with its protocol.
pub(crate) fn service(backend: &str) -> &str {
    backend.split(' ').next().unwrap_or_default()
}

pub(crate) fn of_filter(filter: &Filter) -> Step {
    let headers = |spec: &ir::HeaderModifier| {
        let pairs = [("set", &spec.set), ("add", &spec.add)]
            .map(|(verb, pairs)| pairs.iter().map(move |(name, value)| format!("{verb} {name}: {value}")));
        spec.remove
            .iter()
            .map(|name| format!("remove {name}"))
            .chain(pairs.into_iter().flatten())
            .collect::<Vec<_>>()
            .join("; ")
    };
    let target = |hostname: &Option<Name>, path: &Option<PathModifier>| {
        let path = path.as_ref().map(|path| match path {
            PathModifier::Full(path) => format!("path {path}"),
            PathModifier::Prefix(prefix) => format!("prefix {prefix}/"),
        });
        hostname
            .iter()
            .map(|hostname| format!("host {hostname}"))
            .chain(path)
            .collect::<Vec<_>>()
            .join(", ")
    };
    match filter {
        Filter::RequestHeaders(spec) => step("RequestHeaderModifier", headers(spec)),
        Filter::ResponseHeaders(spec) => step("ResponseHeaderModifier", headers(spec)),
        Filter::Redirect(spec) => step(
            "RequestRedirect",
            format!("{} {}", spec.status, target(&spec.hostname, &spec.path)).trim_end(),
        ),
        Filter::Rewrite(spec) => step("URLRewrite", target(&spec.hostname, &spec.path)),
        Filter::Mirror(spec) => step(
            "RequestMirror",
            format!(
                "{} of {} to {}",
                spec.numerator,
                spec.denominator,
                service(&spec.backend)
            ),
        ),
        Filter::Cors(spec) => step("CORS", spec.origins.join(", ")),
        Filter::ExternalAuth(spec) => step("ExternalAuth", service(&spec.backend)),
    }
}

/// In the order in which they run. `policies` has the least specific first, and `None` for one that is broken.
pub(crate) fn of_rule(policies: &[(&Name, Option<&Policy>)], filters: &[&Filter], action: &ir::Action) -> Vec<Step> {
    let all = |kind, assumed, detail: &dyn Fn(&Policy) -> Option<String>| -> Vec<Step> {
        let of = |(name, policy): &(&Name, Option<&Policy>)| {
            Some(Step {
                kind,
                detail: detail((*policy)?)?,
                policy: Some((*name).clone()),
                assumed,
            })
        };
        policies.iter().filter_map(of).collect()
    };
    let last = |kind, assumed, detail: &dyn Fn(&Policy) -> Option<String>| all(kind, assumed, detail).pop();
    let broken = policies.iter().filter(|(_, policy)| policy.is_none());
    let mut steps: Vec<_> = broken
        .map(|(name, _)| Step {
            policy: Some((*name).clone()),
            ..step("invalid", "see the policy's status")
        })
        .collect();
    let rate_limit = || {
        last("rateLimit", true, &|policy| {
            policy
                .rate_limit
                .as_ref()
                .map(|limit| format!("burst {}, by {:?}", limit.burst, limit.key))
        })
    };
    let limit = policies
        .iter()
        .rev()
        .find_map(|(_, policy)| (*policy)?.rate_limit.as_ref());
    let needs_identity = limit.is_some_and(|limit| matches!(limit.key, RateKey::Header(_) | RateKey::Claim(_)));
    steps.extend(all("ipAccess", false, &|policy| {
        (!policy.allow.is_empty() || !policy.deny.is_empty()).then(String::new)
    }));
    steps.extend(rate_limit().filter(|_| !needs_identity));
    steps.extend(all("csrf", false, &|policy| {
        policy.csrf.as_ref().map(|origins| origins.join(", "))
    }));
    steps.extend(last("bodyLimit", true, &|policy| {
        policy.body_limit.map(|bytes| format!("{bytes} bytes"))
    }));
    let mut logins = all("basicAuth", true, &|policy| {
        policy.basic_auth.as_ref().map(|auth| format!("realm {}", auth.realm))
    });
    logins.extend(all("jwt", true, &|policy| {
        policy
            .jwt
            .iter()
            .map(|provider| provider.issuer.to_string())
            .reduce(|all, next| all + ", " + &next)
    }));
    logins.sort_by_key(|login| {
        policies
            .iter()
            .position(|(name, _)| Some(*name) == login.policy.as_ref())
    });
    steps.extend(logins.into_iter().chain(rate_limit().filter(|_| needs_identity)));
    steps.extend(all("opa", true, &|policy| {
        policy.opa.as_ref().map(|opa| opa.url.authority.to_string())
    }));
    steps.extend(last("directResponse", false, &|policy| {
        policy.direct_response.as_ref().map(|direct| direct.status.to_string())
    }));
    let (late, early): (Vec<_>, Vec<_>) = filters
        .iter()
        .copied()
        .partition(|filter| matches!(filter, Filter::ResponseHeaders(_)));
    steps.extend(early.into_iter().map(of_filter));
    steps.extend(last("regexRewrite", false, &|policy| {
        policy
            .regex_rewrite
            .as_ref()
            .map(|(from, to)| format!("{from} to {to}"))
    }));
    steps.extend(
        action
            .session
            .iter()
            .map(|session| step("sessionPersistence", &session.name)),
    );
    steps.extend(
        action
            .request_timeout_ms
            .map(|millis| step("timeouts.request", format!("{millis} ms"))),
    );
    steps.extend(
        action
            .backend_timeout_ms
            .map(|millis| step("timeouts.backendRequest", format!("{millis} ms"))),
    );
    steps.extend(
        action
            .retry
            .iter()
            .map(|retry| step("retry", format!("{} times, on {:?}", retry.attempts, retry.codes))),
    );
    steps.extend(late.into_iter().map(of_filter));
    steps.extend(last("compression", false, &|policy| {
        policy.compression.as_ref().map(|spec| format!("{:?}", spec.codings))
    }));
    steps
}
