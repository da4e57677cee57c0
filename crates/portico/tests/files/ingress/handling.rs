//! Canaries, sessions, retries, timeouts, error pages and ports.

use std::{collections::BTreeSet, net::SocketAddr};

use portico_testkit::{
    backend::Backend,
    client::{Client, get, request},
    manifests::*,
    raw::{self, Scripted},
};
use tokio::net::UdpSocket;

use super::rig::{Rig, config_map, ingress};
use crate::harness::{free_port, tally};

#[tokio::test]
async fn a_canary_goes_by_header_cookie_and_weight_wherever_its_primarys_service_is_used() {
    let canary = |service| {
        let own = ingress("canary", "shop.test", &[service]).with("canary", "true");
        own.with("canary-by-header", "x-canary")
            .with("canary-by-cookie", "beta")
    };
    let primary = ingress("shop", "shop.test", &["/ a", "/other c"]).and_host("second.test", &["/ a"]);
    let mut rig = Rig::start(&[primary.clone(), canary("/ b")], &[]).await;
    for (target, header, cookie, outcome) in [
        ("shop.test/", "always", "", "b"),
        ("shop.test/", "never", "beta=always", "a"),
        ("shop.test/", "maybe", "x=1; beta=always", "b"),
        ("shop.test/", "", "alphabeta=always", "a"),
        ("shop.test/other", "always", "", "c"),
        ("second.test/", "always", "", "b"),
    ] {
        let reply = rig
            .send(get(target).header("x-canary", header).header("cookie", cookie))
            .await;
        assert_eq!(reply.outcome(), outcome, "{target} {header} {cookie}");
    }

    let half = canary("/ b")
        .with("canary-weight", "500")
        .with("canary-weight-total", "1000");
    rig.edit(&[primary.clone().with("affinity", "cookie"), half], &[]).await;
    let mut client = rig.portico.client().await;
    let [old, new] = tally(&mut client, "shop.test/", 200, ["a", "b"]).await;
    assert!(old > 40 && new > 40, "{old} and {new}");
    let first = client.send(get("shop.test/")).await;
    let cookie = first.header("set-cookie").split(';').next().unwrap();
    for _ in 0..30 {
        assert_eq!(
            client.send(get("shop.test/").header("cookie", cookie)).await.outcome(),
            first.outcome()
        );
    }

    rig.edit(
        &[primary, canary("/ empty").with("canary-weight", "100")],
        &[service("empty", &[])],
    )
    .await;
    assert_eq!(
        rig.send(get("shop.test/").header("x-canary", "always")).await.outcome(),
        "a"
    );
}

#[tokio::test]
async fn sessions_and_hashes_keep_a_client_on_one_endpoint() {
    let pods = [Backend::start("one").await, Backend::start("two").await];
    let addresses = [pods[0].address, pods[1].address];
    let ingresses = [
        ingress("sticky", "sticky.test", &["/app pods"])
            .with("affinity", "cookie")
            .with("session-cookie-name", "route")
            .with("session-cookie-max-age", "172800")
            .with("session-cookie-domain", "sticky.test")
            .with("session-cookie-samesite", "none")
            .with("session-cookie-secure", "true"),
        ingress("hashed", "hashed.test", &["/ hashed"]).with("upstream-hash-by", "$arg_user"),
    ];
    let rig = Rig::start(
        &ingresses,
        &[service("pods", &addresses), service("hashed", &addresses)],
    )
    .await;
    let reply = rig.send(get("sticky.test/app")).await;
    let (pair, attributes) = reply.header("set-cookie").split_once("; ").unwrap();
    assert!(pair.starts_with("route="));
    assert_eq!(
        attributes,
        "Path=/app; HttpOnly; SameSite=None; Domain=sticky.test; Max-Age=172800; Secure"
    );

    let mut client = rig.portico.client().await;
    let mut used = BTreeSet::new();
    for user in 0..40 {
        let first = client.outcome(&format!("hashed.test/?user={user}")).await;
        assert_eq!(
            client.outcome(&format!("hashed.test/other?page=2&user={user}")).await,
            first
        );
        used.insert(first);
    }
    assert_eq!(used.len(), 2);
}

#[tokio::test]
async fn retries_timeouts_and_spare_backends() {
    let ingresses = [
        ingress("retry", "retry.test", &["/ a"]).with("proxy-next-upstream", "error timeout http_503"),
        ingress("slow", "slow.test", &["/ b"]).with("proxy-read-timeout", "1"),
        ingress("empty", "empty.test", &["/ empty"]).with("default-backend", "c"),
        ingress("pages", "pages.test", &["/ b"])
            .with("default-backend", "c")
            .with("custom-http-errors", "404, 418"),
        ingress("copied", "copied.test", &["/ b"])
            .with("mirror-target", "http://mirror.default.svc.cluster.local$request_uri"),
    ];
    let mirror = Backend::start("mirror").await;
    let rig = Rig::start(
        &ingresses,
        &[service("empty", &[]), service("mirror", &[mirror.address])],
    )
    .await;
    assert_eq!(
        rig.send(request("POST", "retry.test/").header("x-fail-first", "1"))
            .await
            .status,
        503
    );
    assert_eq!(
        rig.send(get("retry.test/").header("x-fail-first", "3")).await.status,
        200
    );
    assert_eq!(
        rig.send(get("slow.test/").header("x-sleep", "600000")).await.status,
        504
    );
    let spare = rig.send(get("empty.test/")).await.seen();
    assert_eq!((&*spare.backend, &*spare.headers["x-code"]), ("c", "503"));
    assert_eq!(rig.send(get("pages.test/").header("x-status", "418")).await.status, 418);
    assert_eq!(rig.backends[2].last().await.headers["x-code"], "418");
    rig.expect(&[("copied.test/path?x", "b")]).await;
    assert_eq!(mirror.last().await.target, "/path?x");
}

#[tokio::test]
async fn tcp_and_udp_services_open_their_ports() {
    let scripted = Scripted::start().await;
    let seen = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let [plain, proxied, datagrams] = [(); 3].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
    let port = |address: SocketAddr| address.port().to_string();
    let more = [
        config_map(
            "ingress-nginx/tcp-services",
            &[
                (&port(plain), "default/a:80"),
                (&port(proxied), "default/raw:80:PROXY:PROXY"),
                ("x", "y"),
            ],
        ),
        config_map("ingress-nginx/udp-services", &[(&port(datagrams), "default/dns:80")]),
        service("raw", &[scripted.address]),
        service_with("dns", "protocol: UDP", &[seen.local_addr().unwrap()]),
    ];
    let _rig = Rig::start(&[], &more).await;
    assert_eq!(Client::http1(plain).await.outcome("/").await, "a");

    let _client = raw::send(proxied, "PROXY TCP4 192.0.2.7 192.0.2.1 4000 80\r\nhello\r\n\r\n").await;
    let (_, head) = scripted.accept().await;
    assert!(head.starts_with("PROXY TCP4 192.0.2.7 "), "{head}");

    UdpSocket::bind("127.0.0.1:0")
        .await
        .unwrap()
        .send_to(b"ping", datagrams)
        .await
        .unwrap();
    assert_eq!(seen.recv(&mut [0; 16]).await.unwrap(), 4);
}

#[tokio::test]
async fn a_rewrite_keeps_a_request_below_its_prefix_and_its_captures_within_their_parameter() {
    let ingresses = [
        ingress("files", "shop.test", &["/files/(.*) a"])
            .with("rewrite-target", "/public/$1")
            .with("whitelist-source-range", "127.0.0.1"),
        ingress("search", "shop.test", &["/s/(.*) b"]).with("rewrite-target", "/search/$1?q=$1&role=guest"),
        ingress("rest", "shop.test", &["/ c"]),
    ];
    let rig = Rig::start(&ingresses, &[]).await;
    rig.expect(&[("shop.test/files/x", "a"), ("shop.test/files/..%2Fsecret", "400")])
        .await;
    let reply = rig.send(get("shop.test/s/c%2B%26role=admin")).await;
    assert_eq!(
        reply.seen().target,
        "/search/c+&role=admin?q=c%2B%26role=admin&role=guest"
    );
}

#[tokio::test]
async fn variables_have_what_the_client_sent() {
    let snippet = "proxy_set_header Authorization ''; proxy_set_header X-Sent $http_authorization;";
    let own = ingress("shop", "shop.test", &["/x a"])
        .with("configuration-snippet", snippet)
        .with("upstream-vhost", "$http_x_tenant")
        .with("rewrite-target", "/y")
        .with("mirror-target", "http://b.default.svc$request_uri");
    let rig = Rig::start(&[own], &[]).await;
    let from = |tenant| {
        get("shop.test/x")
            .header("authorization", "sent")
            .header("x-tenant", tenant)
    };
    let seen = rig.send(from("red.test")).await.seen();
    assert_eq!(
        (&*seen.headers["x-sent"], seen.headers.get("authorization")),
        ("sent", None)
    );
    assert_eq!((&*seen.target, &*rig.backends[1].last().await.target), ("/y", "/x"));
    assert_eq!(rig.send(from("a b/c")).await.status, 400);
}

#[tokio::test]
async fn an_authentication_servers_path_may_end_in_its_name() {
    let own = ingress("shop", "shop.test", &["/ a"]).with("auth-url", "http://b.default.svc/b.default.svc$request_uri");
    let rig = Rig::start(&[own], &[]).await;
    rig.expect(&[("shop.test/cart", "a")]).await;
    assert_eq!(rig.backends[1].last().await.target, "/b.default.svc/cart");
}
