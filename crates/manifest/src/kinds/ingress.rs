//! Ingress and IngressClass, as the API server judges them.

use std::net::IpAddr;

use serde_json::Value;

use super::names::{domain, hostname, namespace, port};
use crate::schema::{Schema, any, choice, list, object, text};

fn backend() -> Schema {
    let port = object([("name", text().max(15)), ("number", port())]).forbid(
        |port| port["name"].as_str().is_none_or(str::is_empty) == port["number"].is_null(),
        [
            "",
            "needs exactly one of name and number",
            "give the Service's port in one way",
        ],
    );
    let service = object([("name", namespace().required()), ("port", port.required())]);
    object([("service", service), ("resource", any())]).forbid(
        |backend| backend["service"].is_null() == backend["resource"].is_null(),
        [
            "",
            "needs exactly one of service and resource",
            "name a Service and its port",
        ],
    )
}

fn is_relative(path: &Value) -> bool {
    match path["path"].as_str() {
        None | Some("") => path["pathType"] != "ImplementationSpecific",
        Some(text) => !text.starts_with('/'),
    }
}

/// An empty one stands for any host.
fn host() -> Schema {
    hostname().or_empty().forbid(
        |host| host.as_str().is_some_and(|host| host.parse::<IpAddr>().is_ok()),
        ["", "an IP address cannot be a host", "leave it out, to take any host"],
    )
}

pub(super) fn ingress() -> Schema {
    let path = object([
        ("path", text()),
        (
            "pathType",
            choice(&["Exact", "Prefix", "ImplementationSpecific"]).required(),
        ),
        ("backend", backend().required()),
    ])
    .forbid(is_relative, ["path", "not an absolute path", "begin it with /"]);
    let rule = object([
        ("host", host()),
        ("http", object([("paths", list(path).min(1).required())])),
    ]);
    object([
        ("ingressClassName", domain()),
        ("defaultBackend", backend()),
        (
            "tls",
            list(object([("hosts", list(host())), ("secretName", domain().or_empty())])),
        ),
        ("rules", list(rule)),
    ])
    .forbid(
        |spec| spec["defaultBackend"].is_null() && crate::schema::items(&spec["rules"]).is_empty(),
        ["", "has neither rules nor a defaultBackend", "add a rule"],
    )
}

pub(super) fn class() -> Schema {
    object([("controller", text().required()), ("parameters", any())])
}
