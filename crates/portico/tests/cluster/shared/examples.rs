//! The folders of `examples` that need a cluster, and the tools with no path.

use portico_testkit::client::{Client, get};
use serde_json::{Value, json};

use crate::{
    function::BACKEND,
    kubectl::{eventually, try_run},
    portico::{BINARY, fetch, in_project},
    space::{Space, answers, backend},
    tenant::{Tenant, root, serves},
};

fn example(path: &str) -> String {
    format!(
        "---\n{}",
        std::fs::read_to_string(in_project(&format!("examples/{path}"))).unwrap()
    )
}

/// Whatever its exit code.
async fn tool(arguments: &[&str]) -> Value {
    let output = tokio::process::Command::new(BINARY)
        .args(arguments)
        .args(["-o", "json"])
        .output()
        .await
        .unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}

#[tokio::test]
async fn a_canary_does_what_the_tools_say() {
    let space = Space::new("canary").await;
    space
        .apply(&[
            backend("web", 1),
            backend("web-next", 1),
            example("cluster/gateway.yaml"),
        ])
        .await;
    let address = (space.address().await, 80).into();
    let gateway = format!("{}/edge", space.0);
    answers(address, "web").await;
    space.kubectl("rollout status deployment/web-next").await;

    let file = tempfile::NamedTempFile::new().unwrap();
    let canary = example("canary/route.yaml");
    std::fs::write(
        &file,
        canary.replace("metadata: {", &format!("metadata: {{namespace: {}, ", space.0)),
    )
    .unwrap();
    let changes = async || tool(&["diff", file.path().to_str().unwrap()]).await["requests"].take();
    assert_eq!(
        json!([changes().await[0]["gateway"], changes().await[1]["headers"]]),
        json!([gateway, {"x-canary": "yes"}])
    );
    space.apply(&[canary]).await;
    space.wait_live("httproute/web", "2m").await.unwrap();
    assert_eq!(changes().await, json!([]));

    let explained = tool(&[
        "explain",
        "--url=http://any.test/",
        "-H",
        "x-canary: yes",
        "--gateway",
        &gateway,
    ])
    .await;
    assert_eq!(
        explained["backends"],
        json!([{"name": "web-next", "namespace": space.0, "port": 80, "weight": 1}])
    );
    eventually("the canary answers", async || {
        Client::http1(address)
            .await
            .send(get("/").header("x-canary", "yes"))
            .await
            .outcome()
            == "web-next"
    })
    .await;
    let tree = tool(&["status"]).await;
    let node = tree["items"]
        .as_array()
        .unwrap()
        .iter()
        .find(|node| node["name"] == gateway)
        .unwrap();
    let route = &node["children"][0]["children"][0];
    assert_eq!(
        json!([
            node["detail"],
            route["problems"],
            route["children"][1]["readyEndpoints"]
        ]),
        json!([address.ip(), [], 1])
    );
    assert!(
        try_run("env KUBECONFIG=/dev/null", &[BINARY, "status"], "")
            .await
            .unwrap_err()
            .contains("name files")
    );
}

#[tokio::test]
async fn the_tenant_gets_https() {
    let tenant = Tenant::new("example").await;
    let [own, route] = example("tenant/tenant.yaml")
        .replace("acme.example", &tenant.apex)
        .replace("letsencrypt-stage", "pebble")
        .rsplit_once("---")
        .map(|(own, route)| [own.into(), format!("---{route}")])
        .unwrap();
    tenant.space.apply(&[own]).await;
    // The name must lead here before the route asks for a certificate.
    let address = tenant.publish(1).await;
    tenant.space.apply(&[route]).await;
    serves(
        &root(14000).await,
        (address, 443).into(),
        &format!("https://{}/", tenant.host("shop")),
        "200 web",
    )
    .await;
}

#[tokio::test]
async fn the_function_answers() {
    let space = Space::new("hello").await;
    space
        .label(json!({"pod-security.kubernetes.io/enforce": "baseline"}))
        .await;
    let manifests = example("function/function.yaml").replace("docker.io/nginxinc/nginx-unprivileged:1.29", BACKEND);
    space
        .apply(&[manifests.replace("namespace: default", &format!("namespace: {}", space.0))])
        .await;
    space
        .until("function/hello", |function| {
            function["status"]["addresses"][1].is_object()
        })
        .await;
    let address = space.get("gateway/fn").await["status"]["addresses"][0]["value"]
        .as_str()
        .unwrap()
        .parse()
        .unwrap();
    let target = format!("hello.{}.fn.example.net/", space.0);
    eventually("it answers", async || {
        fetch(std::net::SocketAddr::new(address, 80), &target)
            .await
            .is_some_and(|reply| reply.1.contains("\"backend\""))
    })
    .await;
}
