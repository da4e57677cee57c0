//! A cut looks like a cut, and the rest arrives whole.

use std::io::ErrorKind;

use bytes::Bytes;
use h2::Reason;
use http::Response;
use portico_testkit::{
    backend::Backend,
    client::{Body, Client, Reply, get},
    http2::{self, Connection, DEFAULT_WINDOW},
    manifests::*,
    raw::{self, Scripted},
    soon,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{
    clock::{ClockedProxy, advance},
    harness::{Portico, app, http2_app},
};

/// More than the buffers on the way can hold.
const LARGE: usize = 16 << 20;

fn reset(stream: TcpStream) {
    stream.set_zero_linger().unwrap();
}

async fn was_reset(stream: &mut TcpStream) -> bool {
    let read = soon(stream.read_to_end(&mut Vec::new())).await;
    read.is_err_and(|error| error.kind() == ErrorKind::ConnectionReset)
}

#[tokio::test]
async fn a_response_that_an_http2_backend_resets_is_cut_whatever_the_code() {
    let web = http2::Scripted::start().await;
    let portico = Portico::http(&[http2_app(web.address)]).await;
    for reason in [Reason::NO_ERROR, Reason::CANCEL, Reason::REFUSED_STREAM] {
        for is_http2 in [false, true] {
            let mut client = Client::connect(portico.address, is_http2).await.unwrap();
            let (response, mut stream) = tokio::join!(client.start(get("/"), Body::empty()), async {
                let mut stream = web.accept().await.begin_response().unwrap();
                stream.send_data("part".into(), false).unwrap();
                stream
            });
            stream.send_reset(reason);
            let read = soon(Reply::read(response.unwrap())).await;
            assert!(read.is_err(), "{reason:?}, {is_http2}: {read:?}");
        }
    }
}

#[tokio::test]
async fn an_upload_that_its_client_resets_is_cut() {
    let web = http2::Scripted::start().await;
    let portico = Portico::http(&[http2_app(web.address)]).await;
    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    for reason in [Reason::NO_ERROR, Reason::CANCEL] {
        let (_response, mut upload) = client.post("/").await.unwrap();
        upload.send_data("part".into(), false).unwrap();
        let mut call = web.accept().await;
        upload.send_reset(reason);
        assert!(soon(http2::read_all(call.request.body_mut())).await.is_err());
    }
}

#[tokio::test]
async fn a_tcp_reset_is_passed_on_in_both_directions() {
    let web = Scripted::start().await;
    let portico = Portico::start(&[
        gateway("{name: tcp, protocol: TCP, port: $PORT}", ""),
        route("TCPRoute", "app", &format!("rules: [{{{}}}]", to("web"))),
        service("web", &[web.address]),
    ])
    .await;
    let mut client = raw::send(portico.address, "hello\r\n\r\n").await;
    reset(web.accept().await.0);
    assert!(was_reset(&mut client).await);

    let client = raw::send(portico.address, "hello\r\n\r\n").await;
    let (mut backend, _) = web.accept().await;
    reset(client);
    assert!(was_reset(&mut backend).await);
}

#[tokio::test]
async fn a_reset_does_not_end_a_response_that_has_no_length() {
    let web = Scripted::start().await;
    let portico = Portico::http(&[app(&[web.address])]).await;
    for is_http2 in [false, true] {
        let mut client = Client::connect(portico.address, is_http2).await.unwrap();
        let (response, backend) = tokio::join!(client.start(get("/"), Body::empty()), async {
            let (mut backend, _) = web.accept().await;
            backend.write_all(b"HTTP/1.1 200 OK\r\n\r\npart").await.unwrap();
            backend
        });
        reset(backend);
        assert!(soon(Reply::read(response.unwrap())).await.is_err());
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_drain_finishes_a_slow_http2_download() {
    const SIZE: usize = 10 * DEFAULT_WINDOW as usize;
    let web = Scripted::start().await;
    let portico = ClockedProxy::http(&[app(&[web.address])]).await;
    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    let response = client.get("/").await.unwrap();
    let (mut backend, _) = web.accept().await;
    let whole = format!("HTTP/1.1 200 OK\r\ncontent-length: {SIZE}\r\n\r\n{}", "x".repeat(SIZE));
    tokio::spawn(async move { backend.write_all(whole.as_bytes()).await });
    let mut body = response.await.unwrap().into_body();

    portico.proxy.begin_drain().await;
    let stopped = tokio::spawn(portico.proxy.stop(std::time::Duration::from_secs(3600)));
    let mut received = 0;
    while let Some(data) = soon(body.data()).await {
        let length = data.unwrap().len();
        received += length;
        assert!(received > SIZE - DEFAULT_WINDOW as usize || !stopped.is_finished());
        advance(std::time::Duration::from_secs(12)).await;
        body.flow_control().release_capacity(length).unwrap();
    }
    assert_eq!(received, SIZE);
    drop(client);
    assert!(soon(stopped).await.unwrap());
}

#[tokio::test]
async fn a_stopping_proxy_delivers_what_is_still_in_the_kernel() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[app(&[web.address])]).await;
    let client = Connection::open(portico.address, 2 * LARGE as u32).await.unwrap();
    let echo = portico_testkit::client::request("POST", "/").header("x-echo", 1);
    let (response, mut upload) = client.send(echo.body(()).unwrap(), false).await.unwrap();
    upload.send_data(vec![b'x'; LARGE].into(), true).unwrap();
    let mut body = soon(response).await.unwrap().into_body();
    portico.terminate();
    assert_eq!(soon(http2::read_all(&mut body)).await.unwrap().len(), LARGE);
    drop(client);
    assert!(portico.exits_cleanly().await);
}

#[tokio::test]
async fn an_upload_goes_on_after_an_early_answer() {
    let web = Scripted::start().await;
    let portico = Portico::http(&[app(&[web.address])]).await;
    let take_all = async || {
        let (mut backend, _) = web.accept().await;
        let early = b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n";
        backend.write_all(early).await.unwrap();
        soon(backend.read_exact(&mut vec![0; LARGE])).await.unwrap();
    };

    let head = format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {LARGE}\r\n\r\nx");
    tokio::join!(take_all(), async {
        let mut client = raw::send(portico.address, head).await;
        assert!(raw::read_head(&mut client).await.unwrap().starts_with("HTTP/1.1 202"));
        client.write_all(&vec![b'x'; LARGE - 1]).await.unwrap();
    });

    let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
    tokio::join!(take_all(), async {
        let (response, mut upload) = client.post("/").await.unwrap();
        upload.send_data("x".into(), false).unwrap();
        let response = response.await.unwrap();
        assert_eq!(response.status(), 202);
        http2::send_all(&mut upload, vec![b'x'; LARGE].into()).await.unwrap();
        upload.send_data(Bytes::new(), true).unwrap();
    });
}

#[tokio::test]
async fn a_client_may_finish_writing_before_it_reads_a_large_response() {
    let web = Scripted::start().await;
    let portico = Portico::http(&[app(&[web.address])]).await;
    let both_at_once = async || {
        let (mut backend, _) = web.accept().await;
        let (mut from, mut to) = backend.split();
        let response = format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {LARGE}\r\n\r\n{}",
            "x".repeat(LARGE)
        );
        let mut upload = vec![0; LARGE];
        tokio::try_join!(to.write_all(response.as_bytes()), from.read_exact(&mut upload)).unwrap();
        backend
    };

    let head = format!("POST / HTTP/1.1\r\nhost: a\r\ncontent-length: {LARGE}\r\n\r\n");
    let old = async {
        let mut client = raw::send(portico.address, head + &"x".repeat(LARGE)).await;
        raw::read_head(&mut client).await.unwrap();
        client.read_exact(&mut vec![0; LARGE]).await.unwrap();
    };
    soon(async { tokio::join!(both_at_once(), old) }).await;

    let new = async {
        let client = Connection::open(portico.address, DEFAULT_WINDOW).await.unwrap();
        let (response, mut upload) = client.post("/").await.unwrap();
        http2::send_all(&mut upload, vec![b'x'; LARGE].into()).await.unwrap();
        upload.send_data(Bytes::new(), true).unwrap();
        assert_eq!(http2::read_response(response).await.unwrap().1.len(), LARGE);
    };
    soon(async { tokio::join!(both_at_once(), new) }).await;
}

#[tokio::test]
async fn a_grpc_status_header_drops_no_body() {
    let web = http2::Scripted::start().await;
    let portico = Portico::http(&[http2_app(web.address)]).await;
    for is_http2 in [false, true] {
        let mut client = Client::connect(portico.address, is_http2).await.unwrap();
        let (reply, ()) = tokio::join!(client.send(get("/")), async {
            let head = Response::builder().status(404).header("grpc-status", 5);
            let mut call = web.accept().await;
            let mut stream = call.respond.send_response(head.body(()).unwrap(), false).unwrap();
            stream.send_data("{}".into(), true).unwrap();
        });
        assert_eq!((reply.status, &reply.body[..]), (404, &b"{}"[..]));
    }
}

#[tokio::test]
async fn chunk_extensions_have_no_total_limit() {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[app(&[web.address])]).await;
    let chunks = format!("1;chunk-signature={}\r\nx\r\n", "f".repeat(64)).repeat(5000);
    let head = "PUT / HTTP/1.1\r\nhost: a\r\nconnection: close\r\ntransfer-encoding: chunked\r\n\r\n";
    let response = raw::exchange(portico.address, format!("{head}{chunks}0\r\n\r\n")).await;
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
    assert_eq!(web.last().await.body.len(), 5000);
}
