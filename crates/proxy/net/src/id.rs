//! Short keys for resources, and for the state that belongs to them.

use serde::Serialize;

/// A digest that stands for a name or for some settings, and is quicker to look up.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Id(pub [u64; 2]);

impl Id {
    /// Stands for a resource's name within its Gateway. With an empty name, it stands for the Gateway itself.
    pub fn of(gateway: &str, name: &str) -> Self {
        Self::digest(format!("{gateway}\0{name}").as_bytes())
    }

    /// Equal settings give equal ids, so state that is kept under one starts afresh when its settings change.
    pub fn of_settings(settings: &impl Serialize) -> Self {
        // JSON fails only on maps whose keys are not text, and the IR has none.
        Self::digest(&serde_json::to_vec(settings).unwrap_or_default())
    }

    pub fn digest(bytes: &[u8]) -> Self {
        let digest = portico_ir::digest(bytes);
        Self([(digest >> 64) as u64, digest as u64])
    }
}
