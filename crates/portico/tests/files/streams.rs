//! TCPRoute, UDPRoute and TLSRoute.

use futures::FutureExt;
use portico_testkit::{
    backend::Backend,
    client::{self, Client},
    manifests::*,
    pki::Ca,
    raw, soon,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpStream, UdpSocket},
};

use crate::harness::Portico;

#[tokio::test]
async fn tcp_is_shared_by_weight_and_may_be_half_closed() {
    // It speaks first, and answers only after the client has finished.
    let backend = |name: &'static str| {
        raw::serve(move |mut stream, _| async move {
            stream.write_all(name.as_bytes()).await?;
            let count = stream.read_to_end(&mut Vec::new()).await?;
            stream.write_all(format!(" {count}").as_bytes()).await
        })
    };
    let (dead, _socket) = raw::refusing();
    let portico = Portico::start(&[
        gateway("{name: tcp, protocol: TCP, port: $PORT}", ""),
        route(
            "TCPRoute",
            "app",
            "rules: [{backendRefs: [{name: a, port: 80}, {name: b, port: 80}, {name: c, port: 80, weight: 0}]}]",
        ),
        service("a", &[backend("a").await, dead]),
        service("b", &[backend("b").await]),
        service("c", &[backend("c").await]),
    ])
    .await;
    let mut answers = std::collections::BTreeSet::new();
    for _ in 0..40 {
        let mut stream = TcpStream::connect(portico.address).await.unwrap();
        let mut answer = String::from(char::from(soon(stream.read_u8()).await.unwrap()));
        stream.write_all(&[0; 100_000]).await.unwrap();
        stream.shutdown().await.unwrap();
        soon(stream.read_to_string(&mut answer)).await.unwrap();
        answers.insert(answer);
    }
    assert_eq!(Vec::from_iter(answers), ["a 100000", "b 100000"]);
}

#[tokio::test]
async fn streams_whose_receivers_lag_keep_their_own_bytes_in_order() {
    let ca = Ca::new("test");
    let echo = raw::serve(|mut stream, _| async move {
        let (mut from, mut to) = stream.split();
        tokio::io::copy(&mut from, &mut to).await.map(drop)
    });
    let portico = Portico::start(&[
        gateway(
            "{name: tls, protocol: TLS, port: $PORT, tls: {mode: Terminate, certificateRefs: [{name: tls}]}}",
            "",
        ),
        route(
            "TLSRoute",
            "app",
            &format!("hostnames: [any.test], rules: [{{{}}}]", to("echo")),
        ),
        secret("tls", &ca.issue(&["any.test"])),
        service("echo", &[echo.await]),
    ])
    .await;
    let converse = async |seed| {
        let mut sent = vec![0; 16 << 20];
        let mut received = Vec::new();
        fastrand::Rng::with_seed(seed).fill(&mut sent);
        let mut stream = client::tls(portico.address, "any.test", ca.client(None)).await.unwrap();
        // Nothing is read until no more can be written, so the buffers on the way fill.
        let mut rest = &sent[..];
        while let Some(count) = tokio::task::unconstrained(stream.write(rest))
            .now_or_never()
            .filter(|_| !rest.is_empty())
        {
            rest = &rest[count.unwrap()..];
        }
        let (mut from, mut to) = tokio::io::split(stream);
        let finish = async { to.write_all(rest).await.and(to.shutdown().await) };
        tokio::try_join!(finish, from.read_to_end(&mut received)).unwrap();
        received == sent
    };
    assert_eq!(
        soon(async { tokio::join!(converse(1), converse(2), converse(3)) }).await,
        (true, true, true)
    );
}

/// Answers every DNS query with one address.
async fn name_server(address: [u8; 4]) -> std::net::SocketAddr {
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let local = socket.local_addr().unwrap();
    tokio::spawn(async move {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query).await {
            let answer = [
                &query[..2],
                b"\x81\x80\0\x01\0\x01\0\0\0\0",
                &query[12..length],
                b"\xc0\x0c\0\x01\0\x01\0\0\0\x3c\0\x04",
                &address,
            ]
            .concat();
            socket.send_to(&answer, client).await.unwrap();
        }
    });
    local
}

#[tokio::test]
async fn a_udp_session_keeps_its_endpoint_until_that_leaves() {
    let servers = [name_server([192, 0, 2, 0]).await, name_server([192, 0, 2, 1]).await];
    let with = |endpoints| {
        let app = route("UDPRoute", "dns", &format!("rules: [{{{}}}]", to("dns")));
        [
            gateway("{name: dns, protocol: UDP, port: $PORT}", ""),
            app,
            service_with("dns", "protocol: UDP", endpoints),
        ]
    };
    let mut portico = Portico::start(&with(&servers)).await;
    let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    socket.connect(portico.address).await.unwrap();
    let resolve = async |id: u8| {
        socket
            .send(&[&[0, id][..], b"\x01\0\0\x01\0\0\0\0\0\0\x04shop\x04test\0\0\x01\0\x01"].concat())
            .await
            .unwrap();
        let mut answer = [0; 512];
        let length = soon(socket.recv(&mut answer)).await.unwrap();
        assert_eq!(answer[1], id);
        usize::from(answer[length - 1])
    };
    let first = resolve(0).await;
    for id in 1..20 {
        assert_eq!(resolve(id).await, first);
    }
    portico.edit(&with(&servers[1 - first..][..1])).await;
    assert_eq!(resolve(20).await, 1 - first);
}

#[tokio::test]
async fn https_passthrough_and_termination_share_a_port() {
    let ca = Ca::new("test");
    let own = ca.issue(&["pass.test"]);
    let front = ca.issue(&["web.test", "end.test"]);
    let secure = Backend::start_tls("secure", own.server(None)).await;
    let web = Backend::start("web").await;
    let listeners = "{name: web, protocol: HTTPS, port: $PORT, hostname: web.test, tls: {certificateRefs: [{name: front}]}},
        {name: end, protocol: TLS, port: $PORT, hostname: end.test, tls: {mode: Terminate, certificateRefs: [{name: front}]}},
        {name: pass, protocol: TLS, port: $PORT, hostname: pass.test, tls: {mode: Passthrough}}";
    let by_name = |name, service| {
        route(
            "TLSRoute",
            name,
            &format!("hostnames: [{name}.test], rules: [{{{}}}]", to(service)),
        )
    };
    let portico = Portico::start(&[
        gateway(listeners, ""),
        http_route("web", &format!("{{{}}}", to("web"))),
        by_name("pass", "secure"),
        by_name("end", "web"),
        secret("front", &front),
        service("secure", &[secure.address]),
        service("web", &[web.address]),
    ])
    .await;
    // It passes the first bytes on one at a time, so the ClientHello comes in many packets.
    let proxy = portico.address;
    let splitter = raw::serve(move |mut client, _| async move {
        let mut proxy = TcpStream::connect(proxy).await?;
        proxy.set_nodelay(true)?;
        for _ in 0..200 {
            proxy.write_u8(client.read_u8().await?).await?;
            tokio::task::yield_now().await;
        }
        tokio::io::copy_bidirectional(&mut client, &mut proxy).await
    });
    let splitter = splitter.await;
    for (host, pair, backend, is_http_aware) in [
        ("web.test", &front, "web", true),
        ("end.test", &front, "web", false),
        ("pass.test", &own, "secure", false),
    ] {
        let mut client = Client::https(splitter, host, ca.client(None), false).await.unwrap();
        let seen = client.send(client::get(&format!("{host}/"))).await.seen();
        assert_eq!(
            (
                client.certificate,
                &*seen.backend,
                seen.headers.contains_key("x-forwarded-for")
            ),
            (Some(pair.der()), backend, is_http_aware)
        );
    }
    assert!(
        client::tls(portico.address, "other.test", ca.client(None))
            .await
            .is_err()
    );
    let mut client = Client::https(portico.address, "web.test", ca.client(None), true)
        .await
        .unwrap();
    assert_eq!(client.outcome("pass.test/").await, "421");
}

#[tokio::test]
#[ignore = "takes 40 s"]
async fn long_udp_sessions_are_bounded_and_expire() {
    let app = route("UDPRoute", "dns", &format!("rules: [{{{}}}]", to("dns")));
    let backend = service_with("dns", "protocol: UDP", &[name_server([192, 0, 2, 1]).await]);
    let portico = Portico::start(&[gateway("{name: dns, protocol: UDP, port: $PORT}", ""), app, backend]).await;
    // Each session has a socket.
    let open_files = || {
        std::fs::read_dir(format!("/proc/{}/fd", portico.program.process.id().unwrap()))
            .unwrap()
            .count()
    };
    let at_rest = open_files();
    for client in 0..5000_u16 {
        let [high, low] = client.to_be_bytes();
        let socket = UdpSocket::bind((std::net::Ipv4Addr::new(127, 1, high, low), 0))
            .await
            .unwrap();
        socket.send_to(&[0; 20], portico.address).await.unwrap();
        soon(socket.recv(&mut [0; 512])).await.unwrap();
    }
    assert!((4000..4200).contains(&(open_files() - at_rest)));
    let mut pace = tokio::time::interval(std::time::Duration::from_secs(1));
    for _ in 0..60 {
        if open_files() <= at_rest {
            return;
        }
        pace.tick().await;
    }
    panic!("{} sessions did not expire", open_files() - at_rest);
}
