//! Switching protocols.

use portico_testkit::{
    manifests::*,
    raw::{self, Scripted},
    soon,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{HTTP, Portico, app, free_port, on_files};

fn allowing(target: &str, protocols: &str) -> String {
    policy(
        "GatewayPolicy",
        &target.replace(['/', '#'], "-").to_lowercase(),
        target,
        &format!("upgrades: [{protocols}]"),
    )
}

fn offer(protocols: &str, body: &str) -> String {
    let length = body.len();
    format!(
        "POST / HTTP/1.1\r\nHost: a\r\nConnection: Upgrade\r\nUpgrade: {protocols}\r\nContent-Length: {length}\r\n\r\n{body}"
    )
}

fn switch_to(protocol: &str) -> String {
    format!("HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: {protocol}\r\n\r\n")
}

#[tokio::test]
async fn a_listed_protocol_is_tunnelled_with_what_came_early() {
    let backend = Scripted::start().await;
    let portico = Portico::http(&[app(&[backend.address]), allowing("Gateway/edge", "spdy/3.1, tcp")]).await;
    // `docker exec` sends a body with its offer.
    for (protocol, body) in [("SPDY/3.1", ""), ("tcp", "{}"), ("WebSocket", "")] {
        let mut client = raw::send(portico.address, offer(protocol, body) + "early ").await;
        let (mut server, head) = backend.accept().await;
        assert!(
            head.contains(&format!(r"Connection: Upgrade\r\nUpgrade: {protocol}\r\n")),
            "{head}"
        );
        soon(server.read_exact(&mut vec![0; body.len()])).await.unwrap();
        server
            .write_all((switch_to(protocol) + "hello ").as_bytes())
            .await
            .unwrap();
        let head = soon(raw::read_head(&mut client)).await.unwrap();
        assert!(
            head.starts_with("HTTP/1.1 101") && head.contains(&format!("Upgrade: {protocol}\r\nConnection: Upgrade"))
        );

        client.write_all(b"ping").await.unwrap();
        client.shutdown().await.unwrap();
        assert_eq!(raw::read_rest(&mut server).await, "early ping");
        server.write_all(b"pong").await.unwrap();
        drop(server);
        assert_eq!(raw::read_rest(&mut client).await, "hello pong");
    }
}

#[tokio::test]
async fn any_other_protocol_is_neither_offered_to_the_backend_nor_taken_from_it() {
    let backend = Scripted::start().await;
    let strict_port = free_port();
    let portico = Portico::start(&[
        gateway(
            &format!("{HTTP}, {{name: strict, protocol: HTTP, port: {strict_port}}}"),
            "",
        ),
        app(&[backend.address]),
        allowing("Gateway/edge", "tcp"),
        allowing("Gateway/edge#strict", ""),
    ])
    .await;
    let strict = (portico.address.ip(), strict_port).into();
    for (address, offered, passed_on, switched_to) in [
        (portico.address, "SPDY/3.1", None, "SPDY/3.1"),
        (portico.address, "h2c", None, "h2c"),
        (portico.address, "h2c, tcp", Some("tcp"), "h2c"),
        (strict, "tcp", None, "tcp"),
    ] {
        let mut client = raw::send(address, offer(offered, "")).await;
        let head = backend.answer(switch_to(switched_to)).await;
        let upgrade = head.split(r"\r\n").find_map(|line| line.strip_prefix("Upgrade: "));
        assert_eq!(upgrade, passed_on);
        assert!(
            soon(raw::read_head(&mut client))
                .await
                .unwrap()
                .starts_with("HTTP/1.1 502"),
            "{offered}"
        );
    }
}

#[tokio::test]
async fn h2c_cannot_be_listed() {
    for (protocols, cause) in [
        ("tcp, H2C", "spec.upgrades[1]: cannot be allowed"),
        ("'a, b'", "spec.upgrades[0]: must be the name"),
    ] {
        let (code, output) = on_files(
            "check",
            &[&[gateway(HTTP, ""), allowing("Gateway/edge", protocols)]],
            &[],
        )
        .await;
        assert!(code == Some(1) && output.contains(cause), "{output}");
    }
}
