//! BackendPolicy.

use std::{
    collections::BTreeSet,
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use portico_testkit::{
    backend::Backend,
    client::{Body, Client, get, request},
    manifests::*,
    raw,
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::harness::{HTTP, Portico, app, eventually, free_port, tally, trusting_loopback};

fn on_web(fields: &str) -> String {
    policy("BackendPolicy", "web", "Service/web", fields)
}

async fn four() -> (Vec<Backend>, Vec<SocketAddr>) {
    let all = futures::future::join_all(["0", "1", "2", "3"].map(Backend::start)).await;
    let addresses = all.iter().map(|backend| backend.address).collect();
    (all, addresses)
}

#[tokio::test]
async fn round_robin_and_random_ignore_the_load() {
    let (_all, addresses) = four().await;
    let mut portico = Portico::http(&[]).await;
    for (kind, is_expected) in [
        ("RoundRobin", (|count| count == 50) as fn(usize) -> bool),
        ("Random", |count| count > 10),
        ("LeastRequest", |count| count == 0),
    ] {
        portico
            .edit_http(&[app(&addresses), on_web(&format!("loadBalancer: {{type: {kind}}}"))])
            .await;
        let held = portico
            .client()
            .await
            .start(get("/").header("x-ticks", 600), Body::empty())
            .await
            .unwrap();
        let busy: usize = held.headers()["x-backend"].to_str().unwrap().parse().unwrap();
        let counts = tally(&mut portico.client().await, "/", 200, ["0", "1", "2", "3"]).await;
        assert!(is_expected(counts[busy]), "{kind}: {counts:?}");
        drop(held);
        eventually(async || portico.metric("open_connections").await == 0).await;
    }
}

#[tokio::test]
async fn a_consistent_hash_is_the_same_on_every_replica_and_moves_few_clients() {
    let (_all, addresses) = four().await;
    for (field, header, prefix) in [
        ("header: x-key", "x-key", ""),
        ("cookie: key", "cookie", "a=b; key="),
        ("", "x-forwarded-for", "192.0.2."),
    ] {
        let mut choices = Vec::new();
        for endpoints in [&addresses[..], &addresses[..], &addresses[..3]] {
            let portico = Portico::http(&[
                trusting_loopback(),
                app(endpoints),
                on_web(&format!("loadBalancer: {{type: ConsistentHash, {field}}}")),
            ])
            .await;
            let mut client = portico.client().await;
            let mut chosen = Vec::new();
            for key in 0..100 {
                chosen.push(
                    client
                        .send(get("/").header(header, format!("{prefix}{key}")))
                        .await
                        .outcome(),
                );
            }
            choices.push(chosen);
        }
        assert!(
            choices[0] == choices[1] && BTreeSet::from_iter(&choices[0]).len() == 4,
            "{field}"
        );
        assert!(
            choices[0]
                .iter()
                .zip(&choices[2])
                .all(|(before, after)| before == after || before == "3"),
            "{field}"
        );
    }
}

/// Answers HTTP/1.1 as the backend `moody`. Only a right probe, while it is well, gets a 204.
async fn moody_http(mut stream: TcpStream, is_well: bool) -> Option<()> {
    let head = raw::read_head(&mut stream).await?;
    let status = if is_well && head.starts_with("GET /healthz ") && head.contains("host: probe.test") {
        204
    } else {
        200
    };
    stream
        .write_all(format!("HTTP/1.1 {status} OK\r\nx-backend: moody\r\nconnection: close\r\n\r\n").as_bytes())
        .await
        .ok()
}

async fn moody_grpc(stream: TcpStream, is_well: bool) -> Option<()> {
    let mut start = [0; 3];
    stream.peek(&mut start).await.ok()?;
    if &start != b"PRI" {
        return moody_http(stream, is_well).await;
    }
    let mut connection = h2::server::handshake(stream).await.ok()?;
    while let Some(Ok((asked, mut respond))) = connection.accept().await {
        tokio::spawn(async move {
            let is_right = asked.uri().path() == "/grpc.health.v1.Health/Check"
                && asked.into_body().data().await?.ok()?.ends_with(b"\x0a\x04cart");
            let mut body = respond.send_response(http::Response::new(()), false).ok()?;
            body.send_data(
                vec![0, 0, 0, 0, 2, 8, if is_right && is_well { 1 } else { 2 }].into(),
                false,
            )
            .ok()?;
            body.send_trailers([("grpc-status".parse().ok()?, 0.into())].into_iter().collect())
                .ok()
        });
    }
    Some(())
}

#[tokio::test]
async fn health_checks_take_an_endpoint_out_and_bring_it_back() {
    let is_well = Arc::new(AtomicBool::new(true));
    let shared = is_well.clone();
    let moody = raw::serve(move |stream, _| moody_grpc(stream, shared.load(Relaxed))).await;
    let check = |probe: &str| {
        on_web(&format!(
            "healthCheck: {{{probe}, interval: 100ms, timeout: 5s, healthyThreshold: 1, unhealthyThreshold: 2}}"
        ))
    };
    for probe in [
        "http: {path: /healthz, host: probe.test, expectedStatuses: [204]}",
        "grpc: {service: cart}",
    ] {
        let portico = Portico::start_with(&[gateway(HTTP, ""), app(&[moody]), check(probe)], &["--threads=3"]).await;
        for (well, expected) in [(false, "503"), (true, "moody")] {
            is_well.store(well, Relaxed);
            // On new connections, so that every thread is asked.
            eventually(async || {
                futures::future::join_all((0..12).map(async |_| portico.client().await.outcome("/").await)).await
                    == [expected; 12]
            })
            .await;
        }
    }
    let (dead, _socket) = raw::refusing();
    let mut portico = Portico::http(&[app(&[dead, moody]), check("tcp: {}")]).await;
    portico.has_said(&format!("failing=[{dead}]")).await;
}

#[tokio::test]
async fn a_verdict_takes_so_many_probes_in_a_row() {
    let probes = Arc::new(AtomicUsize::new(0));
    let counted = probes.clone();
    // The first eight probes time out.
    let flaky = raw::serve(move |stream, earlier| {
        counted.fetch_add(1, Relaxed);
        async move {
            if earlier < 8 {
                std::future::pending().await
            } else {
                moody_http(stream, true).await
            }
        }
    });
    let flaky = flaky.await;
    let check = "healthCheck: {http: {}, interval: 100ms, timeout: 400ms, healthyThreshold: 5, unhealthyThreshold: 4}";
    let mut portico = Portico::http(&[app(&[flaky]), on_web(check)]).await;
    for (verdict, at_least) in [(format!("failing=[{flaky}]"), 4), ("failing=[]".into(), 13)] {
        portico.has_said(&verdict).await;
        assert!(probes.load(Relaxed) >= at_least);
    }
}

#[tokio::test]
async fn an_outlier_is_ejected_after_so_many_errors_and_for_so_long() {
    let good = Backend::start("good").await;
    let bad = raw::serve(async |mut stream, _| {
        (
            raw::read_head(&mut stream).await,
            stream.write_all(b"HTTP/1.1 500 No\r\nconnection: close\r\n\r\n").await,
        )
    })
    .await;
    let ejecting = |times| {
        [
            app(&[good.address, bad]),
            on_web(&format!(
                "loadBalancer: {{type: RoundRobin}}, outlierDetection: {{consecutiveErrors: 8, {times}}}"
            )),
        ]
    };
    let portico = Portico::http(&ejecting("baseEjectionTime: 1h")).await;
    assert_eq!(
        tally(&mut portico.client().await, "/", 300, ["500", "good"]).await[0],
        8
    );

    let portico = Portico::http(&ejecting("baseEjectionTime: 1h, maxEjectionTime: 100ms")).await;
    tally(&mut portico.client().await, "/", 16, ["500", "good"]).await;
    eventually(async || portico.client().await.outcome("/").await == "500").await;
}

#[tokio::test]
async fn requests_past_the_limit_wait_and_past_the_queue_are_refused() {
    let web = Backend::start("web").await;
    let portico = Portico::start_with(
        &[
            gateway(HTTP, ""),
            app(&[web.address]),
            on_web("limits: {connections: 1, pendingRequests: 2}"),
        ],
        &["--threads=3"],
    )
    .await;
    let held = portico
        .client()
        .await
        .start(get("/").header("x-ticks", 600), Body::empty())
        .await
        .unwrap();
    let mut others: futures::stream::FuturesUnordered<_> = (0..3)
        .map(async |_| portico.client().await.outcome("/").await)
        .collect();
    assert_eq!(
        (futures::StreamExt::next(&mut others).await.unwrap(), web.hits()),
        ("503".into(), 1)
    );
    drop(held);
    assert_eq!(futures::StreamExt::collect::<Vec<_>>(others).await, ["web", "web"]);
}

#[tokio::test]
async fn a_cookie_keeps_a_client_on_its_endpoint() {
    let (_all, addresses) = four().await;
    let portico = Portico::http(&[app(&addresses), on_web("affinity: {cookie: {name: stay, ttl: 1h}}")]).await;
    let mut client = portico.client().await;
    let first = client.send(get("/")).await;
    assert!(first.header("set-cookie").starts_with("stay=") && first.header("set-cookie").contains("Max-Age=3600"));
    for _ in 0..20 {
        assert_eq!(
            client
                .send(get("/").header("cookie", first.header("set-cookie").split(';').next().unwrap()))
                .await
                .outcome(),
            first.outcome()
        );
    }
}

#[tokio::test]
async fn endpoints_are_replaced_for_the_named_gateway_and_port_only() {
    let (_all, addresses) = four().await;
    let inner = free_port();
    let endpoints = format!(
        "{{address: 127.0.0.1, port: {}}}, {{address: localhost, port: {}}}, {{address: next.default.svc}}",
        addresses[1].port(),
        addresses[2].port()
    );
    let portico = Portico::http(&[
        spec(
            "Gateway",
            "inner",
            &format!("gatewayClassName: portico, listeners: [{{name: http, protocol: HTTP, port: {inner}}}]"),
        ),
        app(&addresses[..1])
            .replace("{name: edge}", "{name: edge}, {name: inner}")
            .replace("ports: [{port:", "ports: [{name: http, port:"),
        service("next", &addresses[3..]),
        policy(
            "BackendPolicy",
            "web",
            "Service/web#http",
            &format!("gateways: [{{name: edge}}, {{name: inner, namespace: other}}], endpoints: [{endpoints}]"),
        ),
    ])
    .await;
    assert!(
        tally(&mut portico.client().await, "/", 200, ["1", "2", "3"])
            .await
            .iter()
            .all(|count| *count > 0)
    );
    assert_eq!(
        tally(
            &mut Client::http1((portico.address.ip(), inner).into()).await,
            "/",
            20,
            ["0"]
        )
        .await,
        [20]
    );
}

#[tokio::test]
#[ignore = "takes 80 s"]
async fn long_with_no_policy_a_resetting_backend_costs_under_two_percent() {
    let (_all, mut addresses) = four().await;
    let started = std::time::Instant::now();
    let real = addresses[3];
    let is_down = move || (started.elapsed().as_secs() / 20).is_multiple_of(2);
    addresses[3] = raw::serve(move |mut stream, _| async move {
        let mut backend = TcpStream::connect(real).await.unwrap();
        let outage = tokio::time::sleep(Duration::from_secs(if is_down() {
            0
        } else {
            20 - started.elapsed().as_secs() % 20
        }));
        tokio::select! {
            _ = tokio::io::copy_bidirectional(&mut stream, &mut backend), if !is_down() => {}
            () = outage => {}
        }
        stream.set_zero_linger()
    })
    .await;
    let portico = Portico::http(&[app(&addresses)]).await;
    let mut client = portico.client().await;
    let mut pace = tokio::time::interval(Duration::from_millis(20));
    let mut failed = 0;
    for _ in 0..4000 {
        pace.tick().await;
        // A POST, which is never sent again.
        failed += usize::from(client.send(request("POST", "/")).await.status != 200);
    }
    eprintln!("{failed} of 4000 requests failed");
    assert!((1..80).contains(&failed));
}
