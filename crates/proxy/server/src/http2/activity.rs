//! What an HTTP/2 connection is waiting for, as its socket and its streams report it.

use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    task::Waker,
};

use portico_http::{
    Error, Fields,
    http2::{Input, UnwrittenHeads},
};
use portico_net::{Blockage, Flushed, limits, roughly_now};
use tokio::time::Instant;

use super::refusals::Refusals;

/// For each stream: its interim responses together, a 100, its final head and its trailers.
const MOST_UNWRITTEN_HEADS: usize = 4 * limits::CLIENT_STREAMS as usize;

pub(super) struct Activity {
    streams: Cell<u32>,
    /// When a stream last moved, began or ended.
    since: Cell<Instant>,
    /// Set while the socket takes nothing.
    pub blockage: RefCell<Option<Blockage>>,
    unwritten_heads: RefCell<UnwrittenHeads>,
    /// Why the proxy has given the connection up, if it has.
    pub failure: Cell<Option<Error>>,
    connection_task: Waker,
    pub input: RefCell<Input>,
    pub refusals: RefCell<Refusals>,
}

impl Activity {
    pub fn new(connection_task: Waker) -> Self {
        Self {
            streams: Cell::new(0),
            since: Cell::new(roughly_now()),
            blockage: RefCell::default(),
            unwritten_heads: RefCell::new(UnwrittenHeads::for_client(MOST_UNWRITTEN_HEADS)),
            failure: Cell::new(None),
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
        self.blockage.borrow().as_ref().map(Blockage::since)
    }

    pub fn note_flushed(&self, flushed: Flushed) {
        let mut blockage = self.blockage.borrow_mut();
        match (flushed, &*blockage) {
            (Flushed::All, Some(_)) => {
                *blockage = None;
                self.touch();
            }
            (Flushed::Some, _) | (Flushed::Nothing, None) => *blockage = Some(Blockage::begin()),
            (Flushed::All, None) | (Flushed::Nothing, Some(_)) => {}
        }
    }

    pub fn has_unwritten_heads(&self) -> bool {
        self.unwritten_heads.borrow().bytes() > 0
    }

    pub fn note_head(&self, fields: &Fields) {
        self.unwritten_heads.borrow_mut().add(fields, 0);
    }

    /// Call it when h2 has written what it can.
    pub fn count_unwritten_heads(&self) {
        let mut heads = self.unwritten_heads.borrow_mut();
        match self.blocked_since() {
            Some(_) => heads.note_blocked(),
            None => heads.note_all_written(),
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
