//! `ipAccess`: lets clients in by their address.

use std::net::IpAddr;

use portico_http::Error;
use portico_ir::policy::Networks;

use crate::{
    Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

pub(crate) struct IpAccess {
    /// An empty list allows all.
    allow: Networks,
    deny: Networks,
}

impl Declare for IpAccess {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "ipAccess",
            phase: Phase::Address,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::Run,
        }
    }

    fn describe(&self) -> String {
        // The lists may have thousands of entries.
        String::new()
    }
}

impl IpAccess {
    pub fn new(allow: &Networks, deny: &Networks) -> Self {
        Self {
            allow: allow.clone(),
            deny: deny.clone(),
        }
    }

    pub fn check(&self, client: IpAddr) -> Result<(), Error> {
        let is_allowed = self.allow.is_empty() || self.allow.contains(client);
        if !is_allowed || self.deny.contains(client) {
            return Err(Error::AddressDenied);
        }
        Ok(())
    }
}
