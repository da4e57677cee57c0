//! `auth-url` and its companions, or else the ConfigMap's `global-auth-url` and its own.

use portico_api::{Kind, NamespacedName};
use serde_json::{Value, json};

use super::Builder;
use crate::{
    Config,
    draft::tidy,
    edits::{Edits, Header},
    snippet::{self, Context},
    values,
};

/// A policy's limit.
const MOST_HEADERS: usize = 32;
/// nginx waits for an authentication server as long as for a backend.
const TIMEOUT: &str = "60s";

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Annotations,
    ConfigMap,
}

impl<'b> Builder<'b, '_> {
    /// Returns whether the path has it.
    pub(super) fn external_auth(&mut self) -> bool {
        let source = if self.get("auth-url").is_some() {
            Source::Annotations
        } else if self.config.get("global-auth-url").is_some()
            && self.parse("enable-global-auth", values::boolean) != Some(false)
        {
            Source::ConfigMap
        } else {
            // With no server to vouch for them, nginx sends these empty, and so removes the client's own.
            for name in std::mem::take(&mut self.snippets.auth_response_headers) {
                self.request.remove(&name, "configuration-snippet");
            }
            return false;
        };
        let url = self
            .auth_setting(source, "auth-url", Self::auth_url)
            .unwrap_or_default();
        if source == Source::ConfigMap
            && let Some(service) = service_in(&url)
        {
            self.lowered
                .grant(Kind::FilterPolicy, &self.location.member.name.namespace, &service);
        }
        let mut response_headers = self
            .auth_setting(source, "auth-response-headers", Self::response_headers)
            .unwrap_or_default();
        response_headers.append(&mut self.snippets.auth_response_headers);
        let request_headers = self.question_headers(source);
        if response_headers.len().max(request_headers.len()) > MOST_HEADERS {
            self.close(
                "auth-url",
                format!("more than {MOST_HEADERS} headers go to or come from the server"),
            );
        }
        let always = self.auth_setting(source, "auth-always-set-cookie", |_, text| {
            Ok(values::boolean(text) == Ok(true))
        });
        let parameter = self.auth_setting(source, "auth-signin-redirect-param", |_, text| {
            Ok(format!("{text:.64}"))
        });
        let auth = tidy(json!({
            "url": url,
            "method": self.auth_setting(source, "auth-method", |_, text| method(text)),
            "insecureSkipVerify": url.starts_with("https://").then_some(true),
            "signInURL": self.auth_setting(source, "auth-signin", Self::sign_in_url),
            "signInParameter": parameter,
            "requestHeaders": request_headers,
            "responseHeaders": response_headers,
            "alwaysSetCookies": always.filter(|always| *always),
            "timeout": TIMEOUT,
        }));
        self.policy.set("forwardAuth", auth, source.origin("auth-url"));
        true
    }

    /// A value that cannot be used closes the path.
    fn auth_setting<T>(&mut self, source: Source, name: &str, read: fn(&Self, &str) -> Result<T, String>) -> Option<T> {
        let text = match source {
            Source::Annotations => self.get(name)?,
            Source::ConfigMap => self.config.get(&format!("global-{name}"))?,
        };
        self.or_close(&source.origin(name), read(self, text))
    }

    /// The host is settled here, so that no client can choose where the proxy connects to.
    fn auth_url(&self, text: &str) -> Result<String, String> {
        let (scheme, rest) = text.split_once("://").unwrap_or_default();
        if !matches!(scheme, "http" | "https") {
            return Err("it is not an http or https URL".into());
        }
        let ends = [rest.find(['/', '?']), rest.find("$request_uri"), rest.find("$uri")];
        let (authority, target) = rest.split_at(ends.into_iter().flatten().min().unwrap_or(rest.len()));
        let authority = self
            .known_with_host()
            .translate(authority)?
            .constant()
            .ok_or("its host is not known before a request comes")?;
        if authority.contains('@') || authority.parse::<http::uri::Authority>().is_err() {
            return Err("it has credentials, or no valid host".into());
        }
        let target = self.known.translate(target)?.0;
        if !target.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err("its path has a space, or is not ASCII".into());
        }
        Ok(format!("{scheme}://{authority}{target}"))
    }

    fn sign_in_url(&self, text: &str) -> Result<String, String> {
        let url = self.known.translate(text)?.0;
        let is_path = url.starts_with('/') && !url.starts_with("//");
        let is_url = ["http://", "https://", "${scheme}://"]
            .iter()
            .any(|start| url.starts_with(start));
        if !(is_path || is_url) || url.len() > 2048 || !url.bytes().all(|byte| byte.is_ascii_graphic() && byte != b'#')
        {
            return Err("it is not a URL or a path, in ASCII and with no fragment".into());
        }
        Ok(url)
    }

    fn response_headers(&self, text: &str) -> Result<Vec<String>, String> {
        let mut names = Vec::new();
        for name in values::list(text) {
            if portico_ir::is_managed_header(name) || name.eq_ignore_ascii_case("host") {
                return Err(format!("the proxy manages the header {name} itself"));
            }
            names.push(values::header_name(name)?);
        }
        Ok(names)
    }

    fn question_headers(&mut self, source: Source) -> Vec<Value> {
        let mut edits = Edits::default();
        let redirect =
            |builder: &Self, text: &str| Header::of_request("X-Auth-Request-Redirect", builder.known.translate(text)?);
        if let Some(header) = self.auth_setting(source, "auth-request-redirect", redirect) {
            edits.set(header, "");
        }
        if source == Source::Annotations {
            for header in self
                .auth_setting(source, "auth-proxy-set-headers", Self::listed_headers)
                .unwrap_or_default()
            {
                edits.set(header, "");
            }
        }
        let translate = |builder: &Self, text: &str| snippet::translate(text, Context::Auth, &builder.known, "");
        if let Some(snippet) = self.auth_setting(source, "auth-snippet", translate) {
            edits.merge(snippet.request);
        }
        let mut headers = edits.set_json();
        // An empty value leaves the header out.
        headers.extend(edits.removals().iter().map(|name| json!({"name": name, "value": ""})));
        headers
    }

    fn listed_headers(&self, text: &str) -> Result<Vec<Header>, String> {
        let mut headers = Vec::new();
        for (name, value) in self.own_config_map(text)? {
            headers.push(Header::of_request(name, self.known.translate(&value)?)?);
        }
        Ok(headers)
    }

    pub(super) fn own_config_map(&self, text: &str) -> Result<Vec<(&'b str, String)>, String> {
        let owner = self.location.member.name;
        let name = NamespacedName::new(owner.namespace.clone(), values::local_name(text, owner)?);
        let entries = self
            .objects
            .config_map(&name)
            .map_err(|absence| absence.describe(&name))?;
        Ok(entries
            .iter()
            .map(|(key, value)| (key, String::from_utf8_lossy(value).trim().into()))
            .collect())
    }
}

impl Source {
    fn origin(self, name: &str) -> String {
        match self {
            Self::Annotations => name.into(),
            Self::ConfigMap => Config::origin(&format!("global-{name}")),
        }
    }
}

fn method(text: &str) -> Result<String, String> {
    match text {
        "GET" | "HEAD" | "POST" | "PUT" | "PATCH" | "DELETE" | "OPTIONS" => Ok(text.into()),
        _ => Err("it is not a method".into()),
    }
}

/// The Service of a URL whose host is `NAME.NAMESPACE`, with or without `.svc` and the cluster's domain.
pub(super) fn service_in(url: &str) -> Option<NamespacedName> {
    let (_, rest) = url.split_once("://")?;
    let host = rest.split(['/', ':', '?', '$']).next()?;
    match host.split('.').collect::<Vec<_>>()[..] {
        [name, namespace] | [name, namespace, "svc", ..] if values::is_dns_name(host.trim_end_matches('.')) => {
            Some(NamespacedName::new(namespace, name))
        }
        _ => None,
    }
}
