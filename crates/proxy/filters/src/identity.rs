//! Who a client has proved to be, for the filters that come after authentication.

use std::rc::Rc;

use http::header::AUTHORIZATION;
use portico_http::RequestHead;
use serde_json::Value;

#[derive(Default)]
pub struct Identity {
    /// The claims of each token that was verified, by the least specific policy first.
    tokens: Vec<Rc<Value>>,
}

impl Identity {
    pub(crate) fn add_token(&mut self, claims: Rc<Value>) {
        self.tokens.push(claims);
    }

    /// Those that the most specific policy verified.
    pub(crate) fn claims(&self) -> Option<&Value> {
        self.tokens.last().map(Rc::as_ref)
    }

    pub(crate) fn claim(&self, name: &str) -> Option<String> {
        self.tokens.iter().rev().find_map(|claims| claim_text(claims, name))
    }
}

/// A list of texts is joined with commas, and anything else that is not a text is JSON. Dots lead into nested claims.
pub(crate) fn claim_text(claims: &Value, name: &str) -> Option<String> {
    let value = match claims.get(name) {
        Some(value) => value,
        None => name.split('.').try_fold(claims, |outer, part| outer.get(part))?,
    };
    Some(match value {
        Value::String(text) => text.clone(),
        Value::Array(items) if items.iter().all(Value::is_string) => {
            items.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(",")
        }
        other => other.to_string(),
    })
}

/// The credentials in the request's one `Authorization` header, if they are of this scheme.
pub(crate) fn credentials<'a>(head: &'a RequestHead, scheme: &str) -> Option<&'a str> {
    let header = str::from_utf8(head.fields.get_only(&AUTHORIZATION)?).ok()?;
    let (given_scheme, credentials) = header.split_once(' ')?;
    given_scheme.eq_ignore_ascii_case(scheme).then(|| credentials.trim())
}
