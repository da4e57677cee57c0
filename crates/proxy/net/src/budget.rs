//! The budgets for memory and for open files.
//!
//! Whatever waits holds a [`Charge`] for the memory that it keeps alive, and each socket an [`OpenFile`]. A charge
//! belongs to the [`Account`] of the connection or stream whose task made it, so that those which have stalled and hold
//! most can be found and closed. [`Pressure`] lists what happens as a budget fills.
//!
//! Each thread keeps its own books, and adds them to the shared totals in batches.

mod account;
mod charge;
mod ledger;
mod meter;
mod shedding;
mod system;

use std::{sync::Arc, time::Duration};

use tokio::time::{Instant, sleep};

pub use self::{
    account::{
        Account, AccountId, Closure, Current, close_all, closure, let_accounts_end, note_moved, set_idle, start_afresh,
    },
    charge::{Charge, OpenFile},
    meter::{Budget, Meter, Pressure},
    shedding::shed_stalled,
    system::{default_memory_limit, file_limit},
};
use crate::limits;

/// How often whatever waits for room looks again.
pub const RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// A connection with more streams than this gives way to the others when files are short.
const MODEST_STREAMS: u32 = 8;
/// Past this share of the files, clients stay in the backlog. The rest is for the backends of those who are in.
const CLIENTS_PERCENT: usize = 95;

/// Has this thread count against `budget`. A thread with no budget is never short of anything.
pub fn install(budget: Arc<Budget>) {
    ledger::with(|ledger| ledger.budget = Some(budget));
}

/// Brings the shared total up to date with this thread's books.
pub fn settle() {
    ledger::with(ledger::Ledger::settle);
}

fn with_budget<T: Default>(look: impl FnOnce(&Budget) -> T) -> T {
    ledger::with(|ledger| ledger.budget.as_deref().map(look).unwrap_or_default())
}

pub fn memory_pressure() -> Pressure {
    with_budget(|budget| budget.memory.pressure())
}

pub fn file_pressure() -> Pressure {
    with_budget(|budget| budget.files.pressure())
}

/// Whether another client may be accepted.
pub fn has_room_for_connection() -> bool {
    let is_full = with_budget(|budget| {
        budget.memory.pressure() == Pressure::Exhausted || budget.files.used() >= budget.files.share(CLIENTS_PERCENT)
    });
    !is_full
}

/// Whether the current connection may begin another request.
pub fn has_room_for_request() -> bool {
    let is_full = ledger::with(|ledger| {
        let Some(budget) = &ledger.budget else {
            return false;
        };
        match (budget.memory.pressure(), budget.files.pressure()) {
            (Pressure::Full | Pressure::Exhausted, _) | (_, Pressure::Exhausted) => true,
            (_, Pressure::Full) => ledger.streams_of_current_connection() > MODEST_STREAMS,
            _ => false,
        }
    });
    !is_full
}

/// Gives the closing of stalled connections a moment to make room for a request. Returns whether it did.
pub async fn wait_for_room() -> bool {
    let deadline = Instant::now() + limits::ADMISSION_WAIT;
    while Instant::now() < deadline {
        // The wait is ours, and must not make the client look stalled.
        start_afresh();
        sleep(RETRY_INTERVAL).await;
        if has_room_for_request() {
            return true;
        }
    }
    false
}
