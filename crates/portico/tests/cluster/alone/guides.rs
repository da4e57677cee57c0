//! The guides for a cluster, with their own commands and manifests. Only names, addresses and credentials are changed.
//!
//! Those for Ingresses, upgrading and uninstalling are followed by the tests of those subjects.

use std::net::SocketAddr;

use portico_testkit::{
    client::{Client, get},
    manifests::*,
};
use serde_json::json;

use crate::{
    guide::{until_it_prints, until_printed},
    kubectl::{eventually, run, try_run},
    member::{Member, identity, with_account},
    portico::{fetch, node_state, upgrade},
    repository::{Repository, push},
    space::{HTTP, Space, answers, backend},
    tenant::{point, root, serves},
};

const NODE: [u8; 4] = [10, 244, 0, 1];

#[tokio::test]
#[ignore = "long"]
async fn traffic_between_pods_is_encrypted_and_then_restricted() {
    let space = Space::new("guide").await;
    let guide = space.guide("encrypt-pod-traffic", &[("shop", &space.0)]).await;
    space
        .label(json!({"pod-security.kubernetes.io/enforce": "privileged"}))
        .await;
    space
        .apply(&[backend("orders", 1), with_account("cart", 1), backend("other", 1)])
        .await;
    space.pod("orders").await;
    guide.run("helm upgrade").await;
    guide.run("portico.dev/mesh=enabled").await;
    space.enrol().await;
    guide.run("rollout restart").await;
    space.kubectl("rollout status deployments").await;
    until_it_prints(&guide, "portico status", "orders  mutual TLS").await;

    let orders = SocketAddr::new(space.pod("orders").await.ip, 8080);
    guide.run("mesh-tls=audit").await;
    let log = guide.command("grep audit");
    eventually("the audit names a plain caller", async || {
        fetch(orders, "/").await.is_some() && guide.try_script(&log).await.is_ok()
    })
    .await;
    guide.run("mesh-tls=strict").await;
    eventually("it is refused", async || fetch(orders, "/").await.is_none()).await;
    guide.run("--problems").await;

    let policy = guide.manifest("orders-callers");
    space.apply(std::slice::from_ref(&policy)).await;
    space.apply(&[policy.replace("    mode: Audit\n", "")]).await;
    Member::of(&space, "other")
        .await
        .network
        .answers(orders, "/", "403")
        .await;
    let cart = Member::of(&space, "cart").await;
    cart.network.until_seen_as(orders, &identity(&space, "cart")).await;
    assert!(guide.run("portico explain").await.trim_end().ends_with("allowed"));
    guide.finish();
}

#[tokio::test]
#[ignore = "long"]
async fn a_function_is_built_from_source_and_then_put_on_a_queue() {
    let space = Space::new("guide").await;
    let repository = Repository::new(&space.0).await;
    push("localhost/python:dev", "python:1").await;
    let namespace = format!("namespace: {}", space.0);
    let own = [
        ("namespace: default", &*namespace),
        ("hello.default.", &format!("hello.{}.", space.0)),
        ("registry.example.net", "10.244.0.1:5001"),
        ("https://git.example.net/team/hello.git", &repository.url),
        ("USER", "ada"),
        ("PASSWORD", "secret"),
    ];
    let mut guide = space.guide("function-from-source", &own).await;
    guide.set_variable("GIT_DIR", &format!("{}/git/{}/.git", node_state().display(), space.0));
    let code = guide.block("python", "def hello");
    repository
        .commit(&[("main.py", &code), ("requirements.txt", "humanize\n")])
        .await;
    guide.run("create secret").await;
    let manifests = guide.manifest("kind: FunctionGateway");
    space.apply(std::slice::from_ref(&manifests)).await;
    let mut logs = guide.start("portico logs");
    let call = format!(
        "{}\n{} --max-time 20",
        guide.command("ADDRESS=$("),
        guide.command("curl")
    );
    until_printed(&guide, &call, "Hello, 2nd visitor").await;
    logs.expect("[build/push]").await;

    repository
        .commit(&[("main.py", &code.replace("Hello,", "Welcome,"))])
        .await;
    guide.run("kubectl patch").await;
    until_printed(&guide, &call, "Welcome, 2nd visitor").await;
    guide.finish();

    let mut redis = tokio::process::Command::new("redis-server");
    redis.args(["--bind", "10.244.0.1", "--protected-mode", "no", "--save", ""]);
    let _redis = portico_testkit::program::Program::start(&mut redis);
    let queue = space
        .guide("function-on-a-queue", &[own[0], ("-h redis", "-h 10.244.0.1")])
        .await;
    let commit = repository
        .commit(&[("main.py", &queue.block("python", "def hello"))])
        .await;
    let (start, _) = manifests.split_once("  serving:").unwrap();
    let function = start.replace("revision: main", &format!("revision: '{commit}'")) + &queue.block("yaml", "serving:");
    let service = service("redis", &[(NODE, 6379).into()]).replace("port: 80,", "port: 6379,");
    space.apply(&[service, function]).await;
    until_it_prints(&queue, "status.triggers", "\"backlog\":0").await;
    let mut logs = queue.start("portico logs");
    queue.run("item tea").await;
    logs.expect("is for tea").await;
    queue.run("oops 1").await;
    until_it_prints(&queue, "XRANGE", "oops").await;
    queue.finish();
}

#[tokio::test]
#[ignore = "long"]
async fn a_gateway_gets_https() {
    let space = Space::new("guide").await;
    let domain = format!("{}.test", space.0);
    let own = [
        ("letsencrypt-prod", "pebble"),
        ("shop.example.com", &format!("shop.{domain}")),
        ("[web]", &format!("[{}]", space.0)),
        ("namespace: web", &format!("namespace: {}", space.0)),
        ("-n web", &format!("-n {}", space.0)),
    ];
    let guide = space.guide("get-https", &own).await;
    guide.write("values.yaml", &guide.block("yaml", "acme:"));
    guide.run("helm upgrade").await;
    space.apply(&[guide.manifest("kind: Gateway")]).await;
    space
        .until_status_says("resolves to no address. The Gateway is at")
        .await;
    let address = space.scale_proxies(1).await;
    point(&format!("shop.{domain}"), address).await;
    guide.run("portico.dev/retry").await;
    serves(
        &root(14000).await,
        (address, 443).into(),
        &format!("https://shop.{domain}/"),
        "404",
    )
    .await;

    // The tests of each DNS provider take it from here, since a cluster of ours cannot reach Cloudflare.
    guide.write("cloudflare-token.txt", "token\n");
    guide.run("create secret generic cloudflare").await;
    guide.write("values.yaml", &guide.block("yaml", "dnsZones"));
    drop(space);
    guide.run("helm upgrade").await;
    // The test of one machine runs these two.
    guide.finish_except(&["portico run", "--acme-dns-zone"]);
    run("kubectl -n portico-system delete secret cloudflare").await;
    upgrade("").await;
}

/// Logging in is tested with the same manifests in files.
#[tokio::test]
#[ignore = "long"]
async fn a_login_is_put_in_front_of_an_app() {
    let space = Space::new("guide").await;
    let guide = space.guide("login", &[("id.example.com", "id.test")]).await;
    guide.run("dashboard-client").await;
    guide.run("helm upgrade").await;
    guide.run("dashboard-keys").await;
    let manifests = [guide.manifest("name: dashboard}"), guide.manifest("mode: Any}")];
    space
        .apply(&[gateway(HTTP, ""), backend("dashboard", 1), manifests.concat()])
        .await;
    let address = SocketAddr::new(space.address().await, 80);
    let read_key = "kubectl get secret dashboard-keys -o jsonpath='{.data.nightly-report}' | base64 --decode";
    let key = guide.try_script(read_key).await.unwrap();
    eventually("the key opens it", async || {
        let Ok(mut client) = Client::connect(address, false).await else {
            return false;
        };
        let request = get("dashboard.example.com/").header("x-api-key", key.trim());
        client.send(request).await.outcome() == "dashboard"
    })
    .await;
    assert_eq!(fetch(address, "dashboard.example.com/").await.unwrap().0, "401");
    guide.finish();
    upgrade("").await;
}

#[tokio::test]
#[ignore = "long"]
async fn a_gateway_is_served_from_the_nodes() {
    let space = Space::new("guide").await;
    let guide = space
        .guide("bare-metal", &[("NODE", "node"), ("NAMESPACE", &space.0)])
        .await;
    let ports = guide
        .manifest("nodePorts")
        .replace("30080", "30081")
        .replace("30443", "30444");
    space
        .apply(&[ports, gateway(HTTP, crate::space::WITH_PARAMETERS)])
        .await;
    answers((NODE, 30081).into(), "404").await;
    space.kubectl("delete gateway edge").await;

    // The chart's own class would move the other tests' Gateways too.
    let values: serde_json::Value = serde_saphyr::from_str(&guide.block("yaml", "gatewayClass:")).unwrap();
    let site = crate::site::Site::new(
        "guide",
        "restricted",
        &format!("deployment: {}", values["gatewayClass"]["parameters"]["deployment"]),
    )
    .await;
    guide.run("label node").await;
    guide.run("label namespace").await;
    let fields = format!("gatewayClassName: {}, listeners: [{HTTP}]", site.0.0);
    space.apply(&[spec("Gateway", "edge", &fields)]).await;
    assert_eq!(space.address().await, std::net::IpAddr::from(NODE));
    answers((NODE, 80).into(), "404").await;
    guide.finish();
    run("kubectl label node node example.com/edge-").await;
}

#[tokio::test]
#[ignore = "long"]
async fn gateways_share_a_balancer() {
    let space = Space::new("guide").await;
    let guide = space.guide("shared-balancer", &[]).await;
    let fleet = guide.manifest("kind: GatewayClass") + &guide.manifest("name: main");
    try_run("kubectl apply -f -", &[], &fleet).await.unwrap();
    space.apply(&[guide.manifest("name: shop")]).await;
    let shop = space
        .until_condition("gateway/shop", "Programmed", "True/Programmed")
        .await;
    let shared = run("kubectl -n edge get service shared-fleet -o jsonpath={.status.loadBalancer.ingress[0].ip}").await;
    assert_eq!(shop["status"]["addresses"][0]["value"], shared);
    answers((shared.parse::<std::net::IpAddr>().unwrap(), 80).into(), "404").await;
    let logs = "kubectl -n edge logs -l portico.dev/proxy=shared-fleet --tail=-1";
    until_printed(&guide, logs, "no_route").await;
    guide.finish();
    try_run("kubectl delete --wait=false -f -", &[], &fleet).await.unwrap();
}

#[tokio::test]
#[ignore = "long"]
async fn a_pipeline_stops_a_bad_change() {
    let (space, _) = Space::serving("guide", 1).await;
    let guide = space
        .guide("troubleshooting", &[("-n shop", &format!("-n {}", space.0))])
        .await;
    let manifests = |backend_name| {
        let own_service = object(
            "v1",
            "Service",
            "shop",
            "spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}",
        );
        gateway(HTTP, "") + &own_service + &http_route("shop", &format!("{{{}}}", to(backend_name)))
    };
    guide.write("manifests/all.yaml", &manifests("shpo"));
    assert!(
        guide
            .try_run("portico check")
            .await
            .unwrap_err()
            .contains("shpo does not exist")
    );
    guide.write("manifests/all.yaml", &manifests("shop"));
    for command in ["portico check", "kubectl apply", "portico wait"] {
        guide.run(command).await;
    }
    until_it_prints(&guide, "portico status", "There are no problems").await;
    guide.finish();
}
