//! A cheap clock, for the timeouts that start afresh with every request.

use std::{cell::Cell, time::Duration};

use rustix::time::{ClockId, Timespec, clock_gettime};
use tokio::time::Instant;

/// The longest that Linux lets pass between two ticks.
const TICK: Duration = Duration::from_millis(10);

/// Up to a tick ahead, so that a timeout does not end early. The exact clock is read once for each tick.
pub fn roughly_now() -> Instant {
    thread_local! {
        static LATEST: Cell<Option<(Timespec, Instant)>> = const { Cell::new(None) };
    }
    let tick = clock_gettime(ClockId::MonotonicCoarse);
    match LATEST.get() {
        Some((known, time)) if known == tick => time,
        _ => {
            let time = Instant::now() + TICK;
            LATEST.set(Some((tick, time)));
            time
        }
    }
}
