//! Backends that are names, with the system's real resolver.

use portico_testkit::{backend::Backend, client::get, manifests::*, soon};
use tokio::net::UdpSocket;

use crate::{
    inside::plain_service,
    lone_proxy::{BACKEND, LoneProxy, PROXY},
};

fn to_name(name: &str, rule_fields: &str) -> [String; 2] {
    let rule = format!(
        "{{backendRefs: [{{name: web, port: {}}}], {rule_fields}}}",
        BACKEND.port()
    );
    let service = plain_service("web", &format!("type: ExternalName, externalName: {name}"));
    [http_route("app", &rule), service]
}

#[tokio::test]
async fn a_name_with_both_families_works_on_a_host_with_one() {
    // They are more than a request would try in turn.
    let mut hosts = String::from("127.0.0.1 both.test\n");
    for number in 1..=20 {
        hosts += &format!("2001:db8::{number} both.test\n");
    }
    let proxy = LoneProxy::start(&to_name("both.test", ""), &hosts).await;
    let start = async { Backend::start_on("web", &BACKEND.to_string(), None).await };
    let _web = proxy.network.run(start).await;
    for _ in 0..30 {
        assert_eq!(proxy.network.send(PROXY, get("/")).await.outcome(), "web");
    }
}

#[tokio::test]
async fn a_rules_timeout_covers_a_resolver_that_never_answers() {
    let proxy = LoneProxy::start(&to_name("silent.test", "timeouts: {request: 200ms}"), "").await;
    let resolver = proxy.network.run(UdpSocket::bind("127.0.0.1:53")).await.unwrap();
    let reply = proxy.network.send(PROXY, get("/")).await;
    assert_eq!(reply.body, "504 Gateway Timeout: request_timeout\n");
    assert!(soon(resolver.recv(&mut [0; 512])).await.unwrap() > 0);
}
