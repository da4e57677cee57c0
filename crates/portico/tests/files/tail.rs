//! `portico tail`, against `portico run`.

use portico_testkit::{backend::Backend, client::get, manifests::*, program::Program, raw, soon};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::Command,
};

use crate::harness::{BINARY, HTTP, Portico, app, by_path, eventually, free_port, program};

async fn tail(portico: &Portico, flags: &[&str]) -> Program {
    let admin = format!("--admin={}", portico.admin);
    let mut tail = Program::start(Command::new(BINARY).args(["tail", &admin]).args(flags));
    tail.expect("Watching").await;
    tail
}

#[tokio::test]
async fn it_prints_each_request_with_its_reason_and_nothing_secret() {
    let backend = Backend::start("web").await;
    let (refusing, _socket) = raw::refusing();
    let manifests = [
        app(&[backend.address]),
        by_path("down", ""),
        service("down", &[refusing]),
    ];
    let portico = Portico::start_with(&[gateway(HTTP, ""), manifests.concat()], &["--threads=2"]).await;
    let mut tail = tail(&portico, &[]).await;

    let request = get("shop.test/cart;jsessionid=s3cr3t/x?token=s3cr3t");
    let request = request.header("cookie", "s3cr3t").header("authorization", "s3cr3t");
    let reply = portico.client().await.send(request).await;
    let line = tail.expect("shop.test/cart;…/x").await;
    assert!(
        line.contains(" 200 ") && line.contains(&format!("route=default/app endpoint={}", backend.address)),
        "{line}"
    );
    // Being watched changes nothing for the client or the backend.
    assert!(reply.header("x-request-id").is_empty() && !reply.seen().headers.contains_key("x-request-id"));

    portico.client().await.send(get("/down")).await;
    assert!(tail.expect("reason=connect_failed").await.contains(" 503 "));
    raw::exchange(portico.address, "GET / HTTP/1.1\r\nhost: me:s3cr3t@shop.test\r\n\r\n").await;
    tail.expect("reason=invalid_host").await;
    let reordering = "GET /\u{202e}\u{9b}2J HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n";
    raw::exchange(portico.address, reordering).await;
    tail.expect("2J").await;

    let output = tail.output();
    assert!(
        !output.contains("s3cr3t") && !output.contains(['\u{202e}', '\u{9b}']),
        "{output}"
    );
    tail.signal(Signal::INT);
    assert_eq!(tail.exit_code().await, Some(0));
}

#[tokio::test]
async fn each_filter_leaves_the_other_requests_out() {
    let backend = Backend::start("web").await;
    let other_port = free_port();
    let other_gateway = spec(
        "Gateway",
        "other",
        &format!("gatewayClassName: portico, listeners: [{{name: http, protocol: HTTP, port: {other_port}}}]"),
    );
    let portico = Portico::http(&[
        app(&[backend.address]),
        by_path("api", ""),
        service("api", &[]),
        other_gateway,
    ])
    .await;
    let mut tails = Vec::new();
    for flags in ["--route=default/api", "--host=*.b.test", "--status=418,5xx", "edge"] {
        tails.push(tail(&portico, &[flags, "-o=json"]).await);
    }
    raw::exchange(([127, 0, 0, 1], other_port).into(), "GET /other HTTP/1.0\r\n\r\n").await;
    let mut client = portico.client().await;
    for target in [
        "a.test/",
        "a.b.test/host",
        "a.test/status/418",
        "a.test/status/404",
        "a.b.test/api/last",
    ] {
        client.send(get(target)).await;
    }
    let mut seen = Vec::new();
    for tail in &mut tails {
        let last: Value = serde_json::from_str(&tail.expect("/api/last").await).unwrap();
        assert_eq!(
            [
                &last["status"],
                &last["reason"],
                &last["gateway"],
                &last["route"]["name"]
            ],
            [
                &json!(503),
                &json!("no_endpoints"),
                &json!("default/edge"),
                &json!("api")
            ]
        );
        let output = tail.output();
        let lines = output
            .lines()
            .filter_map(|line| serde_json::from_str::<Value>(line).ok());
        seen.push(
            lines
                .map(|line| line["path"].as_str().unwrap().to_owned())
                .collect::<Vec<_>>()
                .join(" "),
        );
    }
    let of_edge = "/ /host /status/418 /status/404 /api/last";
    assert_eq!(seen, ["/api/last", "/host /api/last", "/status/418 /api/last", of_edge]);
}

#[tokio::test]
async fn a_slow_watcher_loses_lines_is_told_so_and_holds_up_no_request() {
    const REQUESTS: usize = 8000;
    let portico = Portico::http(&[]).await;
    let mut stream = raw::connect_with_small_buffer(portico.admin).await;
    stream
        .write_all(b"GET /tail HTTP/1.0\r\nhost: localhost\r\n\r\n")
        .await
        .unwrap();
    let mut lines = BufReader::new(stream).lines();
    while soon(lines.next_line()).await.unwrap().unwrap() != "\"started\"" {}

    // The lines are far more than all the buffers on their way hold.
    let target = format!("/{}", "a".repeat(1000));
    let mut client = portico.client().await;
    for _ in 0..REQUESTS {
        assert_eq!(client.send(get(&target)).await.status, 404);
    }
    let mut seen = 0;
    let mut lost = 0;
    while seen + lost < REQUESTS as u64 {
        let event: Value = serde_json::from_str(&soon(lines.next_line()).await.unwrap().unwrap()).unwrap();
        seen += u64::from(event.get("request").is_some());
        lost += event["lost"].as_u64().unwrap_or(0);
    }
    assert!(
        lost > 0 && seen + lost == REQUESTS as u64,
        "{seen} seen and {lost} lost"
    );
}

#[tokio::test]
async fn only_a_few_callers_on_this_machine_may_watch() {
    let portico = Portico::http(&[]).await;
    let ask = async |query: &str, headers: &str| {
        let mut stream = raw::send(portico.admin, format!("GET /tail{query} HTTP/1.1\r\n{headers}\r\n\r\n")).await;
        (raw::read_head(&mut stream).await.unwrap()[9..12].to_owned(), stream)
    };
    assert_eq!(ask("", "host: rebound.test").await.0, "403");
    assert_eq!(ask("", "host: localhost\r\nx-forwarded-proto: http").await.0, "403");
    assert_eq!(ask("?status=bad", "host: localhost").await.0, "400");
    let mut watchers = Vec::new();
    for _ in 0..16 {
        watchers.push(ask("", "host: localhost").await);
    }
    assert!(watchers.iter().all(|(status, _)| status == "200"));
    assert_eq!(ask("", "host: localhost").await.0, "429");
    watchers.clear();
    eventually(async || ask("", "host: localhost").await.0 == "200").await;
}

#[tokio::test]
async fn a_mistaken_argument_is_refused() {
    let backend = Backend::start("web").await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    for (address, argument, complaint) in [
        (portico.admin, "egde", "it serves no Gateway egde"),
        (portico.admin, "--route=a/b/c", "write it like"),
        (portico.admin, "--host=http://shop.test", "write it like"),
        (portico.address, "edge", "not Portico's admin port"),
    ] {
        let (code, output) = program(BINARY, &["tail", &format!("--admin={address}"), argument]).await;
        assert!(code == Some(2) && output.contains(complaint), "{output}");
    }
}

#[tokio::test]
async fn it_says_when_its_proxy_is_not_there() {
    let (refusing, _socket) = raw::refusing();
    let (code, output) = program(BINARY, &["tail", &format!("--admin={refusing}")]).await;
    assert!(code == Some(2) && output.contains("Connection refused"), "{output}");

    let portico = Portico::http(&[]).await;
    let mut tail = tail(&portico, &[]).await;
    portico.terminate();
    tail.expect("Not watching").await;
}
