//! A BackendPolicy's `scaleToZero`.

use std::time::Duration;

use portico_api::{
    Kind, NamespacedName, Object, ObjectKey,
    policy::backend::{BackendPolicySpec, ScaleOptions},
};
use portico_ir as ir;

use super::{at, positive};
use crate::{
    Scaler,
    engine::{Cx, Emission},
    stages::Link,
};

const DEFAULT_MAX_REPLICAS: u32 = 10;

fn spec<'a>(cx: &Cx<'a>, key: &ObjectKey) -> Option<(&'a portico_api::Meta, &'a BackendPolicySpec)> {
    if let Object::BackendPolicy(policy) = cx.object(key)? {
        Some((&policy.meta, &policy.spec))
    } else {
        None
    }
}

fn deployment(key: &ObjectKey, spec: &BackendPolicySpec) -> Option<NamespacedName> {
    let name = spec
        .scale_to_zero
        .as_ref()?
        .deployment
        .as_ref()
        .or(spec.target_refs.first().map(|target| &target.name))?;
    Some(NamespacedName::new(key.name.namespace.clone(), name.clone()))
}

pub(super) fn compile(key: &ObjectKey, spec: &BackendPolicySpec) -> Result<Option<ir::Scaling>, String> {
    let Some((scale, workload)) = spec.scale_to_zero.as_ref().zip(deployment(key, spec)) else {
        return Ok(None);
    };
    let ScaleOptions {
        min_replicas,
        max_replicas,
        max_concurrency,
        max_pending_requests,
        ..
    } = scale.options;
    if scale.deployment.is_none() && spec.target_refs.iter().any(|target| target.name != workload.name) {
        return at(
            "scaleToZero.deployment",
            Err("required when there are several Services"),
        );
    }
    // Any other Gateway's requests would neither be counted nor held.
    if !spec.gateways.is_empty() {
        return at("scaleToZero", Err("it cannot go with gateways"));
    }
    if min_replicas > max_replicas.or(Some(DEFAULT_MAX_REPLICAS)) {
        return at("scaleToZero.minReplicas", Err("must be at most maxReplicas"));
    }
    positive(scale.options.idle_timeout, "scaleToZero.idleTimeout")?;
    Ok(Some(ir::Scaling {
        workload: workload.to_string().into(),
        max_concurrency,
        max_pending: max_pending_requests.unwrap_or(1000),
        start_timeout_ms: positive(scale.options.start_timeout, "scaleToZero.startTimeout")?.unwrap_or(60_000),
    }))
}

/// For a policy that is in force on all its targets. No other may scale anything down.
pub(super) fn take_charge(cx: &Cx, key: &ObjectKey) -> Option<()> {
    let (meta, spec) = spec(cx, key)?;
    cx.link(Link::ScalingPolicy(
        deployment(key, spec)?,
        (meta.creation_timestamp.clone(), key.name.clone()),
    ));
    Some(())
}

/// Of several policies for one Deployment, the oldest sets the bounds.
pub(in crate::stages) fn emit_scaler(cx: &Cx, deployment: &NamespacedName) -> Option<()> {
    let key = cx
        .first(&cx.db.scaling_policies, deployment)?
        .1
        .of_kind(Kind::BackendPolicy);
    let (meta, spec) = spec(cx, &key)?;
    let options = &spec.scale_to_zero.as_ref()?.options;
    let scaler = Scaler {
        policy: (key, meta.uid.clone()),
        min_replicas: options.min_replicas.unwrap_or(0),
        max_replicas: options.max_replicas.unwrap_or(DEFAULT_MAX_REPLICAS),
        target_concurrency: options
            .target_concurrency
            .unwrap_or(100)
            .min(options.max_concurrency.unwrap_or(u32::MAX))
            .max(1),
        idle_timeout: Duration::from_millis(options.idle_timeout.map_or(300_000, |timeout| timeout.millis)),
    };
    cx.emit(Emission::Scaler(deployment.clone(), scaler.into()));
    Some(())
}
