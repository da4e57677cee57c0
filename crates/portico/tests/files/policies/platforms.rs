//! What a platform puts around a gateway: a CDN in front, a log collector beside it, and old backends behind it.

use std::time::Duration;

use portico_testkit::{
    backend::Backend,
    client::{Client, get},
    manifests::*,
    pki::{Ca, self_signed},
    raw::{self, Scripted},
};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{
    clock::{ClockedProxy, advance, takes},
    harness::{Portico, app, http2_app, tally},
};

fn on_gateway(fields: &str) -> String {
    policy("GatewayPolicy", "edge", "Gateway/edge", fields)
}

fn on_web(fields: &str) -> String {
    policy("BackendPolicy", "web", "Service/web", fields)
}

#[tokio::test]
async fn a_cdns_header_names_the_client_only_from_a_trusted_peer() {
    let web = Backend::start("web").await;
    let office = policy(
        "FilterPolicy",
        "office",
        "Gateway/edge",
        "ipAccess: {allow: [192.0.2.0/24]}",
    );
    let trusting = |cidr| {
        let address = on_gateway(&format!(
            "clientAddress: {{header: CF-Connecting-IP, trustedCIDRs: [{cidr}]}}"
        ));
        [app(&[web.address]), office.clone(), address]
    };
    let mut portico = Portico::http(&trusting("127.0.0.1")).await;
    let from = |value| {
        get("/")
            .header("cf-connecting-ip", value)
            .header("x-forwarded-for", "192.0.2.9")
    };
    let mut client = portico.client().await;
    for (value, status) in [("192.0.2.7", 200), ("198.51.100.7", 403), ("junk", 403)] {
        assert_eq!(client.send(from(value)).await.status, status, "{value}");
    }
    portico.edit_http(&trusting("10.0.0.0/8")).await;
    assert_eq!(portico.client().await.send(from("192.0.2.7")).await.status, 403);
}

#[tokio::test]
async fn the_default_certificate_is_for_no_name_and_for_an_unknown_one() {
    let ca = Ca::new("test");
    let own = ca.issue(&["a.test"]);
    let default = ca.issue(&["other.test", "a.test"]);
    let web = Backend::start("web").await;
    let listener = "{name: a, protocol: HTTPS, port: $PORT, hostname: a.test, tls: {certificateRefs: [{name: own}]}}";
    let portico = Portico::start(&[
        gateway(listener, ""),
        app(&[web.address]),
        on_gateway("tls: {defaultCertificateRef: {name: spare}}"),
        secret("own", &own) + &secret("spare", &default),
    ])
    .await;
    for (host, sends_name, pair, outcome) in [
        ("a.test", true, &own, "web"),
        ("other.test", true, &default, "404"),
        ("a.test", false, &default, "web"),
    ] {
        let mut config = ca.client(None);
        config.enable_sni = sends_name;
        let mut client = Client::https(portico.address, host, config, false).await.unwrap();
        assert_eq!(client.certificate, Some(pair.der()));
        assert_eq!(
            client.outcome(&format!("{host}/")).await,
            outcome,
            "{host} {sends_name}"
        );
    }
}

#[tokio::test]
async fn a_log_line_has_the_fields_that_were_chosen() {
    let web = Backend::start("web").await;
    let log = on_gateway("accessLog: {fields: [status, 'requestHeader:X-Tenant', 'responseHeader:x-backend']}");
    let mut portico = Portico::http(&[app(&[web.address]), log]).await;
    portico
        .client()
        .await
        .send(get("/").header("x-tenant", "a\", \"b"))
        .await;
    portico.expect("x_tenant").await;
    let mut line: Value = serde_json::from_str(portico.output().lines().last().unwrap()).unwrap();
    assert!(line.as_object_mut().unwrap().remove("time").is_some());
    let expected = json!({"status": 200, "request_header_x_tenant": "a\", \"b", "response_header_x_backend": "web"});
    assert_eq!(line, expected);

    portico
        .edit_http(&[on_gateway("accessLog: {fields: ['requestHeader:Authorization']}")])
        .await;
    portico.has_said("never logged").await;
}

#[tokio::test]
async fn a_self_signed_backend_is_reached_only_if_verification_is_turned_off() {
    let web = Backend::start_tls("web", self_signed("appliance", 2001).server(None)).await;
    let mut portico = Portico::http(&[app(&[web.address]), on_web("tls: {insecureSkipVerify: true}")]).await;
    assert_eq!(portico.client().await.outcome("/").await, "web");
    portico.edit_http(&[app(&[web.address]), on_web("tls: {}")]).await;
    assert_eq!(portico.client().await.send(get("/")).await.status / 100, 5);
    assert_eq!(web.hits(), 1);
}

#[tokio::test]
async fn a_policys_protocol_outranks_the_services() {
    let web = Backend::start("web").await;
    for (service, protocol, is_http2) in [
        (app(&[web.address]), "HTTP2", true),
        (http2_app(web.address), "HTTP1", false),
    ] {
        let portico = Portico::http(&[service, on_web(&format!("protocol: {protocol}"))]).await;
        assert_eq!(portico.client().await.send(get("/")).await.seen().is_http2, is_http2);
    }
}

#[tokio::test]
async fn each_client_gets_a_backend_connection_with_its_own_proxy_header() {
    let web = Scripted::start().await;
    let portico = Portico::http(&[app(&[web.address]), on_web("proxyProtocol: V1")]).await;
    let mut held = Vec::new();
    for _ in 0..2 {
        let mut client = raw::send(portico.address, "GET / HTTP/1.1\r\nhost: a.test\r\n\r\n").await;
        let (mut backend, head) = web.accept().await;
        let ports = format!("{} {}", client.local_addr().unwrap().port(), portico.address.port());
        assert!(
            head.starts_with(&format!("PROXY TCP4 127.0.0.1 127.0.0.1 {ports}\\r\\nGET / ")),
            "{head}"
        );
        backend.write_all(b"HTTP/1.1 204 X\r\n\r\n").await.unwrap();
        assert!(raw::read_head(&mut client).await.unwrap().starts_with("HTTP/1.1 204"));
        held.push((client, backend));
    }
}

#[tokio::test]
async fn a_proxy_header_does_not_bind_a_client_to_one_endpoint() {
    let endpoint = async |name: &'static str| {
        raw::serve(move |mut stream, _| async move {
            while raw::read_head(&mut stream).await.is_some() {
                let response = format!("HTTP/1.1 200 OK\r\nx-backend: {name}\r\ncontent-length: 0\r\n\r\n");
                stream.write_all(response.as_bytes()).await.unwrap();
            }
        })
        .await
    };
    let web = app(&[endpoint("a").await, endpoint("b").await]);
    let portico = Portico::http(&[web, on_web("proxyProtocol: V1, loadBalancer: {type: RoundRobin}")]).await;
    assert_eq!(tally(&mut portico.client().await, "/", 10, ["a", "b"]).await, [5, 5]);
}

#[tokio::test]
async fn a_tcp_route_sends_a_proxy_header_of_version_2() {
    let web = Scripted::start().await;
    let portico = Portico::start(&[
        gateway("{name: tcp, protocol: TCP, port: $PORT}", ""),
        route("TCPRoute", "bytes", &format!("rules: [{{{}}}]", to("web"))),
        service("web", &[web.address]),
        on_web("proxyProtocol: V2"),
    ])
    .await;
    let client = raw::send(portico.address, "hi").await;
    let mut received = [0; 30];
    web.accept_unread().await.read_exact(&mut received).await.unwrap();
    let expected = [
        &b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\x7f\0\0\x01\x7f\0\0\x01"[..],
        &client.local_addr().unwrap().port().to_be_bytes(),
        &portico.address.port().to_be_bytes(),
        b"hi",
    ];
    assert_eq!(received[..], expected.concat());
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_new_endpoints_share_grows_over_its_slow_start() {
    // The proxy runs on this thread, so this seeds its choices. Each range is five standard deviations wide either way.
    fastrand::seed(1);
    let old = Backend::start("old").await;
    let new = Backend::start("new").await;
    let mut proxy = ClockedProxy::http(&[app(&[old.address]), on_web("slowStart: 1m")]).await;
    advance(Duration::from_secs(60)).await;
    proxy
        .edit_http(&[app(&[old.address, new.address]), on_web("slowStart: 1m")])
        .await;
    for expected in [5..70, 90..220, 230..370] {
        let [_, share] = tally(&mut Client::http1(proxy.address).await, "/", 600, ["old", "new"]).await;
        assert!(expected.contains(&share), "{share} is not in {expected:?}");
        advance(Duration::from_secs(30)).await;
    }
}

#[tokio::test(flavor = "local", start_paused = true)]
async fn a_backend_may_be_silent_for_its_idle_timeout() {
    let web = Scripted::start().await;
    let proxy = ClockedProxy::http(&[app(&[web.address]), on_web("timeouts: {idle: 20m}")]).await;
    let mut client = raw::send(proxy.address, "GET / HTTP/1.1\r\nhost: a.test\r\n\r\n").await;
    let _backend = web.accept().await;
    let head = takes(Duration::from_secs(20 * 60), raw::read_head(&mut client)).await;
    assert!(head.unwrap().starts_with("HTTP/1.1 504"));
}
