//! XBackendTrafficPolicy, and the retries of v1.7.

use portico_testkit::{backend::Backend, client::get, manifests::*, raw};

use crate::harness::{Portico, app, by_path};

fn traffic_policy(fields: &str) -> String {
    let target = "targetRefs: [{group: '', kind: Service, name: web}]";
    experimental("XBackendTrafficPolicy", "web", &format!("{target}, {fields}"))
}

#[tokio::test]
async fn a_retry_that_the_budget_refuses_is_answered_with_503() {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        by_path("web", "retry: {attempts: 1, codes: [502]}"),
        service("web", &[web.address]),
        traffic_policy("retryConstraint: {budget: {percent: 0, interval: 1h}, minRetryRate: {count: 2, interval: 1h}}"),
    ])
    .await;
    let mut client = portico.client().await;
    let mut statuses = Vec::new();
    for _ in 0..4 {
        statuses.push(client.send(get("/web").header("x-status", 502)).await.status);
    }
    assert_eq!(statuses, [502, 502, 503, 503]);
    assert_eq!(web.hits(), 6);
}

#[tokio::test]
async fn it_gives_a_service_sessions() {
    let blue = Backend::start("blue").await;
    let green = Backend::start("green").await;
    let portico = Portico::http(&[
        app(&[blue.address, green.address]),
        traffic_policy("sessionPersistence: {type: Header, header: {name: x-seat}}"),
    ])
    .await;
    let mut client = portico.client().await;
    let first = client.send(get("/")).await;
    for _ in 0..8 {
        let next = client.send(get("/").header("x-seat", first.header("x-seat"))).await;
        assert_eq!(next.outcome(), first.outcome());
    }
}

#[tokio::test]
async fn zero_attempts_try_no_other_endpoint() {
    let web = Backend::start("web").await;
    let (refusing, _socket) = raw::refusing();
    let portico = Portico::http(&[
        by_path("web", "retry: {attempts: 0}"),
        service("web", &[web.address, refusing]),
    ])
    .await;
    let mut client = portico.client().await;
    let mut outcomes = Vec::new();
    for _ in 0..30 {
        outcomes.push(client.outcome("/web").await);
    }
    assert!(outcomes.iter().any(|outcome| outcome == "web"), "{outcomes:?}");
    assert!(outcomes.iter().any(|outcome| outcome != "web"), "{outcomes:?}");
}
