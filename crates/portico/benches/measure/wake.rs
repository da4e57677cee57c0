//! A function's cold start, and how much of it is Portico's.

use std::time::Instant;

use serde_json::Value;

use crate::{function::Functions, kubectl::Watch, percentile};

const STARTS: usize = 15;

async fn when(watch: &mut Watch, holds: impl Fn(&Value) -> bool) -> Instant {
    while !holds(&watch.next().await.unwrap().0) {}
    Instant::now()
}

pub async fn run() {
    let functions = Functions::new("wake", 2).await;
    functions.set_backend("app", "idleTimeout: 1s").await;
    let (deployment, space) = (functions.published().await, &functions.space);
    let (mut totals, mut calls, mut releases, mut shares) = Default::default();
    for _ in 0..STARTS {
        functions.until_asleep(&deployment).await;
        space.until_gone("pods -l portico.dev/function=app").await;
        let mut deployments = Watch::start(&space.select(&deployment));
        let mut slices = Watch::start(&format!("endpointslices -n {} -l portico.dev/function=app", space.0));
        // Each has begun once it has reported what there is, and a moment has passed.
        tokio::join!(
            deployments.next(),
            slices.next(),
            tokio::time::sleep(std::time::Duration::from_millis(500))
        );
        let sent = Instant::now();
        let request = async {
            assert_eq!(functions.post(0).await.status, 200);
            Instant::now()
        };
        let scaled = when(&mut deployments, |deployment| deployment["spec"]["replicas"] == 1);
        let ready = when(&mut slices, |slice| {
            slice["endpoints"][0]["conditions"]["ready"] == true
        });
        let (answered, scaled, ready) = tokio::join!(request, scaled, ready);
        let (call, release) = (scaled - sent, answered.saturating_duration_since(ready));
        for (list, time) in [
            (&mut totals, answered - sent),
            (&mut calls, call),
            (&mut releases, release),
            (&mut shares, call + release),
        ] {
            Vec::push(list, time);
        }
    }
    println!("| Part | Median | Longest of {STARTS} |\n| --- | --- | --- |");
    for (name, times) in [
        ("The whole cold start", totals),
        ("Request to Deployment scaled", calls),
        ("Endpoint ready to answer", releases),
        ("Portico's share: those two", shares),
    ] {
        println!(
            "| {name} | {:.1} ms | {:.1} ms |",
            percentile(&times, 50),
            percentile(&times, 100)
        );
    }
}
