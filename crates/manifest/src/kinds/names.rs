//! The formats of names, and the references that are made of them.

use portico_api::EXPERIMENTAL_GROUP;

use crate::schema::{Format, Schema, formatted, int, map, object, text};

macro_rules! label {
    () => {
        "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
    };
}
macro_rules! domain {
    () => {
        concat!(label!(), r"(\.", label!(), ")*")
    };
}
macro_rules! qualified_name {
    () => {
        "([A-Za-z0-9][-A-Za-z0-9_.]{0,61})?[A-Za-z0-9]"
    };
}
macro_rules! prefixed_path {
    () => {
        concat!(domain!(), "/[-A-Za-z0-9/._~%!$&'()*+,;=:]+")
    };
}

const DOMAIN_ADVICE: &str = "use lower-case letters, digits, '-' and '.', with a letter or digit at each end";
const KEY_ADVICE: &str = "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

pub(super) static LABEL: Format = Format::new(
    "name",
    "use lower-case letters, digits and '-', with a letter or digit at each end",
    label!(),
);
pub(super) static DOMAIN: Format = Format::new("name", DOMAIN_ADVICE, domain!());
pub(super) static HOSTNAME: Format = Format::new(
    "hostname",
    "write it in lower case, with no scheme, port or path, like shop.example or *.shop.example",
    concat!(r"(\*\.)?", domain!()),
);
pub(super) static CONTROLLER: Format = Format::new(
    "controller name",
    "write a domain and a path, like portico.dev/gateway",
    prefixed_path!(),
);
pub(super) static ADDRESS_TYPE: Format = Format::new(
    "address type",
    "use IPAddress or Hostname",
    concat!("Hostname.*|.*(IPAddress|NamedAddress).*|.*", prefixed_path!()),
);
pub(super) static ROUTABILITY: Format = Format::new(
    "routability",
    "use Cluster, or leave it out",
    concat!("|Cluster|", domain!(), "/.+"),
);
pub(super) static PROTOCOL: Format = Format::new(
    "protocol",
    "use HTTP, HTTPS, TLS, TCP or UDP",
    concat!("[a-zA-Z0-9]([-a-zA-Z0-9]*[a-zA-Z0-9])?|.*", domain!(), "/[A-Za-z0-9]+"),
);
pub(super) static WELL_KNOWN_CA: Format = Format::new(
    "set of CAs",
    "use System",
    concat!("System|", domain!(), "/", qualified_name!()),
);
static GROUP: Format = Format::new("API group", DOMAIN_ADVICE, concat!("(", domain!(), ")?"));
static KIND: Format = Format::new(
    "kind",
    "use letters, digits and '-'",
    "[a-zA-Z]([-a-zA-Z0-9]*[a-zA-Z0-9])?",
);
static KEY: Format = Format::new("key", KEY_ADVICE, concat!("(", domain!(), "/)?", qualified_name!()));
static LABEL_VALUE: Format = Format::new("label value", KEY_ADVICE, concat!("(", qualified_name!(), ")?"));

pub(super) fn group() -> Schema {
    formatted(&GROUP, 253)
}

pub(super) fn kind() -> Schema {
    formatted(&KIND, 63)
}

pub(super) fn namespace() -> Schema {
    formatted(&LABEL, 63)
}

pub(super) fn object_name() -> Schema {
    text().min(1).max(253)
}

pub(super) fn domain() -> Schema {
    formatted(&DOMAIN, 253)
}

pub(super) fn hostname() -> Schema {
    formatted(&HOSTNAME, 253)
}

pub(super) fn port() -> Schema {
    int(1, 65535)
}

pub(super) fn labels() -> Schema {
    map(Some(&KEY), formatted(&LABEL_VALUE, 63))
}

pub(super) fn annotations(values: Schema) -> Schema {
    map(Some(&KEY), values)
}

pub(super) fn local_reference() -> Schema {
    object([
        ("group", group().required()),
        ("kind", kind().required()),
        ("name", object_name().required()),
    ])
}

pub(super) fn reference_to(default_group: &str, default_kind: &str) -> Schema {
    object([
        ("group", group().or(default_group)),
        ("kind", kind().or(default_kind)),
        ("name", object_name().required()),
        ("namespace", namespace()),
    ])
}

pub(super) fn backend_reference() -> Schema {
    reference_to("", "Service")
        .with([("port", port())])
        .forbid(
            |backend| backend["group"] == "" && backend["kind"] == "Service" && backend["port"].is_null(),
            [
                "port",
                "required for a Service",
                "add the number of one of the Service's ports",
            ],
        )
        .forbid(
            |backend| {
                backend["group"] == EXPERIMENTAL_GROUP && backend["kind"] == "XBackend" && !backend["port"].is_null()
            },
            [
                "port",
                "not allowed for an XBackend",
                "remove it, since the XBackend has its own",
            ],
        )
}
