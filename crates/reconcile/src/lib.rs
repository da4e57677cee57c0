//! What every reconciler needs of Kubernetes: watches, a work queue, objects that it owns, conditions and Events.

pub mod backoff;
pub mod conditions;
pub mod events;
pub mod json;
mod meta;
mod objects;
mod queue;
mod served;
mod stored;
pub mod watch;
pub mod workloads;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use self::{
    meta::{Meta, OWNER, controlled_by, label_value},
    objects::{Failure, Followed, Objects, Wanted},
    queue::{Next, Queue},
    stored::{Body, Custom, Opaque, Stored},
};

pub const FIELD_MANAGER: &str = "portico";

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
