//! What two sidecars add to a call, beside two HAProxy hops with mutual TLS, and what a sidecar holds.

use std::{
    net::SocketAddr,
    time::{Duration, Instant},
};

use futures::future::join_all;
use portico_testkit::{
    client::{Client, get},
    manifests::*,
};
use serde_json::{Value, json};

use crate::{
    api::Api,
    cpu_seconds,
    haproxies::{Haproxies, Reached},
    inside::{Inside, plain_service},
    kubectl::eventually,
    member::{Member, identity},
    percentile,
    portico::fetch,
    space::{Space, backend, backend_with},
};

const ROUNDS: usize = 31;
const CALLS: usize = 2000;
const CONNECTIONS: usize = 16;
const SERVICES: usize = 1000;

/// One way from a client to an application.
struct Path<'a> {
    client: &'a Inside,
    address: SocketAddr,
    proxies: Vec<u32>,
}

struct Calls {
    times: Vec<Duration>,
    /// What the proxies spent on each.
    cpu: Duration,
}

impl Path<'_> {
    /// Connections that are kept alive are opened beforehand, so that their handshakes do not count.
    async fn call(&self, connections: usize, calls: usize, keeps_alive: bool) -> Calls {
        let address = self.address;
        let proxies = self.proxies.clone();
        let spent = move || proxies.iter().map(|pid| cpu_seconds(*pid)).sum::<f64>();
        let call_on_new = async move || {
            let mut client = Client::http1(address).await;
            assert_eq!(client.send(get("/")).await.status, 200);
            client
        };
        let one_client = async move |mut kept: Client| {
            let mut times = Vec::new();
            for _ in 0..calls / connections {
                let started = Instant::now();
                if keeps_alive {
                    assert_eq!(kept.send(get("/")).await.status, 200);
                } else {
                    call_on_new().await;
                }
                times.push(started.elapsed());
            }
            times
        };
        let all = async move {
            let clients = join_all((0..connections).map(|_| call_on_new())).await;
            let before = spent();
            let times = join_all(clients.into_iter().map(|client| one_client(client)))
                .await
                .concat();
            let cpu = Duration::from_secs_f64((spent() - before) / times.len() as f64);
            Calls { times, cpu }
        };
        self.client.run(all).await
    }
}

pub async fn run() {
    let (space, _) = Inside::new_space("sidecar").await;
    let opaque = backend_with("tcp", 1, |pod| {
        pod["metadata"]["annotations"] = json!({"portico.dev/mesh-opaque-ports": "8080"});
    });
    space
        .apply(&[
            backend("web", 1),
            opaque,
            plain_service("routed", "ports: [{port: 80}]"),
            mesh_route("HTTPRoute", "app", "routed", &format!("{{{}}}", to("web"))),
        ])
        .await;
    let client = Member::of(&space, "client").await;
    let sidecar = space.sidecar_of(&client.pod).await;
    let web = space.frontend("web").await;
    client.network.until_seen_as(web, &identity(&space, "default")).await;
    let idle = sidecar.mebibytes("RssAnon").await;

    compare(&space, &client).await;

    let used = sidecar.mebibytes("RssAnon").await;
    add_services(&space).await;
    let everything = format!("s{}:80", SERVICES - 1);
    eventually("the sidecar has them all", async || {
        let config = Member::of(&space, "web")
            .await
            .network
            .run(fetch(([127, 0, 0, 1], 19100).into(), "/config"))
            .await;
        config.is_some_and(|(_, config)| config.contains(&everything))
    })
    .await;
    space.apply(&[backend("new", 1)]).await;
    let fresh = space.sidecar_of(&space.pod("new").await).await;
    // The allocator gives memory back when it has been free for a while.
    tokio::time::sleep(Duration::from_secs(15)).await;
    println!("\nA sidecar's own memory: {idle:.1} MiB at its start, and {used:.1} MiB after those calls.");
    println!(
        "With {SERVICES} Services: {:.1} MiB in that sidecar, and {:.1} MiB in a new one, which maps {:.1} MiB of shared files.",
        sidecar.mebibytes("RssAnon").await,
        fresh.mebibytes("RssAnon").await,
        fresh.mebibytes("RssFile").await
    );
}

async fn compare(space: &Space, client: &Member) {
    let captured = Haproxies::start(space, ["one", "two"], Reached::ByRedirect).await;
    let named = Haproxies::start(space, ["three", "four"], Reached::ByAddress).await;
    let direct = Path {
        client: &named.client.network,
        address: named.server.at(8080),
        proxies: Vec::new(),
    };
    println!(
        "| Call | Added median | HAProxy's | Added p99 | HAProxy's | CPU | Ratio to HAProxy's | With no redirect |"
    );
    println!("| --- | --- | --- | --- | --- | --- | --- | --- |");
    for (name, service, server, modes, keeps_alive) in [
        ("TCP", "tcp", "tcp", 0, true),
        ("HTTP with no route", "web", "web", 1, true),
        ("HTTP through a route", "routed", "web", 2, true),
        ("HTTP with no route, on a new connection", "web", "web", 1, false),
    ] {
        let mut sidecars = Vec::new();
        for pod in [&client.pod, &space.pod(server).await] {
            sidecars.push(space.sidecar_of(pod).await.pid().await);
        }
        let ours = Path {
            client: &client.network,
            address: space.frontend(service).await,
            proxies: sidecars,
        };
        let [theirs, theirs_named] = [&captured, &named].map(|pair| Path {
            client: &pair.client.network,
            address: pair.address(modes),
            proxies: pair.process_ids.clone(),
        });
        for (path, server) in [(&ours, server), (&theirs, "two"), (&theirs_named, "four")] {
            path.client.answers(path.address, "/", server).await;
        }
        print_row(name, [&ours, &theirs, &theirs_named, &direct], keeps_alive).await;
    }
}

/// The paths take turns, and the last is the one with no proxy.
async fn print_row(name: &str, paths: [&Path<'_>; 4], keeps_alive: bool) {
    let calls = if keeps_alive { CALLS } else { CALLS / 20 };
    let mut times = [const { Vec::new() }; 4];
    let mut cpu = [const { Vec::new() }; 3];
    for _ in 0..ROUNDS {
        for index in [0, 1, 3] {
            times[index].extend(paths[index].call(1, calls / 6, keeps_alive).await.times);
        }
        for (path, spent) in paths.iter().zip(&mut cpu) {
            spent.push(path.call(CONNECTIONS, calls * 2, keeps_alive).await.cpu);
        }
    }
    let added = |index: usize, percent| (percentile(&times[index], percent) - percentile(&times[3], percent)) * 1000.0;
    let [ours, theirs, theirs_named] = &cpu;
    println!(
        "| {name} | {:.0} µs | {:.0} µs | {:.0} µs | {:.0} µs | {:.1} µs | {} | {} |",
        added(0, 50),
        added(1, 50),
        added(0, 99),
        added(1, 99),
        percentile(ours, 50) * 1000.0,
        describe_ratios(ours, theirs),
        describe_ratios(ours, theirs_named)
    );
}

/// The median of the rounds' ratios, and the range of their middle half. The machine's speed drifts between rounds.
fn describe_ratios(ours: &[Duration], theirs: &[Duration]) -> String {
    let mut ratios = Vec::new();
    for (ours, theirs) in ours.iter().zip(theirs) {
        ratios.push(ours.div_duration_f64(*theirs));
    }
    ratios.sort_by(f64::total_cmp);
    let [lower, median, upper] = [1, 2, 3].map(|quarters| ratios[ratios.len() * quarters / 4]);
    format!("{median:.2} ({lower:.2} to {upper:.2})")
}

/// Each has a pod of the mesh with an account of its own. The pods are never scheduled, and are given addresses here.
async fn add_services(space: &Space) {
    let address = |number: usize| format!("10.244.{}.{}", 100 + number / 200, 1 + number % 200);
    let object = |kind: &str, number: usize, spec: Value| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": format!("s{number}")}, "spec": spec});
    Api::in_bulk(&space.0, true, SERVICES, |number| {
        vec![object("ServiceAccount", number, Value::Null)]
    })
    .await;
    let mut api = Api::new(&space.0).await;
    for number in 0..SERVICES {
        let name = format!("s{number}");
        let spec = json!({
            "serviceAccountName": name,
            "schedulingGates": [{"name": "never"}],
            "containers": [{"name": "app", "image": "none"}],
        });
        let mut pod = object("Pod", number, spec);
        api.create(&pod).await;
        pod["spec"] = json!({});
        pod["status"] = json!({"podIP": address(number), "podIPs": [{"ip": address(number)}]});
        api.update_status(&pod).await;
        api.create(&object(
            "Service",
            number,
            json!({"ports": [{"name": "http", "port": 80}]}),
        ))
        .await;
        let slice = json!({
            "apiVersion": "discovery.k8s.io/v1",
            "kind": "EndpointSlice",
            "metadata": {"name": name, "labels": {"kubernetes.io/service-name": name}},
            "addressType": "IPv4",
            "ports": [{"name": "http", "port": 8080}],
            "endpoints": [{"addresses": [address(number)]}],
        });
        api.create(&slice).await;
    }
}
