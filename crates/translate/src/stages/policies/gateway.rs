//! GatewayPolicy, and all else that policies give a listener.

use std::sync::Arc;

use portico_api::{
    Kind, Name, NamespacedName, Object, ObjectKey,
    parameters::IntOrString,
    policy::{
        Duration,
        gateway::{self as api, GatewayPolicySpec, TlsVersion},
    },
    status::Reason,
};
use portico_ir as ir;

use super::{Compiled, Policy, at, networks, oldest, positive};
use crate::{
    engine::Cx,
    stages::{
        Link,
        backend::BackendKey,
        destination::{Target, resolve_url},
        parent::Section,
    },
};

const MAX_DRAIN_DELAY_MS: u64 = 120_000;
const MAX_DRAIN_TIMEOUT_MS: u64 = 600_000;
const MIN_MEMORY_BYTES: u64 = 8 << 20;
const MAX_MEMORY_BYTES: u64 = 1 << 50;

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Settings {
    port: ir::PortSettings,
    backend_timeouts: ir::BackendTimeouts,
    requires_tls13: Option<bool>,
    strict_paths: Option<bool>,
    upgrades: Option<Vec<Name>>,
    process: ir::Gateway,
    collector: Option<Target>,
}

pub(super) fn backend_timeouts(spec: &api::BackendTimeouts, field: &str) -> Result<ir::BackendTimeouts, String> {
    let connect_ms = positive(spec.connect, &format!("{field}.connect"))?;
    Ok(ir::BackendTimeouts {
        connect_ms,
        request_ms: spec.request.map(|request| request.millis),
    })
}

/// A collector that cannot be found turns tracing off. Unlike the other fields, it guards nothing.
pub(super) fn compile(cx: &Cx, key: &ObjectKey, spec: &GatewayPolicySpec) -> Policy {
    let tracing = spec
        .tracing
        .as_ref()
        .map(|spec| at("tracing.url", tracing(cx, key, spec)))
        .transpose();
    let unresolved = tracing
        .as_ref()
        .err()
        .map(|cause| Reason::BackendNotFound.because(cause));
    Policy {
        compiled: compile_with(spec, tracing.ok().flatten()).map_err(|cause| Reason::Invalid.because(cause)),
        unresolved,
    }
}

fn tracing(cx: &Cx, key: &ObjectKey, spec: &api::Tracing) -> Result<(Target, ir::Tracing), String> {
    let (target, mut url) = resolve_url(
        cx,
        key,
        &spec.url,
        [("http", 80), ("https", 443)],
        ir::BackendProtocol::Http1,
    )?;
    if &*url.path == "/" {
        url.path = "/v1/traces".into();
    }
    let (service_name, sample_one_in) = (
        spec.service_name.clone().unwrap_or_default(),
        spec.sample_one_in.unwrap_or(1),
    );
    Ok((
        target,
        ir::Tracing {
            url,
            service_name,
            sample_one_in,
            follows_caller: spec.follow_caller.unwrap_or(true),
        },
    ))
}

fn compile_with(spec: &GatewayPolicySpec, tracing: Option<(Target, ir::Tracing)>) -> Result<Compiled, String> {
    let (collector, tracing) = tracing.unzip();
    let client_address = |spec: &api::ClientAddress| {
        let source = match spec.source {
            api::AddressSource::ProxyProtocol => ir::AddressSource::ProxyProtocol,
            api::AddressSource::XForwardedFor => ir::AddressSource::ForwardedFor,
        };
        networks(&spec.trusted_cidrs, "clientAddress.trustedCIDRs").map(|trusted| (source, trusted))
    };
    let at_most = |duration: Option<Duration>, limit: u64, field| match duration.map(|duration| duration.millis) {
        Some(millis) if millis > limit => at(field, Err(format!("must be at most {}m", limit / 60_000))),
        millis => Ok(millis),
    };
    let drain = spec.drain.clone().unwrap_or_default();
    let process = ir::Gateway {
        drain_delay_ms: at_most(drain.delay, MAX_DRAIN_DELAY_MS, "drain.delay")?,
        drain_timeout_ms: at_most(drain.timeout, MAX_DRAIN_TIMEOUT_MS, "drain.timeout")?,
        memory_bytes: at(
            "limits.memory",
            spec.limits.memory.as_ref().map(memory_bytes).transpose(),
        )?,
        log_level: spec.log_level.map(|level| format!("{level:?}").into()),
        access_log: spec.access_log.as_ref().map(|log| match log.format {
            Some(api::LogFormat::Text) => ir::LogFormat::Text,
            _ => ir::LogFormat::Json,
        }),
        tracing: tracing.map(Arc::new),
    };
    if process != ir::Gateway::default() && spec.target_refs.iter().any(|target| target.section_name.is_some()) {
        let fields = "drain, limits.memory, logLevel, accessLog and tracing";
        return Err(format!("{fields} are for a whole Gateway, and not for a listener"));
    }
    for (index, protocol) in spec.upgrades.iter().flatten().enumerate() {
        at(&format!("upgrades[{index}]"), check_upgrade(protocol))?;
    }
    Ok(Compiled::Gateway(Box::new(Settings {
        port: ir::PortSettings {
            header_timeout_ms: positive(spec.timeouts.header, "timeouts.header")?,
            idle_timeout_ms: positive(spec.timeouts.idle, "timeouts.idle")?,
            stall_timeout_ms: positive(spec.timeouts.stall, "timeouts.stall")?,
            header_bytes: spec.limits.header_bytes,
            connections: spec.limits.connections,
            client_address: spec.client_address.as_ref().map(client_address).transpose()?,
        },
        backend_timeouts: backend_timeouts(&spec.backend_timeouts, "backendTimeouts")?,
        requires_tls13: spec.tls.min_version.map(|version| version == TlsVersion::V1_3),
        strict_paths: spec.strict_paths,
        upgrades: spec.upgrades.clone(),
        process,
        collector,
    })))
}

fn memory_bytes(amount: &IntOrString) -> Result<u64, &'static str> {
    let bytes = amount.quantity().ok_or("not a quantity such as 256Mi")? as u64;
    if bytes < MIN_MEMORY_BYTES {
        return Err("must be at least 8Mi");
    }
    Ok(bytes.min(MAX_MEMORY_BYTES))
}

fn check_upgrade(protocol: &str) -> Result<(), &'static str> {
    let is_token_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    let is_token = |part: &str| !part.is_empty() && part.bytes().all(is_token_byte);
    if !protocol.splitn(2, '/').all(is_token) || protocol == "*" {
        return Err("must be the name of one protocol, such as SPDY/3.1");
    }
    if ir::carries_http(protocol) {
        return Err(
            "cannot be allowed, since the requests that follow such an upgrade would bypass routes and policies",
        );
    }
    Ok(())
}

/// `None` if the policy is broken.
fn settings(cx: &Cx, policy: Option<ObjectKey>) -> Option<Settings> {
    let Some(policy) = policy else {
        return Some(Settings::default());
    };
    if let Ok(Compiled::Gateway(settings)) = &cx.get(&cx.db.policies, &policy)?.compiled {
        Some((**settings).clone())
    } else {
        None
    }
}

fn of_gateway(cx: &Cx, gateway: &ObjectKey, section: Option<&Name>) -> Option<Settings> {
    settings(cx, oldest(cx, Kind::GatewayPolicy, gateway, section, None))
}

pub(crate) fn process_settings(cx: &Cx, gateway: &ObjectKey) -> ir::Gateway {
    let Settings {
        mut process, collector, ..
    } = of_gateway(cx, gateway, None).unwrap_or_default();
    if let Some(target) = collector {
        cx.link(Link::BackendUser(
            BackendKey {
                gateway: gateway.name.clone(),
                target,
            }
            .into(),
            gateway.clone(),
        ));
    }
    if let Some(tracing) = process
        .tracing
        .as_mut()
        .filter(|tracing| tracing.service_name.is_empty())
    {
        Arc::make_mut(tracing).service_name = format!("{}.{}", gateway.name.name, gateway.name.namespace).into();
    }
    process
}

/// The oldest of the policies on a port's listeners that has settings for the port.
fn port_policy(cx: &Cx, gateway: &ObjectKey, port: ir::Port) -> Option<ObjectKey> {
    let attached = cx
        .members(&cx.db.policy_targets, gateway)
        .iter()
        .filter(|attached| attached.kind == Kind::GatewayPolicy);
    attached
        .filter(|attached| attached.section.as_ref().and_then(|name| port_of(cx, gateway, name)) == Some(port))
        .find_map(|attached| {
            let policy = attached.seniority.1.of_kind(Kind::GatewayPolicy);
            let is_in_force =
                oldest(cx, Kind::GatewayPolicy, gateway, attached.section.as_ref(), None).as_ref() == Some(&policy);
            (is_in_force && has_port_settings(cx, &policy)).then_some(policy)
        })
}

fn port_of(cx: &Cx, gateway: &ObjectKey, listener: &Name) -> Option<ir::Port> {
    let section = cx
        .get(&cx.db.attachables, gateway)?
        .sections
        .iter()
        .find(|section| section.name == *listener)?;
    Some(section.protocol?.port(section.port))
}

/// A broken policy counts too. Its port must then fail, rather than judge clients by their balancer's address.
fn has_port_settings(cx: &Cx, policy: &ObjectKey) -> bool {
    let Some(Object::GatewayPolicy(policy)) = cx.object(policy) else {
        return false;
    };
    let GatewayPolicySpec {
        timeouts,
        limits,
        client_address,
        ..
    } = &policy.spec;
    policy.undecodable.is_some()
        || client_address.is_some()
        || *timeouts != api::Timeouts::default()
        || *limits != api::Limits::default()
}

/// The older policy that decides this listener's port, if `policy` wants to as well.
pub(super) fn port_conflict(cx: &Cx, policy: &ObjectKey, gateway: &ObjectKey, listener: &Name) -> Option<ObjectKey> {
    let port = (policy.kind == Kind::GatewayPolicy && has_port_settings(cx, policy))
        .then(|| port_of(cx, gateway, listener))??;
    port_policy(cx, gateway, port).filter(|winner| winner != policy)
}

/// `port_owner` is the listener's own Gateway, unless Gateways share their ports.
pub(crate) fn listener_settings(
    cx: &Cx,
    parent: &ObjectKey,
    gateway: &NamespacedName,
    section: &Section,
    (port_owner, port): (&NamespacedName, ir::Port),
) -> ir::ListenerSettings {
    let (gateway_key, port_owner) = (gateway.of_kind(Kind::Gateway), port_owner.of_kind(Kind::Gateway));
    let levels = [(&gateway_key, None), (parent, None), (parent, Some(&section.name))];
    let mut policies = Vec::new();
    for policy in levels
        .into_iter()
        .filter_map(|(target, section)| oldest(cx, Kind::FilterPolicy, target, section, None))
    {
        policies.push(policy.name.to_string().into());
        cx.link(Link::PolicyUser((gateway.clone(), policy.name).into(), parent.clone()));
    }
    policies.dedup();
    let own = oldest(cx, Kind::GatewayPolicy, parent, Some(&section.name), None);
    let (own, wide) = (
        settings(
            cx,
            own.filter(|own| port_conflict(cx, own, parent, &section.name).is_none()),
        ),
        of_gateway(cx, &gateway_key, None),
    );
    let levels = [
        own,
        wide,
        settings(cx, port_policy(cx, &port_owner, port)),
        of_gateway(cx, &port_owner, None),
    ];
    let is_broken = levels.contains(&None) || needs_http(cx, parent, section).is_some();
    let [own, wide, Settings { port: near, .. }, Settings { port: far, .. }] = levels.map(Option::unwrap_or_default);
    ir::ListenerSettings {
        port: ir::PortSettings {
            header_timeout_ms: near.header_timeout_ms.or(far.header_timeout_ms),
            idle_timeout_ms: near.idle_timeout_ms.or(far.idle_timeout_ms),
            stall_timeout_ms: near.stall_timeout_ms.or(far.stall_timeout_ms),
            header_bytes: near.header_bytes.or(far.header_bytes),
            connections: near.connections.or(far.connections),
            client_address: near.client_address.or(far.client_address),
        },
        policies,
        backend_timeouts: ir::BackendTimeouts {
            connect_ms: own.backend_timeouts.connect_ms.or(wide.backend_timeouts.connect_ms),
            request_ms: own.backend_timeouts.request_ms.or(wide.backend_timeouts.request_ms),
        },
        requires_tls13: own.requires_tls13.or(wide.requires_tls13).unwrap_or_default(),
        strict_paths: own.strict_paths.or(wide.strict_paths).unwrap_or_default(),
        upgrades: own.upgrades.or(wide.upgrades).unwrap_or_default(),
        is_broken,
        ..ir::ListenerSettings::default()
    }
}

/// The FilterPolicy on this very listener, if it asks for more than a listener without HTTP can give.
pub(super) fn needs_http(cx: &Cx, parent: &ObjectKey, section: &Section) -> Option<ObjectKey> {
    section
        .protocol
        .filter(|protocol| !matches!(protocol, ir::Protocol::Http | ir::Protocol::Https))?;
    let key = oldest(cx, Kind::FilterPolicy, parent, Some(&section.name), None)?;
    matches!(&cx.get(&cx.db.policies, &key)?.compiled, Ok(Compiled::Filter { policy, .. }) if policy.needs_http())
        .then_some(key)
}
