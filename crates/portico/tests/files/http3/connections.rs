//! Who gets a QUIC connection, how clients learn of it, and what it lives through.

use std::net::UdpSocket;

use bytes::Buf;
use portico_testkit::{
    backend::Backend,
    client::{Client, get, request},
    http3::{Connection, Stream, read_body},
    manifests::*,
    pki::Ca,
    soon,
};

use super::rig::{HTTPS, Rig, front, with_http3};
use crate::harness::{HTTP, Portico, app, eventually, on_files};

async fn open_echo(client: &Connection) -> Stream {
    let mut stream = client.start(request("POST", "/").header("x-echo", 1)).await.unwrap();
    assert_echoes_after_head(&mut stream, true).await;
    stream
}

async fn assert_echoes(stream: &mut Stream) {
    assert_echoes_after_head(stream, false).await;
}

async fn assert_echoes_after_head(stream: &mut Stream, has_head: bool) {
    stream.send_data(vec![b'x'; 20_000].into()).await.unwrap();
    if has_head {
        soon(stream.recv_response()).await.unwrap();
    }
    let mut received = 0;
    while received < 20_000 {
        received += soon(stream.recv_data()).await.unwrap().unwrap().remaining();
    }
}

#[tokio::test]
async fn replies_name_the_port_that_clients_use_for_as_long_as_it_is_served() {
    let web = Backend::start("web").await;
    let mut rig = Rig::start("", &[app(&[web.address])]).await;
    let mut old = rig.over_tcp().await;
    let mut advertised = async |target: &str| old.send(get(target)).await.header("alt-svc").to_owned();
    assert_eq!(advertised("any.test/").await, r#"h3=":443"; ma=86400"#);
    assert_eq!(advertised("any.test:30443/").await, r#"h3=":30443"; ma=86400"#);

    let pair = rig.ca.issue(&["any.test"]);
    let named = front(&pair, "").replace("http3: {}", "http3: {advertisedPort: 8443}");
    rig.portico.edit(&[named, app(&[web.address])]).await;
    assert_eq!(advertised("any.test:30443/").await, r#"h3=":8443"; ma=86400"#);

    let client = rig.connect().await;
    let without = gateway(HTTPS, "") + &secret("cert", &pair);
    rig.portico.edit(&[without, app(&[web.address])]).await;
    assert_eq!(advertised("any.test/").await, "");
    soon(client.quic.closed()).await;

    // Another program has the UDP port.
    let _taken = UdpSocket::bind(rig.portico.address).unwrap();
    rig.portico.write(&[front(&pair, ""), app(&[web.address])]);
    rig.portico.expect("UDP").await;
    assert_eq!(advertised("any.test/").await, "");
}

#[tokio::test]
async fn a_udp_listener_keeps_its_port_and_the_port_can_change_hands() {
    let web = Backend::start("web").await;
    let echo = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let mut rig = Rig::start("", &[app(&[web.address])]).await;
    let pair = rig.ca.issue(&["any.test"]);
    let both = [
        gateway(&format!("{HTTPS}, {{name: dns, protocol: UDP, port: $PORT}}"), ""),
        secret("cert", &pair) + &with_http3("") + &app(&[web.address]),
        route("UDPRoute", "dns", &format!("rules: [{{{}}}]", to("dns"))),
        service_with("dns", "protocol: UDP", &[echo.local_addr().unwrap()]),
    ];
    let (code, output) = on_files("check", &[&both], &[]).await;
    assert!(
        code == Some(1) && output.contains("HTTP/3 is off, since listener dns"),
        "{output}"
    );

    rig.portico.edit(&both).await;
    let sender = UdpSocket::bind("127.0.0.1:0").unwrap();
    sender.send_to(b"query", rig.portico.address).unwrap();
    assert_eq!(soon(echo.recv(&mut [0; 100])).await.unwrap(), 5);
    let reply = rig.over_tcp().await.send(get("/")).await;
    assert_eq!((reply.status, reply.header("alt-svc")), (200, ""));

    rig.portico.edit(&[front(&pair, ""), app(&[web.address])]).await;
    assert_eq!(rig.connect().await.send(get("/")).await.outcome(), "web");
}

#[tokio::test]
async fn streams_go_on_across_threads_new_ports_and_a_new_certificate() {
    let web = Backend::start("web").await;
    let mut rig = Rig::start_on(8, "", &[app(&[web.address])]).await;
    let client = rig.connect().await;
    let mut stream = open_echo(&client).await;
    // Each new port has seven chances in eight of reaching another thread.
    for _ in 0..4 {
        let renewed = rig.ca.issue(&["any.test"]);
        rig.portico.edit(&[front(&renewed, ""), app(&[web.address])]).await;
        client.move_to("127.0.0.1");
        assert_echoes(&mut stream).await;
        assert_eq!(client.send(get("/")).await.outcome(), "web");
        assert_eq!(rig.connect().await.certificate(), renewed.der());
    }
}

#[tokio::test]
async fn a_client_with_a_new_address_finishes_its_requests_and_must_then_prove_that_address() {
    let web = Backend::start("web").await;
    let rig = Rig::start_on(4, "", &[app(&[web.address])]).await;
    let client = rig.connect().await;
    let mut stream = open_echo(&client).await;
    client.move_to("127.0.0.2");
    assert_echoes(&mut stream).await;
    eventually(async || client.try_send(get("/"), "").await.is_err()).await;
    assert_echoes(&mut stream).await;
}

#[tokio::test]
async fn a_drain_sends_clients_away_and_finishes_their_requests() {
    let web = Backend::start("web").await;
    let mut rig = Rig::start_on(2, "", &[app(&[web.address])]).await;
    let unused = rig.connect().await;
    let idle = rig.connect().await;
    idle.send(get("/")).await;
    let client = rig.connect().await;
    let mut stream = open_echo(&client).await;
    rig.portico.terminate();
    eventually(async || client.try_send(get("/"), "").await.is_err()).await;
    eventually(async || rig.try_connect().await.is_none()).await;
    soon(idle.quic.closed()).await;
    soon(unused.quic.closed()).await;

    assert_echoes(&mut stream).await;
    stream.send_data("last".into()).await.unwrap();
    stream.finish().await.unwrap();
    assert_eq!(soon(read_body(&mut stream)).await.unwrap(), "last");
    assert!(rig.portico.exits_cleanly().await);
}

#[tokio::test]
async fn a_handshake_is_judged_as_it_is_over_tcp() {
    let ca = Ca::new("test");
    let clients = Ca::new("clients");
    let web = Backend::start("web").await;
    let listener = |name: &str| {
        format!(
            "{{name: {name}, protocol: HTTPS, port: $PORT, hostname: {name}.test, tls: {{certificateRefs: [{{name: cert}}]}}}}"
        )
    };
    let passed = "{name: passed, protocol: TLS, port: $PORT, hostname: passed.test, tls: {mode: Passthrough}}";
    let validation =
        "tls: {frontend: {default: {validation: {caCertificateRefs: [{group: '', kind: ConfigMap, name: ca}]}}}}";
    let mut portico = Portico::start(&[
        gateway(&format!("{}, {}, {passed}", listener("a"), listener("b")), validation),
        secret(
            "cert",
            &ca.issue(&["*.test", "a.test", "b.test", "c.test", "passed.test"]),
        ),
        ca_bundle("ca", &clients.pem()),
        with_http3("") + &app(&[web.address]),
    ])
    .await;
    let known = clients.issue(&["client"]);
    let stranger = Ca::new("other").issue(&["client"]);
    for (name, identity, target, expected) in [
        ("a.test", Some(&known), "a.test/", "web"),
        ("a.test", Some(&known), "b.test/", "421"),
        ("a.test", None, "a.test/", "refused"),
        ("a.test", Some(&stranger), "a.test/", "refused"),
        ("c.test", Some(&known), "c.test/", "refused"),
        ("passed.test", Some(&known), "passed.test/", "refused"),
    ] {
        let visit = async {
            let client = Connection::open(portico.address, name, ca.client(identity)).await?;
            client.try_send(get(target), "").await
        };
        let outcome = visit.await.map_or("refused".into(), |reply| reply.outcome());
        assert_eq!(outcome, expected, "{name} {target}");
    }
    portico.has_said("refused the handshake of a QUIC client").await;
    let over_tcp = Client::https(portico.address, "a.test", ca.client(Some(&known)), true).await;
    assert_eq!(over_tcp.unwrap().outcome("a.test/").await, "web");
}

#[tokio::test]
async fn connections_past_the_limit_and_those_of_a_balancer_are_refused() {
    let mut rig = Rig::start_on(2, "limits: {connections: 2}", &[]).await;
    let held = [rig.connect().await, rig.connect().await];
    assert!(rig.try_connect().await.is_none());
    assert!(rig.portico.metric("connections_refused_total").await > 0);
    drop(held);
    eventually(async || rig.try_connect().await.is_some()).await;

    let balanced = "clientAddress: {source: ProxyProtocol, trustedCIDRs: [127.0.0.1]}";
    rig.portico.edit(&[front(&rig.ca.issue(&["any.test"]), balanced)]).await;
    assert!(rig.try_connect().await.is_none());
}

#[tokio::test]
async fn a_listener_without_tls_draws_a_warning() {
    let misplaced = policy("GatewayPolicy", "edge", "Gateway/edge#http", "http3: {}");
    let (code, output) = on_files("status", &[&[gateway(HTTP, ""), misplaced]], &[]).await;
    assert!(
        code == Some(0) && output.contains("no effect on listener http"),
        "{output}"
    );
}
