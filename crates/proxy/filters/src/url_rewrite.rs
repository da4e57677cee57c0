//! URLRewrite.

use http::{HeaderValue, header::HOST};
use portico_http::Error;
use portico_ir::{self as ir, InField, InvalidSetting};

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
    path_modifier::{self, modified_path},
};

pub(crate) struct UrlRewrite {
    host: Option<Box<HeaderValue>>,
    spec: ir::Rewrite,
}

impl Declare for UrlRewrite {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "URLRewrite",
            phase: Phase::Route,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        path_modifier::describe(self.spec.hostname.as_ref(), self.spec.path.as_ref())
    }
}

impl UrlRewrite {
    pub fn new(spec: &ir::Rewrite) -> Result<Self, InvalidSetting> {
        let host = match &spec.hostname {
            Some(hostname) => Some(Box::new(
                hostname.parse::<HeaderValue>().in_field("urlRewrite.hostname")?,
            )),
            None => None,
        };
        Ok(Self {
            host,
            spec: spec.clone(),
        })
    }

    pub fn apply(&self, context: &mut FilterContext<'_>) -> Result<(), Error> {
        let head = &mut *context.head;
        if let Some(modifier) = &self.spec.path
            && !head.target.is_asterisk()
        {
            head.target = head
                .target
                .with_path(&modified_path(modifier, &head.target, context.routing.prefix))?;
        }
        if let Some(host) = &self.host {
            head.fields.set(&HOST, HeaderValue::clone(host));
        }
        Ok(())
    }
}
