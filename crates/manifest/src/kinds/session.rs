//! Session persistence, in the spellings of both v1.6 and v1.7.

use serde_json::Value;

use super::filter::header_name;
use crate::schema::{DURATION, Schema, Violation, choice, formatted, object, text, violation};

pub(super) fn session_persistence() -> Schema {
    let lifetime = object([("lifetimeType", choice(&["Permanent", "Session"]).or("Session"))]);
    let cookie = lifetime
        .clone()
        .with([("name", header_name()), ("path", text().max(1024).or("/"))]);
    object([
        ("type", choice(&["Cookie", "Header"]).or("Cookie")),
        ("absoluteTimeout", formatted(&DURATION, 32)),
        ("cookie", cookie),
        ("header", object([("name", header_name().required())])),
        ("sessionName", text().max(128)),
        ("cookieConfig", lifetime),
    ])
    .rule(fields_agree)
}

fn fields_agree(session: &Value) -> Option<Violation> {
    let has = |field: &str| !session[field].is_null();
    for (field, kind) in [("cookie", "Cookie"), ("cookieConfig", "Cookie"), ("header", "Header")] {
        if has(field) && session["type"] != kind {
            let message = format!("allowed only when type is {kind}");
            return Some(violation(field, message, "remove it, or change type"));
        }
        if session[field]["lifetimeType"] == "Permanent" && !has("absoluteTimeout") {
            let advice = "say how long the cookie lasts";
            return Some(violation("absoluteTimeout", "required for a Permanent cookie", advice));
        }
    }
    let old_field = ["sessionName", "cookieConfig"].into_iter().find(|field| has(field))?;
    if !has("cookie") && !has("header") {
        return None;
    }
    Some(violation(
        old_field,
        "this is the spelling of v1.6, and cookie and header are those of v1.7",
        "use only cookie or header",
    ))
}
