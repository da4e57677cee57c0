//! Rolling out and publishing functions.

use portico_testkit::{load::Load, manifests::*};
use serde_json::json;

use crate::{
    function::{BACKEND, FUNCTION, Functions, function_gateway},
    kubectl::{eventually, items, run, text, try_run},
    portico::fetch,
    space::{HTTP, Space},
};

#[tokio::test]
async fn a_new_revision_loses_no_request_and_a_broken_one_takes_none() {
    let functions = Functions::new("rollout", 2).await;
    let space = &functions.space;
    let scale = "maxConcurrency: 4";
    functions.set_backend("one", scale).await;
    let first = functions.published().await;
    let internal = format!("app.{}.svc.cluster.local", space.0);
    let status = space.get(FUNCTION).await["status"].take();
    let urls = [
        ("External", format!("http://{}", functions.target)),
        ("Internal", format!("http://{internal}/")),
    ];
    assert_eq!(
        status["addresses"],
        json!(urls.map(|(kind, value)| json!({"type": kind, "value": value})))
    );
    assert_eq!(functions.post(0).await.outcome(), "one");
    let inside = run(&format!("kdig +short @10.244.0.1 {internal}"))
        .await
        .lines()
        .last()
        .unwrap()
        .parse::<std::net::IpAddr>()
        .unwrap();
    eventually("the internal name answers", async || {
        fetch((inside, 80).into(), &format!("{internal}/"))
            .await
            .is_some_and(|reply| reply.0 == "one")
    })
    .await;
    assert_eq!(
        fetch(functions.address, &format!("{internal}/")).await.unwrap().0,
        "404"
    );
    assert_eq!(
        items(&space.get("service/edge-portico").await["spec"]["ports"]).len(),
        1
    );

    let mut load = Load::default();
    load.add_for(&functions.target, functions.address, None);
    // This request outlasts the move, so the old revision must wait for it.
    let roll_out = async {
        functions.set_backend("two", scale).await;
        functions.answers("two").await;
        space.until_gone(&first).await;
    };
    assert_eq!(tokio::join!(functions.post(15_000), roll_out).0.outcome(), "one");
    for (fields, serving, state, words) in [
        (
            &*format!("image: '{BACKEND}'"),
            "template: {hostPID: true}",
            "Failed",
            "template.hostPID",
        ),
        ("image: '10.244.0.1:5000/missing:1'", "", "Failed", "missing:1"),
        (
            "image: 'localhost/pause:1'",
            "timeout: 2s",
            "Timeout",
            "no pod was ready",
        ),
        (
            &*format!("image: '{BACKEND}'"),
            "template: {nodeSelector: {absent: label}}",
            "Failed",
            "node",
        ),
    ] {
        functions.set(fields, serving).await;
        assert!(text(&functions.until("serving", state).await["serving"]["message"]).contains(words));
        space.until_event(&format!("Serving{state}"), words).await;
        assert_eq!(functions.post(0).await.outcome(), "two");
    }
    println!(
        "a rollout and four broken ones: none of {} requests failed",
        load.finish().await
    );

    // Going back, and an edit of the route alone, replace nothing.
    let second = functions.published().await;
    functions.set_backend("two", scale).await;
    space.patch(FUNCTION, json!({"spec": {"serving": {"triggers": {"http": {"route": {"hostnames": ["api.fn.test", "else.test"]}}}}}})).await;
    let url = format!("api.fn.test/{}/app", space.0);
    let function = space
        .until(FUNCTION, |function| {
            function["status"]["addresses"][0]["value"] == format!("http://{url}")
        })
        .await;
    assert_eq!(
        (
            items(&function["status"]["addresses"]).len(),
            functions.published().await
        ),
        (2, second)
    );
    assert_eq!(fetch(functions.address, &url).await.unwrap().0, "two");
}

#[tokio::test]
async fn a_borrowed_gateway_takes_consent_and_gets_its_listeners_back() {
    let owner = Space::new("lender").await;
    let space = Space::new("borrower").await;
    let listeners = async |count: usize| {
        owner
            .until("gateway/edge", |gateway| {
                items(&gateway["spec"]["listeners"]).len() == count
            })
            .await
    };
    space
        .apply(&[function_gateway(&format!(
            "gatewayRef: {{name: edge, namespace: {}}}",
            owner.0
        ))])
        .await;
    space
        .until_condition("functiongateway/edge", "Ready", "False/RefNotPermitted")
        .await;
    let from = format!("{{group: portico.dev, kind: FunctionGateway, namespace: {}}}", space.0);
    owner
        .apply(&[spec(
            "ReferenceGrant",
            "functions",
            &format!("from: [{from}], to: [{{group: gateway.networking.k8s.io, kind: Gateway}}]"),
        )])
        .await;
    space
        .until_condition("functiongateway/edge", "Ready", "False/NotFound")
        .await;
    owner.apply(&[gateway(HTTP, "")]).await;
    let status = space
        .until_condition("functiongateway/edge", "Ready", "True/Ready")
        .await["status"]
        .take();
    assert!(
        items(&status["listeners"]).len() == 2 && status["addresses"][0]["value"] == owner.address().await.to_string()
    );
    listeners(3).await;
    space.kubectl("delete functiongateway edge").await;
    assert_eq!(listeners(1).await["spec"]["listeners"][0]["name"], "http");

    for fields in [
        "serving: {scaleOptions: {keda: {}}}",
        "serving: {workloadType: Job}",
        "serving: {scaleOptions: {minReplicas: 11}}",
        "version: a",
    ] {
        let create = format!("kubectl -n {} create --validate=false -f -", space.0);
        assert!(
            try_run(&create, &[], &own("Function", "app", &format!("image: a, {fields}")))
                .await
                .is_err(),
            "{fields}"
        );
    }
}
