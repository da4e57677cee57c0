//! Orders through a change of leader, renewals under load, and more hostnames than a Gateway has listeners.

use std::net::SocketAddr;

use portico_testkit::{client::Client, load::Load, pki::client_config};

use crate::{
    kubectl::{eventually, items, run},
    portico::{kill_leader, upgrade},
    tenant::{TENANT, Tenant, curl, dns01, issued, root, serves},
};

#[tokio::test]
#[ignore = "long"]
async fn a_leader_that_is_killed_during_an_order_leaves_one_certificate() {
    let tenant = Tenant::new("killed").await;
    let (mode, objects) = dns01("10s");
    let before = issued();
    tenant
        .space
        .apply(&[objects, tenant.route("HTTPRoute", "app", &["shop"], "", "web")])
        .await;
    tenant.set(&mode).await;
    let query = format!("kdig +short -p 5353 @10.244.0.1 TXT {}", tenant.host("_acme-challenge"));
    eventually("the order is under way", async || !run(&query).await.is_empty()).await;
    kill_leader().await;
    let https = SocketAddr::new(tenant.publish(1).await, 443);
    serves(
        &root(14000).await,
        https,
        &format!("https://{}/", tenant.host("shop")),
        "200 web",
    )
    .await;
    tenant.until_ready("True/Reconciled").await;
    eventually("the records are gone", async || run(&query).await.is_empty()).await;
    assert_eq!(issued() - before, 1);
}

#[tokio::test]
#[ignore = "long"]
async fn renewals_lose_no_request_and_a_failed_one_keeps_the_certificate() {
    let mut tenant = Tenant::new("renewal").await;
    let root = root(14001).await;
    let https = tenant.publish_for_load("issuerName: brief").await;
    serves(&root, https, "https://any.test/", "200 web").await;
    let mut load = Load::default();
    load.add(https, Some(client_config(&root, None)));
    let certificate = async || {
        Client::https(https, "any.test", client_config(&root, None), false)
            .await
            .unwrap()
            .certificate
    };
    for _ in 0..2 {
        let old = certificate().await;
        eventually("it is renewed", async || certificate().await != old).await;
    }
    upgrade("--set acme.issuers.brief.directory=https://10.244.0.1:1/dir").await;
    // The former controllers may renew it once more while they are replaced.
    let kept = certificate().await;
    tenant
        .space
        .until(TENANT, |tenant| {
            tenant["status"]["certificates"][0]["lastError"].is_string()
        })
        .await;
    assert_eq!(certificate().await, kept);
    println!("two renewals: none of {} requests failed", load.finish().await);
    upgrade("").await;
}

#[tokio::test]
#[ignore = "long"]
async fn a_hundred_hostnames_all_serve_and_the_cap_stops_more() {
    upgrade("--set tenants.maxOrdersPerDay=125").await;
    let tenant = Tenant::new("hundred").await;
    let root = root(14000).await;
    let before = issued();
    tenant.set("").await;
    let https = SocketAddr::new(tenant.publish(2).await, 443);
    let labels: Vec<_> = (0..100).map(|at| format!("h{at}")).collect();
    let started = std::time::Instant::now();
    tenant
        .space
        .apply(
            &labels
                .iter()
                .map(|label| tenant.route("HTTPRoute", label, &[label], "", "web"))
                .collect::<Vec<_>>(),
        )
        .await;
    let is_done = |tenant: &serde_json::Value| {
        items(&tenant["status"]["certificates"])
            .iter()
            .filter(|one| one["ready"] == true)
            .count()
            == 100
    };
    tenant.space.until(TENANT, is_done).await;
    println!("a hundred certificates: {:?}", started.elapsed());
    for label in &labels {
        tenant
            .space
            .wait_live(&format!("httproute/{label}"), "2m")
            .await
            .unwrap();
        assert_eq!(
            curl(&root, https, &format!("https://{}/", tenant.host(label))).await,
            "200 web",
            "{label}"
        );
    }
    assert_eq!(
        items(&tenant.until_ready("True/Reconciled").await["status"]["listeners"]).len(),
        64
    );
    tenant
        .space
        .apply(&[tenant.route("HTTPRoute", "more", &["more"], "", "web")])
        .await;
    tenant.space.until_event("OrderFailed", "cap of 125").await;
    assert_eq!(issued() - before, 100);
    // With the usual cap, its last certificate would come while the next test counts.
    tenant.space.kubectl(&format!("delete {TENANT}")).await;
    upgrade("").await;
}
