//! `timeouts` and `retry`. They do nothing to a request, and are looked up when it is forwarded.

use portico_ir as ir;

use crate::{
    Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

/// What a request's policies say about forwarding it.
#[derive(Clone, Copy, Default)]
pub struct Forwarding<'a> {
    pub timeouts: ir::RouteTimeouts,
    pub retry: Option<&'a ir::Retry>,
}

pub(crate) struct Timeouts(pub ir::RouteTimeouts);

pub(crate) struct Retry(pub Box<ir::Retry>);

fn setting(name: &'static str) -> Declaration<'static> {
    Declaration {
        name,
        phase: Phase::Forwarding,
        levels: Levels::MostSpecificRuns,
        owned_headers: &[],
        holds_secrets: false,
        dry_run: DryRun::Run,
    }
}

impl Declare for Timeouts {
    fn declaration(&self) -> Declaration<'_> {
        setting("timeouts")
    }

    fn describe(&self) -> String {
        let mut parts = Vec::new();
        for (name, limit) in [("connect", self.0.connect_ms), ("idle", self.0.idle_ms)] {
            if let Some(millis) = limit {
                parts.push(format!("{name} {millis} ms"));
            }
        }
        parts.join(", ")
    }
}

impl Declare for Retry {
    fn declaration(&self) -> Declaration<'_> {
        setting("retry")
    }

    fn describe(&self) -> String {
        format!("{} times, on {:?}", self.0.attempts, self.0.codes)
    }
}
