//! The buckets of one rate limit, shared by all threads with no lock, and bounded.
//!
//! A bucket has a few possible slots in each of three tables, which are allocated as they are needed. A full bucket
//! holds no information, so its slot is free. When no slot is, the fullest bucket gives way, and the heaviest users
//! stay limited.

use std::{
    sync::{
        LazyLock, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use portico_net::Id;

/// How many slots a bucket may have in one table.
const WAYS: usize = 8;
/// 2 MiB in all.
const TABLE_SLOTS: [usize; 3] = [128, 4096, 131_072];

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Clone, Copy)]
pub(crate) struct Rate {
    /// The time in which one request is earned.
    pub interval_ns: u64,
    pub burst: u32,
}

#[derive(Default)]
struct Slot {
    owner: AtomicU64,
    /// In nanoseconds since [`EPOCH`].
    full_at: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Buckets {
    tables: [OnceLock<Box<[Slot]>>; 3],
}

impl Buckets {
    /// Takes one request from the bucket, or says how long to wait for one.
    pub(super) fn take(&self, bucket: Id, rate: Rate) -> Duration {
        self.take_at(EPOCH.elapsed().as_nanos() as u64, bucket, rate)
    }

    fn take_at(&self, now: u64, bucket: Id, rate: Rate) -> Duration {
        let latest_allowed = now.saturating_add(rate.interval_ns.saturating_mul(rate.burst.into()));
        let after_taking = |full_at: u64| full_at.max(now).saturating_add(rate.interval_ns);
        let take = |full_at: u64| Some(after_taking(full_at)).filter(|next| *next <= latest_allowed);
        match self.slot(now, bucket).full_at.fetch_update(Relaxed, Relaxed, take) {
            Ok(_) => Duration::ZERO,
            Err(full_at) => Duration::from_nanos(after_taking(full_at) - latest_allowed),
        }
    }

    /// Two threads that claim one slot at the same moment share it for one request, which is no harm.
    fn slot(&self, now: u64, Id([place, owner]): Id) -> &Slot {
        for table in self.tables.iter().map_while(OnceLock::get) {
            if let Some(own) = ways(table, place).iter().find(|slot| slot.owner.load(Relaxed) == owner) {
                return own;
            }
        }
        let mut fullest = &ways(self.table(0), place)[0];
        for level in 0..TABLE_SLOTS.len() {
            for slot in ways(self.table(level), place) {
                if slot.full_at.load(Relaxed) <= now {
                    slot.owner.store(owner, Relaxed);
                    return slot;
                }
                if slot.full_at.load(Relaxed) < fullest.full_at.load(Relaxed) {
                    fullest = slot;
                }
            }
        }
        let earlier_owner = fullest.owner.swap(owner, Relaxed);
        if earlier_owner != owner {
            fullest.full_at.store(0, Relaxed);
        }
        fullest
    }

    fn table(&self, level: usize) -> &[Slot] {
        self.tables[level].get_or_init(|| (0..TABLE_SLOTS[level]).map(|_| Slot::default()).collect())
    }
}

/// The slots of a table that a bucket may have.
fn ways(table: &[Slot], place: u64) -> &[Slot] {
    let start = place as usize % (table.len() / WAYS) * WAYS;
    &table[start..start + WAYS]
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn the_burst_is_the_whole_capacity_and_it_refills_evenly() {
        let buckets = Buckets::default();
        let rate = Rate {
            interval_ns: SECOND,
            burst: 5,
        };
        let admitted = |now| {
            (0..100)
                .filter(|_| buckets.take_at(now, Id([1, 1]), rate).is_zero())
                .count()
        };
        assert_eq!([0, SECOND / 2, 2 * SECOND, 60 * SECOND].map(admitted), [5, 0, 2, 5]);
        assert_eq!(buckets.take_at(60 * SECOND, Id([1, 1]), rate), Duration::from_secs(1));
    }

    #[test]
    fn a_flood_of_keys_does_not_free_a_heavy_user() {
        let buckets = Buckets::default();
        let mut rng = fastrand::Rng::with_seed(1);
        let take = |bucket| {
            buckets
                .take_at(
                    0,
                    bucket,
                    Rate {
                        interval_ns: SECOND,
                        burst: 2,
                    },
                )
                .is_zero()
        };
        assert_eq!([(); 3].map(|()| take(Id([1, 1]))), [true, true, false]);
        assert!((0..300_000).all(|_| take(Id([rng.u64(..), rng.u64(2..)]))));
        assert!(!take(Id([1, 1])));
    }
}
