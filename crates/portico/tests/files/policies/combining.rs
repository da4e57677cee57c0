//! Several policies on one target, and a policy that cannot be read.

use portico_testkit::{
    backend::Backend,
    client::{get, request},
    manifests::*,
};

use crate::harness::{HTTP, Portico, app, by_path, on_files, trusting_loopback};

fn of_year(year: u16, fields: &str) -> String {
    created(
        year,
        &policy("FilterPolicy", &format!("p{year}"), "HTTPRoute/app", fields),
    )
}

#[tokio::test]
async fn a_newer_policy_adds_its_fields_and_loses_only_those_that_are_set_twice() {
    let web = Backend::start("web").await;
    let manifests = [
        gateway(HTTP, ""),
        app(&[web.address]),
        of_year(2020, "bodyLimit: {maxBytes: 10}"),
        of_year(2021, "bodyLimit: {maxBytes: 1000}, compression: {}"),
    ];
    let portico = Portico::start(&manifests).await;
    let long = get("/").header("accept-encoding", "gzip").header("x-ticks", 1);
    assert_eq!(
        portico.client().await.send(long).await.header("content-encoding"),
        "gzip"
    );
    let refused = portico
        .client()
        .await
        .send_body(request("POST", "/"), "x".repeat(20))
        .await;
    assert_eq!(refused.status, 413);

    let (code, json) = on_files("check", &[&manifests], &["-o", "json"]).await;
    assert_eq!(code, Some(0), "{json}");
    assert_eq!(json.matches("portico.dev/Overridden").count(), 1, "{json}");
}

#[tokio::test]
async fn every_access_rule_applies() {
    let web = Backend::start("web").await;
    let portico = Portico::http(&[
        app(&[web.address]),
        trusting_loopback(),
        of_year(2020, "ipAccess: {allow: [192.0.2.0/24]}"),
        of_year(2021, "ipAccess: {deny: [192.0.2.7]}"),
    ])
    .await;
    let mut client = portico.client().await;
    for (address, outcome) in [("192.0.2.1", "web"), ("192.0.2.7", "403"), ("198.51.100.1", "403")] {
        let reply = client.send(get("/").header("x-forwarded-for", address)).await;
        assert_eq!(reply.outcome(), outcome, "{address}");
    }
}

#[tokio::test]
async fn two_gateway_policies_both_take_effect() {
    let web = Backend::start("web").await;
    let logging = created(2020, &policy("GatewayPolicy", "logs", "Gateway/edge", "accessLog: {}"));
    let mut portico = Portico::http(&[app(&[web.address]), logging, trusting_loopback()]).await;
    portico
        .client()
        .await
        .send(get("/").header("x-forwarded-for", "192.0.2.9"))
        .await;
    portico.has_said("192.0.2.9").await;
}

#[tokio::test]
async fn a_misspelt_key_closes_the_targets_unless_there_is_a_last_good_version() {
    let web = Backend::start("web").await;
    let rest = [
        by_path("app", ""),
        by_path("other", ""),
        service("app", &[web.address]),
        service("other", &[web.address]),
    ]
    .concat();
    let misspelt = of_year(2020, "ipAcess: {deny: [127.0.0.0/8]}");
    let mut portico = Portico::http(std::slice::from_ref(&rest)).await;
    portico.edit_http(&[rest.clone(), misspelt.clone()]).await;
    assert_eq!(portico.client().await.outcome("/app").await, "500");
    assert_eq!(portico.client().await.outcome("/other").await, "web");

    let good = of_year(2020, "ipAccess: {deny: [127.0.0.0/8]}");
    portico.edit_http(&[rest.clone(), good]).await;
    assert_eq!(portico.client().await.outcome("/app").await, "403");
    portico.write(&[gateway(HTTP, ""), rest, misspelt]);
    portico.expect("ipAcess").await;
    assert_eq!(portico.client().await.outcome("/app").await, "403");
}

#[tokio::test]
async fn a_route_that_a_policy_closes_says_so_itself() {
    let manifests = [
        gateway(HTTP, ""),
        app(&[]),
        of_year(2020, "basicAuth: {secretRef: {name: users}}"),
    ];
    let (code, output) = on_files("check", &[&manifests], &[]).await;
    assert_eq!(code, Some(1), "{output}");
    let (_, of_route) = output.split_once("problem  HTTPRoute default/app").unwrap();
    let line = of_route.lines().nth(1).unwrap();
    assert!(
        line.contains("PoliciesValid=False") && line.contains("default/users"),
        "{output}"
    );
}

#[tokio::test]
async fn a_policy_that_is_not_yaml_keeps_the_proxy_from_starting() {
    let broken = of_year(2020, "ipAccess: {deny: [127.0.0.1}");
    let (code, output) = on_files("run", &[&[gateway(HTTP, ""), app(&[])], &[broken]], &[]).await;
    assert!(
        code == Some(2) && output.contains("would be served unguarded"),
        "{output}"
    );
}
