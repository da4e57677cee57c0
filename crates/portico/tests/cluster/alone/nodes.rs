//! A second node, in a second zone, that is drained and then dies.

use std::time::Instant;

use portico_testkit::load::Load;
use serde_json::json;
use tokio::process::{Child, Command};

use crate::{
    kubectl::{items, run, text, until},
    portico::{Pod, in_project, node_state},
    space::Space,
};

struct SecondNode(Child);

impl SecondNode {
    async fn join() -> Self {
        node_state();
        let mut script = Command::new("bash");
        let node = Self(
            script
                .arg(in_project("tests/cluster/second-node.sh"))
                .kill_on_drop(true)
                .spawn()
                .unwrap(),
        );
        until("nodes --field-selector metadata.name=second", |nodes| {
            nodes.iter().any(|node| items(&node["spec"]["taints"]).is_empty())
        })
        .await;
        run("kubectl wait node/second --for=condition=Ready --timeout=2m").await;
        node
    }

    /// The link goes first, so that nothing says goodbye.
    async fn lose_power(&mut self) {
        run("ip link set wire nomaster").await;
        self.0.kill().await.unwrap();
    }
}

impl Drop for SecondNode {
    fn drop(&mut self) {
        for words in [
            "delete node second",
            "delete pods -A --field-selector spec.nodeName=second --force",
        ] {
            let _ = std::process::Command::new("kubectl").args(words.split(' ')).output();
        }
    }
}

fn is_on_second(pod: &Pod) -> bool {
    pod.ip.to_string().starts_with("10.244.1.")
}

/// Returns the one on the second node.
async fn spread_backend(space: &Space) -> Pod {
    let rule = json!({
        "topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway",
        "labelSelector": {"matchLabels": {"app": "web"}}, "matchLabelKeys": ["pod-template-hash"],
    });
    let template = json!({"spec": {"topologySpreadConstraints": [rule]}});
    space
        .patch("deployment/web", json!({"spec": {"replicas": 2, "template": template}}))
        .await;
    space.kubectl("rollout status deployment/web").await;
    let pods = Pod::ready(&format!("pods -n {} -l app=web", space.0), 2).await;
    let mut on_second: Vec<_> = pods.into_iter().filter(is_on_second).collect();
    assert_eq!(on_second.len(), 1);
    on_second.remove(0)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn replicas_spread_and_draining_a_node_loses_no_request() {
    let _node = SecondNode::join().await;
    let (space, address) = Space::serving("drain", 2).await;
    assert_eq!(space.proxies(2).await.iter().filter(|pod| is_on_second(pod)).count(), 1);
    space
        .until("pdb/edge-portico", |budget| budget["status"]["disruptionsAllowed"] == 1)
        .await;
    spread_backend(&space).await;

    let mut load = Load::start(address);
    load.add(address, None);
    load.wait_for_each(100).await;
    run("kubectl drain second --ignore-daemonsets --delete-emptydir-data --timeout=2m").await;
    assert!(!space.proxies(2).await.iter().any(is_on_second));
    println!("draining a node: 0 of {} requests failed", load.finish().await);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn a_dead_nodes_endpoints_get_no_requests_long_before_kubernetes_notices() {
    let (space, address) = Space::serving("power", 1).await;

    let proxy = space.proxies(1).await.remove(0);
    let mut node = SecondNode::join().await;
    let doomed = spread_backend(&space).await;
    let load = Load::start(address);
    load.wait_for_each(200).await;

    let began = Instant::now();
    node.lose_power().await;
    proxy.until_it_avoids(&doomed, &load).await;
    println!(
        "a dead node: all requests avoid it, and none waits, after {:?}",
        began.elapsed()
    );
    let slices = space.get("endpointslices -l kubernetes.io/service-name=web").await;
    let endpoints = items(&slices["items"])
        .iter()
        .flat_map(|slice| items(&slice["endpoints"]));
    let mut ready = endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true);
    assert!(ready.any(|endpoint| text(&endpoint["addresses"][0]) == doomed.ip.to_string()));
    println!("a dead node: 0 of {} requests failed", load.finish().await);
}
