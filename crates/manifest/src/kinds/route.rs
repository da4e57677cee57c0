//! The five kinds of route.

use std::net::IpAddr;

use portico_api::{GROUP, duration};
use serde_json::{Value, json};

use super::{
    filter::{METHODS, PATH, grpc_filters, header_name, header_value, http_filters},
    gateway::distinct_sections,
    names::{backend_reference, domain, hostname, port, reference_to},
    session::session_persistence,
};
use crate::schema::{
    DURATION, Format, Schema, Violation, choice, formatted, int, items, list, object, text, violation,
};

static GRPC_SERVICE: Format = Format::new(
    "gRPC service",
    "write the full name, like shop.v1.Cart",
    r"\.?[A-Za-z_][A-Za-z_0-9]*(\.[A-Za-z_][A-Za-z_0-9]*)*",
);
static GRPC_METHOD: Format = Format::new("gRPC method", "use letters, digits and '_'", "[A-Za-z_][A-Za-z_0-9]*");

fn route(rules: Schema) -> Schema {
    let parent = reference_to(GROUP, "Gateway").with([("sectionName", domain()), ("port", port())]);
    object([
        ("parentRefs", distinct_sections(list(parent).max(32))),
        ("useDefaultGateways", choice(&["All", "None"]).experimental()),
        ("rules", rules.unique(&["name"])),
    ])
}

fn weighted_backend() -> Schema {
    backend_reference().with([("weight", int(0, 1_000_000).or(1))])
}

pub(super) fn stream(max_rules: i64) -> Schema {
    let rule = object([
        ("name", domain()),
        ("backendRefs", list(weighted_backend()).min(1).max(16).required()),
    ]);
    route(list(rule).min(1).max(max_rules).required())
}

pub(super) fn tls(version: &str) -> Schema {
    let is_ip = |name: &Value| name.as_str().is_some_and(|name| name.parse::<IpAddr>().is_ok());
    let hostnames = match version {
        "v1alpha2" => list(hostname()),
        _ => list(hostname().forbid(is_ip, ["", "SNI cannot be an IP address", "use a DNS name"]))
            .min(1)
            .required(),
    };
    stream(1).with([("hostnames", hostnames.max(1024))])
}

fn match_type() -> Schema {
    choice(&["Exact", "RegularExpression"]).or("Exact")
}

fn value_matches(value: Schema) -> Schema {
    let one = object([
        ("type", match_type()),
        ("name", header_name().required()),
        ("value", value.required()),
    ]);
    list(one).max(16).unique(&["name"])
}

/// What HTTPRoute and GRPCRoute rules have in common.
fn rule(matches: Schema, filters: Schema) -> Schema {
    object([
        ("name", domain()),
        ("matches", matches.max(64)),
        ("filters", filters.clone()),
        (
            "backendRefs",
            list(weighted_backend().with([("filters", filters)])).max(16),
        ),
        ("sessionPersistence", session_persistence().experimental()),
    ])
}

fn route_with_hostnames(rules: Schema) -> Schema {
    let rules = rules.max(16).forbid(
        |rules| {
            items(rules)
                .iter()
                .map(|rule| items(&rule["matches"]).len())
                .sum::<usize>()
                > 128
        },
        ["", "has more than 128 matches in all", "split the route"],
    );
    route(rules).with([("hostnames", list(hostname()).max(16))])
}

pub(super) fn grpc() -> Schema {
    let method = object([
        ("type", match_type()),
        ("service", text().max(1024)),
        ("method", text().max(1024)),
    ])
    .forbid(
        |m| m["service"].is_null() && m["method"].is_null(),
        ["", "matches nothing", "add service or method"],
    )
    .rule(|method| {
        let check = |field, format: &Format| format.check(field, method[field].as_str()?);
        let wrong = check("service", &GRPC_SERVICE).or_else(|| check("method", &GRPC_METHOD));
        wrong.filter(|_| method["type"] == "Exact")
    });
    let one = object([("method", method), ("headers", value_matches(text().min(1).max(4096)))]);
    route_with_hostnames(list(rule(list(one), grpc_filters())))
}

pub(super) fn http() -> Schema {
    let root = json!({"type": "PathPrefix", "value": "/"});
    let path = object([
        (
            "type",
            choice(&["Exact", "PathPrefix", "RegularExpression"]).or("PathPrefix"),
        ),
        ("value", text().max(1024).or("/")),
    ]);
    let one = object([
        ("path", path.rule(path_is_normal).or(root.clone())),
        ("method", choice(&METHODS)),
        ("headers", value_matches(header_value())),
        ("queryParams", value_matches(text().min(1).max(1024))),
    ]);
    let retry = object([
        ("codes", list(int(400, 599)).unique(&[])),
        ("attempts", int(0, i32::MAX)),
        ("backoff", formatted(&DURATION, 32)),
    ]);
    let rule = rule(list(one).or(json!([{"path": root}])), http_filters())
        .with([("retry", retry), ("timeouts", timeouts())])
        .rule(prefix_is_known)
        .forbid(
            |rule| {
                let redirects = items(&rule["filters"])
                    .iter()
                    .any(|filter| filter["type"] == "RequestRedirect");
                redirects && !items(&rule["backendRefs"]).is_empty()
            },
            [
                "backendRefs",
                "not allowed in a rule that redirects",
                "remove the backends or the redirect",
            ],
        );
    route_with_hostnames(list(rule).min(1).or(json!([{"matches": [{"path": root}]}])))
}

fn timeouts() -> Schema {
    object([
        ("request", formatted(&DURATION, 32)),
        ("backendRequest", formatted(&DURATION, 32)),
    ])
    .forbid(
        |timeouts| {
            let value = |field| timeouts[field].as_str().and_then(duration::parse);
            value("request").is_some_and(|request| !request.is_zero() && value("backendRequest") > Some(request))
        },
        [
            "backendRequest",
            "longer than the request timeout",
            "shorten it, or lengthen request",
        ],
    )
}

fn path_is_normal(path: &Value) -> Option<Violation> {
    let value = path["value"].as_str().filter(|_| path["type"] != "RegularExpression")?;
    if !value.starts_with('/') {
        return Some(violation("value", "not an absolute path", "start it with /"));
    }
    let has_dots = value.split('/').any(|segment| matches!(segment, "." | ".."));
    if has_dots || ["//", "%2f", "%2F"].iter().any(|part| value.contains(part)) {
        return Some(violation(
            "value",
            "has //, %2F, or a . or .. segment",
            "write the plain path",
        ));
    }
    PATH.check("value", value)
}

fn prefix_is_known(rule: &Value) -> Option<Violation> {
    let mut filters = items(&rule["backendRefs"])
        .iter()
        .chain([rule])
        .flat_map(|owner| items(&owner["filters"]));
    let replaces = |f: &Value| {
        ["requestRedirect", "urlRewrite"]
            .iter()
            .any(|k| f[k]["path"]["type"] == "ReplacePrefixMatch")
    };
    let is_known = matches!(items(&rule["matches"]), [only] if only["path"]["type"] == "PathPrefix");
    let message = "ReplacePrefixMatch needs exactly one match, of type PathPrefix";
    (!is_known && filters.any(replaces)).then(|| violation("matches", message, "give each prefix its own rule"))
}
