//! What real clients send and real backends answer, which must pass as it is or be mended.

use std::io::ErrorKind;

use portico_testkit::{
    backend::Backend,
    client::{Client, get},
    manifests::*,
    raw::{self, Scripted},
    soon,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Portico, app, on_files};

const OK: &str = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok";

const ODD_TARGETS: [&[u8]; 7] = [
    b"/v/{\"a\":\"b\"}",
    b"/find?q={\"a\":1}&n>5",
    b"/<logs-{now}>/_doc",
    b"/a`b|c^d\\e[f]",
    "/café?q=naïve".as_bytes(),
    b"/caf\xe9?q=na\xefve",
    b"/a?100%",
];

fn request_for(target: &[u8]) -> Vec<u8> {
    [b"GET ", target, b" HTTP/1.1\r\nHost: a\r\nConnection: close\r\n\r\n"].concat()
}

#[tokio::test]
async fn targets_reach_an_http1_backend_as_they_were_typed() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    for target in ODD_TARGETS {
        let mut client = raw::send(portico.address, request_for(target)).await;
        let head = backend.answer(OK).await;
        assert!(
            head.starts_with(&format!("GET {} HTTP/1.1", target.escape_ascii())),
            "{head}"
        );
        assert!(raw::read_rest(&mut client).await.ends_with("\r\n\r\nok"));
    }
}

#[tokio::test]
async fn what_http2_cannot_carry_is_escaped_or_refused() {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        http_route("app", &format!("{{{}}}", to("web"))),
        service_with("web", "appProtocol: kubernetes.io/h2c", &[web.address]),
        policy(
            "GatewayPolicy",
            "large",
            "Gateway/edge",
            "limits: {headerBytes: 1000000}",
        ),
    ])
    .await;
    for (sent, carried) in [
        (&b"/<a>`?q=\"b\""[..], "/%3Ca%3E%60?q=%22b%22"),
        (b"/caf\xe9", "/caf%E9"),
        ("/é{}".as_bytes(), "/é{}"),
    ] {
        assert!(
            raw::exchange(portico.address, request_for(sent))
                .await
                .starts_with("HTTP/1.1 200")
        );
        assert_eq!(web.last().await.target, carried);
    }
    let long = raw::exchange(
        portico.address,
        request_for(format!("/{}", "<".repeat(30_000)).as_bytes()),
    )
    .await;
    let many = raw::exchange(
        portico.address,
        format!("GET / HTTP/1.0\r\n{}\r\n", "a: 1\r\n".repeat(40_000)),
    )
    .await;
    assert_eq!(
        (&long[..12], &many[..12], web.hits()),
        ("HTTP/1.1 414", "HTTP/1.0 431", 3)
    );
}

#[tokio::test]
async fn a_byte_that_is_not_utf8_does_not_step_around_a_pattern_or_break_a_rewrite() {
    let backend = Scripted::start().await;
    let strip = "{type: URLRewrite, urlRewrite: {path: {type: ReplacePrefixMatch, replacePrefixMatch: /new}}}";
    let portico = Portico::http(&[
        app(&[backend.address]),
        http_route(
            "admin",
            "{matches: [{path: {type: RegularExpression, value: '/admin/.*'}}]}",
        ),
        policy(
            "FilterPolicy",
            "closed",
            "HTTPRoute/admin",
            "directResponse: {status: 403}",
        ),
        http_route(
            "old",
            &format!(
                "{{matches: [{{path: {{value: /old}}}}], filters: [{strip}], {}}}",
                to("web")
            ),
        ),
    ])
    .await;
    for guarded in [&b"/admin/\xe9"[..], b"/\xe9/../admin/a"] {
        assert!(
            raw::exchange(portico.address, request_for(guarded))
                .await
                .starts_with("HTTP/1.1 403")
        );
    }
    let _client = raw::send(portico.address, request_for(b"/old/caf\xe9?\xff")).await;
    assert!(backend.answer(OK).await.starts_with(r"GET /new/caf\xe9?\xff HTTP/1.1"));
}

#[tokio::test]
async fn explain_takes_the_targets_that_the_proxy_does() {
    let manifests = [gateway(crate::harness::HTTP, ""), app(&[([127, 0, 0, 1], 9).into()])];
    let (code, output) = on_files("explain", &[&manifests], &["--url=http://a:8080/<b>?q=\"c\""]).await;
    assert!(code == Some(0) && output.contains("GET /<b>?q=\"c\""), "{output}");
}

#[tokio::test]
async fn an_asterisk_is_routed_as_the_root_and_an_absolute_target_overrules_the_host() {
    let backend = Scripted::start().await;
    let shop = route(
        "HTTPRoute",
        "shop",
        &format!("hostnames: [shop.test], rules: [{{{}}}]", to("web")),
    );
    let portico = Portico::http(&[shop, service("web", &[backend.address])]).await;
    for (sent, line, host) in [
        (
            "OPTIONS * HTTP/1.1\r\nHost: shop.test",
            "OPTIONS * HTTP/1.1",
            "shop.test",
        ),
        (
            "GET http://shop.test:80/a?b HTTP/1.1\r\nHost: other.test",
            "GET /a?b HTTP/1.1",
            "shop.test:80",
        ),
        (
            "GET HTTP://shop.test?b HTTP/1.1\r\nHost: shop.test",
            "GET /?b HTTP/1.1",
            "shop.test",
        ),
    ] {
        let _client = raw::send(portico.address, format!("{sent}\r\n\r\n")).await;
        let head = backend.answer(OK).await;
        assert!(
            head.starts_with(line) && head.contains(&format!(r"\nHost: {host}\r")),
            "{head}"
        );
        assert!(!head.contains("other.test"), "{head}");
    }
    for (sent, status) in [
        ("GET *", "400"),
        ("GET http://user@shop.test/", "400"),
        ("GET http://other.test/", "404"),
    ] {
        let request = format!("{sent} HTTP/1.1\r\nHost: shop.test\r\nConnection: close\r\n\r\n");
        assert_eq!(&raw::exchange(portico.address, request).await[9..12], status, "{sent}");
    }
}

#[tokio::test]
async fn names_keep_their_case_and_fields_their_order_however_many_there_are() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    let many: String = (0..3000).map(|number| format!("X-{number}: {number}\r\n")).collect();
    let request = format!(
        "POST / HTTP/1.1\r\nHOST: a\r\nSOAPAction: go\r\n{many}X-Forwarded-FOR: 192.0.2.1\r\nContent-length: 0\r\nConnection: close\r\n\r\n"
    );
    let mut client = raw::send(portico.address, request).await;
    let response = format!(
        "HTTP/1.1 200 All Good\r\nX-Device-ID: 7\r\n{many}Transfer-Encoding: chunked\r\n\r\n0\r\nX-Sum: 1\r\n\r\n"
    );
    let head = backend.answer(response).await;
    let escaped = many.escape_default();
    assert!(head.starts_with(&format!(r"POST / HTTP/1.1\r\nHOST: a\r\nSOAPAction: go\r\n{escaped}")));
    assert!(head.contains("X-Forwarded-FOR: 192.0.2.1, 127.0.0.1") && head.contains("Content-length: 0"));
    let reply = raw::read_rest(&mut client).await;
    assert!(reply.starts_with(&format!("HTTP/1.1 200 All Good\r\nX-Device-ID: 7\r\n{many}")));
    assert!(reply.contains("Transfer-Encoding: chunked") && reply.ends_with("0\r\nX-Sum: 1\r\n\r\n"));
}

#[tokio::test]
async fn an_untidy_reply_is_mended_for_clients_of_either_version() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    for (untidy, status, body) in [
        (
            "HTTP/1.1 200 OK\r\nX-A : b c\r\nContent-Length : 2\r\n\r\nok",
            200,
            "ok",
        ),
        (
            "HTTP/1.1 200 OK\r\nX-A: b\r\n\t c\r\nContent-Length: 2\r\n\r\nok",
            200,
            "ok",
        ),
        ("HTTP/1.1  200  OK\nX-A:b c \nContent-Length: 2\n\nok", 200, "ok"),
        (
            "\r\nHTTP/1.1 200\r\nX-A: b c\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok",
            200,
            "ok",
        ),
        (
            "HTTP/1.1 200 OK\r\nX-A: b c\r\nContent-Length: 2, 2\r\n\r\nok and more",
            200,
            "ok",
        ),
        (
            "HTTP/1.0 200 OK\r\nX-A: b c\r\nTransfer-Encoding: identity\r\n\r\nok",
            200,
            "ok",
        ),
        (
            "HTTP/1.1 204 No Content\r\nX-A: b c\r\nContent-Length: 2\r\n\r\nok",
            204,
            "",
        ),
        (
            "HTTP/1.1 304 Not Modified\r\nX-A: b c\r\nContent-Length: 2\r\n\r\n",
            304,
            "",
        ),
        (
            "HTTP/1.1 304 Not Modified\r\nX-A: b c\r\nTransfer-Encoding: chunked\r\n\r\n",
            304,
            "",
        ),
    ] {
        for is_http2 in [false, true] {
            let mut client = Client::connect(portico.address, is_http2).await.unwrap();
            // It says so, since it closes after each reply.
            let closing = untidy.replacen("X-A", "Connection: close\r\nX-A", 1);
            let (reply, _) = tokio::join!(client.send(get("/")), backend.answer(closing));
            assert_eq!(
                (reply.status, reply.header("x-a"), &*reply.body),
                (status, "b c", body.as_bytes()),
                "{untidy:?}"
            );
            assert!(reply.headers.get_all("content-length").iter().count() <= usize::from(status != 204));
        }
    }
}

#[tokio::test]
async fn a_folded_field_keeps_its_case_and_its_place() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    let mut client = raw::send(portico.address, request_for(b"/")).await;
    backend
        .answer("HTTP/1.1 204 OK\r\nSet-Cookie: a=1;\r\n\t Secure\r\nX-Empty:\r\n \r\nSet-Cookie: a=2\r\n\r\n")
        .await;
    let reply = raw::read_rest(&mut client).await;
    assert!(
        reply.contains("Set-Cookie: a=1; Secure\r\nX-Empty: \r\nSet-Cookie: a=2\r\n"),
        "{reply}"
    );
}

#[tokio::test]
async fn a_client_that_closes_its_sending_side_gets_its_reply_however_late() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    for request in [
        "GET / HTTP/1.0\r\n\r\n",
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 0\r\n\r\n",
    ] {
        for is_late in [false, true] {
            let mut client = raw::send(portico.address, request).await;
            client.shutdown().await.unwrap();
            let (mut server, _) = backend.accept().await;
            if is_late {
                // The proxy sends a first byte ahead, to find out whether the client is still there.
                soon(client.peek(&mut [0])).await.unwrap();
            }
            server.write_all(OK.as_bytes()).await.unwrap();
            let reply = raw::read_rest(&mut client).await;
            assert!(
                reply.starts_with("HTTP/1.") && reply[8..].starts_with(" 200 OK") && reply.ends_with("ok"),
                "{reply}"
            );
        }
    }
}

#[tokio::test]
async fn a_silent_stream_goes_on_for_a_half_closed_client_and_ends_for_one_that_left() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    let open_stream = async || {
        let mut client = raw::send(portico.address, "GET / HTTP/1.1\r\nHost: a\r\n\r\n").await;
        let (mut server, _) = backend.accept().await;
        server
            .write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n")
            .await
            .unwrap();
        soon(raw::read_head(&mut client)).await.unwrap();
        (client, server)
    };
    let (client, mut server) = open_stream().await;
    drop(client);
    assert_eq!(soon(server.read(&mut [0])).await.unwrap(), 0);

    let (mut client, mut server) = open_stream().await;
    client.shutdown().await.unwrap();
    soon(client.peek(&mut [0])).await.unwrap();
    server.write_all(b"2\r\nok\r\n0\r\n\r\n").await.unwrap();
    assert_eq!(raw::read_rest(&mut client).await, "02\r\nok\r\n0\r\n\r\n");
}

#[tokio::test]
async fn an_empty_line_after_a_request_does_not_hide_that_its_client_left() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    let client = raw::send(portico.address, "GET / HTTP/1.1\r\nHost: a\r\n\r\n\r\n").await;
    let (mut server, _) = backend.accept().await;
    drop(client);
    assert_eq!(soon(server.read(&mut [0])).await.unwrap(), 0);
}

#[tokio::test]
async fn an_http10_client_can_tell_that_a_reply_of_no_length_was_cut() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address])]).await;
    for (end, expected) in [("0\r\n\r\n", None), ("", Some(ErrorKind::ConnectionReset))] {
        let mut client = raw::send(portico.address, "GET / HTTP/1.0\r\n\r\n").await;
        let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nTransfer-Encoding: chunked";
        backend.answer(format!("{head}\r\n\r\n2\r\nok\r\n{end}")).await;
        let outcome = soon(client.read_to_end(&mut Vec::new())).await;
        assert_eq!(outcome.err().map(|error| error.kind()), expected);
    }
}

#[tokio::test]
async fn a_connection_outlives_a_small_body_that_nobody_read_and_http10_may_keep_its_own() {
    let portico = Portico::http(&[]).await;
    let mut client = raw::send(
        portico.address,
        "POST / HTTP/1.0\r\nConnection: Keep-Alive\r\nContent-Length: 5\r\n\r\n",
    )
    .await;
    let head = soon(raw::read_head(&mut client)).await.unwrap();
    assert!(
        head.starts_with("HTTP/1.0 404") && head.contains("connection: keep-alive"),
        "{head}"
    );
    client.write_all(b"GET /GET / HTTP/1.0\r\n\r\n").await.unwrap();
    assert_eq!(raw::read_rest(&mut client).await.matches("HTTP/1.0 404").count(), 1);
    assert_eq!(portico.metric("errors_total{reason=\"no_route\"}").await, 2);
}
