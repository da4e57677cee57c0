//! `responseRewrite`: puts public names and paths in a backend's redirects and cookies.

use http::{
    HeaderName, HeaderValue,
    header::{LOCATION, REFRESH, SET_COOKIE},
};
use portico_http::Fields;
use portico_ir::{self as ir, Name};

use crate::{
    Phase, Response,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct ResponseRewrite(pub Box<ir::ResponseRewrite>);

impl Declare for ResponseRewrite {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "responseRewrite",
            phase: Phase::ResponseHeaders,
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        let pairs = [&self.0.location, &self.0.cookie_domain, &self.0.cookie_path];
        let each = pairs.into_iter().flatten().map(|(from, to)| format!("{from} to {to}"));
        each.collect::<Vec<_>>().join("; ")
    }
}

impl ResponseRewrite {
    pub fn apply(&self, response: &mut Response) {
        if response.body.exchange().is_none() {
            return;
        }
        let fields = &mut response.head.fields;
        if let Some(pair) = &self.0.location {
            edit_each(fields, &LOCATION, |url| replace_start(url, pair));
            edit_each(fields, &REFRESH, |refresh| match refresh.split_once("url=") {
                Some((delay, url)) => format!("{delay}url={}", replace_start(url, pair)),
                None => refresh.into(),
            });
        }
        if self.0.cookie_domain.is_some() || self.0.cookie_path.is_some() {
            edit_each(fields, &SET_COOKIE, |cookie| self.rewrite_cookie(cookie));
        }
    }

    fn rewrite_cookie(&self, cookie: &str) -> String {
        let mut parts = cookie.split(';');
        let mut rewritten = parts.next().unwrap_or_default().to_owned();
        for attribute in parts {
            rewritten.push(';');
            match attribute.split_once('=') {
                Some((name, value)) => rewritten += &format!("{name}={}", self.rewrite_attribute(name.trim(), value)),
                None => rewritten += attribute,
            }
        }
        rewritten
    }

    fn rewrite_attribute(&self, name: &str, value: &str) -> String {
        if let Some((from, to)) = &self.0.cookie_domain
            && name.eq_ignore_ascii_case("domain")
            && value
                .trim_start_matches('.')
                .eq_ignore_ascii_case(from.trim_start_matches('.'))
        {
            return to.to_string();
        }
        match &self.0.cookie_path {
            Some(pair) if name.eq_ignore_ascii_case("path") => replace_start(value, pair),
            _ => value.into(),
        }
    }
}

fn replace_start(text: &str, (from, to): &(Name, Name)) -> String {
    match text.strip_prefix(&**from) {
        Some(rest) => format!("{to}{rest}"),
        None => text.into(),
    }
}

/// A value that is not UTF-8 stays as it is.
fn edit_each(fields: &mut Fields, name: &HeaderName, edit: impl Fn(&str) -> String) {
    let mut values = Vec::new();
    for value in fields.get_all(name) {
        let edited = str::from_utf8(value).map(&edit);
        values.extend(HeaderValue::from_bytes(edited.as_ref().map_or(value, String::as_bytes)));
    }
    fields.remove(name);
    for value in values {
        fields.append(name, value);
    }
}
