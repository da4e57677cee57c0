//! The tasks that serve streams. One that is done waits for another stream, since that costs less than a new task.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    pin::pin,
    rc::Rc,
    task::{Poll, Waker},
};

use super::stream::Accepted;
use crate::drain::current_task;

const MOST_IDLE: usize = 256;

thread_local! {
    static IDLE: RefCell<Vec<Rc<Inbox>>> = const { RefCell::new(Vec::new()) };
}

/// The way to an idle task.
struct Inbox {
    stream: Cell<Option<Accepted>>,
    is_dismissed: Cell<bool>,
    task: Waker,
}

pub(crate) fn end_idle_tasks() {
    for inbox in IDLE.take() {
        inbox.is_dismissed.set(true);
        inbox.task.wake_by_ref();
    }
}

pub(super) fn start(stream: Accepted) {
    match IDLE.with_borrow_mut(Vec::pop) {
        Some(inbox) => {
            inbox.stream.set(Some(stream));
            inbox.task.wake_by_ref();
        }
        None => {
            tokio::task::spawn_local(Box::pin(run(stream)));
        }
    }
}

async fn run(first: Accepted) {
    let inbox = Rc::new(Inbox {
        stream: Cell::new(Some(first)),
        is_dismissed: Cell::new(false),
        task: current_task().await,
    });
    loop {
        let next = poll_fn(|_| match inbox.stream.take() {
            None if !inbox.is_dismissed.get() => Poll::Pending,
            stream => Poll::Ready(stream),
        });
        let Some(stream) = next.await else {
            return;
        };
        // Pinning builds the future in its place. Awaiting it directly would copy its kilobytes there.
        pin!(stream.serve()).await;
        if IDLE.with_borrow(Vec::len) == MOST_IDLE {
            return;
        }
        IDLE.with_borrow_mut(|idle| idle.push(inbox.clone()));
    }
}
