//! What the chart makes of its values. These need Helm, and touch no cluster.

use serde_json::Value;

use crate::{kubectl::try_run, portico::in_project};

async fn render(flags: &str, values: &str) -> Result<String, String> {
    try_run(
        &format!("helm template portico --values=- {flags}"),
        &[&in_project("charts/portico")],
        values,
    )
    .await
}

async fn controller_pod(flags: &str, values: &str) -> Value {
    let text = render(&format!("--show-only=templates/controller.yaml {flags}"), values)
        .await
        .unwrap();
    let objects = serde_saphyr::from_multiple::<Value>(&text).unwrap();
    let deployment = objects.iter().find(|object| object["kind"] == "Deployment").unwrap();
    deployment["spec"]["template"]["spec"].clone()
}

#[tokio::test]
async fn a_wrong_value_fails_and_is_named() {
    for (values, name) in [
        ("controler: {replicas: 1}", "controler"),
        ("controller: {logLevel: warning}", "logLevel"),
        ("image: {pullPolicy: always}", "pullPolicy"),
        ("mesh: {enabled: 'false'}", "enabled"),
        ("mesh: {serviceCIDRs: [10.96.0.0]}", "serviceCIDRs"),
        (
            "allowedExternalHosts: ['https://id.example.com']",
            "allowedExternalHosts",
        ),
        (
            "gatewayClass: {parameters: {deployment: {hostnetwork: true}}}",
            "deployment.hostnetwork",
        ),
        (
            "gatewayClass: {parameters: {service: {nodePorts: [{prot: 80}]}}}",
            "nodePorts[0].prot",
        ),
        ("httpsProxy: socks5://proxy", "httpsProxy"),
        ("acme: {issuers: {own: {url: 'https://ca.test'}}}", "url"),
    ] {
        let error = render("", values).await.unwrap_err();
        assert!(error.contains("schema") && error.contains(name), "{values}: {error}");
    }
}

#[tokio::test]
async fn the_console_gets_no_route_without_a_login() {
    let with = |route: &str| format!("console: {{enabled: true, route: {{{route}}}}}");
    let place = "hostname: console.test, parentRef: {name: edge}";
    for (route, words) in [
        (place.into(), "needs oidc"),
        (format!("{place}, login: {{rateLimit: {{requests: 1}}}}"), "needs oidc"),
        (format!("{place}, login: {{oidc: {{isuer: a}}}}"), "oidc.isuer"),
        ("login: {apiKey: {header: a}}".into(), "needs a hostname"),
    ] {
        let error = render("", &with(&route)).await.unwrap_err();
        assert!(error.contains(words), "{route}: {error}");
    }
}

#[tokio::test]
async fn untidy_values_that_have_always_worked_still_do() {
    let values =
        "{image: {tag: 20261226}, controller: {replicas: '3', logLevel: DEBUG, resources: null}, global: {a: b}}";
    let pod = controller_pod("", values).await;
    assert_eq!(pod["containers"][0]["image"], "localhost/portico:20261226");
    let emptied =
        "{controller: {tolerations: '', nodeSelector: []}, image: {pullSecrets: {}}, mesh: {enabled: 'true'}}";
    assert!(controller_pod("", emptied).await.to_string().contains("--mesh"));
}

#[tokio::test]
async fn helm_keeps_a_class_whose_deletion_would_stop_all_traffic() {
    for (shared, kept) in [(true, 2), (false, 0)] {
        let values = format!("gatewayClass: {{parameters: {{deployment: {{shared: {shared}}}}}}}");
        let text = render("", &values).await.unwrap();
        assert_eq!(text.matches("resource-policy: keep").count(), kept);
    }
}

#[tokio::test]
async fn the_same_values_give_the_same_text() {
    let values = "{mesh: {enabled: true}, networkPolicy: {enabled: true}, functions: {builds: {enabled: true}}}";
    let text = render("--include-crds", values).await.unwrap();
    assert_eq!(text, render("--include-crds", values).await.unwrap());
    let policy = render("--show-only=templates/networkpolicy.yaml", values)
        .await
        .unwrap();
    try_run("kubectl create --dry-run=server -f -", &[], &policy)
        .await
        .unwrap();
}

#[tokio::test]
async fn on_openshift_no_pod_names_a_user() {
    let openshift = "--api-versions=security.openshift.io/v1";
    for (flags, values, is_assigned) in [
        ("", "{}", false),
        ("", "openShift: true", true),
        (openshift, "{}", true),
        (openshift, "openShift: null", true),
        (openshift, "openShift: false", false),
    ] {
        let pod = controller_pod(flags, values).await;
        assert_eq!(
            pod["securityContext"]["runAsUser"].is_null(),
            is_assigned,
            "{flags} {values}"
        );
        assert_eq!(pod.to_string().contains("--assigned-users"), is_assigned);
    }
}
