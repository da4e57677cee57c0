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

impl Failure {
    /// Whether the object has changed or gone meanwhile, which the watch is about to say.
    pub fn is_race(&self) -> bool {
        matches!(self, Failure::Transient(error) if matches!(backoff::code(error), Some(404 | 409)))
    }
}

impl From<kube::Error> for Failure {
    fn from(error: kube::Error) -> Self {
        match backoff::code(&error) {
            Some(400 | 403 | 413 | 422) => Failure::Refused(backoff::describe(&error)),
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
