//! What outlives an installation: proxies, and the objects that an earlier release stored.

use portico_testkit::manifests::*;
use serde_json::{Value, json};

use crate::{
    kubectl::{run, try_run},
    portico::{fetch, in_project, upgrade},
    space::{Space, answers, app, backend},
};

/// As if its CRD had no rules, which is how the first release had it.
fn without_rules(schema: &mut Value) {
    match schema {
        Value::Object(fields) => {
            fields.remove("x-kubernetes-validations");
            fields.values_mut().for_each(without_rules);
        }
        Value::Array(items) => items.iter_mut().for_each(without_rules),
        _ => {}
    }
}

#[tokio::test]
async fn a_policy_that_was_stored_before_the_rules_stays_editable() {
    let space = Space::new("stored").await;
    let file = in_project("charts/portico/crds/filterpolicies.yaml");
    let strict = try_run("kubectl create --dry-run=client -o json -f", &[&file], "").await;
    let strict = strict.unwrap();
    let mut lax: Value = serde_json::from_str(&strict).unwrap();
    without_rules(&mut lax);
    let install = "kubectl apply --server-side --force-conflicts --field-manager=helm -f -";
    let mistaken = |name| policy("FilterPolicy", name, "HTTPRoute/app", "ipAccess: {deny: [192.0.2]}");
    let create = format!("kubectl -n {} create -f -", space.0);
    let try_create = format!("{create} --dry-run=server");

    // The API server takes a moment to follow a CRD.
    try_run(install, &[], &lax.to_string()).await.unwrap();
    crate::kubectl::eventually("the rules are gone", async || {
        try_run(&create, &[], &mistaken("old")).await.is_ok()
    })
    .await;
    try_run(install, &[], &strict).await.unwrap();
    crate::kubectl::eventually("the rules are back", async || {
        try_run(&try_create, &[], &mistaken("new")).await.is_err()
    })
    .await;

    let edit = json!({"metadata": {"labels": {"team": "red"}}, "spec": {"compression": {}}});
    space.patch("filterpolicy/old", edit).await;
    let stored = space.get("filterpolicy/old").await;
    assert_eq!(stored["spec"]["ipAccess"]["deny"], json!(["192.0.2"]));
    assert!(stored["spec"]["compression"].is_object());
}

#[tokio::test]
#[ignore = "long"]
async fn after_a_reinstall_with_a_new_ca_live_waits_for_the_old_proxy() {
    let (space, address) = Space::serving("reinstall", 1).await;
    space.apply(&[backend("next", 1)]).await;
    space.kubectl("rollout status deployment/next").await;
    let old = space.proxies(1).await.remove(0);
    run("helm uninstall portico -n portico-system --wait").await;
    run("kubectl -n portico-system delete secret portico-ca --ignore-not-found").await;
    space.until_status_says("no controller").await;
    space.until_status_says("proxies still serve their last config").await;
    answers(address, "web").await;

    upgrade("--install").await;
    space.apply_live(app("next")).await;
    let leftover = fetch((old.ip, 80).into(), "/").await;
    assert_eq!(leftover, None, "the old proxy still answers, with the old route");
    assert_eq!(fetch(address, "/").await.unwrap().0, "next");
}
