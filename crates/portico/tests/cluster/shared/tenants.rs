//! Tenants' traffic, with certificates from an ACME server that really validates.

use std::{net::SocketAddr, time::Instant};

use portico_testkit::{backend::Backend, manifests::*, pki::Ca};
use serde_json::json;

use crate::{
    kubectl::{condition, eventually, items, run, text},
    portico::{fetch, leader},
    space::{Space, backend},
    tenant::{TENANT, Tenant, claim, curl, dns01, point, root, serves},
};

#[tokio::test]
async fn a_route_alone_gives_https_and_a_second_claim_gets_nothing() {
    let tenant = Tenant::new("acme").await;
    let other = Space::new("rival").await;
    let root = root(14000).await;
    let space = &tenant.space;
    let shop = tenant.host("shop");
    // Its route is the older one, and it will add the hostname later.
    other
        .apply(&[
            backend("rival", 1),
            tenant.route("HTTPRoute", "app", &["*"], "sectionName: http", "rival"),
        ])
        .await;
    let child = Space::new("below").await;
    child.label(json!({"portico.dev/apex": tenant.host("below")})).await;
    let attachment = async |member: &Space| {
        let namespace = member.get(&format!("namespace/{}", member.0)).await;
        namespace["metadata"]["labels"]["portico.dev/gateway"].clone()
    };
    tenant
        .set(&format!("attachedNamespaces: [{}, {}, later]", other.0, child.0))
        .await;
    space
        .until_event("ReconcileError", "has not agreed to be attached")
        .await;
    assert_eq!(
        [attachment(&other).await, attachment(&child).await],
        [json!(null), json!(space.0)]
    );
    other.label(json!({"portico.dev/gateway": space.0})).await;
    let address = tenant.publish(3).await;
    let [http, https] = [80, 443].map(|port| SocketAddr::new(address, port));
    // The Gateway's own access rules hold up no challenge.
    space
        .apply(&[policy(
            "FilterPolicy",
            "closed",
            "Gateway/edge#http",
            "ipAccess: {allow: [192.0.2.0/24]}",
        )])
        .await;
    point(&tenant.host("astray"), "10.244.0.1".parse().unwrap()).await;

    let started = Instant::now();
    space
        .apply(&[tenant
            .route("HTTPRoute", "app", &["shop", "astray"], "", "web")
            .replace("rules: [{", "rules: [{matches: [{path: {value: /a}}], ")])
        .await;
    serves(&root, https, &format!("https://{shop}/a"), "200 web").await;
    println!("from a route to trusted HTTPS: {:?}", started.elapsed());
    space.kubectl("delete filterpolicy closed").await;
    serves(
        &root,
        http,
        &format!("http://{shop}/a?b"),
        &format!("301 https://{shop}/a?b"),
    )
    .await;
    let status = space
        .until(TENANT, |tenant| {
            tenant["status"]["certificates"][0]["lastError"].is_string()
        })
        .await["status"]
        .take();
    assert!(
        text(&status["certificates"][0]["lastError"]).contains("astray"),
        "{status:#}"
    );
    assert!(
        status["certificates"][1]["notAfter"].is_string() && status["certificates"][1]["ready"] == true,
        "{status:#}"
    );
    tenant.until_ready("False/ListenersNotReady").await;
    space.until_status_says("resolves to 10.244.0.1, and port 80").await;
    let secret = text(&status["certificates"][1]["name"]);
    let series = format!(
        "controller_certificate_expiry_timestamp_seconds{{tenant_namespace=\"{}\",tenant=\"edge\",secret=\"{secret}\"}}",
        space.0
    );
    assert!(leader().await.metric(&series).await > Some(0));

    other
        .apply(&[
            tenant.route("HTTPRoute", "app", &["shop"], "", "rival"),
            tenant.route("HTTPRoute", "wide", &["*"], "", "rival"),
        ])
        .await;
    other
        .apply(&[
            tenant.route("HTTPRoute", "any", &[], "", "rival"),
            tenant.route("HTTPRoute", "clear", &["shop"], "sectionName: http", "rival"),
        ])
        .await;
    other
        .until("httproute/app", |route| {
            claim(route) == "False/HostnameConflict" && condition(route, "Accepted") == "False/HostnameConflict"
        })
        .await;
    other.wait_live("httproute/any", "2m").await.unwrap();
    assert_eq!(curl(&root, https, &format!("https://{shop}/b")).await, "404");
    assert!(curl(&root, http, &format!("http://{shop}/b")).await.starts_with("301"));
    assert_eq!(items(&space.get(TENANT).await["status"]["certificates"]).len(), 2);

    // Another ACME client's tokens reach its route, on every proxy.
    let token = "/.well-known/acme-challenge/theirs";
    let solver = tenant.route("HTTPRoute", "solver", &["shop"], "", "web").replace(
        "rules: [{",
        &format!("rules: [{{matches: [{{path: {{type: Exact, value: {token}}}}}], "),
    );
    space.apply(&[solver]).await;
    space.wait_live("httproute/solver", "2m").await.unwrap();
    for proxy in space.proxies(3).await {
        assert_eq!(
            fetch((proxy.ip, 80).into(), &format!("{shop}{token}")).await.unwrap().0,
            "web"
        );
    }

    // With its last claim, a hostname passes on, and what nobody claims goes.
    space.kubectl("delete httproute app").await;
    serves(&root, https, &format!("https://{shop}/b"), "200 rival").await;
    tenant.until_ready("True/Reconciled").await;
    space.kubectl(&format!("delete {TENANT}")).await;
    space.until_gone(&format!("secret/{secret}")).await;
    // Only the label that the controller alone had set goes.
    assert_eq!(
        [attachment(&other).await, attachment(&child).await],
        [json!(space.0), json!(null)]
    );
}

#[tokio::test]
async fn a_wildcard_comes_through_dns_and_passthrough_works_beside_it() {
    let tenant = Tenant::new("wild").await;
    let child = Space::new("child").await;
    let root = root(14000).await;
    let space = &tenant.space;
    let ca = Ca::new("test");
    let (mode, objects) = dns01("100ms");
    let hostnames = [tenant.host("api"), tenant.host("db")];
    let secure = Backend::start_on(
        "secure",
        "10.244.0.1:0",
        Some(ca.issue(&[&hostnames[0], &hostnames[1]]).server(None)),
    )
    .await;
    child
        .label(json!({"portico.dev/apex": tenant.host("eu"), "portico.dev/gateway": space.0}))
        .await;
    child
        .apply(&[
            backend("child", 1),
            tenant.route("HTTPRoute", "app", &["shop.eu"], "", "child"),
        ])
        .await;
    let routes = [
        tenant.route("HTTPRoute", "app", &["*"], "", "web"),
        tenant.route("TLSRoute", "app", &["api", "db"], "", "secure"),
    ];
    space
        .apply(&[objects, service("secure", &[secure.address]), routes.concat()])
        .await;
    let passthrough = format!(
        "tlsPassthroughServices: [api], tlsPassthroughListeners: [{{name: db, port: 5432, hostname: {}}}]",
        hostnames[1]
    );
    let started = Instant::now();
    tenant.set(&format!("{mode}, {passthrough}")).await;
    let address = tenant.publish(3).await;
    let [https, db] = [443, 5432].map(|port| SocketAddr::new(address, port));
    serves(&root, https, &format!("https://{}/", tenant.host("any")), "200 web").await;
    println!("from a TenantGateway to a trusted wildcard: {:?}", started.elapsed());
    serves(
        &root,
        https,
        &format!("https://{}/", tenant.host("shop.eu")),
        "200 child",
    )
    .await;
    serves(&ca.pem(), https, &format!("https://{}/", hostnames[0]), "200 secure").await;
    serves(&ca.pem(), db, &format!("https://{}/", hostnames[1]), "200 secure").await;
    assert_eq!(
        curl(&root, https, &format!("https://{}/", hostnames[1])).await,
        "200 web"
    );
    tenant.until_ready("True/Reconciled").await;
    let query = format!("kdig +short -p 5353 @10.244.0.1 TXT {}", tenant.host("_acme-challenge"));
    eventually("the records are gone", async || run(&query).await.is_empty()).await;

    // Each change of mode removes what the last one needed, and never the supplied Secret.
    space.apply(&[secret("bought", &ca.issue(&[&tenant.host("*")]))]).await;
    tenant
        .set("certMode: existingSecret, wildcardSecretRef: {name: bought}")
        .await;
    serves(&ca.pem(), https, &format!("https://{}/", tenant.host("any")), "200 web").await;
    space.until_gone("secret/edge-gateway-tls").await;
    let status = space
        .until(TENANT, |tenant| {
            tenant["status"]["listeners"][1]["reason"] == "CertificateNotReady"
        })
        .await["status"]
        .take();
    assert!(text(&status["certificates"][0]["message"]).contains("does not cover"));
    tenant.set("certMode: edge").await;
    serves(
        &root,
        (address, 80).into(),
        &format!("http://{}/", tenant.host("any")),
        "200 web",
    )
    .await;
    space.until_gone("httproute/edge-http-redirect").await;
    space.kubectl(&format!("delete {TENANT}")).await;
    space.until_gone("gateway/edge").await;
    assert!(space.get("secret/bought").await["metadata"]["ownerReferences"].is_null());
    assert_eq!(
        child.get(&format!("namespace/{}", child.0)).await["metadata"]["labels"]["portico.dev/gateway"],
        *space.0
    );
}
