//! `concurrencyLimit`. The counts are shared by all threads with no lock, and bounded.
//!
//! A slot has a tag for its client and the number of that client's requests. At zero it is free. A client has some
//! possible slots in each of three tables, which are allocated as they are needed. If all are taken, it is refused.

use std::{
    hash::BuildHasher,
    net::IpAddr,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use foldhash::quality::RandomState;
use portico_http::Error;
use portico_ir::policy as ir;
use portico_net::{
    Id, SharedState,
    warnings::{Subject, Warning},
};

use crate::{
    FilterContext, Phase,
    declaration::{Declaration, Declare, DryRun, Levels},
};

/// How many slots a client may have in one table. With 8, some client of 30,000 would find none about half the time.
/// With 32, that happens once in a million crowds of 40,000.
const WAYS: usize = 32;
/// 1 MiB in all.
const TABLE_SLOTS: [usize; 3] = [128, 4096, 131_072];
const COUNT_MASK: u64 = (1 << 24) - 1;

pub(crate) struct ConcurrencyLimit {
    spec: ir::ConcurrencyLimit,
    counts: Arc<Counts>,
}

#[derive(Default)]
pub(crate) struct Counts {
    hasher: RandomState,
    tables: [OnceLock<Box<[AtomicU64]>>; 3],
}

/// A request's place within a limit. Dropping it frees the place.
pub struct Admission {
    counts: Arc<Counts>,
    level: usize,
    index: usize,
}

impl Drop for Admission {
    fn drop(&mut self) {
        self.counts.table(self.level)[self.index].fetch_sub(1, Relaxed);
    }
}

impl Declare for ConcurrencyLimit {
    fn declaration(&self) -> Declaration<'_> {
        Declaration {
            name: "concurrencyLimit",
            phase: Phase::AnonymousRateLimit,
            levels: Levels::EveryOneRuns,
            owned_headers: &[],
            holds_secrets: false,
            dry_run: DryRun::AssumePass,
        }
    }

    fn describe(&self) -> String {
        format!("{} for each client", self.spec.requests)
    }
}

impl ConcurrencyLimit {
    pub fn new(policy: Id, spec: &ir::ConcurrencyLimit, counts: &mut SharedState<Counts>) -> Self {
        Self {
            spec: spec.clone(),
            counts: counts.get_or_make(policy, Counts::default),
        }
    }

    pub fn check(&self, context: &mut FilterContext<'_>) -> Result<(), Error> {
        let client = context.client.address;
        if !self.spec.exempt.contains(client) {
            let admission = self.counts.enter(client, self.spec.requests)?;
            context.admissions.push(admission);
        }
        Ok(())
    }
}

impl Counts {
    fn enter(self: &Arc<Self>, client: IpAddr, limit: u32) -> Result<Admission, Error> {
        let hash = match client {
            IpAddr::V4(v4) => self.hasher.hash_one(v4),
            // One subscriber has a whole /64.
            IpAddr::V6(v6) => self.hasher.hash_one(&v6.octets()[..8]),
        };
        let tag = hash & !COUNT_MASK;
        let admit = |level, index| {
            let counts = self.clone();
            Ok(Admission { counts, level, index })
        };
        for (level, table) in self.tables.iter().map_while(OnceLock::get).enumerate() {
            for index in ways(level, hash) {
                let is_own = |slot: u64| slot & !COUNT_MASK == tag;
                let add = |slot: u64| (is_own(slot) && slot & COUNT_MASK < limit.into()).then_some(slot + 1);
                match table[index].fetch_update(Relaxed, Relaxed, add) {
                    Ok(_) => return admit(level, index),
                    Err(slot) if is_own(slot) => return Err(Error::TooManyAtOnce),
                    Err(_) => {}
                }
            }
        }
        for level in 0..TABLE_SLOTS.len() {
            for index in ways(level, hash) {
                let claim = |slot: u64| (slot & COUNT_MASK == 0).then_some(tag + 1);
                if self.table(level)[index].fetch_update(Relaxed, Relaxed, claim).is_ok() {
                    return admit(level, index);
                }
            }
        }
        // A client that is not counted would have no limit.
        let warning = Warning {
            subject: Subject::Proxy,
            reason: Error::TooManyAtOnce.reason(),
            text: "a request was refused, because a concurrencyLimit has no room to count another client",
        };
        warning.report(Some(&client));
        Err(Error::TooManyAtOnce)
    }

    fn table(&self, level: usize) -> &[AtomicU64] {
        self.tables[level].get_or_init(|| (0..TABLE_SLOTS[level]).map(|_| AtomicU64::new(0)).collect())
    }
}

fn ways(level: usize, hash: u64) -> std::ops::Range<usize> {
    let start = hash as usize % (TABLE_SLOTS[level] / WAYS) * WAYS;
    start..start + WAYS
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use super::*;

    #[test]
    fn a_crowd_neither_takes_a_clients_places_nor_frees_them() {
        let counts = Arc::new(Counts::default());
        let enter = |client: u32| counts.enter(Ipv4Addr::from_bits(client).into(), 2);
        let mut own = vec![enter(0).unwrap(), enter(0).unwrap()];
        let crowd: Vec<_> = (1..20_000).map(|client| enter(client).unwrap()).collect();
        assert!(enter(0).is_err());
        drop(crowd);
        own.pop();
        let last = enter(0);
        assert!(last.is_ok() && enter(0).is_err());
    }

    #[test]
    fn a_client_is_refused_while_all_its_slots_are_taken() {
        let counts = Arc::new(Counts::default());
        let client = Ipv4Addr::new(192, 0, 2, 1);
        let hash = counts.hasher.hash_one(client);
        let other_tag = !hash & !COUNT_MASK;
        for level in 0..TABLE_SLOTS.len() {
            for index in ways(level, hash) {
                counts.table(level)[index].store(other_tag + 1, Relaxed);
            }
        }
        assert!(matches!(counts.enter(client.into(), 2), Err(Error::TooManyAtOnce)));
        let warnings = portico_net::warnings::recent();
        assert!(
            warnings
                .iter()
                .any(|(warning, _)| warning.reason == "concurrency_limited")
        );

        counts.table(2)[ways(2, hash).end - 1].store(other_tag, Relaxed);
        assert!(counts.enter(client.into(), 2).is_ok());
    }
}
