//! What every reconciler needs of Kubernetes: watches, a work queue, objects that it owns, conditions and Events.

pub mod backoff;
pub mod events;
pub mod json;
mod objects;
mod queue;
pub mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::{
    objects::{Failure, Objects},
    queue::{Next, Queue},
};

pub const FIELD_MANAGER: &str = "portico";

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
