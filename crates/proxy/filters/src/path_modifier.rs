//! The change of path that RequestRedirect and URLRewrite share.

use portico_http::Target;
use portico_ir::{Name, PathModifier};

/// `matched_prefix` is what the rule's match took of the path.
pub(crate) fn modified_path(modifier: &PathModifier, target: &Target, matched_prefix: &str) -> Vec<u8> {
    let new_prefix = match modifier {
        PathModifier::Full(path) => return path.as_bytes().into(),
        PathModifier::Prefix(prefix) => prefix,
    };
    let text = target.path();
    let rest = match target.raw_path().strip_prefix(matched_prefix.as_bytes()) {
        Some(rest) => rest,
        // The match saw an escape where the client sent a byte that is not UTF-8.
        None => text.strip_prefix(matched_prefix).unwrap_or_default().as_bytes(),
    };
    if new_prefix.is_empty() && rest.is_empty() {
        return b"/".into();
    }
    [new_prefix.as_bytes(), rest].concat()
}

pub(crate) fn describe(hostname: Option<&Name>, path: Option<&PathModifier>) -> String {
    let mut parts = Vec::new();
    if let Some(hostname) = hostname {
        parts.push(format!("host {hostname}"));
    }
    match path {
        Some(PathModifier::Full(path)) => parts.push(format!("path {path}")),
        Some(PathModifier::Prefix(prefix)) => parts.push(format!("prefix {prefix}/")),
        None => {}
    }
    parts.join(", ")
}
