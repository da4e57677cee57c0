//! Claims on the budgets, which end when they are dropped. Each must stay on the thread that made it.

use super::ledger::{self, AccountId};

/// Some memory that is being kept alive.
///
/// It belongs to the account that was current when it rose from zero. So a pooled connection's buffers pass from one
/// client to the next.
#[derive(Debug, Default)]
pub struct Charge {
    bytes: usize,
    owner: Option<AccountId>,
}

impl Charge {
    pub fn new(bytes: usize) -> Self {
        let mut charge = Self::default();
        charge.set(bytes);
        charge
    }

    /// For what closing the current connection would not free.
    pub fn unowned(bytes: usize) -> Self {
        ledger::with(|ledger| ledger.add_memory(None, bytes as isize));
        Self { bytes, owner: None }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn set(&mut self, bytes: usize) {
        if bytes == self.bytes {
            return;
        }
        ledger::with(|ledger| {
            if self.bytes == 0 {
                self.owner = ledger.current;
            }
            ledger.add_memory(self.owner, bytes as isize - self.bytes as isize);
        });
        self.bytes = bytes;
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Counts one socket as open.
#[derive(Debug)]
pub struct OpenFile(());

impl OpenFile {
    pub fn count() -> Self {
        ledger::with(|ledger| ledger.add_files(1));
        Self(())
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        ledger::with(|ledger| ledger.add_files(-1));
    }
}
