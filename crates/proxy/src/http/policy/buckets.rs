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

use crate::snapshot::Id;

const WAYS: usize = 8;
/// 2 MiB in all.
const SLOTS: [usize; 3] = [128, 4096, 131_072];

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);

#[derive(Default)]
struct Slot {
    owner: AtomicU64,
    /// In nanoseconds since [`EPOCH`].
    full_at: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Buckets([OnceLock<Box<[Slot]>>; 3]);

impl Buckets {
    /// Takes one request from the bucket, or says how long to wait for one.
    pub(super) fn take(&self, bucket: Id, interval_ns: u64, burst: u32) -> Duration {
        self.take_at(EPOCH.elapsed().as_nanos() as u64, bucket, interval_ns, burst)
    }

    fn take_at(&self, now: u64, bucket: Id, interval_ns: u64, burst: u32) -> Duration {
        let limit = now.saturating_add(interval_ns.saturating_mul(burst.into()));
        let after = |full_at: u64| full_at.max(now).saturating_add(interval_ns);
        let taken = self
            .slot(now, bucket)
            .full_at
            .fetch_update(Relaxed, Relaxed, |full_at| {
                Some(after(full_at)).filter(|next| *next <= limit)
            });
        taken.map_or_else(
            |full_at| Duration::from_nanos(after(full_at) - limit),
            |_| Duration::ZERO,
        )
    }

    /// Two threads that claim one slot at the same moment share it for one request, which is no harm.
    fn slot(&self, now: u64, Id([place, owner]): Id) -> &Slot {
        let set = |level: usize| {
            let table = self.0[level].get_or_init(|| (0..SLOTS[level]).map(|_| Slot::default()).collect());
            &table[place as usize % (SLOTS[level] / WAYS) * WAYS..][..WAYS]
        };
        let allocated = (0..SLOTS.len()).take_while(|level| self.0[*level].get().is_some());
        if let Some(own) = allocated.flat_map(set).find(|slot| slot.owner.load(Relaxed) == owner) {
            return own;
        }
        let all = || (0..SLOTS.len()).flat_map(set);
        let free = all().find(|slot| slot.full_at.load(Relaxed) <= now);
        let slot = free
            .or_else(|| all().min_by_key(|slot| slot.full_at.load(Relaxed)))
            .unwrap_or(&set(0)[0]);
        if slot.owner.swap(owner, Relaxed) != owner && free.is_none() {
            slot.full_at.store(0, Relaxed);
        }
        slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: u64 = 1_000_000_000;

    #[test]
    fn the_burst_is_the_whole_capacity_and_it_refills_evenly() {
        let buckets = Buckets::default();
        let admitted = |now| {
            (0..100)
                .filter(|_| buckets.take_at(now, Id([1, 1]), SECOND, 5).is_zero())
                .count()
        };
        assert_eq!([0, SECOND / 2, 2 * SECOND, 60 * SECOND].map(admitted), [5, 0, 2, 5]);
        assert_eq!(
            buckets.take_at(60 * SECOND, Id([1, 1]), SECOND, 5),
            Duration::from_secs(1)
        );
    }

    #[test]
    fn a_flood_of_keys_does_not_free_a_heavy_user() {
        let (buckets, mut rng) = (Buckets::default(), fastrand::Rng::with_seed(1));
        let take = |bucket| buckets.take_at(0, bucket, SECOND, 2).is_zero();
        assert_eq!([(); 3].map(|()| take(Id([1, 1]))), [true, true, false]);
        assert!((0..300_000).all(|_| take(Id([rng.u64(..), rng.u64(2..)]))));
        assert!(!take(Id([1, 1])));
    }
}
