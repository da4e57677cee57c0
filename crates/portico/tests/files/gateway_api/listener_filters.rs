//! The filters that a listener runs before routing.

use portico_testkit::{backend::Backend, client::get, manifests::*};

use crate::harness::{Portico, by_path};

const AUTH: &str = "{type: ExternalAuth, externalAuth: {protocol: HTTP, backendRef: {name: auth, port: 80},
    http: {allowedHeaders: [x-status], allowedResponseHeaders: [x-backend]}}}";
const POLICY: &str = "{type: ExtensionRef, extensionRef: {group: portico.dev, kind: FilterPolicy, name: guard}}";

fn filtering(filter: &str) -> String {
    let listener = format!("{{name: http, protocol: HTTP, port: $PORT, filters: {{requests: [{filter}]}}}}");
    gateway(&listener, "")
}

#[tokio::test]
async fn an_auth_server_decides_before_routing_and_its_headers_can_be_matched() {
    let auth = Backend::start("auth").await;
    let web = Backend::start("web").await;
    let rule = format!(
        "{{matches: [{{headers: [{{name: x-backend, value: auth}}]}}], {}}}",
        to("web")
    );
    let portico = Portico::start(&[
        filtering(AUTH),
        route("HTTPRoute", "app", &format!("hostnames: [app.test], rules: [{rule}]")),
        service("auth", &[auth.address]),
        service("web", &[web.address]),
    ])
    .await;
    let mut client = portico.client().await;
    assert_eq!(client.send(get("app.test/")).await.outcome(), "web");
    assert_eq!(client.send(get("other.test/")).await.outcome(), "404");
    for host in ["app.test", "other.test"] {
        let refused = client.send(get(&format!("{host}/")).header("x-status", 401)).await;
        assert_eq!(refused.status, 401, "{host}");
    }
    assert_eq!(web.hits(), 1);
}

#[tokio::test]
async fn a_filter_that_cannot_run_closes_its_listener() {
    let web = Backend::start("web").await;
    let rest = by_path("web", "") + &service("web", &[web.address]);
    let mut portico = Portico::start(&[filtering(POLICY), rest.clone()]).await;
    portico.has_said("FilterPolicy default/guard does not exist").await;
    assert_eq!(portico.client().await.outcome("/web").await, "500");

    portico.edit(&[filtering(AUTH), rest.clone()]).await;
    portico.has_said("Service default/auth does not exist").await;
    assert_eq!(portico.client().await.outcome("/web").await, "500");

    let guard = |fields| policy("FilterPolicy", "guard", "", fields);
    let denying = guard("ipAccess: {deny: [127.0.0.0/8]}");
    portico.edit(&[filtering(POLICY), denying, rest.clone()]).await;
    assert_eq!(portico.client().await.outcome("/nowhere").await, "403");
    assert_eq!(web.hits(), 0);

    let allowing = guard("ipAccess: {allow: [127.0.0.0/8]}");
    portico.edit(&[filtering(POLICY), allowing, rest]).await;
    assert_eq!(portico.client().await.outcome("/web").await, "web");
}
