//! What every filter must say about itself. Nothing here has a default, so that nothing can be forgotten.

use http::HeaderName;

use crate::Phase;

pub(crate) trait Declare {
    fn declaration(&self) -> Declaration<'_>;

    /// Its settings in a few words, for `explain`. It must give no secret away.
    fn describe(&self) -> String;

    /// The same for the console, without what an author may have written a credential into.
    fn describe_without_values(&self) -> String {
        self.describe()
    }
}

pub(crate) struct Declaration<'a> {
    /// The field of a FilterPolicy, or the type of a route's filter.
    pub name: &'static str,
    pub phase: Phase,
    pub levels: Levels,
    /// The request headers that it vouches for. A client's own are removed before any filter runs.
    pub owned_headers: &'a [HeaderName],
    /// Whether it holds a key, a password or a hash of one. A sidecar refuses to run such a filter.
    pub holds_secrets: bool,
    pub dry_run: DryRun,
}

/// What happens when several of a request's levels, such as its Gateway and its route, have this kind of filter.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Levels {
    /// As for access rules, so that a route cannot undo its Gateway's.
    EveryOneRuns,
    MostSpecificRuns,
}

/// What `explain` does with the filter.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum DryRun {
    /// It needs nothing but the request's head.
    Run,
    /// It needs a server, a credential, a count or the body.
    AssumePass,
    /// It sends something, and changes nothing for the request.
    Skip,
}
