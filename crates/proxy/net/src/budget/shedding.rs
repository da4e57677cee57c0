//! Chooses the connections and streams to close when a budget is nearly used up.

use std::{cmp::Reverse, time::Duration};

use slotmap::DefaultKey;
use tokio::time::Instant;

use super::{
    ledger::{self, Entry, LARGE_HOLDING, Ledger, State},
    meter::{Budget, Meter, Pressure},
};

/// With no progress for this long, a connection has stalled.
const STALL: Duration = Duration::from_secs(1);
/// The same once the memory is full, for a connection that holds much. It asks for 160 KiB/s.
const SHORT_STALL: Duration = Duration::from_millis(100);
/// The same once the files are full. It is well within the time for which a new request waits for room.
const FILE_STALL: Duration = Duration::from_millis(500);

/// Closes this thread's share of what it takes to bring each budget back down, as far as that has stalled.
pub fn shed_stalled() {
    ledger::with(|ledger| {
        ledger.settle();
        if let Some(budget) = ledger.budget.clone() {
            let now = Instant::now();
            for key in choose_for_memory(ledger, &budget.memory, now) {
                ledger.entries[key].shed(&budget.memory);
            }
            for key in choose_for_files(ledger, &budget, now) {
                ledger.entries[key].shed(&budget.files);
            }
        }
    });
}

fn has_stalled(entry: &Entry, stall: Duration, now: Instant) -> bool {
    entry.state != State::Shed && entry.since + stall <= now
}

/// A stream's connection, or else the entry itself.
fn connection_of<'a>(ledger: &'a Ledger, entry: &'a Entry) -> &'a Entry {
    ledger.entries.get(entry.id.connection).unwrap_or(entry)
}

fn choose_for_memory(ledger: &Ledger, memory: &Meter, now: Instant) -> Vec<DefaultKey> {
    let pressure = memory.pressure();
    if pressure < Pressure::Shedding {
        return Vec::new();
    }
    let stall_of_large = if pressure >= Pressure::Full { SHORT_STALL } else { STALL };
    let mut stalled = Vec::new();
    let mut small = Vec::new();
    for entry in ledger.entries.values() {
        if entry.held >= LARGE_HOLDING && has_stalled(entry, stall_of_large, now) {
            stalled.push(entry);
        } else if has_stalled(entry, STALL, now) {
            small.push(entry);
        }
    }
    // Quiet WebSockets and long polls are closed only when it is their number that has filled the budget.
    let held_by_small: usize = small.iter().map(|entry| entry.held).sum();
    if pressure >= Pressure::Full && held_by_small >= ledger.held / 4 {
        stalled.append(&mut small);
    }
    // The connection that holds most comes first, and its streams before itself.
    stalled
        .sort_unstable_by_key(|entry| Reverse((connection_of(ledger, entry).held, entry.id.is_stream(), entry.held)));

    let excess = memory.used().saturating_sub(memory.share(70));
    let own_share = ledger.held as f64 / memory.used().max(1) as f64;
    let mut wanted = (excess as f64 * own_share) as usize;
    let mut chosen = Vec::new();
    for entry in stalled {
        if wanted == 0 {
            break;
        }
        wanted = wanted.saturating_sub(entry.held);
        chosen.push(entry.id.own);
    }
    chosen
}

/// Each connection and each stream is taken to hold one file.
fn choose_for_files(ledger: &Ledger, budget: &Budget, now: Instant) -> Vec<DefaultKey> {
    let (stall, target_percent) = match budget.files.pressure() {
        Pressure::Low | Pressure::High => return Vec::new(),
        Pressure::Shedding => (STALL, 70),
        Pressure::Full | Pressure::Exhausted => (FILE_STALL, 80),
    };
    let may_cut_requests = budget.files.pressure() >= Pressure::Full;
    let mut expendable = Vec::new();
    for entry in ledger.entries.values() {
        let may_cut = entry.state == State::Busy && may_cut_requests && has_stalled(entry, stall, now);
        if entry.streams == 0 && (entry.state == State::Idle || may_cut) {
            expendable.push(entry);
        }
    }
    // Idle connections come first, and then the streams of whoever has most. Among equals, the oldest goes.
    expendable.sort_unstable_by_key(|entry| {
        let streams = connection_of(ledger, entry).streams;
        (entry.state != State::Idle, Reverse(streams), entry.since)
    });

    let excess = budget.files.used().saturating_sub(budget.files.share(target_percent));
    expendable.truncate(excess.div_ceil(budget.threads));
    // An idle one that is too new is waited for, rather than a request cut in its place.
    expendable.retain(|entry| has_stalled(entry, stall, now));
    expendable.iter().map(|entry| entry.id.own).collect()
}
