//! XBackend and XBackendTrafficPolicy.

use std::time::Duration;

use portico_api::duration;
use serde_json::Value;

use super::{
    gateway::tls_validation,
    names::{domain, labels, local_reference, port, reference_to},
    session::session_persistence,
};
use crate::schema::{DURATION, Schema, Violation, choice, formatted, int, list, object, text, violation};

const HOUR: Duration = Duration::from_secs(3600);

pub(super) fn backend() -> Schema {
    let port = object([("number", port()), ("port", port()), ("name", text().max(63))]).forbid(
        |port| port["number"].is_null() == port["port"].is_null(),
        ["", "needs exactly one number", "give number, which v1.6 calls port"],
    );
    let hostname = domain().forbid(
        |name| name.as_str().is_some_and(|name| name.ends_with(".cluster.local")),
        ["", "is inside the cluster", "refer to the Service instead"],
    );
    let tls = object([
        ("mode", choice(&["None", "ServerOnly", "ClientAndServer"]).required()),
        ("clientCertificateRef", reference_to("", "Secret")),
        ("validation", tls_validation()),
    ]);
    object([
        ("port", port.required()),
        (
            "protocol",
            choice(&["TCP", "HTTP", "HTTP2", "HTTP11", "H2C", "MCP", "GRPC", "WSS"]),
        ),
        ("tls", tls.rule(tls_fits_its_mode)),
        ("sessionPersistence", session_persistence()),
    ])
    .union(
        "type",
        vec![
            (
                "ExternalHostname",
                "externalHostname",
                object([("hostname", hostname.required())]),
            ),
            (
                "EndpointSelector",
                "endpointSelector",
                object([("matchLabels", labels().min(1).max(64).required())]),
            ),
        ],
    )
    .forbid(
        |spec| !spec["sessionPersistence"].is_null() && spec["type"] != "EndpointSelector",
        [
            "sessionPersistence",
            "allowed only when type is EndpointSelector",
            "remove it",
        ],
    )
    .rule(protocol_fits_tls)
}

fn tls_fits_its_mode(tls: &Value) -> Vec<Violation> {
    let mode = tls["mode"].as_str().unwrap_or_default();
    let mut violations = Vec::new();
    for (field, is_needed) in [
        ("clientCertificateRef", mode == "ClientAndServer"),
        ("validation", mode != "None"),
    ] {
        if is_needed && tls[field].is_null() {
            violations.push(violation(
                field,
                format!("required when mode is {mode}"),
                format!("add {field}"),
            ));
        } else if !is_needed && !tls[field].is_null() {
            violations.push(violation(
                field,
                format!("not allowed when mode is {mode}"),
                "remove it, or change mode",
            ));
        }
    }
    violations
}

fn protocol_fits_tls(spec: &Value) -> Option<Violation> {
    let has_tls = spec["tls"]["mode"].as_str().is_some_and(|mode| mode != "None");
    match (spec["protocol"].as_str()?, has_tls) {
        ("H2C", true) => Some(violation("protocol", "H2C has no TLS", "use HTTP2, or remove tls")),
        ("HTTP2", false) => Some(violation("protocol", "HTTP2 needs TLS", "use H2C, or add tls")),
        ("WSS", false) => Some(violation("protocol", "WSS needs TLS", "use HTTP11, or add tls")),
        _ => None,
    }
}

fn interval(shortest: Duration, advice: &'static str) -> Schema {
    formatted(&DURATION, 32).rule(move |value| {
        let length = duration::parse(value.as_str()?)?;
        (length < shortest || length > HOUR).then(|| violation("", "out of range", advice))
    })
}

pub(super) fn traffic_policy() -> Schema {
    let budget = object([
        ("percent", int(0, 100).or(20)),
        (
            "interval",
            interval(Duration::from_secs(1), "use from 1s to 1h").or("10s"),
        ),
    ]);
    let rate = object([
        ("count", int(1, 1_000_000)),
        ("interval", interval(Duration::from_millis(1), "use from 1ms to 1h")),
    ]);
    let targets = list(local_reference())
        .min(1)
        .max(16)
        .unique(&["group", "kind", "name"]);
    object([
        ("targetRefs", targets.required()),
        ("retryConstraint", object([("budget", budget), ("minRetryRate", rate)])),
        ("sessionPersistence", session_persistence()),
    ])
}
