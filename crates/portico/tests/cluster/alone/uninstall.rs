//! The documented upgrade, uninstall and reinstall, one after the other.

use portico_testkit::manifests::*;
use serde_json::json;

use crate::{
    function::Functions,
    kubectl::{condition, run, try_run},
    portico::{BINARY, in_project, upgrade},
    space::Space,
    tenant::{TENANT, Tenant},
};

fn short_drain() -> String {
    policy("GatewayPolicy", "drain", "Gateway/edge", "drain: {delay: 0s}")
}

#[tokio::test]
#[ignore = "long"]
async fn an_uninstall_leaves_only_the_users_objects_and_a_reinstall_serves_them_again() {
    let (plain, _) = Space::serving("plain", 1).await;
    let tenant = Tenant::new("leaving").await;
    tenant.set("certMode: edge").await;
    let functions = Functions::new("leaving", 1).await;
    functions.set_backend("one", "minReplicas: 1").await;
    let function_pods = functions.published().await;
    tenant.until_ready("True/Reconciled").await;
    for space in [&plain, &tenant.space, &functions.space] {
        space.apply(&[short_drain()]).await;
    }

    let chart = in_project("charts/portico");
    let crds = try_run("helm show crds", &[&chart], "").await.unwrap();
    try_run("kubectl apply --server-side --force-conflicts -f -", &[], &crds)
        .await
        .unwrap();
    // The tests' values remove two issuers with null, which this flag brings back as nulls.
    let reuse = "helm upgrade portico -n portico-system --reuse-values --force-conflicts --wait --timeout=2m --set openShift=true";
    try_run(reuse, &[&chart], "").await.unwrap();
    plain
        .until("deployment/edge-portico", |proxies| {
            proxies["spec"]["template"]["spec"]["securityContext"]["runAsUser"].is_null()
        })
        .await;
    plain.kubectl("rollout status deployment/edge-portico").await;

    let uninstall = async |flags: &[&str]| try_run("env", &[&[BINARY, "uninstall"], flags].concat(), "").await;
    assert!(uninstall(&[]).await.unwrap_err().contains("still installed"));
    assert!(
        uninstall(&["--dry-run"])
            .await
            .unwrap()
            .contains(&format!("would delete Service {}/edge-portico", plain.0))
    );
    let guide = plain.guide("uninstalling", &[("NAME", &plain.0)]).await;
    plain.enrol().await;
    plain.label(json!({"portico.dev/mesh-tls": "audit"})).await;
    assert!(guide.run("get namespaces").await.contains(&plain.0));
    for command in [
        "mesh-tls-",
        "mesh-",
        "rollout restart",
        "--dry-run",
        "helm uninstall",
        "portico uninstall",
    ] {
        guide.run(command).await;
    }

    assert_eq!(
        run("kubectl get services,deployments,pods,serviceaccounts -A -l portico.dev/proxy -o name").await,
        ""
    );
    functions
        .space
        .until_gone(&format!("gateway/edge {function_pods}"))
        .await;
    functions.space.get("function/app").await;
    let gateway = plain.get("gateway/edge").await;
    assert_eq!(gateway["status"]["addresses"], json!([]));
    assert_ne!(condition(&gateway, "Programmed"), "True/Programmed");
    assert_eq!(plain.get("httproute/app").await["status"]["parents"], json!([]));
    let labels = &tenant.space.get(&format!("namespace/{}", tenant.space.0)).await["metadata"]["labels"];
    assert!(labels["portico.dev/gateway"].is_null() && labels["portico.dev/apex"].is_string());
    tenant.space.kubectl(&format!("delete {TENANT} --timeout=10s")).await;
    assert_eq!(uninstall(&["--dry-run"]).await.unwrap(), "");

    // The other tests' Secrets and Gateways need these, so the API server only says whether it would delete them.
    for command in ["delete namespace", "kubectl delete -f"] {
        let trial = guide.command(command) + " --dry-run=server";
        assert!(guide.try_script(&trial).await.unwrap().contains("deleted"));
    }
    guide.finish();

    // Helm applies the CRDs too, and with no force that fails if kubectl's copy differs.
    let values = in_project("tests/cluster/values.yaml");
    try_run(
        "helm install portico -n portico-system",
        &[&chart, "--values", &values],
        "",
    )
    .await
    .unwrap();
    upgrade("").await;
    crate::space::answers((plain.address().await, 80).into(), "web").await;
    let address = (functions.space.address().await, 80).into();
    Functions { address, ..functions }.answers("one").await;
}
