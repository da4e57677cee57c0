//! The proxy's lowest layer: sockets, TLS, timers and buffers, and the keys and maps that its other crates share.
//!
//! Nothing here knows of HTTP or of routes.

mod alarm;
mod buffer;
mod clock;
mod counter;
mod id;
pub mod limits;
pub mod proxy_protocol;
pub mod redirect;
pub mod relay;
mod sharded_map;
mod shared_state;
pub mod socket;
pub mod splice;
mod stream;
pub mod tls;

pub use self::{
    alarm::Alarm,
    buffer::{ReadBuffer, WriteBuffer},
    clock::roughly_now,
    counter::Counter,
    id::Id,
    sharded_map::ShardedMap,
    shared_state::SharedState,
    stream::Stream,
};
