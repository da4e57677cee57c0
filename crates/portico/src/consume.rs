//! `portico consume`: reads one function's brokers.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context, Result, bail};
use http::StatusCode;
use portico_triggers::{Consumer, ConsumerConfig, Metrics, Report};
use prometheus_client::registry::Registry;
use serde_json::json;
use tokio::time::timeout;

use crate::{
    admin::{
        ADMIN,
        port::{self, Page},
    },
    process::Signals,
};

/// A little less than the pod's grace period.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(clap::Args)]
pub struct Args {
    /// The function's triggers, and where its events go, in JSON.
    #[arg(long, env = "PORTICO_CONSUMER", hide_env_values = true, value_name = "JSON")]
    config: String,
    /// It has a folder for each Secret.
    #[arg(long, default_value = "/secrets", value_name = "DIR")]
    secrets: PathBuf,
    /// Serve /healthz, /metrics and /status here.
    #[arg(long, default_value_t = ADMIN, value_name = "ADDR:PORT")]
    admin: SocketAddr,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let mut signals = Signals::listen()?;
    let config: ConsumerConfig = serde_json::from_str(&args.config).context("the config is malformed")?;
    let listener = port::open(args.admin).await?;
    let mut registry = Registry::with_prefix("portico_consumer");
    let mut consumer = Consumer::start(&config, &args.secrets, &Metrics::new(&mut registry))?;
    let reports = consumer.reports.clone();
    let pages = move |request: &port::Request, _| match request.uri().path() {
        "/healthz" => Page::text(StatusCode::OK, "ok"),
        "/metrics" => Page::metrics(&registry),
        "/status" => Page::json(&json!(reports.iter().map(Report::status).collect::<Vec<_>>())),
        _ => Page::not_found(),
    };
    tokio::spawn(port::serve(listener, Arc::new(pages)));

    tokio::select! {
        () = signals.next() => {}
        () = consumer.crashed() => bail!("a trigger's task has ended"),
    }
    if timeout(DRAIN_TIMEOUT, consumer.stop()).await.is_err() {
        tracing::warn!("leaving the events that are still in progress to the next consumer");
    }
    Ok(ExitCode::SUCCESS)
}
