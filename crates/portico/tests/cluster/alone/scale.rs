//! Routes that come and go, and Secrets that are none of our business, leave nothing behind.

use portico_testkit::backend::Backend;
use serde_json::json;

use crate::{
    api::{Api, application},
    kubectl::eventually,
    portico::{Pod, fetch, leader, start_controllers, stop_controllers},
    space::Space,
};

async fn series(pod: &Pod) -> usize {
    fetch((pod.ip, 19100).into(), "/metrics")
        .await
        .unwrap()
        .1
        .lines()
        .count()
}

#[tokio::test]
#[ignore = "long"]
async fn churn_levels_off_and_unrelated_secrets_cost_nothing() {
    let (space, _) = Space::serving("churn", 1).await;
    let backend = Backend::start_on("node", "10.244.0.1:0", None).await;
    let restart = async || {
        stop_controllers().await;
        start_controllers().await;
        leader().await.mebibytes("VmHWM").await
    };
    let without = restart().await;
    let secret = |at| {
        vec![
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("s{at}")}, "stringData": {"a": "x".repeat(100_000)}}),
        ]
    };
    Api::in_bulk(&space.0, true, 5000, secret).await;
    let running = leader().await.mebibytes("VmHWM").await;
    let restarted = restart().await;
    println!(
        "the controller's peak: {without:.0} MiB, {running:.0} MiB as the Secrets came, {restarted:.0} MiB at a start with them"
    );
    // They are 477 MiB in all.
    assert!(running.max(restarted) < without + 24.0);
    Api::in_bulk(&space.0, false, 5000, secret).await;

    let pods = [leader().await, space.proxies(1).await.remove(0)];
    let mut marks = Vec::new();
    let until_attached = async |count: usize| {
        space
            .until("gateway/edge", |gateway| {
                gateway["status"]["listeners"][0]["attachedRoutes"] == count
            })
            .await;
    };
    let at_rest = (
        pods[0].metric("controller_translator_rows").await.unwrap(),
        series(&pods[0]).await,
        series(&pods[1]).await,
    );
    for round in 0..20 {
        let route =
            |at| application(&format!("r{round}-{at}"), json!([{"name": "edge"}]), backend.address).split_off(2);
        Api::in_bulk(&space.0, true, 500, route).await;
        until_attached(501).await;
        Api::in_bulk(&space.0, false, 500, route).await;
        until_attached(1).await;
        marks.push([pods[0].mebibytes("VmHWM").await, pods[1].mebibytes("VmHWM").await]);
    }
    eventually("nothing is left", async || {
        pods[0].metric("controller_translator_rows").await <= Some(at_rest.0)
            && series(&pods[0]).await <= at_rest.1
            && series(&pods[1]).await <= at_rest.2
    })
    .await;
    println!(
        "peak MiB of the controller and the proxy, after 5 rounds and after 20: {:.0?}, {:.0?}",
        marks[4], marks[19]
    );
    assert!(
        marks[19]
            .iter()
            .zip(marks[4])
            .all(|(late, early)| *late < early * 1.25 + 4.0)
    );
}
