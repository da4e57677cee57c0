//! Thousands of routes on a real API server: the time to serve one more, and peak memory.

use std::{
    net::SocketAddr,
    process::Stdio,
    time::{Duration, Instant},
};

use portico_testkit::{backend::Backend, client::Client, manifests::*};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::{
    api::{Api, application},
    percentile,
    portico::{Pod, controllers, fetch, leader, mebibytes, start_controllers, stop_controllers},
    space::{HTTP, Space, WITH_PARAMETERS},
};

const TRAEFIK_PORT: u16 = 8000;
/// With fewer, the p99 is only the API server's second or third longest pause.
const PROBES: usize = 1000;
/// Any further probe's objects are deleted again, so that the number of routes stays as it is.
const KEPT_PROBES: usize = 200;
const PATIENCE: Duration = Duration::from_secs(600);

struct Rig {
    space: Space,
    backend: Backend,
    proxy: Pod,
}

impl Rig {
    async fn new(purpose: &str) -> Self {
        stop_controllers().await;
        start_controllers().await;
        let (space, _) = Space::serving(purpose, 1).await;
        space.kubectl("delete httproute app").await;
        Self {
            proxy: space.proxies(1).await.remove(0),
            backend: Backend::start_on("node", "10.244.0.1:0", None).await,
            space,
        }
    }

    async fn probe(&self, address: SocketAddr, gateway: &str, prefix: &str, count: usize) -> String {
        let objects = |name: &str| application(name, json!([{"name": gateway}]), self.backend.address);
        probe(&self.space, address, prefix, count, objects).await
    }

    /// The larger of the peaks while the routes came, and after a fresh start with all of them.
    async fn peaks(&mut self, last: &str) -> String {
        let mut peaks = [0_f64; 2];
        for is_fresh in [false, true] {
            if is_fresh {
                stop_controllers().await;
                start_controllers().await;
                self.space
                    .kubectl(&format!("delete pod {} --now", self.proxy.name))
                    .await;
                self.proxy = self.space.proxies(1).await.remove(0);
            }
            settle().await;
            assert_eq!(fetch((self.proxy.ip, 80).into(), last).await.unwrap().0, "node");
            let [one, other] = &controllers().await[..] else {
                panic!("there are not two controllers")
            };
            let now = [
                one.mebibytes("VmHWM").await.max(other.mebibytes("VmHWM").await),
                self.proxy.mebibytes("VmHWM").await,
            ];
            eprintln!(
                "{}: {now:.1?} MiB",
                if is_fresh {
                    "after a fresh start"
                } else {
                    "as the routes came"
                }
            );
            peaks = [peaks[0].max(now[0]), peaks[1].max(now[1])];
        }
        format!("controller {:.1} MiB, proxy {:.1} MiB", peaks[0], peaks[1])
    }
}

/// From the API server's reply to the first 200, for so many new routes or three minutes. Only 404 may come before.
pub async fn probe(
    space: &Space,
    address: SocketAddr,
    prefix: &str,
    count: usize,
    objects_for: impl Fn(&str) -> Vec<Value>,
) -> String {
    let mut api = Api::new(&space.0).await;
    let mut client = Client::http1(address).await;
    let began = Instant::now();
    let mut times = Vec::new();
    let mut errors = 0;
    for name in (0..count)
        .map(|at| format!("{prefix}{at}"))
        .take_while(|_| began.elapsed() < Duration::from_secs(180))
    {
        let objects = objects_for(&name);
        for object in &objects {
            sleep(Duration::from_millis(25)).await;
            api.create(object).await;
        }
        let started = Instant::now();
        while let outcome = client.outcome(&format!("{name}.test/")).await
            && outcome != "node"
            && started.elapsed() < PATIENCE
        {
            errors += usize::from(outcome != "404");
            sleep(Duration::from_micros(100)).await;
        }
        times.push(started.elapsed());
        for object in objects.iter().rev().filter(|_| times.len() > KEPT_PROBES) {
            api.delete(object).await;
        }
    }
    format!(
        "median {:.1} ms, p99 {:.1} ms, {errors} errors in {} routes",
        percentile(&times, 50),
        percentile(&times, 99),
        times.len()
    )
}

/// Until the leader has translated and written all that there is.
pub async fn settle() {
    let leader = leader().await;
    let mut seen = None;
    while let now = Some((
        leader.metric("controller_status_writes_total").await,
        leader.metric("controller_translator_runs_total").await,
    )) && std::mem::replace(&mut seen, now) != now
    {
        sleep(Duration::from_secs(4)).await;
    }
}

pub async fn five_thousand() {
    let mut rig = Rig::new("routes").await;
    println!(
        "Portico, a new route with none before: {}",
        rig.probe((rig.proxy.ip, 80).into(), "edge", "early", PROBES).await
    );
    let parents = json!([{"name": "edge"}]);
    let app = |at: usize, backend| application(&format!("r{at}"), parents.clone(), backend);
    Api::in_bulk(&rig.space.0, true, 4800, |at| app(at, rig.backend.address)).await;
    settle().await;
    println!(
        "Portico, a new route at 5,000: {}",
        rig.probe((rig.proxy.ip, 80).into(), "edge", "late", PROBES).await
    );
    println!("Portico, peak memory: {}", rig.peaks("r4799.test/").await);
    let leader = leader().await;
    let counts = async || {
        [
            leader.metric("controller_translator_runs_total").await.unwrap(),
            leader.metric("controller_status_writes_total").await.unwrap(),
        ]
    };
    let before = counts().await;
    Api::new(&rig.space.0)
        .await
        .update(&app(7, "10.244.0.1:1".parse().unwrap())[1])
        .await;
    settle().await;
    let after = counts().await;
    println!(
        "Portico, one endpoint change: {} rows computed, {} status writes",
        after[0] - before[0],
        after[1] - before[1]
    );
    if let Ok(program) = std::env::var("TRAEFIK") {
        measure_traefik(&rig, &program).await;
    }
}

/// Takes over the routes that Portico was measured with.
async fn measure_traefik(rig: &Rig, program: &str) {
    stop_controllers().await;
    let listener = format!("{{name: http, protocol: HTTP, port: {TRAEFIK_PORT}}}");
    let class = spec(
        "GatewayClass",
        "traefik",
        "controllerName: traefik.io/gateway-controller",
    );
    rig.space
        .apply(&[
            class,
            spec(
                "Gateway",
                "traefik",
                &format!("gatewayClassName: traefik, listeners: [{listener}]"),
            ),
        ])
        .await;
    let mut command = tokio::process::Command::new(program);
    command.args([
        "--global.checkNewVersion=false",
        "--providers.kubernetesGateway",
        "--providers.providersThrottleDuration=0",
    ]);
    command
        .arg(format!("--entryPoints.web.address=127.0.0.1:{TRAEFIK_PORT}"))
        .stdout(Stdio::null())
        .kill_on_drop(true);
    // It writes five statuses a second, and serves nothing until all are written. So one of its own is copied to all.
    let first_run = command.spawn().unwrap();
    let name = "httproute/sample";
    rig.space
        .apply(&[spec(
            "HTTPRoute",
            "sample",
            "parentRefs: [{name: traefik}], hostnames: [sample.test], rules: [{backendRefs: [{name: r0, port: 80}]}]",
        )])
        .await;
    let mut status = rig
        .space
        .until(name, |route| route["status"]["parents"][0].is_object())
        .await["status"]
        .take();
    drop(first_run);
    status["parents"][0]["conditions"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|one| one["observedGeneration"] = 2.into());
    let mut api = Api::new(&rig.space.0).await;
    for at in 0..4800 {
        let mut route = application(&format!("r{at}"), json!([{"name": "traefik"}]), rig.backend.address).remove(2);
        api.update(&route).await;
        route["status"] = status.clone();
        api.update_status(&route).await;
    }
    let traefik = command.spawn().unwrap();
    let address = ([127, 0, 0, 1], TRAEFIK_PORT).into();
    let serves = async {
        while fetch(address, "r4799.test/")
            .await
            .is_none_or(|reply| reply.0 != "node")
        {
            sleep(Duration::from_millis(500)).await;
        }
    };
    timeout(PATIENCE, serves)
        .await
        .expect("Traefik did not serve the routes");
    rig.probe(address, "traefik", "first", 1).await;
    println!(
        "Traefik, a new route at 5,000: {}",
        rig.probe(address, "traefik", "theirs", 30).await
    );
    println!(
        "Traefik, peak memory: {:.0} MiB",
        mebibytes(traefik.id().unwrap(), "VmHWM")
    );
    drop(traefik);
    start_controllers().await;
}

pub async fn forty_thousand() {
    let mut rig = Rig::new("large").await;
    rig.space
        .apply(&[gateway(
            HTTP,
            &format!("allowedListeners: {{namespaces: {{from: Same}}}}, {WITH_PARAMETERS}"),
        )])
        .await;
    let set = |at: usize| -> Vec<Value> {
        let listener = json!({"name": "http", "protocol": "HTTP", "port": 80, "hostname": format!("*.s{at}.test")});
        let spec = json!({"parentRef": {"name": "edge"}, "listeners": [listener]});
        let set = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "ListenerSet", "metadata": {"name": format!("s{at}")}, "spec": spec});
        let routes = (0..16).flat_map(|route| {
            let parents = json!([{"kind": "ListenerSet", "name": format!("s{at}")}]);
            let mut objects = application(&format!("s{at}-r{route}"), parents, rig.backend.address);
            objects[2]["spec"]["hostnames"] = json!([format!("r{route}.s{at}.test")]);
            objects
        });
        [set].into_iter().chain(routes).collect()
    };
    Api::in_bulk(&rig.space.0, true, 2500, set).await;
    println!(
        "2,500 ListenerSets and 40,000 routes, peak memory: {}",
        rig.peaks("r15.s2499.test/").await
    );
}
