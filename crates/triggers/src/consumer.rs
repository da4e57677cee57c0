//! The process that reads one function's brokers, and the controller's way to ask it how it is.

use std::{net::SocketAddr, path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use bytes::Bytes;
use http_body_util::{BodyExt, Empty, Limited};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::TokioExecutor,
};
use portico_api::{
    Name,
    function::{
        NamespacedRef,
        trigger::{EventTriggers, Origin, TriggerStatus},
    },
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Endpoint, Metrics, Report,
    broker::{Subscriber, largest_event},
    courier::Courier,
};

const INQUIRY_TIMEOUT: Duration = Duration::from_secs(3);
const LARGEST_STATUS: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ConsumerConfig {
    pub function: NamespacedRef,
    pub endpoint: Endpoint,
    /// [`EventTriggers`], as they were written.
    pub triggers: Value,
    /// The triggers to leave out.
    #[serde(default)]
    pub refused: Vec<Name>,
    /// For a trigger that gives none.
    pub concurrency: u32,
    /// Never in a cluster.
    #[serde(default)]
    pub allows_local_addresses: bool,
}

pub struct Consumer {
    pub reports: Vec<Report>,
    tasks: JoinSet<()>,
    stop: CancellationToken,
}

impl Consumer {
    /// `secrets` has a folder for each Secret.
    pub fn start(config: &ConsumerConfig, secrets: &Path, metrics: &Metrics) -> Result<Self> {
        let function = config.function.target();
        let mut consumer = Self {
            reports: Vec::new(),
            tasks: JoinSet::new(),
            stop: CancellationToken::new(),
        };
        for trigger in EventTriggers::deserialize(&config.triggers).context("triggers")?.all() {
            let Origin::Broker(broker) = &trigger.origin else {
                continue;
            };
            if config.refused.contains(&trigger.name) {
                continue;
            }
            let status = TriggerStatus {
                name: trigger.name.clone(),
                ..TriggerStatus::default()
            };
            let report = Report::new(&function, status, metrics);
            let subscription = broker.subscription();
            let source = format!("/{}/{}", trigger.origin.kind(), broker.queue());
            let largest_reply = subscription.output.as_ref().map(|_| largest_event(subscription));
            // A trigger's place in its list is left out, so that to reorder them loses no position.
            let mut default_group = format!("portico_{}_{}", function.namespace, function.name);
            if let Some(name) = &subscription.delivery.name {
                default_group += &format!("_{name}");
            }
            let subscriber = Subscriber {
                broker: broker.clone(),
                courier: Courier::new(config.endpoint.clone(), &trigger, source, largest_reply, report.clone()),
                default_group,
                concurrency: subscription.concurrency.unwrap_or(config.concurrency).max(1) as usize,
                secrets: secrets.into(),
                allows_local_addresses: config.allows_local_addresses,
                stop: consumer.stop.clone(),
            };
            consumer.tasks.spawn(Arc::new(subscriber).run());
            consumer.reports.push(report);
        }
        Ok(consumer)
    }

    /// Returns only if a trigger's task has crashed.
    pub async fn crashed(&mut self) {
        if self.tasks.join_next().await.is_none() {
            std::future::pending().await
        }
    }

    /// Takes no more events, and finishes those in progress.
    pub async fn stop(mut self) {
        self.stop.cancel();
        while self.tasks.join_next().await.is_some() {}
    }
}

#[derive(Clone)]
pub struct Inspector(Client<HttpConnector, Empty<Bytes>>);

impl Default for Inspector {
    fn default() -> Self {
        Self(
            Client::builder(TokioExecutor::new())
                .pool_max_idle_per_host(0)
                .build_http(),
        )
    }
}

impl Inspector {
    /// `address` is a consumer's admin port.
    pub async fn ask(&self, address: SocketAddr) -> Result<Vec<TriggerStatus>> {
        let inquiry = async {
            let response = self.0.get(format!("http://{address}/status").parse()?).await?;
            let body = Limited::new(response.into_body(), LARGEST_STATUS).collect().await;
            let body = body.map_err(anyhow::Error::from_boxed)?.to_bytes();
            serde_json::from_slice(&body).ok().context("its answer is malformed")
        };
        timeout(INQUIRY_TIMEOUT, inquiry)
            .await
            .context("it did not answer in time")?
    }
}
