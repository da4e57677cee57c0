//! The annotation `portico.dev/issuer`, against a CA that binds accounts, refuses good nonces and reuses authorizations.

use std::net::SocketAddr;

use portico_testkit::{manifests::*, pki::Ca};
use serde_json::json;

use crate::{
    issuer::{asking, bind_account, https, until_listener_says},
    kubectl::text,
    space::{HTTP, Space, app, backend},
    tenant::{point, root, serves},
};

#[tokio::test]
async fn a_gateway_and_a_listener_set_get_certificates_and_no_other_namespace_gets_theirs() {
    bind_account().await;
    let space = Space::new("issued").await;
    let guest = Space::new("issued").await;
    let root = root(14002).await;
    let host = |label: &str| format!("{label}.{}.test", space.0);
    let bought = Ca::new("bought").issue(&["elsewhere.test"]);
    let listeners = [
        HTTP.into(),
        https("shop", &host("shop"), "shop"),
        https("wild", &host("*.wild"), "wild"),
        https("bought", &host("bought"), "bought"),
    ];
    let edge = asking(&gateway(
        &listeners.join(", "),
        "allowedListeners: {namespaces: {from: All}}",
    ));
    space
        .apply(&[secret("bought", &bought), edge.clone(), app("web"), backend("web", 1)])
        .await;
    let address = space.scale_proxies(2).await;
    let secure = SocketAddr::new(address, 443);

    until_listener_says(&space, "gateway/edge", "shop", "DNSNotReady", "resolves to no address").await;
    point(&host("shop"), "169.254.0.7".parse().unwrap()).await;
    space
        .until_status_says("169.254.0.7 is a loopback or link-local address")
        .await;
    point(&host("*"), address).await;
    point(&host("shop"), address).await;
    serves(&root, secure, &format!("https://{}/", host("shop")), "200 web").await;
    until_listener_says(&space, "gateway/edge", "shop", "Issued", "is valid until").await;
    until_listener_says(
        &space,
        "gateway/edge",
        "wild",
        "NotAllowed",
        "must be proved through DNS",
    )
    .await;
    until_listener_says(&space, "gateway/edge", "bought", "NotFilled", "Portico did not make it").await;
    assert!(space.get("secret/bought").await["metadata"]["annotations"].is_null());

    let listeners = [
        https("own", &host("guest"), "own"),
        https("taken", &host("shop"), "taken").replace("443", "8443"),
    ];
    let parent = format!("parentRef: {{name: edge, namespace: {}}}", space.0);
    let set = spec(
        "ListenerSet",
        "set",
        &format!("{parent}, listeners: [{}]", listeners.join(", ")),
    );
    guest.apply(&[asking(&set)]).await;
    serves(&root, secure, &format!("https://{}/", host("guest")), "404").await;
    until_listener_says(
        &guest,
        "listenerset/set",
        "taken",
        "NotAllowed",
        &format!("namespace {} has", space.0),
    )
    .await;

    // The Secret outlives its Gateway, so making that anew orders nothing.
    let before = space.get("secret/shop").await;
    space.kubectl("delete gateway edge").await;
    space.apply(&[edge]).await;
    until_listener_says(&space, "gateway/edge", "shop", "Issued", "is valid until").await;
    assert_eq!(space.get("secret/shop").await["data"], before["data"]);
    assert_eq!(text(&before["type"]), "kubernetes.io/tls");

    let outsider = Space::new("outsider").await;
    let listener = https("shop", "outsider.test", "shop");
    let manifest = annotated(
        &json!({"portico.dev/issuer": "bound"}),
        &spec("ListenerSet", "set", &format!("{parent}, listeners: [{listener}]")),
    );
    outsider.apply(&[manifest]).await;
    until_listener_says(
        &outsider,
        "listenerset/set",
        "shop",
        "NotAllowed",
        "may not use issuer bound",
    )
    .await;
}
