//! A login with a provider outside the cluster. The chart's `allowedExternalHosts` has only the node's address.

use portico_testkit::{
    browser::Browser,
    client::{Client, get},
    manifests::*,
    provider::{Provider, client_secret},
};
use serde_json::json;

use crate::{
    kubectl::eventually,
    portico::node_state,
    space::{Space, answers},
};

#[tokio::test]
async fn a_listed_provider_logs_users_in_and_cannot_lead_the_proxy_elsewhere() {
    node_state();
    let provider = Provider::start_on("10.244.0.1:0").await;
    let (space, address) = Space::serving("login", 1).await;
    let login = |oidc: &str| {
        let fields = format!(
            "{oidc}, apiKey: {{secretRef: {{name: keys}}}}, authentication: {{mode: Any}},
             authorization: {{rules: [{{action: Allow, when: \"identity.subject == 'ada'\"}}]}},
             errorPages: [{{codes: [403], configMapRef: {{name: page}}}}]"
        );
        policy("FilterPolicy", "login", "HTTPRoute/app", &fields)
    };
    let page = object("v1", "ConfigMap", "page", "data: {page.html: Not for you}");
    space
        .apply(&[
            client_secret(),
            opaque("keys", "hunter2"),
            page,
            login(&provider.oidc("")),
        ])
        .await;
    answers(address, "401").await;
    assert_eq!(
        Browser::new(address).open("http://app.test/a?b").await.seen().target,
        "/a?b"
    );
    eventually("the page is there", async || {
        let reply = Client::http1(address)
            .await
            .send(get("/").header("x-api-key", "hunter2"))
            .await;
        reply.status == 403 && reply.body == "Not for you"
    })
    .await;

    // A changed policy has the proxy read the metadata again.
    provider.state().metadata = json!({"token_endpoint": "http://10.244.0.250/token"});
    space.apply(&[login(&provider.oidc("scopes: [email]"))]).await;
    eventually("the metadata is refused", async || {
        Browser::new(address).load("http://app.test/").await.status == 503
    })
    .await;
    eventually("the log says why", async || {
        let log = space.kubectl("logs deployment/edge-portico").await;
        log.contains("10.244.0.250") && log.contains("allowedExternalHosts")
    })
    .await;

    space
        .apply(&[login(&provider.oidc("").replace("10.244.0.1", "id.example.test"))])
        .await;
    space
        .until_event(
            "Invalid",
            "id.example.test is not a Service, and the chart's allowedExternalHosts",
        )
        .await;
    answers(address, "500").await;
}
