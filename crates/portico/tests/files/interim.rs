//! Interim responses, and `Expect: 100-continue`.

use std::{future::poll_fn, net::SocketAddr};

use bytes::Bytes;
use h2::{SendStream, client::ResponseFuture};
use http::{Response, request::Builder};
use portico_testkit::{
    backend::Backend,
    client::{get, request},
    manifests::*,
    raw::{self, Scripted},
    soon,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::harness::{Portico, app};

const HINT: &str = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>; rel=preload\r\n\r\n";
const CONTINUE: &str = "HTTP/1.1 100 Continue\r\n\r\n";
const OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 0\r\n\r\n";
const UPLOAD: &str = "PUT / HTTP/1.1\r\nHost: a\r\nExpect: 100-Continue\r\nContent-Length: 4\r\n\r\n";

/// hyper's client hides interim responses, and h2's does not.
async fn start_http2(address: SocketAddr, request: Builder, is_end: bool) -> (ResponseFuture, SendStream<Bytes>) {
    let (sender, connection) = h2::client::handshake(TcpStream::connect(address).await.unwrap())
        .await
        .unwrap();
    tokio::spawn(connection);
    sender
        .ready()
        .await
        .unwrap()
        .send_request(request.body(()).unwrap(), is_end)
        .unwrap()
}

async fn next_interim(response: &mut ResponseFuture) -> Option<Response<()>> {
    soon(poll_fn(|cx| response.poll_informational(cx)))
        .await
        .map(Result::unwrap)
}

fn http2_upload() -> Builder {
    request("PUT", "/")
        .header("expect", "100-continue")
        .header("content-length", 4)
}

async fn next_head(stream: &mut TcpStream) -> String {
    soon(raw::read_head(stream)).await.unwrap()
}

#[tokio::test]
async fn hints_reach_the_client_before_the_response_is_ready() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;

    let mut client = raw::send(portico.address, "GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    let (mut server, _) = backend.accept().await;
    // A 100 that nobody asked for is dropped.
    server
        .write_all([HINT, CONTINUE, HINT].concat().as_bytes())
        .await
        .unwrap();
    assert_eq!([next_head(&mut client).await, next_head(&mut client).await], [HINT; 2]);
    server.write_all(OK.as_bytes()).await.unwrap();
    assert!(next_head(&mut client).await.starts_with("HTTP/1.1 200"));

    let (mut response, _) = start_http2(portico.address, get("/"), true).await;
    let (mut server, _) = backend.accept().await;
    server.write_all(HINT.as_bytes()).await.unwrap();
    assert_eq!(
        next_interim(&mut response).await.unwrap().headers()["link"],
        "</a.css>; rel=preload"
    );
    server.write_all(OK.as_bytes()).await.unwrap();
    assert_eq!(soon(response).await.unwrap().status(), 200);

    // HTTP/1.0 has no interim responses.
    let mut client = raw::send(portico.address, "GET / HTTP/1.0\r\n\r\n").await;
    backend.answer([HINT, OK].concat()).await;
    assert!(next_head(&mut client).await.starts_with("HTTP/1.0 200"));
}

#[tokio::test]
async fn an_http2_backend_sends_hints_and_answers_an_expectation() {
    let backend = raw::serve(async |stream, _| {
        let mut connection = h2::server::handshake(stream).await.ok()?;
        let (request, mut respond) = connection.accept().await?.ok()?;
        tokio::spawn(async move { connection.accept().await });
        assert_eq!(request.headers()["expect"], "100-continue");
        for status in [103, 100] {
            respond
                .send_informational(Response::builder().status(status).body(()).ok()?)
                .ok()?;
        }
        assert_eq!(request.into_body().data().await?.ok()?, "data");
        respond.send_response(Response::new(()), true).ok()
    });
    let route = http_route("app", &format!("{{{}}}", to("web")));
    let portico = Portico::http(&[
        route,
        service_with("web", "appProtocol: kubernetes.io/h2c", &[backend.await]),
    ])
    .await;
    let mut client = raw::send(portico.address, UPLOAD).await;
    assert!(next_head(&mut client).await.starts_with("HTTP/1.1 103"));
    assert_eq!(next_head(&mut client).await, CONTINUE);
    client.write_all(b"data").await.unwrap();
    assert!(next_head(&mut client).await.starts_with("HTTP/1.1 200"));
}

#[tokio::test]
async fn an_upload_that_the_backend_or_the_proxy_turns_away_is_never_asked_for() {
    let backend = Scripted::start().await;
    let limit = policy("FilterPolicy", "limit", "HTTPRoute/app", "bodyLimit: {maxBytes: 10}");
    let portico = Portico::http(&[app(&[backend.address]), limit]).await;
    let refusal = "HTTP/1.1 307 Elsewhere\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n";

    let mut client = raw::send(portico.address, UPLOAD).await;
    assert!(backend.answer(refusal).await.contains("Expect: 100-continue"));
    let head = next_head(&mut client).await;
    // Whether the body would still come is not known, so the connection cannot go on.
    assert!(
        head.starts_with("HTTP/1.1 307") && head.contains("connection: close"),
        "{head}"
    );

    let (mut response, _upload) = start_http2(portico.address, http2_upload(), false).await;
    assert!(backend.answer(refusal).await.contains("expect: 100-continue"));
    assert!(next_interim(&mut response).await.is_none());
    assert_eq!(soon(response).await.unwrap().status(), 307);

    let mut client = raw::send(portico.address, UPLOAD.replace("Length: 4", "Length: 11")).await;
    assert!(next_head(&mut client).await.starts_with("HTTP/1.1 413"));
}

#[tokio::test]
async fn a_client_is_told_once_to_go_on_whether_or_not_the_backend_ever_says_so() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    let take_upload = async |server: &mut TcpStream, then: &str| {
        let mut body = [0; 4];
        soon(server.read_exact(&mut body)).await.unwrap();
        assert_eq!(&body, b"data");
        server.write_all([then, OK].concat().as_bytes()).await.unwrap();
    };
    // The second backend's 100 comes only after the proxy's own.
    for (at_once, after_the_body) in [(CONTINUE, ""), ("", CONTINUE)] {
        let mut client = raw::send(portico.address, UPLOAD).await;
        let (mut server, _) = backend.accept().await;
        server.write_all(at_once.as_bytes()).await.unwrap();
        assert_eq!(next_head(&mut client).await, CONTINUE);
        client.write_all(b"data").await.unwrap();
        take_upload(&mut server, after_the_body).await;
        assert!(next_head(&mut client).await.starts_with("HTTP/1.1 200"));

        let (mut response, mut upload) = start_http2(portico.address, http2_upload(), false).await;
        let (mut server, _) = backend.accept().await;
        server.write_all(at_once.as_bytes()).await.unwrap();
        assert_eq!(next_interim(&mut response).await.unwrap().status(), 100);
        upload.send_data("data".into(), true).unwrap();
        take_upload(&mut server, after_the_body).await;
        assert!(next_interim(&mut response).await.is_none());
        assert_eq!(soon(response).await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn the_proxy_asks_for_a_body_that_an_authorization_server_needs() {
    let auth = Backend::start("auth").await;
    let backend = Scripted::start().await;
    let filter = "{type: ExternalAuth, externalAuth: {backendRef: {name: auth, port: 80}, protocol: HTTP, http: {}, forwardBody: {maxSize: 10}}}";
    let portico = Portico::http(&[
        http_route("app", &format!("{{filters: [{filter}], {}}}", to("web"))),
        service("auth", &[auth.address]),
        service("web", &[backend.address]),
    ])
    .await;
    let mut client = raw::send(portico.address, UPLOAD).await;
    assert_eq!(next_head(&mut client).await, CONTINUE);
    client.write_all(b"data").await.unwrap();
    assert_eq!(auth.last().await.body, "data");
    assert!(!backend.accept().await.1.contains("Expect"));
}

#[tokio::test]
async fn hints_past_their_limit_are_left_out() {
    let web = Scripted::start().await;
    let portico = Portico::http(&[app(&[web.address])]).await;
    let hint = format!("HTTP/1.1 103 Early Hints\r\nlink: {}\r\n\r\n", "x".repeat(30_000));
    let (received, _) = tokio::join!(
        raw::exchange(
            portico.address,
            "GET / HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n"
        ),
        web.answer(hint.repeat(10) + "HTTP/1.1 204 No Content\r\n\r\n")
    );
    assert_eq!(received.matches("HTTP/1.1 103").count(), 2);
    assert!(received.contains("HTTP/1.1 204"));
}
