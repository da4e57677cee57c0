//! One thread's books.

use std::{cell::RefCell, mem, sync::Arc, task::Waker};

use slotmap::{DefaultKey, SlotMap};
use tokio::time::Instant;

use super::meter::{Budget, Meter, Pressure};
use crate::roughly_now;

/// The shared total is told of a change once that has come to this much.
const BATCH_BYTES: usize = 64 << 10;
/// Holding less than this is what any connection with a request does, so closing it frees little.
pub(super) const LARGE_HOLDING: usize = 64 << 10;
/// Moving less than this is no progress, or a trickle would keep any amount of memory.
const PROGRESS_BYTES: usize = 16 << 10;

thread_local! {
    static LEDGER: RefCell<Ledger> = RefCell::default();
}

/// It does nothing while the thread is ending.
pub(super) fn with<T: Default>(change: impl FnOnce(&mut Ledger) -> T) -> T {
    LEDGER
        .try_with(|ledger| change(&mut ledger.borrow_mut()))
        .unwrap_or_default()
}

#[derive(Default)]
pub(super) struct Ledger {
    pub budget: Option<Arc<Budget>>,
    pub entries: SlotMap<DefaultKey, Entry>,
    /// The account of the task that is running.
    pub current: Option<AccountId>,
    pub turn: Turn,
    /// All the memory that this thread has charged.
    pub held: usize,
    unsettled: isize,
    /// Set when the proxy stops without waiting any longer. Every account is then closed.
    pub is_stopping: bool,
}

/// What the current account has done since its entry was brought up to date. Much of it cancels out.
#[derive(Default)]
pub(super) struct Turn {
    held: isize,
    pub moved: usize,
}

/// It stays safe to use after its account has closed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AccountId {
    pub(super) own: DefaultKey,
    /// The same, unless this is a stream's.
    pub(super) connection: DefaultKey,
}

impl AccountId {
    pub(super) fn is_stream(self) -> bool {
        self.own != self.connection
    }
}

pub(super) struct Entry {
    pub id: AccountId,
    pub state: State,
    /// A connection's includes its streams'.
    pub held: usize,
    pub streams: u32,
    /// When it last made real progress, and how many bytes it has moved since.
    pub since: Instant,
    pub moved: usize,
    pub task: Waker,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// It has no request of its own in progress.
    Idle,
    Busy,
    /// Its task drops its work when it next runs.
    Shed,
}

/// Why an account's work is dropped before its end.
#[derive(Clone, Copy, PartialEq)]
pub enum Closure {
    /// To make room.
    Shed,
    Stopped,
}

impl Entry {
    pub fn shed(&mut self, meter: &Meter) {
        if self.state != State::Shed {
            self.state = State::Shed;
            self.task.wake_by_ref();
            meter.count_shed();
        }
    }
}

impl Ledger {
    /// Changes the entry of an account, and that of its connection.
    pub fn update(&mut self, id: AccountId, change: impl Fn(&mut Entry)) {
        if let Some(entry) = self.entries.get_mut(id.own) {
            change(entry);
        }
        if id.is_stream()
            && let Some(connection) = self.entries.get_mut(id.connection)
        {
            change(connection);
        }
    }

    pub fn current_entry(&mut self) -> Option<&mut Entry> {
        self.entries.get_mut(self.current?.own)
    }

    /// A stream goes with its connection. It may run first, and must add nothing more to what that holds.
    pub fn closure_of_current(&self) -> Option<Closure> {
        let id = self.current?;
        let is_shed = |key| self.entries.get(key).is_some_and(|entry| entry.state == State::Shed);
        if is_shed(id.own) || (id.is_stream() && is_shed(id.connection)) {
            return Some(Closure::Shed);
        }
        self.is_stopping.then_some(Closure::Stopped)
    }

    pub fn streams_of_current_connection(&self) -> u32 {
        let connection = self.current.and_then(|id| self.entries.get(id.connection));
        connection.map_or(0, |entry| entry.streams)
    }

    /// Brings the current account's entry up to date.
    pub fn book_turn(&mut self) {
        let turn = mem::take(&mut self.turn);
        let Some(id) = self.current else {
            return;
        };
        self.update(id, |entry| {
            entry.held = entry.held.saturating_add_signed(turn.held);
            entry.moved += turn.moved;
            if entry.moved >= PROGRESS_BYTES {
                entry.moved = 0;
                entry.since = roughly_now();
            }
        });
    }

    pub fn add_memory(&mut self, owner: Option<AccountId>, bytes: isize) {
        match owner {
            Some(_) if owner == self.current => self.turn.held += bytes,
            Some(id) => self.update(id, |entry| entry.held = entry.held.saturating_add_signed(bytes)),
            None => {}
        }
        self.held = self.held.saturating_add_signed(bytes);
        self.unsettled += bytes;
        if self.unsettled.unsigned_abs() < BATCH_BYTES {
            return;
        }
        self.settle();
        if bytes > 0
            && let Some(id) = owner
        {
            self.shed_if_exhausted(id);
        }
    }

    /// Many tasks can run, and grow, before the one that closes stalled connections gets its turn.
    #[cold]
    fn shed_if_exhausted(&mut self, id: AccountId) {
        self.book_turn();
        if let Some(budget) = &self.budget
            && budget.memory.pressure() == Pressure::Exhausted
            && let Some(entry) = self.entries.get_mut(id.own)
            && entry.held >= LARGE_HOLDING
        {
            entry.shed(&budget.memory);
        }
    }

    pub fn settle(&mut self) {
        if let Some(budget) = &self.budget {
            budget.add(&budget.memory, self.unsettled);
        }
        self.unsettled = 0;
    }

    pub fn add_files(&self, count: isize) {
        if let Some(budget) = &self.budget {
            budget.add(&budget.files, count);
        }
    }
}
