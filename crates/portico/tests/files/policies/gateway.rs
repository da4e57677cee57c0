//! GatewayPolicy.

use std::time::Duration;

use portico_testkit::{
    backend::Backend,
    client::{Body, Client, get},
    manifests::*,
    pki::Ca,
    raw,
};
use tokio::time::timeout;

use crate::harness::{HTTP, Portico, app, eventually, free_port, program, trusting_loopback};

fn on_gateway(fields: &str) -> String {
    policy("GatewayPolicy", "edge", "Gateway/edge", fields)
}

/// Far longer than the policies' timeouts, and shorter than any default that they replace.
const SOONER: Duration = Duration::from_secs(4);

#[tokio::test]
async fn each_client_timeout_can_be_set() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[]).await;
    for (field, sent, answer) in [
        ("header", "GET / HT", ""),
        ("idle", "GET / HTTP/1.1\r\nHost: a\r\n\r\n", "HTTP/1.1 200"),
        (
            "stall",
            "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 9\r\n\r\nhalf",
            "HTTP/1.1 408",
        ),
    ] {
        portico
            .edit_http(&[
                app(&[web.address]),
                on_gateway(&format!("timeouts: {{{field}: 200ms}}")),
            ])
            .await;
        assert!(
            timeout(SOONER, raw::exchange(portico.address, sent))
                .await
                .unwrap()
                .starts_with(answer),
            "{field}"
        );
    }
}

#[tokio::test]
async fn a_listeners_policy_wins_field_by_field() {
    let web = Backend::start("web").await;
    let other = free_port();
    let listeners = format!(
        "{HTTP}, {{name: sibling, protocol: HTTP, port: $PORT, hostname: b.test}}, {{name: other, protocol: HTTP, port: {other}}}"
    );
    let mut portico = Portico::start(&[
        gateway(&listeners, ""),
        app(&[web.address]),
        on_gateway("limits: {headerBytes: 2000}, strictPaths: true"),
        created(
            2020,
            &policy(
                "GatewayPolicy",
                "own",
                "Gateway/edge#http",
                "limits: {headerBytes: 200000}",
            ),
        ),
        created(
            2021,
            &policy(
                "GatewayPolicy",
                "rival",
                "Gateway/edge#sibling",
                "limits: {headerBytes: 1024}",
            ),
        ),
        policy("GatewayPolicy", "lenient", "Gateway/edge#other", "strictPaths: false"),
    ])
    .await;
    portico
        .has_said("Conflicted: the older GatewayPolicy default/own")
        .await;
    for (port, size, expected) in [(portico.address.port(), 150_000, 200), (other, 3000, 431)] {
        let mut client = Client::http1((portico.address.ip(), port).into()).await;
        assert_eq!(
            client
                .send(get("b.test/").header("cookie", "c".repeat(size)))
                .await
                .status,
            expected
        );
    }
    for path in ["/a%2fb", "/a%5Cb", "//a", "/a/..;/b", "/a%00"] {
        assert_eq!(
            [
                portico.client().await.outcome(path).await,
                Client::http1((portico.address.ip(), other).into())
                    .await
                    .outcome(path)
                    .await
            ],
            ["400", "web"]
        );
    }
}

#[tokio::test]
async fn connections_past_the_limit_are_closed() {
    let web = Backend::start("web").await;
    let portico = Portico::start_with(
        &[
            gateway(HTTP, ""),
            app(&[web.address]),
            on_gateway("limits: {connections: 2}"),
        ],
        &["--threads=4"],
    )
    .await;
    let served = async || {
        let mut client = Client::connect(portico.address, false).await.ok()?;
        client.try_send(get("/"), Body::empty()).await.ok().map(|_| client)
    };
    let held = [served().await.unwrap(), served().await.unwrap()];
    assert!(served().await.is_none() && portico.metric("connections_refused_total").await == 1);
    drop(held);
    eventually(async || served().await.is_some()).await;
}

#[tokio::test]
async fn the_client_address_is_believed_only_from_listed_peers() {
    let web = Backend::start("web").await;
    let only = policy(
        "FilterPolicy",
        "only",
        "Gateway/edge",
        "ipAccess: {allow: [192.0.2.7, '2001:db8::/32']}",
    );
    let from = |source, trusted| {
        on_gateway(&format!(
            "clientAddress: {{source: {source}, trustedCIDRs: [{trusted}]}}"
        ))
    };
    let mut portico = Portico::http(&[app(&[web.address]), only.clone(), trusting_loopback()]).await;
    let asking =
        |chain: &str| format!("GET / HTTP/1.1\r\nHost: a\r\nX-Forwarded-For: {chain}\r\nConnection: close\r\n\r\n");
    let status = async |address, bytes: Vec<u8>| {
        raw::exchange(address, bytes)
            .await
            .chars()
            .skip(9)
            .take(3)
            .collect::<String>()
    };
    for (chain, expected) in [
        ("junk, 192.0.2.7, 10.0.0.1", "200"),
        ("192.0.2.7:99", "200"),
        ("192.0.2.7, 192.0.2.8", "403"),
        ("192.0.2.7, junk", "403"),
    ] {
        assert_eq!(status(portico.address, asking(chain).into()).await, expected, "{chain}");
    }
    portico
        .edit_http(&[app(&[web.address]), only.clone(), from("XForwardedFor", "10.0.0.0/8")])
        .await;
    assert_eq!(status(portico.address, asking("192.0.2.7").into()).await, "403");

    let v2 = [
        &b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x10"[..],
        &[192, 0, 2, 7, 10, 0, 0, 1, 0, 9, 0, 80],
        &[4, 0, 1, 0],
    ]
    .concat();
    let headers = [
        &b"PROXY TCP6 2001:db8::1 ::1 9 80\r\n"[..],
        &v2,
        b"PROXY TCP4 192.0.2.8 10.0.0.1 9 80\r\n",
        b"PROXY UNKNOWN\r\n",
        b"",
    ];
    for (trusted, expected) in [
        ("127.0.0.1", ["200", "200", "403", "403", ""]),
        ("10.0.0.0/8", ["400", "400", "400", "400", "403"]),
    ] {
        portico
            .edit_http(&[app(&[web.address]), only.clone(), from("ProxyProtocol", trusted)])
            .await;
        for (header, expected) in headers.into_iter().zip(expected) {
            assert_eq!(
                status(portico.address, [header, asking("192.0.2.7").as_bytes()].concat()).await,
                expected,
                "{trusted} {header:?}"
            );
        }
    }
    assert_eq!(web.last().await.headers["x-forwarded-for"], "192.0.2.7");
}

#[tokio::test]
async fn the_rule_outranks_the_backends_timeouts_and_those_the_gateways() {
    let web = Backend::start("web").await;
    let silent = raw::serve(async |stream, _| (std::future::pending::<()>().await, stream)).await;
    let of_backend = |fields| policy("BackendPolicy", "web", "Service/web", fields);
    let plain = app(&[web.address]);
    let unconnectable = app(&[silent]).replace("port: 80, }", "port: 80, appProtocol: h2c}");
    let mut portico = Portico::http(&[]).await;
    for (manifests, completes) in [
        (
            [plain.clone(), on_gateway("backendTimeouts: {request: 200ms}")].concat(),
            false,
        ),
        (
            [
                plain.clone(),
                on_gateway("backendTimeouts: {request: 200ms}"),
                of_backend("timeouts: {request: 0s}"),
            ]
            .concat(),
            true,
        ),
        (
            [plain.clone(), of_backend("timeouts: {request: 200ms}")].concat(),
            false,
        ),
        (
            [
                plain.replace("{backendRefs", "{timeouts: {request: 0s}, backendRefs"),
                of_backend("timeouts: {request: 200ms}"),
            ]
            .concat(),
            true,
        ),
        (
            [unconnectable.clone(), on_gateway("backendTimeouts: {connect: 200ms}")].concat(),
            false,
        ),
        (
            [
                unconnectable,
                on_gateway("backendTimeouts: {connect: 1m}"),
                of_backend("timeouts: {connect: 200ms}"),
            ]
            .concat(),
            false,
        ),
    ] {
        portico.edit_http(std::slice::from_ref(&manifests)).await;
        let outcome = timeout(
            SOONER,
            portico
                .client()
                .await
                .try_send(get("/").header("x-ticks", 2), Body::empty()),
        )
        .await
        .unwrap();
        assert_eq!(outcome.is_ok_and(|reply| reply.status == 200), completes, "{manifests}");
    }
}

#[tokio::test]
async fn the_minimum_tls_version_can_be_raised() {
    let https = gateway(
        "{name: https, protocol: HTTPS, port: $PORT, tls: {certificateRefs: [{name: cert}]}}",
        "",
    ) + &secret("cert", &Ca::new("test").issue(&["a.test"]));
    let mut portico = Portico::start(std::slice::from_ref(&https)).await;
    let url = format!("https://{}/", portico.address);
    let connects = async |version| {
        program("curl", &["-sk", "--noproxy", "*", "--tls-max", version, &url])
            .await
            .0
            == Some(0)
    };
    assert!(connects("1.2").await);
    portico.edit(&[https, on_gateway("tls: {minVersion: '1.3'}")]).await;
    assert_eq!([connects("1.2").await, connects("1.3").await], [false, true]);
}

#[tokio::test]
async fn the_log_level_and_the_drain_follow_the_policy() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[trusting_loopback().replace(
        "clientAddress",
        "logLevel: debug, drain: {delay: 2m, timeout: 200ms}, clientAddress",
    )])
    .await;
    portico
        .client()
        .await
        .send(get("/").header("x-forwarded-for", "192.0.2.7"))
        .await;
    portico.has_said("client=192.0.2.7 reason=\"no_route\"").await;

    portico
        .edit_http(&[app(&[web.address]), on_gateway("drain: {delay: 2m, timeout: 200ms}")])
        .await;
    let _held = portico
        .client()
        .await
        .start(get("/").header("x-ticks", 600), Body::empty())
        .await
        .unwrap();
    portico.terminate();
    portico.expect("Draining").await;
    assert_eq!(portico.client().await.outcome("/").await, "web");
    portico.terminate();
    assert!(timeout(SOONER, portico.exits_cleanly()).await.unwrap());
}

#[tokio::test]
async fn trust_changes_reach_open_connections_and_a_broken_source_closes_its_port() {
    let web = Backend::start("web").await;
    let listeners = format!("{HTTP}, {{name: sibling, protocol: HTTP, port: $PORT, hostname: b.test}}");
    let base = gateway(&listeners, "")
        + &app(&[web.address])
        + &policy("FilterPolicy", "deny", "Gateway/edge", "ipAccess: {deny: [192.0.2.7]}");
    let mut portico = Portico::start(std::slice::from_ref(&base)).await;
    let mut client = portico.client().await;
    for (trusted, expected) in [("10.0.0.0/8", "web"), ("127.0.0.1", "403"), ("typo", "500")] {
        let source = format!("clientAddress: {{source: XForwardedFor, trustedCIDRs: [{trusted}]}}");
        portico
            .edit(&[
                base.clone(),
                policy("GatewayPolicy", "own", "Gateway/edge#http", &source),
            ])
            .await;
        assert_eq!(
            client
                .send(get("b.test/").header("x-forwarded-for", "192.0.2.7"))
                .await
                .outcome(),
            expected
        );
    }
}
