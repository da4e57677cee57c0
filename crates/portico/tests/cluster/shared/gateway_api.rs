//! The parts of Gateway API that need a cluster, and that its conformance suite has no test for.

use std::net::SocketAddr;

use portico_testkit::{
    client::{Client, get},
    manifests::*,
    pki::Ca,
};
use serde_json::json;

use crate::{
    kubectl::{eventually, text},
    space::{HTTP, Space, WITH_PARAMETERS, answers, app, backend},
};

#[tokio::test]
async fn an_xbackend_selects_pods_by_their_labels() {
    let (space, address) = Space::serving("xbackend", 1).await;
    let selecting = |app: &str| {
        let fields = format!(
            "type: EndpointSelector, port: {{number: 8080}}, endpointSelector: {{matchLabels: {{app: {app}}}}}"
        );
        experimental("XBackend", "pods", &fields)
    };
    let rule = "{backendRefs: [{group: gateway.networking.x-k8s.io, kind: XBackend, name: pods}]}";
    space
        .apply(&[backend("next", 1), selecting("next"), http_route("app", rule)])
        .await;
    answers(address, "next").await;
    space.apply(&[selecting("web")]).await;
    answers(address, "web").await;
    space.apply(&[selecting("none")]).await;
    answers(address, "503").await;
}

#[tokio::test]
async fn a_gateway_with_cluster_routability_gets_no_load_balancer() {
    let space = Space::new("routability").await;
    let edge = gateway(HTTP, "addresses: [{routability: Cluster}]");
    space.apply(&[edge, app("web"), backend("web", 1)]).await;
    let address = space.address().await;
    let service = space.get("service/edge-portico").await;
    assert_eq!(service["spec"]["type"], "ClusterIP");
    assert_eq!(text(&service["spec"]["clusterIP"]), address.to_string());
    let reported = &space.get("gateway/edge").await["status"]["addresses"];
    assert_eq!(reported[0]["routability"], "Cluster");
    answers(SocketAddr::new(address, 80), "web").await;

    let mistyped = gateway(HTTP, "addresses: [{routability: Cluster, value: 10.69.0.9}]");
    space.apply(&[mistyped]).await;
    space
        .until_condition("gateway/edge", "Programmed", "False/NoResources")
        .await;
    assert_eq!(
        space.get("service/edge-portico").await["metadata"]["uid"],
        service["metadata"]["uid"]
    );
}

#[tokio::test]
async fn status_shows_a_failing_health_check_and_misspelt_names() {
    let (space, _) = Space::serving("unseen", 1).await;
    let check = "healthCheck: {http: {expectedStatuses: [418]}, interval: 1s}";
    let classless = spec(
        "Gateway",
        "other",
        &format!("gatewayClassName: protico, listeners: [{HTTP}]"),
    );
    let astray = app("web").replace("parentRefs: [", "parentRefs: [{name: egde}, ");
    space
        .apply(&[policy("BackendPolicy", "web", "Service/web", check), classless, astray])
        .await;
    space.until_status_says("fails its BackendPolicy's health check").await;
    space.until_status_says("egde does not exist; did you mean").await;
    space
        .until_status_says("GatewayClass protico does not exist; did you mean portico?")
        .await;
}

#[tokio::test]
async fn a_cluster_trust_bundle_vouches_for_clients() {
    let (space, http) = Space::serving("bundle", 1).await;
    let ca = Ca::new("test");
    let spec = format!("spec: {}", json!({"trustBundle": ca.pem()}));
    let bundle = object("certificates.k8s.io/v1beta1", "ClusterTrustBundle", &space.0, &spec);
    let reference = format!(
        "{{group: certificates.k8s.io, kind: ClusterTrustBundle, name: {}}}",
        space.0
    );
    let tls = format!("tls: {{frontend: {{default: {{validation: {{caCertificateRefs: [{reference}]}}}}}}}}");
    let https = "{name: https, protocol: HTTPS, port: 443, tls: {certificateRefs: [{name: cert}]}}";
    let edge = gateway(&format!("{HTTP}, {https}"), &format!("{WITH_PARAMETERS}, {tls}"));
    space
        .apply(&[bundle, secret("cert", &ca.issue(&["a.test"])), edge])
        .await;

    let is_served = async |issuer: &Ca| {
        let config = ca.client(Some(&issuer.issue(&["client.test"])));
        let Ok(mut client) = Client::https(SocketAddr::new(http.ip(), 443), "a.test", config, false).await else {
            return false;
        };
        let request = get("a.test/");
        let reply = client.try_send(request, Default::default()).await;
        reply.is_ok_and(|reply| reply.outcome() == "web")
    };
    eventually("its clients are served", async || is_served(&ca).await).await;
    assert!(!is_served(&Ca::new("other")).await);
    space.kubectl(&format!("delete clustertrustbundle/{}", space.0)).await;
    eventually("nobody is served", async || !is_served(&ca).await).await;
}
