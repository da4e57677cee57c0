//! Why a proxy cannot run a resource that it was given.

use std::fmt;

/// The translator checks the same things, so this means that the two disagree, as releases may.
#[derive(Debug)]
pub struct InvalidSetting {
    /// As a user writes it, such as `basicAuth.realm`.
    pub field: &'static str,
    pub cause: String,
}

impl InvalidSetting {
    pub fn new(field: &'static str, cause: impl ToString) -> Self {
        Self {
            field,
            cause: cause.to_string(),
        }
    }
}

impl fmt::Display for InvalidSetting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.cause)
    }
}

impl std::error::Error for InvalidSetting {}

/// Blames an error on a field.
pub trait InField<T> {
    fn in_field(self, field: &'static str) -> Result<T, InvalidSetting>;
}

impl<T, E: ToString> InField<T> for Result<T, E> {
    fn in_field(self, field: &'static str) -> Result<T, InvalidSetting> {
        self.map_err(|cause| InvalidSetting::new(field, cause))
    }
}
