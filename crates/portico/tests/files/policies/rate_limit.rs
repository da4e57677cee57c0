//! FilterPolicy: rate limits.

use portico_testkit::{backend::Backend, client::get, manifests::*, raw};

use crate::{
    harness::{HTTP, Portico, app, eventually, program, tally, trusting_loopback},
    peer::Peer,
};

fn limit(fields: &str) -> String {
    policy(
        "FilterPolicy",
        "limit",
        "HTTPRoute/app",
        &format!("rateLimit: {{{fields}}}"),
    )
}

#[tokio::test]
async fn a_bucket_is_shared_by_threads_and_survives_edits() {
    let web = Backend::start("web").await;
    let next = Backend::start("next").await;
    let quota = limit("requests: 60, per: 10h, burst: 20");
    let mut portico = Portico::start_with(
        &[gateway(HTTP, ""), app(&[web.address]), quota.clone()],
        &["--threads=4"],
    )
    .await;
    for _ in 0..40 {
        portico.client().await.send(get("/")).await;
    }
    portico
        .edit_http(&[app(&[next.address]), quota.replace("rateLimit", "csrf: {}, rateLimit")])
        .await;
    let reply = portico.client().await.send(get("/")).await;
    assert_eq!((web.hits(), reply.status), (20, 429));
    assert!((500..=600).contains(&reply.header("retry-after").parse::<u32>().unwrap()));

    portico
        .edit_http(&[app(&[next.address]), limit("requests: 1, per: 200ms")])
        .await;
    eventually(async || portico.client().await.outcome("/").await == "429").await;
    eventually(async || portico.client().await.outcome("/").await == "next").await;
}

#[tokio::test]
async fn each_key_has_a_bucket_of_its_own() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[]).await;
    let clients = [
        ("192.0.2.1", "a"),
        ("192.0.2.2", "a"),
        ("192.0.2.1", "b"),
        ("2001:db8::1", ""),
        ("2001:db8::2", ""),
    ];
    for (key, expected) in [
        ("ClientIP", [200, 200, 429, 200, 429]),
        ("header:x-key", [200, 429, 200, 200, 429]),
        ("None", [200, 429, 429, 429, 429]),
    ] {
        portico
            .edit_http(&[
                trusting_loopback(),
                app(&[web.address]),
                limit(&format!("requests: 1, per: 1h, key: '{key}'")),
            ])
            .await;
        for ((address, value), expected) in clients.into_iter().zip(expected) {
            let asking = get("/")
                .header("x-forwarded-for", address)
                .header(if value.is_empty() { "x-other" } else { "x-key" }, value);
            assert_eq!(
                portico.client().await.send(asking).await.status,
                expected,
                "{key} {address} {value}"
            );
        }
    }
}

#[tokio::test]
async fn a_store_that_is_down_has_the_stated_effect() {
    let web = Backend::start("web").await;
    let mut portico = Portico::http(&[]).await;
    let silent = raw::serve(async |stream, _| (std::future::pending::<()>().await, stream)).await;
    for (on_failure, expected) in [
        ("", [2, 3, 0]),
        ("onFailure: Allow", [5, 0, 0]),
        ("onFailure: Deny", [0, 0, 5]),
    ] {
        let store = format!("store: {{url: 'redis://{silent}', timeout: 50ms, {on_failure}}}");
        portico
            .edit_http(&[
                app(&[web.address]),
                limit(&format!("requests: 2, per: 1h, scope: Global, {store}")),
            ])
            .await;
        assert_eq!(
            tally(&mut portico.client().await, "/", 5, ["web", "429", "503"]).await,
            expected
        );
    }
    assert_eq!(portico.metric("rate_store_failures_total").await, 15);
}

async fn redis(more: &[&str]) -> Peer {
    let usual = ["--port", "$PORT", "--bind", "127.0.0.1", "--save", ""];
    Peer::start("redis-server", &[&usual, more].concat()).await
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_read_only_replica_among_the_stores_endpoints_is_passed_over() {
    let web = Backend::start("web").await;
    let mut servers = [redis(&[]).await, redis(&[]).await];
    servers.sort_by_key(|server| server.address);
    let [replica, primary] = servers.each_ref().map(|server| server.address);
    let (nowhere, _held) = raw::refusing();
    let demote = format!("-p {} replicaof 127.0.0.1 {}", replica.port(), nowhere.port());
    program("redis-cli", &demote.split(' ').collect::<Vec<_>>()).await;
    let store = "store: {url: 'redis://store:80', timeout: 20s, onFailure: Deny}";
    let portico = Portico::http(&[
        app(&[web.address]),
        service("store", &[replica, primary]),
        limit(&format!("requests: 2, per: 1h, scope: Global, {store}")),
    ])
    .await;
    assert_eq!(tally(&mut portico.client().await, "/", 5, ["web", "429"]).await, [2, 3]);
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_store_that_takes_longer_to_connect_than_a_request_waits_is_still_used() {
    let web = Backend::start("web").await;
    let server = redis(&[]).await;
    // It lets only the first connection through, and only when the test says so.
    let relay = raw::Scripted::start().await;
    let store = format!(
        "store: {{url: 'redis://{}', timeout: 200ms, onFailure: Deny}}",
        relay.address
    );
    let portico = Portico::http(&[
        app(&[web.address]),
        limit(&format!("requests: 9, per: 1h, scope: Global, {store}")),
    ])
    .await;
    let mut client = portico.client().await;
    assert_eq!(client.outcome("/").await, "503");
    let mut first = relay.accept_unread().await;
    let mut onward = tokio::net::TcpStream::connect(server.address).await.unwrap();
    tokio::spawn(async move { tokio::io::copy_bidirectional(&mut first, &mut onward).await });
    eventually(async || client.outcome("/").await == "web").await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn two_proxies_share_one_quota_through_redis() {
    let web = Backend::start("web").await;
    let users = "--user default off --user gateway on >hunter2 ~portico:* +@all";
    let server = redis(&users.split(' ').collect::<Vec<_>>()).await;
    let port = server.address.port();
    let store = format!(
        "store: {{url: 'redis://127.0.0.1:{port}/2', username: gateway, passwordSecretRef: {{name: login}}, timeout: 20s, onFailure: Deny}}"
    );
    let with = |rate: &str| {
        [
            app(&[web.address]),
            opaque("login", "hunter2\n"),
            limit(&format!("{rate}, scope: Global, {store}")),
        ]
    };
    let mut proxies = [
        Portico::http(&with("requests: 200, per: 10h")).await,
        Portico::http(&with("requests: 200, per: 10h")).await,
    ];
    let hammer = async |portico: &Portico| tally(&mut portico.client().await, "/", 300, ["web", "429"]).await[0];
    let (first, second) = tokio::join!(hammer(&proxies[0]), hammer(&proxies[1]));
    assert!(first + second == 200 && first > 0 && second > 0, "{first} {second}");

    // A connection that the server has closed is no outage.
    let kill = format!("--no-auth-warning -p {port} --user gateway --pass hunter2 client kill type normal");
    assert_eq!(
        program("redis-cli", &kill.split(' ').collect::<Vec<_>>())
            .await
            .1
            .trim(),
        "2"
    );
    for portico in &mut proxies {
        portico.edit_http(&with("requests: 50, per: 1s, burst: 25")).await;
    }
    let started = std::time::Instant::now();
    let mut admitted = 0;
    while admitted < 250 {
        let (first, second) = tokio::join!(hammer(&proxies[0]), hammer(&proxies[1]));
        admitted += first + second;
    }
    let quota = 25.0 + 50.0 * started.elapsed().as_secs_f64();
    eprintln!("admitted {admitted} of a quota of {quota:.0}");
    assert!(admitted as f64 <= quota);
    assert!(!proxies[0].admin("/config").await.contains("aHVudGVyMg") && !proxies[0].output().contains("hunter2"));
}
