//! Why a write failed, and whether that is the business of the object's owner.

use std::fmt;

use crate::backoff;

#[derive(Debug)]
pub enum Failure {
    /// It goes into the owner's status.
    Refused(String),
    /// It says nothing about the owner.
    Transient(kube::Error),
}

/// The API server gives these refusals the code and the reason of its own failures, so only its words tell them apart.
const LASTING_INTERNAL_ERRORS: [&str; 3] = ["webhook", "allocate", "typed patch"];

impl Failure {
    /// Whether the object has changed or gone meanwhile, which the watch is about to say.
    pub fn is_race(&self) -> bool {
        matches!(self, Failure::Transient(error) if matches!(backoff::code(error), Some(404 | 409)))
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        let message = backoff::describe(&error);
        match backoff::code(&error) {
            Some(400 | 403 | 413 | 422) => Failure::Refused(message),
            Some(500) if LASTING_INTERNAL_ERRORS.iter().any(|cause| message.contains(cause)) => {
                Failure::Refused(message)
            }
            _ => Failure::Transient(error),
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Failure::Refused(cause) => f.write_str(cause),
            Failure::Transient(error) => f.write_str(&backoff::describe(error)),
        }
    }
}
