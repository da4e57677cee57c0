//! The filters of HTTPRoute and GRPCRoute.

use serde_json::Value;

use super::names::{backend_reference, domain, local_reference, port};
use crate::schema::{Format, Schema, Violation, boolean, choice, formatted, int, items, list, object, text, violation};

static TOKEN: Format = Format::new("name", "use letters, digits and '-'", "[-A-Za-z0-9!#$%&'*+.^_`|~]+");
static FIELD_VALUE: Format = Format::new(
    "header value",
    "use visible ASCII, with single spaces between words and none at the ends",
    "[!-~]+([\t ][!-~]+)*",
);
static ORIGIN: Format = Format::new(
    "origin",
    "write it like https://shop.example, with no path",
    r"\*|https?://((\*\.)?([-a-zA-Z0-9]+\.)*[-a-zA-Z0-9]+|\*)(:[0-9]{1,5})?",
);
pub(super) static PATH: Format = Format::new(
    "path",
    "percent-encode other characters, and leave out the query; for a pattern, use type RegularExpression",
    "([-A-Za-z0-9/._~!$&'()*+,;=:@]|%[0-9a-fA-F]{2})+",
);

pub(super) const METHODS: [&str; 9] = [
    "GET", "HEAD", "POST", "PUT", "DELETE", "CONNECT", "OPTIONS", "TRACE", "PATCH",
];

pub(super) fn header_name() -> Schema {
    formatted(&TOKEN, 256)
}

pub(super) fn header_value() -> Schema {
    formatted(&FIELD_VALUE, 4096)
}

pub(super) fn grpc_filters() -> Schema {
    filters(Vec::new())
}

pub(super) fn http_filters() -> Schema {
    let path = object([]).union(
        "type",
        vec![
            ("ReplaceFullPath", "replaceFullPath", text().max(1024)),
            ("ReplacePrefixMatch", "replacePrefixMatch", text().max(1024)),
        ],
    );
    let rewrite = object([("hostname", domain()), ("path", path)]);
    let status = int(i32::MIN, i32::MAX).or(302).forbid(
        |code| !matches!(code.as_i64(), Some(301 | 302 | 303 | 307 | 308)),
        ["", "not a redirect code", "use one of: 301, 302, 303, 307, 308"],
    );
    let redirect = rewrite.clone().with([
        ("scheme", choice(&["http", "https"])),
        ("port", port()),
        ("statusCode", status),
    ]);
    filters(vec![
        ("RequestRedirect", "requestRedirect", redirect),
        ("URLRewrite", "urlRewrite", rewrite),
        ("CORS", "cors", cors()),
        ("ExternalAuth", "externalAuth", external_auth().experimental()),
    ])
    .forbid(
        |all| {
            ["RequestRedirect", "URLRewrite"]
                .iter()
                .all(|kind| items(all).iter().any(|f| f["type"] == *kind))
        },
        [
            "",
            "has both RequestRedirect and URLRewrite",
            "remove one; a redirect can change the path itself",
        ],
    )
}

pub(super) fn listener_filters() -> Schema {
    let variants = vec![
        ("ExternalAuth", "externalAuth", external_auth()),
        ("ExtensionRef", "extensionRef", local_reference()),
    ];
    object([("requests", list(object([]).union("type", variants)).max(16))])
}

fn filters(mut variants: Vec<(&'static str, &'static str, Schema)>) -> Schema {
    let header = object([("name", header_name().required()), ("value", header_value().required())]);
    let headers = list(header).max(16).unique(&["name"]);
    let modifier = object([
        ("set", headers.clone()),
        ("add", headers),
        ("remove", list(text()).max(16).unique(&[])),
    ]);
    variants.extend([
        ("RequestHeaderModifier", "requestHeaderModifier", modifier.clone()),
        ("ResponseHeaderModifier", "responseHeaderModifier", modifier),
        ("RequestMirror", "requestMirror", mirror()),
        ("ExtensionRef", "extensionRef", local_reference()),
    ]);
    list(object([]).union("type", variants)).max(16).rule(not_repeated)
}

fn not_repeated(filters: &Value) -> Option<Violation> {
    let all = items(filters);
    let may_repeat = |kind: &Value| matches!(kind.as_str(), Some("RequestMirror" | "ExtensionRef" | "ExternalAuth"));
    let is_repeat =
        |&at: &usize| !may_repeat(&all[at]["type"]) && all[..at].iter().any(|f| f["type"] == all[at]["type"]);
    Some(violation(
        (0..all.len()).find(is_repeat)?,
        "this type of filter cannot be repeated",
        "merge the two",
    ))
}

pub(super) fn fraction() -> Schema {
    object([
        ("numerator", int(0, i32::MAX).required()),
        ("denominator", int(1, i32::MAX).or(100)),
    ])
    .forbid(
        |fraction| fraction["numerator"].as_i64() > fraction["denominator"].as_i64(),
        [
            "numerator",
            "greater than the denominator",
            "use a fraction of at most 1",
        ],
    )
}

fn mirror() -> Schema {
    object([
        ("backendRef", backend_reference().required()),
        ("percent", int(0, 100)),
        ("fraction", fraction()),
    ])
    .forbid(
        |mirror| !mirror["percent"].is_null() && !mirror["fraction"].is_null(),
        ["fraction", "not allowed together with percent", "remove one of the two"],
    )
}

fn cors() -> Schema {
    let allowed = |item: Schema, max| {
        list(item).max(max).unique(&[]).forbid(
            |all| items(all).len() > 1 && items(all).iter().any(|item| item == "*"),
            ["", "has \"*\" beside other values", "keep either \"*\" or the others"],
        )
    };
    object([
        ("allowOrigins", allowed(formatted(&ORIGIN, 253), 64)),
        ("allowMethods", allowed(choice(&[&METHODS[..], &["*"]].concat()), 9)),
        ("allowHeaders", allowed(header_name(), 64)),
        ("exposeHeaders", list(header_name()).max(64).unique(&[])),
        ("allowCredentials", boolean()),
        ("maxAge", int(1, i32::MAX).or(5)),
    ])
}

fn external_auth() -> Schema {
    let names = list(text()).max(64).unique(&[]);
    let grpc = object([("allowedHeaders", names.clone())]);
    let http = grpc
        .clone()
        .with([("allowedResponseHeaders", names), ("path", formatted(&PATH, 1024))]);
    let forward_body = object([("maxSize", int(i32::MIN, i32::MAX))]);
    object([
        ("backendRef", backend_reference().required()),
        ("forwardBody", forward_body),
    ])
    .union("protocol", vec![("HTTP", "http", http), ("GRPC", "grpc", grpc)])
}
