//! The backend of the cluster tests. It has no hook: on SIGTERM it stops listening, finishes its requests and exits.

use portico_testkit::backend::Backend;
use tokio::signal::unix::{SignalKind, signal};

#[tokio::main(flavor = "current_thread")]
async fn main() -> std::io::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let backend = Backend::start_on(&std::env::args().nth(1).unwrap_or_default(), "[::]:8080", None).await;
    terminate.recv().await;
    backend.stop().await;
    Ok(())
}
