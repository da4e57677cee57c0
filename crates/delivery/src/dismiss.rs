//! Turns a sidecar away while the mesh is off.
//!
//! One that is left over from before must not go on routing to endpoints that grow stale. So it is first told to drop
//! its listeners, which has it pass everything on. That gives nothing away, so it takes no proof of who is asking.

use portico_ir::{Kind, SCHEMA_VERSION};

use crate::{
    Error,
    wire::{Change, FromController, FromProxy, MAX_SIDECAR_FRAME, Wire},
};

/// Any further ones go at its next attempt.
const MAX_NAME_BYTES: usize = 512 << 10;

pub(crate) async fn clear_listeners(wire: &mut Wire) -> Result<(), Error> {
    wire.trust(MAX_SIDECAR_FRAME);
    let welcome = FromController::Welcome {
        version: SCHEMA_VERSION,
    };
    wire.send(&welcome).await?;
    let mut listeners = Vec::new();
    let mut name_bytes = 0;
    loop {
        let report = match wire.receive().await? {
            FromProxy::Have(report) => report,
            FromProxy::Done => break,
            _ => continue,
        };
        for (key, _) in report {
            if key.kind == Kind::Listener && name_bytes < MAX_NAME_BYTES {
                name_bytes += size_of_val(&key) + key.gateway.len() + key.name.len();
                listeners.push(key);
            }
        }
    }
    for key in listeners {
        wire.queue(&FromController::Change(Change { key, value: None })).await?;
    }
    wire.send(&FromController::Commit).await?;
    while !matches!(wire.receive().await?, FromProxy::Done) {}
    Ok(())
}
