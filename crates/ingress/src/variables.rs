//! Turns nginx's variables into those of a policy's templates, or into what they are known to be.

use portico_ir::template::{self, Part, Variable};

/// What is known before any request comes. Each is empty where it is not.
#[derive(Clone, Copy, Default)]
pub(crate) struct Known<'a> {
    pub namespace: &'a str,
    pub ingress: &'a str,
    pub service: &'a str,
    pub service_port: &'a str,
    pub path: &'a str,
    /// Only where the text cannot have a variable, since it keeps hosts from sharing a policy.
    pub host: &'a str,
}

/// A policy's template.
#[derive(Clone, PartialEq)]
pub(crate) struct Template(pub String);

impl Template {
    fn parts(&self) -> Vec<Part> {
        template::parse(&self.0).unwrap_or_default()
    }

    /// `None` if it has a variable.
    pub fn constant(&self) -> Option<String> {
        match &self.parts()[..] {
            [] => Some(String::new()),
            [Part::Text(text)] => Some(text.to_string()),
            _ => None,
        }
    }

    pub fn has_only(&self, is_allowed: fn(&Variable) -> bool) -> bool {
        self.parts().iter().all(|part| match part {
            Part::Text(_) => true,
            Part::Variable(variable) => is_allowed(variable),
        })
    }
}

/// What follows a `$` in a credential seldom looks like one of nginx's variables, and only such a name is quoted.
fn unavailable(name: &str) -> String {
    let is_like_a_variable = name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') && name.contains('_');
    if is_like_a_variable {
        format!("the variable ${name:.60} is not available")
    } else {
        "a variable in it is not available".into()
    }
}

impl Known<'_> {
    /// For a text that follows no regular expression.
    pub fn translate(&self, text: &str) -> Result<Template, String> {
        self.translate_with_groups(text, None)
    }

    /// `$1` to `$9` are empty beyond this number of groups.
    pub fn translate_with_groups(&self, text: &str, groups: Option<usize>) -> Result<Template, String> {
        if text.contains(|c: char| c.is_control() && c != '\t') {
            // It is not quoted, because a header's value may be a credential.
            return Err("it has a control character".into());
        }
        let text = text.replace("$is_args$args", "${is_args_args}");
        let mut pieces = text.split('$');
        let mut translated = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (name, rest) = split_name(piece).ok_or("a $ is followed by no variable")?;
            match (name.parse::<usize>(), groups) {
                (Ok(group @ 1..=9), Some(groups)) if group <= groups => translated += &format!("${{{group}}}"),
                (Ok(1..=9), Some(_)) => {}
                _ => translated += &self.variable(name).ok_or_else(|| unavailable(name))?,
            }
            translated += rest;
        }
        Ok(Template(translated))
    }

    fn variable(&self, name: &str) -> Option<String> {
        let known = |value: &str| (!value.is_empty()).then(|| template::escape(value));
        let own = match name {
            "namespace" => return known(self.namespace),
            "ingress_name" => return known(self.ingress),
            "service_name" => return known(self.service),
            "service_port" => return known(self.service_port),
            "location_path" => return known(self.path),
            "host" | "http_host" | "best_http_host" | "server_name" if !self.host.is_empty() => {
                return known(self.host);
            }
            "host" => "host",
            "http_host" | "best_http_host" => "authority",
            "scheme" | "pass_access_scheme" => "scheme",
            "server_port" | "pass_port" => "port",
            "request_method" => "method",
            "request_uri" => "uri",
            "escaped_request_uri" => "encodedURI",
            "uri" | "document_uri" => "path",
            "args" | "query_string" => "query",
            "is_args_args" => "search",
            "remote_addr" => "clientIP",
            "req_id" | "request_id" => "header:x-request-id",
            "http_x_forwarded_for" => "header:x-original-forwarded-for",
            // The proxy has replaced or removed what the client sent in these.
            "http_forwarded" | "http_x_real_ip" | "http_upgrade" | "http_connection" => return None,
            _ if name.starts_with("http_x_forwarded_") => return None,
            _ => match name.split_once('_').filter(|(_, rest)| !rest.is_empty())? {
                ("http", header) => &format!("header:{}", header.replace('_', "-").to_ascii_lowercase()),
                ("cookie", cookie) => &format!("cookie:{cookie}"),
                _ => return None,
            },
        };
        Some(format!("${{{own}}}"))
    }
}

/// A variable's name, and what follows it. A group has one digit.
fn split_name(text: &str) -> Option<(&str, &str)> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let (name, rest) = if let Some(braced) = text.strip_prefix('{') {
        braced.split_once('}')?
    } else if text.starts_with(|c: char| c.is_ascii_digit()) {
        text.split_at(1)
    } else {
        text.split_at(text.find(|c| !is_in_name(c)).unwrap_or(text.len()))
    };
    (!name.is_empty() && name.chars().all(is_in_name)).then_some((name, rest))
}
