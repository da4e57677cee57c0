//! `bodyLimit`: refuses a body that is declared too long, and cuts off one that turns out to be.

use portico_http::Error;

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct BodyLimit {
    pub max_bytes: u64,
}

impl Declare for BodyLimit {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "bodyLimit",
            phase: Phase::BodyLimit,
            levels: Levels::MostSpecificRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        match self.max_bytes {
            u64::MAX => "none".into(),
            bytes => format!("{bytes} bytes"),
        }
    }
}

impl BodyLimit {
    pub fn apply(&self, context: &FilterContext<'_>) -> Result<(), Error> {
        context.body.limit(self.max_bytes)
    }
}
