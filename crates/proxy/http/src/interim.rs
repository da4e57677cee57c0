//! Interim (1xx) responses on their way to a client.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
};

use http::StatusCode;
use portico_net::limits;

use crate::ResponseHead;

/// One request's queue. Its producers and its consumer run in one task, so it needs no waker: the consumer looks
/// after each poll of the request.
#[derive(Default)]
pub struct InterimResponses {
    queue: RefCell<VecDeque<ResponseHead>>,
    awaits_continue: Cell<bool>,
    /// Of all that have been pushed, apart from a 100.
    total_bytes: Cell<u32>,
}

impl InterimResponses {
    /// Notes that the client sent `Expect: 100-continue`.
    pub fn expect_continue(&self) {
        self.awaits_continue.set(true);
    }

    /// Whether the client may still be holding its body back.
    pub fn awaits_continue(&self) -> bool {
        self.awaits_continue.get()
    }

    /// Tells the client to send its body, if it waits for that.
    pub fn send_continue(&self) {
        self.push(ResponseHead::new(StatusCode::CONTINUE));
    }

    /// A 100 goes only to a client that waits for one, and so at most once. The others are hints, and may be left out.
    pub fn push(&self, head: ResponseHead) {
        let mut queue = self.queue.borrow_mut();
        if head.status == StatusCode::CONTINUE {
            if self.awaits_continue.get() {
                self.awaits_continue.set(false);
                queue.push_back(head);
            }
            return;
        }
        let total_bytes = self.total_bytes.get() as usize + head.fields.footprint();
        if total_bytes <= limits::INTERIM_BYTES && queue.len() < limits::INTERIM_RESPONSES.into() {
            self.total_bytes.set(total_bytes as u32);
            queue.push_back(head);
        }
    }

    pub fn pop(&self) -> Option<ResponseHead> {
        self.queue.borrow_mut().pop_front()
    }
}
