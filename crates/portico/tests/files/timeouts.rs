//! The limits that hold when no rule sets any.

use std::time::Duration;

use portico_testkit::{
    backend::Backend,
    client::{Body, Client, Reply, get},
    manifests::*,
    pki::Ca,
    raw,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use crate::harness::{HTTP, Portico, free_port};

async fn plain() -> (Backend, Portico) {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        http_route("app", &format!("{{{}}}", to("web"))),
        service("web", &[web.address]),
    ])
    .await;
    (web, portico)
}

#[tokio::test]
async fn silent_junk_and_trickling_clients_are_dropped() {
    let tls_port = free_port();
    let listeners = format!("{HTTP}, {{name: tls, protocol: TLS, port: {tls_port}, tls: {{mode: Passthrough}}}}");
    let portico = Portico::start(&[gateway(&listeners, "")]).await;
    let tls = (portico.address.ip(), tls_port).into();
    let trickle = async {
        let mut stream = TcpStream::connect(portico.address).await.unwrap();
        stream.write_all(b"GET / HTTP/1.1\r\nx: ").await.unwrap();
        while stream.write_all(b"x").await.is_ok() && timeout(Duration::from_secs(1), stream.read_u8()).await.is_err() {
        }
    };
    // Each of these returns only when the proxy closes the connection.
    let starts = [
        (portico.address, &b""[..]),
        (portico.address, b"PRI * HT"),
        (tls, b""),
        (tls, b"\x16\x03\x01\x02\x00\x01"),
        (tls, b"GET / HTTP/1.1\r\n\r\n"),
    ];
    let (answers, ()) = tokio::join!(
        futures::future::join_all(starts.map(|(address, bytes)| raw::exchange(address, bytes))),
        portico_testkit::soon(trickle)
    );
    assert_eq!(
        (answers.concat(), portico.metric("handshakes_failed_total").await),
        (String::new(), 3)
    );
}

#[tokio::test]
async fn the_connect_timeout_covers_tls_and_http2_and_later_requests_work() {
    let ca = Ca::new("backends");
    let plain = Backend::start("h2").await;
    let secure = Backend::start_tls("tls", ca.issue(&["web.test"]).server(None)).await;
    let silent_once = |real| {
        raw::serve(move |mut stream, earlier| async move {
            if earlier == 0 {
                std::future::pending::<()>().await;
            }
            tokio::io::copy_bidirectional(&mut stream, &mut TcpStream::connect(real).await?).await
        })
    };
    let rules = ["h2", "tls"].map(|name| format!("{{matches: [{{path: {{value: /{name}}}}}], {}}}", to(name)));
    let portico = Portico::http(&[
        http_route("app", &rules.join(", ")),
        service_with(
            "h2",
            "appProtocol: kubernetes.io/h2c",
            &[silent_once(plain.address).await],
        ),
        service("tls", &[silent_once(secure.address).await]),
        crate::tls::tls_policy("tls", "hostname: web.test"),
        ca_bundle("ca", &ca.pem()),
    ])
    .await;
    let twice = async |path| {
        let mut client = portico.client().await;
        [client.outcome(path).await, client.outcome(path).await]
    };
    assert_eq!(
        tokio::join!(twice("/h2"), twice("/tls")),
        (["504", "h2"].map(String::from), ["504", "tls"].map(String::from))
    );
}

#[tokio::test]
#[ignore = "takes 80 s"]
async fn long_a_response_may_stream_for_longer_than_any_idle_timeout() {
    let (_web, portico) = plain().await;
    let stream = async |is_http2| {
        let mut client = Client::connect(portico.address, is_http2).await.unwrap();
        Reply::read(
            client
                .start(get("/").header("x-ticks", 80), Body::empty())
                .await
                .unwrap(),
        )
        .await
        .unwrap()
        .body
        .len()
    };
    assert_eq!(tokio::join!(stream(false), stream(true)), (400, 400));
}
