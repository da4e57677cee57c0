//! Runs a proxy on the test's own thread, by a clock that moves only when the test moves it.
//!
//! A test that uses it is a `#[tokio::test(flavor = "local", start_paused = true)]`. The sockets are real.

use std::{net::SocketAddr, pin::pin, sync::mpsc, time::Duration};

use futures::FutureExt;
use portico_manifest::Manifests;
use portico_server::Proxy;
use portico_testkit::{PATIENCE, manifests::gateway, soon};
use portico_translate::{Mode, Settings, Translator};
use prometheus_client::registry::Registry;
use rustix::time::{ClockId, clock_gettime};
use tokio::{task::yield_now, time::Instant};

use crate::harness::{HTTP, find_metric, free_port};

/// Enough turns for every task to fill the buffers on a connection's way.
const TURNS_TO_SETTLE: usize = 500;

pub struct ClockedProxy {
    pub address: SocketAddr,
    pub proxy: Proxy,
    registry: Registry,
    _keeps_clock_still: mpsc::Sender<()>,
}

impl ClockedProxy {
    /// With the Gateway `edge` and its one HTTP listener.
    pub async fn http(manifests: &[String]) -> Self {
        Self::start(&[&[gateway(HTTP, "")], manifests].concat()).await
    }

    pub async fn start(manifests: &[String]) -> Self {
        // tokio moves a paused clock on whenever all tasks wait, unless a blocking one is running. This one gives up in
        // the end, so that a test which would hang fails instead.
        let (keeps_clock_still, released) = mpsc::channel();
        tokio::task::spawn_blocking(move || released.recv_timeout(PATIENCE));

        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let mut registry = Registry::with_prefix("portico_proxy");
        let mut proxy = Proxy::start_here(address.ip(), &mut registry).unwrap();
        let text = manifests.concat().replace("$PORT", &address.port().to_string());
        let failures = proxy.apply(translate(&text)).await;
        assert!(failures.is_empty(), "{failures:?}");
        Self {
            address,
            proxy,
            registry,
            _keeps_clock_still: keeps_clock_still,
        }
    }

    /// Adds and replaces. What the manifests no longer have stays.
    pub async fn edit_http(&mut self, manifests: &[String]) {
        let text = gateway(HTTP, "").replace("$PORT", &self.address.port().to_string()) + &manifests.concat();
        let failures = self.proxy.apply(translate(&text)).await;
        assert!(failures.is_empty(), "{failures:?}");
    }

    pub fn metric(&self, series: &str) -> u64 {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).unwrap();
        find_metric(&text, series)
    }
}

fn translate(text: &str) -> portico_ir::Transaction {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let loaded = Manifests::new(vec![file.path().into()]).reload();
    if let Some(diagnostic) = loaded.diagnostics.first() {
        panic!("{diagnostic}");
    }
    let mut translator = Translator::new(Settings {
        mode: Mode::Files {
            class: None,
            shared_ports: true,
        },
        ..Settings::default()
    });
    for (key, document) in loaded.changes {
        translator.share(key, document.map(|document| document.object.clone()));
    }
    translator.take_output().resources.into_iter().collect()
}

/// Lets every task do what it can without time passing.
pub async fn settle() {
    for _ in 0..TURNS_TO_SETTLE {
        yield_now().await;
    }
}

pub async fn advance(duration: Duration) {
    settle().await;
    // The proxy reads the clock once for each tick of the kernel's.
    let tick = clock_gettime(ClockId::MonotonicCoarse);
    while clock_gettime(ClockId::MonotonicCoarse) == tick {
        std::hint::spin_loop();
    }
    tokio::time::advance(duration).await;
    settle().await;
}

/// Asserts that `event` comes within a tenth of `limit` from now, either way.
pub async fn takes<T>(limit: Duration, event: impl Future<Output = T>) -> T {
    let start = Instant::now();
    let mut event = pin!(event);
    for percent in [0, 30, 30, 30] {
        advance(limit * percent / 100).await;
        let is_early = event.as_mut().now_or_never().is_some();
        assert!(!is_early, "it took {:?}, and not {limit:?}", start.elapsed());
    }
    for percent in [12, 8] {
        advance(limit * percent / 100).await;
    }
    let outcome = soon(event).await;
    assert!(start.elapsed() <= limit * 111 / 100, "it took longer than {limit:?}");
    outcome
}
