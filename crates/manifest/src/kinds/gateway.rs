//! GatewayClass, Gateway, ListenerSet, ReferenceGrant and BackendTLSPolicy.

use std::net::IpAddr;

use portico_api::GROUP;
use serde_json::{Value, json};

use super::{filter::listener_filters, names::*};
use crate::schema::{Format, Schema, Violation, choice, formatted, items, list, map, object, text, violation};

static URI: Format = Format::new("URI", "write it like spiffe://example.org/web", "[^:/?#]+://(?s:.*)");

pub(super) fn class() -> Schema {
    object([
        ("controllerName", formatted(&CONTROLLER, 253).required()),
        ("description", text().max(64)),
        ("parametersRef", local_reference().with([("namespace", namespace())])),
    ])
}

pub(super) fn gateway() -> Schema {
    let infrastructure = object([
        ("labels", labels().max(8)),
        ("annotations", annotations(text().max(4096)).max(16)),
        ("parametersRef", local_reference()),
    ]);
    let address = object([
        ("type", formatted(&ADDRESS_TYPE, 253).or("IPAddress")),
        ("value", text().max(253)),
        ("routability", routability().experimental()),
    ]);
    object([
        ("gatewayClassName", object_name().required()),
        ("listeners", listeners()),
        (
            "addresses",
            list(address.rule(address_fits_its_type)).max(16).rule(addresses_differ),
        ),
        (
            "allowedListeners",
            object([("namespaces", namespaces(&["None", "Same", "Selector", "All"]))]),
        ),
        ("defaultScope", choice(&["All", "None"]).experimental()),
        ("infrastructure", infrastructure),
        ("tls", gateway_tls()),
    ])
}

fn routability() -> Schema {
    formatted(&ROUTABILITY, 253).forbid(
        |value| {
            let domain = value
                .as_str()
                .and_then(|text| text.split('/').next())
                .unwrap_or_default();
            domain == "k8s.io" || domain.ends_with(".k8s.io")
        },
        ["", "k8s.io is reserved", "use Cluster, or leave it out"],
    )
}

fn address_fits_its_type(address: &Value) -> Option<Violation> {
    match (address["type"].as_str()?, address["value"].as_str()?) {
        ("IPAddress", value) if value.parse::<IpAddr>().is_err() => Some(violation(
            "value",
            "not an IP address",
            "write one with no port, or set type to Hostname",
        )),
        ("Hostname", value) => HOSTNAME.check("value", value),
        _ => None,
    }
}

fn addresses_differ(addresses: &Value) -> Option<Violation> {
    let all = items(addresses);
    let is_checked = |a: &Value| !a["value"].is_null() && (a["type"] == "IPAddress" || a["type"] == "Hostname");
    let is_same = |a: &Value, b: &Value| a["type"] == b["type"] && a["value"] == b["value"];
    let is_repeat = |&at: &usize| is_checked(&all[at]) && all[..at].iter().any(|earlier| is_same(earlier, &all[at]));
    let repeat = (0..all.len()).find(is_repeat)?;
    Some(violation(repeat, "this address is given twice", "remove one"))
}

fn gateway_tls() -> Schema {
    let authority = local_reference().with([("namespace", namespace())]).forbid(
        |reference| reference["kind"] == "ClusterTrustBundle" && !reference["namespace"].is_null(),
        ["namespace", "a ClusterTrustBundle has none", "remove it"],
    );
    let validation = object([
        ("caCertificateRefs", list(authority).min(1).max(16).required()),
        (
            "mode",
            choice(&["AllowValidOnly", "AllowInsecureFallback"]).or("AllowValidOnly"),
        ),
    ]);
    let config = object([("validation", validation)]).required();
    let per_port = list(object([("port", port().required()), ("tls", config.clone())]))
        .max(64)
        .unique(&["port"]);
    object([
        (
            "backend",
            object([("clientCertificateRef", reference_to("", "Secret"))]),
        ),
        ("frontend", object([("default", config), ("perPort", per_port)])),
    ])
}

/// The first choice is the default.
fn namespaces(from: &[&str]) -> Schema {
    let test = object([
        ("key", text().required()),
        ("operator", text().required()),
        ("values", list(text())),
    ]);
    let selector = object([("matchLabels", map(None, text())), ("matchExpressions", list(test))]);
    object([("from", choice(from).or(from[0])), ("selector", selector)]).or(json!({"from": from[0]}))
}

fn options() -> Schema {
    map(None, text().max(4096)).max(16)
}

fn listeners() -> Schema {
    let kinds = list(object([("group", group().or(GROUP)), ("kind", kind().required())])).max(8);
    let allowed_routes = object([
        ("kinds", kinds),
        ("namespaces", namespaces(&["Same", "Selector", "All"])),
    ]);
    let tls = object([
        ("mode", choice(&["Terminate", "Passthrough"]).or("Terminate")),
        ("certificateRefs", list(reference_to("", "Secret")).max(64)),
        ("options", options()),
    ])
    .forbid(
        |tls| {
            let has_options = tls["options"].as_object().is_some_and(|options| !options.is_empty());
            tls["mode"] == "Terminate" && items(&tls["certificateRefs"]).is_empty() && !has_options
        },
        [
            "certificateRefs",
            "required when mode is Terminate",
            "name a TLS Secret",
        ],
    );
    let listener = object([
        ("name", domain().required()),
        ("hostname", hostname()),
        ("port", port().required()),
        ("protocol", formatted(&PROTOCOL, 255).required()),
        ("tls", tls),
        ("filters", listener_filters().experimental()),
        (
            "allowedRoutes",
            allowed_routes.or(json!({"namespaces": {"from": "Same"}})),
        ),
    ]);
    let all = list(listener.rule(listener_fits_its_protocol)).min(1).max(64);
    all.unique(&["name"])
        .unique(&["port", "protocol", "hostname"])
        .required()
}

fn listener_fits_its_protocol(listener: &Value) -> Option<Violation> {
    let tls = &listener["tls"];
    let protocol = listener["protocol"].as_str()?;
    let refused = format!("not allowed with protocol {protocol}");
    Some(match protocol {
        "HTTP" | "TCP" | "UDP" if !tls.is_null() => violation("tls", refused, "remove it, or use HTTPS or TLS"),
        "TCP" | "UDP" if !listener["hostname"].is_null() => violation("hostname", refused, "remove it"),
        "HTTPS" if tls["mode"] == "Passthrough" => violation("tls/mode", refused, "use protocol TLS for passthrough"),
        "TLS" if tls.is_null() => violation("tls", "required with protocol TLS", "add tls.mode"),
        "HTTP" | "HTTPS" => return None,
        _ if !listener["filters"].is_null() => violation("filters", refused, "remove them, or use HTTP or HTTPS"),
        _ => return None,
    })
}

pub(super) fn listener_set() -> Schema {
    object([
        ("parentRef", reference_to(GROUP, "Gateway").required()),
        ("listeners", listeners()),
    ])
}

pub(super) fn reference_grant() -> Schema {
    let side = |last| {
        list(object([
            ("group", group().required()),
            ("kind", kind().required()),
            last,
        ]))
        .min(1)
        .max(16)
    };
    object([
        ("from", side(("namespace", namespace().required())).required()),
        ("to", side(("name", object_name())).required()),
    ])
}

pub(super) fn tls_validation() -> Schema {
    let alt_name = object([]).union(
        "type",
        vec![
            ("Hostname", "hostname", hostname()),
            ("URI", "uri", formatted(&URI, 253)),
        ],
    );
    object([
        ("caCertificateRefs", list(local_reference()).max(8)),
        ("wellKnownCACertificates", formatted(&WELL_KNOWN_CA, 253)),
        ("hostname", domain().required()),
        ("subjectAltNames", list(alt_name).max(5)),
    ])
    .forbid(
        |v| items(&v["caCertificateRefs"]).is_empty() == v["wellKnownCACertificates"].is_null(),
        [
            "",
            "needs either caCertificateRefs or wellKnownCACertificates",
            "give exactly one of the two",
        ],
    )
}

pub(super) fn backend_tls_policy() -> Schema {
    let targets = list(local_reference().with([("sectionName", domain())])).min(1).max(16);
    object([
        ("targetRefs", distinct_sections(targets).required()),
        ("validation", tls_validation().required()),
        ("options", options()),
    ])
}

/// References to one object must all name a part of it, in the same way, and each a different part.
pub(super) fn distinct_sections(references: Schema) -> Schema {
    references
        .unique(&["group", "kind", "namespace", "name", "sectionName", "port"])
        .rule(|references| {
            let all = items(references);
            let clash = |a: &Value, b: &Value| {
                ["group", "kind", "namespace", "name"]
                    .iter()
                    .all(|field| a[field] == b[field])
                    && ["sectionName", "port"]
                        .iter()
                        .any(|field| a[field].is_null() != b[field].is_null())
            };
            let at = (0..all.len()).find(|&at| all[..at].iter().any(|earlier| clash(earlier, &all[at])))?;
            Some(violation(
                at,
                "an earlier item refers to the same object in another way",
                "give each a sectionName",
            ))
        })
}
