//! What the consumers of all brokers share. Each connects, keeps a window of events in progress, and acknowledges an
//! event only when it has been delivered or has gone to the dead letters.

mod access;
mod kafka;
mod nats;
mod redis;
mod settle;
mod window;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Result, anyhow};
use portico_api::function::trigger::{Broker, StartFrom, Subscription};
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::access::{Server, servers};
use crate::courier::{Backoff, Courier};

/// For one request to a broker.
const BROKER_TIMEOUT: Duration = Duration::from_secs(15);
/// How often the backlog is read. That also shows whether the broker still answers.
const BACKLOG_CHECKS: Duration = Duration::from_secs(2);
const RECONNECTION: Backoff = Backoff {
    first: Duration::from_millis(200),
    longest: Duration::from_secs(10),
};

/// One trigger's work.
pub(crate) struct Subscriber {
    pub broker: Broker,
    pub courier: Courier,
    /// The name of the group or the consumer, if the trigger gives none.
    pub default_group: String,
    pub concurrency: usize,
    /// It has a folder for each Secret.
    pub secrets: PathBuf,
    pub allows_local_addresses: bool,
    /// Once it is cancelled, no more events are taken, and those in progress are finished.
    pub stop: CancellationToken,
}

impl Subscriber {
    pub async fn run(self: Arc<Self>) {
        let mut failures = 0;
        while !self.stop.is_cancelled() {
            let began = Instant::now();
            let Err(error) = self.session().await else {
                return;
            };
            self.courier.report.disconnected(&describe(&error));
            if began.elapsed() > RECONNECTION.longest {
                failures = 0;
            }
            failures += 1;
            self.stop.run_until_cancelled(sleep(RECONNECTION.delay(failures))).await;
        }
    }

    /// It succeeds only by being stopped.
    async fn session(self: &Arc<Self>) -> Result<()> {
        let servers = bounded(self.resolve_servers()).await?;
        match &self.broker {
            Broker::Nats(spec) => nats::consume(self, spec, &servers).await,
            Broker::Redis(spec) => redis::consume(self, spec, &servers).await,
            Broker::Kafka(spec) => kafka::consume(self, spec, &servers).await,
        }
    }

    fn subscription(&self) -> &Subscription {
        self.broker.subscription()
    }

    fn skips_earlier_events(&self) -> bool {
        self.subscription().start_from == Some(StartFrom::Latest)
    }
}

pub(crate) fn largest_event(subscription: &Subscription) -> usize {
    subscription.max_event_bytes.unwrap_or(1 << 20) as usize
}

/// With its causes. The clients' errors often quote theirs already.
fn describe(error: &anyhow::Error) -> String {
    let mut text = error.to_string();
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

async fn bounded<T, E: Into<anyhow::Error>>(request: impl IntoFuture<Output = Result<T, E>>) -> Result<T> {
    match timeout(BROKER_TIMEOUT, request).await {
        Ok(outcome) => outcome.map_err(Into::into),
        Err(_) => Err(anyhow!("the broker did not answer in time")),
    }
}
