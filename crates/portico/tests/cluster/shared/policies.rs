//! The three kinds of policy, as `examples/policies` has them.

use portico_testkit::{
    client::{Client, get},
    manifests::*,
};
use serde_json::Value;

use crate::{
    kubectl::{condition_of, eventually, run},
    portico::fetch,
    space::{Space, answers, backend},
};

#[tokio::test]
async fn each_kind_takes_effect_and_reports_on_its_gateway() {
    let (space, address) = Space::serving("policies", 1).await;
    let reason = |policy: &Value| condition_of(policy, &policy["status"]["ancestors"][0], "Accepted");
    let example = include_str!("../../../../../examples/policies/policies.yaml");
    space.apply(&[backend("next", 1), format!("---\n{example}")]).await;
    for policy in ["gatewaypolicy/edge", "backendpolicy/web", "filterpolicy/app"] {
        let accepted = space.until(policy, |policy| reason(policy) == "True/Accepted").await;
        assert_eq!(accepted["status"]["ancestors"][0]["ancestorRef"]["name"], "edge");
    }
    eventually("all three are in force", async || {
        let reply = Client::http1(address)
            .await
            .send(get("/").header("accept-encoding", "gzip").header("x-ticks", 1))
            .await;
        reply.header("content-encoding") == "gzip"
            && reply.header("set-cookie").starts_with("server=")
            && fetch(address, "/a%2Fb").await.unwrap().0 == "400"
    })
    .await;

    space
        .apply(&[policy(
            "BackendPolicy",
            "web",
            "Service/web",
            "endpoints: [{address: 192.0.2.1}]",
        )])
        .await;
    space.until_event("Invalid", "allowedExternalHosts").await;
    answers(address, "500").await;
    space
        .apply(&[policy(
            "BackendPolicy",
            "web",
            "Service/web",
            &format!("endpoints: [{{address: next.{}.svc.cluster.local}}]", space.0),
        )])
        .await;
    answers(address, "next").await;

    space
        .apply(&[policy(
            "FilterPolicy",
            "login",
            "Gateway/edge",
            "basicAuth: {secretRef: {name: users}}",
        )])
        .await;
    answers(address, "500").await;
    space
        .apply(&[opaque(
            "users",
            &format!("ada:{}", run("openssl passwd -apr1 word").await),
        )])
        .await;
    answers(address, "401").await;
    space
        .apply(&[policy("FilterPolicy", "login", "Gateway/typo", "csrf: {}")])
        .await;
    space
        .until("filterpolicy/login", |policy| reason(policy) == "False/TargetNotFound")
        .await;
    answers(address, "next").await;
    assert_eq!(space.get("deployment/edge-portico").await["metadata"]["generation"], 1);
}
