//! The totals that all threads share.

use std::sync::atomic::{AtomicIsize, AtomicU64, AtomicUsize, Ordering::Relaxed};

use tokio::sync::Notify;

/// How full a budget is. Each level does what those before it do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Pressure {
    #[default]
    Low,
    /// From 60%, what can be done without is left out: copies for retries, mirrors and compression.
    High,
    /// From 75%, stalled connections are closed.
    Shedding,
    /// From 90%, new requests are refused, unless that closing makes room for them.
    Full,
    /// From 100%, nobody is accepted, and a connection that holds much is closed as soon as it takes more.
    Exhausted,
}

#[derive(Debug)]
pub struct Budget {
    /// In bytes.
    pub memory: Meter,
    pub files: Meter,
    pub(super) threads: usize,
    pressure_has_begun: Notify,
}

#[derive(Debug)]
#[repr(align(128))]
pub struct Meter {
    limit: AtomicUsize,
    /// It may be below zero for a moment, since threads report in batches.
    used: AtomicIsize,
    shed: AtomicU64,
}

impl Meter {
    fn new(limit: usize) -> Self {
        Self {
            limit: limit.into(),
            used: AtomicIsize::default(),
            shed: AtomicU64::default(),
        }
    }

    pub fn limit(&self) -> usize {
        self.limit.load(Relaxed)
    }

    pub fn used(&self) -> usize {
        usize::try_from(self.used.load(Relaxed)).unwrap_or(0)
    }

    /// How many connections and streams have been closed to stay within the limit.
    pub fn shed(&self) -> u64 {
        self.shed.load(Relaxed)
    }

    pub(super) fn count_shed(&self) {
        self.shed.fetch_add(1, Relaxed);
    }

    pub(super) fn share(&self, percent: usize) -> usize {
        self.limit().saturating_mul(percent) / 100
    }

    pub fn pressure(&self) -> Pressure {
        let used = self.used();
        if used < self.share(60) {
            Pressure::Low
        } else if used < self.share(75) {
            Pressure::High
        } else if used < self.share(90) {
            Pressure::Shedding
        } else if used < self.limit() {
            Pressure::Full
        } else {
            Pressure::Exhausted
        }
    }
}

impl Budget {
    pub fn new(memory_limit: usize, file_limit: usize, threads: usize) -> Self {
        Self {
            memory: Meter::new(memory_limit),
            files: Meter::new(file_limit),
            threads,
            pressure_has_begun: Notify::new(),
        }
    }

    pub fn set_memory_limit(&self, bytes: usize) {
        self.memory.limit.store(bytes, Relaxed);
        self.pressure_has_begun.notify_waiters();
    }

    /// Returns once either budget is under pressure.
    pub async fn until_pressure(&self) {
        loop {
            let has_begun = self.pressure_has_begun.notified();
            if self.memory.pressure().max(self.files.pressure()) > Pressure::Low {
                return;
            }
            has_begun.await;
        }
    }

    /// `meter` is one of this budget's.
    pub(super) fn add(&self, meter: &Meter, amount: isize) {
        let before = meter.used.fetch_add(amount, Relaxed);
        let threshold = meter.share(60) as isize;
        if before < threshold && before + amount >= threshold {
            self.pressure_has_begun.notify_waiters();
        }
    }
}
