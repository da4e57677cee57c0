//! The real binary in file mode, with real sockets on both sides.
//!
//! The ignored tests wait out real timeouts. `cargo xtask e2e --full` runs them.
#![cfg(test)]

mod backends;
mod changes;
mod cli;
mod external_auth;
mod filters;
mod framing;
mod grpc;
mod harness;
mod retries;
mod routing;
mod streams;
mod timeouts;
mod tls;
