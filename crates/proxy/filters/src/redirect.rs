//! RequestRedirect.

use http::{HeaderValue, StatusCode, header::LOCATION};
use portico_http::Error;
use portico_ir::{self as ir, InField, InvalidSetting};

use crate::{
    FilterContext, Phase, Response,
    declaration::{Declaration, Declare, DryRun, Levels},
    origin::usual_port,
    path_modifier::{self, modified_path},
};

pub(crate) struct Redirect {
    status: StatusCode,
    spec: ir::Redirect,
}

impl Declare for Redirect {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "RequestRedirect",
            phase: Phase::Route,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        let target = path_modifier::describe(self.spec.hostname.as_ref(), self.spec.path.as_ref());
        format!("{} {target}", self.spec.status).trim_end().to_owned()
    }
}

impl Redirect {
    pub fn new(spec: &ir::Redirect) -> Result<Self, InvalidSetting> {
        let status = StatusCode::from_u16(spec.status).in_field("requestRedirect.statusCode")?;
        Ok(Self {
            status,
            spec: spec.clone(),
        })
    }

    pub fn answer(&self, context: &FilterContext<'_>) -> Result<Response, Error> {
        let target = &context.head.target;
        let mut location = self.origin(context)?.into_bytes();
        match &self.spec.path {
            Some(modifier) => location.extend(modified_path(modifier, target, context.routing.prefix)),
            None => location.extend(target.raw_path()),
        }
        if let Some(query) = target.query() {
            location.push(b'?');
            location.extend(query);
        }
        let mut response = Response::empty(self.status);
        response.head.fields.append(
            &LOCATION,
            HeaderValue::try_from(location).map_err(|_| Error::InvalidPath)?,
        );
        Ok(response)
    }

    fn origin(&self, context: &FilterContext<'_>) -> Result<String, Error> {
        let scheme = self.spec.scheme.as_deref().unwrap_or(context.client.scheme.as_str());
        let host = self.spec.hostname.as_deref().unwrap_or(context.routing.host);
        if host.is_empty() {
            return Err(Error::InvalidHost);
        }
        let port = match (self.spec.port, &self.spec.scheme) {
            (Some(port), _) => port,
            (None, Some(_)) => usual_port(scheme),
            (None, None) if context.is_nginx => usual_port(scheme),
            (None, None) => context.client.listener_port,
        };
        if port == usual_port(scheme) {
            return Ok(format!("{scheme}://{host}"));
        }
        Ok(format!("{scheme}://{host}:{port}"))
    }
}
