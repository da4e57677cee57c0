//! The conditions that reconcilers write on Portico's own kinds.

use jiff::Timestamp;
use portico_api::status::stored::{Condition, Conditions, Truth};

use crate::{Meta, json::stamp};

pub const READY: &str = "Ready";

/// Far below the API's limit.
const MAX_MESSAGE: usize = 2048;

pub struct WantedCondition<'a> {
    pub kind: &'a str,
    pub holds: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

impl WantedCondition<'_> {
    /// The condition for the object's current generation. Its time moves only when its status does.
    pub fn on(&self, object: &Meta, earlier: &Conditions) -> Condition {
        let status = Truth::from(self.holds);
        let last_transition_time = match earlier.named(self.kind) {
            Some(earlier) if earlier.status == status => earlier.last_transition_time.clone(),
            _ => stamp(Timestamp::now()),
        };
        Condition {
            kind: self.kind.into(),
            status,
            reason: self.reason.into(),
            message: bounded_message(self.message).into(),
            observed_generation: object.generation,
            last_transition_time,
        }
    }
}

pub fn bounded_message(message: &str) -> &str {
    &message[..message.floor_char_boundary(MAX_MESSAGE)]
}
