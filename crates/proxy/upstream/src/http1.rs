//! HTTP/1.1 towards a backend, driven by the request's own task. That saves hyper's client a wake-up each way.

mod connection;

use std::cell::RefCell;

use portico_net::{limits, roughly_now};
use tokio::time::Instant;

pub(crate) use self::connection::Connection;

/// One endpoint's idle connections. The most recently used is taken first, so that spare ones go idle and close.
#[derive(Default)]
pub(crate) struct Pool(RefCell<Vec<Idle>>);

struct Idle {
    connection: Box<Connection>,
    expiry: Instant,
}

impl Idle {
    fn is_usable(&mut self, now: Instant) -> bool {
        now < self.expiry && self.connection.is_quiet()
    }
}

impl Pool {
    pub fn take(&self) -> Option<Box<Connection>> {
        let mut all = self.0.borrow_mut();
        let now = roughly_now();
        while let Some(mut idle) = all.pop() {
            if idle.is_usable(now) {
                return Some(idle.connection);
            }
        }
        None
    }

    /// Closes the connection, unless its exchange ended cleanly and there is room.
    pub fn put(&self, mut connection: Box<Connection>) {
        let mut all = self.0.borrow_mut();
        if let Some(keep_alive) = connection.finish()
            && all.len() < limits::POOL_SIZE
        {
            all.push(Idle {
                connection,
                expiry: roughly_now() + keep_alive,
            });
        }
    }

    pub fn sweep(&self) {
        let now = roughly_now();
        self.0.borrow_mut().retain_mut(|idle| idle.is_usable(now));
    }

    pub fn close_idle(&self) {
        self.0.take();
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }
}
