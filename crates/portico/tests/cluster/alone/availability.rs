//! Controllers that stop, stall, or cannot see everything.

use std::net::SocketAddr;

use futures::FutureExt;
use portico_testkit::{client, load::Load, manifests::*, pki::Ca, raw, soon};
use serde_json::{Value, json};

use crate::{
    kubectl::{condition, eventually, run, try_run, until},
    portico::{LIVE, controllers, fetch, kill_leader, leader, start_controllers, stop_controllers, upgrade},
    space::{Space, answers, app, backend},
};

#[tokio::test]
async fn with_no_controller_a_restarted_proxy_serves_and_status_catches_up_later() {
    let (space, address) = Space::serving("absent", 1).await;
    space
        .apply(&[http_route("moving", "{matches: [{path: {value: /moving}}]}")])
        .await;
    space.wait_live("httproute/moving", "2m").await.unwrap();
    let resting = "httproute/app deployment/edge-portico service/edge-portico serviceaccount/edge-portico";
    stop_controllers().await;
    space
        .patch(
            "httproute/moving",
            json!({"spec": {"parentRefs": [{"name": "elsewhere"}]}}),
        )
        .await;
    let proxy = space.proxies(1).await.remove(0);
    proxy.signal("SIGKILL").await;
    let status = |pod: &Value| pod["status"]["containerStatuses"][0].clone();
    space
        .until(&format!("pod/{}", proxy.name), |pod| {
            status(pod)["restartCount"] == 1 && status(pod)["ready"] == true
        })
        .await;
    answers(address, "web").await;
    assert_eq!(fetch(address, "/moving").await.unwrap().0, "500");
    space
        .until("deployment/edge-portico", |deployment| {
            deployment["status"]["availableReplicas"] == 1
        })
        .await;

    let load = Load::start(address);
    let before = space.get(resting).await;
    let proxies = space.proxies(1).await;
    start_controllers().await;
    space
        .until("httproute/moving", |route| route["status"]["parents"] == json!([]))
        .await;
    space
        .until("gateway/edge", |gateway| {
            gateway["status"]["listeners"][0]["attachedRoutes"] == 1
        })
        .await;
    eventually("the proxy has caught up", async || {
        fetch(address, "/moving").await.is_some_and(|reply| reply.0 == "web")
    })
    .await;
    load.finish().await;
    assert_eq!(
        (space.get(resting).await, space.proxies(1).await),
        (before, proxies),
        "a new leader rewrites and restarts nothing"
    );
}

#[tokio::test]
#[ignore = "long"]
async fn a_controller_that_cannot_list_everything_publishes_nothing() {
    let (space, address) = Space::serving("blind", 1).await;
    let load = Load::start(address);
    let before = space.get("httproute/app gateway/edge").await;
    stop_controllers().await;
    let role = run("kubectl get clusterrole portico -o json").await;
    let replace = async |role: String| {
        try_run("sh -c", &["grep -v resourceVersion | kubectl replace -f -"], &role)
            .await
            .unwrap()
    };
    replace(role.replace("\"endpointslices\"", "\"nothing\"")).await;
    run("kubectl -n portico-system scale deployment/portico --replicas=2").await;
    space.kubectl("rollout restart deployment/edge-portico").await;
    eventually("a controller has tried for a while", async || {
        let log = try_run(
            "kubectl -n portico-system logs -l app.kubernetes.io/name=portico --tail=-1",
            &[],
            "",
        )
        .await
        .unwrap_or_default();
        log.matches("a watch failed").count() > 40
    })
    .await;
    assert_eq!(
        space.get("deployment/edge-portico").await["status"]["unavailableReplicas"],
        1,
        "a proxy with no config is not ready"
    );
    assert_eq!(space.get("httproute/app gateway/edge").await, before);
    replace(role).await;
    space.kubectl("rollout status deployment/edge-portico").await;
    load.finish().await;
}

#[tokio::test]
#[ignore = "long"]
async fn a_stalled_stream_is_replaced() {
    let (space, address) = Space::serving("stalled", 1).await;
    let proxy = space.proxies(1).await.remove(0);
    let all = controllers().await;
    for controller in &all {
        controller.signal("SIGSTOP").await;
    }
    space.apply(&[app("missing")]).await;
    eventually("the stall is counted", async || {
        proxy.metric("proxy_config_stalls_total").await > Some(0)
    })
    .await;
    assert_eq!(proxy.metric("proxy_config_connected").await, Some(0));
    for controller in &all {
        controller.signal("SIGCONT").await;
    }
    answers(address, "500").await;
    space.wait_live("httproute/app", "2m").await.unwrap();
}

#[tokio::test]
#[ignore = "long"]
async fn five_hundred_routes_get_their_status_through_conflicts_and_a_change_of_leader() {
    let (space, _) = Space::serving("many", 1).await;
    let routes: Vec<_> = (0..500)
        .map(|at| {
            route(
                "HTTPRoute",
                &format!("r{at}"),
                &format!("hostnames: [r{at}.test], rules: [{{{}}}]", to("web")),
            )
        })
        .collect();
    space.apply(&routes[..100]).await;
    let annotate = async {
        for round in 0..3 {
            space
                .kubectl(&format!("annotate httproutes --all --overwrite round={round}"))
                .await;
        }
    };
    tokio::join!(space.apply(&routes[100..]), kill_leader(), annotate);
    until(&format!("httproutes -n {}", space.0), |routes| {
        routes.len() == 501 && routes.iter().all(|route| condition(route, LIVE) == "True/Live")
    })
    .await;
    space
        .until("gateway/edge", |gateway| {
            gateway["status"]["listeners"][0]["attachedRoutes"] == 501
        })
        .await;

    // The count of writes is the whole cluster's.
    eventually("the earlier tests' pods have gone", async || {
        // Once its pods have gone, a namespace stays as it is for half of their grace period.
        let ending =
            run("kubectl get namespaces --field-selector=status.phase=Terminating -o jsonpath={..metadata.name}").await;
        let used = run("kubectl get pods -A -o jsonpath={.items[*].metadata.namespace}").await;
        !ending.split_whitespace().any(|name| used.contains(name))
    })
    .await;
    let leader = leader().await;
    let versions = async || space.kubectl("get httproutes -o jsonpath={..resourceVersion}").await;
    let before = versions().await;
    let writes = leader.metric("controller_status_writes_total").await;
    space
        .kubectl("rollout restart deployment/edge-portico deployment/web")
        .await;
    space.kubectl("rollout status deployment/edge-portico").await;
    until(&format!("pods -n {}", space.0), |pods| {
        pods.len() == 2 && pods.iter().all(|pod| pod["metadata"]["annotations"].is_object())
    })
    .await;
    assert_eq!(
        (versions().await, leader.metric("controller_status_writes_total").await),
        (before, writes),
        "rollouts rewrite no status"
    );
}

#[tokio::test]
#[ignore = "long"]
async fn a_lost_ca_is_replaced_with_no_manual_step() {
    let (space, address) = Space::serving("authority", 1).await;
    let load = Load::start(address);
    run("kubectl -n portico-system delete secret portico-ca").await;
    space
        .until("deployment/edge-portico", |deployment| {
            deployment["metadata"]["generation"] == 2
        })
        .await;
    space.kubectl("rollout status deployment/edge-portico").await;
    space
        .apply_live(http_route("app", &format!("{{name: renamed, {}}}", to("web"))))
        .await;
    load.finish().await;
}

#[tokio::test]
#[ignore = "long"]
async fn an_allowed_external_name_follows_dns() {
    upgrade("--set allowExternalAddresses=true").await;
    let (space, address) = Space::serving("dns", 1).await;
    let headless = |app: &str| {
        object(
            "v1",
            "Service",
            "named",
            &format!("spec: {{clusterIP: None, selector: {{app: {app}}}}}"),
        )
    };
    let outside = object(
        "v1",
        "Service",
        "outside",
        &format!(
            "spec: {{type: ExternalName, externalName: named.{}.svc.cluster.local}}",
            space.0
        ),
    );
    space
        .apply(&[
            backend("first", 1),
            backend("second", 1),
            headless("first"),
            outside,
            app("outside").replace("port: 80", "port: 8080"),
        ])
        .await;
    answers(address, "first").await;
    space.apply(&[headless("second")]).await;
    answers(address, "second").await;
    upgrade("").await;
    answers(address, "500").await;
}

#[tokio::test]
async fn idle_sockets_silence_neither_the_config_server_nor_the_webhook() {
    let controller = controllers().await[0].ip;
    let stranger = Ca::new("stranger");
    for port in [18443, 19443] {
        let address = SocketAddr::new(controller, port);
        // Nothing at all, and the start of a TLS record.
        for start in [&b""[..], b"\x16\x03"] {
            let mut idle = Vec::new();
            for _ in 0..300 {
                idle.push(raw::send(address, start).await);
            }
            // Its certificate is not ours to trust, but it has been shown.
            let handshake = soon(client::tls(address, "portico.test", stranger.client(None))).await;
            let error = handshake.unwrap_err().to_string();
            assert!(error.contains("invalid peer certificate"), "{port}: {error}");
            // It did not have to wait for their timeout.
            let newest = idle.last().unwrap();
            assert!(newest.peek(&mut [0]).now_or_never().is_none());
        }
    }
}
