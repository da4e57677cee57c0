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

    /// A 100 goes only to a client that waits for one, and so at most once.
    pub fn push(&self, head: ResponseHead) {
        let mut queue = self.queue.borrow_mut();
        if head.status == StatusCode::CONTINUE {
            if self.awaits_continue.get() {
                self.awaits_continue.set(false);
                queue.push_back(head);
            }
        } else if queue.len() < limits::INTERIM_RESPONSES.into() {
            queue.push_back(head);
        }
    }

    pub fn pop(&self) -> Option<ResponseHead> {
        self.queue.borrow_mut().pop_front()
    }
}
