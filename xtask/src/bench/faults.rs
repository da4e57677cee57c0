//! A crowd of faulty clients and backends, and a few sound clients that must not notice them.

mod backends;
mod clients;
mod process;
mod sound;

use std::time::Duration;

use anyhow::{Result, ensure};
use portico_testkit::manifests::{gateway, http_route, policy, service, service_with, to};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep},
};

use self::{
    backends::Backends,
    process::{Portico, Usage},
};
use super::Args;
use crate::shell;

const FAULTY_CLIENTS: u64 = 1000;
const BUDGET_MEBIBYTES: f64 = 256.0;
const MOST_RESIDENT: f64 = 1.25 * BUDGET_MEBIBYTES;
/// Pooled connections to backends stay for nearly a minute.
const TIME_TO_RECOVER: Duration = Duration::from_secs(90);
/// Code that has run stays resident, and so do some of the allocator's own pages.
const LEFTOVER_MEBIBYTES: f64 = 16.0;

pub fn run(args: &Args) -> Result<()> {
    let program = args.portico()?;
    shell::raise_file_limit()?;
    let duration = Duration::from_secs(60 * u64::from(args.minutes));
    tokio::runtime::Runtime::new()?.block_on(async {
        let backends = Backends::start().await?;
        let portico = Portico::start(&program, &manifests(&backends)).await?;
        measure(&portico, duration).await
    })
}

/// The sound clients' route has the same backends, so they share the pooled connections.
fn manifests(backends: &Backends) -> String {
    let mirror = "filters: [{type: RequestMirror, requestMirror: {percent: 20, backendRef: {name: http1, port: 80}}}]";
    let rules = |prefix: &str, more: &str| {
        let rule = |name| {
            format!(
                "{{matches: [{{path: {{value: /{prefix}/{name}}}}}], {}, {more}}}",
                to(name)
            )
        };
        ["http1", "http2"].map(rule).join(", ")
    };
    let budget = format!("limits: {{memory: {BUDGET_MEBIBYTES}Mi}}");
    let all = [
        gateway("{name: http, protocol: HTTP, port: $PORT}", ""),
        policy("GatewayPolicy", "budget", "Gateway/edge", &budget),
        http_route("faulty", &rules("faulty", &format!("retry: {{attempts: 1}}, {mirror}"))),
        policy("FilterPolicy", "compress", "HTTPRoute/faulty", "compression: {}"),
        http_route("sound", &rules("sound", "")),
        service("http1", &[backends.http1]),
        service_with("http2", "appProtocol: kubernetes.io/h2c", &[backends.http2]),
    ];
    all.concat()
}

async fn measure(portico: &Portico, duration: Duration) -> Result<()> {
    let idle = portico.usage()?;
    let end = Instant::now() + duration;
    let mut faulty = JoinSet::new();
    for seed in 0..FAULTY_CLIENTS {
        faulty.spawn(clients::misbehave(portico.address, seed));
    }
    let sound = tokio::spawn(sound::run(portico.address, end));
    let mut peak = idle;
    while !sound.is_finished() {
        sleep(Duration::from_millis(500)).await;
        peak = peak.max(portico.usage()?);
    }
    let outcomes = sound.await?;
    peak.resident_mebibytes = portico.peak_resident_mebibytes()?;
    faulty.shutdown().await;
    let afterwards = recover(portico, idle).await?;

    println!("| | Idle | At most | Afterwards |\n| --- | --- | --- | --- |");
    let [first, most, last] = [idle, peak, afterwards].map(|usage| usage.resident_mebibytes);
    println!("| Resident memory | {first:.0} MiB | {most:.0} MiB | {last:.0} MiB |");
    println!(
        "| Open files | {} | {} | {} |\n",
        idle.files, peak.files, afterwards.files
    );
    println!(
        "The peak is {:.2} times the budget. {outcomes}",
        most / BUDGET_MEBIBYTES
    );
    let shed = portico.metric("shed_total{budget=\"memory\"}").await?;
    println!("The proxy closed {shed} stalled connections and streams.");

    ensure!(shed > 0, "the load never came near the budget");
    ensure!(outcomes.failures.is_empty(), "sound clients lost requests");
    ensure!(most < MOST_RESIDENT, "resident memory passed {MOST_RESIDENT} MiB");
    ensure!(has_recovered(afterwards, idle), "it did not return to its idle level");
    Ok(())
}

fn has_recovered(usage: Usage, idle: Usage) -> bool {
    usage.files <= idle.files && usage.resident_mebibytes <= idle.resident_mebibytes + LEFTOVER_MEBIBYTES
}

async fn recover(portico: &Portico, idle: Usage) -> Result<Usage> {
    let deadline = Instant::now() + TIME_TO_RECOVER;
    loop {
        let usage = portico.usage()?;
        if has_recovered(usage, idle) || Instant::now() >= deadline {
            return Ok(usage);
        }
        sleep(Duration::from_secs(1)).await;
    }
}
