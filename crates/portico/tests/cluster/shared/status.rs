//! Status that is shared with others, and that follows the facts.

use portico_testkit::manifests::*;
use serde_json::json;

use crate::{
    kubectl::{Watch, condition, condition_of, items},
    portico::LIVE,
    space::{HTTP, Space, WITH_PARAMETERS, app, parameters},
};

#[tokio::test]
async fn an_edit_costs_one_write_and_leaves_other_controllers_entries_alone() {
    let (space, _) = Space::serving("shared", 1).await;
    let with = |parents: &str, path: usize| {
        spec(
            "HTTPRoute",
            "app",
            &format!(
                "parentRefs: [{parents}], rules: [{{matches: [{{path: {{value: /{path}}}}}], {}}}]",
                to("web")
            ),
        )
    };
    let both = "{name: theirs}, {name: edge}";
    space.apply_live(with(both, 0)).await;
    let theirs = json!({
        "controllerName": "example.test/other",
        "parentRef": {"group": "gateway.networking.k8s.io", "kind": "Gateway", "name": "theirs"},
        "conditions": [{"type": "Odd", "status": "Unknown", "reason": "Theirs", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"}],
    });
    let ours = space.get("httproute/app").await["status"]["parents"][0].clone();
    space
        .patch(
            "httproute/app --subresource=status",
            json!({"status": {"parents": [theirs, ours]}}),
        )
        .await;

    let mut watch = Watch::start(&space.select("httproute/app"));
    watch.next().await.unwrap();
    for edit in 1..=5 {
        space.apply(&[with(both, edit)]).await;
        // The edit itself, and then our one write. Any other write would show up in between.
        let [edited, reported] = [watch.next().await.unwrap().0, watch.next().await.unwrap().0];
        assert_eq!(
            [condition(&edited, LIVE), condition(&reported, LIVE)],
            ["", "True/Live"]
        );
        let [first, second] = items(&reported["status"]["parents"]) else {
            panic!("{reported}")
        };
        assert_eq!(
            (first, &second["conditions"][0]["lastTransitionTime"]),
            (&theirs, &ours["conditions"][0]["lastTransitionTime"])
        );
    }
    space.apply(&[with("{name: theirs}", 0)]).await;
    space
        .until("httproute/app", |route| route["status"]["parents"] == json!([theirs]))
        .await;
    space
        .until("gateway/edge", |gateway| {
            gateway["status"]["listeners"][0]["attachedRoutes"] == 0
        })
        .await;
}

#[tokio::test]
async fn programmed_needs_an_address_and_a_ready_proxy() {
    let space = Space::new("programmed").await;
    // The test cluster leaves a Service with a class to us.
    let with = |replicas| {
        parameters(&format!(
            "deployment: {{replicas: {replicas}}}, service: {{loadBalancerClass: example.test/manual}}"
        ))
    };
    space
        .apply(&[with(1), gateway(HTTP, WITH_PARAMETERS), app("missing")])
        .await;
    space.proxies(1).await;
    let waiting = space
        .until_condition("gateway/edge", "Programmed", "False/AddressNotAssigned")
        .await;
    assert_eq!(condition(&waiting, "Accepted"), "True/Accepted");
    let assign = async |ingress| {
        space
            .patch(
                "service/edge-portico --subresource=status",
                json!({"status": {"loadBalancer": {"ingress": ingress}}}),
            )
            .await
    };

    assign(json!([{"hostname": "lb.example.test"}, {"ip": "192.0.2.7"}])).await;
    let addresses = json!([
        {"type": "Hostname", "value": "lb.example.test", "routability": ""},
        {"type": "IPAddress", "value": "192.0.2.7", "routability": ""},
    ]);
    assert_eq!(
        space
            .until_condition("gateway/edge", "Programmed", "True/Programmed")
            .await["status"]["addresses"],
        addresses
    );
    space.until_event("Programmed", "ready").await;
    space.apply(&[with(0)]).await;
    space
        .until_condition("gateway/edge", "Programmed", "False/Pending")
        .await;
    space.until_condition("httproute/app", LIVE, "False/NoReadyProxy").await;
    assert!(
        space
            .wait_live("httproute/app", "3s")
            .await
            .unwrap_err()
            .contains("no ready proxy")
    );
    assign(json!(null)).await;
    space
        .until_condition("gateway/edge", "Programmed", "False/AddressNotAssigned")
        .await;

    space.apply(&[parameters("deployment: {replicas: 1}")]).await;
    space.address().await;
}

#[tokio::test]
async fn a_quota_refusal_shows_in_programmed_and_in_an_event() {
    let space = Space::new("quota").await;
    let quota = |limits: &str| object("v1", "ResourceQuota", "quota", &format!("spec: {{hard: {{{limits}}}}}"));
    space.apply(&[quota("services.loadbalancers: 0, pods: 0")]).await;
    space
        .until("resourcequota/quota", |quota| quota["status"]["used"].is_object())
        .await;
    space.apply(&[gateway(HTTP, "")]).await;
    space
        .until_condition("gateway/edge", "Programmed", "False/NoResources")
        .await;
    space.until_event("NoResources", "services.loadbalancers=0").await;
    space.apply(&[quota("pods: 0")]).await;
    space
        .until_event("NoResources", "a pod is forbidden: exceeded quota")
        .await;
    space.kubectl("delete resourcequota/quota").await;
    space.address().await;
}

#[tokio::test]
async fn live_is_judged_for_each_parent() {
    let (space, _) = Space::serving("parents", 1).await;
    let listeners =
        format!("{HTTP}, {{name: https, protocol: HTTPS, port: 443, tls: {{certificateRefs: [{{name: cert}}]}}}}");
    let both = app("web").replace(
        "{name: edge}",
        "{name: edge, sectionName: http}, {name: edge, sectionName: https}",
    );
    space.apply(&[gateway(&listeners, WITH_PARAMETERS), both]).await;
    let live = |route: &serde_json::Value| [0, 1].map(|at| condition_of(route, &route["status"]["parents"][at], LIVE));
    space
        .until("httproute/app", |route| {
            live(route) == ["True/Live", "False/NotAccepted"]
        })
        .await;
    space
        .apply(&[secret(
            "cert",
            &portico_testkit::pki::Ca::new("test").issue(&["any.test"]),
        )])
        .await;
    space.wait_live("httproute/app", "2m").await.unwrap();
}
