//! The matches of a rule. A gRPC method is a path, so both route kinds compile to one form.

use portico_api::{
    Kind, Name,
    route::{Match, MatchType, MethodMatch, PathMatch, PathMatchType, Rule, ValueMatch},
    status::Problem,
};
use portico_ir as ir;

use super::unsupported;

pub(super) fn compile(kind: Kind, rule: &Rule, field: &str) -> Result<Vec<ir::Match>, Problem> {
    let everything = [Match::default()];
    let matches = if rule.matches.is_empty() {
        &everything
    } else {
        &*rule.matches
    };
    let one =
        |(at, spec)| compile_one(kind, spec).map_err(|cause| unsupported(format!("{field}.matches[{at}].{cause}")));
    matches.iter().enumerate().map(one).collect()
}

fn compile_one(kind: Kind, spec: &Match) -> Result<ir::Match, String> {
    let mut compiled = ir::Match {
        path: path(&spec.path).map_err(|cause| format!("path: {cause}"))?,
        method: None,
        headers: values(&spec.headers, "headers", |name| name.to_ascii_lowercase().into())?,
        query: values(&spec.query_params, "queryParams", Name::clone)?,
        grpc: (kind == Kind::GrpcRoute).then(Box::default),
    };
    if let Some((name, _)) = compiled
        .headers
        .iter()
        .find(|(name, _)| name.parse::<http::HeaderName>().is_err())
    {
        return Err(format!("headers: {name:?} is not a header name"));
    }
    match &spec.method {
        None => {}
        Some(MethodMatch::Http(method)) => {
            method.parse::<http::Method>().map_err(|_| "method: not a method")?;
            compiled.method = Some(method.clone());
        }
        Some(MethodMatch::Grpc { kind, service, method }) => {
            let part = |text: &Option<Name>| {
                let text = text.as_ref().filter(|text| !text.is_empty());
                text.map(|text| value(kind, text).map_err(|cause| format!("method: {cause}")))
                    .transpose()
            };
            let (service, method) = (part(service)?, part(method)?);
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

fn path(spec: &PathMatch) -> Result<ir::PathMatch, String> {
    let text = spec.value.as_deref().unwrap_or("/");
    let normal = || {
        ir::path::normalize(text)
            .filter(|_| text.starts_with('/'))
            .ok_or("not an absolute path")
    };
    Ok(match &spec.kind {
        PathMatchType::Exact => ir::PathMatch::Exact(normal()?.into()),
        PathMatchType::PathPrefix => ir::PathMatch::Prefix(normal()?.trim_end_matches('/').into()),
        PathMatchType::RegularExpression => ir::PathMatch::Regex(pattern(text)?),
        PathMatchType::Unknown(kind) => return Err(format!("unknown type {kind}")),
    })
}

/// Of several entries with one name, only the first counts.
fn values(specs: &[ValueMatch], field: &str, key: fn(&Name) -> Name) -> Result<Vec<(Name, ir::ValueMatch)>, String> {
    let mut compiled: Vec<(Name, _)> = Vec::new();
    for (at, spec) in specs.iter().enumerate() {
        let name = key(&spec.name);
        if !compiled.iter().any(|(earlier, _)| *earlier == name) {
            compiled.push((
                name,
                value(&spec.kind, &spec.value).map_err(|cause| format!("{field}[{at}]: {cause}"))?,
            ));
        }
    }
    Ok(compiled)
}

fn value(kind: &MatchType, text: &Name) -> Result<ir::ValueMatch, String> {
    match kind {
        MatchType::Exact => Ok(ir::ValueMatch::Exact(text.clone())),
        MatchType::RegularExpression => pattern(text).map(ir::ValueMatch::Regex),
        MatchType::Unknown(kind) => Err(format!("unknown type {kind}")),
    }
}

fn pattern(text: &str) -> Result<Name, String> {
    ir::pattern::compile(text)
        .map(|_| text.into())
        .map_err(|cause| format!("invalid regular expression: {cause}"))
}
