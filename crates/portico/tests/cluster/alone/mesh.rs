//! The mesh with no controller, and after it is turned off.

use portico_testkit::manifests::*;

use crate::{
    inside::Inside,
    kubectl::{run, text, try_run},
    portico::{start_controllers, stop_controllers, upgrade},
    space::backend,
};

#[tokio::test]
async fn a_pod_keeps_its_routes_while_the_controller_is_down() {
    let (space, pod) = Inside::new_space("outage").await;
    space
        .apply(&[
            backend("web", 1),
            mesh_route("HTTPRoute", "app", "web", &format!("{{{}}}", to("client"))),
        ])
        .await;
    let web = space.frontend("web").await;
    space.kubectl("rollout status deployment/web").await;
    pod.answers(web, "/", "client").await;
    space.wait_live("httproute/app", "2m").await.unwrap();
    stop_controllers().await;
    pod.answers(web, "/", "client").await;
    space.until_status_says("it is cut off from the controller").await;
    for (words, succeeds) in [
        ("status", true),
        ("wait httproute/app", true),
        ("wait httproute/app --strict --timeout=1s", false),
    ] {
        let (has_succeeded, printed) = space.tool(words).await;
        assert!(
            has_succeeded == succeeds && printed.contains("no controller is running"),
            "{words}: {printed}"
        );
    }

    let client = space.get("pods -l app=client").await["items"][0].take();
    let sidecar = text(&client["status"]["initContainerStatuses"][1]["containerID"]).replace("containerd://", "");
    run(&format!("ctr -n k8s.io tasks kill --signal SIGKILL {sidecar}")).await;
    let name = format!("pod/{}", text(&client["metadata"]["name"]));
    space
        .until(&name, |pod| {
            pod["status"]["initContainerStatuses"][1]["restartCount"] == 1
        })
        .await;
    pod.answers(web, "/", "client").await;

    let trial = |namespace: &str| format!("kubectl -n {namespace} run trial --image=none --dry-run=server");
    assert!(
        try_run(&trial(&space.0), &[], "")
            .await
            .unwrap_err()
            .contains("sidecar.portico.dev")
    );
    run(&trial("default")).await;
    start_controllers().await;

    upgrade("--set mesh.enabled=false").await;
    pod.answers(web, "/", "web").await;
    assert!(!run(&(trial(&space.0) + " -o yaml")).await.contains("portico-sidecar"));
    upgrade("").await;
}
