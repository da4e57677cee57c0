//! Each reason of a tenant's `Ready`, and what admission refuses.

use portico_testkit::manifests::*;
use serde_json::{Value, json};

use crate::{
    kubectl::{condition, eventually, run, text, try_run},
    space::{HTTP, Space},
    tenant::{TENANT, Tenant, claim, dns01},
};

/// The test plays the controller of another class.
async fn report(space: &Space, what: &str, status: Value) {
    let patch = json!({"status": status}).to_string();
    try_run(
        &format!(
            "kubectl -n {} patch {what} --subresource=status --type=merge -p",
            space.0
        ),
        &[&patch],
        "",
    )
    .await
    .unwrap();
}

#[tokio::test]
async fn ready_follows_another_class_through_each_reason() {
    let tenant = Tenant::new("reasons").await;
    let space = &tenant.space;
    let class = format!("gatewayclass/{}", tenant.space.0);
    let fails_with = async |words: &str| {
        space
            .until(TENANT, |t| {
                condition(t, "Ready") == "False/ReconcileError"
                    && text(&t["status"]["conditions"][0]["message"]).contains(words)
            })
            .await
    };
    space.apply(&[gateway(HTTP, "").replace("portico", "theirs")]).await;
    tenant.set("").await;
    fails_with("belongs to someone else").await;
    assert_eq!(space.get("gateway/edge").await["metadata"]["generation"], 1);
    let on_class = format!("gatewayClassName: {}", space.0);
    tenant.set(&on_class).await;
    space.kubectl("delete gateway edge").await;
    fails_with("only a class of Portico's answers HTTP-01").await;
    tenant
        .set(&format!(
            "{on_class}, {}",
            dns01("0s").0.replace("dns:80", "192.0.2.1:53")
        ))
        .await;
    fails_with("allowedExternalHosts does not list it").await;

    let fields = format!("{on_class}, issuerRef: {{name: corp, kind: ClusterIssuer}}, tlsPassthroughServices: [api]");
    space
        .apply(&[tenant.route("HTTPRoute", "app", &["shop"], "", "web")])
        .await;
    tenant.set(&fields).await;
    fails_with("no CRD for this kind").await;
    space.apply(&[any_crd("cert-manager.io", "v1", "Certificate")]).await;
    // A missing class is not judged, and neither is one that lists no features.
    let status = tenant.until_ready("False/GatewayNotAccepted").await["status"].take();
    assert_eq!(status["listeners"][0]["reason"], "Pending");
    let name = text(&status["certificates"][0]["name"]);
    let rendered = json!({"secretName": name, "dnsNames": [tenant.host("shop")], "issuerRef": {"name": "corp", "kind": "ClusterIssuer"}});
    assert_eq!(space.get(&format!("certificate/{name}")).await["spec"], rendered);
    space
        .until("httproute/app", |route| claim(route) == "True/Accepted")
        .await;
    space
        .apply(&[spec("GatewayClass", &space.0, "controllerName: example.test/other")])
        .await;
    report(space, &class, json!({"supportedFeatures": [{"name": "HTTPRoute"}]})).await;
    tenant.until_ready("False/GatewayClassUnsupported").await;
    report(space, &class, json!({"supportedFeatures": []})).await;
    tenant.until_ready("False/GatewayNotAccepted").await;

    space.kubectl("delete httproute app").await;
    space.until_gone(&format!("certificate/{name}")).await;
    let generation = space.get("gateway/edge").await["metadata"]["generation"].take();
    let conditions = |holding: usize| -> Value {
        let one = |(at, kind)| json!({"type": kind, "status": if at < holding { "True" } else { "False" }, "reason": "Test", "message": "", "observedGeneration": generation, "lastTransitionTime": "2026-01-01T00:00:00Z"});
        ["Accepted", "Programmed"].into_iter().enumerate().map(one).collect()
    };
    for (own, listeners, expected, reason) in [
        (1, 0, "False/GatewayNotProgrammed", json!("NotAccepted")),
        (2, 1, "False/ListenersNotReady", json!("NotProgrammed")),
        (2, 2, "True/Reconciled", Value::Null),
    ] {
        let entries = ["http", "tls-api"].map(|name| json!({"name": name, "attachedRoutes": 0, "supportedKinds": [], "conditions": conditions(listeners)}));
        report(
            space,
            "gateway/edge",
            json!({"conditions": conditions(own), "listeners": entries}),
        )
        .await;
        assert_eq!(
            tenant.until_ready(expected).await["status"]["listeners"][1]["reason"],
            reason
        );
    }
    // Drift is undone, and what was said of an older generation does not count.
    space
        .patch("gateway/edge", json!({"spec": {"gatewayClassName": "drifted"}}))
        .await;
    tenant.until_ready("False/GatewayNotAccepted").await;
    space
        .until("gateway/edge", |gateway| {
            gateway["spec"]["gatewayClassName"] == *space.0
        })
        .await;

    let foreign = Tenant::new("foreign").await;
    tenant
        .set(&format!("{fields}, attachedNamespaces: [{}]", foreign.space.0))
        .await;
    fails_with("is not at or below").await;
    assert!(
        space.get(&format!("namespace/{}", foreign.space.0)).await["metadata"]["labels"]["portico.dev/gateway"]
            .is_null()
    );
    space.label(json!({"portico.dev/apex": null})).await;
    fails_with("no domain is delegated").await;
    space.kubectl(&format!("delete {TENANT} {class}")).await;
}

#[tokio::test]
async fn admission_keeps_a_tenant_within_its_apex() {
    let tenant = Tenant::new("admission").await;
    let namespace = &tenant.space.0;
    let apex = &tenant.apex;
    let verdict = async |manifest: &str| {
        try_run(
            &format!("kubectl -n {namespace} create --dry-run=server -f -"),
            &[],
            manifest,
        )
        .await
    };
    let outside = route("HTTPRoute", "app", &format!("hostnames: [not{apex}]"));
    eventually("the policy is in force", async || verdict(&outside).await.is_err()).await;
    let ingress = |fields: &str| object("networking.k8s.io/v1", "Ingress", "app", &format!("spec: {{{fields}}}"));
    let with = |fields: &str| own("TenantGateway", "edge", &format!("apex: {apex}, {fields}"));
    for (manifest, words) in [
        (outside.clone(), "at or below"),
        (route("GRPCRoute", "app", ""), "at or below"),
        (route("HTTPRoute", "app", "hostnames: []"), "must list its hostnames"),
        (
            gateway("{name: a, protocol: HTTP, port: 80, hostname: '*.test'}", ""),
            "at or below",
        ),
        (ingress("rules: [{host: else.test}]"), "at or below"),
        (
            ingress("defaultBackend: {service: {name: web, port: {number: 80}}}"),
            "default backend",
        ),
        (own("TenantGateway", "edge", "apex: else.test"), "at or below"),
        (own("TenantGateway", "edge", "apex: UPPER.test"), "should match"),
        (with("certMode: existingSecret"), "needs wildcardSecretRef"),
        (
            with(&format!(
                "tlsPassthroughListeners: [{{name: a, port: 443, hostname: {apex}}}]"
            )),
            "port of its own",
        ),
        (
            with("tlsPassthroughListeners: [{name: a, port: 1, hostname: else.test}]"),
            "at or below",
        ),
    ] {
        assert!(
            verdict(&manifest).await.is_err_and(|error| error.contains(words)),
            "{manifest}: {:?}",
            verdict(&manifest).await
        );
    }
    for manifest in [
        tenant.route("HTTPRoute", "app", &["*"], "", "web"),
        gateway(HTTP, ""),
        mesh_route("HTTPRoute", "app", "web", "{}"),
    ] {
        verdict(&manifest).await.unwrap();
    }

    run(&format!(
        "kubectl create clusterrole {namespace} --verb=get,patch --resource=namespaces"
    ))
    .await;
    run(&format!(
        "kubectl create clusterrolebinding {namespace} --clusterrole={namespace} --user={namespace}"
    ))
    .await;
    let label = async |label: &str| {
        try_run(
            &format!("kubectl --as={namespace} label --overwrite namespace {namespace} {label}"),
            &[],
            "",
        )
        .await
    };
    eventually("the user may label namespaces", async || {
        label("team=red").await.is_ok()
    })
    .await;
    for change in [
        "portico.dev/apex=test",
        "portico.dev/apex-",
        "portico.dev/gateway=other",
    ] {
        assert!(label(change).await.unwrap_err().contains("delegate"));
    }
}
