//! Access logs, metrics and traces.

use std::process::Stdio;

use portico_testkit::{backend::Backend, client::*, http2, manifests::*, raw, soon};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::harness::{BINARY, HTTP, Portico, app, eventually, free_port};

fn observing(fields: &str) -> String {
    policy("GatewayPolicy", "observe", "Gateway/edge", fields)
}

async fn line_with(portico: &mut Portico, text: &str) -> Value {
    portico.has_said(text).await;
    serde_json::from_str(portico.output().lines().find(|line| line.contains(text)).unwrap()).unwrap()
}

#[tokio::test]
async fn a_line_says_where_a_request_went_and_why_it_failed() {
    let web = Backend::start("web").await;
    let tcp = free_port();
    let rules = format!(
        "{{matches: [{{path: {{value: /none}}}}], {}}}, {{name: main, matches: [{{path: {{value: /a}}}}], retry: {{codes: [503]}}, {}}}",
        to("empty"),
        to("web")
    );
    let mut portico = Portico::start(&[
        gateway(&format!("{HTTP}, {{name: tcp, protocol: TCP, port: {tcp}}}"), ""),
        http_route("app", &rules),
        route("TCPRoute", "bytes", &format!("rules: [{{{}}}]", to("web"))),
        service("web", &[web.address]),
        service("empty", &[]),
        observing("accessLog: {}"),
    ])
    .await;
    let mut client = portico.client().await;
    let reply = client
        .send(get("/a?token=hunter2").header("x-fail-first", 1).header("x-sleep", 20))
        .await;
    let line = line_with(&mut portico, reply.header("x-request-id")).await;
    let fields = [
        "route",
        "rule",
        "rule_name",
        "endpoint",
        "retries",
        "status",
        "path",
        "bytes_sent",
        "request_id",
    ]
    .map(|field| &line[field]);
    assert_eq!(
        json!(fields),
        json!([
            "default/app",
            1,
            "main",
            web.address,
            1,
            200,
            "/a",
            reply.body.len(),
            reply.seen().headers["x-request-id"]
        ])
    );
    assert!(
        line["duration_ms"].as_f64() >= line["response_ms"].as_f64()
            && line["response_ms"].as_f64() >= Some(20.0)
            && line["reason"].is_null()
    );

    for (path, reason) in [
        ("/none", "no_endpoints"),
        ("/other", "no_route"),
        ("/%zz", "invalid_path"),
    ] {
        portico
            .client()
            .await
            .send(get(path).header("x-request-id", reason))
            .await;
        assert_eq!(
            line_with(&mut portico, &format!("\"request_id\":\"{reason}")).await["reason"],
            reason
        );
    }
    let hits = web.hits();
    let leaving = tokio::spawn(async move { client.send(get("/a/slow").header("x-sleep", 60_000)).await });
    eventually(async || web.hits() > hits).await;
    leaving.abort();
    assert_eq!(line_with(&mut portico, "/a/slow").await["reason"], "client_left");
    raw::exchange(([127, 0, 0, 1], tcp).into(), "GET / HTTP/1.0\r\n\r\n").await;
    assert_eq!(
        line_with(&mut portico, "TCPRoute").await["endpoint"],
        json!(web.address)
    );
    assert!(!portico.output().contains("hunter2"));
}

#[tokio::test]
async fn a_client_cannot_forge_a_field_or_a_line() {
    let agent = "a\" status=200 \\ \t\u{85}\u{2028}\u{1F600}";
    let ask = format!(
        "GET / HTTP/1.1\r\nhost: a.test\r\nconnection: close\r\nx-request-id: two words\r\nuser-agent: {agent}\r\n\r\n"
    );
    let mut portico = Portico::http(&[observing("accessLog: {format: JSON}")]).await;
    raw::exchange(portico.address, &ask).await;
    assert_eq!(line_with(&mut portico, "user_agent").await["user_agent"], agent);
    portico.edit_http(&[observing("accessLog: {format: Text}")]).await;
    raw::exchange(portico.address, &ask).await;
    portico
        .expect(r#" user_agent="a\" status=200 \\ \u0009\u0085\u2028\ud83d\ude00""#)
        .await;
    assert!(portico.output().is_ascii() && !portico.output().contains("two words"));
}

#[tokio::test]
async fn a_response_that_the_drain_timeout_cuts_is_logged_as_cut() {
    let web = raw::Scripted::start().await;
    let manifests = [gateway(HTTP, ""), app(&[web.address]), observing("accessLog: {}")];
    let mut portico = Portico::start_with(&manifests, &["--drain-timeout=1ms"]).await;
    let mut held = Vec::new();
    for (path, is_http2) in [("/old", false), ("/new", true)] {
        let mut client = Client::connect(portico.address, is_http2).await.unwrap();
        let (response, backend) = tokio::join!(client.start(get(path), Body::empty()), async {
            let (mut backend, _) = web.accept().await;
            let start = b"HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\npart";
            backend.write_all(start).await.unwrap();
            backend
        });
        held.push((client, response.unwrap(), backend));
    }
    portico.terminate();
    for path in ["/old", "/new"] {
        let line = line_with(&mut portico, path).await;
        assert_eq!(
            (&line["status"], &line["reason"]),
            (&json!(200), &json!("proxy_stopped"))
        );
    }
    assert!(portico.exits_cleanly().await);
}

#[tokio::test]
async fn each_of_many_streams_that_a_stop_cuts_is_logged() {
    const STREAMS: usize = 150;
    let web = raw::Scripted::start().await;
    let manifests = [gateway(HTTP, ""), app(&[web.address]), observing("accessLog: {}")];
    let mut portico = Portico::start_with(&manifests, &["--threads=1", "--drain-timeout=1ms"]).await;
    let client = http2::Connection::open(portico.address, http2::DEFAULT_WINDOW)
        .await
        .unwrap();
    let mut held = Vec::new();
    for _ in 0..STREAMS {
        held.push((client.get("/").await.unwrap(), web.accept().await));
    }
    portico.terminate();
    for _ in 0..STREAMS {
        portico.expect("proxy_stopped").await;
    }
}

#[tokio::test]
async fn a_proxy_that_stops_has_logged_its_last_request() {
    let mut portico = Portico::http(&[observing("accessLog: {}")]).await;
    portico.client().await.send(get("/last")).await;
    portico.terminate();
    assert_eq!(line_with(&mut portico, "/last").await["reason"], "no_route");
}

#[tokio::test]
async fn pipes_that_nobody_reads_stall_no_request() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let port = free_port();
    let admin = free_port();
    std::fs::write(
        &file,
        gateway(&HTTP.replace("$PORT", &port.to_string()), "") + &observing("accessLog: {}, logLevel: debug"),
    )
    .unwrap();
    let mut command = Command::new(BINARY);
    command
        .arg("run")
        .arg(file.path())
        .args(["--threads=1", &format!("--admin=127.0.0.1:{admin}")]);
    let mut process = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    soon(BufReader::new(process.stderr.as_mut().unwrap()).lines().next_line())
        .await
        .unwrap();
    let mut client = Client::http1(([127, 0, 0, 1], port).into()).await;
    let long_path = format!("/{}", "x".repeat(1000));
    for _ in 0..6000 {
        assert_eq!(client.outcome(&long_path).await, "404");
    }
    let metrics = Client::http1(([127, 0, 0, 1], admin).into())
        .await
        .send(get("/metrics"))
        .await
        .body;
    let dropped = str::from_utf8(&metrics)
        .unwrap()
        .lines()
        .find_map(|line| line.strip_prefix("portico_proxy_access_log_dropped_total "));
    assert!(dropped.unwrap().parse::<u32>().unwrap() > 1000);
}

#[tokio::test]
async fn a_routes_series_outlive_an_edit_and_go_with_the_route() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[app(&[web.address])]).await;
    let series = r#"route_responses_total{route_kind="HTTPRoute",route_namespace="default",route="app",class="2xx"}"#;
    portico.client().await.outcome("/").await;
    portico
        .edit_http(&[app(&[web.address]).replace("rules: [{", "rules: [{name: main, ")])
        .await;
    portico.client().await.send(get("/").header("x-sleep", 30)).await;
    assert_eq!(
        (
            portico.metric(series).await,
            portico.metric("response_seconds_count").await
        ),
        (2, 2)
    );
    assert!(portico.metric("response_seconds_bucket{le=\"0.025\"}").await < 2);
    portico.edit_http(&[]).await;
    assert!(!portico.admin("/metrics").await.contains("route=\"app\""));
}

#[tokio::test]
async fn a_collector_that_is_missing_or_down_costs_only_spans() {
    let web = Backend::start("web").await;
    let (refusing, _socket) = raw::refusing();
    let mut portico = Portico::http(&[
        app(&[web.address]),
        observing("tracing: {url: 'http://otel.default.svc:4318'}"),
    ])
    .await;
    portico.has_said("spec.tracing.url").await;
    assert!(
        !portico
            .client()
            .await
            .send(get("/"))
            .await
            .seen()
            .headers
            .contains_key("traceparent")
    );
    portico
        .edit_http(&[
            app(&[web.address]),
            observing(&format!("tracing: {{url: 'http://{refusing}'}}")),
        ])
        .await;
    assert!(portico.client().await.send(get("/")).await.seen().headers["traceparent"].ends_with("-01"));
    eventually(async || portico.metric("spans_dropped_total").await == 1).await;
}

#[tokio::test]
#[ignore = "needs the receiver in tests/otlp"]
async fn the_collectors_receiver_gets_the_sampled_spans() {
    let web = Backend::start("web").await;
    let mut receiver = crate::otlp_receiver::Receiver::start("http").await;
    let address = receiver.address;
    let with = |more: &str| {
        [
            app(&[web.address]),
            observing(&format!("tracing: {{url: 'http://{address}', {more}}}")),
        ]
    };
    let mut portico = Portico::http(&with("sampleOneIn: 1000000000")).await;
    let mut client = portico.client().await;
    let trace = "a".repeat(32);
    let parent = "b".repeat(16);
    let from_caller = |flags: &str| {
        get("/a?b")
            .header("traceparent", format!("00-{trace}-{parent}-{flags}"))
            .header("tracestate", "k=v")
    };
    for unsampled in [get("/"), from_caller("00")] {
        assert!(client.send(unsampled).await.seen().headers["traceparent"].ends_with("-00"));
    }
    let seen = client.send(from_caller("01").header("x-sleep", 20)).await.seen();
    let span = receiver.next_span().await;
    assert_eq!(
        (&seen.headers["traceparent"], &*seen.headers["tracestate"]),
        (&format!("00-{trace}-{}-01", span["id"].as_str().unwrap()), "k=v")
    );
    let fields = [
        &span["trace"],
        &span["parent"],
        &span["name"],
        &span["kind"],
        &span["status"],
        &span["resource"]["service.name"],
    ];
    assert_eq!(
        json!(fields),
        json!([trace, parent, "GET default/app", "Server", "Unset", "edge.default"])
    );
    assert!(
        span["millis"].as_u64() >= Some(20)
            && span["attributes"]["http.response.status_code"] == 200
            && span["attributes"]["url.path"] == "/a"
    );

    // A stop sends what is waiting.
    portico.edit_http(&with("followCaller: false")).await;
    client.send(from_caller("00").header("x-status", 503)).await;
    portico.terminate();
    assert!(portico.exits_cleanly().await);
    assert_eq!(receiver.next_span().await["status"], "Error");
}
