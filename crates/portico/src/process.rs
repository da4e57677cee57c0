//! What every command needs of its process: logging, a runtime, signals, and an orderly end.

use std::{io::IsTerminal, num::NonZeroUsize, sync::OnceLock, time::Duration};

use portico_server::Proxy;
use portico_telemetry::LogWriter;
use tokio::{
    runtime::Builder,
    signal::unix::{Signal, SignalKind, signal},
};
use tracing::Level;
use tracing_subscriber::{Registry, filter::Targets, layer::SubscriberExt, reload, util::SubscriberInitExt};

/// More threads mean more connections to each backend, and few gateways need more.
const DEFAULT_MAX_THREADS: NonZeroUsize = NonZeroUsize::new(8).unwrap();

/// With the level that the command line gave.
static LOG_FILTER: OnceLock<(reload::Handle<Targets, Registry>, Level)> = OnceLock::new();

pub fn init(level: Level) {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let is_colourful = std::io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none();
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(LogWriter::stderr)
        .with_ansi(is_colourful)
        .with_target(false);
    let (filter, handle) = reload::Layer::new(only_ours(level));
    tracing_subscriber::registry().with(filter).with(lines).init();
    let _ = LOG_FILTER.set((handle, level));
}

/// Libraries' debug output can hold headers and tokens.
fn only_ours(level: Level) -> Targets {
    Targets::new().with_target("portico", level)
}

/// Unless the command line asks for debugging.
pub fn log_only_errors() {
    if let Some((handle, flag)) = LOG_FILTER.get()
        && *flag < Level::DEBUG
    {
        let _ = handle.reload(only_ours(Level::ERROR));
    }
}

/// A GatewayPolicy's level takes the place of the flag's.
pub fn follow_log_level(proxy: &Proxy) {
    if let Some((handle, flag)) = LOG_FILTER.get() {
        let wanted = only_ours(
            proxy
                .process_settings()
                .log_level
                .and_then(|level| level.parse().ok())
                .unwrap_or(*flag),
        );
        if handle.clone_current().as_ref() != Some(&wanted) {
            let _ = handle.reload(wanted);
        }
    }
}

/// Returns how long to keep accepting: as a GatewayPolicy says, or else `delay`.
pub async fn begin_drain(proxy: &Proxy, delay: Duration) -> Duration {
    proxy.begin_drain().await;
    proxy
        .process_settings()
        .drain_delay_ms
        .map_or(delay, Duration::from_millis)
}

/// Runs a command on the main thread. Its tasks get `workers` more, so that long work there does not hold them up.
pub fn block_on<T>(workers: usize, command: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let mut builder = if workers == 0 {
        Builder::new_current_thread()
    } else {
        Builder::new_multi_thread()
    };
    let runtime = builder.worker_threads(workers.max(1)).enable_all().build()?;
    let outcome = runtime.block_on(command);
    runtime.shutdown_background();
    outcome
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    portico_api::duration::parse(text).ok_or("write it like 500ms, 10s or 1m30s")
}

pub fn threads(given: Option<NonZeroUsize>) -> NonZeroUsize {
    given.unwrap_or_else(|| {
        std::thread::available_parallelism()
            .unwrap_or(NonZeroUsize::MIN)
            .min(DEFAULT_MAX_THREADS)
    })
}

pub struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> std::io::Result<Self> {
        Ok(Self([
            signal(SignalKind::terminate())?,
            signal(SignalKind::interrupt())?,
        ]))
    }

    pub async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }

    /// Finishes the work in progress, unless another signal says not to.
    pub fn stop(&mut self, proxy: &Proxy, timeout: Duration) -> impl Future<Output = ()> + use<'_> {
        let stopped = proxy.stop(
            proxy
                .process_settings()
                .drain_timeout_ms
                .map_or(timeout, Duration::from_millis),
        );
        let cut = proxy.cut();
        async move {
            tokio::select! {
                is_clean = stopped => {
                    if is_clean {
                        return;
                    }
                    tracing::warn!("closing the connections that outlasted the drain timeout");
                }
                () = self.next() => {}
            }
            cut.await;
        }
    }
}
