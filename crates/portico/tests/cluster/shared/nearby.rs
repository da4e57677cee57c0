//! Which endpoints a proxy prefers. The node is named `node`, and is in the zone `a`.

use std::collections::BTreeSet;

use portico_testkit::{
    client::{Client, get},
    load::Load,
    manifests::*,
};

use crate::{
    inside::{Inside, plain_service},
    kubectl::run,
    portico::Pod,
    space::{Space, answers, app, backend},
};

/// The pods `near` and `far`, for a Service whose slice the test writes.
async fn two_pods(space: &Space) -> [Pod; 2] {
    space.apply(&[backend("near", 1), backend("far", 1)]).await;
    let pod = async |name: &str| {
        Pod::ready(&format!("pods -n {} -l app={name}", space.0), 1)
            .await
            .remove(0)
    };
    [pod("near").await, pod("far").await]
}

/// The Service `both`. Each pod comes with further fields of its endpoint.
fn both(fields: &str, endpoints: [(&Pod, &str); 2]) -> String {
    let endpoints = endpoints
        .map(|(pod, more)| format!("{{addresses: ['{}'], {more}}}", pod.ip))
        .join(", ");
    let listed = format!("addressType: IPv4\nports: [{{name: '', port: 8080}}]\nendpoints: [{endpoints}]");
    plain_service("both", &format!("ports: [{{port: 80}}], {fields}")) + &slice("both", "both", &listed)
}

async fn who_answers(address: std::net::SocketAddr) -> String {
    let mut client = Client::http1(address).await;
    let mut names = BTreeSet::new();
    for _ in 0..40 {
        names.insert(client.send(get("/")).await.outcome());
    }
    Vec::from_iter(names).join(" ")
}

#[tokio::test]
async fn a_proxy_keeps_to_its_zone_until_that_has_no_sound_endpoint() {
    let (space, address) = Space::serving("zones", 1).await;
    let [near, far] = &two_pods(&space).await;
    let prefer = "trafficDistribution: PreferClose";
    let until_answered_by = async |service: String, expected: &str| {
        space.apply(&[service]).await;
        crate::kubectl::eventually(expected, async || who_answers(address).await == expected).await;
    };
    space.apply(&[app("both")]).await;
    until_answered_by(both("", [(near, "zone: a"), (far, "zone: b")]), "far near").await;
    until_answered_by(
        both(
            prefer,
            [(near, "zone: a, conditions: {ready: false}"), (far, "zone: b")],
        ),
        "far",
    )
    .await;
    let hinted = [
        (near, "zone: b, hints: {forZones: [{name: a}]}"),
        (far, "zone: a, hints: {forZones: [{name: b}]}"),
    ];
    until_answered_by(both("", hinted), "near").await;
    until_answered_by(both(prefer, [(near, "zone: b"), (far, "zone: a")]), "far").await;
    until_answered_by(both(prefer, [(near, "zone: a"), (far, "zone: b")]), "near").await;

    // The slice goes on listing it as ready.
    let proxy = space.proxies(1).await.remove(0);
    let firewall = format!("nsenter --net -t {} iptables", near.pid().await);
    let load = Load::start(address);
    load.wait_for_each(10).await;
    run(&format!("{firewall} -I INPUT -s {} -j DROP", proxy.ip)).await;
    proxy.until_it_avoids(near, &load).await;
    assert_eq!(who_answers(address).await, "far");
    run(&format!("{firewall} -F INPUT")).await;
    answers(address, "near").await;
    load.finish().await;
}

#[tokio::test]
async fn a_mesh_route_keeps_a_services_affinity_and_its_local_traffic_policy() {
    let (space, client) = Inside::new_space("local").await;
    let [near, far] = &two_pods(&space).await;
    let until_answered_by = async |fields: &str, nodes: [&str; 2], is_expected: fn(&str) -> bool| {
        space.apply(&[both(fields, [(near, nodes[0]), (far, nodes[1])])]).await;
        let address = space.frontend("both").await;
        crate::kubectl::eventually(fields, async || is_expected(&client.run(who_answers(address)).await)).await;
    };
    let nodes = ["nodeName: node", "nodeName: other"];
    space.apply(&[both("", [(near, ""), (far, "")])]).await;
    space
        .apply_live(mesh_route("HTTPRoute", "app", "both", &format!("{{{}}}", to("both"))))
        .await;
    // kube-proxy would send all the requests of one connection to one pod.
    until_answered_by("", nodes, |names| names == "far near").await;
    until_answered_by("sessionAffinity: ClientIP", nodes, |names| {
        matches!(names, "far" | "near")
    })
    .await;
    let local = "internalTrafficPolicy: Local";
    until_answered_by(local, ["nodeName: other"; 2], |names| names == "503").await;
    until_answered_by(local, nodes, |names| names == "near").await;
}
