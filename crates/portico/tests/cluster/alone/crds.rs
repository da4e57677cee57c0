//! Clusters with other CRDs than the whole experimental bundle.

use portico_testkit::{
    client::{Client, get},
    load::Load,
    manifests::*,
};
use serde_json::Value;

use crate::{
    kubectl::{condition, eventually, items, run, text, try_run},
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

/// `variable` names the folder of a release of Gateway API.
async fn install_bundle(variable: &str) {
    let folder = format!("{}/config/crd/experimental", std::env::var(variable).unwrap());
    let apply = "kubectl apply --server-side --force-conflicts -k";
    try_run(apply, &[&folder], "").await.unwrap();
}

#[tokio::test]
async fn the_previous_release_works_and_is_upgraded_in_place_with_no_failed_request() {
    // It forbids going back to an older release.
    run("kubectl delete validatingadmissionpolicybinding safe-upgrades.gateway.networking.k8s.io --ignore-not-found")
        .await;
    run("kubectl delete crd xtelemetrypolicies.gateway.networking.x-k8s.io").await;
    install_bundle("PREVIOUS_GATEWAY_API").await;
    let (space, address) = Space::serving("upgrade", 1).await;
    let has_feature = async |feature: &str| {
        let is_it = |class: &Value| {
            features(class).contains(&feature) && condition(class, "SupportedVersion").starts_with("True")
        };
        space.until("gatewayclass/portico", is_it).await;
    };
    let with_session =
        |fields: &str| http_route("app", &format!("{{{}, sessionPersistence: {{{fields}}}}}", to("web")));
    let has_cookie = async |start: &str| {
        let reply = Client::http1(address).await.send(get("/")).await;
        reply.header("set-cookie").starts_with(start)
    };
    has_feature("HTTPRouteRetry").await;
    space.apply_live(with_session("sessionName: old")).await;
    assert!(has_cookie("old=").await);

    let load = Load::start(address);
    load.wait_for(100).await;
    let before = (controllers().await, space.proxies(1).await);
    install_bundle("GATEWAY_API").await;
    has_feature("HTTPRouteRetryCodes").await;
    space.apply(&[with_session("cookie: {name: new}")]).await;
    eventually("the new spelling is served", async || has_cookie("new=").await).await;
    load.finish().await;
    assert_eq!((controllers().await, space.proxies(1).await), before);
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
        !["TCPRoute", "ListenerSet", "GatewayListenerFilters"]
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
