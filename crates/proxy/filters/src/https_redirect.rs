//! `httpsRedirect`: sends a client of plain HTTP to the same URL over HTTPS.

use http::{StatusCode, header::LOCATION};
use portico_http::{Error, Scheme};
use portico_ir::{self as ir, InField, InvalidSetting};

use crate::{
    FilterContext, Phase, Response,
    declaration::{Declaration, Declare, DryRun, Levels},
    template::header_value,
};

pub(crate) struct HttpsRedirect {
    status: StatusCode,
    spec: ir::HttpsRedirect,
}

impl Declare for HttpsRedirect {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "httpsRedirect",
            phase: Phase::HttpsRedirect,
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        format!("{} for plain HTTP", self.spec.status)
    }
}

impl HttpsRedirect {
    pub fn new(spec: ir::HttpsRedirect) -> Result<Self, InvalidSetting> {
        let status = StatusCode::from_u16(spec.status).in_field("httpsRedirect.statusCode")?;
        Ok(Self { status, spec })
    }

    pub fn answer(&self, context: &FilterContext<'_>) -> Result<Option<Response>, Error> {
        if context.outer_scheme() == Scheme::Https {
            return Ok(None);
        }
        let mut location = match (context.routing.host, self.spec.port) {
            ("", _) => return Err(Error::InvalidHost),
            (host, None | Some(443)) => format!("https://{host}").into_bytes(),
            (host, Some(port)) => format!("https://{host}:{port}").into_bytes(),
        };
        if !context.routed_target.is_asterisk() {
            location.extend(context.routed_target.as_bytes());
        }
        if self.spec.drops_trailing_slash {
            location.pop_if(|last| *last == b'/');
        }
        let mut response = Response::empty(self.status);
        response.head.fields.append(&LOCATION, header_value(location)?);
        Ok(Some(response))
    }
}
