//! BackendPolicy and XBackendTrafficPolicy.

use std::sync::Arc;

use portico_api::status::Reason;
use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey, Resource,
    policy::{
        LocalRef,
        backend::{self as api, BackendPolicySpec, LoadBalancerType},
        traffic::{RetryConstraint, TrafficPolicySpec},
    },
};
use portico_ir as ir;

use super::{Compiled, at, fill, governing, positive, scaling};
use crate::{
    engine::Cx,
    stages::{
        Link,
        certificate::usable,
        destination::{Place, resolve_address},
        filter::settable_header,
        session,
    },
};

/// A client's connection is closed after an hour of silence anyway.
const MAX_IDLE_MS: u64 = 3_600_000;

/// One for each top-level field of the two kinds.
#[derive(Default, PartialEq)]
pub(crate) struct BackendSettings {
    pub balancer: Option<ir::Balancer>,
    health_check: Option<ir::HealthCheck>,
    ejection: Option<ir::Ejection>,
    capacity: Option<ir::Capacity>,
    timeouts: Option<Timeouts>,
    proxy_protocol: Option<ir::ProxyProtocol>,
    slow_start_ms: Option<u64>,
    pub protocol: Option<ir::BackendProtocol>,
    pub tls: Option<Tls>,
    session: Option<ir::Session>,
    retry_budget: Option<ir::RetryBudget>,
    pub scaling: Option<ir::Scaling>,
    /// They take the place of the Service's own, each with its port if it has one.
    pub endpoints: Option<Vec<(Place, Option<u16>)>>,
    pub uses_cluster_ip: Option<bool>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Timeouts {
    common: ir::BackendTimeouts,
    idle_ms: Option<u32>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Tls {
    roots: ir::Roots,
    hostname: Option<Name>,
    client_certificate: Option<Arc<ir::Certificate>>,
    withholds_server_name: bool,
}

impl Tls {
    pub fn complete(&self, default_hostname: Name) -> Arc<ir::BackendTls> {
        Arc::new(ir::BackendTls {
            server_name: self.hostname.clone().unwrap_or(default_hostname),
            roots: self.roots.clone(),
            subject_alt_names: Vec::new(),
            client_certificate: self.client_certificate.clone(),
            withholds_server_name: self.withholds_server_name,
        })
    }
}

/// Whether some policy has the proxy speak TLS to this port of a Service, through every Gateway.
pub(in crate::stages) fn gives_tls(cx: &Cx, service: &ObjectKey, port: &Name) -> bool {
    let has_tls = |key: &ObjectKey| match cx.object(key) {
        Some(Object::BackendPolicy(policy)) => policy.spec.tls.is_some() && policy.spec.gateways.is_empty(),
        _ => false,
    };
    !governing(cx, Kind::BackendTlsPolicy, service, port, None).is_empty()
        || governing(cx, Kind::BackendPolicy, service, port, None)
            .iter()
            .any(has_tls)
}

impl BackendSettings {
    pub fn of_session(session: ir::Session) -> Self {
        Self {
            session: Some(session),
            ..Self::default()
        }
    }

    pub fn fill_from(&mut self, yielding: &Self) {
        fill(&mut self.balancer, &yielding.balancer);
        fill(&mut self.health_check, &yielding.health_check);
        fill(&mut self.ejection, &yielding.ejection);
        fill(&mut self.capacity, &yielding.capacity);
        fill(&mut self.timeouts, &yielding.timeouts);
        fill(&mut self.proxy_protocol, &yielding.proxy_protocol);
        fill(&mut self.slow_start_ms, &yielding.slow_start_ms);
        fill(&mut self.protocol, &yielding.protocol);
        fill(&mut self.tls, &yielding.tls);
        fill(&mut self.session, &yielding.session);
        fill(&mut self.retry_budget, &yielding.retry_budget);
        fill(&mut self.scaling, &yielding.scaling);
        fill(&mut self.endpoints, &yielding.endpoints);
        fill(&mut self.uses_cluster_ip, &yielding.uses_cluster_ip);
    }

    pub fn into_ir(self) -> ir::BackendSettings {
        let timeouts = self.timeouts.unwrap_or_default();
        ir::BackendSettings {
            balancer: self.balancer.unwrap_or_default(),
            health_check: self.health_check,
            ejection: self.ejection,
            capacity: self.capacity,
            timeouts: timeouts.common,
            idle_timeout_ms: timeouts.idle_ms,
            proxy_protocol: self.proxy_protocol,
            slow_start_ms: self.slow_start_ms,
            session: self.session,
            scaling: self.scaling,
            retry_budget: self.retry_budget,
        }
    }
}

pub(super) fn compile(cx: &Cx, key: &ObjectKey, policy: &Resource<BackendPolicySpec>) -> Result<Compiled, String> {
    let spec = &policy.spec;
    if spec.target_refs.is_empty() && (spec.scale_to_zero.is_some() || !spec.gateways.is_empty()) {
        return at("targetRefs", Err("scaleToZero and gateways need a target"));
    }
    // Where filters name the policies, a rule's backends may have different ones, and must still share a cookie.
    let identity = match spec
        .affinity
        .as_ref()
        .and_then(|affinity| affinity.cookie.name.as_ref())
    {
        Some(cookie) if spec.target_refs.is_empty() => format!("{} {cookie}", key.name.namespace),
        _ => key.to_string(),
    };
    let owner = session::Owner {
        identity: &identity,
        uid: &policy.meta.uid,
    };
    let settings = BackendSettings {
        uses_cluster_ip: spec.use_cluster_ip,
        balancer: at("loadBalancer", spec.load_balancer.as_ref().map(balancer).transpose())?,
        health_check: spec.health_check.as_ref().map(health_check).transpose()?,
        ejection: spec.outlier_detection.as_ref().map(ejection).transpose()?,
        capacity: spec.limits.as_ref().map(capacity),
        timeouts: timeouts(&spec.timeouts)?,
        proxy_protocol: spec.proxy_protocol.map(|version| match version {
            api::ProxyProtocol::V1 => ir::ProxyProtocol::V1,
            api::ProxyProtocol::V2 => ir::ProxyProtocol::V2,
        }),
        slow_start_ms: positive(spec.slow_start, "slowStart")?,
        protocol: spec.protocol.map(|protocol| match protocol {
            api::Protocol::Http1 => ir::BackendProtocol::Http1,
            api::Protocol::Http2 => ir::BackendProtocol::Http2,
        }),
        tls: spec.tls.as_ref().map(|spec| tls(cx, key, spec)).transpose()?,
        session: spec.affinity.as_ref().map(|spec| affinity(spec, &owner)).transpose()?,
        retry_budget: None,
        scaling: scaling::compile(key, spec)?,
        endpoints: spec.endpoints.as_ref().map(|all| endpoints(cx, key, all)).transpose()?,
    };
    Ok(Compiled::Backend(settings.into()))
}

pub(super) fn compile_traffic(key: &ObjectKey, policy: &Resource<TrafficPolicySpec>) -> Result<Compiled, String> {
    let spec = &policy.spec;
    let owner = session::Owner {
        identity: &key.to_string(),
        uid: &policy.meta.uid,
    };
    let session = spec.session_persistence.as_ref().map(|spec| owner.compile(spec));
    let settings = BackendSettings {
        session: session.transpose().map_err(|cause| format!("spec.{cause}"))?,
        retry_budget: spec.retry_constraint.as_ref().map(retry_budget).transpose()?,
        ..BackendSettings::default()
    };
    Ok(Compiled::Backend(settings.into()))
}

fn timeouts(spec: &api::Timeouts) -> Result<Option<Timeouts>, String> {
    let idle_ms = positive(spec.idle, "timeouts.idle")?;
    if idle_ms > Some(MAX_IDLE_MS) {
        return at("timeouts.idle", Err("must be at most 1h"));
    }
    let timeouts = Timeouts {
        common: ir::BackendTimeouts {
            connect_ms: positive(spec.connect, "timeouts.connect")?,
            request_ms: spec.request.map(|request| request.millis),
        },
        idle_ms: idle_ms.map(|millis| millis as u32),
    };
    Ok((timeouts != Timeouts::default()).then_some(timeouts))
}

fn tls(cx: &Cx, key: &ObjectKey, spec: &api::Tls) -> Result<Tls, String> {
    if let Some(hostname) = &spec.hostname
        && rustls::pki_types::ServerName::try_from(&**hostname).is_err()
    {
        return at("tls.hostname", Err("not a DNS name"));
    }
    let want = |reference: &LocalRef| {
        let secret = NamespacedName::new(key.name.namespace.clone(), reference.name.clone()).of_kind(Kind::Secret);
        cx.link(Link::Wanted(secret.clone(), key.clone()));
        secret
    };
    let roots = match spec.ca_secret_ref.as_ref().map(want) {
        Some(_) if spec.insecure_skip_verify => {
            return at("tls.caSecretRef", Err("it cannot go with insecureSkipVerify"));
        }
        Some(secret) => {
            let roots = usable(cx, &secret, cx.get(&cx.db.ca_bundles, &secret), Reason::Invalid);
            ir::Roots::Bundle(at("tls.caSecretRef", roots.map_err(|problem| problem.message))?.clone())
        }
        None if spec.insecure_skip_verify => ir::Roots::Unverified,
        None => ir::Roots::System,
    };
    let mut client_certificate = None;
    if let Some(secret) = spec.client_certificate_ref.as_ref().map(want)
        && !matches!(cx.object(&secret), Some(Object::Secret(entries)) if entries.get("tls.crt").is_none())
    {
        let pair = usable(cx, &secret, cx.get(&cx.db.key_pairs, &secret.name), Reason::Invalid);
        client_certificate = Some(at("tls.clientCertificateRef", pair.map_err(|problem| problem.message))?.clone());
    }
    Ok(Tls {
        roots,
        hostname: spec.hostname.clone(),
        client_certificate,
        withholds_server_name: spec.send_sni == Some(false),
    })
}

fn retry_budget(spec: &RetryConstraint) -> Result<ir::RetryBudget, String> {
    let floor = &spec.min_retry_rate;
    Ok(ir::RetryBudget {
        percent: spec.budget.percent.unwrap_or(20),
        interval_ms: positive(spec.budget.interval, "retryConstraint.budget.interval")?.unwrap_or(10_000),
        min_retries: floor.count.unwrap_or(10),
        min_interval_ms: positive(floor.interval, "retryConstraint.minRetryRate.interval")?.unwrap_or(1000),
    })
}

fn affinity(api::Affinity { cookie }: &api::Affinity, owner: &session::Owner) -> Result<ir::Session, String> {
    let carrier = match cookie.ttl {
        Some(_) => ir::SessionCarrier::PermanentCookie,
        None => ir::SessionCarrier::SessionCookie,
    };
    let session = owner.session(
        carrier,
        cookie.name.as_ref(),
        positive(cookie.ttl, "affinity.cookie.ttl")?,
    );
    let mut session = at("affinity.cookie.name", session.ok_or("not the name of a cookie"))?;
    session.path = at("affinity.cookie.path", session::cookie_path(cookie.path.as_ref()))?;
    if let Some(domain) = &cookie.domain {
        at(
            "affinity.cookie.domain",
            rustls::pki_types::DnsName::try_from(&**domain).map_err(|_| "not a DNS name"),
        )?;
    }
    let attributes = ir::CookieAttributes {
        domain: cookie.domain.clone(),
        same_site: cookie.same_site.map(|choice| match choice {
            api::SameSite::Lax => "Lax".into(),
            api::SameSite::Strict => "Strict".into(),
            api::SameSite::None => "None".into(),
        }),
        is_always_secure: cookie.secure == Some(true),
    };
    session.cookie = (attributes != ir::CookieAttributes::default()).then(|| attributes.into());
    Ok(session)
}

fn capacity(limits: &api::Limits) -> ir::Capacity {
    ir::Capacity {
        active: limits.connections,
        pending: limits.pending_requests.unwrap_or(1024),
    }
}

fn endpoints(cx: &Cx, key: &ObjectKey, specs: &[api::Endpoint]) -> Result<Vec<(Place, Option<u16>)>, String> {
    let mut all = Vec::new();
    for (index, endpoint) in specs.iter().enumerate() {
        let place = resolve_address(cx, key, &endpoint.address, endpoint.port);
        all.push((at(&format!("endpoints[{index}]"), place)?, endpoint.port));
    }
    Ok(all)
}

fn balancer(spec: &api::LoadBalancer) -> Result<ir::Balancer, String> {
    let mut keys = Vec::new();
    if let Some(header) = &spec.header {
        keys.push(ir::Balancer::HashHeader(settable_header(header)?));
    }
    keys.extend(spec.cookie.clone().map(ir::Balancer::HashCookie));
    keys.extend(spec.query.clone().map(ir::Balancer::HashQuery));
    keys.extend((spec.uri == Some(true)).then_some(ir::Balancer::HashUri));
    Ok(match (spec.kind, &keys[..]) {
        (LoadBalancerType::LeastRequest, []) => ir::Balancer::LeastRequest,
        (LoadBalancerType::RoundRobin, []) => ir::Balancer::RoundRobin,
        (LoadBalancerType::Random, []) => ir::Balancer::Random,
        (LoadBalancerType::ConsistentHash, []) => ir::Balancer::HashAddress,
        (LoadBalancerType::ConsistentHash, [key]) => key.clone(),
        _ => {
            return Err(
                "one of header, cookie, query and uri may be given, and only with the type ConsistentHash".into(),
            );
        }
    })
}

fn health_check(spec: &api::HealthCheck) -> Result<ir::HealthCheck, String> {
    let probe = match (&spec.http, &spec.grpc, &spec.tcp) {
        (Some(http), None, None) => {
            let path = http.path.clone().unwrap_or_else(|| "/".into());
            if !path.starts_with('/') || path.parse::<http::uri::PathAndQuery>().is_err() {
                return at("healthCheck.http.path", Err("not a path, such as /healthz"));
            }
            if http
                .host
                .as_ref()
                .is_some_and(|host| host.parse::<http::uri::Authority>().is_err())
            {
                return at("healthCheck.http.host", Err("not a host, such as shop.example"));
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
    let interval_ms = spec.interval.map_or(5000, |interval| interval.millis);
    if interval_ms < 100 {
        return at("healthCheck.interval", Err("must be at least 100ms"));
    }
    Ok(ir::HealthCheck {
        probe,
        interval_ms,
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
