//! `portico tail`, and who may use it.

use portico_testkit::{manifests::*, program::Program};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    kubectl::eventually,
    portico::{BINARY, fetch},
    site::Site,
    space::{Space, answers},
};

fn tail(space: &Space, flags: &[&str]) -> Command {
    let mut command = Command::new(BINARY);
    command.args(["tail", "-n", &space.0]).args(flags);
    command
}

#[tokio::test]
async fn it_follows_every_proxy_for_someone_with_the_right_and_for_nobody_else() {
    let (space, _) = Space::serving("tail", 2).await;
    let proxies = space.proxies(2).await;
    let kubeconfig = space.visitor().await;
    let bind = |role: &str| {
        format!(
            "create rolebinding {role} --clusterrole={role} --user=visitor-{}",
            space.0
        )
    };

    space.kubectl(&bind("portico-view")).await;
    eventually("the right to view is not enough", async || {
        let output = tail(&space, &[])
            .env("KUBECONFIG", kubeconfig.path())
            .output()
            .await
            .unwrap();
        output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("ClusterRole portico-tail")
    })
    .await;

    space.kubectl("delete rolebinding portico-view").await;
    space.kubectl(&bind("portico-tail")).await;
    let mut watcher = Program::start(tail(&space, &["-o=json"]).env("KUBECONFIG", kubeconfig.path()));
    for proxy in &proxies {
        watcher.has_said(&format!("Watching {}", proxy.name)).await;
        fetch((proxy.ip, 80).into(), "/status/418?s3cr3t").await;
        let line: Value = serde_json::from_str(&watcher.expect("/status/418").await).unwrap();
        assert_eq!([&line["proxy"], &line["status"]], [&json!(proxy.name), &json!(418)]);
    }
    assert!(!watcher.output().contains("s3cr3t"));

    // Any pod can reach the port, and anyone who may view can read the digest.
    let digest = space
        .kubectl("get tails -o jsonpath={.items[0].spec.tokenDigest}")
        .await;
    for header in [String::new(), format!("x-portico-tail-token: {digest}\r\n")] {
        let request = format!(
            "GET /tail?gateway={}/edge HTTP/1.0\r\nhost: localhost\r\n{header}\r\n",
            space.0
        );
        let reply = portico_testkit::raw::exchange((proxies[0].ip, 19100).into(), request).await;
        assert!(reply.starts_with("HTTP/1.0 403"), "{reply}");
    }

    space
        .kubectl(&format!("delete pod {} --wait=false", proxies[0].name))
        .await;
    let new = space
        .proxies(2)
        .await
        .into_iter()
        .find(|pod| !proxies.contains(pod))
        .unwrap();
    watcher.has_said(&format!("Watching {}", new.name)).await;
    watcher.signal(Signal::INT);
    assert_eq!(watcher.exit_code().await, Some(0));
    assert_eq!(space.kubectl("get tails -o name").await, "");

    let mut watcher = Program::start(&mut tail(&space, &["gateway/edge"]));
    watcher.expect("Watching").await;
    space.kubectl("delete tails --all").await;
    watcher.expect("has been deleted").await;
    assert_eq!(watcher.exit_code().await, Some(2));
}

#[tokio::test]
async fn in_a_shared_fleet_it_shows_no_other_gateways_requests() {
    let site = Site::new("tail", "restricted", "deployment: {shared: true}").await;
    let mut guests = Vec::new();
    for name in ["red", "blue"] {
        let space = Space::new(name).await;
        let listener = format!("{{name: http, protocol: HTTP, port: 80, hostname: {name}.test}}");
        let fields = format!("gatewayClassName: {}, listeners: [{listener}]", site.0.0);
        space.apply(&[spec("Gateway", "edge", &fields)]).await;
        space.address().await;
        guests.push(space);
    }
    let address = (guests[0].address().await, 80).into();
    answers(address, "404").await;
    let mut watcher = Program::start(&mut tail(&guests[0], &[]));
    watcher.expect("Watching").await;
    let refused = "GET /blue HTTP/1.1\r\nhost: blue.test\r\ncontent-length: x\r\n\r\n";
    portico_testkit::raw::exchange(address, refused).await;
    for target in ["blue.test/other", "red.test/own"] {
        fetch(address, target).await;
    }
    watcher.expect("red.test/own").await;
    assert!(!watcher.output().contains("blue"), "{}", watcher.output());
}
