//! What one client connection, or one of its streams, holds, and whether it is getting anywhere.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, Waker},
};

use super::ledger::{self, Entry, State};
use tokio::task::yield_now;

pub use super::ledger::{AccountId, Closure};
use crate::{
    roughly_now,
    warnings::{Subject, Warning},
};

const SHED: Warning = Warning {
    subject: Subject::Proxy,
    reason: "shed",
    text: "closed a stalled connection or stream, because memory or open files are near their limit",
};

pub struct Account(Option<AccountId>);

impl Account {
    pub fn for_connection() -> Self {
        Self::open(None, State::Idle)
    }

    pub fn for_stream(connection: Option<AccountId>) -> Self {
        Self::open(connection, State::Busy)
    }

    fn open(connection: Option<AccountId>, state: State) -> Self {
        let since = roughly_now();
        Self(ledger::with(|ledger| {
            if let Some(parent) = connection.and_then(|id| ledger.entries.get_mut(id.own)) {
                parent.streams += 1;
                parent.since = since;
            }
            let key = ledger.entries.insert_with_key(|own| Entry {
                id: AccountId {
                    own,
                    connection: connection.map_or(own, |id| id.own),
                },
                state,
                held: 0,
                streams: 0,
                since,
                moved: 0,
                task: Waker::noop().clone(),
            });
            Some(ledger.entries[key].id)
        }))
    }

    /// That of the task which is running.
    pub fn current() -> Option<AccountId> {
        ledger::with(|ledger| ledger.current)
    }

    /// Runs `work` on this account, until it ends or the account is closed.
    ///
    /// The account is then still current, so that the work can tell why it is dropped. Drop it, and then the result.
    pub fn run(&self, work: Pin<&mut impl Future<Output = ()>>) -> impl Future<Output = Current> {
        self.run_with(work, |_| {})
    }

    /// Like [`Self::run`], and calls `while_waiting` on this account each time that the work has to wait.
    pub fn run_with(
        &self,
        mut work: Pin<&mut impl Future<Output = ()>>,
        mut while_waiting: impl FnMut(&mut Context<'_>),
    ) -> impl Future<Output = Current> {
        poll_fn(move |cx| {
            let closure = self.enter(cx);
            let current = Current(());
            match closure {
                Some(Closure::Shed) => SHED.report(None),
                Some(Closure::Stopped) => {}
                None => {
                    if work.as_mut().poll(cx).is_pending() {
                        while_waiting(cx);
                        return Poll::Pending;
                    }
                }
            }
            Poll::Ready(current)
        })
    }

    fn enter(&self, cx: &Context<'_>) -> Option<Closure> {
        ledger::with(|ledger| {
            ledger.current = self.0;
            if let Some(entry) = ledger.current_entry() {
                entry.task.clone_from(cx.waker());
            }
            ledger.closure_of_current()
        })
    }
}

/// An account is current until this is dropped.
#[must_use]
pub struct Current(());

impl Drop for Current {
    fn drop(&mut self) {
        ledger::with(|ledger| {
            ledger.book_turn();
            ledger.current = None;
        });
    }
}

impl Drop for Account {
    fn drop(&mut self) {
        let Some(id) = self.0 else {
            return;
        };
        // The entry is dropped outside the books, since its waker may hold the last reference to a task.
        let _entry = ledger::with(|ledger| {
            if id.is_stream()
                && let Some(connection) = ledger.entries.get_mut(id.connection)
            {
                connection.streams -= 1;
                if connection.streams == 0 {
                    connection.since = roughly_now();
                }
            }
            ledger.entries.remove(id.own)
        });
    }
}

/// Notes that the current account has sent or received some bytes.
pub fn note_moved(bytes: usize) {
    ledger::with(|ledger| {
        if ledger.current.is_some() {
            ledger.turn.moved += bytes;
        }
    });
}

/// Has the current account count as having made progress just now.
pub fn start_afresh() {
    ledger::with(|ledger| {
        if let Some(id) = ledger.current {
            ledger.update(id, |entry| entry.since = roughly_now());
        }
    });
}

/// Says whether closing the current connection would cut nothing short.
pub fn set_idle(is_idle: bool) {
    ledger::with(|ledger| {
        if let Some(entry) = ledger.current_entry()
            && entry.state != State::Shed
        {
            entry.state = if is_idle { State::Idle } else { State::Busy };
            entry.since = roughly_now();
        }
    });
}

/// Why the current account's work is being dropped, if that is not its own doing.
pub fn closure() -> Option<Closure> {
    ledger::with(|ledger| ledger.closure_of_current())
}

/// Has each of this thread's accounts drop its work when its task next runs.
pub fn close_all() {
    ledger::with(|ledger| {
        ledger.is_stopping = true;
        for entry in ledger.entries.values() {
            entry.task.wake_by_ref();
        }
    });
}

/// Gives each account's task a turn, unless all have ended sooner. No connection waits for its streams' tasks.
pub async fn let_accounts_end() {
    let count_open = || ledger::with(|ledger| ledger.entries.len());
    for _ in 0..count_open() {
        if count_open() == 0 {
            return;
        }
        yield_now().await;
    }
}
