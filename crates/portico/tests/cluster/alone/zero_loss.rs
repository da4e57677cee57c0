//! Every kind of change, under traffic that tolerates no failure.

use std::net::SocketAddr;

use portico_testkit::{
    client::{Client, WebSocket},
    grpc,
    load::Load,
    manifests::*,
    pki::Ca,
};

use crate::{
    kubectl::{eventually, run, try_run},
    portico::{controllers, fetch, kill_leader, node_state, start_controllers, stop_controllers, upgrade},
    space::{HTTP, Space, WITH_PARAMETERS, answers, app, backend, parameters},
};

struct Traffic {
    load: Load,
    socket: WebSocket,
    call: grpc::Call,
    requests: usize,
}

async fn open_streams(address: SocketAddr) -> (WebSocket, grpc::Call) {
    (
        WebSocket::open(address, "/socket").await,
        grpc::Client::connect(address).await.open("/test.Echo/Echo").await,
    )
}

impl Traffic {
    async fn survived(&mut self, change: &str) {
        let requests = self.load.check().await;
        assert!(
            self.socket.is_open().await && self.call.is_open().await,
            "{change} closed a stream"
        );
        eprintln!(
            "{change}: 0 of {} requests failed",
            requests - std::mem::replace(&mut self.requests, requests)
        );
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn no_change_fails_a_request() {
    let (space, ca) = (Space::new("zero-loss").await, Ca::new("test"));
    let listeners =
        format!("{HTTP}, {{name: https, protocol: HTTPS, port: 443, tls: {{certificateRefs: [{{name: cert}}]}}}}");
    let streams = [
        http_route(
            "socket",
            &format!("{{matches: [{{path: {{value: /socket}}}}], {}}}", to("streams")),
        ),
        route("GRPCRoute", "calls", &format!("rules: [{{{}}}]", to("streams"))),
    ];
    let edge = [
        parameters("deployment: {replicas: 2}"),
        secret("cert", &ca.issue(&["any.test"])),
        gateway(&listeners, WITH_PARAMETERS),
    ];
    space
        .apply(&[
            edge.concat(),
            streams.concat(),
            app("web"),
            backend("web", 2),
            backend("next", 1),
            backend("streams", 1),
        ])
        .await;
    let (address, proxies) = (space.address().await, space.proxies(2).await);
    let [http, https, added] = [80, 443, 8080].map(|port| SocketAddr::new(address, port));
    space
        .kubectl("wait deployments --all --for=condition=Available --timeout=2m")
        .await;
    answers(http, "web").await;
    let (socket, call) = open_streams(http).await;
    let mut traffic = Traffic {
        load: Load::start(http),
        socket,
        call,
        requests: 0,
    };
    traffic.load.add(https, Some(ca.client(None)));
    let flip = async |service: &str| {
        space.apply_live(app(service)).await;
        assert_eq!(fetch(http, "/").await.unwrap().0, service);
    };

    for edit in 0..200 {
        flip(["next", "web"][edit % 2]).await;
    }
    traffic.survived("200 route edits").await;

    let rotated = ca.issue(&["any.test"]);
    space.apply(&[secret("cert", &rotated)]).await;
    eventually("it is served", async || {
        Client::https(https, "any.test", ca.client(None), false)
            .await
            .unwrap()
            .certificate
            == Some(rotated.der())
    })
    .await;
    traffic.survived("a certificate rotation").await;

    space
        .apply(&[gateway(
            &format!("{listeners}, {{name: added, protocol: HTTP, port: 8080}}"),
            WITH_PARAMETERS,
        )])
        .await;
    answers(added, "web").await;
    traffic.survived("adding a listener").await;

    roll_out(&space, "web", "app=web").await;
    traffic.survived("a backend rollout").await;

    kill_leader().await;
    flip("next").await;
    traffic.survived("killing the leader").await;

    stop_controllers().await;
    traffic.load.wait_for(2000).await;
    start_controllers().await;
    flip("web").await;
    traffic.survived("stopping every controller").await;

    let before = controllers().await;
    run(&format!(
        "kill -KILL {}",
        std::fs::read_to_string(node_state().join("kube-apiserver.pid")).unwrap()
    ))
    .await;
    eventually("the API server is back", async || {
        try_run("kubectl get --raw /readyz", &[], "").await.is_ok()
    })
    .await;
    flip("next").await;
    eventually("expired watches are counted", async || {
        before[0].metric("controller_watch_relists_total").await > Some(0)
    })
    .await;
    traffic.survived("an API server restart").await;
    assert_eq!(controllers().await, before);

    upgrade("--set controller.logLevel=debug").await;
    flip("web").await;
    traffic.survived("a helm upgrade of the controller").await;
    assert_eq!(space.proxies(2).await, proxies, "nothing so far restarts a proxy");

    // From here on the streams' own proxies are replaced.
    roll_out(&space, "edge-portico", "portico.dev/proxy").await;
    (traffic.socket, traffic.call) = open_streams(http).await;
    traffic.survived("a proxy rollout").await;

    let old = space.kubectl("get pods -l portico.dev/proxy -o name").await;
    upgrade("--set image.pullPolicy=Never").await;
    space.until_gone(&old).await;
    (traffic.socket, traffic.call) = open_streams(http).await;
    traffic.survived("a helm upgrade that replaces the proxies").await;
    traffic.load.finish().await;
    drop(space);
    upgrade("").await;
}

/// Returns when the old pods are gone.
async fn roll_out(space: &Space, deployment: &str, label: &str) {
    let old = space.kubectl(&format!("get pods -l {label} -o name")).await;
    space.kubectl(&format!("rollout restart deployment/{deployment}")).await;
    space.kubectl(&format!("rollout status deployment/{deployment}")).await;
    space.until_gone(&old).await;
}
