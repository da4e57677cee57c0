//! The last release, built from its commit and in full use, is upgraded to this build and rolled back.

use std::net::SocketAddr;

use portico_testkit::{load::Load, manifests::*, pki::client_config};
use serde_json::{Value, json};

use crate::{
    function::Functions,
    inside::Inside,
    issuer::logged,
    kubectl::{eventually, items, run, text, try_run},
    member::Member,
    portico::{leader, node_state, upgrade},
    space::{Space, backend},
    tenant::{TENANT, Tenant, dns01, root, serves},
};

const RELEASE: &str = "portico -n portico-system --wait --timeout=3m";

async fn install_crds(chart: &str) {
    let crds = try_run("helm3 show crds", &[chart], "").await.unwrap();
    try_run("kubectl apply --server-side --force-conflicts -f -", &[], &crds)
        .await
        .unwrap();
}

/// Waits until each Gateway has proxies of this image only.
async fn until_proxies_run(tag: &str, spaces: [&Space; 2]) {
    leader().await;
    let has_tag = |spec: &Value| text(&spec["containers"][0]["image"]).ends_with(tag);
    for space in spaces {
        space
            .until("deployment/edge-portico", |proxies| {
                has_tag(&proxies["spec"]["template"]["spec"])
            })
            .await;
        space.kubectl("rollout status deployment/edge-portico").await;
        let pods = space.get("pods -l portico.dev/proxy").await;
        for old in items(&pods["items"]).iter().filter(|pod| !has_tag(&pod["spec"])) {
            space
                .until_gone(&format!("pod/{}", text(&old["metadata"]["name"])))
                .await;
        }
    }
}

/// They talk in plain text, and a policy's status names the pod that cannot enforce it.
async fn old_and_new_sidecars_meet(mesh: &Space, old_client: &Inside) {
    let guard = policy("FilterPolicy", "guard", "Service/web", "authorization: {rules: []}");
    mesh.apply(&[backend("fresh", 1), guard]).await;
    let fresh = Member::of(mesh, "fresh").await;
    let old = mesh.pod("web").await;
    for address in [mesh.frontend("fresh").await, fresh.at(8080)] {
        old_client.until_seen_as(address, "").await;
    }
    fresh.network.answers((old.ip, 8080).into(), "/", "web").await;
    mesh.until("filterpolicy/guard", |policy| {
        policy["status"].to_string().contains(&old.name)
    })
    .await;
    mesh.kubectl("delete deployment/fresh service/fresh filterpolicy/guard --cascade=foreground")
        .await;
}

/// Helm 3 does it all, since the other tests use Helm 4.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "long"]
async fn the_last_release_upgrades_and_rolls_back_with_no_failed_request_and_no_new_order() {
    let released = std::env::var("RELEASED_SOURCE").expect("run this through cargo xtask e2e --full");
    let old_chart = format!("{released}/charts/portico");
    run("helm uninstall portico -n portico-system").await;
    eventually("the controller has gone", async || {
        run("kubectl -n portico-system get pods -o name").await.is_empty()
    })
    .await;
    run("kubectl -n portico-system delete secret portico-ca --ignore-not-found").await;
    install_crds(&old_chart).await;
    let values = format!("--values={released}/tests/cluster/values.yaml");
    let peers = format!("--values={}/values.yaml", node_state().display());
    let install = format!("helm3 install {RELEASE} --set=image.tag=released");
    try_run(&install, &[&old_chart, &values, &peers], "").await.unwrap();

    let root = root(14000).await;
    let mut tenant = Tenant::new("upgrade").await;
    let https = tenant.publish_for_load("").await;
    serves(&root, https, "https://any.test/", "200 web").await;
    tenant.space.wait_live("httproute/app", "2m").await.unwrap();

    // The controller cannot resolve this one's names, and its certificates came all the same.
    let mut hidden = Tenant::new("upgrade").await;
    hidden.apex = "hidden.test".into();
    hidden.space.label(json!({"portico.dev/apex": hidden.apex})).await;
    hidden.set("").await;
    let hidden_https = SocketAddr::new(hidden.publish(1).await, 443);
    hidden
        .space
        .apply(&[hidden.route("HTTPRoute", "old", &["old"], "", "web")])
        .await;
    serves(&root, hidden_https, "https://old.hidden.test/", "200 web").await;

    let functions = Functions::new("upgrade", 2).await;
    functions.set_backend("one", "minReplicas: 0").await;
    functions.answers("one").await;
    let function_pods = || functions.space.kubectl("get pods -l portico.dev/function -o name");

    let (mesh, client) = Inside::new_space("upgrade").await;
    mesh.apply(&[backend("web", 1), backend("next", 2)]).await;
    // The new controller has something to say of it that the old sidecar does not know.
    mesh.patch("service/next", json!({"spec": {"trafficDistribution": "PreferClose"}}))
        .await;
    mesh.kubectl("wait deployments --all --for=condition=Available --timeout=2m")
        .await;
    let web = mesh.frontend("web").await;
    let route_mesh_to = async |service: &str| {
        mesh.apply_live(mesh_route("HTTPRoute", "app", "web", &format!("{{{}}}", to(service))))
            .await;
        client.answers(web, "/", service).await;
    };
    route_mesh_to("web").await;

    let mut load = Load::default();
    load.add(https, Some(client_config(&root, None)));
    load.add_for(&functions.target, functions.address, None);
    let mesh_load = client.run(async move { Load::start(web) }).await;
    // The release would wait five minutes before it told the CA of this order's records.
    let in_flight = Tenant::new("upgrade").await;
    let (slow, objects) = dns01("5m");
    in_flight.space.apply(&[objects]).await;
    in_flight.set(&slow).await;
    let query = format!(
        "kdig +short -p 5353 @10.244.0.1 TXT {}",
        in_flight.host("_acme-challenge")
    );
    eventually("the order is under way", async || {
        run(&query).await.lines().count() == 2
    })
    .await;
    let counts = || ["accounts in memory", "Added order", "Issued certificate"].map(|words| logged("pebble", words));
    let [accounts, orders, certificates] = counts();
    let before = function_pods().await;
    let spaces = [&tenant.space, &functions.space];

    for (flag, service) in [("--reuse-values", "next"), ("--reset-then-reuse-values", "web")] {
        let own = [
            ("helm ", "helm3 "),
            ("--reset-then-reuse-values", flag),
            ("NEW", "dev"),
            ("GATEWAY", "edge"),
        ];
        let guide = tenant.space.guide("upgrading", &own).await;
        guide.run("show crds").await;
        guide.run("helm3 upgrade").await;
        until_proxies_run(":dev", spaces).await;
        guide.run("rollout status").await;
        route_mesh_to(service).await;
        old_and_new_sidecars_meet(&mesh, &client).await;
        tenant.until_ready("True/Reconciled").await;
        in_flight.set(&dns01("0s").0).await;
        in_flight.until_ready("True/Reconciled").await;
        hidden
            .space
            .apply(&[hidden.route("HTTPRoute", "new", &["new"], "", "web")])
            .await;
        serves(&root, hidden_https, "https://new.hidden.test/", "200 web").await;
        println!(
            "an upgrade with {flag}: 0 of {} requests failed",
            load.check().await + mesh_load.check().await
        );

        guide.run("helm3 rollback").await;
        guide.finish();
        until_proxies_run(":released", spaces).await;
        tenant.until_ready("True/Reconciled").await;
        println!(
            "its rollback: 0 of {} requests failed",
            load.check().await + mesh_load.check().await
        );
    }
    load.finish().await;
    mesh_load.finish().await;
    assert_eq!(function_pods().await, before);
    // The one new order is for new.hidden.test.
    assert_eq!(counts(), [accounts, orders + 1, certificates + 2]);
    assert_eq!(run(&query).await, "");
    upgrade("").await;

    let ledger = format!("acme-{}", text(&hidden.space.get(TENANT).await["metadata"]["uid"]));
    let has_ledger = async || {
        run("kubectl -n portico-system get secrets -o name")
            .await
            .contains(&ledger)
    };
    assert!(has_ledger().await);
    hidden.space.kubectl(&format!("delete {TENANT}")).await;
    assert!(!has_ledger().await);
}
