//! XTelemetryPolicy.

use serde_json::Value;

use super::{
    filter::{fraction, header_name, header_value},
    names::{backend_reference, local_reference},
};
use crate::schema::{Format, Schema, Violation, choice, formatted, list, object, text, violation};

const ADVICE: &str = "use letters, digits, '_', '.', ':', '/' and '-'";
static NAME: Format = Format::new("name", ADVICE, "[-a-zA-Z0-9_.:/]+");
static SPAN_NAME: Format = Format::new("span name", ADVICE, "[-a-zA-Z0-9_.:/]+( [-a-zA-Z0-9_.:/]+)*");
static KEY: Format = Format::new("attribute key", "write it like http.request.method", "[-a-z0-9_.]+");

pub(super) fn policy() -> Schema {
    let header = object([("name", header_name().required()), ("value", header_value().required())]);
    let provider = object([
        ("backendRef", backend_reference().required()),
        ("headers", list(header).max(16).unique(&["name"])),
    ]);
    let attribute = object([("name", formatted(&NAME, 256).required())]).union(
        "sourceType",
        vec![
            ("Header", "headerName", header_name()),
            ("Literal", "literalValue", text().min(1).max(1024)),
            ("Attribute", "attributeKey", formatted(&KEY, 256)),
        ],
    );
    let tracing = switch([
        ("provider", provider),
        ("samplingRate", fraction()),
        ("parentBasedSampling", switch([("samplingRate", fraction())])),
        ("serviceName", formatted(&NAME, 253)),
        ("spanName", formatted(&SPAN_NAME, 256)),
        ("attributes", list(attribute).unique(&["name"])),
    ])
    .forbid(
        |tracing| tracing["mode"] == "Enabled" && tracing["provider"].is_null(),
        [
            "provider",
            "required when mode is Enabled",
            "name the collector's Service",
        ],
    );
    object([
        ("targetRefs", list(local_reference()).min(1).max(16).required()),
        ("tracing", tracing.required()),
    ])
}

/// A `mode`, and settings that need it to be `Enabled`.
fn switch<'a>(settings: impl IntoIterator<Item = (&'a str, Schema)>) -> Schema {
    let mode = choice(&["Enabled", "Disabled", "ImplementationDefault"]).or("ImplementationDefault");
    object([("mode", mode)]).with(settings).rule(settings_need_enabled)
}

fn settings_need_enabled(block: &Value) -> Option<Violation> {
    if block["mode"] == "Enabled" {
        return None;
    }
    let setting = block.as_object()?.keys().find(|field| *field != "mode")?;
    Some(violation(
        setting,
        "allowed only when mode is Enabled",
        "set mode, or remove it",
    ))
}
