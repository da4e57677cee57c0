//! Guards and limits, from annotations and from the ConfigMap.

use portico_testkit::{
    backend::Backend,
    client::{WebSocket, get},
    manifests::*,
};
use serde_json::json;

use super::rig::{PASSWORD, Rig, USERS, config, config_map, ingress, verdict, yaml};
use crate::harness::{entries, eventually};

fn trusting() -> String {
    config(&[("use-forwarded-headers", "true")])
}

async fn from(rig: &Rig, client: &str, target: &str) -> String {
    rig.send(get(target).header("x-forwarded-for", client)).await.outcome()
}

#[tokio::test]
async fn addresses_and_passwords_combine_as_satisfy_says() {
    let listed = |name: &str| {
        let own = ingress(name, &format!("{name}.test"), &["/ a"]);
        own.with("whitelist-source-range", "192.0.2.0/24, 2001:db8::1")
            .with("denylist-source-range", "192.0.2.9")
    };
    let ingresses = [
        listed("list"),
        listed("all").with_password(),
        listed("any").with_password().with("satisfy", "any"),
        ingress("map", "map.test", &["/ a"])
            .with_password()
            .with("auth-secret", "map")
            .with("auth-secret-type", "auth-map"),
    ];
    let map = entries("map", json!({"ada": USERS.trim_start_matches("ada:")}));
    let rig = Rig::start(&ingresses, &[trusting(), map]).await;
    for (host, expected) in [
        ("list.test/", ["a", "403", "403"]),
        ("all.test/", ["401", "403", "403"]),
        ("any.test/", ["a", "401", "401"]),
    ] {
        let got = [
            from(&rig, "192.0.2.1", host).await,
            from(&rig, "192.0.2.9", host).await,
            from(&rig, "198.51.100.1", host).await,
        ];
        assert_eq!(got, expected, "{host}");
    }
    for host in ["any.test/", "map.test/"] {
        let seen = rig.send(get(host).header("authorization", PASSWORD)).await.seen();
        assert!(!seen.headers.contains_key("authorization"));
    }
}

#[tokio::test]
async fn what_may_guard_and_cannot_be_honoured_closes() {
    let cases = [
        ("auth-type", "digest"),
        ("auth-secret", "other/users"),
        ("auth-secret-type", "other"),
        ("auth-url", "ftp://auth"),
        ("auth-url", "http://$http_x_server/check"),
        ("enable-modsecurity", "true"),
        ("enable-owasp-core-rules", "true"),
        ("modsecurity-snippet", "SecRuleEngine On"),
        ("stream-snippet", "server { listen 1; }"),
        ("whitelist-source-range", "10.0.0.0/33"),
        ("allowlist-source-range", ""),
        ("backend-protocol", "FCGI"),
        ("upstream-vhost", "a\r\nx-admin: yes"),
    ];
    let mut ingresses = vec![ingress("root", "shop.test", &["/ a"])];
    for (index, (annotation, value)) in cases.iter().enumerate() {
        let own = ingress(&format!("i{index}"), "shop.test", &[&format!("/{index} a")])
            .with_password()
            .with(annotation, value);
        let (verdict, notes) = verdict(&own.yaml()).await;
        assert!(
            verdict == "Closed" && notes.contains(annotation),
            "{annotation}: {notes}"
        );
        ingresses.push(own);
    }
    ingresses.push(
        ingress("lost", "shop.test", &["/lost a"])
            .with_password()
            .with("auth-secret", "absent"),
    );
    let rig = Rig::start(&ingresses, &[entries("other/users", json!({"auth": USERS}))]).await;
    for path in (0..cases.len()).map(|index| index.to_string()).chain(["lost".into()]) {
        let request = get(&format!("shop.test/{path}")).header("authorization", PASSWORD);
        assert_eq!(rig.send(request).await.status, 503, "{path}");
    }
    rig.expect(&[("shop.test/", "a")]).await;
    assert_eq!(verdict(&yaml(&ingresses[ingresses.len() - 1..])).await.0, "Exact");
}

#[tokio::test]
async fn the_config_maps_guards_hold_for_every_ingress_that_does_not_replace_them() {
    let auth = Backend::start("auth").await;
    let url = format!("http://{}/check", auth.address);
    let ingresses = [
        ingress("plain", "plain.test", &["/ a", "/.well-known/acme-challenge b"]),
        ingress("exempt", "exempt.test", &["/ a"]).with("enable-global-auth", "false"),
        ingress("wider", "wider.test", &["/ a"]).with("whitelist-source-range", "0.0.0.0/0"),
    ];
    let settings = config(&[
        ("use-forwarded-headers", "true"),
        ("global-auth-url", &url),
        ("whitelist-source-range", "127.0.0.1,192.0.2.0/24"),
        ("block-cidrs", "192.0.2.66"),
        ("block-user-agents", "~*crawler, Exact"),
        ("proxy-set-headers", "ingress-nginx/to-backend"),
    ]);
    let headers = config_map(
        "ingress-nginx/to-backend",
        &[("X-Edge", "one"), ("X-Start", "t=${msec}")],
    );
    let mut rig = Rig::start(&ingresses, &[settings, headers]).await;
    let refused = |target| get(target).header("x-status", "401");
    assert_eq!(rig.send(refused("plain.test/")).await.status, 401);
    assert_eq!(rig.backends[0].hits(), 0);
    let asked = auth.hits();
    rig.expect(&[("exempt.test/", "a"), ("plain.test/.well-known/acme-challenge/x", "b")])
        .await;
    assert_eq!(auth.hits(), asked);
    assert_eq!(from(&rig, "198.51.100.1", "plain.test/").await, "403");
    assert_eq!(from(&rig, "198.51.100.1", "wider.test/").await, "a");
    assert_eq!(from(&rig, "192.0.2.66", "wider.test/").await, "403");
    for (agent, outcome) in [("My Crawler/2", "403"), ("exact", "403"), ("Exactly", "a")] {
        assert_eq!(
            rig.send(get("exempt.test/").header("user-agent", agent))
                .await
                .outcome(),
            outcome
        );
    }
    let headers = rig
        .send(get("exempt.test/").header("x-start", "forged"))
        .await
        .seen()
        .headers;
    assert_eq!((&*headers["x-edge"], headers.get("x-start")), ("one", None));

    for key in ["enable-modsecurity", "http-snippet", "global-auth-url"] {
        rig.edit(&ingresses, &[config(&[(key, "true")])]).await;
        rig.expect(&[("plain.test/", "503")]).await;
    }
}

#[tokio::test]
async fn an_authentication_server_is_asked_as_the_annotations_say() {
    let auth = Backend::start("auth").await;
    let own = ingress("shop", "shop.test", &["/ a"])
        .with(
            "auth-url",
            &format!("http://{}/check/$namespace?for=$host$request_uri", auth.address),
        )
        .with("auth-method", "POST")
        .with("auth-proxy-set-headers", "to-auth")
        .with("auth-snippet", "proxy_set_header X-Method $request_method;")
        .with("auth-signin", "https://$host/login?app=shop")
        .with("auth-signin-redirect-param", "next");
    let rig = Rig::start(&[own], &[config_map("to-auth", &[("X-Tenant", "shop")])]).await;
    let reply = rig
        .send(
            get("shop.test/cart?id=1")
                .header("x-status", "401")
                .header("x-tenant", "forged"),
        )
        .await;
    assert_eq!(
        reply.header("location"),
        "https://shop.test/login?app=shop&next=http://shop.test%2Fcart%3Fid%3D1"
    );
    let asked = auth.last().await;
    assert_eq!(
        (&*asked.method, &*asked.target),
        ("POST", "/check/default?for=shop.test/cart?id=1")
    );
    assert_eq!(
        (&*asked.headers["x-tenant"], &*asked.headers["x-method"]),
        ("shop", "GET")
    );
}

#[tokio::test]
async fn limits_are_for_each_client_and_ingress() {
    let ingresses = [
        ingress("rate", "rate.test", &["/x a", "/y b"])
            .with("limit-rps", "1000")
            .with("limit-rpm", "1")
            .with("limit-burst-multiplier", "2")
            .with("limit-whitelist", "192.0.2.7"),
        ingress("busy", "", &["/ a"]).with("limit-connections", "1"),
    ];
    let rig = Rig::start(&ingresses, &[trusting()]).await;
    let mut outcomes = Vec::new();
    for path in ["x", "y", "x", "y"] {
        outcomes.push(from(&rig, "192.0.2.1", &format!("rate.test/{path}")).await);
        assert_ne!(from(&rig, "192.0.2.7", &format!("rate.test/{path}")).await, "503");
    }
    assert_eq!(outcomes, ["a", "b", "a", "503"]);

    let mut socket = WebSocket::open(rig.portico.address, "/").await;
    assert!(socket.is_open().await);
    assert_eq!(from(&rig, "127.0.0.1", "any.test/").await, "503");
    assert_eq!(from(&rig, "192.0.2.1", "any.test/").await, "a");
    drop(socket);
    eventually(async || from(&rig, "127.0.0.1", "any.test/").await == "a").await;
}

#[tokio::test]
async fn a_route_has_the_same_fields_without_the_manner_of_nginx() {
    let web = Backend::start("web").await;
    let fields = "concurrencyLimit: {requests: 1}, timeouts: {idle: 50ms},
        answers: [{when: [{value: '${path}', matches: '/old/(.*)'}], status: 301, location: '/new/${1}${search}'}],
        headers: {request: {set: [{name: x-client, template: '${clientIP} ${cookie:id}'}]}}";
    let manifests = [
        crate::harness::app(&[web.address]),
        crate::harness::on_route("app", fields),
    ];
    let portico = crate::harness::Portico::http(&manifests).await;
    let mut client = portico.client().await;
    assert_eq!(client.send(get("/old/x?y=1")).await.header("location"), "/new/x?y=1");
    assert_eq!(client.send(get("/").header("x-sleep", "600000")).await.status, 504);

    let manifests = [
        manifests[0].clone(),
        policy("FilterPolicy", "app", "HTTPRoute/app", &fields.replace("50ms", "1h")),
    ];
    let portico = crate::harness::Portico::http(&manifests).await;
    let mut client = portico.client().await;
    assert_eq!(
        client.send(get("/").header("cookie", "id=7")).await.seen().headers["x-client"],
        "127.0.0.1 7"
    );
    let _socket = WebSocket::open(portico.address, "/").await;
    assert_eq!(client.outcome("/").await, "429");
}
