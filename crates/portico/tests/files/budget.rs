//! What the proxy gives up, and in which order, as memory and open files run short.

use std::time::Duration;

use futures::FutureExt;
use portico_net::budget::{Account, Charge, OpenFile, default_memory_limit};
use portico_testkit::{
    backend::Backend,
    client::{Client, get, request},
    http2::{self, Connection},
    manifests::*,
    raw::{self, Scripted},
    soon,
};
use tokio::{io::AsyncWriteExt, net::TcpStream};

use crate::{
    clock::{ClockedProxy, advance, settle},
    harness::{HTTP, Portico, app, by_path, eventually, on_files},
};

const LIMIT: u64 = 8 << 20;
const SHED_FOR_MEMORY: &str = "shed_total{budget=\"memory\"}";
const SHED_FOR_FILES: &str = "shed_total{budget=\"files\"}";

fn smallest_budget() -> String {
    policy("GatewayPolicy", "small", "Gateway/edge", "limits: {memory: 8Mi}")
}

/// A proxy with a route to a backend that never answers, and one to a sound backend.
struct Crowded {
    portico: ClockedProxy,
    stuck: Scripted,
    _web: Backend,
}

impl Crowded {
    async fn start() -> Self {
        let stuck = Scripted::start().await;
        let web = Backend::start("web").await;
        let portico = ClockedProxy::http(&[
            smallest_budget(),
            by_path("stuck", ""),
            service("stuck", &[stuck.address]),
            by_path("web", "retry: {codes: [503], attempts: 1, backoff: 0s}"),
            service("web", &[web.address]),
            policy("FilterPolicy", "gzip", "HTTPRoute/web", "compression: {}"),
        ])
        .await;
        Self {
            portico,
            stuck,
            _web: web,
        }
    }

    fn percent_used(&self) -> u64 {
        self.portico.metric("memory_used_bytes") * 100 / LIMIT
    }

    /// Adds requests that wait with large heads. Returns the client's and the backend's end of each.
    async fn fill_to(&self, percent: u64) -> Vec<(TcpStream, TcpStream)> {
        let head = format!("GET /stuck HTTP/1.1\r\nhost: a\r\nx: {}\r\n\r\n", "x".repeat(60_000));
        let mut waiting = Vec::new();
        while self.percent_used() < percent {
            let client = raw::send(self.portico.address, &head).await;
            waiting.push((client, self.stuck.accept_unread().await));
            assert!(waiting.len() < 200, "their heads are not counted");
            settle().await;
        }
        waiting
    }
}

fn is_open(stream: &TcpStream) -> bool {
    stream.peek(&mut [0]).now_or_never().is_none()
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn compression_is_the_first_thing_to_go_and_it_comes_back() {
    let crowded = Crowded::start().await;
    let mut client = Client::http1(crowded.portico.address).await;
    let mut encoding = async || {
        let asking = request("POST", "/web").header("accept-encoding", "gzip");
        let reply = client.send_body(asking, "a".repeat(1000)).await;
        assert_eq!(reply.status, 200);
        reply.header("content-encoding").to_owned()
    };
    assert_eq!(encoding().await, "gzip");

    let waiting = crowded.fill_to(63).await;
    assert_eq!(encoding().await, "");
    advance(Duration::from_secs(5)).await;
    assert!(waiting.iter().all(|(client, _)| is_open(client)));

    drop(waiting);
    advance(Duration::from_secs(5)).await;
    assert_eq!(encoding().await, "gzip");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn no_large_copy_is_kept_for_a_retry_while_memory_is_short() {
    let crowded = Crowded::start().await;
    let mut client = Client::http1(crowded.portico.address).await;
    let mut retries_of = async |bytes: usize| {
        let before = crowded.portico.metric("retries_total");
        let failing = request("PUT", "/web").header("x-status", 503);
        let (reply, ()) = tokio::join!(client.send_body(failing, vec![b'a'; bytes]), async {
            advance(Duration::from_millis(10)).await;
        });
        assert_eq!(reply.status, 503);
        crowded.portico.metric("retries_total") - before
    };
    assert_eq!(retries_of(30_000).await, 1);
    let _waiting = crowded.fill_to(63).await;
    assert_eq!(retries_of(30_000).await, 0);
    assert_eq!(retries_of(100).await, 1);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn stalled_connections_that_hold_much_are_closed_and_quiet_ones_are_not() {
    let crowded = Crowded::start().await;
    let long_poll = raw::send(crowded.portico.address, "GET /stuck HTTP/1.1\r\nhost: a\r\n\r\n").await;
    let _unanswered = crowded.stuck.accept().await;
    let waiting = crowded.fill_to(85).await;
    assert_eq!(crowded.portico.metric(SHED_FOR_MEMORY), 0);

    advance(Duration::from_millis(1100)).await;
    let closed = waiting.iter().filter(|(client, _)| !is_open(client)).count();
    assert_eq!(crowded.portico.metric(SHED_FOR_MEMORY), closed as u64);
    assert!((60..75).contains(&crowded.percent_used()), "{}", crowded.percent_used());
    assert!(is_open(&long_poll));
    let mut client = Client::http1(crowded.portico.address).await;
    assert_eq!(client.outcome("/web").await, "web");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_request_waits_for_the_room_that_closing_makes() {
    let crowded = Crowded::start().await;
    let mut client = Client::http1(crowded.portico.address).await;
    let _waiting = crowded.fill_to(85).await;
    let _taken = Charge::unowned(LIMIT as usize * 7 / 100);
    let (outcome, ()) = tokio::join!(client.outcome("/web"), async {
        advance(Duration::from_millis(150)).await;
        advance(Duration::from_millis(50)).await;
    });
    assert_eq!(outcome, "web");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_request_is_refused_only_when_nothing_has_stalled() {
    let crowded = Crowded::start().await;
    let mut client = Client::http1(crowded.portico.address).await;
    // It is what the proxy's own state would be, which no closing frees.
    let _taken = Charge::unowned(LIMIT as usize * 95 / 100);
    let (reply, ()) = tokio::join!(client.send(get("/web")), async {
        for _ in 0..3 {
            advance(Duration::from_millis(400)).await;
        }
    });
    assert_eq!(reply.body, "503 Service Unavailable: out_of_memory\n");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn streams_with_no_window_cannot_take_more_than_the_budget() {
    let large = raw::serve(|mut stream, _| async move {
        raw::read_head(&mut stream).await?;
        let head = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nffffff\r\n";
        stream.write_all(&[&head[..], &[b'x'; 1 << 18]].concat()).await.ok()?;
        raw::read_head(&mut stream).await
    });
    let portico = ClockedProxy::http(&[smallest_budget(), app(&[large.await])]).await;
    let mut clients = Vec::new();
    let mut responses = Vec::new();
    let mut most = 0;
    for _ in 0..10 {
        let client = Connection::open(portico.address, 0).await.unwrap();
        for _ in 0..40 {
            responses.push(client.get("/").await.unwrap());
        }
        clients.push(client);
        advance(Duration::from_millis(200)).await;
        most = most.max(portico.metric("memory_used_bytes"));
    }
    assert!((LIMIT / 2..LIMIT * 11 / 10).contains(&most), "{most}");
    assert!(portico.metric(SHED_FOR_MEMORY) > 0);

    drop(clients);
    for _ in 0..2 {
        advance(Duration::from_secs(6)).await;
    }
    assert!(portico.metric("memory_used_bytes") < LIMIT / 50);
    assert_eq!(portico.metric("files_used"), 0);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn heads_that_wait_inside_h2_are_counted() {
    const REQUESTS: u32 = 100;
    const PATH_BYTES: usize = 15_000;
    let redirect = "{filters: [{type: RequestRedirect, requestRedirect: {scheme: https}}]}";
    let portico = ClockedProxy::http(&[http_route("app", redirect)]).await;
    let mut client = raw::connect_with_small_buffer(portico.address).await;
    // `GET`, `http`, the host `a`, and a path whose length HPACK writes in three bytes.
    let block = [&b"\x82\x86\x01\x01a\x04\x7f\x99\x74/"[..], &[b'!'; PATH_BYTES - 1]].concat();
    let mut frames = http2::GREETING.to_vec();
    for index in 0..REQUESTS {
        frames.extend(&(block.len() as u32).to_be_bytes()[1..]);
        frames.extend([0x1, 0x5]);
        frames.extend((2 * index + 1).to_be_bytes());
        frames.extend(&block);
    }
    let _writing = tokio::spawn(async move {
        client.write_all(&frames).await.unwrap();
        std::future::pending::<()>().await;
    });
    advance(Duration::from_secs(5)).await;
    let answered = portico.metric("responses_total{class=\"3xx\"}");
    assert!(answered > 20, "{answered}");
    assert!(portico.metric("memory_used_bytes") > answered * PATH_BYTES as u64 * 3 / 4);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_burst_of_silent_connections_costs_no_request_its_file() {
    let web = Scripted::start().await;
    let portico = ClockedProxy::http(&[app(&[web.address])]).await;
    let long_poll = raw::send(portico.address, "GET / HTTP/1.1\r\nhost: a\r\n\r\n").await;
    let _unanswered = web.accept().await;
    advance(Duration::from_secs(3)).await;

    // Connections cannot be opened by the thousand here, so most of the files are only counted.
    let limit = portico.metric("files_limit");
    let mut silent = Vec::new();
    for _ in 0..limit * 15 / 100 {
        silent.push(Account::for_connection());
    }
    let _files: Vec<_> = (0..limit * 92 / 100).map(|_| OpenFile::count()).collect();
    advance(Duration::from_millis(100)).await;
    assert_eq!(portico.metric(SHED_FOR_FILES), 0);
    advance(Duration::from_millis(500)).await;
    assert!(portico.metric(SHED_FOR_FILES) > 0);
    assert!(is_open(&long_poll));
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_trickled_upload_holds_little() {
    let web = Backend::start("web").await;
    let portico = ClockedProxy::http(&[app(&[web.address])]).await;
    let mut old = raw::send(
        portico.address,
        "PUT / HTTP/1.1\r\nhost: a\r\ncontent-length: 9999\r\n\r\n",
    )
    .await;
    old.set_nodelay(true).unwrap();
    let new = Connection::open(portico.address, http2::DEFAULT_WINDOW).await.unwrap();
    let (_response, mut upload) = new.post("/").await.unwrap();
    for _ in 0..500 {
        old.write_all(b"x").await.unwrap();
        upload.send_data("x".into(), false).unwrap();
        for _ in 0..5 {
            tokio::task::yield_now().await;
        }
    }
    advance(Duration::from_secs(5)).await;
    let used = portico.metric("memory_used_bytes");
    assert!((1..256 << 10).contains(&used), "{used}");
}

#[tokio::test]
async fn greedy_connections_leave_open_files_for_the_others() {
    let stuck = raw::serve(|mut stream, _| async move { raw::read_rest(&mut stream).await });
    let web = Backend::start("web").await;
    let manifests = [
        gateway(HTTP, ""),
        by_path("stuck", ""),
        service("stuck", &[stuck.await]),
        by_path("web", ""),
        service("web", &[web.address]),
    ];
    let portico = Portico::start_with_file_limit(&manifests, 200).await;
    assert_eq!(portico.metric("files_limit").await, 150);

    let greedy = Connection::open(portico.address, 0).await.unwrap();
    let mut responses = Vec::new();
    for _ in 0..200 {
        responses.push(greedy.get("/stuck").await.unwrap());
    }
    eventually(async || portico.metric("files_used").await >= 120).await;
    let mut idle = Vec::new();
    for _ in 0..100 {
        idle.push(TcpStream::connect(portico.address).await.unwrap());
    }
    for _ in 0..5 {
        assert_eq!(soon(portico.client()).await.outcome("/web").await, "web");
    }
    assert!(portico.metric(SHED_FOR_FILES).await > 0);
}

#[tokio::test]
async fn the_budget_follows_its_policy_and_a_wrong_one_is_explained() {
    let mut portico = Portico::http(&[smallest_budget()]).await;
    assert_eq!(portico.metric("memory_limit_bytes").await, LIMIT);
    portico.edit_http(&[]).await;
    let default = default_memory_limit() as u64;
    assert_eq!(portico.metric("memory_limit_bytes").await, default);

    for (target, size) in [("Gateway/edge", "1Mi"), ("Gateway/edge#http", "64Mi")] {
        let wrong = policy("GatewayPolicy", "small", target, &format!("limits: {{memory: {size}}}"));
        let (code, output) = on_files("check", &[&[gateway(HTTP, ""), wrong]], &[]).await;
        assert!(code == Some(1) && output.contains("limits.memory"), "{output}");
    }
}
