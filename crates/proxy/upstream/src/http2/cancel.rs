//! Spares a backend a burst of resets.
//!
//! To guard against rapid resets, servers close a connection on which many streams are reset before they have got to them.
//! h2's allows 20. So one client that cancels many requests could end those of all who share the connection.

use std::{cell::Cell, rc::Rc, time::Duration};

use h2::client::ResponseFuture;
use tokio::time::{Instant, timeout};

/// So many unanswered requests are reset at once in each period. Further ones wait for their answer, or for a period.
const PROMPT_RESETS: u32 = 8;
const PERIOD: Duration = Duration::from_secs(1);

/// One connection's.
pub(super) struct Canceller {
    period_end: Cell<Instant>,
    resets_in_period: Cell<u32>,
}

impl Canceller {
    pub fn new() -> Self {
        Self {
            period_end: Cell::new(Instant::now()),
            resets_in_period: Cell::new(0),
        }
    }

    /// h2 resets a stream when its last handle is dropped. `place` is what makes it count among the connection's.
    pub fn cancel<T: 'static>(&self, response: ResponseFuture, place: &Rc<T>) {
        let now = Instant::now();
        if now >= self.period_end.get() {
            self.period_end.set(now + PERIOD);
            self.resets_in_period.set(0);
        }
        if self.resets_in_period.get() < PROMPT_RESETS {
            self.resets_in_period.update(|count| count + 1);
            return;
        }
        let place = place.clone();
        tokio::task::spawn_local(async move {
            let _ = timeout(PERIOD, response).await;
            drop(place);
        });
    }
}
