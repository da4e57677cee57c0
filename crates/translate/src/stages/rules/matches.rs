//! The matches of a rule. A gRPC method is a path, so both route kinds compile to one form.

use portico_api::{
    Kind, Name, Quoted,
    route::{GrpcMethod, Match, MatchType, MethodMatch, PathMatch, PathMatchType, Rule, ValueMatch},
    status::Problem,
};
use portico_ir as ir;

use super::unsupported;

/// For all of one route's regular expressions together.
const PATTERN_BUDGET_BYTES: usize = 8 << 20;

/// What a route's regular expressions have taken so far.
#[derive(Clone, Copy, Default)]
pub(super) struct PatternBudget {
    spent: usize,
}

impl PatternBudget {
    fn admit(&mut self, pattern: &str) -> Result<Name, String> {
        let footprint = ir::pattern::footprint(pattern);
        self.spent += footprint.map_err(|cause| format!("invalid regular expression: {cause}"))?;
        if self.spent > PATTERN_BUDGET_BYTES {
            return Err(format!(
                "the route's regular expressions take more than {} MiB together; simplify them, or split the route",
                PATTERN_BUDGET_BYTES >> 20
            ));
        }
        Ok(pattern.into())
    }
}

/// A rule that is dropped takes nothing from the budget.
pub(super) fn compile(
    kind: Kind,
    rule: &Rule,
    field: &str,
    route_budget: &mut PatternBudget,
) -> Result<Vec<ir::Match>, Problem> {
    let everything = [Match::default()];
    let specs = if rule.matches.is_empty() {
        &everything
    } else {
        &*rule.matches
    };
    let mut budget = *route_budget;
    let mut matches = Vec::with_capacity(specs.len());
    for (at, spec) in specs.iter().enumerate() {
        match compile_one(kind, spec, &mut budget) {
            Ok(compiled) => matches.push(compiled),
            Err(cause) => return Err(unsupported(format!("{field}.matches[{at}].{cause}"))),
        }
    }
    *route_budget = budget;
    Ok(matches)
}

fn compile_one(kind: Kind, spec: &Match, budget: &mut PatternBudget) -> Result<ir::Match, String> {
    let mut compiled = ir::Match {
        path: path(&spec.path, budget).map_err(|cause| format!("path: {cause}"))?,
        method: None,
        headers: values(
            &spec.headers,
            "headers",
            |name| name.to_ascii_lowercase().into(),
            budget,
        )?,
        query: values(&spec.query_params, "queryParams", Name::clone, budget)?,
        grpc: (kind == Kind::GrpcRoute).then(Box::default),
    };
    if let Some((name, _)) = compiled
        .headers
        .iter()
        .find(|(name, _)| name.parse::<http::HeaderName>().is_err())
    {
        return Err(format!("headers: {} is not a header name", Quoted(name)));
    }
    match &spec.method {
        None => {}
        Some(MethodMatch::Http(method)) => {
            method.parse::<http::Method>().map_err(|_| "method: not a method")?;
            compiled.method = Some(method.clone());
        }
        Some(MethodMatch::Grpc(GrpcMethod { kind, service, method })) => {
            let service = grpc_part(kind, service, budget).map_err(|cause| format!("method.service: {cause}"))?;
            let method = grpc_part(kind, method, budget).map_err(|cause| format!("method.method: {cause}"))?;
            if let Some(ir::ValueMatch::Exact(service)) = &service {
                let service = service.trim_start_matches('.');
                compiled.path = match &method {
                    Some(ir::ValueMatch::Exact(method)) => ir::PathMatch::Exact(format!("/{service}/{method}").into()),
                    _ => ir::PathMatch::Prefix(format!("/{service}").into()),
                };
            } else {
                compiled.grpc = Some(Box::new(ir::GrpcMatch { service, method }));
            }
        }
    }
    Ok(compiled)
}

fn grpc_part(
    kind: &MatchType,
    text: &Option<Name>,
    budget: &mut PatternBudget,
) -> Result<Option<ir::ValueMatch>, String> {
    match text {
        Some(text) if !text.is_empty() => value(kind, text, budget).map(Some),
        _ => Ok(None),
    }
}

fn path(spec: &PathMatch, budget: &mut PatternBudget) -> Result<ir::PathMatch, String> {
    let text = spec.value.as_deref().unwrap_or("/");
    let normal = || match ir::path::normalize(text) {
        Some(normal) if text.starts_with('/') => Ok(normal),
        _ => Err("not an absolute path"),
    };
    Ok(match &spec.kind {
        PathMatchType::Exact => ir::PathMatch::Exact(normal()?.into()),
        PathMatchType::PathPrefix => ir::PathMatch::Prefix(normal()?.trim_end_matches('/').into()),
        PathMatchType::RegularExpression => ir::PathMatch::Regex(budget.admit(text)?),
        PathMatchType::Unknown(kind) => return Err(format!("unknown type {kind}")),
    })
}

/// Of several entries with one name, only the first counts.
fn values(
    specs: &[ValueMatch],
    field: &str,
    key: fn(&Name) -> Name,
    budget: &mut PatternBudget,
) -> Result<Vec<(Name, ir::ValueMatch)>, String> {
    let mut compiled: Vec<(Name, _)> = Vec::new();
    for (at, spec) in specs.iter().enumerate() {
        let name = key(&spec.name);
        if !compiled.iter().any(|(earlier, _)| *earlier == name) {
            compiled.push((
                name,
                value(&spec.kind, &spec.value, budget).map_err(|cause| format!("{field}[{at}]: {cause}"))?,
            ));
        }
    }
    Ok(compiled)
}

fn value(kind: &MatchType, text: &Name, budget: &mut PatternBudget) -> Result<ir::ValueMatch, String> {
    match kind {
        MatchType::Exact => Ok(ir::ValueMatch::Exact(text.clone())),
        MatchType::RegularExpression => budget.admit(text).map(ir::ValueMatch::Regex),
        MatchType::Unknown(kind) => Err(format!("unknown type {kind}")),
    }
}
