//! Keeps retries from multiplying the load on a backend that is down. Each thread has budgets of its own.

use std::{cell::RefCell, time::Duration};

use foldhash::HashMap;
use portico_ir::RetryBudget;
use portico_net::Id;
use tokio::time::Instant;

use crate::Backend;

/// With no policy, each request earns a fifth of a retry.
const RETRY_COST: u32 = 5;
/// What each sweep gives back, so that a quiet backend can always retry.
const RESERVE: u32 = 50 * RETRY_COST;
const SLOTS: usize = 10;

#[derive(Default)]
pub(crate) struct RetryBudgets {
    /// What has been spent, for the backends with no policy.
    spent: RefCell<HashMap<Id, u32>>,
    histories: RefCell<HashMap<Id, History>>,
}

impl RetryBudgets {
    pub fn deposit(&self, backend: &Backend) {
        match backend.settings().retry_budget {
            Some(budget) => self.with_history(backend.id, budget, |history| history.requests.add()),
            None => {
                if let Some(spent) = self.spent.borrow_mut().get_mut(&backend.id) {
                    *spent = spent.saturating_sub(1);
                }
            }
        }
    }

    /// Returns whether there was enough for a retry.
    pub fn withdraw(&self, backend: &Backend) -> bool {
        if let Some(budget) = backend.settings().retry_budget {
            return self.with_history(backend.id, budget, History::withdraw);
        }
        let mut all = self.spent.borrow_mut();
        let spent = all.entry(backend.id).or_default();
        if *spent + RETRY_COST > RESERVE {
            return false;
        }
        *spent += RETRY_COST;
        true
    }

    fn with_history<T>(&self, backend: Id, budget: RetryBudget, work: impl FnOnce(&mut History) -> T) -> T {
        let mut histories = self.histories.borrow_mut();
        let history = histories.entry(backend).or_insert_with(|| History::new(budget));
        if history.budget != budget {
            *history = History::new(budget);
        }
        work(history)
    }

    pub fn sweep(&self) {
        self.spent.take();
        self.histories
            .borrow_mut()
            .retain(|_, history| history.requests.total() + history.latest_retries.total() > 0);
    }
}

struct History {
    budget: RetryBudget,
    requests: Window,
    retries: Window,
    /// Over the interval of the minimum rate.
    latest_retries: Window,
}

impl History {
    fn new(budget: RetryBudget) -> Self {
        Self {
            budget,
            requests: Window::new(budget.interval_ms),
            retries: Window::new(budget.interval_ms),
            latest_retries: Window::new(budget.min_interval_ms),
        }
    }

    fn withdraw(&mut self) -> bool {
        let earned = self.requests.total() * u64::from(self.budget.percent) / 100;
        if self.retries.total() >= earned && self.latest_retries.total() >= self.budget.min_retries.into() {
            return false;
        }
        self.retries.add();
        self.latest_retries.add();
        true
    }
}

/// Counts the events of the latest interval, to within a tenth of it.
struct Window {
    slot_length: Duration,
    /// The newest first.
    slots: [u64; SLOTS],
    newest_began: Instant,
}

impl Window {
    fn new(interval_ms: u64) -> Self {
        Self {
            slot_length: Duration::from_millis(interval_ms.max(1)) / SLOTS as u32,
            slots: [0; SLOTS],
            newest_began: Instant::now(),
        }
    }

    fn add(&mut self) {
        self.advance();
        self.slots[0] += 1;
    }

    fn total(&mut self) -> u64 {
        self.advance();
        self.slots.iter().sum()
    }

    fn advance(&mut self) {
        let now = Instant::now();
        if now - self.newest_began >= self.slot_length * SLOTS as u32 {
            self.slots = [0; SLOTS];
            self.newest_began = now;
        }
        while now - self.newest_began >= self.slot_length {
            self.slots.rotate_right(1);
            self.slots[0] = 0;
            self.newest_began += self.slot_length;
        }
    }
}
