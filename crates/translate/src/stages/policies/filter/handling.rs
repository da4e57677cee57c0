//! The fields that answer early, or change how a request is forwarded.

use portico_api::{
    Name,
    policy::{Duration, filter::FilterPolicySpec, handling as api},
};
use portico_ir::{self as ir, policy::Policy};

use super::{check_template, content_type};
use crate::stages::{
    policies::{at, positive},
    rules::DEFAULT_RETRY_BACKOFF_MS,
};

const YEAR_SECONDS: u32 = 31_536_000;
const WEEK_MS: u64 = 7 * 24 * 3_600_000;
const REDIRECTS: [u16; 5] = [301, 302, 303, 307, 308];

pub(super) fn add(spec: &FilterPolicySpec, policy: &mut Policy) -> Result<(), String> {
    for (index, own) in spec.answers.iter().enumerate() {
        policy.answers.push(at(&format!("answers[{index}]"), answer(own))?);
    }
    policy.https_redirect = spec.https_redirect.as_ref().map(https_redirect).transpose()?;
    policy.hsts = spec.hsts.as_ref().map(hsts);
    if let Some(timeouts) = &spec.timeouts {
        policy.timeouts = Some(ir::RouteTimeouts {
            connect_ms: timeout(timeouts.connect, "timeouts.connect")?,
            idle_ms: timeout(timeouts.idle, "timeouts.idle")?,
        });
    }
    policy.retry = spec.retry.as_ref().map(retry);
    policy.response_rewrite = spec.response_rewrite.as_ref().map(response_rewrite).transpose()?;
    policy.ingress_nginx = spec.ingress_nginx.as_ref().map(|nginx| ir::IngressNginx {
        limit_status: nginx.limit_status.unwrap_or(503),
        keeps_underscores: nginx.keep_underscores == Some(true),
        appends_forwarded_for: nginx.append_forwarded_for == Some(true),
    });
    if spec.failover.is_some() && !spec.target_refs.is_empty() {
        return at(
            "failover",
            Err("it is only for a policy with no targetRefs, which a rule names in a filter"),
        );
    }
    Ok(())
}

fn answer(spec: &api::Answer) -> Result<ir::Answer, String> {
    let mut tests = Vec::new();
    for (index, test) in spec.when.iter().enumerate() {
        check_template(&test.value).map_err(|cause| format!("when[{index}].value: {cause}"))?;
        ir::pattern::compile(&test.matches)
            .map_err(|cause| format!("when[{index}].matches: invalid regular expression: {cause}"))?;
        tests.push(ir::Test {
            value: test.value.clone(),
            pattern: test.matches.clone(),
            is_negated: test.not == Some(true),
        });
    }
    if let Some(location) = &spec.location {
        check_template(location).map_err(|cause| format!("location: {cause}"))?;
    }
    Ok(ir::Answer {
        tests,
        status: spec.status,
        location: spec.location.clone(),
        body: spec.body.clone(),
        content_type: content_type(spec.status, &spec.body, spec.content_type.as_ref())?,
    })
}

fn https_redirect(spec: &api::HttpsRedirect) -> Result<ir::HttpsRedirect, String> {
    let status = spec.status_code.unwrap_or(308);
    if !REDIRECTS.contains(&status) {
        return at("httpsRedirect.statusCode", Err("it is not 301, 302, 303, 307 or 308"));
    }
    Ok(ir::HttpsRedirect {
        status,
        port: spec.port,
        drops_trailing_slash: spec.drop_trailing_slash == Some(true),
    })
}

fn hsts(spec: &api::Hsts) -> Name {
    let mut value = format!("max-age={}", spec.max_age_seconds.unwrap_or(YEAR_SECONDS));
    if spec.include_subdomains == Some(true) {
        value += "; includeSubDomains";
    }
    if spec.preload == Some(true) {
        value += "; preload";
    }
    value.into()
}

fn timeout(duration: Option<Duration>, field: &str) -> Result<Option<u32>, String> {
    match positive(duration, field)? {
        Some(millis) if millis > WEEK_MS => at(field, Err("must be at most 168h")),
        millis => Ok(millis.map(|millis| millis as u32)),
    }
}

fn retry(spec: &api::Retry) -> Box<ir::Retry> {
    Box::new(ir::Retry {
        codes: spec.codes.clone(),
        attempts: spec.attempts,
        backoff_ms: DEFAULT_RETRY_BACKOFF_MS,
        is_for_idempotent_only: spec.non_idempotent != Some(true),
    })
}

fn response_rewrite(spec: &api::ResponseRewrite) -> Result<Box<ir::ResponseRewrite>, String> {
    let pair = |replacement: &Option<api::Replacement>, field: &str| match replacement {
        Some(api::Replacement { to, .. }) if http::HeaderValue::from_str(to).is_err() => at(
            &format!("responseRewrite.{field}.to"),
            Err("it is not valid in a header"),
        ),
        Some(api::Replacement { from, to }) => Ok(Some((from.clone(), to.clone()))),
        None => Ok(None),
    };
    Ok(Box::new(ir::ResponseRewrite {
        location: pair(&spec.location, "location")?,
        cookie_domain: pair(&spec.cookie_domain, "cookieDomain")?,
        cookie_path: pair(&spec.cookie_path, "cookiePath")?,
    }))
}
