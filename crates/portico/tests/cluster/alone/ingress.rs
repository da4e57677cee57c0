//! The move from ingress-nginx, step by step as `docs/guides/from-ingress-nginx.md` has it.

use std::net::{IpAddr, SocketAddr};

use portico_testkit::{
    load::Load,
    manifests::{object, spec},
};
use serde_json::{Value, json};
use tokio::process::Command;

use crate::{
    kubectl::{eventually, run, text, until},
    portico::{BINARY, fetch, upgrade},
    space::{Space, backend},
};

const BESIDE: &str = "--set ingress.enabled=true --set ingress.nginx.classes={nginx}";

fn ingress(name: &str, class: &str, annotations: Value) -> String {
    let backend = json!({"service": {"name": "web", "port": {"number": 80}}});
    let paths = json!([{"path": "/", "pathType": "Prefix", "backend": backend}]);
    let manifest = json!({
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"ingressClassName": class, "rules": [{"host": format!("{name}.test"), "http": {"paths": paths}}]},
    });
    format!("---\n{manifest}\n")
}

fn published(ingress: &Value) -> &Value {
    &ingress["status"]["loadBalancer"]["ingress"][0]["ip"]
}

async fn until_answer(address: SocketAddr, target: &str, outcome: &str) {
    eventually(&format!("{target} gives {outcome}"), async || {
        fetch(address, target).await.is_some_and(|reply| reply.0 == outcome)
    })
    .await;
}

#[tokio::test]
async fn ingresses_are_served_beside_the_old_controller_and_move_to_routes_under_load() {
    upgrade(BESIDE).await;
    let space = Space::new("ingress").await;
    let shop = json!({
        "nginx.ingress.kubernetes.io/proxy-body-size": "8m",
        "nginx.ingress.kubernetes.io/enable-cors": "true",
        "nginx.ingress.kubernetes.io/affinity": "cookie",
    });
    let firewall = json!({"nginx.ingress.kubernetes.io/enable-modsecurity": "true"});
    let login = json!({"nginx.ingress.kubernetes.io/auth-url": "https://login.unlisted.invalid/check"});
    let users = json!({
        "nginx.ingress.kubernetes.io/auth-type": "basic",
        "nginx.ingress.kubernetes.io/auth-secret": "users",
    });
    let manifests = [
        backend("web", 1),
        object(
            "v1",
            "Secret",
            "users",
            "stringData: {auth: 'ada:{SHA}5en6G6MezRroT3XKqkdPOmY/BfQ='}",
        ),
        ingress("own", "portico", json!({})),
        ingress("shop", "nginx", shop),
        ingress("firewall", "nginx", firewall),
        ingress("login", "nginx", login),
        ingress("staff", "nginx", users),
        ingress("foreign", "traefik", json!({})),
    ];
    space.apply(&manifests).await;

    let own = space
        .until("ingress/own", |ingress| published(ingress).is_string())
        .await;
    let address = SocketAddr::new(text(published(&own)).parse::<IpAddr>().unwrap(), 80);
    for (target, outcome) in [
        ("own.test/", "web"),
        ("shop.test/", "web"),
        ("firewall.test/", "503"),
        ("staff.test/", "401"),
        ("foreign.test/", "404"),
    ] {
        until_answer(address, target, outcome).await;
    }
    space.until_event("Closed", "enable-modsecurity").await;
    until(&format!("events -n {}", space.0), |events| {
        events
            .iter()
            .any(|event| text(&event["message"]).contains("allowedExternalHosts"))
    })
    .await;
    let (refusal, _) = fetch(address, "login.test/").await.unwrap();
    assert!(refusal.starts_with("50"), "{refusal}");
    assert!(published(&space.get("ingress/shop").await).is_null());
    space.until_status_says("enable-modsecurity").await;

    // Someone who may read no Secret is not told that a working login is broken.
    let visitor = space.visitor().await;
    let binding = format!("clusterrolebinding {}", space.0);
    run(&format!(
        "kubectl create {binding} --clusterrole=portico-view --user=visitor-{}",
        space.0
    ))
    .await;
    eventually("the role is in force", async || {
        let mut status = Command::new(BINARY);
        status
            .args(["status", "-n", &space.0])
            .env("KUBECONFIG", visitor.path());
        let output = String::from_utf8(status.output().await.unwrap().stdout).unwrap();
        output.contains("not checked, because Secret") && output.contains("staff.test (Exact)")
    })
    .await;
    run(&format!("kubectl delete {binding}")).await;

    // The listener has only the fallback certificate.
    let parent = "{name: ingress, namespace: portico-system, sectionName: https}";
    let fields = format!("parentRefs: [{parent}], hostnames: [secure.test]");
    space.apply(&[spec("HTTPRoute", "secure", &fields)]).await;
    space.wait_live("httproute/secure", "1m").await.unwrap();

    let ip = address.ip().to_string();
    // Its certificate is the fallback, which no client trusts.
    let own_words = [
        ("shop.example.com", "shop.test"),
        ("ADDRESS", &ip),
        ("curl ", "curl --insecure "),
    ];
    let guide = space.guide("from-ingress-nginx", &own_words).await;
    guide.run("portico migrate > ").await;
    assert!(guide.try_script("cat routes.yaml").await.unwrap().contains("Closed"));
    assert!(guide.run("get gateway ingress").await.contains(&ip));
    assert!(guide.run("--resolve").await.contains("\"web\""));
    let explanation = guide.run("portico explain").await;
    assert!(explanation.contains("enable-cors"), "{explanation}");
    assert!(guide.run("portico status").await.contains("enable-modsecurity"));

    let mut load = Load::default();
    load.add_for("shop.test/", address, None);
    upgrade(&format!("{BESIDE} --set ingress.nginx.publishStatus=true")).await;
    space
        .until("ingress/shop", |ingress| published(ingress) == published(&own))
        .await;
    assert!(published(&space.get("ingress/foreign").await).is_null());

    guide.write(
        "manifests/shop.yaml",
        &space.kubectl("get ingress/shop service/web -o yaml").await,
    );
    for command in [
        "manifests/ > routes.yaml",
        "portico diff",
        "--host",
        "kubectl apply",
        "portico wait",
        "delete ingress",
    ] {
        guide.run(command).await;
    }
    guide.finish();
    // Changes arrive in order, so once this one is served, so is the deletion.
    space.apply(&[ingress("later", "nginx", json!({}))]).await;
    until_answer(address, "later.test/", "web").await;
    load.wait_for_each(50).await;
    load.finish().await;

    upgrade("").await;
    // The file has the Gateway too, which Helm keeps.
    guide.try_script("kubectl delete -f shop.yaml").await.unwrap();
}
