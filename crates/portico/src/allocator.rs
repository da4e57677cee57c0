//! The allocator, and when it gives freed memory back to the system.
//!
//! By default it keeps freed pages for a while, which saves a busy proxy page faults. While a large config is read,
//! those pages add to the peak instead.

use std::{ffi::c_long, time::Duration};

use mimalloc::{MiMalloc, option_get, option_set, sys::mi_option_purge_delay};

#[global_allocator]
static ALLOCATOR: MiMalloc = MiMalloc;

/// While it lives, pages go back to the system as soon as they are free.
pub struct PromptReturn {
    usual_delay: c_long,
}

impl PromptReturn {
    pub fn begin() -> Self {
        let usual_delay = option_get(mi_option_purge_delay);
        option_set(mi_option_purge_delay, 0);
        Self { usual_delay }
    }
}

impl Drop for PromptReturn {
    fn drop(&mut self) {
        option_set(mi_option_purge_delay, self.usual_delay);
    }
}

/// Reading a config takes far more memory than keeping it, and an idle thread never gives that back by itself.
pub async fn keep_returning_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(5)).await;
        mimalloc::collect(true);
    }
}
