//! Stands in for a policy that is missing or did not compile, so that what it would have guarded stays closed.

use portico_http::Error;

use crate::{
    Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct InvalidPolicy;

impl Declare for InvalidPolicy {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "invalid",
            phase: Phase::Validity,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        "it is missing or has a mistake, so the request fails".into()
    }
}

impl InvalidPolicy {
    pub fn check(&self) -> Result<(), Error> {
        Err(Error::InvalidPolicy)
    }
}
