//! From `helm install` to traffic.

use std::net::SocketAddr;

use portico_testkit::{client::Client, load::Load, manifests::*, pki::Ca};

use crate::{
    kubectl::{eventually, items, text},
    portico::fetch,
    space::{HTTP, Space, answers, app, backend},
};

#[tokio::test]
async fn the_example_serves_and_config_changes_restart_nothing() {
    let space = Space::new("serving").await;
    let ca = Ca::new("test");
    space
        .apply(&[
            backend("web", 1),
            backend("next", 1),
            format!("---\n{}", include_str!("../../../../../examples/cluster/gateway.yaml")),
        ])
        .await;
    let [http, https] = [80, 443].map({
        let address = space.address().await;
        move |port| SocketAddr::new(address, port)
    });
    answers(http, "web").await;
    let proxies = space.proxies(1).await;
    let mut load = Load::start(http);

    let listeners =
        format!("{HTTP}, {{name: https, protocol: HTTPS, port: 443, tls: {{certificateRefs: [{{name: cert}}]}}}}");
    for round in 0..2 {
        let pair = ca.issue(&["any.test"]);
        space.apply(&[secret("cert", &pair), gateway(&listeners, "")]).await;
        let is_served = async || {
            Client::https(https, "any.test", ca.client(None), true)
                .await
                .is_ok_and(|client| client.certificate == Some(pair.der()))
        };
        eventually("the certificate is served", is_served).await;
        if round == 0 {
            load.add(https, Some(ca.client(None)));
        }
    }
    space.kubectl("rollout status deployment/next").await;
    space
        .apply_live(route(
            "HTTPRoute",
            "app",
            &format!("hostnames: [any.test], rules: [{{{}}}]", to("next")),
        ))
        .await;
    assert_eq!(fetch(http, "/").await.unwrap().0, "next");
    load.finish().await;
    assert_eq!(
        (
            space.proxies(1).await,
            &space.get("deployment/edge-portico").await["metadata"]["generation"]
        ),
        (proxies.clone(), &1.into())
    );
    assert_eq!(fetch((proxies[0].ip, 19100).into(), "/config").await.unwrap().0, "403");
}

#[tokio::test]
async fn an_external_name_is_refused_by_default() {
    let space = Space::new("external").await;
    space
        .apply(&[
            gateway(HTTP, ""),
            app("outside"),
            object(
                "v1",
                "Service",
                "outside",
                "spec: {type: ExternalName, externalName: outside.test}",
            ),
        ])
        .await;
    let route = space
        .until_condition("httproute/app", "ResolvedRefs", "False/UnsupportedValue")
        .await;
    assert!(
        items(&route["status"]["parents"][0]["conditions"])
            .iter()
            .any(|condition| text(&condition["message"]).contains("ExternalName"))
    );
    space.until_event("UnsupportedValue", "allowedExternalHosts").await;
    answers((space.address().await, 80).into(), "500").await;
}
