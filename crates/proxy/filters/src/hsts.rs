//! `hsts`: tells browsers to use only HTTPS from now on.

use http::{HeaderValue, header::STRICT_TRANSPORT_SECURITY};
use portico_http::Scheme;
use portico_ir::{InField, InvalidSetting};

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
    response_edits::Placement,
};

pub(crate) struct Hsts(HeaderValue);

impl Declare for Hsts {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "hsts",
            phase: Phase::Preparation,
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        String::from_utf8_lossy(self.0.as_bytes()).into()
    }
}

impl Hsts {
    pub fn new(value: &str) -> Result<Self, InvalidSetting> {
        value.parse::<HeaderValue>().in_field("hsts").map(Self)
    }

    /// It goes by the proxy's own connection. Where a balancer ends TLS, the promise is that balancer's to make.
    pub fn apply(&self, context: &mut FilterContext<'_>) {
        if context.client.scheme == Scheme::Https {
            let edits = &mut context.response_edits;
            edits.push(Placement::Replace, STRICT_TRANSPORT_SECURITY, self.0.clone());
        }
    }
}
