//! From a Service to its endpoints, and among them.

use std::collections::HashSet;

use portico_testkit::{
    backend::Backend,
    client::{Body, Client, get, request},
    manifests::*,
    raw,
};

use crate::harness::{Portico, tally};

fn everything_to(service: &str) -> String {
    http_route("app", &format!("{{{}}}", to(service)))
}

#[tokio::test]
async fn slices_are_joined_by_the_name_of_the_services_port() {
    let [a, b, metrics, unready] = [
        Backend::start("a").await,
        Backend::start("b").await,
        Backend::start("metrics").await,
        Backend::start("unready").await,
    ];
    let endpoints = |name, backend: &Backend, conditions| {
        let ports = format!(
            "ports: [{{name: metrics, port: {}}}, {{name: web, port: {}}}]",
            metrics.address.port(),
            backend.address.port()
        );
        slice(
            name,
            "web",
            &format!("addressType: IPv4\n{ports}\nendpoints: [{{addresses: [127.0.0.1], {conditions}}}]"),
        )
    };
    let headless = object(
        "v1",
        "Service",
        "web",
        "spec: {clusterIP: None, ports: [{name: web, port: 80, targetPort: http}, {name: metrics, port: 81}]}",
    );
    let terminating = endpoints(
        "three",
        &unready,
        "conditions: {ready: false, serving: true, terminating: true}",
    );
    let base = [
        everything_to("web"),
        headless,
        terminating,
        endpoints("four", &metrics, "conditions: {ready: false}"),
    ];
    let mut portico = Portico::http(
        &[
            &base[..],
            &[
                endpoints("one", &a, ""),
                endpoints("two", &b, "conditions: {ready: true}"),
            ],
        ]
        .concat(),
    )
    .await;
    let mut client = portico.client().await;
    assert!(
        tally(&mut client, "/", 100, ["a", "b"])
            .await
            .iter()
            .all(|count| *count > 0)
    );

    portico.edit_http(&base).await;
    assert_eq!(tally(&mut client, "/", 20, ["unready"]).await, [20]);
}

#[tokio::test]
async fn an_external_name_is_resolved() {
    let web = Backend::start("web").await;
    let rule = format!("{{backendRefs: [{{name: local, port: {}}}]}}", web.address.port());
    let portico = Portico::http(&[
        http_route("app", &rule),
        object(
            "v1",
            "Service",
            "local",
            "spec: {type: ExternalName, externalName: localhost}",
        ),
    ])
    .await;
    assert_eq!(tally(&mut portico.client().await, "/", 20, ["web"]).await, [20]);
}

#[tokio::test]
async fn listeners_and_endpoints_may_be_ipv6() {
    let web = Backend::start_on("web", "[::1]:0", None).await;
    let portico = Portico::start_with(
        &[
            gateway(crate::harness::HTTP, ""),
            everything_to("web"),
            service("web", &[web.address]),
        ],
        &["--bind=::1"],
    )
    .await;
    let seen = Client::http1((web.address.ip(), portico.address.port()).into())
        .await
        .send(get("[::1]:80/"))
        .await
        .seen();
    assert_eq!((&*seen.host, &*seen.headers["x-forwarded-for"]), ("[::1]:80", "::1"));
}

#[tokio::test]
async fn a_failed_connect_moves_to_another_endpoint_even_for_a_post() {
    let web = Backend::start("web").await;
    let (dead, _socket) = raw::refusing();
    let portico = Portico::http(&[everything_to("web"), service("web", &[dead, web.address])]).await;
    let mut client = portico.client().await;
    for _ in 0..50 {
        assert_eq!(
            client.send_body(request("POST", "/"), "order").await.seen().body,
            "order"
        );
    }
    assert_eq!(web.hits(), 50);
    assert!(portico.metric("retries_total").await > 0);
}

#[tokio::test]
async fn failing_and_busy_endpoints_are_avoided() {
    let good = Backend::start("good").await;
    let resetting = raw::serve(async |mut stream, _| raw::read_head(&mut stream).await).await;
    let mut portico = Portico::http(&[everything_to("web"), service("web", &[resetting, good.address])]).await;
    let mut client = portico.client().await;
    let mut failed = 0;
    for _ in 0..400 {
        failed += usize::from(client.send(request("POST", "/")).await.status != 200);
    }
    assert!((1..20).contains(&failed), "{failed}");

    let other = Backend::start("other").await;
    portico
        .edit_http(&[everything_to("web"), service("web", &[other.address, good.address])])
        .await;
    let mut holder = portico.client().await;
    let held = holder
        .start(get("/").header("x-ticks", 600), Body::empty())
        .await
        .unwrap();
    let idle = if held.headers()["x-backend"] == "good" {
        "other"
    } else {
        "good"
    };
    assert_eq!(tally(&mut client, "/", 30, [idle]).await, [30]);
}

#[tokio::test]
async fn connections_outlive_routes_and_are_shared_between_them() {
    let web = Backend::start("web").await;
    let named = |name| {
        http_route(
            name,
            &format!("{{matches: [{{path: {{value: /{name}}}}}], {}}}", to("web")),
        )
    };
    let mut portico = Portico::http(&[named("a"), service("web", &[web.address])]).await;
    let first = portico.client().await.send(get("/a")).await.seen().peer_port;
    portico.edit_http(&[named("b"), service("web", &[web.address])]).await;
    assert_eq!(portico.client().await.send(get("/b")).await.seen().peer_port, first);
}

#[tokio::test]
async fn a_full_http2_connection_gets_a_sibling() {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        everything_to("web"),
        service_with("web", "appProtocol: kubernetes.io/h2c", &[web.address]),
    ])
    .await;
    let mut client = Client::http2(portico.address).await;
    let mut held = Vec::new();
    // The backend allows ten streams on a connection.
    for _ in 0..25 {
        held.push(
            portico_testkit::soon(client.start(get("/").header("x-ticks", 600), Body::empty()))
                .await
                .unwrap(),
        );
    }
    assert_eq!(portico.metric("backend_connections_total").await, 3);
    assert!(client.send(get("/")).await.seen().is_http2);
}

#[tokio::test]
async fn a_session_stays_with_its_endpoint_for_as_long_as_that_exists() {
    let all = [
        Backend::start("0").await,
        Backend::start("1").await,
        Backend::start("2").await,
    ];
    let addresses: Vec<_> = all.iter().map(|backend| backend.address).collect();
    for (kind, given, sent) in [("Cookie", "set-cookie", "cookie"), ("Header", "visit", "visit")] {
        let sticky = http_route(
            "app",
            &format!(
                "{{sessionPersistence: {{type: {kind}, sessionName: visit}}, {}}}",
                to("web")
            ),
        );
        let mut portico = Portico::http(&[sticky.clone(), service("web", &addresses)]).await;
        let mut client = portico.client().await;
        let first = client.send(get("/")).await;
        let token = first.header(given).split(';').next().unwrap();
        for _ in 0..20 {
            let next = client.send(get("/").header(sent, token)).await;
            assert_eq!((next.outcome(), next.header(given)), (first.outcome(), ""));
        }
        let mut reached = HashSet::new();
        for _ in 0..40 {
            reached.insert(client.send(get("/").header(sent, format!("{token}x"))).await.outcome());
        }
        assert!(reached.len() > 1, "a forged token binds nothing");

        let mut rest = addresses.clone();
        rest.remove(first.outcome().parse().unwrap());
        portico.edit_http(&[sticky, service("web", &rest)]).await;
        let moved = client.send(get("/").header(sent, token)).await;
        assert!(moved.status == 200 && moved.outcome() != first.outcome() && !moved.header(given).is_empty());
    }
}
