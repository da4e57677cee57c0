//! What an HTTP/2 connection is waiting for, as its socket and its streams report it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    task::Waker,
};

use portico_http::http2::Input;
use portico_net::{limits, roughly_now};
use tokio::time::Instant;

use super::refusals::Refusals;

const MOST_HEAD_BYTES: usize = limits::CLIENT_STREAMS as usize * limits::HEADER_BYTES;

pub(super) struct Activity {
    streams: Cell<u32>,
    /// When a stream last moved, began or ended.
    since: Cell<Instant>,
    /// Set while the socket takes nothing.
    blocked_since: Cell<Option<Instant>>,
    /// Of the responses' heads that h2 has been given since it last wrote all that it had.
    unwritten_head_bytes: Cell<usize>,
    connection_task: Waker,
    pub input: RefCell<Input>,
    pub refusals: RefCell<Refusals>,
}

impl Activity {
    pub fn new(connection_task: Waker) -> Self {
        Self {
            streams: Cell::new(0),
            since: Cell::new(roughly_now()),
            blocked_since: Cell::new(None),
            unwritten_head_bytes: Cell::new(0),
            connection_task,
            input: RefCell::new(Input::from_client()),
            refusals: RefCell::default(),
        }
    }

    pub fn streams(&self) -> u32 {
        self.streams.get()
    }

    pub fn since(&self) -> Instant {
        self.since.get()
    }

    /// Starts the wait for streams, or for requests, afresh.
    pub fn touch(&self) {
        self.since.set(roughly_now());
    }

    pub fn blocked_since(&self) -> Option<Instant> {
        self.blocked_since.get()
    }

    pub fn set_write_blocked(&self, is_blocked: bool) {
        match (self.blocked_since.get(), is_blocked) {
            (None, true) => self.blocked_since.set(Some(roughly_now())),
            (Some(_), false) => {
                self.blocked_since.set(None);
                self.touch();
            }
            _ => {}
        }
    }

    pub fn note_head(&self, bytes: usize) {
        self.unwritten_head_bytes.update(|total| total + bytes);
    }

    /// Call it when h2 has written what it can.
    pub fn unwritten_head_bytes(&self) -> usize {
        if self.blocked_since.get().is_none() {
            self.unwritten_head_bytes.set(0);
        }
        // A client that is always behind has had most of them, since h2 lets only so many streams wait.
        self.unwritten_head_bytes.get().min(MOST_HEAD_BYTES)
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
