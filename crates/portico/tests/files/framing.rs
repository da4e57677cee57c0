//! HTTP on the wire: what is refused, what is rewritten, and that bodies pass whole.

use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;
use http_body_util::BodyExt;
use portico_testkit::{
    backend::Backend,
    client::{Body, Client, Reply, get, request, streamed},
    manifests::*,
    raw, soon,
};
use tokio::io::AsyncWriteExt;

use crate::harness::{Portico, app};

async fn in_front_of(backend: std::net::SocketAddr, port_fields: &str) -> Portico {
    Portico::http(&[
        http_route("app", &format!("{{{}}}", to("web"))),
        service_with("web", port_fields, &[backend]),
    ])
    .await
}

#[tokio::test]
async fn ambiguous_requests_and_invalid_hosts_never_reach_a_backend() {
    let web = Backend::start("web").await;
    let portico = in_front_of(web.address, "").await;
    for fields in [
        "Host: a\r\nContent-Length: 5\r\nTransfer-Encoding: chunked",
        "Host: a\r\nTransfer-Encoding: chunked\r\ncontent-LENGTH: 5",
        "Host: a\r\nContent-Length: 5\r\nContent-Length: 6",
        "Host: a\r\nContent-Length: +5",
        "Host: a\r\nTransfer-Encoding: gzip, chunked",
        "Host: a\r\nTransfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
        "Host: a\r\nTransfer-Encoding: xchunked",
        "Host: a\r\nTransfer-Encoding : chunked",
        "Host: a\r\nX: folded\r\n line",
        "Accept: no-host",
        "Host: a\r\nHost: b",
        "Host: a b",
        "Host: user@a",
        "Host: a/b",
        "Host:",
    ] {
        let answer = raw::exchange(
            portico.address,
            format!("POST / HTTP/1.1\r\n{fields}\r\n\r\n0\r\n\r\nGET / HTTP/1.1\r\nHost: a\r\n\r\n"),
        )
        .await;
        assert!(
            answer.starts_with("HTTP/1.1 400") && answer.matches("HTTP/1.1").count() == 1,
            "{fields}: {answer}"
        );
    }
    assert!(
        raw::exchange(portico.address, "CONNECT a:1 HTTP/1.1\r\nHost: a:1\r\n\r\n")
            .await
            .starts_with("HTTP/1.1 405")
    );
    assert_eq!(web.hits(), 0);
}

#[tokio::test]
async fn each_request_of_a_pipeline_is_judged_by_its_own_head() {
    let web = Backend::start("web").await;
    let portico = in_front_of(web.address, "").await;
    let pipeline = [
        "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 21\r\n\r\ncontent-length: 1\r\n\r\n",
        "\r\nPOST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n13\r\ncontent-length: 1\r\n\r\n0\r\n\r\n",
        "GET http://a HTTP/1.1\nHost: a\n\n",
        "POST / HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
    ];
    let answer = raw::exchange(portico.address, pipeline.concat()).await;
    assert_eq!(
        answer
            .split("HTTP/1.1 ")
            .skip(1)
            .map(|rest| &rest[..3])
            .collect::<Vec<_>>(),
        ["200", "200", "200", "400"]
    );
    assert!(
        raw::exchange(portico.address, "GET / HTTP/1.0\r\n\r\n")
            .await
            .starts_with("HTTP/1.0 200")
    );
}

#[tokio::test]
async fn headers_may_be_large_in_both_directions_up_to_a_limit() {
    let web = Backend::start("web").await;
    let portico = in_front_of(web.address, "").await;
    for is_http2 in [false, true] {
        let mut client = Client::connect(portico.address, is_http2).await.unwrap();
        let reply = client
            .send(get("/").header("x-respond", format!("set-cookie={}", "c".repeat(60_000))))
            .await;
        assert_eq!(reply.header("set-cookie").len(), 60_000);
        assert_eq!(
            client.send(get("/").header("cookie", "c".repeat(70_000))).await.status,
            431
        );
    }
}

#[tokio::test]
async fn hop_by_hop_headers_stop_here_and_forwarding_headers_are_true() {
    let web = Backend::start("web").await;
    let portico = in_front_of(web.address, "").await;
    let mut forged = get("shop.test:8080/")
        .header("connection", "upgrade, x-hop, x-forwarded-proto, host")
        .header("x-respond", "keep-alive=timeout=9");
    for name in [
        "x-hop",
        "keep-alive",
        "proxy-connection",
        "forwarded",
        "client-cert",
        "x-forwarded-host",
        "x-forwarded-proto",
        "upgrade",
    ] {
        forged = forged.header(name, "h2c");
    }
    let reply = portico
        .client()
        .await
        .send(
            forged
                .header("x-forwarded-for", "192.0.2.9")
                .header("te", "gzip, trailers"),
        )
        .await;
    let seen: Vec<_> = reply
        .seen()
        .headers
        .into_iter()
        .filter(|(name, _)| name != "x-respond")
        .map(|(name, value)| format!("{name}: {value}"))
        .collect();
    let expected = [
        "host: shop.test:8080",
        "te: trailers",
        "x-forwarded-for: 192.0.2.9, 127.0.0.1",
        "x-forwarded-host: shop.test:8080",
        "x-forwarded-proto: http",
        "x-real-ip: 127.0.0.1",
    ];
    assert_eq!(
        (seen, reply.header("keep-alive")),
        (expected.map(String::from).into(), "")
    );

    let seen = Client::http2(portico.address)
        .await
        .send(get("/").header("cookie", "a=1").header("cookie", "b=2"))
        .await
        .seen();
    assert_eq!(seen.headers["cookie"], "a=1; b=2");
}

#[tokio::test]
async fn bodies_and_trailers_stream_both_ways_between_any_two_versions() {
    let web = Backend::start("web").await;
    for port_fields in ["", "appProtocol: kubernetes.io/h2c"] {
        let portico = in_front_of(web.address, port_fields).await;
        for is_http2 in [false, true] {
            let mut client = Client::connect(portico.address, is_http2).await.unwrap();
            let (mut sender, body) = streamed();
            let echo = || request("POST", "/").header("x-echo", 1).header("te", "trailers");
            let mut response = soon(client.start(echo().header("trailer", "sum"), body)).await.unwrap();
            for word in ["one", "two"] {
                sender.send_data(word.into()).await.unwrap();
                assert_eq!(
                    soon(response.frame()).await.unwrap().unwrap().into_data().unwrap(),
                    word
                );
            }
            sender
                .send_trailers([("sum".parse().unwrap(), 3.into())].into_iter().collect())
                .await
                .unwrap();
            drop(sender);
            assert_eq!(soon(Reply::read(response)).await.unwrap().trailers["sum"], "3");

            let large: Bytes = (0..3_000_000_u32).map(|at| (at % 251) as u8).collect();
            assert!(client.send_body(echo(), large.clone()).await.body == large);
            assert_eq!(client.send(request("HEAD", "/")).await.body, "");
        }
    }
}

#[tokio::test]
async fn an_aborted_upload_never_looks_complete() {
    let web = Backend::start("web").await;
    let portico = in_front_of(web.address, "").await;
    let (sender, connection) = h2::client::handshake(tokio::net::TcpStream::connect(portico.address).await.unwrap())
        .await
        .unwrap();
    tokio::spawn(connection);
    for reason in [h2::Reason::NO_ERROR, h2::Reason::CANCEL] {
        let echo = request("POST", "/").header("x-echo", 1).body(()).unwrap();
        let (response, mut upload) = sender.clone().ready().await.unwrap().send_request(echo, false).unwrap();
        upload.send_data("half".into(), false).unwrap();
        let _response = soon(response).await.unwrap();
        upload.send_reset(reason);
    }
    // A connection whose request was cut short cannot have gone back to the pool.
    let (response, _) = sender
        .clone()
        .ready()
        .await
        .unwrap()
        .send_request(get("/").body(()).unwrap(), true)
        .unwrap();
    assert_eq!(soon(response).await.unwrap().status(), 200);
    assert_eq!(portico.metric("backend_connections_total").await, 3);
}

#[tokio::test]
async fn an_early_reply_reaches_a_client_that_is_still_sending() {
    let refuser = raw::serve(async |mut stream, _| {
        raw::read_head(&mut stream).await;
        stream
            .write_all(b"HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\n\r\nno")
            .await
            .unwrap();
        std::future::pending::<()>().await;
    });
    let portico = in_front_of(refuser.await, "").await;
    let upload = format!(
        "PUT / HTTP/1.1\r\nHost: a\r\nContent-Length: 90000000\r\n\r\n{}",
        "x".repeat(1_000_000)
    );
    let answer = raw::exchange(portico.address, upload).await;
    assert!(answer.starts_with("HTTP/1.1 413") && answer.ends_with("no"), "{answer}");
}

/// A response in some framing, which is cut short or damaged half of the time.
fn generate_response(rng: &mut Rng) -> Vec<u8> {
    let body = "b".repeat(*rng.choice(&[0, 1, 100, 5000, 70_000]).unwrap());
    let chunks: String = body
        .as_bytes()
        .chunks(rng.usize(50..9000))
        .map(|chunk| format!("{:X};e=1\r\n{}\r\n", chunk.len(), &body[..chunk.len()]))
        .collect();
    let (framing, payload) = match rng.u8(..4) {
        0 => (format!("Content-Length: {}\r\n", body.len()), body),
        1 => ("Transfer-Encoding: chunked\r\n".into(), format!("{chunks}0\r\n\r\n")),
        2 => (
            "Trailer: sum\r\nTransfer-Encoding: chunked\r\n".into(),
            format!("{chunks}0\r\nSum: 7\r\n\r\n"),
        ),
        _ => (String::new(), body),
    };
    let early = rng
        .choice([
            "",
            "",
            "HTTP/1.1 100 Continue\r\n\r\n",
            "HTTP/1.1 103 Hints\r\nLink: </a>\r\n\r\n",
        ])
        .unwrap();
    let status = rng
        .choice(["200 OK", "200", "404 Nope", "204 Empty", "304 Same"])
        .unwrap();
    let mut wire =
        format!("{early}HTTP/1.1 {status}\r\nConnection: close\r\n{framing}X-Mark: m\r\n\r\n{payload}").into_bytes();
    let at = if rng.bool() {
        rng.usize(..wire.len().min(140))
    } else {
        wire.len() - 1 - rng.usize(..wire.len().min(20))
    };
    match rng.u8(..4) {
        0 => wire.truncate(at),
        1 => wire[at] = *rng.choice(b"\r\n\0 :;0f-\xff").unwrap(),
        _ => {}
    }
    wire
}

#[tokio::test]
async fn responses_are_read_as_hypers_client_reads_them() {
    let mut rng = Rng::with_seed(7);
    let wires: Arc<Vec<_>> = Arc::new((0..600).map(|_| generate_response(&mut rng)).collect());
    let served = wires.clone();
    let backend = raw::serve(move |mut stream, earlier| {
        let served = served.clone();
        async move {
            let head = raw::read_head(&mut stream).await?;
            let mut rng = Rng::with_seed(earlier as u64);
            let mut rest = &served[head.split(['/', ' ']).nth(2)?.parse::<usize>().ok()?][..];
            while let Some(piece) = rest
                .split_off(..rng.usize(1..rest.len().max(2) * 2).min(rest.len()))
                .filter(|piece| !piece.is_empty())
            {
                stream.write_all(piece).await.ok()?;
                tokio::task::yield_now().await;
            }
            Some(())
        }
    });
    let backend = backend.await;
    let portico = in_front_of(backend, "").await;
    let mut equal = 0;
    let mut both_failed = 0;
    let mut stricter = 0;
    for (at, wire) in wires.iter().enumerate() {
        let fetch = async |address, is_http2| {
            let ask = request(if at % 7 == 0 { "HEAD" } else { "GET" }, &format!("/{at}")).header("te", "trailers");
            let reply = Client::connect(address, is_http2)
                .await
                .unwrap()
                .try_send(ask, Body::empty())
                .await
                .ok()
                .filter(|reply| reply.status != 502)?;
            Some((
                reply.status,
                reply.headers.get("x-mark").cloned(),
                reply.trailers,
                reply.body,
            ))
        };
        match (fetch(backend, false).await, fetch(portico.address, true).await) {
            (None, None) => both_failed += 1,
            // Only damaged responses may be refused.
            (Some(_), None) => stricter += 1,
            (direct, proxied) => {
                assert!(direct == proxied, "{at}: {:.300}", wire.escape_ascii().to_string());
                equal += 1;
            }
        }
    }
    assert!(
        equal > 350 && both_failed > 100 && stricter < 10,
        "{equal} {both_failed} {stricter}"
    );
}

#[tokio::test]
async fn an_ambiguous_or_endless_response_is_a_bad_gateway() {
    let endless = format!("200 OK\r\nx: {}", "x".repeat(70_000));
    let hints = "103 Hints\r\n\r\nHTTP/1.1 ".repeat(100) + "200 OK";
    for head in [
        "200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked",
        "200 OK\r\nContent-Length: 1\r\nContent-Length: 2",
        "101 Unasked",
        &endless,
        &hints,
    ] {
        let response = format!("HTTP/1.1 {head}\r\n\r\n0\r\n\r\n");
        let backend = raw::serve(move |mut stream, _| {
            let response = response.clone();
            async move {
                (
                    raw::read_head(&mut stream).await,
                    stream.write_all(response.as_bytes()).await,
                )
            }
        });
        assert_eq!(
            in_front_of(backend.await, "").await.client().await.outcome("/").await,
            "502",
            "{head:.40}"
        );
    }
}

#[tokio::test]
async fn an_http2_flood_ends_only_its_own_connection() {
    let web = Backend::start("web").await;
    let portico = in_front_of(web.address, "").await;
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
    let head = b"\x82\x86\x84\x01\x01a";
    let resets = (0..5000)
        .flat_map(|at| [frame(1, 5, 2 * at + 1, head), frame(3, 0, 2 * at + 1, &[0, 0, 0, 8])])
        .flatten();
    let endless = frame(1, 0, 1, head)
        .into_iter()
        .chain(frame(9, 0, 1, b"\x00\x01a\x01b").repeat(5000));
    for flood in [resets.collect::<Vec<_>>(), endless.collect()] {
        // This returns only because the proxy closes the connection.
        raw::exchange(portico.address, [&preface[..], &flood].concat()).await;
    }
    assert!(web.hits() < 500);
    assert_eq!(portico.client().await.outcome("/").await, "web");
}

#[tokio::test]
async fn the_proxys_own_replies_have_a_date_and_a_length_in_either_version() {
    let portico = Portico::http(&[]).await;
    for is_http2 in [false, true] {
        let mut client = Client::connect(portico.address, is_http2).await.unwrap();
        let whole = client.send(get("/")).await;
        let head = client.send(request("HEAD", "/")).await;
        assert!(whole.header("date").ends_with(" GMT") && !whole.body.is_empty() && head.body.is_empty());
        assert_eq!(
            [&whole, &head].map(|reply| reply.header("content-length").parse()),
            [Ok(whole.body.len()), Ok(whole.body.len())]
        );
    }
}

#[tokio::test]
async fn a_cancelled_stream_frees_its_backend_before_or_after_the_head() {
    for reply in ["", "HTTP/1.1 200 OK\r\ncontent-length: 9\r\n\r\nhalf"] {
        let (tell, mut events) = tokio::sync::mpsc::channel(2);
        let backend = raw::serve(move |mut stream, _| {
            let tell = tell.clone();
            async move {
                raw::read_head(&mut stream).await;
                stream.write_all(reply.as_bytes()).await.unwrap();
                tell.send("asked").await.unwrap();
                raw::read_head(&mut stream).await;
                tell.send("closed").await.unwrap();
            }
        });
        let portico = in_front_of(backend.await, "").await;
        let (mut sender, connection) =
            h2::client::handshake(tokio::net::TcpStream::connect(portico.address).await.unwrap())
                .await
                .unwrap();
        tokio::spawn(connection);
        let (mut response, mut stream) = sender.send_request(get("/").body(()).unwrap(), true).unwrap();
        assert_eq!(soon(events.recv()).await, Some("asked"));
        let _head = if reply.is_empty() {
            None
        } else {
            Some(soon(&mut response).await.unwrap())
        };
        stream.send_reset(h2::Reason::CANCEL);
        assert_eq!(soon(events.recv()).await, Some("closed"));
    }
}

#[tokio::test]
async fn a_reply_that_waits_for_window_keeps_its_connection_from_being_idle() {
    let web = Backend::start("web").await;
    let idle = policy("GatewayPolicy", "idle", "Gateway/edge", "timeouts: {idle: 1s}");
    let portico = Portico::http(&[app(&[web.address]), idle]).await;
    let connect = async |window| {
        let stream = tokio::net::TcpStream::connect(portico.address).await.unwrap();
        let (sender, connection) = h2::client::Builder::new()
            .initial_window_size(window)
            .handshake::<_, Bytes>(stream)
            .await
            .unwrap();
        (sender, tokio::spawn(connection))
    };
    let ask = async |sender: &mut h2::client::SendRequest<Bytes>| {
        let request = get("/").header("x-sleep", 200).body(()).unwrap();
        soon(sender.send_request(request, true).unwrap().0).await.unwrap()
    };
    let (mut waiting, _) = connect(0).await;
    let _head = ask(&mut waiting).await;
    // This one is answered later, so it is closed only after the first would have been.
    let (mut later, closed) = connect(1 << 16).await;
    ask(&mut later).await;
    soon(closed).await.unwrap().unwrap();
    assert_eq!(ask(&mut waiting).await.status(), 200);
}
