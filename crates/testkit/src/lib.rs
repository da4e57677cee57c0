//! Real backends, clients and certificates for Portico's tests.
#![expect(clippy::unwrap_used, reason = "a failure here fails the test")]

pub mod backend;
pub mod browser;
pub mod chromium;
pub mod client;
pub mod grpc;
pub mod guide;
pub mod http2;
pub mod http3;
pub mod library;
pub mod load;
pub mod manifests;
pub mod pki;
pub mod program;
pub mod provider;
pub mod raw;
pub mod shop;
pub mod surface;
pub mod tokens;

use std::time::Duration;

/// Far longer than anything takes, so that a test which would hang fails instead.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub async fn soon<T>(work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work)
        .await
        .expect("it did not happen in time")
}
