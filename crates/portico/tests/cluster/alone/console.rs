//! The chart's console, with the rights that the chart gives it.

use std::net::SocketAddr;

use portico_testkit::{
    chromium::Chromium,
    client::{Client, get},
    manifests::*,
    pki::Ca,
    program::Program,
};
use serde_json::json;
use tokio::process::Command;

use crate::{
    function::Functions,
    kubectl::{eventually, run, try_run},
    portico::{BINARY, Pod, fetch, node_state, upgrade},
    space::{HTTP, Space, app},
};

const PODS: &str = "pods -n portico-system -l app.kubernetes.io/name=portico-console";
const ENABLED: &str = "--set console.enabled=true";

async fn forward_port() -> (Program, SocketAddr) {
    let pod = Pod::ready(PODS, 1).await.remove(0);
    eventually("it listens", async || {
        run(&format!("kubectl -n portico-system logs {}", pod.name))
            .await
            .contains("The console is at")
    })
    .await;
    let mut command = Command::new("kubectl");
    let mut forwarder = Program::start(command.args(["-n", "portico-system", "port-forward", &pod.name, ":8090"]));
    let line = forwarder.expect("Forwarding from 127.0.0.1").await;
    (forwarder, line.split(' ').nth(2).unwrap().parse().unwrap())
}

#[tokio::test]
async fn it_is_reached_by_port_forward_or_behind_a_login_and_follows_the_cluster() {
    let (space, gateway_address) = Space::serving("console", 1).await;
    let functions = Functions::new("console", 1).await;
    functions.set_backend("one", "minReplicas: 1").await;
    upgrade(&format!("{ENABLED} --set console.tail=true")).await;
    let (_forwarder, console) = forward_port().await;
    let pod = Pod::ready(PODS, 1).await.remove(0);
    assert!(fetch((pod.ip, 8090).into(), "localhost/").await.is_none());

    let browser = Chromium::for_loopback().await;
    let open = async |path: &str| browser.open(&format!("http://{console}{path}")).await;
    open(&format!("/objects/HTTPRoute/{}/app", space.0)).await;
    browser.until_shown("portico.dev/Live=True").await;
    browser.until_shown("0/s").await;
    fetch(gateway_address, "/status/500").await;
    browser.until_shown("5xx 100%").await;
    space.apply(&[app("gone")]).await;
    let text = browser.until_shown("/gone does not exist").await;
    assert!(!text.contains("Not everything could be read"), "{text}");

    open(&format!("/certificates?q={}", space.0)).await;
    let https = "{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: own}]}}";
    let edge = gateway(&format!("{HTTP}, {https}"), "")
        .replace("port: 80", "port: 80, allowedRoutes: {namespaces: {from: All}}");
    space.apply(&[edge]).await;
    for name in ["first.test", "renewed.test"] {
        space.apply(&[secret("own", &Ca::new("own").issue(&[name]))]).await;
        browser.until_shown(name).await;
    }
    functions.published().await;
    open(&format!("/functions?q={}", functions.space.0)).await;
    browser.until_shown("Running on 1 pod").await;

    open(&format!("/tail?gateway={}/edge", space.0)).await;
    browser.until_shown("Live, from").await;
    fetch(gateway_address, "/watched").await;
    browser.until_shown("/watched invalid_rule_or_backend").await;
    assert_eq!(browser.complaints().await, json!([]));
    open("/").await;
    eventually("its Tail has gone", async || {
        space.kubectl("get tails -o name").await.is_empty()
    })
    .await;
    drop(browser);

    let keys = object("v1", "Secret", "console-keys", "stringData: {ops: 0123456789abcdef}");
    try_run("kubectl -n portico-system apply -f -", &[], &keys)
        .await
        .unwrap();
    let route = json!({
        "hostname": "console.test",
        "parentRef": {"name": "edge", "namespace": space.0, "sectionName": "http"},
        "login": {"apiKey": {"secretRef": {"name": "console-keys"}}},
    });
    upgrade(&format!("{ENABLED} --set-json console.route={route}")).await;
    let with_key = async |path: &str| {
        let request = get(&format!("console.test{path}")).header("x-api-key", "0123456789abcdef");
        let reply = Client::http1(gateway_address).await.send(request).await;
        String::from_utf8_lossy(&reply.body).into_owned()
    };
    eventually("the key opens it", async || {
        with_key("/map").await.contains("portico-console")
    })
    .await;
    assert_eq!(fetch(gateway_address, "console.test/").await.unwrap().0, "401");
    let refusal = with_key(&format!("/tail/events?gateway={}/edge", space.0)).await;
    assert!(refusal.contains("needs the ClusterRole portico-tail"), "{refusal}");
    let pod = Pod::ready(PODS, 1).await.remove(0);
    let relayed = format!(
        "kubectl get --raw /api/v1/namespaces/portico-system/pods/{}:8090/proxy/map",
        pod.name
    );
    assert!(try_run(&relayed, &[], "").await.unwrap_err().contains("Forbidden"));

    upgrade("").await;
    run("kubectl -n portico-system delete secret console-keys").await;
}

#[tokio::test]
#[ignore = "long"]
async fn it_says_when_the_api_server_stops_answering_and_recovers() {
    let space = Space::new("console").await;
    let mut ui = Program::start(Command::new(BINARY).args(["ui", "--listen=127.0.0.1:0"]));
    let line = ui.expect("The console is at").await;
    let console: SocketAddr = line.split_once("http://").unwrap().1.parse().unwrap();
    let until_shown = async |words: &str| {
        eventually(words, async || {
            fetch(console, "localhost/").await.unwrap().1.contains(words)
        })
        .await;
    };
    let server = std::fs::read_to_string(node_state().join("kube-apiserver.pid")).unwrap();
    run(&format!("kill -STOP {server}")).await;
    until_shown("The API server cannot be reached").await;
    let page = fetch(console, "localhost/").await.unwrap().1;
    run(&format!("kill -CONT {server}")).await;
    assert!(page.contains("The state is unknown"));

    space.apply(&[app("web")]).await;
    until_shown(&format!("/objects/HTTPRoute/{}/app", space.0)).await;
    eventually("it recovers", async || {
        !fetch(console, "localhost/").await.unwrap().1.contains("is unknown")
    })
    .await;
}
