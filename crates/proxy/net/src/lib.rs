//! The proxy's lowest layer: sockets, TLS, timers, buffers and the budget, and the keys and maps that its other crates
//! share.
//!
//! Nothing here knows of HTTP or of routes.

mod alarm;
mod backlog;
mod blockage;
pub mod budget;
mod buffer;
pub mod capture;
mod carrier;
mod clock;
mod counter;
mod gather;
mod id;
pub mod limits;
pub mod linger;
mod nftables;
pub mod proxy_protocol;
pub mod quic;
mod rarely;
pub mod relay;
mod send;
mod sharded_map;
mod shared_state;
pub mod side_port;
pub mod socket;
mod spares;
pub mod splice;
mod stream;
pub mod succession;
pub mod tcp_info;
pub mod tls;
pub mod turn;
pub mod warnings;

pub use self::{
    alarm::{Alarm, until},
    backlog::Backlog,
    blockage::Blockage,
    buffer::{ReadBuffer, WriteBuffer, free_spare_buffers},
    clock::roughly_now,
    counter::Counter,
    gather::{Flushed, GatherBuffer},
    id::Id,
    rarely::rarely,
    sharded_map::ShardedMap,
    shared_state::SharedState,
    spares::Spares,
    stream::Stream,
};
