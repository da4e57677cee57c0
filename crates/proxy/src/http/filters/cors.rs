//! CORS. The filter's answer replaces whatever the backend says on the matter.

use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode, header::*};
use portico_ir::{self as ir, Name, hostname};

use super::Call;
use crate::http::response::{self, Response};

pub(super) struct Cors {
    /// `None` stands for any origin.
    origins: Vec<Option<Origin>>,
    credentials: bool,
    methods: Option<HeaderValue>,
    headers: Option<HeaderValue>,
    expose: Option<HeaderValue>,
    max_age: HeaderValue,
}

pub(crate) struct Origin {
    scheme: String,
    host: String,
    port: u16,
}

impl Origin {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.to_ascii_lowercase();
        let (scheme, authority) = text.split_once("://")?;
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (authority, if scheme == "https" { 443 } else { 80 }),
        };
        (!host.contains(['/', '@', '?', '#', ' '])).then(|| Self {
            scheme: scheme.into(),
            host: host.into(),
            port,
        })
    }

    pub fn covers(&self, other: &Self) -> bool {
        (&self.scheme, self.port) == (&other.scheme, other.port) && hostname::covers(&self.host, &other.host)
    }
}

fn is_preflight(head: &http::request::Parts) -> bool {
    head.method == Method::OPTIONS
        && head.headers.contains_key(ORIGIN)
        && head.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
}

impl Cors {
    pub fn new(spec: &ir::Cors) -> Option<Self> {
        let list = |names: &[Name]| (!names.is_empty()).then(|| names.join(", ").parse()).transpose().ok();
        let origin = |text: &Name| {
            if &**text == "*" {
                Some(None)
            } else {
                Origin::parse(text).map(Some)
            }
        };
        Some(Self {
            origins: spec.origins.iter().filter_map(origin).collect(),
            credentials: spec.credentials,
            methods: list(&spec.methods)?,
            headers: list(&spec.headers)?,
            expose: list(&spec.expose)?,
            max_age: spec.max_age.into(),
        })
    }

    fn allowed_origin<'a>(&self, request: &'a HeaderMap) -> Option<&'a HeaderValue> {
        let origin = request.get(ORIGIN)?;
        let given = origin.to_str().ok().and_then(Origin::parse);
        let allows = |allowed: &Option<Origin>| {
            allowed
                .as_ref()
                .is_none_or(|allowed| given.as_ref().is_some_and(|given| allowed.covers(given)))
        };
        self.origins.iter().any(allows).then_some(origin)
    }

    /// Answers a preflight request.
    pub fn on_request(&self, call: &Call) -> Option<Response> {
        let request = is_preflight(call.head).then_some(&call.head.headers)?;
        let mut response = response::empty(StatusCode::NO_CONTENT);
        if self.allowed_origin(request).is_some() {
            let headers = response.headers_mut();
            headers.insert(ACCESS_CONTROL_MAX_AGE, self.max_age.clone());
            for (allowed, asked, name) in [
                (
                    &self.methods,
                    ACCESS_CONTROL_REQUEST_METHOD,
                    ACCESS_CONTROL_ALLOW_METHODS,
                ),
                (
                    &self.headers,
                    ACCESS_CONTROL_REQUEST_HEADERS,
                    ACCESS_CONTROL_ALLOW_HEADERS,
                ),
            ] {
                // Browsers take no wildcard along with credentials, so it is spelt out.
                let value = allowed.as_ref().and_then(|allowed| {
                    if allowed == "*" {
                        request.get(&asked)
                    } else {
                        Some(allowed)
                    }
                });
                headers.extend(value.map(|value| (name, value.clone())));
                headers.append(VARY, asked.into());
            }
        }
        Some(response)
    }

    pub fn on_response(&self, call: &Call, headers: &mut HeaderMap) {
        [ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_ALLOW_CREDENTIALS]
            .iter()
            .for_each(|name| drop(headers.remove(name)));
        headers.append(VARY, ORIGIN.into());
        let Some(origin) = self.allowed_origin(&call.head.headers) else {
            return;
        };
        let expose = match &self.expose {
            Some(all) if all == "*" && self.credentials => headers
                .keys()
                .map(HeaderName::as_str)
                .collect::<Vec<_>>()
                .join(", ")
                .parse()
                .ok(),
            listed => listed.clone(),
        };
        headers.extend(expose.map(|names| (ACCESS_CONTROL_EXPOSE_HEADERS, names)));
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
        if self.credentials {
            headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        }
    }
}
