//! FilterPolicy: body limits, rewrites, direct responses and compression.

use std::io::Read;

use http_body_util::BodyExt;
use portico_testkit::{
    backend::Backend,
    client::{Body, get, request, streamed},
    manifests::*,
    soon,
};

use crate::harness::{Portico, app};

async fn with(fields: &str) -> (Backend, Portico) {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        app(&[web.address]),
        policy("FilterPolicy", "app", "HTTPRoute/app", fields),
    ])
    .await;
    (web, portico)
}

#[tokio::test]
async fn a_body_is_limited_whether_or_not_its_length_is_known() {
    let (web, portico) = with("bodyLimit: {maxBytes: 1Ki}").await;
    for (length, expected) in [(1025, 413), (1024, 200)] {
        assert_eq!(
            portico
                .client()
                .await
                .send_body(request("POST", "/"), "x".repeat(length))
                .await
                .status,
            expected
        );
        assert!(expected == 200 || web.hits() == 0);
        let (mut sender, body) = streamed();
        for part in [1000, length - 1000] {
            sender.send_data("x".repeat(part).into()).await.unwrap();
        }
        drop(sender);
        assert_eq!(
            portico
                .client()
                .await
                .try_send(request("POST", "/"), body)
                .await
                .unwrap()
                .status,
            expected
        );
    }
}

#[tokio::test]
async fn a_rewrite_uses_captures_and_cannot_be_led_elsewhere() {
    let (_web, portico) =
        with("regexRewrite: {pattern: '/u([^/]*)/(?<rest>.*)', replacement: '/users/$1/${rest}'}").await;
    let mut client = portico.client().await;
    for (asked, sent) in [("/u7/a/b?q=1", "/users/7/a/b?q=1"), ("/other/u7/a", "/other/u7/a")] {
        assert_eq!(client.send(get(asked)).await.seen().target, sent);
    }
    assert_eq!(client.outcome("/u../admin").await, "400");
}

#[tokio::test]
async fn a_direct_response_takes_the_backends_place() {
    let (web, portico) = with("directResponse: {status: 503, body: '{}', contentType: application/json}").await;
    let reply = portico.client().await.send(get("/")).await;
    assert_eq!(
        (reply.status, reply.header("content-type"), &*reply.body, web.hits()),
        (503, "application/json", &b"{}"[..], 0)
    );
}

fn decoder<'a>(coding: &str, data: &'a [u8]) -> Box<dyn Read + 'a> {
    match coding {
        "gzip" => Box::new(flate2::read::GzDecoder::new(data)),
        "br" => Box::new(brotli::Decompressor::new(data, 4096)),
        "zstd" => Box::new(zstd::Decoder::new(data).unwrap()),
        _ => Box::new(data),
    }
}

#[tokio::test]
async fn responses_are_compressed_as_the_client_prefers_but_never_some() {
    let (_web, portico) = with("compression: {algorithms: [brotli, gzip, zstd], minBytes: 100}").await;
    let mut client = portico.client().await;
    for (accepted, extra, length, expected) in [
        ("gzip", "etag=\"v1\"", 300_000, "gzip"),
        ("gzip, zstd, br", "content-type=image/svg+xml", 300_000, "br"),
        ("br;q=0.5, ZSTD", "a=b", 300_000, "zstd"),
        ("br;q=0, *", "a=b", 100, "gzip"),
        ("deflate", "a=b", 1000, ""),
        ("gzip", "a=b", 99, ""),
        ("gzip", "content-type=text/event-stream", 1000, ""),
        ("gzip", "content-type=application/grpc+proto", 1000, ""),
        ("gzip", "content-range=bytes 0-999/2000", 1000, ""),
        ("gzip", "cache-control=no-transform", 1000, ""),
        ("gzip", "content-encoding=other", 1000, "other"),
    ] {
        let text: String = "compress me ".chars().cycle().take(length).collect();
        let asking = request("POST", "/")
            .header("x-echo", 1)
            .header("accept-encoding", accepted)
            .header("x-respond", extra);
        let reply = client.send_body(asking, text.clone()).await;
        let mut decoded = String::new();
        decoder(expected, &reply.body).read_to_string(&mut decoded).unwrap();
        assert!(
            reply.header("content-encoding") == expected && decoded == text,
            "{accepted} {extra}: {:?}",
            reply.headers
        );
        if length == 300_000 {
            assert!(
                reply.body.len() < 5000
                    && reply.header("vary") == "accept-encoding"
                    && ["", "W/\"v1\""].contains(&reply.header("etag"))
            );
        }
    }
    assert_eq!(
        client
            .send(get("/").header("accept-encoding", "gzip").header("range", "bytes=0-"))
            .await
            .header("content-encoding"),
        ""
    );

    for coding in ["gzip", "br", "zstd"] {
        let mut ticks = portico
            .client()
            .await
            .start(
                get("/").header("accept-encoding", coding).header("x-ticks", 600),
                Body::empty(),
            )
            .await
            .unwrap();
        let mut received = Vec::new();
        let mut first = [0; 5];
        while decoder(coding, &received).read_exact(&mut first).is_err() {
            received.extend(soon(ticks.frame()).await.unwrap().unwrap().into_data().unwrap());
        }
        assert_eq!(
            (&first, &ticks.headers()["content-encoding"]),
            (b"tick\n", &coding.parse().unwrap())
        );
    }
}
