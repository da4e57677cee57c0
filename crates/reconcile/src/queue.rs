//! Keys that need work. Each is worked on by one future at a time, however often it is marked meanwhile.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Bound,
    sync::Mutex,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};

use crate::{backoff, lock};

/// No event says that a quota was raised, so a failure is tried again at least this often.
const LONGEST_RETRY: Duration = Duration::from_secs(15);
const LONGEST_WAIT: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Next {
    Retry,
    After(Duration),
    /// Until it is marked again.
    Done,
}

impl Next {
    /// A deadline comes from a stored time, so that a restart does not lose it.
    pub fn at(time: jiff::Timestamp) -> Self {
        Self::After(
            time.duration_since(jiff::Timestamp::now())
                .try_into()
                .unwrap_or_default(),
        )
    }
}

pub struct Queue<K> {
    dirty: Mutex<BTreeSet<K>>,
    wake: Notify,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        Self {
            dirty: Mutex::new(BTreeSet::new()),
            wake: Notify::new(),
        }
    }
}

impl<K: Clone + Ord> Queue<K> {
    pub fn mark(&self, key: K) {
        lock(&self.dirty).insert(key);
        self.wake.notify_one();
    }

    /// Keeps a queue that nobody runs from growing.
    pub fn forget(&self, key: &K) {
        lock(&self.dirty).remove(key);
    }

    /// Never returns.
    pub async fn run<F: Future<Output = Next>>(&self, parallel: usize, work: impl Fn(K) -> F) {
        let mut running = FuturesUnordered::new();
        let mut busy = BTreeSet::new();
        let mut timers = Timers::new();
        // Keys take turns, so that early ones which are marked again and again starve no others.
        let mut last = None;
        loop {
            while running.len() < parallel {
                let mut dirty = lock(&self.dirty);
                let Some(key) = next_in_turn(&dirty, &busy, last.as_ref()) else {
                    break;
                };
                dirty.remove(&key);
                drop(dirty);
                busy.insert(key.clone());
                last = Some(key.clone());
                let pass = work(key.clone());
                running.push(async move { (pass.await, key) });
            }
            let due = timers.first_due().unwrap_or_else(|| Instant::now() + LONGEST_WAIT);
            tokio::select! {
                Some((next, key)) = running.next() => {
                    busy.remove(&key);
                    let failures = timers.cancel(&key) + 1;
                    match next {
                        Next::Done => {}
                        Next::After(pause) => timers.set(key, pause.min(LONGEST_WAIT), 0),
                        Next::Retry => timers.set(key, backoff::delay(failures, LONGEST_RETRY), failures),
                    }
                }
                () = sleep_until(due) => {
                    if let Some(key) = timers.pop() {
                        lock(&self.dirty).insert(key);
                    }
                }
                () = self.wake.notified() => {}
            }
        }
    }
}

/// The first key after `last` that is not busy, going round to the start.
fn next_in_turn<K: Clone + Ord>(dirty: &BTreeSet<K>, busy: &BTreeSet<K>, last: Option<&K>) -> Option<K> {
    let is_free = |key: &&K| !busy.contains(*key);
    if let Some(last) = last
        && let Some(key) = dirty.range((Bound::Excluded(last), Bound::Unbounded)).find(is_free)
    {
        return Some(key.clone());
    }
    dirty.iter().find(is_free).cloned()
}

/// When each key is next due.
struct Timers<K> {
    by_due: BTreeSet<(Instant, K)>,
    by_key: BTreeMap<K, Timer>,
}

struct Timer {
    due: Instant,
    /// In a row.
    failures: u32,
}

impl<K: Clone + Ord> Timers<K> {
    fn new() -> Self {
        Self {
            by_due: BTreeSet::new(),
            by_key: BTreeMap::new(),
        }
    }

    /// The key's earlier timer must have been cancelled.
    fn set(&mut self, key: K, pause: Duration, failures: u32) {
        let due = Instant::now() + pause;
        self.by_key.insert(key.clone(), Timer { due, failures });
        self.by_due.insert((due, key));
    }

    /// Returns the key's failures so far.
    fn cancel(&mut self, key: &K) -> u32 {
        let Some(timer) = self.by_key.remove(key) else {
            return 0;
        };
        self.by_due.remove(&(timer.due, key.clone()));
        timer.failures
    }

    fn first_due(&self) -> Option<Instant> {
        self.by_due.first().map(|(due, _)| *due)
    }

    /// Takes the key that is due first. Its failures stay on record, so that the next pause is longer.
    fn pop(&mut self) -> Option<K> {
        let (_, key) = self.by_due.pop_first()?;
        Some(key)
    }
}
