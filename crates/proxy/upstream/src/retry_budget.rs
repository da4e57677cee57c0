//! Keeps retries from multiplying the load on a backend that is down. Each request earns a fifth of a retry.

use std::cell::RefCell;

use foldhash::HashMap;
use portico_net::Id;

const RETRY_COST: u32 = 5;
/// What each sweep gives back, so that a quiet backend can always retry.
const RESERVE: u32 = 50 * RETRY_COST;

/// What has been spent, by backend.
#[derive(Default)]
pub(crate) struct RetryBudgets(RefCell<HashMap<Id, u32>>);

impl RetryBudgets {
    pub fn deposit(&self, backend: Id) {
        if let Some(spent) = self.0.borrow_mut().get_mut(&backend) {
            *spent = spent.saturating_sub(1);
        }
    }

    /// Returns whether there was enough for a retry.
    pub fn withdraw(&self, backend: Id) -> bool {
        let mut all = self.0.borrow_mut();
        let spent = all.entry(backend).or_default();
        if *spent + RETRY_COST > RESERVE {
            return false;
        }
        *spent += RETRY_COST;
        true
    }

    pub fn sweep(&self) {
        self.0.take();
    }
}
