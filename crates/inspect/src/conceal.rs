//! What the console leaves out, because it may be a credential. Its reader may have no right to the objects themselves.

pub const HIDDEN: &str = "(hidden)";

/// Whether the values that may be credentials are written out.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Values {
    Shown,
    Concealed,
}

/// Whether the value that a route wants of this header may be shown. A route can match on a shared secret.
pub(crate) fn is_harmless_match(header: &str) -> bool {
    const LAST_WORDS: [&str; 13] = [
        "accept",
        "agent",
        "beta",
        "canary",
        "encoding",
        "env",
        "environment",
        "host",
        "language",
        "region",
        "type",
        "upgrade",
        "version",
    ];
    let last_word = header.rsplit('-').next().unwrap_or_default();
    LAST_WORDS.iter().any(|word| word.eq_ignore_ascii_case(last_word))
}

/// For a header of a request or a response. A filter can put a credential in any other.
pub(crate) fn header_value(name: &str, value: &str) -> String {
    const HARMLESS: [&str; 9] = [
        "content-length",
        "content-type",
        "host",
        "x-forwarded-for",
        "x-forwarded-host",
        "x-forwarded-port",
        "x-forwarded-prefix",
        "x-forwarded-proto",
        "x-real-ip",
    ];
    if name == "location" {
        without_query_values(value)
    } else if HARMLESS.contains(&name) || name.starts_with("access-control-") {
        value.into()
    } else {
        HIDDEN.into()
    }
}

pub(crate) fn without_query_values(url: &str) -> String {
    let Some((path, query)) = url.split_once('?') else {
        return url.into();
    };
    let mut parameters = Vec::new();
    for parameter in query.split('&') {
        parameters.push(match parameter.split_once('=') {
            Some((name, _)) => format!("{name}={HIDDEN}"),
            None => HIDDEN.into(),
        });
    }
    format!("{path}?{}", parameters.join("&"))
}
