//! Clusters with other CRDs than the whole experimental bundle.

use portico_testkit::manifests::*;
use serde_json::Value;

use crate::{
    kubectl::{condition, items, run, text, try_run},
    portico::controllers,
    space::{HTTP, Space, WITH_PARAMETERS, answers, app},
};

async fn install(channel: &str, plural: &str) {
    let file = format!(
        "{}/config/crd/{channel}/gateway.networking.k8s.io_{plural}.yaml",
        std::env::var("GATEWAY_API").unwrap()
    );
    try_run("kubectl apply --server-side --force-conflicts -f", &[&file], "")
        .await
        .unwrap();
    run(&format!(
        "kubectl wait crd/{plural}.gateway.networking.k8s.io --for=condition=Established"
    ))
    .await;
}

fn features(class: &Value) -> Vec<&str> {
    items(&class["status"]["supportedFeatures"])
        .iter()
        .map(|feature| text(&feature["name"]))
        .collect()
}

#[tokio::test]
async fn what_is_installed_works_and_a_later_crd_needs_no_restart() {
    let space = Space::new("crds").await;
    let all = space
        .until_condition("gatewayclass/portico", "SupportedVersion", "True/SupportedVersion")
        .await;
    assert!(features(&all).is_sorted());
    // It forbids going back from the standard channel.
    run("kubectl delete validatingadmissionpolicybinding safe-upgrades.gateway.networking.k8s.io --ignore-not-found")
        .await;
    run("kubectl delete crd tcproutes.gateway.networking.k8s.io listenersets.gateway.networking.k8s.io").await;
    for plural in ["gateways", "httproutes"] {
        install("standard", plural).await;
    }
    run("kubectl annotate --overwrite crd grpcroutes.gateway.networking.k8s.io gateway.networking.k8s.io/bundle-version=v1.4.1").await;
    crate::portico::stop_controllers().await;
    crate::portico::start_controllers().await;
    let before = controllers().await;
    let class = space
        .until_condition("gatewayclass/portico", "SupportedVersion", "False/UnsupportedVersion")
        .await;
    assert!(condition(&class, "Accepted") == "True/Accepted" && features(&class).contains(&"HTTPRoute"));
    assert!(
        !["TCPRoute", "ListenerSet", "HTTPRouteRetry"]
            .iter()
            .any(|gone| features(&class).contains(gone))
    );
    let (space, http) = Space::serving("partial", 1).await;

    install("standard", "tcproutes").await;
    let listeners = format!("{HTTP}, {{name: tcp, protocol: TCP, port: 9000}}");
    space
        .apply(&[
            gateway(&listeners, WITH_PARAMETERS),
            app("web").replace("HTTPRoute", "TCPRoute"),
        ])
        .await;
    space.wait_live("tcproute/app", "2m").await.unwrap();
    answers((http.ip(), 9000).into(), "web").await;

    for plural in ["gateways", "httproutes", "grpcroutes", "tcproutes", "listenersets"] {
        install("experimental", plural).await;
    }
    space
        .until("gatewayclass/portico", |class| {
            features(class) == features(&all) && condition(class, "SupportedVersion").starts_with("True")
        })
        .await;
    assert_eq!(controllers().await, before);
}
