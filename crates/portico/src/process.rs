//! What every command needs of its process: logging, a runtime, signals, and an orderly end.

use std::{io::IsTerminal, num::NonZeroUsize, time::Duration};

use portico_proxy::Proxy;
use tokio::{
    runtime::Builder,
    signal::unix::{Signal, SignalKind, signal},
};
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};

/// More threads mean more connections to each backend, and few gateways need more.
const DEFAULT_MAX_THREADS: NonZeroUsize = NonZeroUsize::new(8).unwrap();

pub fn init(level: tracing::Level) {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let is_colourful = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(is_colourful).with_target(false);
    // Libraries' debug output can hold headers and tokens.
    tracing_subscriber::registry().with(lines).with(Targets::new().with_target("portico", level)).init();
}

/// Runs a command on the main thread. Its tasks get `workers` more, so that long work there does not hold them up.
pub fn block_on<T>(workers: usize, command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut builder = if workers == 0 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    let runtime = builder.worker_threads(workers.max(1)).enable_all().build()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    portico_api::duration::parse(text).ok_or("write it like 500ms, 10s or 1m30s")
}

pub fn threads(given: Option<NonZeroUsize>) -> NonZeroUsize {
    given.unwrap_or_else(|| std::thread::available_parallelism().unwrap_or(NonZeroUsize::MIN).min(DEFAULT_MAX_THREADS))
}

pub struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }

    /// Finishes the work in progress, unless another signal says not to.
    pub async fn stop(&mut self, proxy: &Proxy, timeout: Duration) {
        tokio::select! {
            is_clean = proxy.stop(timeout) => if !is_clean {
                tracing::warn!("closing the connections that outlasted the drain timeout");
            },
            () = self.next() => {}
        }
    }
}
