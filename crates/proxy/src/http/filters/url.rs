//! RequestRedirect and URLRewrite.

use std::borrow::Cow;

use http::{
    HeaderValue, StatusCode,
    header::{HOST, LOCATION},
};
use portico_ir::{self as ir, PathModifier};

use super::Call;
use crate::{
    error::Error,
    http::{
        request::with_path,
        response::{self, Response},
    },
};

fn modified_path<'a>(modifier: &'a PathModifier, call: &Call) -> Cow<'a, str> {
    match modifier {
        PathModifier::Full(path) => Cow::Borrowed(path),
        PathModifier::Prefix(prefix) => {
            match (
                &**prefix,
                call.head.uri.path().strip_prefix(call.prefix).unwrap_or_default(),
            ) {
                ("", "") => "/".into(),
                (prefix, rest) => format!("{prefix}{rest}").into(),
            }
        }
    }
}

pub(super) struct Redirect(pub ir::Redirect);

impl Redirect {
    pub fn respond(&self, call: &Call) -> Result<Response, Error> {
        let spec = &self.0;
        let scheme = spec.scheme.as_deref().unwrap_or(call.client.scheme());
        let usual_port = if scheme == "https" { 443 } else { 80 };
        let port = spec.port.unwrap_or(if spec.scheme.is_some() {
            usual_port
        } else {
            call.client.port.number
        });
        let port = if port == usual_port {
            String::new()
        } else {
            format!(":{port}")
        };
        let host = Some(spec.hostname.as_deref().unwrap_or(call.host))
            .filter(|host| !host.is_empty())
            .ok_or(Error::InvalidHost)?;
        let path = spec
            .path
            .as_ref()
            .map_or(call.head.uri.path().into(), |modifier| modified_path(modifier, call));
        let query = call
            .head
            .uri
            .query()
            .map(|query| format!("?{query}"))
            .unwrap_or_default();
        let location =
            HeaderValue::try_from(format!("{scheme}://{host}{port}{path}{query}")).map_err(|_| Error::InvalidPath)?;
        let mut response = response::empty(StatusCode::from_u16(spec.status).map_err(|_| Error::InvalidRule)?);
        response.headers_mut().insert(LOCATION, location);
        Ok(response)
    }
}

pub(super) struct Rewrite {
    hostname: Option<HeaderValue>,
    path: Option<PathModifier>,
}

impl Rewrite {
    pub fn new(spec: &ir::Rewrite) -> Option<Self> {
        Some(Self {
            hostname: spec.hostname.as_deref().map(str::parse).transpose().ok()?,
            path: spec.path.clone(),
        })
    }

    pub fn apply(&self, call: &mut Call) -> Result<(), Error> {
        if let Some(modifier) = &self.path {
            call.head.uri = with_path(&call.head.uri, &modified_path(modifier, call))?;
        }
        if let Some(hostname) = &self.hostname {
            call.head.headers.insert(HOST, hostname.clone());
        }
        Ok(())
    }
}
