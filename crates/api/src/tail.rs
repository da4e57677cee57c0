//! A Tail stands for someone who watches a Gateway's requests. The right to create one is the right to watch.

use jiff::{SignedDuration, Timestamp};
use portico_ir::tail::Ticket;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Name, Resource};

/// From its creation. A watcher that stays longer makes a new one, and so has its right checked again.
pub const LIFETIME: SignedDuration = SignedDuration::from_hours(1);

/// Lets the holder of a token watch a Gateway's requests for an hour. `portico tail` creates one, and deletes it when it ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct TailSpec {
    /// The name of a Gateway in the same namespace.
    #[schemars(length(min = 1, max = 253))]
    pub gateway: Name,
    /// The first 128 bits of the token's SHA-256 digest, in hexadecimal. The token itself is never stored.
    #[schemars(regex(pattern = "^[0-9a-f]{32}$"))]
    pub token_digest: Name,
}

impl Resource<TailSpec> {
    /// `None` for a Tail that no API server has dated.
    pub fn ticket(&self) -> Option<Ticket> {
        let created: Timestamp = self.meta.creation_timestamp.parse().ok()?;
        Some(Ticket {
            token_digest: self.spec.token_digest.clone(),
            expires_at: created.checked_add(LIFETIME).ok()?.as_second(),
        })
    }
}
