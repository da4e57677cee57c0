//! Delays between attempts, and the deadline of each.

use std::time::Duration;

const FIRST: Duration = Duration::from_millis(200);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

/// Doubles with each failure up to `longest`, with jitter.
pub fn delay(failures: u32, longest: Duration) -> Duration {
    (FIRST * (1 << failures.min(16)))
        .min(longest)
        .mul_f64(0.5 + fastrand::f64() / 2.0)
}

pub async fn bounded<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, request)
        .await
        .unwrap_or_else(|elapsed| Err(kube::Error::Service(elapsed.into())))
}

/// The API server's status code, if it answered.
pub fn code(error: &kube::Error) -> Option<u16> {
    if let kube::Error::Api(status) = error {
        Some(status.code)
    } else {
        None
    }
}

/// The error in one line.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        status.message.clone()
    } else {
        error.to_string()
    }
}
