//! Texts with variables, such as `https://${host}${uri}`. The translator and the proxy parse them here, so they agree.

use http::HeaderName;

use crate::Name;

const NAMES: &str = "scheme, host, authority, port, method, path, query, search, uri, encodedURI, clientIP, \
    header:NAME, cookie:NAME and 1 to 9";

#[derive(Clone, Debug, PartialEq)]
pub enum Part {
    Text(Name),
    Variable(Variable),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Variable {
    Scheme,
    Host,
    /// The host with its port, as the client sent them.
    Authority,
    /// The listener's.
    Port,
    Method,
    Path,
    Query,
    /// The query with its `?`, or nothing.
    Search,
    /// The path and the query.
    Uri,
    EncodedUri,
    ClientAddress,
    Header(HeaderName),
    Cookie(Name),
    /// A group of the pattern that a condition has matched.
    Capture(usize),
}

/// `$$` stands for `$`.
pub fn parse(template: &str) -> Result<Vec<Part>, String> {
    let mut parts = Vec::new();
    let mut text = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once('$') {
        text.push_str(before);
        if let Some(inside) = after.strip_prefix('{') {
            let (name, following) = inside.split_once('}').ok_or("a ${ has no }")?;
            push_text(&mut parts, &mut text);
            parts.push(Part::Variable(variable(name)?));
            rest = following;
        } else {
            text.push('$');
            rest = after.strip_prefix('$').unwrap_or(after);
        }
    }
    text.push_str(rest);
    push_text(&mut parts, &mut text);
    Ok(parts)
}

/// The template that gives exactly this text.
pub fn escape(text: &str) -> String {
    text.replace('$', "$$")
}

fn push_text(parts: &mut Vec<Part>, text: &mut String) {
    if !text.is_empty() {
        parts.push(Part::Text(std::mem::take(text).into()));
    }
}

fn variable(name: &str) -> Result<Variable, String> {
    let unknown = || format!("there is no variable {:.40?}; there are {NAMES}", name);
    Ok(match name.split_once(':') {
        Some(("header", header)) => Variable::Header(header.parse().map_err(|_| unknown())?),
        Some(("cookie", cookie)) if !cookie.is_empty() => Variable::Cookie(cookie.into()),
        Some(_) => return Err(unknown()),
        None => match name {
            "scheme" => Variable::Scheme,
            "host" => Variable::Host,
            "authority" => Variable::Authority,
            "port" => Variable::Port,
            "method" => Variable::Method,
            "path" => Variable::Path,
            "query" => Variable::Query,
            "search" => Variable::Search,
            "uri" => Variable::Uri,
            "encodedURI" => Variable::EncodedUri,
            "clientIP" => Variable::ClientAddress,
            _ => match name.parse() {
                Ok(group @ 1..=9) => Variable::Capture(group),
                _ => return Err(unknown()),
            },
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escaped_text_has_no_variable() {
        for text in ["${host}", "$${host}$", "a$b"] {
            assert_eq!(parse(&escape(text)).unwrap(), [Part::Text(text.into())]);
        }
    }

    #[test]
    fn a_mistake_is_named() {
        assert!(
            parse("${hots}")
                .unwrap_err()
                .starts_with("there is no variable \"hots\"")
        );
        assert_eq!(parse("${host").unwrap_err(), "a ${ has no }");
    }
}
