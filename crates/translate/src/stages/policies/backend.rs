//! BackendPolicy.

use portico_api::{
    ObjectKey, Resource,
    policy::backend::{self as api, BackendPolicySpec, LoadBalancerType},
};
use portico_ir as ir;

use super::{Compiled, at, gateway::backend_timeouts, positive};
use crate::{
    engine::Cx,
    stages::{
        destination::resolve_address,
        rules::{session, settable_header},
    },
};

pub(super) fn compile(
    cx: &Cx,
    key: &ObjectKey,
    Resource { spec, meta, .. }: &Resource<BackendPolicySpec>,
) -> Result<Compiled, String> {
    let affinity = |api::Affinity { cookie }: &api::Affinity| {
        let carrier = if cookie.ttl.is_some() {
            ir::SessionCarrier::PermanentCookie
        } else {
            ir::SessionCarrier::SessionCookie
        };
        let made = session(
            carrier,
            cookie.name.as_ref(),
            positive(cookie.ttl, "affinity.cookie.ttl")?,
            (&key.to_string(), &meta.uid),
        );
        at("affinity.cookie.name", made.ok_or("not the name of a cookie"))
    };
    let capacity = |limits: &api::Limits| ir::Capacity {
        active: limits.connections,
        pending: limits.pending_requests.unwrap_or(1024),
    };
    let settings = ir::BackendSettings {
        balancer: at("loadBalancer", spec.load_balancer.as_ref().map(balancer).transpose())?.unwrap_or_default(),
        health_check: spec.health_check.as_ref().map(health_check).transpose()?,
        ejection: spec.outlier_detection.as_ref().map(ejection).transpose()?,
        capacity: spec.limits.as_ref().map(capacity),
        timeouts: backend_timeouts(&spec.timeouts, "timeouts")?,
        session: spec.affinity.as_ref().map(affinity).transpose()?,
        scaling: super::scaling::compile(key, spec)?,
    };
    let endpoint = |(index, endpoint): (usize, &api::Endpoint)| {
        at(
            &format!("endpoints[{index}]"),
            resolve_address(cx, key, &endpoint.address, endpoint.port),
        )
        .map(|place| (place, endpoint.port))
    };
    let endpoints = spec
        .endpoints
        .as_ref()
        .map(|all| all.iter().enumerate().map(endpoint).collect())
        .transpose()?;
    Ok(Compiled::Backend(settings.into(), endpoints))
}

fn balancer(spec: &api::LoadBalancer) -> Result<ir::Balancer, String> {
    Ok(match (spec.kind, &spec.header, &spec.cookie) {
        (LoadBalancerType::LeastRequest, None, None) => ir::Balancer::LeastRequest,
        (LoadBalancerType::RoundRobin, None, None) => ir::Balancer::RoundRobin,
        (LoadBalancerType::Random, None, None) => ir::Balancer::Random,
        (LoadBalancerType::ConsistentHash, None, None) => ir::Balancer::HashAddress,
        (LoadBalancerType::ConsistentHash, Some(header), None) => ir::Balancer::HashHeader(settable_header(header)?),
        (LoadBalancerType::ConsistentHash, None, Some(cookie)) => ir::Balancer::HashCookie(cookie.clone()),
        _ => return Err("one of header and cookie may be given, and only with the type ConsistentHash".into()),
    })
}

fn health_check(spec: &api::HealthCheck) -> Result<ir::HealthCheck, String> {
    let probe = match (&spec.http, &spec.grpc, &spec.tcp) {
        (Some(http), None, None) => {
            let path = http.path.clone().unwrap_or_else(|| "/".into());
            let is_path = path.starts_with('/') && path.parse::<http::uri::PathAndQuery>().is_ok();
            if !is_path
                || http
                    .host
                    .as_ref()
                    .is_some_and(|host| host.parse::<http::uri::Authority>().is_err())
            {
                return at("healthCheck.http", Err("the path or the host is malformed"));
            }
            ir::Probe::Http {
                path,
                host: http.host.clone(),
                statuses: http.expected_statuses.clone(),
            }
        }
        (None, Some(grpc), None) => ir::Probe::Grpc {
            service: grpc.service.clone(),
        },
        (None, None, Some(_)) => ir::Probe::Tcp,
        _ => return at("healthCheck", Err("give exactly one of http, grpc and tcp")),
    };
    let interval_ms = Some(spec.interval.map_or(5000, |interval| interval.millis)).filter(|millis| *millis >= 100);
    Ok(ir::HealthCheck {
        probe,
        interval_ms: at("healthCheck.interval", interval_ms.ok_or("must be at least 100ms"))?,
        timeout_ms: positive(spec.timeout, "healthCheck.timeout")?.unwrap_or(2000),
        healthy_threshold: spec.healthy_threshold.unwrap_or(2),
        unhealthy_threshold: spec.unhealthy_threshold.unwrap_or(3),
    })
}

fn ejection(spec: &api::OutlierDetection) -> Result<ir::Ejection, String> {
    let base_ms = positive(spec.base_ejection_time, "outlierDetection.baseEjectionTime")?.unwrap_or(30_000);
    let max_ms = positive(spec.max_ejection_time, "outlierDetection.maxEjectionTime")?.unwrap_or(base_ms.max(300_000));
    Ok(ir::Ejection {
        errors: spec.consecutive_errors.unwrap_or(5),
        base_ms,
        max_ms,
    })
}
