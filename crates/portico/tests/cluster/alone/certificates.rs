//! Certificates under settings that concern the whole controller.

use std::{net::SocketAddr, time::Instant};

use portico_testkit::manifests::*;
use serde_json::json;

use crate::{
    issuer::{asking, bind_account, https, logged, until_listener_says},
    kubectl::{eventually, text},
    portico::upgrade,
    space::{HTTP, Space, backend},
    tenant::{Tenant, point, root, serves, tsig_key},
};

fn ingress(host: &str) -> String {
    let paths = "[{path: /, pathType: Prefix, backend: {service: {name: web, port: {number: 80}}}}]";
    let fields = format!(
        "spec: {{ingressClassName: nginx, tls: [{{hosts: [{host}], secretName: tls}}], rules: [{{host: {host}, http: {{paths: {paths}}}}}]}}"
    );
    asking(&object("networking.k8s.io/v1", "Ingress", "app", &fields))
}

#[tokio::test]
async fn an_ingress_gets_a_certificate_and_a_gateway_a_wildcard_without_tenants() {
    bind_account().await;
    let space = Space::new("issued").await;
    let rival = Space::new("issued").await;
    let root = root(14002).await;
    let zone = format!("dns.{}.test", space.0);
    let server =
        json!({"nameserver": "10.244.0.1:5353", "tsigKeyName": "test", "tsigSecretSecretRef": {"name": "tsig"}});
    let dns01 = json!({"rfc2136": server, "propagationDelay": "0s"});
    upgrade(&format!(
        "--set tenants.enabled=false,ingress.enabled=true,ingress.nginx.classes={{nginx}} \
         --set acme.issuers.bound.dnsZones={{{zone}}} --set-json acme.issuers.bound.dns01={dns01}"
    ))
    .await;

    let host = format!("{}.test", space.0);
    space.apply(&[ingress(&host), backend("web", 1)]).await;
    let system = std::mem::ManuallyDrop::new(Space("portico-system".into()));
    let front = system
        .until_condition("gateway/ingress", "Programmed", "True/Programmed")
        .await;
    let address = text(&front["status"]["addresses"][0]["value"]).parse().unwrap();
    space.until_event("Unresolved", "resolves to no address").await;
    space
        .until_status_says(&format!("{host} resolves to no address. The Gateway is at {address}"))
        .await;
    // Ages have whole seconds, and a tie would go by the namespaces' random names.
    let created = space.get("ingress/app").await["metadata"]["creationTimestamp"].take();
    let created: jiff::Timestamp = text(&created).parse().unwrap();
    eventually("the rival would be younger", async || {
        jiff::Timestamp::now().as_second() > created.as_second()
    })
    .await;
    rival.apply(&[ingress(&host)]).await;
    let started = Instant::now();
    point(&host, address).await;
    serves(
        &root,
        SocketAddr::new(address, 443),
        &format!("https://{host}/"),
        "200 web",
    )
    .await;
    println!("from the fix in DNS to trusted HTTPS: {:?}", started.elapsed());
    rival.until_event("Unresolved", &space.0).await;
    assert_eq!(rival.kubectl("get secrets -o name").await, "");

    space
        .apply(&[asking(&gateway(&https("all", &format!("*.{zone}"), "all"), ""))])
        .await;
    until_listener_says(
        &space,
        "gateway/edge",
        "all",
        "OrderFailed",
        "Secret portico-system/tsig does not exist",
    )
    .await;
    system.apply(&[opaque("tsig", &tsig_key())]).await;
    let secure = SocketAddr::new(space.address().await, 443);
    serves(&root, secure, &format!("https://any.{zone}/"), "404").await;
    system.kubectl("delete secret tsig").await;
    upgrade("").await;
}

#[tokio::test]
#[ignore = "long"]
async fn a_proof_that_one_namespace_earned_is_of_no_use_to_another() {
    bind_account().await;
    upgrade("--set acme.selfCheck=false").await;
    let first = Space::new("issued").await;
    let second = Space::new("issued").await;
    let host = format!("{}.test", first.0);
    let edge = asking(&gateway(&format!("{HTTP}, {}", https("shop", &host, "shop")), ""));
    first.apply(&[gateway(HTTP, "")]).await;
    point(&host, first.scale_proxies(1).await).await;
    first.apply(std::slice::from_ref(&edge)).await;
    until_listener_says(&first, "gateway/edge", "shop", "Issued", "").await;
    second.apply(&[edge]).await;
    until_listener_says(&second, "gateway/edge", "shop", "NotAllowed", &first.0).await;

    // The name is free now, and the CA would hand out its authorization. But DNS still leads to the first.
    first.apply(&[gateway(HTTP, "")]).await;
    until_listener_says(&second, "gateway/edge", "shop", "OrderFailed", "the CA says").await;
    assert_eq!(second.kubectl("get secrets -o name").await, "");

    point(&host, second.address().await).await;
    second.kubectl("annotate gateway edge portico.dev/retry=1").await;
    until_listener_says(&second, "gateway/edge", "shop", "Issued", "").await;
    upgrade("").await;
}

#[tokio::test]
#[ignore = "long"]
async fn thirty_tenants_get_trusted_https_on_one_account() {
    bind_account().await;
    let platform = Space::new("platform").await;
    let root = root(14002).await;
    let class = &platform.0;
    let reference = format!("{{group: portico.dev, kind: GatewayParameters, name: edge, namespace: {class}}}");
    platform
        .apply(&[
            crate::space::parameters("deployment: {shared: true, replicas: 2}"),
            spec(
                "GatewayClass",
                class,
                &format!("controllerName: portico.dev/gateway, parametersRef: {reference}"),
            ),
        ])
        .await;
    let started = Instant::now();
    let mut tenants = Vec::new();
    for _ in 0..30 {
        let tenant = Tenant::without_backend("many").await;
        tenant
            .set(&format!("issuerName: bound, gatewayClassName: {class}"))
            .await;
        tenant
            .space
            .apply(&[tenant.route("HTTPRoute", "app", &["shop"], "", "web")])
            .await;
        tenants.push(tenant);
    }
    let address = tenants[0].space.address().await;
    for tenant in &tenants {
        point(&tenant.host("shop"), address).await;
    }
    for tenant in &tenants {
        serves(
            &root,
            SocketAddr::new(address, 443),
            &format!("https://{}/", tenant.host("shop")),
            "500",
        )
        .await;
    }
    println!("thirty tenants: {:?}", started.elapsed());
    assert_eq!(logged("bound", "accounts in memory"), 1);
    for tenant in &tenants {
        tenant.space.kubectl("delete tenantgateway edge").await;
    }
    platform.kubectl(&format!("delete gatewayclass {class}")).await;
}
