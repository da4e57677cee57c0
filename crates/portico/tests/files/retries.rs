//! Second attempts, and a rule's timeouts.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use portico_testkit::{
    backend::Backend,
    client::{Body, get, request},
    manifests::*,
    raw,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::Portico;

async fn with_rule(settings: &str) -> (Backend, Portico) {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        http_route("app", &format!("{{{}, {settings}}}", to("web"))),
        service("web", &[web.address]),
    ])
    .await;
    (web, portico)
}

#[tokio::test]
async fn a_connection_that_closes_as_it_is_reused_repeats_only_idempotent_requests() {
    let posts = Arc::new(AtomicUsize::new(0));
    let counted = posts.clone();
    // Each connection answers one request, and closes on the next.
    let backend = raw::serve(move |mut stream, _| {
        let posts = counted.clone();
        async move {
            for answer in [true, false] {
                let head = raw::read_head(&mut stream).await?;
                let mut body = vec![0; if head.starts_with("GET") { 0 } else { 4 }];
                stream.read_exact(&mut body).await.ok()?;
                posts.fetch_add(head.starts_with("POST").into(), Relaxed);
                if answer {
                    stream
                        .write_all(
                            &[
                                format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", body.len()).into(),
                                body,
                            ]
                            .concat(),
                        )
                        .await
                        .ok()?;
                }
            }
            Some(())
        }
    });
    let portico = Portico::http(&[
        http_route("app", &format!("{{{}}}", to("web"))),
        service("web", &[backend.await]),
    ])
    .await;
    let mut client = portico.client().await;
    for _ in 0..5 {
        assert_eq!(client.send(get("/")).await.status, 200);
        assert_eq!(client.send_body(request("PUT", "/"), "data").await.body, "data");
    }
    assert_eq!(
        (
            client.send_body(request("POST", "/"), "once").await.status,
            posts.load(Relaxed)
        ),
        (502, 1)
    );
}

#[tokio::test]
async fn listed_codes_are_retried_with_the_body_while_it_fits() {
    let (web, portico) = with_rule("retry: {codes: [503], attempts: 2, backoff: 1ms}").await;
    let mut client = portico.client().await;
    let post = |failures: usize| request("POST", "/").header("x-fail-first", web.hits() + failures);
    let reply = client.send_body(post(2), "x".repeat(60_000)).await;
    assert_eq!((reply.status, reply.seen().body.len(), web.hits()), (200, 60_000, 3));
    assert_eq!((client.send(post(3)).await.status, web.hits()), (503, 6));
    assert_eq!(
        (client.send_body(post(1), "x".repeat(70_000)).await.status, web.hits()),
        (503, 7)
    );
    assert_eq!(
        (client.send(get("/").header("x-status", 500)).await.status, web.hits()),
        (500, 8)
    );
}

#[tokio::test]
async fn a_budget_keeps_retries_from_multiplying_an_outage() {
    let (web, portico) = with_rule("retry: {codes: [503], attempts: 10, backoff: 0ms}").await;
    let mut client = portico.client().await;
    for _ in 0..200 {
        assert_eq!(client.send(get("/").header("x-status", 503)).await.status, 503);
    }
    assert!((250..800).contains(&web.hits()), "{} of a possible 2200", web.hits());
}

#[tokio::test]
async fn timeouts_end_an_attempt_or_the_whole_request() {
    let (web, portico) = with_rule("timeouts: {backendRequest: 1s}, retry: {attempts: 1}").await;
    let mut client = portico.client().await;
    assert_eq!(client.send(get("/").header("x-delay-first", 1)).await.status, 200);
    assert_eq!(
        (
            client
                .send(request("POST", "/").header("x-delay-first", 3))
                .await
                .status,
            web.hits()
        ),
        (504, 3)
    );

    let (_web, portico) = with_rule("timeouts: {request: 300ms}").await;
    assert_eq!(
        portico
            .client()
            .await
            .send(get("/").header("x-delay-first", 1))
            .await
            .status,
        504
    );
    let cut_short = portico
        .client()
        .await
        .try_send(get("/").header("x-ticks", 5), Body::empty())
        .await;
    assert!(cut_short.is_err() || cut_short.is_ok_and(|reply| reply.status == 504));
}

#[tokio::test]
async fn an_attempt_that_times_out_while_connecting_moves_on_and_is_remembered() {
    let web = Backend::start("web").await;
    let silent = raw::serve(async |stream, _| (std::future::pending::<()>().await, stream)).await;
    let app = http_route("app", &format!("{{timeouts: {{backendRequest: 1s}}, {}}}", to("web")));
    let ejecting = policy(
        "BackendPolicy",
        "web",
        "Service/web",
        "outlierDetection: {consecutiveErrors: 1, baseEjectionTime: 1h}",
    );
    let portico = Portico::http(&[
        app,
        ejecting,
        service_with("web", "appProtocol: h2c", &[silent, web.address]),
    ])
    .await;
    let mut client = portico.client().await;
    for _ in 0..40 {
        assert_eq!(client.send(request("POST", "/")).await.outcome(), "web");
    }
    assert_eq!(portico.metric("retries_total").await, 1);
}
