//! What a sidecar holds, and what it adds to a call.

use std::time::Instant;

use portico_testkit::{client::*, manifests::*};

use crate::{inside::Inside, kubectl::text, percentile, portico::Pod, space::backend};

const CALLS: usize = 5000;

pub async fn run() {
    let (space, inside) = Inside::new_space("sidecar").await;
    let relayed = backend("web", 1)
        .rsplit("---")
        .next()
        .unwrap()
        .replace(r#""name":"web""#, r#""name":"plain""#);
    space
        .apply(&[
            backend("web", 1),
            format!("---{relayed}"),
            mesh_route("HTTPRoute", "app", "web", &format!("{{{}}}", to("web"))),
        ])
        .await;
    let web = Pod::ready(&format!("pods -n {} -l app=web", space.0), 1)
        .await
        .remove(0);
    let addresses = [
        (web.ip, 8080).into(),
        space.frontend("plain").await,
        space.frontend("web").await,
    ];
    for address in addresses {
        inside.answers(address, "/", "web").await;
    }
    let mut sidecar = Pod::ready(&format!("pods -n {} -l app=client", space.0), 1)
        .await
        .remove(0);
    let status = space.get(&format!("pod/{}", sidecar.name)).await["status"].take();
    sidecar.container = text(&status["initContainerStatuses"][1]["containerID"]).replace("containerd://", "");
    let (own, shared) = (sidecar.mebibytes("RssAnon").await, sidecar.mebibytes("RssFile").await);
    println!(
        "An idle sidecar holds {own:.1} MiB of its own, and maps {shared:.1} MiB of files that a node's sidecars share.\n"
    );
    let times = inside.run(async move {
        let (mut clients, mut times) = (
            futures::future::join_all(addresses.map(Client::http1)).await,
            [const { Vec::new() }; 3],
        );
        for at in (0..3 * CALLS).map(|call| call % 3) {
            let started = Instant::now();
            assert_eq!(clients[at].outcome("/").await, "web");
            times[at].push(started.elapsed());
        }
        times
    });
    println!("| Call | Median | p99 |\n| --- | --- | --- |");
    for (name, times) in [
        "To the pod, past the sidecar",
        "To a Service with no route",
        "Through a route",
    ]
    .iter()
    .zip(times.await)
    {
        println!(
            "| {name} | {:.0} µs | {:.0} µs |",
            percentile(&times, 50) * 1000.0,
            percentile(&times, 99) * 1000.0
        );
    }
}
