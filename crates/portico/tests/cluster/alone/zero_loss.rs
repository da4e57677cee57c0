//! Every kind of change, under traffic that tolerates no failure.

use std::net::{IpAddr, SocketAddr};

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

const HTTPS: &str = "{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: cert}]}}";

/// A Gateway with two proxies, under load over HTTP and HTTPS.
struct Scenario {
    space: Space,
    ca: Ca,
    address: IpAddr,
    load: Load,
    /// They stay open for as long as their proxy does.
    streams: Option<(WebSocket, grpc::Call)>,
    requests: usize,
}

impl Scenario {
    async fn start(namespace: &str) -> Self {
        let space = Space::new(namespace).await;
        let ca = Ca::new("test");
        space
            .apply(&[
                parameters("deployment: {replicas: 2}"),
                secret("cert", &ca.issue(&["any.test"])),
                gateway(&format!("{HTTP}, {HTTPS}"), WITH_PARAMETERS),
                http_route(
                    "socket",
                    &format!("{{matches: [{{path: {{value: /socket}}}}], {}}}", to("streams")),
                ),
                route("GRPCRoute", "calls", &format!("rules: [{{{}}}]", to("streams"))),
                app("web"),
                backend("web", 2),
                backend("next", 1),
                backend("streams", 1),
            ])
            .await;
        let address = space.address().await;
        space.proxies(2).await;
        space
            .kubectl("wait deployments --all --for=condition=Available --timeout=2m")
            .await;
        let http = SocketAddr::new(address, 80);
        answers(http, "web").await;
        let mut load = Load::start(http);
        load.add(SocketAddr::new(address, 443), Some(ca.client(None)));
        let mut scenario = Self {
            space,
            ca,
            address,
            load,
            streams: None,
            requests: 0,
        };
        scenario.open_streams().await;
        scenario
    }

    fn port(&self, number: u16) -> SocketAddr {
        SocketAddr::new(self.address, number)
    }

    async fn open_streams(&mut self) {
        let socket = WebSocket::open(self.port(80), "/socket").await;
        let call = grpc::Client::connect(self.port(80)).await.open("/test.Echo/Echo").await;
        self.streams = Some((socket, call));
    }

    async fn survived(&mut self, change: &str) {
        let requests = self.load.check().await;
        if let Some((socket, call)) = &mut self.streams {
            assert!(
                socket.is_open().await && call.is_open().await,
                "{change} closed a stream"
            );
        }
        eprintln!("{change}: 0 of {} requests failed", requests - self.requests);
        self.requests = requests;
    }

    async fn route_to(&self, service: &str) {
        self.space.apply_live(app(service)).await;
        assert_eq!(fetch(self.port(80), "/").await.unwrap().0, service);
    }

    /// The changes of an ordinary day. None of them restarts a proxy.
    async fn change_config_and_pods(&mut self, route_edits: usize) {
        for edit in 0..route_edits {
            self.route_to(["next", "web"][edit % 2]).await;
        }
        self.survived(&format!("{route_edits} route edits")).await;

        let rotated = self.ca.issue(&["any.test"]);
        self.space.apply(&[secret("cert", &rotated)]).await;
        eventually("it is served", async || {
            let client = Client::https(self.port(443), "any.test", self.ca.client(None), false).await;
            client.unwrap().certificate == Some(rotated.der())
        })
        .await;
        self.survived("a certificate rotation").await;

        let listeners = format!("{HTTP}, {HTTPS}, {{name: added, protocol: HTTP, port: 8080}}");
        self.space.apply(&[gateway(&listeners, WITH_PARAMETERS)]).await;
        answers(self.port(8080), "web").await;
        self.survived("adding a listener").await;

        roll_out(&self.space, "web", "app=web").await;
        self.survived("a backend rollout").await;

        kill_leader().await;
        self.route_to("next").await;
        self.survived("killing the leader").await;
    }

    async fn roll_out_proxies(&mut self) {
        roll_out(&self.space, "edge-portico", "portico.dev/proxy").await;
        self.open_streams().await;
        self.survived("a proxy rollout").await;
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn everyday_changes_fail_no_request() {
    let mut scenario = Scenario::start("zero-loss-short").await;
    scenario.change_config_and_pods(10).await;
    // An open stream would hold its proxy for the whole drain timeout.
    scenario.streams = None;
    scenario.roll_out_proxies().await;
    scenario.load.finish().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn no_change_fails_a_request() {
    let mut scenario = Scenario::start("zero-loss").await;
    let proxies = scenario.space.proxies(2).await;
    scenario.change_config_and_pods(200).await;

    stop_controllers().await;
    scenario.load.wait_for(2000).await;
    start_controllers().await;
    scenario.route_to("web").await;
    scenario.survived("stopping every controller").await;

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
    scenario.route_to("next").await;
    eventually("expired watches are counted", async || {
        before[0].metric("controller_watch_relists_total").await > Some(0)
    })
    .await;
    scenario.survived("an API server restart").await;
    assert_eq!(controllers().await, before);

    upgrade("--set controller.logLevel=debug").await;
    scenario.route_to("web").await;
    scenario.survived("a helm upgrade of the controller").await;
    assert_eq!(
        scenario.space.proxies(2).await,
        proxies,
        "nothing so far restarts a proxy"
    );

    // From here on the streams' own proxies are replaced.
    scenario.roll_out_proxies().await;

    let old = scenario.space.kubectl("get pods -l portico.dev/proxy -o name").await;
    upgrade("--set image.pullPolicy=Never").await;
    scenario.space.until_gone(&old).await;
    scenario.open_streams().await;
    scenario.survived("a helm upgrade that replaces the proxies").await;
    scenario.load.finish().await;
    drop(scenario.space);
    upgrade("").await;
}

/// Returns when the old pods are gone.
async fn roll_out(space: &Space, deployment: &str, label: &str) {
    let old = space.kubectl(&format!("get pods -l {label} -o name")).await;
    space.kubectl(&format!("rollout restart deployment/{deployment}")).await;
    space.kubectl(&format!("rollout status deployment/{deployment}")).await;
    space.until_gone(&old).await;
}
