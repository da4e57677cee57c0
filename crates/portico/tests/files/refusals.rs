//! What a parser refuses reaches no backend, and does reach the log and the metrics.

use portico_testkit::{
    backend::Backend,
    client::{Client, get},
    manifests::*,
    raw::{self, Scripted},
};
use tokio::io::AsyncWriteExt;

use crate::harness::{HTTP, Portico, app, free_port};

fn logging(more: &str) -> String {
    policy(
        "GatewayPolicy",
        "log",
        "Gateway/edge",
        &format!("accessLog: {{}}, {more}"),
    )
}

async fn errors(portico: &Portico, reason: &str) -> u64 {
    portico.metric(&format!("errors_total{{reason=\"{reason}\"}}")).await
}

#[tokio::test]
async fn each_refusal_of_an_http1_head_has_its_reason() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[app(&[web.address]), logging("")]).await;
    let with_fields = |fields: &str| format!("POST /path HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n");
    let with_target = |target: &str| format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n");
    for (request, status, reason) in [
        (with_target("/a b"), 400, "invalid_request_line"),
        (with_target("/a\tb"), 400, "invalid_request_line"),
        (with_target("/a\x7f"), 400, "invalid_request_line"),
        (with_target("/?a\0"), 400, "invalid_request_line"),
        ("GET / HTTP/1.1\rHost: a\r\r".into(), 400, "invalid_request_line"),
        (with_target(&format!("/{}", "a".repeat(70_000))), 414, "target_too_long"),
        (with_fields("A : b"), 400, "invalid_header"),
        (with_fields("A: b\r\n c"), 400, "invalid_header"),
        (with_fields("A: b\rc"), 400, "invalid_header"),
        (
            with_fields(&format!("Cookie: {}", "a".repeat(70_000))),
            431,
            "head_too_large",
        ),
        (
            with_fields("Content-Length: 0\r\nContent-Length: 0"),
            400,
            "ambiguous_framing",
        ),
        (with_fields("Content-Length: 0, 0"), 400, "ambiguous_framing"),
        (
            with_fields("Content-Length: 99999999999999999999"),
            400,
            "ambiguous_framing",
        ),
        (
            "POST / HTTP/1.0\r\nTransfer-Encoding: chunked\r\n\r\n".into(),
            400,
            "ambiguous_framing",
        ),
    ] {
        let before = errors(&portico, reason).await;
        let answer = raw::exchange(portico.address, request.clone() + "GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        assert!(
            answer[9..].starts_with(&status.to_string()) && answer.ends_with(&format!("{reason}\n")),
            "{answer}"
        );
        assert!(
            answer.matches("HTTP/1.").count() == 1 && answer.contains("connection: close"),
            "{answer}"
        );
        portico
            .expect(&format!(r#""status":{status},"reason":"{reason}""#))
            .await;
        assert_eq!(errors(&portico, reason).await, before + 1, "{request:.60?}");
    }
    assert_eq!(web.hits(), 0);
    // As much is told of a request as could be read.
    portico
        .has_said(r#""path":"/path","protocol":"HTTP/1.1","status":431"#)
        .await;
}

#[tokio::test]
async fn a_body_that_goes_wrong_never_looks_complete_to_the_backend() {
    let backend = Scripted::start().await;
    let mut portico = Portico::http(&[app(&[backend.address]), logging("")]).await;
    for (rest, reason) in [
        ("x\r\n\r\n", "invalid_chunk"),
        ("0x0\r\n\r\n", "invalid_chunk"),
        ("0\n\n", "invalid_chunk"),
        ("1\r\nabc\r\n0\r\n\r\n", "invalid_chunk"),
        ("0\r\nA : b\r\n\r\n", "invalid_header"),
    ] {
        let start = "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n";
        let mut client = raw::send(portico.address, start).await;
        let (mut server, _) = backend.accept().await;
        client.write_all(rest.as_bytes()).await.unwrap();
        let answer = raw::read_rest(&mut client).await;
        assert!(
            answer.starts_with("HTTP/1.1 400") && answer.contains("connection: close"),
            "{answer}"
        );
        assert!(!raw::read_rest(&mut server).await.contains("0\r\n"), "{rest:?}");
        portico.expect(&format!(r#""status":400,"reason":"{reason}""#)).await;
    }
}

#[tokio::test]
async fn what_h2_refuses_by_itself_is_told_too() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[app(&[web.address]), logging("")]).await;
    let mut client = Client::http2(portico.address).await;
    assert_eq!(
        client.send(get("/").header("cookie", "c".repeat(70_000))).await.status,
        431
    );
    portico.expect(r#""status":431,"reason":"head_too_large""#).await;
    assert_eq!(client.outcome("/").await, "web");

    let frame = |kind: u8, flags: u8, stream: u32, payload: &[u8]| {
        [
            &(payload.len() as u32).to_be_bytes()[1..],
            &[kind, flags],
            &stream.to_be_bytes(),
            payload,
        ]
        .concat()
    };
    let preface = [&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(4, 0, 0, b"")].concat();
    let path_with_a_space = frame(1, 5, 1, b"\x82\x86\x04\x04/a b\x01\x01a");
    let data_for_no_stream = frame(0, 0, 0, b"a");
    let broken_preface = b"PRI * HTTP/2.0\r\n\r\nXX\r\n\r\n".to_vec();
    for bytes in [
        [&preface[..], &path_with_a_space].concat(),
        [preface, data_for_no_stream].concat(),
        broken_preface,
    ] {
        let _client = raw::send(portico.address, bytes).await;
        portico.expect(r#""reason":"invalid_http2""#).await;
    }
    assert_eq!(
        (
            errors(&portico, "head_too_large").await,
            errors(&portico, "invalid_http2").await
        ),
        (1, 3)
    );
}

#[tokio::test]
async fn so_are_a_bad_handshake_a_bad_proxy_header_and_a_head_that_never_ends() {
    let tls_port = free_port();
    let listeners = gateway(
        &format!("{HTTP}, {{name: tls, protocol: TLS, port: {tls_port}, tls: {{mode: Passthrough}}}}"),
        "",
    );
    let mut portico = Portico::start(&[listeners.clone(), logging("timeouts: {header: 1s}")]).await;
    raw::exchange((portico.address.ip(), tls_port).into(), "GET / HTTP/1.1\r\n\r\n").await;
    portico.expect(r#""reason":"invalid_tls_handshake""#).await;
    assert_eq!(raw::exchange(portico.address, "GET /cut HTTP/1.1\r\nHost").await, "");
    portico.expect(r#""path":"/cut""#).await;

    portico
        .edit(&[
            listeners,
            logging("clientAddress: {source: ProxyProtocol, trustedCIDRs: [127.0.0.1]}"),
        ])
        .await;
    raw::exchange(portico.address, "GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
    portico.expect(r#""reason":"invalid_proxy_header""#).await;
    for reason in ["invalid_tls_handshake", "client_timeout", "invalid_proxy_header"] {
        assert_eq!(errors(&portico, reason).await, 1, "{reason}");
    }
}
