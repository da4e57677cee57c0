//! The reasons for which a request that has been routed is not let in.

use std::{mem, pin::pin, ptr};

use portico_http::{Error, RequestHead, tidy};
use portico_net::{
    budget::{self, Pressure},
    rarely, until,
    warnings::{Subject, Warning},
};
use tokio::time::Instant;

use super::route::Route;
use crate::snapshot::Snapshot;

/// Refuses a path such as `//admin`, if a backend could take it for one that another rule guards.
pub(super) fn check_path(
    snapshot: &Snapshot,
    route: &Route<'_>,
    host: &str,
    head: &mut RequestHead,
) -> Result<(), Error> {
    if !route.is_untidy {
        return Ok(());
    }
    check_readings(snapshot, route, host, head)
}

#[cold]
fn check_readings(snapshot: &Snapshot, route: &Route<'_>, host: &str, head: &mut RequestHead) -> Result<(), Error> {
    for reading in tidy::readings(&head.target.path()) {
        let tidied = head.target.with_path(reading.as_bytes())?;
        let original = mem::replace(&mut head.target, tidied);
        let found = snapshot.routes.find(&snapshot.query(route.listener, host, head));
        head.target = original;
        if let Some(found) = found
            && !route.rule.is_some_and(|own| ptr::eq(own, found.action))
            && snapshot.is_guarded(found.action)
        {
            return Err(Error::AmbiguousPath);
        }
    }
    Ok(())
}

/// A rule for gRPC calls exposes only the methods that it matches, whichever path has led to one.
pub(super) fn check_method(
    snapshot: &Snapshot,
    route: &Route<'_>,
    host: &str,
    call: &RequestHead,
) -> Result<(), Error> {
    if !route.is_for_grpc {
        return Ok(());
    }
    match (
        snapshot.routes.find(&snapshot.query(route.listener, host, call)),
        route.rule,
    ) {
        (Some(found), Some(own)) if ptr::eq(found.action, own) => Ok(()),
        _ => Err(Error::NoMethod),
    }
}

/// It waits a moment if a budget is full, since stalled connections are being closed.
pub(super) async fn within_budget(deadline: Option<Instant>) -> Result<(), Error> {
    if budget::has_room_for_request() {
        return Ok(());
    }
    rarely(|| wait_for_room(deadline)).await
}

async fn wait_for_room(deadline: Option<Instant>) -> Result<(), Error> {
    if until(deadline, pin!(budget::wait_for_room())).await == Some(true) {
        return Ok(());
    }
    let (error, text) = if budget::memory_pressure() >= Pressure::Full {
        (
            Error::OutOfMemory,
            "refused a request, because the memory budget is full",
        )
    } else {
        (
            Error::OutOfFiles,
            "refused a request, because open files are at their limit",
        )
    };
    let warning = Warning {
        subject: Subject::Proxy,
        reason: error.reason(),
        text,
    };
    warning.report(None);
    Err(error)
}
