//! Every wait ends, and within a tenth of its limit.

use std::{future::poll_fn, time::Duration};

use bytes::Bytes;
use portico_net::limits::{
    BACKEND_SILENCE, CLIENT_IDLE, CLIENT_STALL, CONNECT_TIMEOUT, HALF_CLOSE_CHECK, HEADER_TIMEOUT, PENDING_TIMEOUT,
    STREAM_IDLE,
};
use portico_testkit::{
    backend::Backend,
    http2::{self, Connection, DEFAULT_WINDOW},
    manifests::*,
    raw::{self, Scripted, flood},
    soon,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    clock::{ClockedProxy, advance, settle, takes},
    harness::{app, by_path, http2_app, http2_service},
};

const GET: &str = "GET /web HTTP/1.1\r\nhost: a\r\n\r\n";
const HALF_A_POST: &str = "POST /web HTTP/1.1\r\nhost: a\r\ncontent-length: 9\r\n\r\nhalf";
const ENDLESS_POST: &str = "POST /web HTTP/1.1\r\nhost: a\r\ncontent-length: 1000000000\r\n\r\n";
const ENDLESS_RESPONSE: &str = "HTTP/1.1 200 OK\r\ncontent-length: 1000000000\r\n\r\n";
const RULE_TIMEOUT: Duration = Duration::from_secs(3);

fn hurried_route() -> String {
    by_path("web", "timeouts: {request: 3s}")
}

async fn status(stream: &mut TcpStream) -> String {
    raw::read_head(stream).await.unwrap()[9..12].into()
}

async fn until_closed(stream: &mut TcpStream) {
    let _ = tokio::io::copy(stream, &mut tokio::io::sink()).await;
}

/// The largest windows for a stream and for the connection, and then `GET /web`.
fn http2_get_with_endless_window() -> Vec<u8> {
    let frames: [&[u8]; 4] = [
        http2::GREETING,
        b"\0\0\x06\x04\0\0\0\0\0\0\x04\x7f\xff\xff\xff",
        b"\0\0\x04\x08\0\0\0\0\0\x7f\0\0\0",
        b"\0\0\x0b\x01\x05\0\0\0\x01\x82\x86\x04\x04/web\x01\x01a",
    ];
    frames.concat()
}

/// Answers the next request without end. The task is done when the proxy lets go.
async fn endless_download(web: &Scripted) -> tokio::task::JoinHandle<()> {
    let (mut stream, _) = web.accept().await;
    stream.write_all(ENDLESS_RESPONSE.as_bytes()).await.unwrap();
    tokio::spawn(async move { flood(&mut stream).await })
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_first_head_that_is_never_finished() {
    let portico = ClockedProxy::http(&[]).await;
    // A HEADERS frame with no END_HEADERS, and one whose payload never comes.
    let unfinished = [http2::GREETING, b"\0\0\x01\x01\x01\0\0\0\x01\x82"].concat();
    let short = [http2::GREETING, b"\0\0\x09\x01\x05\0\0\0\x01\x82"].concat();
    for start in [&b""[..], b"GET / HTTP/1.1\r\nx: ", b"PRI * HT", &unfinished, &short] {
        let mut stream = raw::send(portico.address, start).await;
        takes(HEADER_TIMEOUT, until_closed(&mut stream)).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_later_head_that_trickles() {
    let portico = ClockedProxy::http(&[]).await;
    let mut stream = raw::send(portico.address, GET).await;
    assert_eq!(status(&mut stream).await, "404");
    advance(CLIENT_IDLE / 2).await;
    stream.write_all(b"GET / HTTP/1.1\r\nx: ").await.unwrap();
    advance(HEADER_TIMEOUT / 2).await;
    stream.write_all(b"x").await.unwrap();
    takes(HEADER_TIMEOUT / 2, until_closed(&mut stream)).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_idle_client() {
    let portico = ClockedProxy::http(&[]).await;
    for start in [GET.as_bytes(), http2::GREETING] {
        let mut stream = raw::send(portico.address, start).await;
        takes(CLIENT_IDLE, until_closed(&mut stream)).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_upload_that_stops() {
    let web = Backend::start("web").await;
    let portico = ClockedProxy::http(&[app(&[web.address])]).await;
    let mut stream = raw::send(portico.address, HALF_A_POST).await;
    // Each piece starts the clock again.
    advance(CLIENT_STALL / 2).await;
    stream.write_all(b"x").await.unwrap();
    assert_eq!(takes(CLIENT_STALL, status(&mut stream)).await, "408");

    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let (response, mut upload) = client.post("/").await.unwrap();
    upload.send_data("half".into(), false).unwrap();
    assert_eq!(takes(CLIENT_STALL, response).await.unwrap().status(), 408);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_upload_that_stops_after_the_backends_answer() {
    let web = Scripted::start().await;
    let portico = ClockedProxy::http(&[app(&[web.address])]).await;
    for answer in ["HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n", ENDLESS_RESPONSE] {
        let _client = raw::send(portico.address, HALF_A_POST).await;
        let (mut backend, _) = web.accept().await;
        backend.write_all(answer.as_bytes()).await.unwrap();
        takes(CLIENT_STALL, until_closed(&mut backend)).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_http1_client_that_does_not_read() {
    let web = Scripted::start().await;
    for (route, limit) in [(by_path("web", ""), CLIENT_STALL), (hurried_route(), RULE_TIMEOUT)] {
        let portico = ClockedProxy::http(&[route, service("web", &[web.address])]).await;
        let mut client = raw::connect_with_small_buffer(portico.address).await;
        client.write_all(GET.as_bytes()).await.unwrap();
        takes(limit, endless_download(&web).await).await.unwrap();
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_http2_client_that_gives_no_window() {
    let web = Scripted::start().await;
    for (route, limit) in [(by_path("web", ""), CLIENT_STALL), (hurried_route(), RULE_TIMEOUT)] {
        let portico = ClockedProxy::http(&[route, service("web", &[web.address])]).await;
        for window in [0, DEFAULT_WINDOW] {
            let client = Connection::open(portico.address, window).await.unwrap();
            let response = client.get("/web").await.unwrap();
            takes(limit, endless_download(&web).await).await.unwrap();
            assert!(soon(http2::read_response(response)).await.is_err());
        }
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn an_http2_client_that_gives_window_and_does_not_read() {
    let web = Scripted::start().await;
    for (route, limit) in [(by_path("web", ""), CLIENT_STALL), (hurried_route(), RULE_TIMEOUT)] {
        let portico = ClockedProxy::http(&[route, service("web", &[web.address])]).await;
        let mut client = raw::connect_with_small_buffer(portico.address).await;
        client.write_all(&http2_get_with_endless_window()).await.unwrap();
        takes(limit, endless_download(&web).await).await.unwrap();
        let reason = if limit == CLIENT_STALL {
            "client_timeout"
        } else {
            "request_timeout"
        };
        assert_eq!(portico.metric(&format!("errors_total{{reason=\"{reason}\"}}")), 1);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_client_that_reads_too_slowly_for_the_socket_to_take_more_has_not_stalled() {
    let web = Scripted::start().await;
    for request in [GET.into(), http2_get_with_endless_window()] {
        let portico = ClockedProxy::http(&[app(&[web.address])]).await;
        let mut client = raw::connect_with_small_buffer(portico.address).await;
        client.write_all(&request).await.unwrap();
        let download = endless_download(&web).await;
        advance(CLIENT_STALL / 10).await;
        for _ in 0..5 {
            soon(client.read_exact(&mut [0; 16 << 10])).await.unwrap();
            advance(CLIENT_STALL / 2).await;
        }
        assert!(!download.is_finished());
        for _ in 0..3 {
            advance(CLIENT_STALL * 2 / 3).await;
        }
        soon(download).await.unwrap();
        assert_eq!(portico.metric("errors_total{reason=\"client_timeout\"}"), 1);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_backend_that_never_answers() {
    let old = Scripted::start().await;
    let new = http2::Scripted::start().await;
    for (route, limit) in [(by_path("web", ""), BACKEND_SILENCE), (hurried_route(), RULE_TIMEOUT)] {
        for backend in [service("web", &[old.address]), http2_service("web", new.address)] {
            let portico = ClockedProxy::http(&[route.clone(), backend]).await;
            let mut stream = raw::send(portico.address, GET).await;
            assert_eq!(takes(limit, status(&mut stream)).await, "504");

            let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
            let response = client.get("/web").await.unwrap();
            assert_eq!(takes(limit, response).await.unwrap().status(), 504);
        }
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_backend_that_stops_in_its_body() {
    let web = Scripted::start().await;
    let portico = ClockedProxy::http(&[app(&[web.address])]).await;
    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let response = client.get("/").await.unwrap();
    let (mut backend, _) = web.accept().await;
    backend.write_all(ENDLESS_RESPONSE.as_bytes()).await.unwrap();
    advance(BACKEND_SILENCE / 2).await;
    backend.write_all(b"x").await.unwrap();
    assert!(takes(BACKEND_SILENCE, http2::read_response(response)).await.is_err());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_backend_that_gives_an_upload_no_window() {
    let web = http2::Scripted::start().await;
    for (route, limit) in [(by_path("web", ""), BACKEND_SILENCE), (hurried_route(), RULE_TIMEOUT)] {
        let portico = ClockedProxy::http(&[route, http2_service("web", web.address)]).await;
        let (mut from, mut to) = raw::send(portico.address, ENDLESS_POST).await.into_split();
        tokio::spawn(async move { flood(&mut to).await });
        let _unread = web.accept().await;
        let mut start = [0; 12];
        takes(limit, from.read_exact(&mut start)).await.unwrap();
        assert_eq!(&start, b"HTTP/1.1 504");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_client_that_resets_behind_a_stuck_upload() {
    let web = http2::Scripted::start().await;
    let portico = ClockedProxy::http(&[http2_app(web.address)]).await;
    let mut client = raw::send(portico.address, ENDLESS_POST).await;
    client.set_zero_linger().unwrap();
    let flooding = tokio::spawn(async move { flood(&mut client).await });
    let mut call = web.accept().await;
    settle().await;
    flooding.abort();
    let reset = poll_fn(|cx| call.respond.poll_reset(cx));
    takes(HALF_CLOSE_CHECK, reset).await.unwrap();
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_backend_that_never_finishes_its_handshake() {
    let mute = Scripted::start().await;
    for (route, limit) in [(by_path("web", ""), CONNECT_TIMEOUT), (hurried_route(), RULE_TIMEOUT)] {
        let portico = ClockedProxy::http(&[route, http2_service("web", mute.address)]).await;
        let mut first = raw::send(portico.address, GET).await;
        // It waits for the first one's handshake.
        let mut second = raw::send(portico.address, GET).await;
        let both = async { [status(&mut first).await, status(&mut second).await] };
        assert_eq!(takes(limit, both).await, ["504", "504"]);
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_request_that_waits_its_turn() {
    let web = Scripted::start().await;
    let one_at_a_time = policy("BackendPolicy", "one", "Service/web", "limits: {connections: 1}");
    let slow = http_route("slow", &format!("{{{}}}", to("web")));
    for (route, limit) in [(by_path("web", ""), PENDING_TIMEOUT), (hurried_route(), RULE_TIMEOUT)] {
        let backend = service("web", &[web.address]);
        let portico = ClockedProxy::http(&[route, slow.clone(), backend, one_at_a_time.clone()]).await;
        let _first = raw::send(portico.address, "GET /slow HTTP/1.1\r\nhost: a\r\n\r\n").await;
        let _unanswered = web.accept().await;
        let mut second = raw::send(portico.address, GET).await;
        assert_eq!(takes(limit, status(&mut second)).await, "503");
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_rules_timeout_covers_a_stalled_upload() {
    let web = Backend::start("web").await;
    let portico = ClockedProxy::http(&[hurried_route(), service("web", &[web.address])]).await;
    let mut stream = raw::send(portico.address, HALF_A_POST).await;
    assert_eq!(takes(RULE_TIMEOUT, status(&mut stream)).await, "504");
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_tcp_connection_with_no_traffic() {
    let web = Scripted::start().await;
    let portico = ClockedProxy::start(&[
        gateway("{name: tcp, protocol: TCP, port: $PORT}", ""),
        route("TCPRoute", "app", &format!("rules: [{{{}}}]", to("web"))),
        service("web", &[web.address]),
    ])
    .await;
    let mut client = raw::send(portico.address, GET).await;
    let (mut backend, _) = web.accept().await;
    advance(STREAM_IDLE / 2).await;
    backend.write_all(b"x").await.unwrap();
    takes(STREAM_IDLE, until_closed(&mut client)).await;
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_pooled_http2_connection_that_has_gone_silent_is_replaced() {
    let web = http2::Scripted::start().await;
    let (freeze, frozen) = tokio::sync::watch::channel(false);
    let real = web.address;
    // Its kernel goes on acknowledging, as that of a hung process does.
    let relay = raw::serve(move |mut stream, earlier| {
        let mut frozen = frozen.clone();
        async move {
            let mut onward = TcpStream::connect(real).await.unwrap();
            onward.set_nodelay(true).unwrap();
            tokio::select! {
                _ = tokio::io::copy_bidirectional(&mut stream, &mut onward) => {}
                _ = frozen.changed(), if earlier == 0 => std::future::pending().await,
            }
        }
    });
    let portico = ClockedProxy::http(&[http2_app(relay.await)]).await;
    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let response = client.get("/").await.unwrap();
    web.accept().await.answer("first");
    assert_eq!(http2::read_response(response).await.unwrap().1, b"first");

    freeze.send_replace(true);
    settle().await;
    let _lost = client.get("/").await.unwrap();
    advance(Duration::from_millis(2200)).await;
    let _response = client.get("/").await.unwrap();
    assert_eq!(web.accept().await.connection, 1);
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_backend_that_is_only_slow_keeps_its_http2_connection() {
    let web = http2::Scripted::start().await;
    let portico = ClockedProxy::http(&[http2_app(web.address)]).await;
    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let _slow = client.get("/").await.unwrap();
    let mut call = web.accept().await;
    for _ in 0..5 {
        advance(Duration::from_millis(1100)).await;
    }
    let (_response, mut upload) = client.post("/").await.unwrap();
    upload.send_data(Bytes::new(), true).unwrap();
    assert_eq!(web.accept().await.connection, 0);
    assert!(futures::poll!(poll_fn(|cx| call.respond.poll_reset(cx))).is_pending());
}
