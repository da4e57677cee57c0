//! What an HTTP/2 connection is waiting for, as its socket and its streams report it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    task::Waker,
};

use portico_net::roughly_now;
use tokio::time::Instant;

use super::refusals::Refusals;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum WaitFor {
    ClientToRead,
    Streams,
    Requests,
}

pub(super) struct Activity {
    streams: Cell<u32>,
    is_write_blocked: Cell<bool>,
    /// When something last moved.
    since: Cell<Instant>,
    connection_task: Waker,
    pub refusals: RefCell<Refusals>,
}

impl Activity {
    pub fn new(connection_task: Waker) -> Self {
        Self {
            streams: Cell::new(0),
            is_write_blocked: Cell::new(false),
            since: Cell::new(roughly_now()),
            connection_task,
            refusals: RefCell::default(),
        }
    }

    pub fn wait(&self) -> WaitFor {
        if self.is_write_blocked.get() {
            WaitFor::ClientToRead
        } else if self.streams.get() > 0 {
            WaitFor::Streams
        } else {
            WaitFor::Requests
        }
    }

    pub fn since(&self) -> Instant {
        self.since.get()
    }

    /// Starts the current wait afresh.
    pub fn touch(&self) {
        self.since.set(roughly_now());
    }

    pub fn set_write_blocked(&self, is_blocked: bool) {
        if self.is_write_blocked.get() != is_blocked {
            self.is_write_blocked.set(is_blocked);
            self.touch();
        }
    }
}

/// Counts a stream as in progress for as long as it lives.
pub(super) struct OpenStream(Rc<Activity>);

impl OpenStream {
    pub fn new(activity: &Rc<Activity>) -> Self {
        if activity.streams.get() == 0 {
            activity.touch();
        }
        activity.streams.update(|count| count + 1);
        Self(activity.clone())
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        let activity = &self.0;
        activity.streams.update(|count| count - 1);
        activity.touch();
        // The connection now has a shorter deadline.
        if activity.streams.get() == 0 {
            activity.connection_task.wake_by_ref();
        }
    }
}
