//! One peer cannot hurt another.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader},
    process::Stdio,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures::FutureExt;
use portico_testkit::{
    backend::Backend,
    client::{Client, get},
    http2::{self, Connection, DEFAULT_WINDOW},
    manifests::*,
    raw, soon,
};
use rustix::process::{Pid, Signal, kill_process};
use tokio::{io::AsyncWriteExt, net::TcpStream, process::Command};

use crate::{
    clock::{ClockedProxy, advance, settle},
    harness::{BINARY, HTTP, Portico, app, by_path, eventually, free_port, http2_app, http2_service, on_files},
};

/// Sends that many messages of one byte, each in a frame of its own, as far as the window allows.
async fn send_small_messages(stream: &mut h2::SendStream<bytes::Bytes>, count: usize) {
    for _ in 0..count {
        soon(http2::send_all(stream, "x".into())).await.unwrap();
    }
}

#[tokio::test]
async fn paused_clients_of_small_messages_do_not_end_a_shared_backend_connection() {
    const MESSAGES: usize = 70_000;
    let web = http2::Scripted::start().await;
    let portico = Portico::http(&[http2_app(web.address)]).await;
    let client = Connection::open(portico.address, 0).await.unwrap();
    let mut paused = Vec::new();
    for _ in 0..2 {
        let response = client.get("/").await.unwrap();
        let mut stream = web.accept().await.begin_response().unwrap();
        send_small_messages(&mut stream, MESSAGES).await;
        paused.push((response, stream));
    }

    let other = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let response = other.get("/").await.unwrap();
    let mut call = web.accept().await;
    // Its end comes behind all of the others' frames.
    let mut stream = call.begin_response().unwrap();
    send_small_messages(&mut stream, MESSAGES / 2).await;
    stream.send_data("".into(), true).unwrap();
    let (_, body) = soon(http2::read_response(response)).await.unwrap();
    assert_eq!((call.connection, body.len()), (0, MESSAGES / 2));
}

#[tokio::test]
async fn small_messages_for_a_backend_that_is_not_reading_arrive_in_the_end() {
    const MESSAGES: usize = 100_000;
    let web = http2::Scripted::start().await;
    let portico = Portico::http(&[http2_app(web.address)]).await;
    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let (_response, mut upload) = client.post("/").await.unwrap();
    let mut call = web.accept().await;
    send_small_messages(&mut upload, MESSAGES).await;
    upload.send_data("".into(), true).unwrap();
    let received = soon(http2::read_all(call.request.body_mut())).await.unwrap();
    assert_eq!(received.len(), MESSAGES);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_burst_of_cancelled_requests_reaches_a_backend_slowly() {
    let web = http2::Scripted::start().await;
    let portico = ClockedProxy::http(&[http2_app(web.address)]).await;
    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let mut responses = Vec::new();
    let mut calls = Vec::new();
    for _ in 0..50 {
        responses.push(client.get("/").await.unwrap());
        calls.push(web.accept().await);
    }
    let mut count_resets = || {
        let mut cx = Context::from_waker(Waker::noop());
        let resets = calls.iter_mut().map(|call| call.respond.poll_reset(&mut cx));
        resets.filter(Poll::is_ready).count()
    };
    drop(responses);
    settle().await;
    assert_eq!(count_resets(), 8);
    advance(Duration::from_millis(1100)).await;
    assert_eq!(count_resets(), 50);
}

#[tokio::test]
async fn stuck_uploads_leave_window_for_their_connections_other_streams() {
    let stuck = http2::Scripted::start().await;
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        by_path("stuck", ""),
        http2_service("stuck", stuck.address),
        app(&[web.address]),
    ])
    .await;
    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let window = bytes::Bytes::from(vec![0; portico_net::limits::STREAM_WINDOW as usize]);
    let mut held = Vec::new();
    for _ in 0..40 {
        let (response, mut upload) = client.post("/stuck").await.unwrap();
        soon(http2::send_all(&mut upload, window.clone())).await.unwrap();
        held.push((response, upload, stuck.accept().await));
    }
    let (response, mut upload) = client.post("/").await.unwrap();
    upload.send_data(vec![b'x'; 1 << 20].into(), true).unwrap();
    assert_eq!(soon(response).await.unwrap().status(), 200);
}

#[tokio::test]
async fn a_stream_that_is_not_read_holds_up_no_other() {
    let web = http2::Scripted::start().await;
    let portico = Portico::http(&[http2_app(web.address)]).await;
    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let large = bytes::Bytes::from(vec![0; 4 << 20]);
    let mut held = Vec::new();
    for _ in 0..50 {
        let response = client.get("/").await.unwrap();
        let mut stream = web.accept().await.begin_response().unwrap();
        stream.send_data(large.clone(), true).unwrap();
        held.push((response, stream));
    }
    let response = client.get("/").await.unwrap();
    let mut stream = web.accept().await.begin_response().unwrap();
    stream.send_data(large.clone(), true).unwrap();
    assert_eq!(soon(http2::read_response(response)).await.unwrap().1, large);
}

#[tokio::test]
async fn a_request_is_served_in_the_middle_of_anothers_compression() {
    let endless = raw::serve(|mut stream, _| async move {
        raw::read_head(&mut stream).await;
        let head = b"HTTP/1.1 200 OK\r\ncontent-type: text/plain\r\n\r\n";
        stream.write_all(head).await.unwrap();
        raw::flood(&mut stream).await;
    });
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        by_path("endless", ""),
        service("endless", &[endless.await]),
        policy("FilterPolicy", "all", "HTTPRoute/endless", "compression: {}"),
        app(&[web.address]),
    ])
    .await;
    for encoding in ["gzip", "br", "zstd"] {
        let request = format!("GET /endless HTTP/1.1\r\nhost: a\r\naccept-encoding: {encoding}\r\n\r\n");
        let mut download = raw::send(portico.address, request).await;
        assert!(raw::read_head(&mut download).await.unwrap().contains(encoding));
        assert_eq!(portico.client().await.outcome("/").await, "web");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_client_that_pipelines_gets_only_its_turn() {
    const REQUESTS: u64 = 500;
    let portico = ClockedProxy::http(&[]).await;
    let requests = "GET / HTTP/1.1\r\nhost: a\r\n\r\n".repeat(REQUESTS as usize);
    let _client = raw::send(portico.address, requests).await;
    let mut answered = 0;
    for _ in 0..REQUESTS {
        tokio::task::yield_now().await;
        let before = answered;
        answered = portico.metric("responses_total{class=\"4xx\"}");
        // tokio's turn is 128 operations, and this task may come first in one round and last in the next.
        assert!(answered - before <= 2 * 128, "{before}, and then {answered}");
    }
    assert_eq!(answered, REQUESTS);
}

#[tokio::test]
async fn connections_spread_evenly_over_the_threads() {
    // With one request at a time, each thread has one connection to the backend.
    let web = raw::serve(|mut stream, number| async move {
        while raw::read_head(&mut stream).await.is_some() {
            let response = format!("HTTP/1.1 200 OK\r\ncontent-length: 1\r\n\r\n{number}");
            stream.write_all(response.as_bytes()).await.unwrap();
        }
    });
    let portico = Portico::start_with(&[gateway(HTTP, ""), app(&[web.await])], &["--threads=2"]).await;
    let mut counts = BTreeMap::<_, u32>::new();
    for _ in 0..400 {
        let reply = portico.client().await.send(get("/")).await;
        *counts.entry(reply.body).or_default() += 1;
    }
    // The kernel chooses by a hash. These bounds are seven standard deviations out.
    assert!(counts.values().all(|count| (130..=270).contains(count)), "{counts:?}");
}

#[tokio::test]
async fn a_routes_regular_expressions_share_one_budget() {
    let with_rules = |name: &str, count: usize| {
        let one = "{path: {type: RegularExpression, value: '/[a-z]{1,1500}'}}";
        let rule = format!("{{matches: [{}]}}", [one; 8].join(", "));
        http_route(name, &vec![rule; count].join(", "))
    };
    let manifests = [gateway(HTTP, ""), with_rules("greedy", 16), with_rules("modest", 2)];
    let (code, output) = on_files("check", &[&manifests], &[]).await;
    assert_eq!(code, Some(1), "{output}");
    assert!(output.contains("take more than 8 MiB together"), "{output}");
    assert!(output.contains("ok       HTTPRoute default/modest"), "{output}");
}

#[tokio::test]
async fn idle_sockets_do_not_silence_the_admin_port() {
    let portico = Portico::http(&[]).await;
    for start in ["", "GET /healthz HT"] {
        let mut idle = Vec::new();
        for _ in 0..200 {
            idle.push(raw::send(portico.admin, start).await);
        }
        assert_eq!(portico.admin("/healthz").await, "ok\n");
        // It did not have to wait for their timeout.
        let newest = idle.last().unwrap();
        assert!(newest.peek(&mut [0]).now_or_never().is_none());
    }
}

#[tokio::test]
async fn a_log_that_nobody_reads_stops_nothing() {
    let port = free_port();
    let admin = std::net::SocketAddr::from(([127, 0, 0, 1], free_port()));
    let folder = tempfile::tempdir().unwrap();
    let write = |body: &str| {
        let answer = format!("directResponse: {{status: 200, body: {body}}}");
        let manifests = [
            gateway(&HTTP.replace("$PORT", &port.to_string()), ""),
            policy("GatewayPolicy", "log", "Gateway/edge", "accessLog: {format: JSON}"),
            http_route("app", "{}"),
            policy("FilterPolicy", "answer", "HTTPRoute/app", &answer),
        ];
        std::fs::write(folder.path().join(".next"), manifests.concat()).unwrap();
        std::fs::rename(folder.path().join(".next"), folder.path().join("all.yaml")).unwrap();
    };
    write("first");
    let (reader, writer) = std::io::pipe().unwrap();
    let mut process = Command::new(BINARY)
        .args(["run", "--threads=1", &format!("--admin={admin}")])
        .arg(folder.path())
        .stdin(Stdio::null())
        .stdout(writer.try_clone().unwrap())
        .stderr(writer)
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(reader).lines();
    assert!(lines.any(|line| line.unwrap().contains("Listening on")));

    let mut client = Client::http1(([127, 0, 0, 1], port).into()).await;
    let long_path = format!("/{}", "x".repeat(1000));
    for _ in 0..300 {
        client.send(get(&long_path)).await;
    }
    for body in ["second", "third"] {
        write(body);
        eventually(async || client.send(get("/")).await.body == body).await;
    }
    assert_eq!(Client::http1(admin).await.send(get("/healthz")).await.status, 200);
    kill_process(Pid::from_raw(process.id().unwrap() as i32).unwrap(), Signal::TERM).unwrap();
    assert!(soon(process.wait()).await.unwrap().success());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_traffic_thread_that_is_stuck_is_unhealthy() {
    let portico = ClockedProxy::http(&[]).await;
    let health = portico.proxy.health();
    for _ in 0..3 {
        advance(Duration::from_secs(20)).await;
        assert_eq!(health.problem(), None);
    }
    // The clock moves at the first poll, and the proxy's task gets no turn.
    assert!(tokio::time::advance(Duration::from_secs(31)).now_or_never().is_none());
    assert_eq!(health.problem(), Some("a traffic thread is stuck"));
    settle().await;
    assert_eq!(health.problem(), None);
    assert!(TcpStream::connect(portico.address).await.is_ok());
}

#[test]
fn a_traffic_thread_that_has_ended_is_unhealthy() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().build_local(Default::default()).unwrap();
    let (proxy, health) = runtime.block_on(async {
        let proxy = ClockedProxy::http(&[]).await.proxy;
        let health = proxy.health();
        (proxy, health)
    });
    assert_eq!(health.problem(), None);
    // A panic unwinds through the runtime in the same way.
    drop(runtime);
    assert!(health.problem().is_some());
    drop(proxy);
}
