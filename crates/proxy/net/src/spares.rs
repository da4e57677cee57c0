//! What a thread keeps for its next request, which finds it in the cache and need not allocate it.

use std::cell::RefCell;

const MOST: usize = 128;

pub struct Spares<T>(RefCell<Vec<T>>);

impl<T> Default for Spares<T> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T> Spares<T> {
    pub const fn new() -> Self {
        Self(RefCell::new(Vec::new()))
    }

    /// The one that was kept last.
    pub fn take(&self) -> Option<T> {
        self.0.borrow_mut().pop()
    }

    /// It is dropped if there are enough.
    pub fn keep(&self, spare: T) {
        let mut all = self.0.borrow_mut();
        if all.len() < MOST {
            all.push(spare);
        }
    }

    pub fn free(&self) {
        self.0.take();
    }
}
