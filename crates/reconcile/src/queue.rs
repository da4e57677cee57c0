//! Keys that need work. Each is worked on by one future at a time, however often it is marked meanwhile.

use std::{
    collections::{BTreeMap, BTreeSet},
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
        let (mut running, mut busy) = (FuturesUnordered::new(), BTreeSet::new());
        let (mut timers, mut waiting) = (BTreeSet::<(Instant, K)>::new(), BTreeMap::<K, (Instant, u32)>::new());
        // Keys take turns, so that early ones which are marked again and again starve no others.
        let mut last = None;
        loop {
            while running.len() < parallel {
                let mut dirty = lock(&self.dirty);
                let later = last
                    .iter()
                    .flat_map(|last: &K| dirty.range(last..).filter(move |key| *key != last));
                let Some(key) = later.chain(&*dirty).find(|key| !busy.contains(*key)).cloned() else {
                    break;
                };
                dirty.remove(&key);
                drop(dirty);
                busy.insert(key.clone());
                let pass = work(last.insert(key.clone()).clone());
                running.push(async move { (pass.await, key) });
            }
            let due = timers
                .first()
                .map_or_else(|| Instant::now() + LONGEST_WAIT, |(due, _)| *due);
            tokio::select! {
                Some((next, key)) = running.next() => {
                    busy.remove(&key);
                    let earlier = waiting.remove(&key).inspect(|(due, _)| _ = timers.remove(&(*due, key.clone())));
                    let (pause, failures) = match (next, earlier.map_or(0, |(_, failures)| failures) + 1) {
                        (Next::Done, _) => continue,
                        (Next::After(pause), _) => (pause.min(LONGEST_WAIT), 0),
                        (Next::Retry, failures) => (backoff::delay(failures, LONGEST_RETRY), failures),
                    };
                    let due = Instant::now() + pause;
                    waiting.insert(key.clone(), (due, failures));
                    timers.insert((due, key));
                }
                () = sleep_until(due) => lock(&self.dirty).extend(timers.pop_first().map(|(_, key)| key)),
                () = self.wake.notified() => {}
            }
        }
    }
}
