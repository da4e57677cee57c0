//! XBackend, with a hostname. One that selects pods needs a cluster.

use portico_testkit::{backend::Backend, client::get, manifests::*, pki::Ca};

use crate::harness::{HTTP, Portico, on_files};

fn route_to_it() -> String {
    http_route(
        "app",
        "{backendRefs: [{group: gateway.networking.x-k8s.io, kind: XBackend, name: outside}]}",
    )
}

fn xbackend(fields: &str) -> String {
    let place = "type: ExternalHostname, externalHostname: {hostname: localhost}";
    experimental("XBackend", "outside", &format!("{place}, {fields}"))
}

#[tokio::test]
async fn both_spellings_of_the_port_reach_the_host_with_its_protocol() {
    let web = Backend::start("web").await;
    let port = web.address.port();
    let mut portico = Portico::http(&[route_to_it(), xbackend(&format!("port: {{port: {port}}}"))]).await;
    assert!(!portico.client().await.send(get("/")).await.seen().is_http2);

    let with_http2 = xbackend(&format!("port: {{number: {port}}}, protocol: H2C"));
    portico.edit_http(&[route_to_it(), with_http2]).await;
    assert!(portico.client().await.send(get("/")).await.seen().is_http2);

    portico.edit_http(&[route_to_it()]).await;
    portico.has_said("XBackend default/outside does not exist").await;
    assert_eq!(portico.client().await.outcome("/").await, "500");
}

#[tokio::test]
async fn its_tls_checks_the_server_and_shows_a_client_certificate() {
    let ca = Ca::new("test");
    let web = Backend::start_tls("web", ca.issue(&["web.test"]).server(Some(&ca))).await;
    let with = |hostname: &str| {
        let validation = format!("hostname: {hostname}, caCertificateRefs: [{{group: '', kind: ConfigMap, name: ca}}]");
        let tls = format!("mode: ClientAndServer, clientCertificateRef: {{name: me}}, validation: {{{validation}}}");
        [
            route_to_it(),
            xbackend(&format!("port: {{number: {}}}, tls: {{{tls}}}", web.address.port())),
            ca_bundle("ca", &ca.pem()),
            secret("me", &ca.issue(&["me.test"])),
        ]
    };
    let mut portico = Portico::http(&with("web.test")).await;
    assert_eq!(portico.client().await.outcome("/").await, "web");
    portico.edit_http(&with("other.test")).await;
    assert_eq!(portico.client().await.outcome("/").await, "502");
}

#[tokio::test]
async fn status_draws_it_below_its_route() {
    let manifests = [gateway(HTTP, ""), route_to_it(), xbackend("port: {number: 81}")];
    let (_, tree) = on_files("status", &[&manifests], &[]).await;
    assert!(tree.contains("XBackend default/outside  at localhost:81"), "{tree}");
}
